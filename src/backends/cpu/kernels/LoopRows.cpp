// One row goes through its stages in turn:
//
//     for each stage (a reduction, or a result to store):
//       for point in the reduced axes: ...
//
// A short row would mostly wait for its lanes to be combined. So a block of them goes through each
// stage together, and one tree of shuffles leaves each row's result in a lane of its own.
#include "backends/cpu/kernels/LoopRows.h"

#include "codegen/Scalars.h"
#include "graph/Builder.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace tencast::cpu {
namespace {

int64_t getWidthOf(Value vector) {
  return cast<mlir::VectorType>(vector.getType()).getNumElements();
}

/// A list of tuples of vectors, on the stack.
class StackVectors {
public:
  StackVectors(Emitter &e, ValueRange like, int64_t count) : e(e), width(getWidthOf(like[0])) {
    for (Value vector : like)
      buffers.push_back(e.allocate(mlir::getElementTypeOrSelf(vector), count * width));
  }

  Values load(const Expr &index) const {
    Lanes all = e.makeLanes(width, width);
    return llvm::map_to_vector<4>(buffers, [&](const Buffer &buffer) {
      return e.load(buffer, index * width + all.getIndex(), all);
    });
  }

  /// Of the very first vector.
  Value loadLane(const Expr &lane) const { return e.load(buffers[0], lane); }

  void store(ValueRange vectors, const Expr &index) const {
    Lanes all = e.makeLanes(width, width);
    for (auto [vector, buffer] : llvm::zip_equal(vectors, buffers))
      e.store(vector, buffer, index * width + all.getIndex(), all);
  }

private:
  Emitter &e;
  int64_t width;
  SmallVector<Buffer, 2> buffers;
};

/// Every second lane of each pair of vectors, from lane `first` on.
Values takeAlternateLanes(Emitter &e, ValueRange lows, ValueRange highs, int64_t first) {
  auto picks = llvm::map_to_vector(llvm::seq(getWidthOf(lows[0])),
                                   [&](int64_t lane) { return 2 * lane + first; });
  Values taken;
  for (auto [low, high] : llvm::zip_equal(lows, highs))
    taken.push_back(e.op<mlir::vector::ShuffleOp>(low, high, picks));
  return taken;
}

/// Does two stores as one, if their lanes take turns in a run of memory.
bool storeInterleaved(Emitter &e, const Formula &formula, LoopStages::Store first,
                      LoopStages::Store second, const Formula::Point &point) {
  const Formula::Node &place = formula[first.place];
  const Lanes &lanes = point.lanes;
  if (place.buffer != formula[second.place].buffer ||
      place.exprs[0] + 1 != formula[second.place].exprs[0])
    return false;
  auto [start, steps] = e.splitOffset(place.exprs[0].compose(point.indices));
  if (steps == 0 || steps != lanes.getIndex() * 2)
    return false;
  Lanes both = e.makeLanes(2 * lanes.width, lanes.count * 2);
  both.avoidsMaskedStores = lanes.avoidsMaskedStores;
  auto picks = llvm::map_to_vector(llvm::seq(both.width),
                                   [&](int64_t lane) { return lane / 2 + lane % 2 * lanes.width; });
  Value evens = e.broadcast(point.values.at(first.value), lanes.width);
  Value odds = e.broadcast(point.values.at(second.value), lanes.width);
  e.store(e.op<mlir::vector::ShuffleOp>(evens, odds, picks), *place.buffer, start + both.getIndex(),
          both);
  return true;
}

} // namespace

void RowEmitter::hoist(Point &point, AxisSet moving) {
  // An empty row reads nothing, so the elements need not exist.
  if (!provablyLess(0, nest.getRowPoints()))
    return;
  moving |= nest.reduced;
  for (auto [id, traits] : llvm::enumerate(stages.traits))
    if (!traits.isPlace && !traits.followsReduction && !traits.axes.anyCommon(moving))
      formula.evaluate(e, id, point);
}

RowEmitter::Span RowEmitter::getSpan(const Point &row, int64_t width) {
  Span span{row, nest.extents, width};
  for (int64_t axis : nest.reduced.set_bits()) {
    const Expr &extent = nest.extents[axis];
    if (stages.starts[axis] == 0 && stages.ends[axis] == extent)
      continue;
    Expr start = minimum(stages.starts[axis].compose(row.indices), extent);
    start = span.start.indices[axis] = e.define(start, extent + 1);
    span.counts[axis] =
        e.define(maximum(stages.ends[axis].compose(row.indices) - start, 0), extent + 1);
  }
  return span;
}

