// Ordering a block so that independent chains of instructions overlap.
#pragma once

#include <cstdint>

namespace mlir {
class Block;
} // namespace mlir

namespace tencast::codegen {

/// Emitters put this many vectors' long chains side by side. More would spill.
constexpr int64_t chainsAtOnce = 4;

/// Between two stores, puts all first steps of the chains first, then all second steps, and so on.
///
/// An inlined `exp` is twenty instructions that each wait for the last. One after the other, only
/// two or three such chains fit in a core's scheduler, and its vector units stand mostly idle.
void interleaveChains(mlir::Block &block);

} // namespace tencast::codegen
