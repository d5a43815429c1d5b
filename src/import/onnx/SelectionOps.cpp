// Operators that choose elements by their values.
#include "import/Ordering.h"
#include "import/UniqueColumns.h"
#include "import/onnx/Node.h"
#include "import/onnx/Suppression.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

Ints getPermutationToBack(int64_t axis, int64_t rank) {
  Ints permutation = getAxisRange(0, rank);
  std::rotate(permutation.begin() + axis, permutation.begin() + axis + 1, permutation.end());
  return permutation;
}

Expected<Tensor> lowerTopK(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(int64_t axis, node.getAxis(-1, x.getRank()));
  // It was an attribute before opset 10.
  Tensor k = node.getInput(1);
  if (!k) {
    TENCAST_TRY(int64_t given, node.getCount("k", -1, 0));
    k = node.fill({}, ElementType::Int64, double(given));
  }
  TENCAST_TRY(Expr count, getWantedCount(node, k, x.getExtent(axis)));
  node.ignore({"sorted"});
  Ints toBack = getPermutationToBack(axis, x.getRank());
  Sorted top = sort(node, node.transpose(x, toBack), count, node.getFlag("largest", true));
  node.setOutput(1, node.transpose(top.indices, graph::invertPermutation(toBack)));
  return node.transpose(top.values, graph::invertPermutation(toBack));
}

Expected<Tensor> lowerNonZero(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Tensor offsets, findTrue(node, flatten(node, node.cast(x, ElementType::Bool))));
  return unravel(node, offsets, x.getShape());
}

/// The first input and the attribute "axis"; without that, the flattened input and its only axis.
Expected<std::pair<Tensor, int64_t>> getSlices(Node &node) {
  Tensor x = node.has("axis") ? node.getInput(0) : flatten(node, node.getInput(0));
  TENCAST_TRY(int64_t axis, node.getAxis(0, x.getRank()));
  return std::pair(x, axis);
}

Expected<Tensor> lowerCompress(Node &node) {
  TENCAST_TRY(auto slices, getSlices(node));
  auto [x, axis] = slices;
  Tensor condition = node.getInput(1);
  TENCAST_CHECK(checkRank(condition, 1, 1, "the condition"));
  Expr length = minimum(condition.getExtent(0), x.getExtent(axis));
  TENCAST_TRY(Tensor chosen, findTrue(node, node.sliceAxis(condition, 0, 0, length)));
  return take(node, x, axis, chosen);
}

Expected<Tensor> lowerUnique(Node &node) {
  TENCAST_TRY(auto slices, getSlices(node));
  auto [x, axis] = slices;
  Tensor matrix = node.reshape(node.transpose(x, getPermutationToBack(axis, x.getRank())),
                               {product(replace(x.getShape(), axis, 1)), x.getExtent(axis)});
  TENCAST_TRY(UniqueColumns unique, findUniqueColumns(node, matrix, node.getFlag("sorted", true)));
  node.setOutput(1, unique.firsts);
  node.setOutput(2, unique.inverse);
  node.setOutput(3, unique.counts);
  return take(node, x, axis, unique.firsts);
}

} // namespace

Operators getSelectionOperators() {
  return {
      {"Compress", "ab", lowerCompress}, {"NonMaxSuppression", "f=|xff", lowerNonMaxSuppression},
      {"NonZero", "a", lowerNonZero},    {"TopK", "n|x", lowerTopK},
      {"Unique", "a", lowerUnique},
  };
}

} // namespace tencast::onnx
