// The loop emitter: elementwise work, and chains of reductions over the same rows.
//
//     for row in this task's rows:
//       for each stage (a reduction, or a result to store):
//         for point in the reduced axes: ...
//
// The vector axis is whichever makes most accesses contiguous. If it is reduced, each row's result
// is a scalar; if it is kept, a "row" is a vector of rows. A map alone has no reduced axes.
#include "backends/cpu/kernels/LoopStages.h"
#include "codegen/LongSums.h"
#include "codegen/Scalars.h"
#include "graph/Action.h"
#include "graph/Builder.h"

namespace tencast::cpu {
namespace {

using Id = Formula::Id;
using Point = Formula::Point;

class LoopEmitter : LoopStages {
public:
  LoopEmitter(Emitter &e, const Kernel &kernel)
      : LoopStages(kernel), e(e), longSums(e, kernel), plan(getSchedule<LoopSchedule>(kernel.op)) {
    int64_t lastAxis = std::ssize(nest.extents) - 1;
    plan.vectorAxis = std::min(plan.vectorAxis, lastAxis);
    if (kernel.isInlined && plan.inlinesAsScalars)
      plan = {.vectorAxis = lastAxis, .taskRows = product(nest.extents).getConstantTerm()};
  }

  Expr emit() {
    Exprs rowExtents = nest.extents;
    for (auto [extent, isReduced] : llvm::zip_equal(rowExtents, nest.reduced))
      extent = isReduced ? 1 : extent;
    int64_t axis = plan.vectorAxis;
    Expr length = nest.extents[axis];
    // The pieces of a long vector axis vary fastest.
    rowExtents[axis] = 1;
    rowExtents.push_back(plan.pieceLength ? ceilDiv(length, plan.pieceLength) : 1);

    return kernel.forEachInTask(e, rowExtents, plan.taskRows, [&](const Exprs &row) {
      Point point{row};
      Expr start = point.indices.pop_back_val() * plan.pieceLength;
      if (nest.reduced[axis])
        return emitRow(point);
      Expr count = plan.pieceLength ? minimum(plan.pieceLength, length - start) : length;
      e.loopVectors(count, plan.width, {}, [&](const Expr &at, const Lanes &lanes, ValueRange) {
        point.indices[axis] = start + at;
        point.lanes = lanes;
        emitRow(point);
        return Values();
      });
    });
  }

private:
  /// Calls `body` for each point, or vector of points, in the row: from its indices on, for
  /// `counts` along the reduced axes.
  Values forEachPoint(const Point &row, ArrayRef<Expr> counts, ValueRange initial,
                      llvm::function_ref<Values(Point &, ValueRange)> body) {
    Exprs extents;
    for (int64_t axis = 0; axis < std::ssize(nest.extents); ++axis)
      extents.push_back(nest.reduced[axis] && axis != plan.vectorAxis ? counts[axis] : 1);
    return e.loops(extents, initial, [&](const Exprs &position, ValueRange carried) {
      Point point = row;
      for (auto [index, inner] : llvm::zip_equal(point.indices, position))
        index += inner;
      if (!nest.reduced[plan.vectorAxis])
        return body(point, carried);
      return e.loopVectors(counts[plan.vectorAxis], plan.width, carried,
                           [&](const Expr &at, const Lanes &lanes, ValueRange values) {
                             Point vector = point;
                             vector.indices[plan.vectorAxis] += at;
                             vector.lanes = lanes;
                             return body(vector, values);
                           });
    });
  }

  /// Evaluates everything before it stores anything, since a store may overwrite a reloaded value.
  Values emitPoint(const Stage &stage, Point &point) {
    if (stage.isPerPoint)
      for (Store reload : stage.reloads)
        point.values[reload.value] = formula.evaluate(e, reload.place, point);
    Values inputs;
    for (Id input : stage.inputs)
      inputs.push_back(formula.evaluate(e, input, point));
    for (Store store : stage.stores)
      formula.evaluate(e, store.value, point);
    for (Store store : stage.stores)
      formula.store(e, point.values[store.value], store.place, point);
    return inputs;
  }

