// The files of an exported policy: `tencast mlgo export` writes them, and the plugin reads them.
// The folder holds the code that reads it, so its layout may change in any release.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tencast::regalloc::exported {

constexpr llvm::StringLiteral loader = "tencast-plugin.so";
constexpr llvm::StringLiteral advisor = "tencast-advisor.so";
constexpr llvm::StringLiteral source = "policy.onnx";
constexpr llvm::StringLiteral network = "network.so";
constexpr llvm::StringLiteral constants = "constants.bin";
constexpr llvm::StringLiteral weights = "weights.bin";
/// The architecture, a space, and the size of the weights in bytes.
constexpr llvm::StringLiteral summary = "policy.txt";

} // namespace tencast::regalloc::exported
