// Products that the user has allowed to be summed in float16, on a CPU that can.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "graph/Constants.h"

namespace tencast::cpu {

/// The instruction, if the contraction may use it and both its operands only widen float16.
const MatrixInstruction *findHalfInstruction(Operation *contraction, const Machine &machine);

/// Small factors have products that underflow in float16. So this multiplies each column of the
/// weights by a power of two that brings its largest to at least 1/2, and has the contraction's
/// users divide by that. Neither rounds. `halves` are the weights, and it returns the new ones.
Value scaleUpHalves(Operation *contraction, Value halves, graph::Constants &constants);

} // namespace tencast::cpu
