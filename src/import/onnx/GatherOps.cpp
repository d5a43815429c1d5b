// Operators whose indices are data.
#include "import/Indexing.h"
#include "import/Ordering.h"
#include "import/onnx/Node.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

Expected<Tensor> lowerGather(Node &node) {
  Tensor data = node.getInput(0);
  Tensor indices = node.getInput(1);
  TENCAST_TRY(int64_t axis, node.getAxis(0, data.getRank()));
  return gatherAxis(node, data, indices, axis, Negatives::Wrap);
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
  return gatherTuples(node, data, indices, batchRank, Negatives::Wrap);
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
  return reverseSequences(node, x, node.getInput(1), axes[0], axes[1]);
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