bool RowEmitter::isUnrolled(const Span &span, int64_t axis) const {
  Expr steps = 1;
  for (int64_t inner : nest.reduced.set_bits())
    if (inner >= axis)
      steps *= span.counts[inner];
  return !nest.reduced[plan.vectorAxis] && steps.isConstant() && steps != 0 &&
         steps.getConstantTerm() <= plan.unrolledSteps;
}

Values RowEmitter::forEachPoint(const Span &span, ValueRange initial, Body body,
                                int64_t firstAxis) {
  int64_t axis = firstAxis;
  while (axis < nest.getRank() && (!nest.reduced[axis] || axis == plan.vectorAxis))
    ++axis;
  if (axis == nest.getRank()) {
    Point point = span.start;
    return nest.reduced[plan.vectorAxis] ? forEachVector(span, initial, body)
                                         : body(point, initial);
  }
  auto step = [&](const Expr &index, ValueRange carried) {
    Span inner = span;
    inner.start.indices[axis] += index;
    return forEachPoint(inner, carried, body, axis + 1);
  };
  if (!isUnrolled(span, axis))
    return e.loop(span.counts[axis], initial, step);
  Values carried = initial;
  for (int64_t index = 0; index < span.counts[axis].getConstantTerm(); ++index)
    carried = step(index, carried);
  return carried;
}

Values RowEmitter::forEachVector(const Span &span, ValueRange initial, Body body) {
  auto visit = [&](const Expr &at, const Lanes &lanes, ValueRange carried) {
    Point point = span.start;
    point.indices[plan.vectorAxis] += at;
    point.lanes = lanes;
    point.lanes.avoidsMaskedStores = plan.avoidsMaskedStores && span.width > lanes.width;
    return body(point, carried);
  };
  const Expr &count = span.counts[plan.vectorAxis];
  Expr rest = mod(count, span.width);
  if (span.width == plan.edgeWidth ||
      (rest.isConstant() && rest.getConstantTerm() > plan.edgeWidth))
    return e.loopVectors(count, span.width, initial, visit);

  Expr whole = floorDiv(count, span.width) * span.width;
  Values carried = e.loopVectors(whole, span.width, initial, visit);
  return e.loop(ceilDiv(rest, plan.edgeWidth), carried, [&](const Expr &index, ValueRange values) {
    Expr at = index * plan.edgeWidth;
    Lanes lanes = e.makeLanes(plan.edgeWidth,
                              defineCount(e, minimum(plan.edgeWidth, rest - at), plan.edgeWidth));
    return visit(whole + at + lanes.getIndex(), lanes, values);
  });
}

void RowEmitter::makeShelf(const Point &first) {
  const Expr &length = nest.extents[plan.vectorAxis];
  if (nest.reduced.count() != 1 || divideExactly(length, plan.edgeWidth))
    return;
  shelf.firstRow = first.indices[plan.blockAxis];
  shelf.pitch =
      int64_t(llvm::alignTo(std::min(length.getRange().max, plan.shortRowPoints), plan.width));
  for (LoopStages::Store shared : stages.stages.back().reloads)
    shelf.buffers[shared.value] =
        e.allocate(formula[shared.place].buffer->element, plan.edgeWidth * shelf.pitch);
}

Expr RowEmitter::locateOnShelf(const Point &point, const Lanes &all) const {
  return (point.indices[plan.blockAxis] - shelf.firstRow) * shelf.pitch +
         e.splitOffset(point.indices[plan.vectorAxis]).first + all.getIndex();
}

/// Evaluates everything before it stores anything, since a store may overwrite a reloaded value.
Values RowEmitter::emitPoint(const Stage &stage, Point &point) {
  Lanes all = shelf.buffers.empty() ? Lanes() : e.makeLanes(point.lanes.width, point.lanes.width);
  if (stage.isPerPoint)
    for (LoopStages::Store reload : stage.reloads)
      point.values[reload.value] =
          shelf.buffers.contains(reload.value)
              ? e.load(shelf.buffers.at(reload.value), locateOnShelf(point, all), all)
              : formula.evaluate(e, reload.place, point);
  Values inputs;
  for (Id input : stage.inputs)
    inputs.push_back(formula.evaluate(e, input, point));
  for (LoopStages::Store store : stage.stores)
    formula.evaluate(e, store.value, point);
  for (ArrayRef<LoopStages::Store> rest = stage.stores; !rest.empty();) {
    LoopStages::Store store = rest.consume_front();
    Value value = point.values[store.value];
    if (!rest.empty() && storeInterleaved(e, formula, store, rest.front(), point))
      rest.consume_front();
    else if (stage.reduce && shelf.buffers.contains(store.value))
      e.store(value, shelf.buffers.at(store.value), locateOnShelf(point, all), all);
    else
      formula.store(e, value, store.place, point);
  }
  return inputs;
}

