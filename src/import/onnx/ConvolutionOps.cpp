// Convolutions, which run with channels innermost between two transposes, and their relatives.
#include "import/onnx/Convolution.h"
#include "import/onnx/Interpolation.h"

namespace tencast::onnx {
namespace {

Expected<Tensor> lowerConv(Node &node) {
  TENCAST_TRY(Tensor y, convolve(node, node.getInput(0), node.getInput(1), node.getInput(2)));
  return node.cast(y, node.getInput(0).type);
}

/// `input`, with the channels that the filter's groups need.
Expected<Tensor> conformToFilter(Node &node, const Tensor &input, const Tensor &filter,
                                 int64_t groups) {
  TENCAST_CHECK(
      node.divide(filter.getExtent(0), groups, "the filters do not fill whole groups").takeError());
  return node.conform(input, replace(input.getShape(), 1, filter.getExtent(1) * groups),
                      "for the filter " + describe(filter.getShape()) + ", the input");
}

/// Samples each window into a column, and multiplies the filter by the columns.
Expected<Tensor> lowerDeformConv(Node &node) {
  // A sample reads two elements along each axis.
  constexpr int64_t maxSpatialRank = 5;
  Tensor filter = node.getInput(1);
  TENCAST_CHECK(checkRank(node.getInput(0), 3, 2 + maxSpatialRank, "the input"));
  TENCAST_TRY(Window window, readFilterWindow(node, node.getInput(0), filter));
  TENCAST_TRY(int64_t groups, node.getCount("group", 1));
  TENCAST_TRY(int64_t offsetGroups, node.getCount("offset_group", 1));
  TENCAST_TRY(Tensor x, conformToFilter(node, node.getInput(0), filter, groups));
  TENCAST_TRY(Expr sharing, node.divide(x.getExtent(1), offsetGroups,
                                        "the channels do not fill whole offset groups"));
  TENCAST_CHECK(window.slide(node, x.getShape().drop_front(2), /*isPool=*/false));
  Exprs outputs = window.getOutputs();
  Exprs taps = window.getSizes();
  int64_t rank = std::ssize(taps);
  TENCAST_CHECK(checkShape(join({taps, {offsetGroups, rank}})));
  Exprs maskShape = join({{x.getExtent(0), product(taps) * offsetGroups}, outputs});
  TENCAST_TRY(Tensor offsets, node.conform(node.getInput(2),
                                           replace(maskShape, 1, maskShape[1] * rank), "'offset'"));
  Tensor mask = node.getInput(4);
  if (mask) {
    TENCAST_TRY(mask, node.conform(mask, maskShape, "the mask"));
  }

  ElementType type = getComputeType(x.type);
  Expr groupInputs = filter.getExtent(1);
  Expr groupOutputs = floorDiv(filter.getExtent(0), groups);
  Expr depth = groupInputs * product(taps);
  Exprs shape = join({{x.getExtent(0), groups, groupInputs, product(taps)}, outputs});
  TENCAST_CHECK(checkShape(shape));
  Tensor samples = node.map(shape, [&](Point &at) {
    ArrayRef<Expr> output = ArrayRef(at.getPosition()).take_back(rank);
    Expr channel = at[1] * groupInputs + at[2];
    Expr row = floorDiv(channel, maximum(sharing, 1)) * product(taps) + at[3];
    Exprs tap = delinearize(at[3], taps);
    SmallVector<Scalar> coordinates;
    for (int64_t axis = 0; axis < rank; ++axis) {
      Scalar source = at.index(window.axes[axis].getSource(output[axis], tap[axis]), type);
      coordinates.push_back(source +
                            at.read(offsets, join({{at[0], row * rank + axis}, output})).to(type));
    }
    Scalar sample = sampleLinear(at, x, at[0], channel, coordinates);
    return mask ? sample * at.read(mask, join({{at[0], row}, output})).to(type) : sample;
  });
  Tensor columns = node.reshape(samples, {shape[0], groups, depth, product(outputs)});
  TENCAST_TRY(Tensor y, node.matmul(node.reshape(filter, {groups, groupOutputs, depth}), columns));
  y = node.reshape(y, join({{shape[0], filter.getExtent(0)}, outputs}));
  TENCAST_TRY(y, addBias(node, y, node.getInput(3)));
  return node.cast(y, x.type);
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

Ints getChannelsLast(int64_t rank) {
  Ints permutation = getAxisRange(0, rank);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

Expected<Tensor> emitConv(Node &node, const Tensor &input, const Tensor &filter,
                          const graph::ConvWindow &window, ArrayRef<Expr> outputs) {
  Exprs shape = join({{input.getExtent(0), filter.getShape().back()}, outputs});
  TENCAST_CHECK(checkShape(shape));
  if (filter.getElementCount() == 0)
    return node.fill(shape, input.type, 0);
  Value conv = node.getBuilder().conv(input.value, filter.value, window, outputs);
  return node.transpose({conv, input.type},
                        graph::invertPermutation(getChannelsLast(input.getRank())));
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
  graph::ConvWindow conv;
  TENCAST_TRY(conv.groups, node.getCount("group", 1));
  TENCAST_TRY(Tensor x, conformToFilter(node, input, filter, conv.groups));
  TENCAST_CHECK(window.slide(node, x.getShape().drop_front(2), /*isPool=*/false));
  for (const WindowAxis &axis : window.axes) {
    conv.strides.push_back(axis.stride);
    conv.dilations.push_back(axis.dilation);
    conv.padding.push_back(axis.before);
  }
  Ints windowFirst = getAxisRange(2, x.getRank());
  windowFirst.append({1, 0});
  TENCAST_TRY(Tensor y,
              emitConv(node, node.transpose(node.widen(x), getChannelsLast(x.getRank())),
                       node.transpose(node.widen(filter), windowFirst), conv, window.getOutputs()));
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
