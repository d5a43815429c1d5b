// Convolutions, which run with channels innermost between two transposes, and their relatives.
#include "import/onnx/Convolution.h"

namespace tencast::onnx {
namespace {

Expected<Tensor> lowerConv(Node &node) {
  TENCAST_TRY(Tensor y, convolve(node, node.getInput(0), node.getInput(1), node.getInput(2)));
  return node.cast(y, node.getInput(0).type);
}

/// A depthwise convolution along the last axis, over the past samples and then the new ones.
Expected<Tensor> lowerCausalConv(Node &node) {
  Tensor filter = node.getInput(1);
  TENCAST_CHECK(checkRank(node.getInput(0), 3, 3, "the input"));
  TENCAST_CHECK(checkRank(filter, 3, 3, "the filter"));
  TENCAST_TRY(StringRef activation, node.getChoice("activation", {"none", "silu", "swish"}));
  Expr taps = filter.getExtent(2);
  TENCAST_CHECK(node.require(taps - 1, "the filter is empty"));
  // A single tap has no spacing, however large.
  TENCAST_TRY(int64_t dilation,
              taps == 1 && node.getInt("dilation", 1) > 0 ? 1 : node.getCount("dilation", 1));
  TENCAST_CHECK(checkShape({taps, dilation}));
  TENCAST_TRY(filter, node.conform(filter, {filter.getExtent(0), 1, taps}, "the filter"));
  Tensor x = node.getInput(0);
  TENCAST_TRY(x, node.conform(x, replace(x.getShape(), 1, filter.getExtent(0)), "the input"));
  Exprs stateShape = replace(x.getShape(), 2, (taps - 1) * dilation);
  TENCAST_TRY(Tensor past, node.getInput(3)
                               ? node.conform(node.getInput(3), stateShape, "'past_state'")
                               : node.fill(stateShape, x.type, 0));
  TENCAST_TRY(Tensor samples, node.concat({past, x}, 2));
  node.setOutput(1, node.sliceAxis(samples, 2, x.getExtent(2), stateShape[2]));

  ElementType type = getComputeType(x.type);
  Tensor terms = node.map(join({x.getShape(), taps}), [&](Point &at) {
    Scalar weight = at.read(filter, {at[1], 0, at[3]}).to(type);
    return weight * at.read(samples, {at[0], at[1], at[2] + at[3] * dilation}).to(type);
  });
  TENCAST_TRY(Tensor y, addBias(node, node.squeeze(node.reduce(terms, 3, Reduction::Sum), 3),
                                node.getInput(2)));
  if (activation != "none")
    y = node.unary(y, [](Scalar sum) { return sum / (1 + exp(-sum)); });
  return node.cast(y, x.type);
}

/// Sets the padding and the output extents of ConvTranspose's window.
Error slideTransposed(Node &node, Window &window, ArrayRef<Expr> extents) {
  size_t rank = extents.size();
  TENCAST_TRY(Ints extra, getWindowInts(node, "output_padding", rank, 0));
  // Some exporters put the batch and the channels in `output_shape` too.
  size_t given = node.getInts("output_shape").size();
  TENCAST_TRY(Ints wanted,
              getWindowInts(node, "output_shape", given == rank + 2 ? given : rank, 0));
  for (auto [i, axis] : llvm::enumerate(window.axes)) {
    Expr full = (extents[i] - 1) * axis.stride + axis.getSpan() + extra[i];
    if (given == 0 && !window.padsToSame()) {
      axis.output = full - axis.before - axis.after;
    } else {
      axis.output = given == 0 ? extents[i] * axis.stride : wanted[wanted.size() - rank + i];
      window.splitPadding(axis, full - axis.output);
    }
    TENCAST_CHECK(node.require(axis.output, "the pads remove more than there is"));
  }
  return Error::success();
}

Expected<Tensor> lowerConvTranspose(Node &node) {
  Tensor x = node.widen(node.getInput(0));
  Tensor filter = node.widen(node.getInput(1));
  TENCAST_TRY(Window window, readFilterWindow(node, x, filter));
  TENCAST_TRY(int64_t groups, node.getCount("group", 1));
  const Expr &channels = filter.getExtent(0);
  TENCAST_TRY(x, node.conform(x, replace(x.getShape(), 1, channels),
                              "for the filter " + describe(filter.getShape()) + ", the input"));
  TENCAST_CHECK(node.divide(channels, groups, "the channels do not fill whole groups").takeError());
  TENCAST_CHECK(slideTransposed(node, window, x.getShape().drop_front(2)));

  TENCAST_TRY(Tensor y, convolveTransposed(node, x, filter, window, groups));
  TENCAST_TRY(y, addBias(node, y, node.getInput(2)));
  return node.cast(y, node.getInput(0).type);
}

Expected<Tensor> lowerCol2Im(Node &node) {
  TENCAST_CHECK(checkRank(node.getInput(0), 3, 3, "the input"));
  TENCAST_TRY(Exprs image, node.getShape(node.getInput(1), "image_shape"));
  TENCAST_TRY(Ints sizes, node.getInts(node.getInput(2), "block_shape"));
  if (sizes.size() != image.size())
    return makeError("'image_shape' and 'block_shape' differ in length");
  TENCAST_TRY(Window window, Window::read(node, sizes));
  TENCAST_CHECK(window.slide(node, image, /*isPool=*/false));
  Exprs taps = window.getSizes();
  Exprs blocks = window.getOutputs();
  Tensor x = node.getInput(0);
  TENCAST_TRY(x, node.conform(x, replace(x.getShape(), 2, product(blocks)), "the input"));
  TENCAST_TRY(Expr channels,
              node.divide(x.getExtent(1), product(taps), "the columns do not fill whole blocks"));
  for (auto [axis, extent] : llvm::zip_equal(window.axes, image))
    axis.output = extent;
  TENCAST_TRY(Tensor y, addColumns(node, x, window, blocks, channels));
  return node.cast(y, x.type);
}

} // namespace

Expected<Window> readFilterWindow(Node &node, const Tensor &input, const Tensor &filter) {
  TENCAST_CHECK(checkMinRank(input, 3));
  TENCAST_CHECK(checkRank(filter, input.getRank(), input.getRank(), "the filter"));
  std::optional<Ints> shape = graph::getTensorType(filter.value).getStaticShape();
  if (!shape)
    return needsFixedDims("the filter needs constant extents");
  ArrayRef<int64_t> sizes = ArrayRef(*shape).drop_front(2);
  if (ArrayRef<int64_t>(node.getInts("kernel_shape", sizes)) != sizes)
    return makeError("'kernel_shape' differs from the filter's shape {0}",
                     describe(filter.getShape()));
  return Window::read(node, sizes);
}

Expected<Tensor> conformToFilter(Node &node, const Tensor &input, const Tensor &filter,
                                 int64_t groups) {
  TENCAST_CHECK(
      node.divide(filter.getExtent(0), groups, "the filters do not fill whole groups").takeError());
  return node.conform(input, replace(input.getShape(), 1, filter.getExtent(1) * groups),
                      "for the filter " + describe(filter.getShape()) + ", the input");
}

Expected<Tensor> addBias(Node &node, const Tensor &y, const Tensor &bias) {
  if (!bias)
    return y;
  TENCAST_TRY(Tensor offsets, node.conform(bias, y.getExtent(1), "the bias"));
  return node.binary(y, node.alignTo(offsets, 1, y.getRank()), std::plus());
}

Expected<Tensor> convolve(Node &node, const Tensor &input, const Tensor &filter,
                          const Tensor &bias) {
  TENCAST_TRY(Window window, readFilterWindow(node, input, filter));
  TENCAST_TRY(int64_t groups, node.getCount("group", 1));
  TENCAST_TRY(Tensor x, conformToFilter(node, input, filter, groups));
  TENCAST_CHECK(window.slide(node, x.getShape().drop_front(2), /*isPool=*/false));
  Ints windowFirst = getAxisRange(2, x.getRank());
  windowFirst.append({1, 0});
  TENCAST_TRY(Tensor y, emitConv(node, node.transpose(node.widen(x), getChannelsLast(x.getRank())),
                                 node.transpose(node.widen(filter), windowFirst),
                                 window.toConvWindow(groups), window.getOutputs()));
  return addBias(node, y, bias);
}

Operators getConvolutionOperators() {
  return {
      {"CausalConvWithState", "f=|==", lowerCausalConv},
      {"Col2Im", "nxx", lowerCol2Im},
      {"Conv", "f=|=", lowerConv},
      {"ConvTranspose", "f=|=", lowerConvTranspose},
      {"DeformConv", "f==|==", lowerDeformConv},
  };
}

} // namespace tencast::onnx
