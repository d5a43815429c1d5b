// The further ranges in a calibration profile, which only small CPUs use.
#pragma once

#include "options/Precision.h"

#include "llvm/ADT/StringRef.h"

namespace tencast {

/// The `weights` of a range that is a tensor's. Its `node` is a layer's name and one of the
/// endings.
constexpr int64_t tensorRangeMark = -1;
/// The input of a depthwise or a first layer.
constexpr llvm::StringLiteral inputEnding = ":input";
/// What a layer gives to later ones, after its bias, any residual and its activation function.
constexpr llvm::StringLiteral resultEnding = ":result";

inline bool isTensorRange(const LayerRange &range) { return range.weights == tensorRangeMark; }

} // namespace tencast
