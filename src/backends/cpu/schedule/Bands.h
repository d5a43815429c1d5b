// The cost model for kernels that run band by band: whether that pays, and with which bands.
#pragma once

#include "backends/cpu/schedule/Layers.h"
#include "backends/cpu/schedule/Machine.h"
#include "expr/SizeEstimator.h"

namespace tencast::cpu {

struct BandPlan {
  BandSchedule bands;
  /// For each stage that is a dot or a convolution, unless it is depthwise.
  SmallVector<std::pair<Operation *, TileSchedule>, 1> tilings;
  /// The time, in FMAs, that it saves against running the stages one after another.
  double gain = 0;
};

/// Each layer reads the one before it. Nothing unless there is a gain.
std::optional<BandPlan> planChain(ArrayRef<Layer> chain, const Machine &machine,
                                  const SizeEstimator &likely);

/// For the product between Winograd's transforms, and the two of them.
std::optional<BandPlan> planWinogradBands(graph::DotOp dot, const Machine &machine,
                                          const SizeEstimator &likely);

} // namespace tencast::cpu
