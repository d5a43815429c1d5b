// The scatter emitter. One thread has a piece of a row, and applies all of its updates, in order.
//
//     if the result lies in the base's memory, or each row has one update:
//       for update, piece: if it is the last of its row, finish that piece of the row
//     else:
//       for row, piece: find the row's last update, and finish the piece
//
// A thread finds a row's updates by a binary search if the indices are sorted, and otherwise tests
// them all. The pass `cuda-split-ordered` sorts them unless they are few.
#include "backends/cuda/kernels/Emitters.h"
#include "backends/cuda/kernels/Tuples.h"
#include "backends/cuda/schedule/Ordered.h"
#include "codegen/Ordered.h"
#include "graph/Scatters.h"

namespace tencast::cuda {
namespace {

constexpr int64_t scatterThreads = 256;
/// The elements that a thread loads at a time, where a row has many updates.
constexpr int64_t updatesInFlight = 16;
constexpr int64_t maxScatterWidth = 8;

class ScatterEmitter {
public:
  ScatterEmitter(ThreadEmitter &e, const Kernel &kernel, graph::ScatterOp op)
      : e(e), kernel(kernel), op(op), plan(getSchedule<ScatterSchedule>(op)),
        base(Tuples::reading(e, kernel, op.getBase())),
        indices(Tuples::reading(e, kernel, op.getIndices())),
        updates(Tuples::reading(e, kernel, op.getUpdates())),
        result(Tuples::writing(e, kernel, op.getResult())), rowCount(op.getType().getShape()[0]),
        updateCount(graph::getShape(op.getIndices())[0]),
        rowShape(op.getType().getShape().drop_front()),
        pieces(ceilDiv(product(rowShape), plan.width)),
        isSorted(op->hasAttr(sortedIndicesAttribute)),
        namesRowsOnce(op->hasAttr(graph::namesRowsOnceAttribute)) {}

  Grid emit() {
    // The grid is bounded, since a few updates in place leave nothing to do for most of it.
    bool goesByUpdates = namesRowsOnce || op->hasAttr(graph::overwritesBaseAttribute);
    Expr rows = goesByUpdates ? updateCount : maximum(rowCount, updateCount);
    blocks = minimum(ceilDiv(rows * pieces, scatterThreads), plan.maxBlocks);
    if (goesByUpdates) {
      goByUpdates();
    } else if (kernel.buffers.contains(op.getBase())) {
      Value isInPlace =
          e.op<LLVM::ICmpOp>(LLVM::ICmpPredicate::eq, kernel.buffers.at(op.getBase()).pointer,
                             kernel.buffers.at(op.getResult()).pointer);
      e.when(isInPlace, [&] { goByUpdates(); });
      e.when(e.op<arith::XOrIOp>(isInPlace, e.getTrue()), [&] { goByRows(); });
    } else {
      goByRows();
    }
    return {blocks, scatterThreads};
  }

private:
  using Predicate = arith::CmpIPredicate;

  void forEachPiece(const Expr &rows,
                    llvm::function_ref<void(const Expr &row, const Expr &piece)> visit) {
    if (rows == 0)
      return;
    Expr count = rows * pieces;
    Expr first = e.define(kernel.task, blocks) * scatterThreads + e.getThread(scatterThreads);
    Expr stride = plan.maxBlocks * scatterThreads;
    e.loop(ceilDiv(count, stride), [&](const Expr &round) {
      e.when(first + round * stride < count, [&] {
        Exprs position = e.definePosition(e.define(first + round * stride, count), {rows, pieces});
        visit(position[0], position[1]);
      });
    });
  }

  void goByUpdates() {
    forEachPiece(updateCount, [&](const Expr &update, const Expr &piece) {
      Value index = readIndex(update);
      e.when(compare(Predicate::ult, index, rowCount), [&] {
        Expr row = e.define(index, rowCount);
        e.when(isLast(row, update), [&] { finish(row, piece, update + 1); });
      });
    });
  }

  void goByRows() {
    forEachPiece(rowCount,
                 [&](const Expr &row, const Expr &piece) { finish(row, piece, findEnd(row)); });
  }

  Value compare(Predicate predicate, Value index, const Expr &row) {
    return e.op<arith::CmpIOp>(predicate, index, e.materialize(row));
  }
  Value readIndex(const Expr &update, Exprs guards = {}) {
    return indices.readOne({{update}, std::move(guards)})[0];
  }
  Value names(const Expr &update, const Expr &row, const Exprs &guards = {}) {
    return e.op<arith::AndIOp>(e.holds({guards}),
                               compare(Predicate::eq, readIndex(update, guards), row));
  }
  Expr countBelow(const Expr &row) {
    return countLeading(e, updateCount, 1, [&](ArrayRef<Expr> places) {
      return Values{compare(Predicate::slt, readIndex(places[0]), row)};
    })[0];
  }

