// The cost model for elementwise and reducing loop nests.
#pragma once

#include "schedule/Estimator.h"
#include "llvm/Target.h"

namespace tencast::schedule {

/// A map that several stages of a row need is stored by the first, in a result's buffer, if it
/// costs more than this.
constexpr int64_t maxRecomputedCost = 8;

struct LoopNest {
  Exprs extents;
  llvm::SmallVector<bool> reduced; ///< For each axis.
  Exprs accesses;                  ///< The offsets of the loads and the stores, over the axes.
  Exprs stores;                    ///< Those of the stores again.
  int64_t cost = 0;                ///< Of one point, as `graph::getCost` counts.
  int64_t elementBytes = 4;
};

struct LoopSchedule {
  int64_t vectorAxis = 0;
  /// May span several registers, whose chains of instructions then overlap.
  int64_t width = 1;
  /// If not 0, the vector axis is kept and long, and each piece of this length counts as a row.
  int64_t pieceLength = 0;
  int64_t taskRows = 1;
};

/// The nest has at least one axis.
LoopSchedule chooseLoops(const LoopNest &nest, const Target &target, const Estimator &likely);

/// For a nest whose operands and results may stay in registers. In a vector, each of a few elements
/// would wait for the slowest, and be moved in and out.
bool prefersScalars(const LoopNest &nest);
/// One task, an element at a time. The extents are constants.
LoopSchedule chooseScalarLoops(const LoopNest &nest);

} // namespace tencast::schedule
