// The cost model for elementwise and reducing loop nests.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"
#include "expr/SizeEstimator.h"

namespace tencast::cpu {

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

/// The nest has at least one axis.
LoopSchedule chooseLoops(const LoopNest &nest, const Machine &machine, const SizeEstimator &likely);

/// How many elements of these tensors fill a register.
int64_t getLanes(const Machine &machine, ValueRange tensors);
/// The lanes for a loop of `extent`: fewer than `lanes` if it is short.
int64_t fitLanes(int64_t lanes, const Expr &extent);

} // namespace tencast::cpu
