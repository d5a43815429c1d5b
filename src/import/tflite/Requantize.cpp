// Turns real factors into tables of integers, and applies them to sums.
#include "import/tflite/Requantize.h"

namespace tencast::tflite {
namespace {

/// Adds the bias in `type`, lets `scale` multiply, and stores.
Tensor scaleSums(Node &node, const Tensor &sums, const Requantization &how, ElementType type,
                 llvm::function_ref<Scalar(Point &, Scalar)> scale) {
  return node.map(sums.getShape(), [&](Point &at) {
    Scalar sum = at.read(sums).to(type);
    if (how.bias)
      sum = sum + at.read(how.bias).to(type);
    return toStorage(scale(at, sum), how.output, how.bounds);
  });
}

template <typename Item, typename Get>
Tensor makeColumn(Node &node, const SmallVector<Item> &items, Get get, StringRef what) {
  auto numbers =
      llvm::map_to_vector(items, [&](const Item &item) { return std::invoke(get, item); });
  return makeParameter(node, ArrayRef(numbers), what);
}

/// `graph.rescale` rounds twice, but the first rounding is lost in the noise if the sum is first
/// shifted to the top of a word. A sum too large for that saturates the output anyway.
struct RaisedFactor {
  /// After a shift by this much, a sum of 2^30 still gives at least 2^8.
  static constexpr int32_t finalShift = 21;
  static constexpr int32_t top = 1 << 30;
  /// How far from the nearest multiplier a better one is looked for.
  static constexpr int32_t maxNudge = 16;

  explicit RaisedFactor(double factor) : fixed(getFixedPoint(std::min(factor, 256.0))) {
    int32_t raise = std::max(finalShift - fixed.rightShift, 0);
    fixed.leftShift += raise;
    fixed.rightShift += raise;
    graph::FixedPoint nearest = fixed;
    int fewest = countMisses(fixed, factor);
    for (int32_t step = 1; step <= 2 * maxNudge && fewest > 0; ++step) {
      graph::FixedPoint tried = nearest;
      int64_t nudged = int64_t(nearest.multiplier) + (step % 2 ? -(step + 1) / 2 : step / 2);
      tried.multiplier = int32_t(std::clamp<int64_t>(nudged, 0, INT32_MAX));
      if (int misses = countMisses(tried, factor); misses < fewest) {
        fewest = misses;
        fixed = tried;
      }
    }
  }

  /// Both functions only grow, so they agree everywhere if they do around each step.
  static int countMisses(graph::FixedPoint fixed, double factor) {
    int misses = 0;
    for (int level = 1; level <= UINT8_MAX && level - 0.5 < factor * (top >> fixed.leftShift);
         ++level) {
      auto step = int64_t(std::ceil((level - 0.5) / factor));
      for (int64_t sum : {step - 1, step})
        misses += double(applyFixedPoint(sum, fixed)) != std::round(double(sum) * factor);
    }
    return misses;
  }

  graph::FixedPoint fixed;
};

} // namespace

Tensor requantizeTwice(Node &node, const Tensor &sums, const Requantization &how) {
  SmallVector<graph::FixedPoint> fixed = llvm::map_to_vector<4>(how.factors, getFixedPoint);
  Tensor multipliers = makeColumn(node, fixed, &graph::FixedPoint::multiplier, "multipliers");
  Tensor shifts = makeColumn(node, fixed, &graph::FixedPoint::rightShift, "shifts");
  Tensor raises;
  if (llvm::any_of(fixed, std::mem_fn(&graph::FixedPoint::leftShift)))
    raises = makeColumn(node, fixed, &graph::FixedPoint::leftShift, "left_shifts");
  return scaleSums(node, sums, how, ElementType::Int32, [&](Point &at, Scalar sum) {
    if (raises)
      sum = sum << at.read(raises);
    Scalar multiplier = at.read(multipliers);
    return rescale(sum, multiplier, at.read(shifts));
  });
}

Tensor requantizeReduced(Node &node, const Tensor &sums, const Requantization &how) {
  SmallVector<int32_t> reduced;
  SmallVector<int32_t> totalShifts;
  for (double factor : how.factors) {
    graph::FixedPoint fixed = getFixedPoint(factor);
    reduced.push_back(std::min(((fixed.multiplier >> 15) + 1) >> 1, INT16_MAX));
    totalShifts.push_back(std::max(15 + fixed.rightShift - fixed.leftShift, 1));
  }
  Tensor multipliers = makeParameter<int32_t>(node, reduced, "multipliers");
  Tensor shifts = makeParameter<int32_t>(node, totalShifts, "shifts");
  return scaleSums(node, sums, how, ElementType::Int64, [&](Point &at, Scalar sum) {
    Scalar product = sum * at.read(multipliers).to(sum.getType());
    return ((product >> (at.read(shifts) - 1).to(sum.getType())) + 1) >> 1;
  });
}

Tensor requantizeOnce(Node &node, const Tensor &sums, const Requantization &how) {
  SmallVector<graph::FixedPoint> fixed =
      llvm::map_to_vector<4>(how.factors, [](double factor) { return RaisedFactor(factor).fixed; });
  Tensor multipliers = makeColumn(node, fixed, &graph::FixedPoint::multiplier, "multipliers");
  Tensor raises = makeColumn(node, fixed, &graph::FixedPoint::leftShift, "left_shifts");
  Tensor shifts = makeColumn(node, fixed, &graph::FixedPoint::rightShift, "shifts");
  return scaleSums(node, sums, how, ElementType::Int32, [&](Point &at, Scalar sum) {
    Scalar raise = at.read(raises);
    Scalar limit = sum.constant(RaisedFactor::top) >> raise;
    Scalar raised = clamp(sum, -limit, limit) << raise;
    Scalar multiplier = at.read(multipliers);
    return rescale(raised, multiplier, at.read(shifts));
  });
}

Tensor requantizeOnceWide(Node &node, const Tensor &sums, const Requantization &how) {
  // A result of 2^17 saturates any output, which leaves this many bits of a product for fractions.
  constexpr int fractionBits = 44;
  constexpr double saturating = 0x1p17;
  Ints scaled;
  Ints largest;
  for (double factor : how.factors) {
    factor = std::clamp(factor, std::ldexp(0.25, -fractionBits), saturating);
    scaled.push_back(std::llround(std::ldexp(factor, fractionBits)));
    largest.push_back(int64_t(std::min(std::ceil(saturating / factor), 0x1p61)));
  }
  Tensor multipliers = makeParameter<int64_t>(node, scaled, "multipliers");
  Tensor limits = makeParameter<int64_t>(node, largest, "limits");
  return scaleSums(node, sums, how, ElementType::Int64, [&](Point &at, Scalar sum) {
    Scalar limit = at.read(limits);
    Scalar clamped = clamp(sum, -limit, limit);
    Scalar product = clamped * at.read(multipliers);
    Scalar nudged = product + (product >> 63);
    return ((nudged + std::ldexp(0.5, fractionBits)) >> fractionBits).to(ElementType::Int32);
  });
}

} // namespace tencast::tflite
