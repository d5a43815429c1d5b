// The lookup emitter. Each task owns a range of bags, and the first also checks all the indices.
//
//     for bag in this task's bags:
//       for strip in the columns:                    as many vectors as stay in registers
//         for i in starts[bag]..ends[bag]:
//           prefetch table[indices[i + distance], strip]
//           totals += weights[i] * table[indices[i], strip]
//         rows[bag, strip] = epilogue(totals)
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/LongSums.h"

#include <bit>

namespace tencast::cpu {
namespace {

using Id = Formula::Id;
using Point = Formula::Point;
using Predicate = arith::CmpIPredicate;

/// Enough independent sums to hide the latency of an addition.
constexpr int64_t maxStripVectors = 8;
/// About as many rows as a core can have on their way from memory.
constexpr int64_t prefetchDistance = 16;
/// The instructions that find a row, and those for each vector of it.
constexpr int64_t rowWork = 8;
constexpr int64_t vectorWork = 2;

/// Positions in the list of indices.
struct Span {
  Expr first;
  Expr count;
};

/// One vector of a row.
struct Columns {
  Expr first;
  Lanes lanes;

  Point in(const Expr &row) const { return {{row, first + lanes.getIndex()}, lanes}; }
};

class LookupEmitter {
public:
  LookupEmitter(Emitter &e, const Kernel &kernel, graph::LookupOp op)
      : e(e), kernel(kernel), op(op), formula(kernel), table(kernel),
        rowCount(graph::getShape(op.getTable())[0]), width(graph::getShape(op.getTable())[1]),
        capacity(graph::getShape(op.getIndices())[0]), bagCount(graph::getShape(op.getRows())[0]),
        plan(getSchedule<LookupSchedule>(op)), lanes(plan.lanes),
        element(table.add(op.getTable(), getIndices({rowCount, width}))), longSums(e, kernel) {}

  Expr emit() {
    length = clamp(readInteger(op.getLength(), {}), capacity);
    Expr work = (capacity + bagCount) * plan.indexWork;
    Expr worthwhile = minimum(floorDiv(work, plan.taskWork), plan.maxTasks);
    Expr tasks = maximum(minimum(worthwhile, bagCount), 1);
    Expr task = e.define(kernel.task, tasks);

    if (kernel.buffers.contains(op.getValid()))
      e.when(task < 1, [&] { e.store(checkAllBags(), kernel.buffers.at(op.getValid()), 0); });
    for (Value result : kernel.getResults()) {
      if (result == op.getValid())
        continue;
      epilogue = formula.addEpilogue(op.getRows(), getIndices({bagCount, width}), result);
      Expr first = floorDiv(task * bagCount, tasks);
      e.loop(e.define(floorDiv((task + 1) * bagCount, tasks) - first, bagCount + 1),
             [&](const Expr &index) { emitBag(e.define(first + index, bagCount)); });
    }
    return tasks;
  }

private:
  template <typename Op, typename... Attributes>
  Value binary(Value lhs, Value rhs, Attributes... attributes) {
    Values operands{lhs, rhs};
    e.unify(operands);
    return e.op<Op>(attributes..., operands[0], operands[1]);
  }

  Value read(Value list, Point point) {
    auto [known, isNew] = lists.try_emplace(list);
    if (isNew)
      known->second = formula.add(list, getIndices(graph::getShape(list)));
    return formula.evaluate(e, known->second, point);
  }

  /// As i64.
  Value readInteger(Value list, const Point &point) {
    Value value = read(list, point);
    if (graph::getElementType(list).isInteger(64))
      return value;
    auto vector = dyn_cast<mlir::VectorType>(value.getType());
    return e.op<arith::ExtSIOp>(vector ? Type(vector.clone(e.getI64Type())) : e.getI64Type(),
                                value);
  }

  Value countFromFront(Value position, const Expr &extent) {
    Value isNegative = e.op<arith::CmpIOp>(Predicate::slt, position, e.materialize(0));
    return e.select(isNegative, e.op<arith::AddIOp>(position, e.materialize(extent)), position);
  }

  /// Into [0, most].
  Expr clamp(Value value, const Expr &most) {
    Value below = e.op<arith::MinSIOp>(value, e.materialize(most));
    return e.define(e.op<arith::MaxSIOp>(below, e.materialize(0)), capacity + 1);
  }

  Expr readBound(Value bounds, const Expr &bag) {
    return clamp(countFromFront(readInteger(bounds, {{bag}}), length), length);
  }

