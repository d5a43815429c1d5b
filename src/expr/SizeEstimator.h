// Likely sizes. Code is tuned for them, and is right for every size.
#pragma once

#include "expr/Signature.h"

namespace tencast {

class SizeEstimator {
public:
  explicit SizeEstimator(DimValues likely) : likely(std::move(likely)) {}
  /// Guesses from where each dimension stands: the first axis of an input is a batch.
  explicit SizeEstimator(const Signature &signature);

  /// The likely value of an extent, at least 1.
  int64_t operator()(const Expr &extent) const;

private:
  DimValues likely;
};

} // namespace tencast
