// Activation functions.
#include "import/tflite/Quantized.h"

#include <numbers>

namespace tencast::tflite {
namespace {

auto clampTo(Bounds bounds) {
  return [bounds](Node &node) -> Expected<Tensor> {
    Tensor x = node.getInput(0);
    if (!node.isQuantized())
      return node.unary(x, [&](Scalar element) { return clamp(element, bounds); });
    TENCAST_TRY(QuantizedType input, node.getInputType());
    TENCAST_TRY(QuantizedType output, node.getOutputType());
    return node.map(x.getShape(), [&](Point &at) {
      return toStorage(rescale(center(at.read(x), input), input.getFactor(output)), output, bounds);
    });
  };
}

Expected<Tensor> lowerLeakyRelu(Node &node) {
  float alpha = node.getOptions<schema::LeakyReluOptions>().alpha();
  Tensor x = node.getInput(0);
  if (isFloat(x.type))
    return node.unary(x, [&](Scalar element) {
      Scalar leaked = element * alpha;
      return select(element > 0, element, leaked);
    });
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  return node.map(x.getShape(), [&](Point &at) {
    Scalar element = center(at.read(x), input);
    Scalar kept = rescale(element, input.getFactor(output));
    Scalar leaked = rescale(element, double(input.scale) * alpha / output.scale);
    return toStorage(select(element >= 0, kept, leaked), output);
  });
}

Expected<Tensor> lowerPrelu(Node &node) {
  if (llvm::all_of(node.getInputs(), [](const Tensor &x) { return isFloat(x.type); }))
    return node.elementwise(node.getInputs(), node.getInput(0).type, [](ArrayRef<Scalar> x) {
      Scalar leaked = x[0] * x[1].to(x[0].getType());
      return select(x[0] >= 0, x[0], leaked);
    });
  TENCAST_TRY(QuantizedType input, node.getInputType(0));
  TENCAST_TRY(QuantizedType alpha, node.getInputType(1));
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  return node.elementwise(node.getInputs(), output.storage, [&](ArrayRef<Scalar> x) {
    Scalar element = center(x[0], input);
    Scalar kept = rescale(element, input.getFactor(output));
    Scalar leaked =
        rescale(element * center(x[1], alpha), double(input.scale) * alpha.scale / output.scale);
    return toStorage(select(element >= 0, kept, leaked), output);
  });
}

Scalar logistic(Scalar x) { return 1 / (1 + exp(-x)); }

/// From int16 to Q0.15, by interpolating the logistic function's positive half. The hyperbolic
/// tangent is `2 * logistic(2 * x) - 1`.
Expected<Tensor> interpolateSigmoid(Node &node, const QuantizedType &input, bool isTanh) {
  constexpr int entries = 256;
  constexpr double stepsPerUnit = 24;
  TENCAST_TRY(Tensor table, makeTable(node, 0, entries, [&](Scalar index) {
                Scalar x = index.to(ElementType::Float64) / stepsPerUnit;
                Scalar value = logistic(x);
                // Raising an entry shares the error between the ends of a chord and its middle.
                Scalar before = logistic(x - 1 / stepsPerUnit);
                Scalar bend = 2 * value - before - logistic(x + 1 / stepsPerUnit);
                return roundToInt((value + bend / 16) * 65536).to(ElementType::UInt16);
              }));
  // A position has 9 bits below a step, or 8 for twice the argument.
  int fractionBits = isTanh ? 8 : 9;
  double multiplier = std::min(double(input.scale) * stepsPerUnit * 512, double(INT16_MAX));
  int shift = 0;
  for (; 2 * multiplier <= INT16_MAX && shift < 31; ++shift)
    multiplier *= 2;
  Tensor x = node.getInput(0);
  return node.map(x.getShape(), [&](Point &at) {
    Scalar position =
        (center(at.read(x), input) * std::floor(multiplier) + double((1U << shift) >> 1)) >> shift;
    Scalar index = abs(position) >> fractionBits;
    Scalar base = readTable(at, table, index).to(ElementType::Int32);
    Scalar slope = readTable(at, table, index + 1).to(ElementType::Int32) - base;
    Scalar rise = slope * (abs(position) & ((1 << fractionBits) - 1));
    Scalar value = (base << fractionBits) + rise;
    value = select(index < entries - 1, value, (UINT16_MAX - !isTanh) << fractionBits);
    int one = 1 << (16 + fractionBits);
    Scalar mirrored = one - 1 - value;
    value = select(position >= 0, value, mirrored);
    int dropped = isTanh ? 8 : 10;
    value = value + ((1 << (dropped - 1)) - (isTanh ? one >> 1 : 0));
    return min(value >> dropped, INT16_MAX).to(ElementType::Int16);
  });
}

Expected<Tensor> lowerSigmoid(Node &node, bool isTanh) {
  if (node.getInput(0).type == ElementType::Int16) {
    TENCAST_TRY(QuantizedType input, node.getInputType());
    TENCAST_TRY(QuantizedType output, node.getOutputType());
    if (output == QuantizedType{ElementType::Int16, 0x1p-15F, 0})
      return interpolateSigmoid(node, input, isTanh);
  }
  return applyFunction(node, [&](Scalar x) { return isTanh ? tanh(x) : logistic(x); });
}

/// A factor as a multiplier of 16 bits, and a shift that goes to the left if it is positive.
struct ShortFactor {
  explicit ShortFactor(float factor) {
    graph::FixedPoint fixed = getFixedPoint(factor);
    multiplier = std::min(((fixed.multiplier >> 15) + 1) >> 1, INT16_MAX);
    exponent = fixed.leftShift - fixed.rightShift;
  }
  Scalar multiply(const Scalar &x) const { return (x * multiplier + (1 << 14)) >> 15; }

