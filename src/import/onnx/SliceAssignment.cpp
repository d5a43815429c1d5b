// Reads a scatter's constant indices, to see whether they list a slice.
#include "import/onnx/SliceAssignment.h"

#include "graph/Maps.h"

namespace tencast::onnx {
namespace {

/// The interpreter computes the indices, which for this many takes some tens of milliseconds.
constexpr int64_t maxAssignedIndices = 1 << 19;

/// As `torch.roll` gives, and an earlier assignment.
bool isViewOfConcat(Value tensor) {
  while (graph::ReadOp read = graph::getViewRead(tensor.getDefiningOp()))
    tensor = read.getTensor();
  return tensor.getDefiningOp<graph::ConcatOp>() != nullptr;
}

bool listsSlice(ArrayRef<int64_t> numbers, ArrayRef<int64_t> shape, const AssignedSlice &slice) {
  Ints extents(shape);
  extents[slice.axis] = slice.length;
  Ints position(shape.size());
  for (; !numbers.empty(); numbers = numbers.drop_front(shape.size())) {
    bool carries = true;
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      int64_t expected = position[axis] + (axis == slice.axis ? slice.first : 0);
      if (numbers[axis] != expected && numbers[axis] != expected - shape[axis])
        return false;
      position[axis] = (position[axis] + (carries ? 1 : 0)) % extents[axis];
      carries &= position[axis] == 0;
    }
  }
  return true;
}

} // namespace

std::optional<AssignedSlice> findAssignedEnd(Node &node, const Tensor &data,
                                             const Tensor &indices) {
  int64_t depth = indices.getShape().back().getConstantTerm();
  ArrayRef<Expr> indexed = data.getShape().take_front(depth);
  int64_t count = indices.getElementCount().asConstant().value_or(0);
  if (count == 0 || count > maxAssignedIndices ||
      !llvm::all_of(indexed, std::mem_fn(&Expr::isConstant)) ||
      node.getKnownValues().getDependence(indices.value) >= Dependence::Dimensions)
    return std::nullopt;
  int64_t tuples = count / depth;
  int64_t places = product(indexed).getConstantTerm();
  if (tuples > places || (2 * tuples <= places && !isViewOfConcat(data.value)))
    return std::nullopt;

  auto numbers = llvm::expectedToOptional(evaluateNumbers<int64_t>(indices));
  if (!numbers)
    return std::nullopt;
  Ints shape = llvm::map_to_vector(indexed, std::mem_fn(&Expr::getConstantTerm));
  for (int64_t axis : getAxisRange(0, depth)) {
    int64_t lines = places / shape[axis];
    int64_t length = tuples / lines;
    for (int64_t first : {int64_t(0), shape[axis] - length})
      if (AssignedSlice slice{axis, first, length};
          tuples % lines == 0 && listsSlice(*numbers, shape, slice))
        return slice;
  }
  return std::nullopt;
}

Expected<Tensor> assignSlice(Node &node, const Tensor &data, const AssignedSlice &slice,
                             const Tensor &updates) {
  auto [axis, first, length] = slice;
  Expr rest = data.getExtent(axis) - first - length;
  return node.concat({node.sliceAxis(data, axis, 0, first),
                      node.reshape(updates, replace(data.getShape(), axis, Expr(length))),
                      node.sliceAxis(data, axis, first + length, rest)},
                     axis);
}

} // namespace tencast::onnx