  Values combine(graph::ReduceOp reduce, ValueRange lhs, ValueRange rhs) {
    return emitBody(e, *reduce.getBody(), llvm::to_vector(llvm::concat<Value>(lhs, rhs)));
  }

  Values emitReduction(const Stage &stage, const Point &row) {
    graph::ReduceOp reduce = stage.reduce;
    bool isAcrossLanes = nest.reduced[plan.vectorAxis];
    Values identities;
    for (mlir::Attribute identity : reduce.getIdentities())
      identities.push_back(e.broadcast(e.constant(identity), plan.width));

    auto combineVectors = [&](ValueRange lhs, ValueRange rhs) {
      Values combined = combine(reduce, lhs, rhs);
      for (Value &value : combined)
        value = e.broadcast(value, plan.width);
      return combined;
    };
    auto accumulate = [&](Point &point, ValueRange partial) {
      Values inputs = emitPoint(stage, point);
      if (Value mask = isAcrossLanes ? e.getMask(point.lanes) : nullptr)
        for (auto [input, identity] : llvm::zip_equal(inputs, identities))
          input = e.select(mask, input, identity);
      return combineVectors(partial, inputs);
    };
    // In the order of `forEachPoint`'s loops.
    auto axes = llvm::filter_to_vector(llvm::seq(std::ssize(nest.extents)), [&](int64_t axis) {
      return nest.reduced[axis] && axis != plan.vectorAxis;
    });
    if (isAcrossLanes)
      axes.push_back(plan.vectorAxis);
    auto reducePiece = [&](const Exprs &starts, const Exprs &lengths) {
      Point start = row;
      Exprs counts = nest.extents;
      for (auto [axis, first, length] : llvm::zip_equal(axes, starts, lengths))
        std::tie(start.indices[axis], counts[axis]) = std::pair(first, length);
      return forEachPoint(start, counts, identities, accumulate);
    };
    Values sums = longSums.add(graph::permute(nest.extents, axes), isAcrossLanes ? plan.width : 1,
                               identities, reducePiece, combineVectors);
    if (!isAcrossLanes)
      return sums;

    auto slice = [&](int64_t first, int64_t count) {
      return llvm::map_to_vector<4>(sums, [&](Value sum) { return e.slice(sum, first, count); });
    };
    for (int64_t half = plan.width / 2; half >= 1; half /= 2) {
      Values low = slice(0, half);
      sums = combine(reduce, low, slice(half, half));
    }
    return slice(0, 1);
  }

  void emitRow(Point row) {
    for (const Stage &stage : stages) {
      if (stage.reduce) {
        Values results = emitReduction(stage, row);
        for (auto [id, value] : llvm::zip_equal(stage.results, results))
          row.values[id] = value;
      } else if (stage.isPerPoint) {
        forEachPoint(row, nest.extents, {},
                     [&](Point &point, ValueRange) { return emitPoint(stage, point); });
      } else {
        emitPoint(stage, row);
      }
    }
  }

  Emitter &e;
  codegen::LongSums longSums;
  LoopSchedule plan;
};

} // namespace

void scheduleLoops(const Kernel &kernel, Operation *op, const Machine &machine,
                   const SizeEstimator &likely) {
  LoopStages stages(kernel);
  LoopSchedule plan = chooseLoops(stages.nest, machine, likely);
  note({op}, "loops over [{0}], {1} elements at a time along axis {2}, in tasks of {3} rows",
       llvm::iterator_range(stages.nest.extents), plan.width, plan.vectorAxis, plan.taskRows);
  setSchedule(op, plan);
}

Expr emitLoops(Emitter &e, const Kernel &kernel, Operation *) {
  return LoopEmitter(e, kernel).emit();
}

} // namespace tencast::cpu
