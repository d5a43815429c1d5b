// Bounds on the elements of integer tensors.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

/// Bounds on the elements of a tensor of i32, read as signed. They are tight for what quantised
/// models compute: narrower integers, widened, less their zero points.
Interval getValueRange(Value tensor);

/// The same for one integer of at most 32 bits in a map's body.
Interval getScalarRange(Value scalar);

inline bool fitsSigned(Interval range, unsigned bits) {
  return range.min >= llvm::minIntN(bits) && range.max <= llvm::maxIntN(bits);
}

inline bool fitsUnsigned(Interval range, unsigned bits) {
  return range.min >= 0 && range.max <= int64_t(llvm::maxUIntN(bits));
}

} // namespace tencast::graph
