// Prepares integer products for a CPU with no vectors of floats.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "expr/SizeEstimator.h"
#include "graph/Constants.h"

namespace tencast::cpu {

/// Replaces a contraction of narrow integers by a scheduled dot. Its left operand is a map that
/// lists the windows, padding included, straight from the narrow tensors, and is never stored. Its
/// weights are packed. Returns whether the contraction is dead.
///
///     conv(x, w)   =>   dot(map [row, (tap, channel)] of x, view of pinned map of w)
bool scheduleIm2col(Operation *contraction, const Machine &machine, const SizeEstimator &likely,
                    graph::Constants &constants);

} // namespace tencast::cpu
