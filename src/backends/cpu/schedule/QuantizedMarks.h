// How `schedule` stores quantised weights, and how it shows the emitter their parts.
//
// passes/NarrowWeights.h describes the parts. The map that decodes them is right for any reader.
// The tile emitter has a faster way, and finds what it needs by the marks below.
#pragma once

#include "passes/NarrowWeights.h"

namespace tencast::cpu {

using passes::codeWordBits;
/// Codes are decoded in runs of this many.
constexpr int64_t codesPerRun = 8;
/// A block of decoded weights lies on the stack, and in L1.
constexpr int64_t maxDecodedBytes = 24 << 10;
/// One of widened weights, or a row's digits, may take as much of the stack as attention does.
constexpr int64_t maxWidenedBytes = 128 << 10;
/// A row is cut into digits in blocks of this length.
constexpr int64_t digitsBlockLength = 32;

/// On the op whose first operand is the word.
constexpr llvm::StringLiteral unpacksMark = "cpu.unpacks";
/// On the op whose second operand is the zero point, as a float. Absent if that is 0.
constexpr llvm::StringLiteral centersMark = "cpu.centers";
/// On the op that gives the weight, whose second operand is the scale. Its first is the read of
/// the codebook, if there is one.
constexpr llvm::StringLiteral scalesMark = "cpu.scales";

} // namespace tencast::cpu
