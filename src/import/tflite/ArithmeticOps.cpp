// Sums, differences and products of elements, which quantised networks use between their layers.
#include "import/tflite/Quantized.h"

namespace tencast::tflite {
namespace {

struct BinaryTypes {
  static Expected<BinaryTypes> read(const Node &node) {
    TENCAST_TRY(QuantizedType lhs, node.getInputType(0));
    TENCAST_TRY(QuantizedType rhs, node.getInputType(1));
    TENCAST_TRY(QuantizedType output, node.getOutputType());
    return BinaryTypes{lhs, rhs, output};
  }

  /// Twice the larger scale, so that a sum cannot overflow.
  double getCommonScale() const { return 2 * std::max(lhs.scale, rhs.scale); }
  /// Both operands on the common scale, with `bits` more bits.
  std::pair<Scalar, Scalar> align(ArrayRef<Scalar> x, int bits) const {
    auto alignOne = [&](const Scalar &element, const QuantizedType &type) {
      double factor = type.scale / getCommonScale();
      return factor == 0.5 && bits > 0 ? center(element, type) << (bits - 1)
                                       : rescale(center(element, type) << bits, factor);
    };
    return {alignOne(x[0], lhs), alignOne(x[1], rhs)};
  }

  QuantizedType lhs;
  QuantizedType rhs;
  QuantizedType output;
};

using Combine = llvm::function_ref<Scalar(Scalar, Scalar)>;

Expected<Tensor> combinePlain(Node &node, Bounds bounds, Combine combine) {
  return node.elementwise(node.getInputs(), node.getInput(0).type,
                          [&](ArrayRef<Scalar> x) { return clamp(combine(x[0], x[1]), bounds); });
}

/// The shifts that bring int16 operands to the output's scale, if all three are powers of 2 and
/// only one operand has a finer scale. LiteRT then rounds that operand instead of the sum.
std::optional<std::pair<int, int>> findPowerShifts(const BinaryTypes &types) {
  auto isPower = [](const QuantizedType &type) {
    return type.storage == ElementType::Int16 && type.zeroPoint == 0 &&
           type.scale == std::ldexp(1.0F, std::ilogb(type.scale));
  };
  int lhs = std::ilogb(types.output.scale) - std::ilogb(types.lhs.scale);
  int rhs = std::ilogb(types.output.scale) - std::ilogb(types.rhs.scale);
  if (!isPower(types.lhs) || !isPower(types.rhs) || !isPower(types.output) ||
      std::min(lhs, rhs) != 0 || std::max(lhs, rhs) > 31)
    return std::nullopt;
  return std::pair{lhs, rhs};
}

/// `(lhs * a + rhs * b + bias) >> shift`, of centred bytes. It is several times cheaper than
/// LiteRT's three roundings, and for most scales it can give the same for every pair of bytes.
struct LinearSum {
  int64_t lhs;
  int64_t rhs;
  int64_t bias;
  int shift;
};

/// `sign` is that of the second operand, and `factor` takes the aligned sum to the output.
std::optional<LinearSum> findLinearSum(const BinaryTypes &types, int sign, int bits, double factor,
                                       Bounds bounds) {
  double lhsFactor = double(types.lhs.scale) / types.output.scale;
  double rhsFactor = double(types.rhs.scale) / types.output.scale * sign;
  int shift = 30 - std::ilogb((lhsFactor + std::abs(rhsFactor) + 0.01) * 256);
  if (types.lhs.storage == ElementType::Int16 || shift < 16)
    return std::nullopt;
  auto listAligned = [&](const QuantizedType &type) {
    graph::FixedPoint fixed = getFixedPoint(type.scale / types.getCommonScale());
    Interval limits = getLimits(type.storage);
    auto centered = llvm::seq_inclusive(limits.min - type.zeroPoint, limits.max - type.zeroPoint);
    return llvm::map_to_vector<0>(
        centered, [&](int64_t x) { return std::pair{x, applyFixedPoint(x << bits, fixed)}; });
  };
  auto lefts = listAligned(types.lhs);
  auto rights = listAligned(types.rhs);
  graph::FixedPoint toOutput = getFixedPoint(factor);
  Interval range = getRange(types.output, bounds);
  range = {range.min - types.output.zeroPoint, range.max - types.output.zeroPoint};

  // Each pair of bytes narrows the biases that are right.
  auto findBias = [&](int64_t lhs, int64_t rhs) -> std::optional<int64_t> {
    Interval biases{0, (int64_t(1) << shift) - 1};
    for (auto [a, alignedA] : lefts) {
      for (auto [b, alignedB] : rights) {
        int64_t wanted =
            std::clamp(applyFixedPoint(alignedA + sign * alignedB, toOutput), range.min, range.max);
        int64_t least = (wanted << shift) - lhs * a - rhs * b;
        if (wanted > range.min)
          biases.min = std::max(biases.min, least);
        if (wanted < range.max)
          biases.max = std::min(biases.max, least + (int64_t(1) << shift) - 1);
      }
      if (biases.min > biases.max)
        return std::nullopt;
    }
    return biases.min;
  };
  auto listNearest = [&](double real) {
    auto below = int64_t(std::floor(std::ldexp(real, shift)));
    return std::array{below, below + 1};
  };
  for (int64_t lhs : listNearest(lhsFactor))
    for (int64_t rhs : listNearest(rhsFactor))
      if (std::optional<int64_t> bias = findBias(lhs, rhs))
        return LinearSum{lhs, rhs, *bias, shift};
  return std::nullopt;
}

template <typename Options, typename Operation>
Expected<Tensor> lowerAddition(Node &node) {
  const Options &options = node.getOptions<Options>();
  TENCAST_TRY(Bounds bounds, getBounds(options.fused_activation_function()));
  if (!node.isQuantized())
    return combinePlain(node, bounds, Operation());
  TENCAST_TRY(BinaryTypes types, BinaryTypes::read(node));
  auto shifts = options.pot_scale_int16() ? findPowerShifts(types) : std::nullopt;
  int bits = types.lhs.storage == ElementType::Int16 ? 15 : 20;
  double factor = types.getCommonScale() / std::ldexp(double(types.output.scale), bits);
  std::optional<LinearSum> linear = findLinearSum(types, Operation()(0, 1), bits, factor, bounds);
  return node.elementwise(node.getInputs(), types.output.storage, [&](ArrayRef<Scalar> x) {
    if (linear) {
      Scalar sum = center(x[0], types.lhs) * double(linear->lhs) + double(linear->bias);
      sum = sum + center(x[1], types.rhs) * double(linear->rhs);
      return toStorage(sum >> linear->shift, types.output, bounds);
    }
    if (shifts) {
      Scalar lhs = shiftRounding(center(x[0], types.lhs), shifts->first);
      return toStorage(Operation()(lhs, shiftRounding(center(x[1], types.rhs), shifts->second)),
                       types.output, bounds);
    }
    auto [lhs, rhs] = types.align(x, bits);
    return toStorage(rescale(Operation()(lhs, rhs), factor), types.output, bounds);
  });
}

Expected<Tensor> lowerMul(Node &node) {
  TENCAST_TRY(Bounds bounds,
              getBounds(node.getOptions<schema::MulOptions>().fused_activation_function()));
  if (!node.isQuantized())
    return combinePlain(node, bounds, std::multiplies());
  TENCAST_TRY(BinaryTypes types, BinaryTypes::read(node));
  double factor = double(types.lhs.scale) * types.rhs.scale / types.output.scale;
  return node.elementwise(node.getInputs(), types.output.storage, [&](ArrayRef<Scalar> x) {
    Scalar lhs = center(x[0], types.lhs);
    return toStorage(rescale(lhs * center(x[1], types.rhs), factor), types.output, bounds);
  });
}

Expected<Tensor> lowerSquaredDifference(Node &node) {
  auto squareDifference = [](Scalar lhs, Scalar rhs) {
    Scalar difference = lhs - rhs;
    return difference * difference;
  };
  if (!node.isQuantized())
    return combinePlain(node, {}, squareDifference);
  TENCAST_TRY(BinaryTypes types, BinaryTypes::read(node));
  // The square must fit 31 bits.
  int bits = types.lhs.storage == ElementType::Int16 ? 0 : 7;
  double factor =
      std::pow(types.getCommonScale(), 2) / std::ldexp(double(types.output.scale), 2 * bits);
  return node.elementwise(node.getInputs(), types.output.storage, [&](ArrayRef<Scalar> x) {
    auto [lhs, rhs] = types.align(x, bits);
    return toStorage(rescale(squareDifference(lhs, rhs), factor), types.output);
  });
}

} // namespace

Operators getArithmeticOperators() {
  return {
      {"ADD", "n=", lowerAddition<schema::AddOptions, std::plus<>>},
      {"MUL", "n=", lowerMul},
      {"SQUARED_DIFFERENCE", "n=", lowerSquaredDifference},
      {"SUB", "n=", lowerAddition<schema::SubOptions, std::minus<>>},
  };
}

} // namespace tencast::tflite