void RowEmitter::prefetchAhead(const Point &point) {
  if (!plan.prefetchBytes || !nest.hasBlocks(plan))
    return;
  llvm::SmallPtrSet<const Buffer *, 2> seen;
  for (const LoopAccess &access : nest.accesses) {
    const Buffer *buffer = formula[access.node].buffer;
    bool isStreamed = access.operands.empty() && access.offset.usesIndex(plan.blockAxis) &&
                      access.offset.getStride(plan.vectorAxis).value_or(0) != 0 &&
                      !(plan.squareSide && nest.isTransposed(access, plan));
    if (isStreamed && seen.insert(buffer).second) {
      Expr first = e.splitOffset(access.offset.compose(point.indices)).first;
      e.prefetch(buffer->pointer, first * access.bytes + plan.prefetchBytes);
    }
  }
}

Values RowEmitter::getIdentities(const Stage &stage, int64_t width) {
  graph::ReduceOp reduce = stage.reduce;
  return llvm::map_to_vector<4>(reduce.getIdentities(), [&](mlir::Attribute identity) {
    return e.broadcast(e.constant(identity), width);
  });
}

Values RowEmitter::combine(const Stage &stage, ValueRange lhs, ValueRange rhs) {
  graph::ReduceOp reduce = stage.reduce;
  Values combined = emitBody(e, *reduce.getBody(), llvm::to_vector(llvm::concat<Value>(lhs, rhs)));
  if (isa<mlir::VectorType>(lhs[0].getType()))
    for (Value &value : combined)
      value = e.broadcast(value, getWidthOf(lhs[0]));
  return combined;
}

Values RowEmitter::fold(const Stage &stage, Values sums, int64_t width) {
  auto slice = [&](int64_t first, int64_t count) {
    return llvm::map_to_vector<4>(sums, [&](Value sum) { return e.slice(sum, first, count); });
  };
  for (int64_t half = getWidthOf(sums[0]) / 2; half >= width; half /= 2) {
    Values low = slice(0, half);
    sums = combine(stage, low, slice(half, half));
  }
  return width == 1 ? slice(0, 1) : sums;
}

Values RowEmitter::accumulate(const Stage &stage, const Span &span) {
  bool isAcrossLanes = nest.reduced[plan.vectorAxis];
  // The whole vectors have one set of partial results, and narrower edges another.
  size_t count = stage.inputs.size();
  Values initial = getIdentities(stage, span.width);
  if (isAcrossLanes && span.width != plan.edgeWidth)
    llvm::append_range(initial, getIdentities(stage, plan.edgeWidth));
  bool hasEdges = false;
  Values sums = forEachPoint(span, initial, [&](Point &point, ValueRange carried) {
    Values inputs = emitPoint(stage, point);
    if (Value mask = isAcrossLanes ? e.getMask(point.lanes) : nullptr)
      for (auto [input, identity] :
           llvm::zip_equal(inputs, getIdentities(stage, point.lanes.width)))
        input = e.select(mask, input, identity);
    size_t first = point.lanes.width == span.width ? 0 : count;
    hasEdges |= first != 0;
    Values next = carried;
    llvm::copy(combine(stage, carried.slice(first, count), inputs), next.begin() + first);
    return next;
  });
  if (!isAcrossLanes)
    return sums;
  Values folded = fold(stage, Values(ArrayRef(sums).take_front(count)), plan.edgeWidth);
  for (Value &value : folded)
    value = e.broadcast(value, plan.edgeWidth);
  return hasEdges ? combine(stage, folded, ArrayRef(sums).take_back(count)) : folded;
}

