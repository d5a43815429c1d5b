// The cost model's choice of algorithm: direct or Winograd, in floats or in integers.
#pragma once

#include "graph/Graph.h"
#include "schedule/Estimator.h"
#include "llvm/Target.h"

namespace tencast::schedule {

/// Whether Winograd's algorithm can do the convolution at all. The function below needs that.
bool fitsWinograd(graph::ConvOp conv);

/// Whether it is a depthwise convolution or a first layer. Neither gains from integers, and neither
/// goes through Winograd's algorithm, so floats sum small integers exactly.
bool isShallowConv(Operation *contraction);

/// Whether the contraction can go `count` steps along its depth at once, by one of the target's
/// products of narrow numbers, if its operands fit.
bool suitsProduct(Operation *contraction, StringRef intrinsic, int64_t count);

/// The time, in vector FMAs, to transform a vector, store it beyond L2 and load it again.
constexpr int64_t transformCost = 16;

/// The tile, 2 or 4, with which Winograd's algorithm beats the direct one on a constant filter.
std::optional<int64_t> chooseWinogradTile(graph::ConvOp conv, const Target &target,
                                          const Estimator &likely);

} // namespace tencast::schedule
