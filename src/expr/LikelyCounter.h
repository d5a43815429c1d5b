// The value of a loop's counter for which the loop's kernels are tuned.
#pragma once

#include "expr/SizeEstimator.h"

namespace tencast {

/// That of the middle iteration, where neither a growing nor a shrinking extent is at its end. A
/// long loop's counter is guessed as any other size is.
inline void addLikelyCounter(DimValues &likely, const Expr &counter, const Expr &limit) {
  SizeEstimator estimate(likely);
  likely[counter.asAtom()->name] = std::min(estimate(counter), estimate(limit) / 2);
}

} // namespace tencast
