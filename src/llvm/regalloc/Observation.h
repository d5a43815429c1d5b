// What a policy sees of one eviction.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <array>

namespace tencast::regalloc {

/// The registers, in their order of allocation, and then the choice to evict nothing.
constexpr int choiceCount = 33;
constexpr int evictNothing = choiceCount - 1;

/// LLVM's own come first, in its order. `progress` and the next three are the same for every
/// choice.
constexpr int llvmFeatureCount = 21;
constexpr auto featureNames = std::to_array<llvm::StringRef>({
    "mask",
    "is_free",
    "nr_urgent",
    "nr_broken_hints",
    "is_hint",
    "is_local",
    "nr_rematerializable",
    "nr_defs_and_uses",
    "weighed_reads_by_max",
    "weighed_writes_by_max",
    "weighed_read_writes_by_max",
    "weighed_indvars_by_max",
    "hint_weights_by_max",
    "start_bb_freq_by_max",
    "end_bb_freq_by_max",
    "hottest_bb_freq_by_max",
    "liverange_size",
    "use_def_density",
    "max_stage",
    "min_stage",
    "progress",
    // Of the range that needs a register. LLVM gives only ratios of lengths.
    "register_bytes",
    "range_instructions",
    // So far in this function: how crowded the registers are.
    "evictions_per_range",
    // The members of `Occupancy`.
    "spill_weight",
    "spill_cost",
    "overlap_cost",
    "next_use",
    "ranges",
});

/// Every value is finite.
struct Observation {
  std::array<std::array<float, featureNames.size()>, choiceCount> values;

  bool isLegal(int choice) const {
    return choice >= 0 && choice < choiceCount && values[choice].front() != 0;
  }
};

} // namespace tencast::regalloc