  int multiplier;
  int exponent;
};

Expected<Tensor> lowerHardSwish(Node &node) {
  auto hardSwish = [](Scalar x) { return x * clamp(x + 3, 0, 6) / 6; };
  if (getInfo(node.getInput(0).type).bytes != 1)
    return applyFunction(node, hardSwish);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  // LiteRT computes in 16 bits, whose roundings show in the result.
  float fineScale = input.scale / 128;
  ShortFactor toOutput(fineScale / output.scale);
  ShortFactor toGate(fineScale / (3.0F / 32768));
  if (toOutput.exponent > 0)
    return applyFunction(node, hardSwish);
  return lookUp(node, node.getInput(0), [&](Scalar code) {
    auto raise = [](const Scalar &x, int shift) {
      return clamp(x << std::min(shift, 15), INT16_MIN, INT16_MAX);
    };
    Scalar fine = center(code, input) << 7;
    Scalar gate = toGate.exponent > 0 ? raise(toGate.multiply(raise(fine, toGate.exponent - 1)), 1)
                                      : shiftRounding(toGate.multiply(fine), -toGate.exponent);
    gate = (gate + (1 << 15)) >> 1;
    Scalar product = gate * toOutput.multiply(fine) / (1 << 15);
    return toStorage(shiftRounding(product, -toOutput.exponent), output);
  });
}

Expected<Tensor> lowerElu(Node &node) {
  return applyFunction(node, [](Scalar x) {
    Scalar negative = x.apply<math::ExpM1Op>();
    return select(x < 0, negative, x);
  });
}

Expected<Tensor> lowerGelu(Node &node) {
  bool isApproximate = node.getOptions<schema::GeluOptions>().approximate();
  return applyFunction(node, [&](Scalar x) {
    using std::numbers::pi, std::numbers::sqrt2;
    Scalar gate = isApproximate ? tanh(std::sqrt(2 / pi) * (x + 0.044715 * power(x, 3)))
                                : (x * (1 / sqrt2)).apply<math::ErfOp>();
    gate = 1 + gate;
    return 0.5 * x * gate;
  });
}

/// A quantised number that is not positive gives the largest output.
Expected<Tensor> lowerRsqrt(Node &node) {
  Tensor x = node.getInput(0);
  if (isFloat(x.type))
    return node.unary(x, [](Scalar element) { return 1 / sqrt(element); });
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  if (input.storage == ElementType::Int16)
    return applyFunction(node, [&](Scalar real) {
      Scalar root = 1 / sqrt(real);
      return select(real > 0, root, INT16_MAX * output.scale);
    });
  constexpr int fractionBits = 20;
  double factor = 1.0 / (std::sqrt(input.scale) * output.scale);
  return lookUp(node, x, [&](Scalar code) {
    Scalar element = center(code, input);
    auto [multiplier, shift] = inverseSqrt(max(element, 1));
    Scalar root = rescaleEitherWay(element.constant(1), multiplier, shift - fractionBits);
    root = rescale(root, std::ldexp(factor, -fractionBits));
    return toStorage(select(element > 0, root, UINT16_MAX), output);
  });
}

} // namespace

Operators getActivationOperators() {
  return {
      {"ELU", "n", lowerElu},
      {"GELU", "n", lowerGelu},
      {"HARD_SWISH", "n", lowerHardSwish},
      {"LEAKY_RELU", "n", lowerLeakyRelu},
      {"LOGISTIC", "n", [](Node &node) { return lowerSigmoid(node, /*isTanh=*/false); }},
      {"PRELU", "nn", lowerPrelu},
      {"RELU", "n", clampTo({.low = 0})},
      {"RELU6", "n", clampTo({0, 6})},
      {"RELU_0_TO_1", "n", clampTo({0, 1})},
      {"RELU_N1_TO_1", "n", clampTo({-1, 1})},
      {"RSQRT", "n", lowerRsqrt},
      {"TANH", "n", [](Node &node) { return lowerSigmoid(node, /*isTanh=*/true); }},
  };
}

} // namespace tencast::tflite
