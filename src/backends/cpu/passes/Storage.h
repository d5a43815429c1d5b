// In what form a contraction's operands lie in memory.
#pragma once

#include "backends/cpu/schedule/Tiling.h"
#include "passes/NarrowWeights.h"

namespace tencast::cpu {

/// The right operand, as tensors that can be packed, and the way back from their elements.
struct Storage {
  SmallVector<passes::WeightPart, 3> parts;
  /// Gets an element of each part, in a map that is shaped like the operand.
  std::function<Value(graph::Body &, ValueRange)> decode;
  RhsFormat rhs;
  /// If there is one, both operands are stored for it, and not for register tiles.
  std::optional<IntegerWinogradSchedule> winograd;
};

/// Keeps narrow weights narrow. Where the target multiplies narrow numbers, it also stores the left
/// operand as they must be.
Storage chooseStorage(Operation *contraction, const Machine &machine, const SizeEstimator &likely,
                      graph::Constants &constants);

/// For quantised weights with a zero point and a scale for each block along the depth. The parts
/// are codes of 4 or 8 bits, the scales, and the zero points unless all are alike.
std::optional<Storage> storeQuantized(Operation *contraction, const graph::Constants &constants);

} // namespace tencast::cpu
