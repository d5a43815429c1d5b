// Reads windows, and the elements under them.
#include "import/stablehlo/Window.h"

namespace tencast::stablehlo {

Error checkPadded(Node &node, const PaddedAxis &axis) {
  Exprs room{maxSpan - axis.low, maxSpan + axis.low, maxSpan - axis.high, maxSpan + axis.high};
  if (axis.dilation != 1)
    room.push_back(floorDiv(maxSpan, axis.dilation) + 1 - axis.extent);
  return node.require(room, "the padding or the dilation is past the limit of 2^48 places");
}

Expr shortenStride(const Expr &stride, const Expr &length) {
  int64_t longest = std::max<int64_t>(length.getRange().max, 1);
  return stride.asConstant() > longest ? longest : stride;
}

Error settle(Node &node, WindowAxis &axis) {
  TENCAST_CHECK(checkPadded(node, axis.input));
  TENCAST_CHECK(checkPadded(node, {.extent = axis.size, .dilation = axis.dilation}));
  axis.stride = shortenStride(axis.stride, axis.input.getLength()).getConstantTerm();
  if (axis.size == 1)
    axis.dilation = 1;
  return Error::success();
}

Scalar readPadded(Point &at, const Tensor &tensor, ArrayRef<PaddedAxis> axes,
                  ArrayRef<Expr> position, const Scalar &fill) {
  Exprs source;
  Exprs guards;
  for (auto [axis, index] : llvm::zip_equal(axes, position)) {
    source.push_back(floorDiv(index - axis.low, axis.dilation));
    if (axis.dilation != 1)
      guards.push_back(-mod(index - axis.low, axis.dilation));
  }
  llvm::append_range(guards, graph::getBoundsGuards(source, tensor.getShape()));
  Scalar element = at.read(tensor, source, guards);
  return guards.empty() || !fill.getValue() ? element : select(at.within(guards), element, fill);
}

Expected<Window> readWindow(Node &node, ArrayRef<Expr> extents, ArrayRef<Expr> sizes,
                            StringRef inputDilation, StringRef windowDilation,
                            const Tensor &padding) {
  int64_t rank = std::ssize(extents);
  TENCAST_TRY(Ints strides, node.getList("window_strides", rank, 1));
  TENCAST_TRY(Ints inputSteps, node.getList(inputDilation, rank, 1));
  TENCAST_TRY(Ints windowSteps, node.getList(windowDilation, rank, 1));
  TENCAST_TRY(Ints given, node.getList("padding", 2 * rank, 0));
  Exprs pads(given.begin(), given.end());
  if (padding) {
    TENCAST_TRY(pads, node.getSizes(padding, 2 * rank));
  }
  Window window;
  for (int64_t axis = 0; axis < rank; ++axis) {
    TENCAST_CHECK(expect(std::min({strides[axis], inputSteps[axis], windowSteps[axis]}) > 0,
                         "strides and dilations are positive"));
    window.push_back({{extents[axis], pads[2 * axis], pads[2 * axis + 1], inputSteps[axis]},
                      sizes[axis],
                      strides[axis],
                      windowSteps[axis]});
    TENCAST_CHECK(settle(node, window.back()));
  }
  return window;
}

} // namespace tencast::stablehlo
