// In what form a depthwise convolution's operands lie in memory.
#pragma once

#include "backends/cpu/passes/Storage.h"

namespace tencast::cpu {

/// Has the convolution read an input of small whole numbers from narrow integers. Gives the
/// instruction that can then multiply them by its weights, or null.
const MatrixInstruction *storeDepthwiseInput(Operation *conv, const Machine &machine,
                                             const SizeEstimator &likely,
                                             const graph::Constants &constants);

/// Gives the convolution its weights from a copy in which each channel has the taps of one of the
/// instruction's groups side by side.
void packTapGroups(Operation *conv, const Storage &storage);

} // namespace tencast::cpu
