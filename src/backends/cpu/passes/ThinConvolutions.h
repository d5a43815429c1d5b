// Convolutions with so few channels that they would leave most of a tile's lanes idle, such as an
// audio filter or a blur.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "expr/SizeEstimator.h"
#include "graph/Graph.h"

namespace tencast::cpu {

/// Writes such a convolution as a reduction, whose vectors lie along the signal's last axis.
/// Returns whether the convolution is dead.
bool reduceThinConvolution(graph::ConvOp conv, const Machine &machine, const SizeEstimator &likely);

} // namespace tencast::cpu
