// Softmax and its relatives, which normalise along the last axis.
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

/// The fixed-point formats of LiteRT's softmax of bytes: an exponent is Q5.26, and a sum Q12.19.
constexpr int exponentFractionBits = 26;
constexpr int sumFractionBits = 19;

/// How far each element lies below the largest of its row, as an int32.
Tensor findDistances(Node &node) {
  Tensor x = node.widen(node.getInput(0));
  return node.binary(x, node.reduce(x, x.getRank() - 1, Reduction::Max),
                     [](Scalar element, Scalar largest) { return largest - element; });
}

/// The sums of rows of terms of up to `2^bits`. They have 64 bits only if they may need them.
Tensor sumRows(Node &node, const Tensor &terms, int bits) {
  bool fits = provablyLess(terms.getShape().back(), int64_t(1) << (31 - bits));
  return node.reduce(node.cast(terms, fits ? ElementType::Int32 : ElementType::Int64),
                     terms.getRank() - 1, Reduction::Sum);
}

Tensor findTopBits(Node &node, const Tensor &sums) {
  return node.map(sums.getShape(), [&](Point &at) { return findTopBit(at.read(sums)); });
}

/// The exponentials of a tensor of bytes, less each row's largest.
struct Exponentials {
  static Expected<Exponentials> compute(Node &node, double scale) {
    Exponentials result{std::ldexp(scale, exponentFractionBits), findDistances(node)};
    // Further down, an exponent would leave its format, and the power counts as 0.
    result.radius =
        std::min((31 << exponentFractionBits) >> getFixedPoint(result.factor).leftShift, UINT8_MAX);
    TENCAST_TRY(Tensor table, makeTable(node, 0, std::min(result.radius + 1, UINT8_MAX) + 1,
                                        [&](Scalar distance) {
                                          Scalar power =
                                              expOfNegative(result.getExponent(distance));
                                          return select(distance <= result.radius, power, 0);
                                        }));
    result.powers = node.map(result.distances.getShape(), [&](Point &at) {
      return readTable(at, table, at.read(result.distances));
    });
    Tensor terms = node.unary(
        result.powers, [](Scalar power) { return ((power >> (30 - sumFractionBits)) + 1) >> 1; });
    result.sums = sumRows(node, terms, sumFractionBits);
    return result;
  }

  Scalar getExponent(const Scalar &distance) const {
    return rescale(-min(distance, radius), factor);
  }

  double factor;
  Tensor distances;
  int radius = 0;
  Tensor powers; ///< Q0.31.
  Tensor sums;
};

Expected<Tensor> softmaxOfBytes(Node &node, double scale, const QuantizedType &output) {
  TENCAST_TRY(Exponentials exponentials, Exponentials::compute(node, scale));
  const Tensor &sums = exponentials.sums;
  Tensor topBits = findTopBits(node, sums);
  Tensor reciprocals = node.map(sums.getShape(), [&](Point &at) {
    Scalar sum = at.read(sums);
    return reciprocalOfOnePlus(getFraction(sum, at.read(topBits)));
  });
  // Converters always spread the probabilities over the whole type.
  auto bits = int(getInfo(output.storage).bits);
  bool isWhole = std::abs(std::ldexp(output.scale, bits) - 1) < 0.01 &&
                 output.zeroPoint == getLimits(output.storage).min;
  return node.map(exponentials.powers.getShape(), [&](Point &at) {
    Scalar power = at.read(exponentials.powers);
    Scalar reciprocal = at.read(reciprocals);
    Scalar shift = at.read(topBits) + ((isWhole ? 31 - bits : 0) - sumFractionBits);
    Scalar share = rescale(power, reciprocal, min(shift, 31));
    share = select(shift <= 31, share, 0);
    return toStorage(isWhole ? share : rescale(share, 0x1p-31 / output.scale), output);
  });
}

/// Interpolates both the exponential, over [-10, 0], and the reciprocal.
Expected<Tensor> softmaxOfInt16(Node &node, double scale, const QuantizedType &output) {
  constexpr double span = UINT16_MAX;
  constexpr double exponentStep = 10 / span;
  TENCAST_TRY(Tensor exponentials, makeInterpolationTable(node, exponentStep, INT16_MAX, 2 / span,
                                                          ElementType::Float64, importer::exp));
  TENCAST_TRY(Tensor inverses,
              makeInterpolationTable(node, 1 / span, INT16_MIN, 2 / span, ElementType::Float64,
                                     [](Scalar x) { return 1 / (1 + x); }));
  Tensor distances = findDistances(node);
  double factor = std::min(scale / exponentStep, span + 1);
  // Further down, the power is the same, and the product might overflow.
  double radius = std::min(std::ceil((span + 1) / factor), span);
  Tensor powers = node.map(distances.getShape(), [&](Point &at) {
    Scalar exponent = rescale(-min(at.read(distances), radius), factor);
    return interpolate(at, exponentials, max(exponent + INT16_MAX, INT16_MIN));
  });
  Tensor sums = sumRows(node, powers, 15);
  Tensor topBits = findTopBits(node, sums);
  Tensor reciprocals = node.map(sums.getShape(), [&](Point &at) {
    Scalar sum = at.read(sums);
    Scalar fraction = ((getFraction(sum, at.read(topBits)) >> 14) + 1) >> 1;
    return interpolate(at, inverses, min(fraction + INT16_MIN, INT16_MAX));
  });
  double toOutput = 0x1p-15 / output.scale;
  return node.map(powers.getShape(), [&](Point &at) {
    Scalar power = at.read(powers);
    Scalar product = power * at.read(reciprocals);
    Scalar share = ((product >> (at.read(topBits) - 1)) + 1) >> 1;
    return toStorage(std::abs(toOutput - 1) < 0.001 ? share : rescale(share, toOutput), output);
  });
}