  Span readBag(const Expr &bag) {
    Expr first = readBound(op.getStarts(), bag);
    return {first, e.define(maximum(readBound(op.getEnds(), bag) - first, 0), capacity + 1)};
  }

  Expr readRow(const Expr &position) {
    Value row = countFromFront(readInteger(op.getIndices(), {{position}}), rowCount);
    return e.define(e.op<arith::MinUIOp>(row, e.materialize(rowCount - 1)), rowCount);
  }

  Value hasBadIndex(const Span &span) {
    int64_t count = plan.indexLanes;
    auto test = [&](const Expr &at, const Lanes &used, ValueRange found) {
      Value index = readInteger(op.getIndices(), {{span.first + at}, used});
      Value shifted = binary<arith::AddIOp>(index, e.materialize(rowCount));
      Value isBad = binary<arith::CmpIOp>(shifted, e.materialize(2 * rowCount), Predicate::uge);
      if (Value mask = e.getMask(used))
        isBad = binary<arith::AndIOp>(isBad, mask);
      return Values{e.select(isBad, e.materialize(-1), found[0])};
    };
    Value found = e.loopVectors(span.count, count, e.broadcast(e.materialize(0), count), test)[0];
    Value any = e.slice(found, 0, 1);
    for (int64_t lane = 1; lane < count; ++lane)
      any = e.op<arith::OrIOp>(any, e.slice(found, lane, 1));
    return e.op<arith::CmpIOp>(Predicate::ne, any, e.materialize(0));
  }

  /// One pass over the indices nearly always settles it. Only a bad one raises the question of
  /// whether a bag holds it.
  Value checkAllBags() {
    Value end = e.loop(bagCount, e.materialize(0), [&](const Expr &bag, ValueRange furthest) {
      return Values{e.op<arith::MaxSIOp>(furthest[0], e.materialize(readBound(op.getEnds(), bag)))};
    })[0];
    Value yes = e.constant(e.getBoolAttr(true));
    return e.when(hasBadIndex({0, e.define(end, capacity + 1)}), yes, [&] {
      return e.loop(bagCount, yes, [&](const Expr &bag, ValueRange isValid) {
        Value no = e.constant(e.getBoolAttr(false));
        return Values{e.select(hasBadIndex(readBag(bag)), no, isValid[0])};
      });
    })[0];
  }

  void emitBag(const Expr &bag) {
    Span span = readBag(bag);
    auto emitColumns = [&](const Expr &first, int64_t count) {
      SmallVector<Columns> strip;
      for (int64_t done = 0; done < count; done += lanes) {
        int64_t used = std::min(lanes, count - done);
        strip.push_back({first + done, e.makeLanes(int64_t(std::bit_ceil(uint64_t(used))), used)});
      }
      emitStrip(bag, span, strip);
    };
    int64_t full = lanes * plan.stripVectors;
    Expr strips = floorDiv(width, full);
    e.loop(strips, [&](const Expr &strip) { emitColumns(strip * full, full); });
    Expr rest = mod(width, full);
    if (rest.isConstant() && rest != 0)
      return emitColumns(strips * full, rest.getConstantTerm());
    e.loopVectors(rest, lanes, {}, [&](const Expr &at, const Lanes &used, ValueRange) {
      emitStrip(bag, span, Columns{strips * full + at - used.getIndex(), used});
      return Values();
    });
  }

  void emitStrip(const Expr &bag, const Span &span, ArrayRef<Columns> strip) {
    Type type = graph::getElementType(op.getRows());
    Value identity = e.constant(
        e.getFloatAttr(type, op.getMode() == "max" ? -std::numeric_limits<double>::infinity() : 0));
    Values identities = llvm::map_to_vector<4>(
        strip, [&](const Columns &columns) { return e.broadcast(identity, columns.lanes.width); });

    auto addPiece = [&](const Exprs &starts, const Exprs &counts) {
      return e.loop(counts[0], identities, [&](const Expr &i, ValueRange partial) {
        return addRow(span.first + starts[0] + i, strip, partial);
      });
    };
    Values totals =
        longSums.add(span.count, 1, identities, addPiece, [&](ValueRange earlier, Values later) {
          for (auto [total, before] : llvm::zip_equal(later, earlier))
            total = combine(before, total);
          return later;
        });

    for (auto [columns, total] : llvm::zip_equal(strip, totals)) {
      if (op.getMode() == "mean")
        total = binary<arith::DivFOp>(
            total, e.op<arith::SIToFPOp>(type, e.materialize(maximum(span.count, 1))));
      Point point = columns.in(bag);
      point.values[epilogue.input] = total;
      formula.store(e, formula.evaluate(e, epilogue.result, point), epilogue.place, point);
    }
  }

