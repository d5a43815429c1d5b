// Converts between reals and quantised types, and tabulates functions of them.
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

/// An interpolation table has an entry for every 2^7 values of int16, and one beyond the last.
constexpr int interpolatedBits = 7;
constexpr int interpolationSteps = 1 << (16 - interpolatedBits);

Tensor spread(Node &node, const Tensor &parameter, int64_t axis, int64_t rank) {
  return parameter.getRank() == 0 ? parameter : node.alignTo(parameter, axis, rank);
}

/// Clamps before it adds the zero point, since a rounded float may have any size.
Scalar saturateRounded(const Scalar &rounded, const QuantizedType &type) {
  Interval range = getLimits(type.storage);
  Scalar clamped =
      clamp(rounded, double(range.min - type.zeroPoint), double(range.max - type.zeroPoint));
  return (clamped + double(type.zeroPoint)).to(type.storage);
}

} // namespace

Expected<Bounds> getBounds(Activation activation) {
  switch (activation) {
  case Activation::NONE:
    return Bounds();
  case Activation::RELU:
    return Bounds{.low = 0};
  case Activation::RELU_N1_TO_1:
    return Bounds{-1, 1};
  case Activation::RELU6:
    return Bounds{0, 6};
  default:
    StringRef name = EnumNameActivationFunctionType(activation);
    return makeError("the fused activation {0} is not supported here",
                     name.empty() ? std::to_string(int(activation)) : name.str());
  }
}

Scalar clamp(const Scalar &x, Bounds bounds) {
  Scalar raised = std::isfinite(bounds.low) ? max(x, bounds.low) : x;
  return std::isfinite(bounds.high) ? min(raised, bounds.high) : raised;
}

Interval getRange(const QuantizedType &type, Bounds bounds) {
  Interval limits = getLimits(type.storage);
  auto convert = [&](float real) {
    double code = double(std::round(real / type.scale)) + double(type.zeroPoint);
    return int64_t(std::clamp(code, double(limits.min), double(limits.max)));
  };
  return {convert(bounds.low), convert(bounds.high)};
}

Scalar center(const Scalar &element, const QuantizedType &type) {
  Scalar wide = element.to(ElementType::Int32);
  return type.zeroPoint == 0 ? wide : wide - double(type.zeroPoint);
}

Scalar toStorage(const Scalar &centered, const QuantizedType &type, Bounds bounds) {
  Interval range = getRange(type, bounds);
  Scalar code = type.zeroPoint == 0 ? centered : centered + double(type.zeroPoint);
  return clamp(code, double(range.min), double(range.max)).to(type.storage);
}

Scalar requantize(const Scalar &element, const QuantizedType &from, const QuantizedType &to) {
  if (from == to)
    return element;
  return toStorage(rescale(center(element, from), from.getFactor(to)), to);
}

Scalar roundToInt(const Scalar &x) {
  // With a whole half, the sum would round the largest number below a tie upwards.
  Scalar half = x.constant(x.getType() == ElementType::Float64 ? std::nextafter(0.5, 0.0)
                                                               : std::nextafter(0.5F, 0.0F));
  Scalar isNegative = x < 0;
  return (x + select(isNegative, -half, half)).to(ElementType::Int32);
}

Scalar quantize(const Scalar &real, const QuantizedType &type) {
  return saturateRounded(roundToInt(real.to(ElementType::Float32) / type.scale), type);
}

Scalar dequantize(const Scalar &element, const QuantizedType &type) {
  return center(element, type).to(ElementType::Float32) * type.scale;
}

Tensor spreadScales(Node &node, const Quantization &quantization, int64_t rank) {
  return spread(node, makeParameter<float>(node, quantization.scales, "scales"), quantization.axis,
                rank);
}

Tensor spreadZeroPoints(Node &node, const Quantization &quantization, int64_t rank) {
  auto narrow = llvm::to_vector_of<int32_t>(quantization.zeroPoints);
  return spread(node, makeParameter<int32_t>(node, narrow, "zero_points"), quantization.axis, rank);
}

Tensor center(Node &node, const Tensor &x, const Quantization &quantization) {
  if (!llvm::all_equal(quantization.zeroPoints))
    return node.binary(node.cast(x, ElementType::Int32),
                       spreadZeroPoints(node, quantization, x.getRank()), std::minus());
  QuantizedType type{.zeroPoint = quantization ? quantization.zeroPoints[0] : 0};
  return node.map(x.getShape(), [&](Point &at) { return center(at.read(x), type); });
}