Expected<Tensor> lowerSoftmax(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  float beta = node.getOptions<schema::SoftmaxOptions>().beta();
  if (isFloat(x.type)) {
    Tensor scaled = beta == 1 ? x : node.unary(node.widen(x), [&](Scalar e) { return e * beta; });
    return node.cast(node.softmax(scaled, x.getRank() - 1), x.type);
  }
  if (!std::isfinite(beta) || beta < 0)
    return makeError("with quantised inputs, beta cannot be {0}", beta);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  double scale = double(input.scale) * beta;
  return input.storage == ElementType::Int16 ? softmaxOfInt16(node, scale, output)
                                             : softmaxOfBytes(node, scale, output);
}

Expected<Tensor> lowerLogSoftmax(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  if (isFloat(x.type))
    return node.cast(node.logSoftmax(x, x.getRank() - 1), x.type);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  if (input.storage == ElementType::Int16)
    return makeError("int16 is not supported");
  TENCAST_TRY(Exponentials exponentials, Exponentials::compute(node, input.scale));
  // The logarithms and the results are Q6.25, since a difference may leave Q5.26.
  constexpr int fractionBits = exponentFractionBits - 1;
  Tensor logarithms = node.map(exponentials.sums.getShape(), [&](Point &at) {
    Scalar sum = at.read(exponentials.sums);
    Scalar topBit = findTopBit(sum);
    Scalar whole = (topBit - sumFractionBits) * std::round(std::ldexp(std::log(2), fractionBits));
    return whole + (logOfOnePlus(getFraction(sum, topBit)) >> (31 - fractionBits));
  });
  return node.map(x.getShape(), [&](Point &at) {
    Scalar distance = at.read(exponentials.distances);
    Scalar exponent = exponentials.getExponent(distance) >> 1;
    Scalar result =
        rescale(exponent - at.read(logarithms), std::ldexp(1.0 / output.scale, -fractionBits));
    return toStorage(select(distance <= exponentials.radius, result, -UINT16_MAX), output);
  });
}

Expected<Tensor> lowerL2Normalization(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  if (node.getOptions<schema::L2NormOptions>().fused_activation_function() != Activation::NONE)
    return makeError("a fused activation is not supported here");
  auto sumSquares = [&](const Tensor &terms) {
    return node.reduce(node.unary(terms, [](Scalar term) { return term * term; }), x.getRank() - 1,
                       Reduction::Sum);
  };
  if (isFloat(x.type)) {
    constexpr double leastNorm = 1e-6;
    Tensor norms = node.unary(sumSquares(node.widen(x)),
                              [&](Scalar sum) { return max(sqrt(sum), leastNorm); });
    return node.binary(x, norms, std::divides());
  }
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  if (input.storage == ElementType::Int16 || output.scale != 0x1p-7F)
    return makeError("a quantised input must have 8 bits, and its output the scale 1/128");
  Tensor centered = center(node, x, node.getInputInfo(0).quantization);
  Tensor sums = sumSquares(centered);
  Tensor multipliers = node.unary(sums, [](Scalar sum) { return inverseSqrt(max(sum, 1)).first; });
  Tensor shifts = node.unary(sums, [](Scalar sum) { return inverseSqrt(max(sum, 1)).second; });
  return node.map(x.getShape(), [&](Point &at) {
    Scalar element = at.read(centered);
    Scalar multiplier = at.read(multipliers);
    Scalar shift = at.read(shifts);
    return toStorage(isSigned(x.type) ? rescaleEitherWay(element, multiplier, shift - 7)
                                      : rescale(element << 7, multiplier, shift),
                     output);
  });
}

} // namespace

Operators getNormalizationOperators() {
  return {
      {"L2_NORMALIZATION", "n", lowerL2Normalization},
      {"LOG_SOFTMAX", "n", lowerLogSoftmax},
      {"SOFTMAX", "n", lowerSoftmax},
  };
}

} // namespace tencast::tflite
