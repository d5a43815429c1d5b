// The operators that change only how numbers are held: their type, or their shape.
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

/// A tensor's shape need not be the declared one, which its scales were checked against.
Error checkScaleCount(Node &node, const Tensor &x, const Quantization &quantization) {
  if (!quantization.isPerChannel())
    return Error::success();
  TENCAST_CHECK(checkMinRank(x, quantization.axis + 1));
  return node.requireEqual(x.getExtent(quantization.axis), std::ssize(quantization.scales),
                           "the scales do not fit the shape " + describe(x.getShape()));
}

Expected<Tensor> quantizeChannels(Node &node) {
  Tensor x = node.cast(node.getInput(0), ElementType::Float32);
  const TensorInfo &output = node.getOutputInfo();
  TENCAST_CHECK(checkScaleCount(node, x, output.quantization));
  Tensor scales = spreadScales(node, output.quantization, x.getRank());
  Tensor zeroPoints = spreadZeroPoints(node, output.quantization, x.getRank());
  return node.map(x.getShape(), [&](Point &at) {
    Scalar real = at.read(x);
    Scalar rounded = roundToInt(real / at.read(scales)).to(ElementType::Int64);
    return toStorage(rounded + at.read(zeroPoints).to(ElementType::Int64), {output.type});
  });
}

/// Unlike other operators, QUANTIZE also takes and gives int32.
Expected<QuantizedType> getAnyQuantizedType(const TensorInfo &tensor) {
  if (tensor.type == ElementType::Int32 && tensor.quantization.scales.size() == 1)
    return QuantizedType{tensor.type, tensor.quantization.scales[0],
                         tensor.quantization.zeroPoints[0]};
  return getQuantizedType(tensor);
}

Expected<Tensor> lowerQuantize(Node &node) {
  Tensor x = node.getInput(0);
  if (isFloat(x.type) && node.getOutputInfo().quantization.isPerChannel())
    return quantizeChannels(node);
  TENCAST_TRY(QuantizedType output, getAnyQuantizedType(node.getOutputInfo()));
  if (isFloat(x.type))
    return node.map(x.getShape(), [&](Point &at) { return quantize(at.read(x), output); });
  TENCAST_TRY(QuantizedType input, getAnyQuantizedType(node.getInputInfo(0)));
  return node.map(x.getShape(), [&](Point &at) { return requantize(at.read(x), input, output); });
}

Expected<Tensor> lowerDequantize(Node &node) {
  Tensor x = node.getInput(0);
  const TensorInfo &input = node.getInputInfo(0);
  if (!isFloat(x.type) && !input.quantization)
    return makeError("tensor '{0}' has no scale above 0", input.name);
  if (!isFloat(node.getOutputInfo().type))
    return makeError("the output must hold floats");
  TENCAST_CHECK(checkScaleCount(node, x, input.quantization));
  return node.cast(dequantize(node, x, input.quantization), node.getOutputInfo().type);
}

Expected<Exprs> readNewShape(Node &node) {
  if (Tensor list = node.getInput(1); list && list.getRank() == 1)
    return node.getSizes(list, "shape");
  Ints shape = toList(node.getOptions<schema::ReshapeOptions>().new_shape());
  // Old converters write that for a scalar.
  if (shape == Ints{0})
    shape.clear();
  return Exprs(shape.begin(), shape.end());
}

Expected<Tensor> lowerReshape(Node &node) {
  TENCAST_TRY(Exprs shape, readNewShape(node));
  return node.reshapeAsAsked(node.getInput(0), shape, /*zeroCopies=*/false);
}

} // namespace

Operators getStorageOperators() {
  return {
      // Sparse constants are expanded when they are loaded.
      {"DENSIFY", "a", [](Node &node) { return node.getInput(0); }},
      {"DEQUANTIZE", "n", lowerDequantize},
      {"QUANTIZE", "n", lowerQuantize},
      {"RESHAPE", "a|x", lowerReshape},
  };
}

} // namespace tencast::tflite
