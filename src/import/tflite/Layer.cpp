// Float, hybrid and integer layers.
#include "import/tflite/Layer.h"

#include "import/tflite/Requantize.h"

namespace tencast::tflite {
namespace {

/// `sums`, or whatever `read` makes of them, plus the bias, and clamped.
Tensor finishFloats(Node &node, const Layer &layer, const Tensor &sums, Bounds bounds,
                    llvm::function_ref<Scalar(Point &)> read) {
  return node.map(sums.getShape(), [&](Point &at) {
    Scalar sum = read(at);
    if (layer.bias)
      sum = sum + at.read(layer.bias).to(sum.getType());
    return clamp(sum, bounds).to(layer.input.type);
  });
}

/// An input as bytes, and the real step of each item's.
struct DynamicInput {
  Tensor centered;
  Tensor scales;
};

DynamicInput quantizeItems(Node &node, const Layer &layer) {
  Tensor x = node.widen(layer.input);
  Ints axes = getAxisRange(layer.itemAxes, x.getRank());
  auto orOne = [](const Scalar &range, const Scalar &quotient) {
    return select(range == 0, 1, quotient);
  };
  if (!layer.isAsymmetric) {
    Tensor range = node.reduce(node.unary(x, importer::abs), axes, Reduction::Max);
    Tensor gains = node.unary(range, [&](Scalar range) { return orOne(range, INT8_MAX / range); });
    Tensor codes = node.map(x.getShape(), [&](Point &at) {
      Scalar element = at.read(x);
      return clamp(roundToInt(element * at.read(gains)), -INT8_MAX, INT8_MAX).to(ElementType::Int8);
    });
    return {node.widen(codes), node.unary(range, [](Scalar range) { return range / INT8_MAX; })};
  }
  Tensor low = node.unary(node.reduce(x, axes, Reduction::Min), [](Scalar x) { return min(x, 0); });
  Tensor scales =
      node.binary(node.reduce(x, axes, Reduction::Max), low, [&](Scalar high, Scalar low) {
        Scalar range = max(high, 0) - low;
        return orOne(range, range / UINT8_MAX);
      });
  Tensor gains = node.unary(scales, [](Scalar scale) { return 1 / scale; });
  auto toByte = [](const Scalar &x) { return clamp(x, INT8_MIN, INT8_MAX).to(ElementType::Int8); };
  Tensor zeroPoints = node.map(low.getShape(), [&](Point &at) {
    Scalar lowest = at.read(low);
    return toByte(roundToInt(INT8_MIN - lowest / at.read(scales)));
  });
  Tensor codes = node.map(x.getShape(), [&](Point &at) {
    Scalar element = at.read(x);
    Scalar rounded = roundToInt(element * at.read(gains));
    return toByte(rounded + at.read(zeroPoints).to(ElementType::Int32));
  });
  return {node.binary(node.widen(codes), zeroPoints, std::minus()), scales};
}

Expected<Tensor> applyHybrid(Node &node, const Layer &layer, Bounds bounds, Contract contract) {
  if (getInfo(layer.weights.type).bytes != 1)
    return makeError("with a float input, the weights cannot be {0}",
                     getInfo(layer.weights.type).name);
  DynamicInput input = quantizeItems(node, layer);
  // Old converters declare symmetric bytes as uint8. LiteRT ignores zero points here.
  TENCAST_TRY(Tensor sums,
              contract(input.centered, node.widen({layer.weights.value, ElementType::Int8})));
  Tensor weightScales = makeParameter<float>(node, layer.weightQuantization.scales, "scales");
  return finishFloats(node, layer, sums, bounds, [&](Point &at) {
    Scalar scale = at.read(input.scales);
    scale = scale * at.read(weightScales);
    return at.read(sums).to(scale.getType()) * scale;
  });
}

/// Whether no sum of an int16 input can overflow 32 bits, which constant weights may prove.
Expected<bool> fitsWords(Node &node, const Layer &layer, const QuantizedType &input) {
  const Tensor &weights = layer.weights;
  std::optional<int64_t> count = weights.getElementCount().asConstant();
  if (!count || node.getKnownValues().getDependence(weights.value) >= Dependence::Dimensions)
    return false;
  TENCAST_TRY(Ints codes, evaluateNumbers<int64_t>(weights));
  int64_t channels = weights.getExtent(layer.channelAxis).getConstantTerm();
  int64_t stride = product(weights.getShape().drop_front(layer.channelAxis + 1)).getConstantTerm();
  ArrayRef<int64_t> zeroPoints = layer.weightQuantization.zeroPoints;
  Ints magnitudes(channels, 0);
  for (auto [offset, code] : llvm::enumerate(codes)) {
    size_t channel = offset / stride % channels;
    magnitudes[channel] += std::abs(code - zeroPoints[channel % zeroPoints.size()]);
  }
  int64_t most = INT32_MAX / (std::abs(input.zeroPoint) - INT16_MIN);
  return llvm::all_of(magnitudes, [&](int64_t magnitude) { return magnitude <= most; });
}

Expected<Tensor> applyIntegers(Node &node, const Layer &layer, Bounds bounds, Contract contract) {
  TENCAST_TRY(QuantizedType input, getQuantizedType(*layer.inputInfo));
  if (getInfo(layer.weights.type).bytes > getInfo(input.storage).bytes)
    return makeError("the weights, of {0}, are wider than the input",
                     getInfo(layer.weights.type).name);
  if (layer.bias && (isFloat(layer.bias.type) || getInfo(layer.bias.type).bytes < 4))
    return makeError("the bias has the type {0}, but must be int32 or int64",
                     getInfo(layer.bias.type).name);
  bool isWide = input.storage == ElementType::Int16;
  TENCAST_TRY(bool fits, isWide ? fitsWords(node, layer, input) : true);
  ElementType accumulator = fits ? ElementType::Int32 : ElementType::Int64;
  Tensor x = node.cast(center(node, layer.input, layer.inputInfo->quantization), accumulator);
  Tensor weights = node.cast(center(node, layer.weights, layer.weightQuantization), accumulator);
  TENCAST_TRY(Tensor sums, contract(x, weights));
  // A BATCH_MATMUL may give its sums as they are.
  if (node.getOutputInfo().type == ElementType::Int32 && !layer.bias)
    return node.cast(sums, ElementType::Int32);

  TENCAST_TRY(QuantizedType output, node.getOutputType());
  SmallVector<double> factors;
  for (float scale : layer.weightQuantization.scales)
    factors.push_back(double(input.scale) * scale / output.scale);
  Requantization how{factors, output, bounds, layer.bias};
  if (layer.rounding == Layer::Reduced)
    return requantizeReduced(node, sums, how);
  if (layer.rounding == Layer::Twice)
    return requantizeTwice(node, sums, how);
  return isWide || output.storage == ElementType::Int16 ? requantizeOnceWide(node, sums, how)
                                                        : requantizeOnce(node, sums, how);
}

} // namespace

Layer Layer::read(const Node &node, size_t input, size_t weights, const Tensor &bias,
                  int64_t channelAxis, Activation activation) {
  ElementType type = node.getInput(input).type;
  bool hasNarrowBias = bias && bias.type == ElementType::Int32;
  return {.input = node.getInput(input),
          .inputInfo = &node.getInputInfo(input),
          .weights = node.getInput(weights),
          .weightQuantization = node.getInputInfo(weights).quantization,
          .bias = bias,
          .channelAxis = channelAxis,
          .activation = activation,
          .rounding = type == ElementType::Int16 && !hasNarrowBias ? Reduced : Twice};
}

Expected<Tensor> applyLayer(Node &node, const Layer &given, Contract contract) {
  Layer layer = given;
  TENCAST_TRY(Bounds bounds, getBounds(layer.activation));
  const Expr &channels = layer.weights.getExtent(layer.channelAxis);
  if (layer.bias) {
    layer.bias = node.reshape(layer.bias, layer.bias.getElementCount());
    TENCAST_TRY(layer.bias, node.conform(layer.bias, channels, "the bias"));
  }
  if (isFloat(layer.input.type) && layer.bias && !isFloat(layer.bias.type))
    return makeError("the input holds floats, but the bias is {0}", getInfo(layer.bias.type).name);
  if (isFloat(layer.input.type) && isFloat(layer.weights.type)) {
    Tensor x = node.widen(layer.input);
    TENCAST_TRY(Tensor sums, contract(x, node.cast(layer.weights, x.type)));
    return finishFloats(node, layer, sums, bounds, [&](Point &at) { return at.read(sums); });
  }

  const Quantization &quantization = layer.weightQuantization;
  if (isFloat(layer.weights.type) || !quantization)
    return makeError("the input is {0}, but the weights, of {1}, have no scale",
                     getInfo(layer.input.type).name, getInfo(layer.weights.type).name);
  if (quantization.isPerChannel() &&
      (quantization.axis != layer.channelAxis || channels != std::ssize(quantization.scales)))
    return makeError("the weights have their scales along axis {0}, but their channels along {1}",
                     quantization.axis, layer.channelAxis);
  return isFloat(layer.input.type) ? applyHybrid(node, layer, bounds, contract)
                                   : applyIntegers(node, layer, bounds, contract);
}

} // namespace tencast::tflite