Tensor dequantize(Node &node, const Tensor &x, const Quantization &quantization) {
  if (!quantization)
    return node.cast(x, ElementType::Float32);
  return node.binary(node.cast(center(node, x, quantization), ElementType::Float32),
                     spreadScales(node, quantization, x.getRank()), std::multiplies());
}

Expected<Tensor> dequantizeWeights(Node &node, size_t i) {
  Tensor x = node.getInput(i);
  const TensorInfo &declared = node.getInputInfo(i);
  if (isFloat(x.type))
    return node.cast(x, ElementType::Float32);
  Quantization quantization = declared.quantization;
  if (!quantization)
    return makeError("tensor '{0}' has no scale above 0", declared.name);
  TENCAST_TRY(x,
              node.conform(x, Exprs(declared.shape.begin(), declared.shape.end()), declared.name));
  // Old converters declare symmetric bytes as uint8.
  if (x.type == ElementType::UInt8) {
    x.type = ElementType::Int8;
    std::ranges::fill(quantization.zeroPoints, 0);
  }
  return dequantize(node, x, quantization);
}

Expected<Tensor> makeTable(Node &node, int64_t first, int64_t count, ScalarFunction entry) {
  return node.precompute(
      node.map(Expr(count),
               [&](Point &at) { return entry(at.index(at[0] + first, ElementType::Int32)); }),
      "table");
}

Expected<Tensor> lookUp(Node &node, const Tensor &x, ScalarFunction function) {
  // In the order of the bytes, so that an element's own bits are its index.
  TENCAST_TRY(Tensor table, makeTable(node, 0, 256, [&](Scalar byte) {
                return function(byte.to(x.type).to(ElementType::Int32));
              }));
  return node.map(x.getShape(), [&](Point &at) {
    return readTable(at, table, at.read(x).to(ElementType::UInt8));
  });
}

Expected<Tensor> makeInterpolationTable(Node &node, double inputScale, int64_t inputZeroPoint,
                                        double outputScale, ElementType precision,
                                        ScalarFunction function) {
  return makeTable(node, 0, interpolationSteps + 1, [&](Scalar index) {
    Scalar position = index.to(precision);
    auto getEnds = [&](double scale, int64_t zeroPoint) {
      return std::pair{position.constant(scale) * double(INT16_MIN - zeroPoint),
                       position.constant(scale) * double(INT16_MAX - zeroPoint)};
    };
    auto [first, last] = getEnds(inputScale, inputZeroPoint);
    auto [lowest, highest] = getEnds(outputScale, 0);
    Scalar step = (last - first) / interpolationSteps;
    Scalar gain = 65536 / (highest - lowest);
    auto sample = [&](const Scalar &x) { return function(x) * gain; };
    auto round = [&](const Scalar &x) { return roundToInt(x).to(precision); };

    // An entry moves by half of the error that interpolation makes in the middle of its step.
    Scalar start = first + position * step;
    Scalar value = round(sample(start));
    Scalar chord = round((sample(first + (position + 1) * step) + value) / 2);
    Scalar bias = round((chord - round(sample(start + step / 2))) / 2);
    Scalar end = round(sample(last));
    Scalar moved = value - bias;
    return select(index == interpolationSteps, end, moved).to(ElementType::Int16);
  });
}

Scalar interpolate(Point &at, const Tensor &table, const Scalar &x) {
  Scalar index = (x >> interpolatedBits) + double(interpolationSteps >> 1);
  Scalar base = readTable(at, table, index).to(ElementType::Int32);
  Scalar slope = readTable(at, table, index + 1).to(ElementType::Int32) - base;
  Scalar rise = slope * (x & ((1 << interpolatedBits) - 1));
  return base + ((rise + (1 << (interpolatedBits - 1))) >> interpolatedBits);
}

Expected<Tensor> applyFunction(Node &node, ScalarFunction function) {
  Tensor x = node.getInput(0);
  if (isFloat(x.type))
    return node.unary(x, function);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  if (input.storage != ElementType::Int16)
    return lookUp(node, x, [&](Scalar code) {
      return saturateRounded(roundToInt(function(dequantize(code, input)) * (1 / output.scale)),
                             output);
    });
  if (output.storage != ElementType::Int16 || output.zeroPoint != 0)
    return makeError("the output must be int16 with a zero point of 0, as the input is int16");
  TENCAST_TRY(Tensor table, makeInterpolationTable(node, input.scale, input.zeroPoint, output.scale,
                                                   ElementType::Float32, function));
  return node.map(x.getShape(), [&](Point &at) {
    return interpolate(at, table, at.read(x).to(ElementType::Int32)).to(ElementType::Int16);
  });
}

} // namespace tencast::tflite