Values RowEmitter::emitReduction(const Stage &stage, const Point &row) {
  bool isAcrossLanes = nest.reduced[plan.vectorAxis];
  Span whole = getSpan(row, isAcrossLanes ? plan.width : row.lanes.width);
  // In the order of `forEachPoint`'s loops.
  SmallVector<int64_t> axes;
  llvm::copy_if(nest.reduced.set_bits(), std::back_inserter(axes),
                [&](int64_t axis) { return axis != plan.vectorAxis; });
  if (isAcrossLanes)
    axes.push_back(plan.vectorAxis);
  auto reducePiece = [&](const Exprs &starts, const Exprs &counts) {
    Span piece = whole;
    for (auto [axis, start, count] : llvm::zip_equal(axes, starts, counts)) {
      piece.start.indices[axis] += start;
      piece.counts[axis] = count;
    }
    return accumulate(stage, piece);
  };
  Values sums = longSums.add(
      graph::permute(whole.counts, axes), isAcrossLanes ? plan.width : 1,
      getIdentities(stage, isAcrossLanes ? plan.edgeWidth : whole.width), reducePiece,
      [&](ValueRange earlier, ValueRange later) { return combine(stage, earlier, later); });
  return isAcrossLanes ? fold(stage, sums, 1) : sums;
}

void RowEmitter::emitRow(Point row) {
  for (const Stage &stage : stages.stages) {
    if (stage.reduce) {
      Values results = emitReduction(stage, row);
      for (auto [id, value] : llvm::zip_equal(stage.results, results))
        row.values[id] = value;
    } else if (stage.isPerPoint) {
      forEachPoint({row, nest.extents, plan.width}, {},
                   [&](Point &point, ValueRange) { return emitPoint(stage, point); });
    } else {
      emitPoint(stage, row);
    }
  }
}

SmallVector<Formula::Id> RowEmitter::getRowOperands(const Stage &stage) const {
  llvm::SmallSetVector<Id, 16> needed(stage.inputs.begin(), stage.inputs.end());
  for (LoopStages::Store store : stage.stores)
    needed.insert(store.value);
  SmallVector<Id> operands;
  for (size_t next = 0; next < needed.size(); ++next) {
    Id id = needed[next];
    const LoopStages::Traits &traits = stages.traits[id];
    if (llvm::is_contained(llvm::map_range(stage.reloads, std::mem_fn(&LoopStages::Store::value)),
                           id))
      continue;
    if (traits.axes.anyCommon(nest.reduced))
      needed.insert_range(formula[id].operands);
    else if (traits.followsReduction)
      operands.push_back(id);
  }
  return operands;
}

void RowEmitter::emitShortRows(const Point &first, const Expr &count) {
  int64_t lanes = plan.edgeWidth;
  Point block = first;
  block.lanes = e.makeLanes(lanes, count);
  block.indices[plan.blockAxis] += block.lanes.getIndex();
  makeShelf(first);
  // A free length would mostly be left to the edges anyway.
  int64_t width = nest.extents[plan.vectorAxis].isConstant() ? plan.width : lanes;

  for (const Stage &stage : stages.stages) {
    if (!stage.isPerPoint) {
      emitPoint(stage, block);
      continue;
    }
    SmallVector<std::pair<Id, StackVectors>, 2> operands;
    for (Id id : getRowOperands(stage)) {
      Value value = e.broadcast(formula.evaluate(e, id, block), lanes);
      operands.emplace_back(id, StackVectors(e, value, 1)).second.store(value, 0);
    }
    auto getRow = [&](const Expr &index) {
      Point row = first;
      row.indices[plan.blockAxis] += index;
      for (const auto &[id, values] : operands)
        row.values[id] = values.loadLane(index);
      return getSpan(row, width);
    };
    if (!stage.reduce) {
      e.loop(count, [&](const Expr &index) {
        forEachPoint(getRow(index), {},
                     [&](Point &point, ValueRange) { return emitPoint(stage, point); });
      });
      continue;
    }

    Values identities = getIdentities(stage, lanes);
    StackVectors tree(e, identities, 2 * lanes - 1);
    e.loop(count, [&](const Expr &index) {
      Span row = getRow(index);
      if (&stage == stages.stages.begin() &&
          !(nest.extents[plan.vectorAxis] - lanes).isNonNegative())
        prefetchAhead(row.start);
      tree.store(accumulate(stage, row), index);
    });
    e.loop(lanes - count, [&](const Expr &index) { tree.store(identities, count + index); });
    // Each step halves the lanes of the rows in two vectors, and appends the one that this leaves.
    e.loop(lanes - 1, [&](const Expr &step) {
      Values low = tree.load(2 * step);
      Values high = tree.load(2 * step + 1);
      Values evens = takeAlternateLanes(e, low, high, 0);
      tree.store(combine(stage, evens, takeAlternateLanes(e, low, high, 1)), lanes + step);
    });
    for (auto [id, value] : llvm::zip_equal(stage.results, tree.load(2 * lanes - 2)))
      block.values[id] = value;
  }
}

} // namespace tencast::cpu
