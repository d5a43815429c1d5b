// Guesses the sizes of free dimensions.
#include "expr/SizeEstimator.h"

#include <algorithm>

namespace tencast {
namespace {

/// Our users want latency, so a batch is likely 1. Other free axes are sentences and images.
constexpr int64_t likelyBatch = 1;
constexpr int64_t likelyLength = 128;

/// Keeps products of estimates far from overflow.
constexpr int64_t largestEstimate = int64_t(1) << 36;

} // namespace

SizeEstimator::SizeEstimator(const Signature &signature) {
  for (const Placeholder &input : signature.inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const Atom *dim = input.shape[axis].asAtom();
      if (!dim)
        continue;
      int64_t guess = axis == 0 && input.shape.size() > 1 ? likelyBatch : likelyLength;
      likely[dim->name] =
          std::max(likely.lookup(dim->name), std::clamp(guess, dim->range.min, dim->range.max));
    }
  }
}

int64_t SizeEstimator::operator()(const Expr &extent) const {
  int64_t value = extent.evaluate([&](const Atom &dim) {
    auto found = likely.find(dim.name);
    return found != likely.end() ? found->second : std::min(likelyLength, dim.range.max);
  });
  return std::clamp<int64_t>(value, 1, largestEstimate);
}

} // namespace tencast
