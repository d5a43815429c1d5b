// The sort emitter. It needs no memory but the results', where a row's `count` wanted elements form
// a heap whose root comes last in the order.
//
//     for row in this task's rows:
//       make a heap of the first `count` inputs
//       for each later input: if it precedes the root, it replaces the root
//       move the root behind the heap, until the heap is empty
//
// Few inputs precede the root once the heap has seen many, so they are tested a vector at a time.
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/Checkpoints.h"
#include "codegen/Ordered.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace tencast::cpu {
namespace {

namespace scf = mlir::scf;
using Point = Formula::Point;

/// About the instructions that it takes to move an element down one level of the heap.
constexpr int64_t levelWork = 20;
/// About a millisecond's worth. One row is one task, however long it is.
constexpr int32_t sinkingsPerCheckpoint = 4096;

/// `do next = body(next) while (the second result)`, for one carried value.
Value repeat(Emitter &e, Value initial, llvm::function_ref<Values(Value)> body) {
  Type type = initial.getType();
  auto loop = scf::WhileOp::create(e, mlir::TypeRange(type), ValueRange(initial));
  mlir::OpBuilder::InsertionGuard guard(e);
  Value carried = e.createBlock(&loop.getBefore(), {}, type, e.getLoc())->getArgument(0);
  // The branch is always taken. It is the scope that keeps the body's values from being reused.
  Value always = e.getTrue();
  Values next = e.when(always, {carried, always}, [&] { return body(carried); });
  scf::ConditionOp::create(e, next[1], next[0]);
  scf::YieldOp::create(e, e.createBlock(&loop.getAfter(), {}, type, e.getLoc())->getArguments());
  return loop.getResult(0);
}

/// Sorts one row.
class Heap {
public:
  Heap(Emitter &e, graph::SortOp op, const codegen::Tuples &tuples, Exprs row,
       const codegen::Checkpoints *checkpoints)
      : e(e), op(op), tuples(tuples), row(std::move(row)), checkpoints(checkpoints),
        count(graph::getShape(op.getResult(0)).back()) {}

  /// Goes backwards, so that the children of each place are heaps already.
  void fill() {
    e.loop(count, [&](const Expr &step) {
      Expr place = count - 1 - step;
      sink(tuples.readInputs(e, at(place)), place, count);
    });
  }

  void offerRest(const Expr &length, int64_t width) {
    auto offer = [&](const Point &point) {
      Values input = tuples.readInputs(e, point);
      e.when(precedes(input, load(0)), [&] { sink(input, 0, count); });
    };
    int64_t axis = std::ssize(row) - 1;
    forEachVector(e, at(count), axis, length - count, width, [&](const Point &vector) {
      if (width == 1)
        return offer(vector);
      // An unused lane may raise a false alarm, which costs only time.
      Value wins = precedes(tuples.readInputs(e, vector), load(0));
      e.when(e.op<mlir::vector::ReductionOp>(mlir::vector::CombiningKind::OR, wins), [&] {
        Point first = at(vector.indices.back() - vector.lanes.getIndex());
        forEachVector(e, first, axis, vector.lanes.count, 1, offer);
      });
    });
  }

  void drain() {
    e.loop(count - 1, [&](const Expr &step) {
      Expr size = count - 1 - step;
      Values last = load(size);
      store(load(0), size);
      sink(last, 0, size);
    });
  }

private:
  Point at(const Expr &place) const {
    Point point{row};
    point.indices.back() = place;
    return point;
  }
  Values load(const Expr &place) { return tuples.loadResults(e, at(place)); }
  void store(ValueRange values, const Expr &place) { tuples.storeResults(e, values, at(place)); }
  Value precedes(ValueRange lhs, ValueRange rhs) { return combine(e, op, lhs, rhs).front(); }

  /// Puts `values` at `start`, or as far below it as they belong, in a heap of `size`.
  void sink(ValueRange values, const Expr &start, const Expr &size) {
    Value end = repeat(e, e.materialize(start), [&](Value place) {
      Expr hole = e.define(place, count);
      Values stay{place, e.constant(e.getBoolAttr(false))};
      return e.when(hole * 2 + 1 < size, stay, [&] {
        Expr left = hole * 2 + 1;
        Expr right = minimum(left + 1, size - 1);
        Values child = load(left);
        Values sibling = load(right);
        Value isRightLater = precedes(child, sibling);
        for (auto [value, other] : llvm::zip_equal(child, sibling))
          value = e.select(isRightLater, other, value);
        // If the child stays after all, the caller's values overwrite this copy of it.
        store(child, hole);
        Value descends = precedes(values, child);
        Value below = e.select(isRightLater, e.materialize(right), e.materialize(left));
        return e.when(descends, stay, [&] { return Values{below, descends}; });
      });
    });
    store(values, e.define(end, count));
    if (checkpoints)
      checkpoints->countTurn(e);
  }

  Emitter &e;
  graph::SortOp op;
  const codegen::Tuples &tuples;
  Exprs row;
  const codegen::Checkpoints *checkpoints; ///< Null for a short row.
  Expr count;
};

codegen::Tuples addTuples(const Kernel &kernel, Formula &formula, graph::SortOp op) {
  return {kernel,          formula,
          op.getInputs(),  getIndices(graph::getShape(op.getInputs().front())),
          op.getResults(), getIndices(graph::getShape(op.getResult(0)))};
}

} // namespace

void scheduleSort(const Kernel &kernel, Operation *sort, const Machine &machine,
                  const SizeEstimator &likely) {
  auto op = cast<graph::SortOp>(sort);
  ArrayRef<Expr> shape = graph::getShape(op.getInputs().front());
  const Expr &wanted = graph::getShape(op.getResult(0)).back();
  Formula formula(kernel);
  addTuples(kernel, formula, op);

  int64_t width = fitLanes(getLanes(machine, op.getInputs()), shape.back() - wanted);
  int64_t count = likely(wanted);
  int64_t work = (likely(shape.back()) * (formula.getCost() + levelWork) / width) +
                 (count * llvm::Log2_64_Ceil(count) * levelWork);
  setSchedule(op, SortSchedule{width, getItemsPerTask(likely(product(shape.drop_back())), work)});
}

Expr emitSort(Emitter &e, const Kernel &kernel, Operation *sort) {
  auto op = cast<graph::SortOp>(sort);
  auto plan = getSchedule<SortSchedule>(op);
  ArrayRef<Expr> sorted = graph::getShape(op.getResult(0));
  Formula formula(kernel);
  codegen::Tuples tuples = addTuples(kernel, formula, op);

  Exprs rows(graph::getShape(op.getInputs().front()));
  Expr length = std::exchange(rows.back(), 1);
  std::optional<codegen::Checkpoints> checkpoints;
  if (length.getRange().max > sinkingsPerCheckpoint)
    checkpoints.emplace(e, kernel.call, sinkingsPerCheckpoint);
  return kernel.forEachInTask(e, rows, plan.taskRows, [&](const Exprs &row) {
    e.when(sorted.back() > 0, [&] {
      Heap heap(e, op, tuples, row, checkpoints ? &*checkpoints : nullptr);
      heap.fill();
      heap.offerRest(length, plan.width);
      heap.drain();
    });
  });
}

} // namespace tencast::cpu
