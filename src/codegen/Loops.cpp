// The loop emitter: elementwise work, and chains of reductions over the same rows.
//
//     for row in this task's rows:
//       for each stage (a reduction, or a result to store):
//         for point in the reduced axes: ...
//
// The vector axis is whichever makes most accesses contiguous. If it is reduced, each row's result
// is a scalar; if it is kept, a "row" is a vector of rows. A map alone has no reduced axes.
#include "schedule/Loops.h"
#include "codegen/Formula.h"
#include "codegen/LongSums.h"
#include "codegen/Scalars.h"
#include "expr/IndexSpace.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Maps.h"
#include "graph/Rows.h"

namespace tencast::codegen {
namespace {

using Id = Formula::Id;
using Point = Formula::Point;

struct Store {
  Id value;
  Id place;
};

/// One pass over a row.
struct Stage {
  graph::ReduceOp reduce; ///< Or null.
  SmallVector<Id> inputs; ///< Of the reduction.
  SmallVector<Id> results;
  SmallVector<Store> stores;
  SmallVector<Store> reloads; ///< What earlier stages stored, and this one need not recompute.
  bool isPerPoint = true;
};

graph::RowFrame getFrame(const Kernel &kernel) {
  auto reduces = kernel.body.getOps<graph::ReduceOp>();
  if (reduces.empty())
    return {graph::getShape(kernel.getResults()[0]), {}};
  return graph::RowFrame(*reduces.begin());
}

class LoopEmitter {
public:
  LoopEmitter(Emitter &e, const Kernel &kernel)
      : e(e), kernel(kernel), frame(getFrame(kernel)), formula(kernel), longSums(e, kernel) {
    findStages();
    shareCostlyMaps();
    normalizeAxes();
    plan = kernel.isInlined && schedule::prefersScalars(nest)
               ? schedule::chooseScalarLoops(nest)
               : schedule::chooseLoops(nest, kernel.target, kernel.likely);
    note({kernel.body.getParentOp()},
         "loops over [{0}], {1} elements at a time along axis {2}, in tasks of {3} rows",
         llvm::iterator_range(nest.extents), plan.width, plan.vectorAxis, plan.taskRows);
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
  Id add(Value tensor) { return formula.add(tensor, frame.getPosition(tensor)); }

  void findStages() {
    for (Operation &op : kernel.body.without_terminator()) {
      if (auto reduce = dyn_cast<graph::ReduceOp>(op)) {
        Stage &stage = stages.emplace_back(Stage{reduce});
        for (auto [input, result] : llvm::zip_equal(reduce.getInputs(), reduce.getResults())) {
          stage.inputs.push_back(add(input));
          stage.results.push_back(add(result));
        }
      }
    }
    for (bool isPerPoint : {false, true}) {
      Stage stage{.isPerPoint = isPerPoint};
      for (Value result : kernel.getResults())
        if (frame.isPerPoint(result) == isPerPoint)
          stage.stores.push_back(
              {add(result), formula.addPlace(result, frame.getPosition(result))});
      if (!stage.stores.empty())
        stages.push_back(stage);
    }
  }

  bool needs(const Stage &stage, Id value) const {
    auto dependsOnIt = [&](Id root) { return formula.dependsOn(root, value); };
    return llvm::any_of(stage.inputs, dependsOnIt) ||
           llvm::any_of(stage.stores, [&](Store store) { return dependsOnIt(store.value); });
  }

  /// A softmax needs its exponentials twice. They wait in the buffer of a result, which the last
  /// stage overwrites point by point.
  void shareCostlyMaps() {
    if (!stages.back().isPerPoint)
      return;
    SmallVector<Store> spare = stages.back().stores;
    for (auto map : kernel.body.getOps<graph::MapOp>()) {
      std::optional<Id> value = formula.find(map);
      auto *place = llvm::find_if(spare, [&](Store store) {
        return formula[store.place].buffer->element == map.getType().getElementType();
      });
      if (!value || !frame.isPerPoint(map) || graph::getCost(map) <= schedule::maxRecomputedCost ||
          place == spare.end())
        continue;
      auto *first = llvm::find_if(stages, [&](const Stage &stage) { return needs(stage, *value); });
      if (first == stages.end() || !first->reduce)
        continue;
      first->stores.push_back({*value, place->place});
      for (Stage &later : llvm::make_range(first + 1, stages.end()))
        later.reloads.push_back({*value, place->place});
      spare.erase(place);
    }
  }

  /// Splits and joins axes until the offsets are as linear, and the loops as few, as can be.
  void normalizeAxes() {
    Exprs uses;
    for (const Formula::Node &node : formula.getNodes())
      llvm::append_range(uses, node.exprs);
    IndexSpace space(frame.getShape(), uses);
    space.split();
    space.merge([&](int64_t a, int64_t b) { return frame.isReduced(a) == frame.isReduced(b); });

    nest.extents = space.extents;
    for (int64_t origin : space.origins)
      nest.reduced.push_back(frame.isReduced(origin));
    if (nest.extents.empty()) {
      nest.extents.push_back(1);
      nest.reduced.push_back(false);
    }
    nest.cost = formula.getCost();

    const Expr *next = space.uses.begin();
    for (Formula::Node &node : formula.getNodes()) {
      for (Expr &expr : node.exprs)
        expr = *next++;
      if (node.kind != Formula::Node::Load)
        continue;
      // A data-dependent index moves with whatever it is computed from.
      Expr offset = node.exprs[0];
      for (Id operand : node.operands)
        for (auto [id, source] : llvm::enumerate(formula.getNodes()))
          if (!source.exprs.empty() && formula.dependsOn(operand, id))
            offset += source.exprs[0] * 2;
      nest.accesses.push_back(offset);
      nest.elementBytes =
          std::max(nest.elementBytes, node.buffer->element.isF64() ? int64_t(8) : 0);
    }
    for (const Stage &stage : stages)
      for (Store store : stage.stores)
        nest.stores.push_back(formula[store.place].exprs[0]);
  }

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
  const Kernel &kernel;
  graph::RowFrame frame;
  Formula formula;
  LongSums longSums;
  SmallVector<Stage, 4> stages;
  schedule::LoopNest nest;
  schedule::LoopSchedule plan;
};

} // namespace

Expr emitLoops(Emitter &e, const Kernel &kernel) { return LoopEmitter(e, kernel).emit(); }

} // namespace tencast::codegen
