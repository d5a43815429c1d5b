// Gathers, tiles and ranges.
#include "import/Indexing.h"

#include "import/NarrowTypes.h"

#include "tencast.h"

namespace tencast::importer {
namespace {

void checkIndices(TensorBuilder &node, const Tensor &indices, const Expr &extent,
                  Negatives negatives) {
  if (negatives == Negatives::Wrap)
    node.assertIndices(indices, extent);
  else
    assertPositions(node, indices, extent);
}

Scalar toPosition(Point &point, const Scalar &index, const Expr &extent, Negatives negatives) {
  return negatives == Negatives::Wrap ? point.wrap(index, extent) : index.to(ElementType::Int64);
}

/// The position that a tensor of one index names, if it is known to be a valid one.
std::optional<Expr> findFixedIndex(TensorBuilder &node, const Tensor &indices, const Expr &extent,
                                   Negatives negatives) {
  std::optional<Exprs> known = node.getKnownValues().find(indices);
  if (!known || known->size() != 1 || !llvm::isInt<56>(known->front().getConstantTerm()))
    return std::nullopt;
  Expr index = negatives == Negatives::Wrap && provablyLess(known->front(), 0)
                   ? known->front() + extent
                   : known->front();
  if (index.isNonNegative() && provablyLess(index, extent))
    return index;
  // A loop's counter is checked without a kernel.
  if (!llvm::is_contained(node.getContext().counters, index))
    return std::nullopt;
  if (llvm::errorToBool(node.require(extent - 1 - index,
                                     "an index is out of range for the extent " + extent.str())))
    return std::nullopt;
  return index;
}

/// For bounds that only a run can tell.
Expected<Tensor> lowerComputedRange(NodeBuilder &node) {
  ElementType type = node.getInput(0).type;
  ElementType wide = isFloat(type) ? ElementType::Float64 : ElementType::Int64;
  Tensors operands;
  for (const Tensor &input : node.getInputs()) {
    TENCAST_CHECK(node.requireEqual(input.getElementCount(), 1, "its inputs must be scalars"));
    operands.push_back(node.cast(node.reshape(input, {}), wide));
  }
  node.assertEach(
      operands[2], [](Point &, Scalar delta) { return delta != 0; }, TENCAST_DIVISION_BY_ZERO,
      "'delta' is 0");
  Tensor length = node.map({}, [&](Point &at) {
    Scalar delta = at.read(operands[2]);
    Scalar limit = at.read(operands[1]);
    Scalar start = at.read(operands[0]);
    if (isFloat(type))
      return max(ceil((limit - start) / delta), 0).to(ElementType::Int64);
    Scalar descends = delta < 0;
    Scalar low = select(descends, limit, start);
    Scalar high = select(descends, start, limit);
    // The distance, and the magnitude of the lowest delta, take all 64 bits.
    Scalar distance = (high - low - 1).to(ElementType::UInt64);
    Scalar steps = min(distance / abs(delta).to(ElementType::UInt64), 0x1p62);
    return select(low < high, steps.to(ElementType::Int64) + 1, 0);
  });
  return node.map(node.defineSize(length, "length"), [&](Point &at) {
    return (at.index(at[0], wide) * at.read(operands[2]) + at.read(operands[0])).to(type);
  });
}

Expected<Tensor> lowerIntegerRange(NodeBuilder &node) {
  TENCAST_TRY(Expr start, node.getExpr(node.getInput(0), "start"));
  TENCAST_TRY(Expr limit, node.getExpr(node.getInput(1), "limit"));
  TENCAST_TRY(Expr delta, node.getExpr(node.getInput(2), "delta"));
  for (const Expr &operand : {start, limit, delta})
    if (!llvm::isInt<56>(operand.getConstantTerm())) // Arithmetic on expressions would wrap.
      return lowerComputedRange(node);
  if (!delta.isNonNegative() && !provablyLess(delta, 0))
    return lowerComputedRange(node);
  Expr direction = provablyLess(delta, 0) ? -1 : 1;
  TENCAST_CHECK(node.require(delta * direction - 1, "'delta' is 0, or of unknown sign"));
  Expr length = maximum(ceilDiv((limit - start) * direction, delta * direction), 0);
  return node.map(
      length, [&](Point &at) { return at.index(start + at[0] * delta, node.getInput(0).type); });
}

} // namespace

void assertPositions(TensorBuilder &node, const Tensor &indices, const Expr &extent) {
  auto isInRange = [&](Point &point, Scalar index) {
    Scalar isValid = isValidIndex(index, point.index(extent));
    return isValid & (index >= 0);
  };
  node.assertEach(indices, isInRange, TENCAST_BAD_INDEX,
                  "an index is out of range for the extent " + extent.str());
}

Tensor gatherAxis(TensorBuilder &node, const Tensor &data, const Tensor &indices, int64_t axis,
                  Negatives negatives) {
  Expr extent = data.getExtent(axis);
  std::optional<Expr> fixed = findFixedIndex(node, indices, extent, negatives);
  Context &context = node.getContext();
  graph::AssertOp check;
  if (!fixed) {
    checkIndices(node, indices, extent, negatives);
    if (node.getBuilder().getInsertionBlock() == &context.function)
      check = dyn_cast<graph::AssertOp>(context.function.back());
  }

  ArrayRef<Expr> shape = data.getShape();
  Tensor result =
      node.map(join({shape.take_front(axis), indices.getShape(), shape.drop_front(axis + 1)}),
               [&](Point &point) {
                 ArrayRef<Expr> position = point.getPosition();
                 Exprs at = join({position.take_front(axis), fixed.value_or(0),
                                  position.drop_front(axis + indices.getRank())});
                 if (fixed)
                   return point.read(data, at);
                 Scalar index = point.read(indices, position.slice(axis, indices.getRank()));
                 return point.gather(data, at, axis, toPosition(point, index, extent, negatives));
               });
  if (check && negatives == Negatives::Wrap && axis == 0 && data.getRank() == 2 &&
      provablyLess(0, extent) && isFloat(data.type) && !isNarrow(data.type) &&
      node.getKnownValues().getDependence(indices.value) == Dependence::Inputs)
    context.gathers.insert({result.value, {data, indices, result.value.getLoc(), check}});
  return result;
}

Expected<Tensor> gatherTuples(TensorBuilder &node, const Tensor &data, const Tensor &indices,
                              int64_t batchRank, Negatives negatives) {
  TENCAST_CHECK(checkRank(indices, batchRank + 1, indices.getRank(), "'indices'"));
  std::optional<int64_t> depth = indices.getShape().back().asConstant();
  if (!depth)
    return needsFixedDims("the last extent of the indices decides the rank");
  TENCAST_CHECK(checkMinRank(data, batchRank + *depth));
  int64_t tupleAxis = indices.getRank() - 1;
  for (int64_t axis : getAxisRange(0, batchRank))
    TENCAST_CHECK(node.requireEqual(data.getExtent(axis), indices.getExtent(axis),
                                    "the data and the indices differ in a batch extent"));
  Ints axes = getAxisRange(batchRank, batchRank + *depth);
  for (int64_t axis : axes)
    checkIndices(node, node.sliceAxis(indices, tupleAxis, axis - batchRank, 1),
                 data.getExtent(axis), negatives);

  Exprs shape =
      join({indices.getShape().drop_back(), data.getShape().drop_front(batchRank + *depth)});
  return node.map(shape, [&](Point &point) {
    ArrayRef<Expr> position = point.getPosition();
    SmallVector<Scalar> tuple;
    for (int64_t axis : axes)
      tuple.push_back(toPosition(
          point,
          point.read(indices, join({position.take_front(tupleAxis), Expr(axis - batchRank)})),
          data.getExtent(axis), negatives));
    Exprs at =
        join({position.take_front(batchRank), Exprs(*depth, 0), position.drop_front(tupleAxis)});
    return point.gather(data, at, axes, tuple);
  });
}

Tensor getTupleOffsets(TensorBuilder &node, const Tensor &indices, ArrayRef<Expr> shape,
                       Negatives negatives) {
  for (auto [axis, extent] : llvm::enumerate(shape))
    checkIndices(node, node.sliceAxis(indices, indices.getRank() - 1, int64_t(axis), 1), extent,
                 negatives);
  return node.map(indices.getShape().drop_back(), [&](Point &point) {
    Scalar offset = point.index(0);
    for (auto [axis, extent] : llvm::enumerate(shape)) {
      Scalar index = point.read(indices, join({point.getPosition(), Expr(int64_t(axis))}));
      offset = offset * point.index(extent) + toPosition(point, index, extent, negatives);
    }
    return offset;
  });
}

Expected<Tensor> reverseSequences(TensorBuilder &node, const Tensor &x, const Tensor &given,
                                  int64_t batchAxis, int64_t timeAxis) {
  TENCAST_TRY(Tensor lengths,
              node.conformLengths(given, x.getExtent(batchAxis), x.getExtent(timeAxis)));
  return node.map(x.getShape(), [&](Point &point) {
    Scalar length = point.read(lengths, point[batchAxis]);
    Scalar time = point.index(point[timeAxis]);
    return point.gather(x, point.getPosition(), timeAxis,
                        select(time < length, length - 1 - time, time));
  });
}

Expected<Tensor> lowerTile(NodeBuilder &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Exprs repeats, node.getShape(node.getInput(1), "repeats"));
  if (std::ssize(repeats) != x.getRank())
    return makeError("'repeats' has {0} elements for rank {1}", repeats.size(), x.getRank());
  TENCAST_CHECK(checkShape({product(repeats), x.getElementCount()}));
  Exprs shape;
  for (auto [extent, count] : llvm::zip_equal(x.getShape(), repeats))
    shape.push_back(extent * count);
  return node.map(shape, [&](Point &point) {
    Exprs at;
    for (auto [index, extent, count] : llvm::zip_equal(point.getPosition(), x.getShape(), repeats))
      at.push_back(count == 1 ? index : mod(index, maximum(extent, 1)));
    return point.read(x, at);
  });
}

