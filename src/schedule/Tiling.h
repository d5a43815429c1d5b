// The cost model for dots and convolutions: tile, cache blocks and the split over threads.
#pragma once

#include "graph/Contraction.h"
#include "schedule/Estimator.h"
#include "llvm/Target.h"

namespace tencast::schedule {

constexpr int64_t cacheLineBytes = 64;
/// Two FMA units with a latency of four cycles need this many independent sums.
constexpr int64_t sumsInFlight = 8;

/// Codes of 4 or 8 bits lie in words of 32, along the depth, and are decoded in runs of this many.
constexpr int64_t codesPerRun = 8;
/// A block of decoded weights lies on the stack, and in L1.
constexpr int64_t maxDecodedBytes = 24 << 10;

/// A tile is `tileRows` by `tileVectors` accumulators. A panel is the columns of one tile. A task
/// computes `taskRows` rows of `taskPanels` panels.
///
/// For a depthwise convolution a tile is `tileRows` neighbouring pixels of one vector of channels,
/// and `taskRows` counts lines of pixels.
struct Tiling {
  int64_t lanes = 1;
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  int64_t taskRows = 1;
  int64_t taskPanels = 1;
  /// Whether neighbouring tasks share their rows, not their panel.
  int64_t rowsOutermost = 0;
  /// If not 0, the outermost summed axis longer than 1 is cut into blocks of this length.
  int64_t blockLength = 0;
  /// If not 0, how far each step of the sum moves the prefetch of the next block of weights. For
  /// a free number of rows, this is the most.
  int64_t prefetchBytes = 0;
  /// If not 0, a few rows wait for their weights, and prefetch from this many pages at once.
  int64_t prefetchStreams = 0;
  /// Whether a tile starts by prefetching what its epilogue will read and write.
  int64_t prefetchResult = 0;

  /// How many narrow neighbours along the depth one step of the sum takes.
  int64_t depthGroup = 1;
  /// If not 0, the weights are codes, of which this many along the depth share a scale.
  int64_t scaleBlock = 0;

  int64_t getPanelWidth() const { return lanes * tileVectors; }

  /// As the op's attribute `tiling`.
  void attachTo(Operation *op) const;
  static bool isAttached(Operation *op);
  /// What was attached, or else the plainest tiling.
  static Tiling read(Operation *op);
};

/// How a contraction's right operand will be stored.
struct Rhs {
  bool isConstant = false;
  int64_t elementBits = 0;
  int64_t depthGroup = 1;
  int64_t scaleBlock = 0;
};

/// `tileVectors`, unless it is 0, is the only width to consider.
Tiling chooseTiling(Operation *contraction, const Rhs &rhs, const Target &target,
                    const Estimator &likely, int64_t tileVectors = 0);

/// A tile is `tileRows` keys, or elements of a value, by `tileVectors` of queries. A task has
/// `taskRows` panels of queries or single ones, and a block `blockLength` keys.
Tiling chooseAttentionTiling(graph::AttendOp attend, const Target &target, const Estimator &likely);

/// For a Winograd transform, whose `taskRows` counts squares.
Tiling chooseTransformTiling(graph::TensorType squares, const Target &target,
                             const Estimator &likely);

} // namespace tencast::schedule