  Value isLast(const Expr &row, const Expr &update) {
    if (namesRowsOnce)
      return e.getTrue();
    if (isSorted)
      return e.op<arith::XOrIOp>(names(update + 1, row, {updateCount - 2 - update}), e.getTrue());
    return e.holds(findEnd(row) <= update + 1);
  }

  /// One past the row's last update, or 0 if it has none.
  Expr findEnd(const Expr &row) {
    if (updateCount == 0)
      return 0;
    Value end = e.materialize(0);
    if (isSorted) {
      Expr count = countBelow(row + 1);
      end = e.select(names(count - 1, row, {count - 1}), e.materialize(count), end);
    } else {
      end = e.loop(updateCount, end, [&](const Expr &update, ValueRange last) {
        return Values{e.select(names(update, row), e.materialize(update + 1), last[0])};
      })[0];
    }
    return e.define(end, updateCount + 1);
  }

  SmallVector<Place> locate(const Expr &row, const Expr &piece, const Exprs &guards = {}) const {
    SmallVector<Place> places;
    for (int64_t index = 0; index < plan.width; ++index) {
      Expr column = piece * plan.width + index;
      Place &place = places.emplace_back(Exprs{row}, guards);
      place.indices.append(delinearize(column, rowShape));
      place.guards.push_back(product(rowShape) - 1 - column);
    }
    return places;
  }
  Values read(const Tuples &tensor, ArrayRef<Place> places) const {
    return llvm::map_to_vector<4>(tensor.read(places), [](const Values &one) { return one[0]; });
  }
  Values apply(ValueRange old, ValueRange update) {
    Values next;
    for (auto [lhs, rhs] : llvm::zip_equal(old, update))
      next.push_back(codegen::combine(e, op, lhs, rhs)[0]);
    return next;
  }

  void finish(const Expr &row, const Expr &piece, const Expr &end) {
    SmallVector<Place> places = locate(row, piece);
    Values elements = read(base, places);
    elements = e.when(end > 0, elements, [&] { return applyAll(elements, row, piece, end); });
    result.write(llvm::map_to_vector(elements, [](Value one) { return Values{one}; }), places);
  }

  Values applyAll(ValueRange old, const Expr &row, const Expr &piece, const Expr &end) {
    if (namesRowsOnce || op.getBody()->getArgument(0).use_empty())
      return apply(old, read(updates, locate(e.define(end - 1, updateCount), piece)));
    if (!isSorted)
      return e.loop(end, old, [&](const Expr &update, ValueRange last) {
        return e.when(names(update, row), last,
                      [&] { return apply(last, read(updates, locate(update, piece))); });
      });

    Expr first = countBelow(row);
    Expr count = e.define(end - first, updateCount + 1);
    int64_t steps = llvm::divideCeilSigned(updatesInFlight, plan.width);
    auto applyRun = [&](const Expr &start, int64_t length, Values last) {
      SmallVector<Values> run;
      for (int64_t step = 0; step < length; ++step)
        run.push_back(read(updates, locate(e.define(start + step, updateCount), piece)));
      for (ValueRange update : run)
        last = apply(last, update);
      return last;
    };
    Values next = e.loop(floorDiv(count, steps), old, [&](const Expr &run, ValueRange last) {
      return applyRun(first + run * steps, steps, last);
    });
    return e.loop(mod(count, steps), next, [&](const Expr &step, ValueRange last) {
      return applyRun(end - mod(count, steps) + step, 1, last);
    });
  }

  ThreadEmitter &e;
  const Kernel &kernel;
  graph::ScatterOp op;
  ScatterSchedule plan;
  Tuples base;
  Tuples indices;
  Tuples updates;
  Tuples result;
  Expr rowCount;
  Expr updateCount;
  ArrayRef<Expr> rowShape;
  Expr pieces; ///< Of a row.
  bool isSorted;
  bool namesRowsOnce;
  Expr blocks;
};

} // namespace

void scheduleScatter(const Kernel &, Operation *scatter, const Gpu &gpu, const SizeEstimator &) {
  graph::TensorType type = cast<graph::ScatterOp>(scatter).getType();
  ScatterSchedule plan{
      .width = std::min(accessBytes / graph::getByteWidth(type.getElementType()), maxScatterWidth),
      .maxBlocks = gpu.multiprocessors * gpu.threadsPerMultiprocessor / scatterThreads};
  while (plan.width > 1 && !divideExactly(product(type.getShape().drop_front()), plan.width))
    plan.width /= 2;
  setSchedule(scatter, plan);
}

bool scatterMayOverwrite(const Kernel &, Operation *op, Value argument, Value result) {
  return result == op->getResult(0) && argument == cast<graph::ScatterOp>(op).getBase() &&
         argument.hasOneUse();
}

Grid emitScatter(ThreadEmitter &e, const Kernel &kernel, Operation *scatter) {
  auto op = cast<graph::ScatterOp>(scatter);
  if (op.getType().getElementCount() == 0)
    return {0, scatterThreads};
  return ScatterEmitter(e, kernel, op).emit();
}

} // namespace tencast::cuda