Expected<Tensor> makeRange(NodeBuilder &node) {
  ElementType type = node.getInput(0).type;
  if (!llvm::all_of(node.getInputs(), [&](const Tensor &input) { return node.isKnown(input); }))
    return lowerComputedRange(node);
  if (!isFloat(type) || llvm::all_of(node.getInputs(), [&](const Tensor &input) {
        return node.getKnownValues().find(input).has_value();
      }))
    return lowerIntegerRange(node);
  if (llvm::any_of(node.getInputs(), [&](const Tensor &input) {
        return node.getKnownValues().getDependence(input.value) >= Dependence::Dimensions;
      }))
    return lowerComputedRange(node);
  TENCAST_TRY(double start, node.getFloat(node.getInput(0), "start"));
  TENCAST_TRY(double limit, node.getFloat(node.getInput(1), "limit"));
  TENCAST_TRY(double delta, node.getFloat(node.getInput(2), "delta"));
  double length = std::ceil((limit - start) / delta);
  if (!(std::abs(length) < 0x1p62))
    return makeError("there is no range from {0} to {1} in steps of {2}", start, limit, delta);
  return node.map(Expr(std::max<int64_t>(std::llround(length), 0)), [&](Point &at) {
    return (at.index(at[0], ElementType::Float64) * delta + start).to(type);
  });
}

} // namespace tencast::importer
