// MLIR prints a constant of over 100 elements in hexadecimal. Up to LLVM 22 a boolean is one bit of
// that, and in later releases, as in jaxlib, one byte. Each reads only its own encoding.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <string>

namespace tencast::stablehlo {

enum class BooleanEncoding : uint8_t { Bits, Bytes };

/// The text of a program, with the boolean constants that have the other encoding rewritten.
std::string encodeBooleans(llvm::StringRef text, BooleanEncoding wanted);

} // namespace tencast::stablehlo
