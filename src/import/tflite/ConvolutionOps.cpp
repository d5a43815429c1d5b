// Plain, depthwise and transposed convolutions.
#include "import/Convolution.h"
#include "import/tflite/Layer.h"
#include "import/tflite/Window.h"

namespace tencast::tflite {
namespace {

template <typename Options>
WindowOptions readPlane(const Options &options) {
  return {options.padding(),
          {options.stride_h(), options.stride_w()},
          {options.dilation_h_factor(), options.dilation_w_factor()}};
}

WindowOptions readVolume(const schema::Conv3DOptions &options) {
  WindowOptions window = readPlane(options);
  window.strides.insert(window.strides.begin(), options.stride_d());
  window.dilations.insert(window.dilations.begin(), options.dilation_d_factor());
  return window;
}

Error checkOperands(const Layer &layer, const WindowOptions &options) {
  int64_t rank = std::ssize(options.strides) + 2;
  TENCAST_CHECK(checkRank(layer.input, rank, rank, "the input"));
  TENCAST_CHECK(checkRank(layer.weights, rank, rank, "the filter"));
  if (!layer.weights.getElementCount().isConstant())
    return needsFixedDims("the filter needs constant extents");
  if (layer.weights.getElementCount() == 0)
    return makeError("the filter, of the shape {0}, is empty", describe(layer.weights.getShape()));
  return Error::success();
}

/// `order` transposes the filter into `[window..., C / groups, M]`.
Expected<Tensor> convolve(Node &node, const Layer &layer, const WindowOptions &options,
                          ArrayRef<int64_t> order) {
  TENCAST_CHECK(checkOperands(layer, options));
  Exprs filter = graph::permute(layer.weights.getShape(), order);
  ArrayRef<Expr> input = layer.input.getShape();
  if (!input.back().isConstant())
    return node.getContext().askToFix("the number of channels must be known while compiling", {},
                                      input.back());
  int64_t groups = input.back().getConstantTerm() / filter.end()[-2].getConstantTerm();
  if (groups == 0 || filter.end()[-2] * groups != input.back() || mod(filter.back(), groups) != 0)
    return makeError("the filter {0} does not fit the channels of the input {1}",
                     describe(layer.weights.getShape()), describe(input));
  TENCAST_TRY(SlidingWindow window,
              slide(node, options, ArrayRef(filter).drop_back(2), input.drop_front().drop_back()));
  TENCAST_CHECK(checkShape(join({input.front(), window.getOutputs(), filter.back()})));
  return applyLayer(node, layer, [&](const Tensor &x, const Tensor &weights) -> Expected<Tensor> {
    return Tensor{node.getBuilder().conv(x.value, node.transpose(weights, order).value,
                                         window.toConvWindow(groups), window.getOutputs()),
                  x.type};
  });
}

/// `order` transposes the filter into `[C, M, window...]`. The node's first input is the result's
/// shape, and the padding is that of the convolution from there to the input.
Expected<Tensor> convolveBackwards(Node &node, const Layer &layer, const WindowOptions &options,
                                   ArrayRef<int64_t> order) {
  TENCAST_CHECK(checkOperands(layer, options));
  Exprs filter = graph::permute(layer.weights.getShape(), order);
  TENCAST_TRY(Exprs shape, node.getShape(node.getInput(0), "output_shape"));
  if (shape.size() != filter.size())
    return makeError("the output's shape {0} needs a rank of {1}", describe(shape), filter.size());
  TENCAST_CHECK(node.requireEqual(shape.back(), filter[1],
                                  "the output's shape " + describe(shape) +
                                      " does not have the filter's channels"));
  ArrayRef<Expr> extents = ArrayRef(shape).drop_front().drop_back();
  TENCAST_TRY(SlidingWindow window, slide(node, options, ArrayRef(filter).drop_front(2), extents));
  for (auto [axis, extent] : llvm::zip_equal(window.axes, extents))
    axis.output = extent;
  Ints channelsLast = getChannelsLast(std::ssize(shape));
  return applyLayer(node, layer, [&](const Tensor &x, const Tensor &weights) -> Expected<Tensor> {
    TENCAST_TRY(Tensor fitted, node.conform(x, replace(x.getShape(), x.getRank() - 1, filter[0]),
                                            "for the filter's channels, the input"));
    TENCAST_TRY(Tensor y, convolveTransposed(
                              node, node.transpose(fitted, graph::invertPermutation(channelsLast)),
                              node.transpose(weights, order), window, 1));
    return node.transpose(y, channelsLast);
  });
}

/// Without a bias, only the options say how wide the sums of int16 are.
template <typename Options>
void readSumType(Layer &layer, const Options &options) {
  if (!layer.bias && options.quantized_bias_type() == schema::TensorType::INT32)
    layer.rounding = Layer::Twice;
}

Expected<Tensor> lowerConv2d(Node &node) {
  const auto &options = node.getOptions<schema::Conv2DOptions>();
  Layer layer = Layer::read(node, 0, 1, node.getInput(2), 0, options.fused_activation_function());
  readSumType(layer, options);
  WindowOptions window = readPlane(options);
  TENCAST_CHECK(checkOperands(layer, window));
  layer.isAsymmetric = !llvm::all_equal(layer.weightQuantization.scales) ||
                       layer.input.getExtent(3) != layer.weights.getExtent(3);
  return convolve(node, layer, window, {1, 2, 3, 0});
}

/// The filter is `[1, H, W, M]`, which is a group for each channel.
Expected<Tensor> lowerDepthwiseConv2d(Node &node) {
  const auto &options = node.getOptions<schema::DepthwiseConv2DOptions>();
  Layer layer = Layer::read(node, 0, 1, node.getInput(2), 3, options.fused_activation_function());
  if (layer.weights.getRank() == 4 && layer.weights.getExtent(0) != 1)
    return makeError("the filter has the shape {0}, whose first extent must be 1",
                     describe(layer.weights.getShape()));
  return convolve(node, layer, readPlane(options), {1, 2, 0, 3});
}

Expected<Tensor> lowerConv3d(Node &node) {
  const auto &options = node.getOptions<schema::Conv3DOptions>();
  return convolve(node,
                  Layer::read(node, 0, 1, node.getInput(2), 4, options.fused_activation_function()),
                  readVolume(options), {0, 1, 2, 3, 4});
}

Expected<Tensor> lowerTransposeConv(Node &node) {
  const auto &options = node.getOptions<schema::TransposeConvOptions>();
  Layer layer = Layer::read(node, 2, 1, node.getInput(3), 0, options.fused_activation_function());
  readSumType(layer, options);
  return convolveBackwards(node, layer,
                           {options.padding(), {options.stride_h(), options.stride_w()}, {1, 1}},
                           {3, 0, 1, 2});
}

Expected<Tensor> lowerConv3dTranspose(Node &node) {
  const auto &options = node.getOptions<schema::Conv3DOptions>();
  return convolveBackwards(
      node, Layer::read(node, 2, 1, node.getInput(3), 3, options.fused_activation_function()),
      readVolume(options), {4, 3, 0, 1, 2});
}

} // namespace

Operators getConvolutionOperators() {
  return {
      {"CONV_2D", "nn|n", lowerConv2d},
      {"CONV_3D", "nn|n", lowerConv3d},
      {"CONV_3D_TRANSPOSE", "xnn|n", lowerConv3dTranspose},
      {"DEPTHWISE_CONV_2D", "nn|n", lowerDepthwiseConv2d},
      {"TRANSPOSE_CONV", "xnn|n", lowerTransposeConv},
  };
}

} // namespace tencast::tflite
