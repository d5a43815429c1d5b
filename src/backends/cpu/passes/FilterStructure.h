// Finds the 3x3 filters for which a small error is not enough, or Winograd's test would often fail.
#pragma once

#include "graph/Graph.h"

namespace tencast::cpu {

/// The magnitudes of one output channel's taps.
struct ChannelTaps {
  double largest = 0;
  /// The sum of each 3x3 kernel's mean, over that of each one's least.
  double meanOverLeast = 1;
  /// How far the kernels add up over the input channels, against the root of their squares. It is
  /// about 1 for random signs, and the root of the number of channels for equal kernels.
  double coherence = 0;
};

struct FilterStructure {
  StringRef obstacle;                ///< Why the filter should be applied directly, or nothing.
  std::vector<ChannelTaps> channels; ///< Unless there is an obstacle.
};

/// Of a constant `[3, 3, C, M]`.
FilterStructure findFilterStructure(Value filter);

} // namespace tencast::cpu
