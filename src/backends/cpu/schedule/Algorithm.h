// The cost model's choice of algorithm: direct or Winograd, in floats or in integers.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "expr/SizeEstimator.h"
#include "graph/Graph.h"

namespace tencast::cpu {

/// Whether Winograd's algorithm can do the convolution at all. The function below needs that.
bool fitsWinograd(graph::ConvOp conv);

/// The machine's matrix instruction for weights of the type `rhs`, if the contraction's shape suits
/// it. Its operands must still fit the instruction's types.
const MatrixInstruction *chooseInstruction(Operation *contraction, const Machine &machine,
                                           ElementType rhs);

/// The time, in vector FMAs, to transform a vector, store it beyond L2 and load it again.
constexpr int64_t transformCost = 16;

/// The tile, 2 or 4, with which Winograd's algorithm beats the direct one on a constant filter.
std::optional<int64_t> chooseWinogradTile(graph::ConvOp conv, const Machine &machine,
                                          const SizeEstimator &likely);

} // namespace tencast::cpu