  Value combine(Value total, Value next) {
    if (op.getMode() != "max")
      return binary<arith::AddFOp>(total, next);
    Value wins = binary<arith::OrIOp>(binary<arith::CmpFOp>(next, total, arith::CmpFPredicate::OGT),
                                      binary<arith::CmpFOp>(next, next, arith::CmpFPredicate::UNO));
    return e.select(wins, next, total);
  }

  Values addRow(const Expr &position, ArrayRef<Columns> strip, ValueRange partial) {
    prefetch(position, strip);
    Expr row = readRow(position);
    Value weight = op.getWeights() ? read(op.getWeights(), {{position}}) : nullptr;
    Values totals;
    for (auto [columns, total] : llvm::zip_equal(strip, partial)) {
      Point point = columns.in(row);
      Value next = table.evaluate(e, element, point);
      if (weight && op.getMode() != "max")
        totals.push_back(e.multiplyAdd(weight, next, total));
      else
        totals.push_back(combine(total, weight ? binary<arith::MulFOp>(weight, next) : next));
    }
    return totals;
  }

  /// Fetches the strip of a later row, which may be another bag's, from each large tensor that the
  /// table is computed from.
  void prefetch(const Expr &position, ArrayRef<Columns> strip) {
    std::optional<Expr> row;
    for (const Formula::Node &load : table.getNodes()) {
      if (load.kind != Formula::Node::Load || !load.operands.empty() || !load.exprs[0].usesIndex(0))
        continue;
      int64_t bytes = graph::getByteWidth(load.buffer->element);
      if (provablyLess(load.exprs[0] * bytes, plan.cachedBytes))
        continue;
      if (!row)
        row = readRow(e.define(minimum(position + plan.prefetchDistance, length - 1), capacity));
      auto locate = [&](const Expr &column) {
        return load.exprs[0].compose({*row, column}) * bytes;
      };
      // One address in each line. A row need not start where a line does, hence the last column.
      SmallVector<Expr> offsets{locate(strip.front().first)};
      for (const Columns &columns : strip.drop_front())
        if (!provablyLess(locate(columns.first), offsets.back() + cacheLineBytes))
          offsets.push_back(locate(columns.first));
      Expr last = locate(strip.back().first + strip.back().lanes.count - 1);
      if (floorDiv(last, cacheLineBytes) != floorDiv(offsets.back(), cacheLineBytes))
        offsets.push_back(last);
      for (const Expr &offset : offsets)
        e.prefetch(load.buffer->pointer, offset);
    }
  }

  Emitter &e;
  const Kernel &kernel;
  graph::LookupOp op;
  Formula formula; ///< Of all but the table.
  Formula table;
  Expr rowCount;
  Expr width;
  Expr capacity; ///< The extent of the indices, of which only `length` exist.
  Expr bagCount;
  LookupSchedule plan;
  int64_t lanes;
  Id element; ///< Of the table.
  codegen::LongSums longSums;
  llvm::DenseMap<Value, Id> lists;
  Formula::Epilogue epilogue{};
  Expr length;
};

} // namespace

void scheduleLookup(const Kernel &kernel, Operation *lookup, const Machine &machine,
                    const SizeEstimator &likely) {
  auto op = cast<graph::LookupOp>(lookup);
  const Expr &width = graph::getShape(op.getTable())[1];
  const Expr &capacity = graph::getShape(op.getIndices())[0];
  int64_t lanes = fitLanes(getLanes(machine, op.getRows()), width);
  setSchedule(op,
              LookupSchedule{.lanes = lanes,
                             .stripVectors = std::min(maxStripVectors, machine.vectorRegisters / 2),
                             .indexLanes = fitLanes(getLanes(machine, op.getLength()), capacity),
                             .prefetchDistance = prefetchDistance,
                             .cachedBytes = machine.l2Bytes,
                             .indexWork = rowWork + vectorWork * likely(width) / lanes,
                             .taskWork = minTaskWork,
                             .maxTasks = wantedTasks});
}

Expr emitLookup(Emitter &e, const Kernel &kernel, Operation *lookup) {
  return LookupEmitter(e, kernel, cast<graph::LookupOp>(lookup)).emit();
}

} // namespace tencast::cpu
