// Operators whose indices are data.
#include "import/NarrowTypes.h"
#include "import/onnx/Ordering.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

/// The position that a tensor of one index names, if it is known to be a valid one.
std::optional<Expr> findFixedIndex(Node &node, const Tensor &indices, const Expr &extent) {
  std::optional<Exprs> known = node.getKnownValues().find(indices);
  if (!known || known->size() != 1 || !llvm::isInt<56>(known->front().getConstantTerm()))
    return std::nullopt;
  Expr index = provablyLess(known->front(), 0) ? known->front() + extent : known->front();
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

Expected<Tensor> lowerGather(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_TRY(int64_t axis, node.getAxis(0, data.getRank()));
  Expr extent = data.getExtent(axis);
  std::optional<Expr> fixed = findFixedIndex(node, indices, extent);
  Context &context = node.getContext();
  graph::AssertOp check;
  if (!fixed) {
    node.assertIndices(indices, extent);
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
                 return point.gather(data, at, axis, point.wrap(index, extent));
               });
  if (check && axis == 0 && data.getRank() == 2 && provablyLess(0, extent) && isFloat(data.type) &&
      !isNarrow(data.type) &&
      node.getKnownValues().getDependence(indices.value) == Dependence::Inputs)
    context.gathers.insert({result.value, {data, indices, result.value.getLoc(), check}});
  return result;
}

Expected<Tensor> lowerGatherElements(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_TRY(int64_t axis, node.getAxis(0, data.getRank()));
  TENCAST_CHECK(checkElementIndices(node, data, indices, axis));
  return node.map(indices.getShape(), [&](Point &point) {
    return point.gather(data, point.getPosition(), axis,
                        point.wrap(point.read(indices), data.getExtent(axis)));
  });
}

Expected<Tensor> lowerGatherND(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_TRY(int64_t batchRank, node.getCount("batch_dims", 0, 0));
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
    node.assertIndices(node.sliceAxis(indices, tupleAxis, axis - batchRank, 1),
                       data.getExtent(axis));

  Exprs shape =
      join({indices.getShape().drop_back(), data.getShape().drop_front(batchRank + *depth)});
  return node.map(shape, [&](Point &point) {
    ArrayRef<Expr> position = point.getPosition();
    SmallVector<Scalar> tuple;
    for (int64_t axis : axes)
      tuple.push_back(point.wrap(
          point.read(indices, join({position.take_front(tupleAxis), Expr(axis - batchRank)})),
          data.getExtent(axis)));
    Exprs at =
        join({position.take_front(batchRank), Exprs(*depth, 0), position.drop_front(tupleAxis)});
    return point.gather(data, at, axes, tuple);
  });
}

Expected<Tensor> lowerOneHot(Node &node) {
  Tensor indices = node.getInput(0);
  TENCAST_TRY(Expr depth, node.getSize(node.getInput(1), "depth"));
  TENCAST_CHECK(node.require(depth, "'depth' is negative"));
  TENCAST_TRY(Tensor values, node.conform(node.getInput(2), Expr(2), "'values'"));
  TENCAST_TRY(int64_t axis, node.getAxis(-1, indices.getRank() + 1));
  Exprs shape(indices.getShape());
  shape.insert(shape.begin() + axis, depth);
  return node.map(shape, [&](Point &point) {
    Exprs at = point.getPosition();
    at.erase(at.begin() + axis);
    Scalar isHot = point.wrap(point.read(indices, at), depth) == point.index(point[axis]);
    return select(isHot, point.read(values, Expr(1)), point.read(values, Expr(0)));
  });
}

Expected<Tensor> lowerReverseSequence(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 2));
  TENCAST_TRY(Ints axes,
              normalizeAxes({node.getInt("batch_axis", 1), node.getInt("time_axis", 0)}, 2));
  int64_t batchAxis = axes[0];
  int64_t timeAxis = axes[1];
  TENCAST_TRY(Tensor lengths,
              node.conformLengths(node.getInput(1), x.getExtent(batchAxis), x.getExtent(timeAxis)));
  return node.map(x.getShape(), [&](Point &point) {
    Scalar length = point.read(lengths, point[batchAxis]);
    Scalar time = point.index(point[timeAxis]);
    return point.gather(x, point.getPosition(), timeAxis,
                        select(time < length, length - 1 - time, time));
  });
}

/// The writes are consecutive, so each element of the result can tell which one it gets.
Expected<Tensor> lowerTensorScatter(Node &node) {
  Tensor cache = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(-2, cache.getRank()));
  if (axis == 0)
    return makeError("the axis cannot be that of the batch");
  TENCAST_TRY(StringRef mode, node.getChoice("mode", {"linear", "circular"}));
  TENCAST_CHECK(checkRank(node.getInput(1), cache.getRank(), cache.getRank(), "the update"));
  Expr capacity = cache.getExtent(axis);
  Expr length = node.getInput(1).getExtent(axis);
  TENCAST_CHECK(node.require(capacity - length, "the update is longer than the cache"));
  TENCAST_TRY(Tensor update, node.conform(node.getInput(1), replace(cache.getShape(), axis, length),
                                          "the update"));
  Tensor starts = node.getInput(2) ? node.cast(node.getInput(2), ElementType::Int64)
                                   : node.fill(cache.getExtent(0), ElementType::Int64, 0);
  TENCAST_TRY(starts, node.conform(starts, cache.getExtent(0), "'write_indices'"));
  auto isValid = [&](Point &point, Scalar start) {
    return mode == "circular" ? start >= 0
                              : (start >= 0) & (start <= point.index(capacity - length));
  };
  node.assertEach(starts, isValid, TENCAST_BAD_INDEX, "a write index is out of range");

  return node.map(cache.getShape(), [&](Point &point) {
    Scalar start = point.read(starts, point[0]);
    if (mode == "circular")
      start = start % point.index(capacity);
    Scalar offset = point.wrap(point.index(point[axis]) - start, capacity);
    Scalar written = point.gather(update, point.getPosition(), axis, offset);
    return select(offset < point.index(length), written, point.read(cache));
  });
}

} // namespace

Operators getGatherOperators() {
  return {
      {"Gather", "ax", lowerGather},
      {"GatherElements", "ax", lowerGatherElements},
      {"GatherND", "ax", lowerGatherND},
      {"OneHot", "nna", lowerOneHot},
      {"ReverseSequence", "ax", lowerReverseSequence},
      {"TensorScatter", "a=|x", lowerTensorScatter},
  };
}

} // namespace tencast::onnx
