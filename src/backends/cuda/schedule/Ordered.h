// How scans, scatters, sorts and lookups are dealt to threads, and what the pass
// `cuda-split-ordered` and their emitters agree on.
#pragma once

#include "backends/cuda/schedule/LoopSchedule.h"

namespace tencast::cuda {

/// A team's job is one line.
struct ScanSchedule {
  static constexpr llvm::StringLiteral name = "cuda.scan";

  Teams teams;
  int64_t run = 1; ///< The neighbours along the line that a member takes at a time.

  bool operator==(const ScanSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    Teams::forEachField(self.teams, visit);
    visit("run", self.run);
  }
  StringRef findFault() const { return teams.findFault(); }
};

/// A team's job is `width` neighbouring columns of one bag.
struct LookupSchedule {
  static constexpr llvm::StringLiteral name = "cuda.lookup";

  Teams teams;
  int64_t width = 1;
  int64_t unroll = 1; ///< The rows that a member loads at a time.

  bool operator==(const LookupSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    Teams::forEachField(self.teams, visit);
    visit("width", self.width);
    visit("unroll", self.unroll);
  }
  StringRef findFault() const { return teams.findFault(); }
};

/// A team's job is one row, and each member walks one tree at a time.
struct ForestSchedule {
  static constexpr llvm::StringLiteral name = "cuda.forest";

  Teams teams;

  bool operator==(const ForestSchedule &) const = default;
  static void forEachField(auto &self, auto visit) { Teams::forEachField(self.teams, visit); }
  StringRef findFault() const { return teams.findFault(); }
};

struct ScatterSchedule {
  static constexpr llvm::StringLiteral name = "cuda.scatter";

  int64_t width = 1; ///< The elements of a row that one thread takes.
  int64_t maxBlocks = 1;

  bool operator==(const ScatterSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("width", self.width);
    visit("max_blocks", self.maxBlocks);
  }
};

struct SortSchedule {
  static constexpr llvm::StringLiteral name = "cuda.sort";

  int64_t warps = 1;

  bool operator==(const SortSchedule &) const = default;
  static void forEachField(auto &self, auto visit) { visit("warps", self.warps); }
};

/// A unit attribute of a scatter, whose indices never fall.
constexpr llvm::StringLiteral sortedIndicesAttribute = "cuda.sorted_indices";
/// An integer attribute of a sort. Its rows consist of sorted runs of that length, or of the
/// results' length if that is less.
constexpr llvm::StringLiteral sortedRunsAttribute = "cuda.sorted_runs";

/// Whether the body of a scan or a scatter gives the same results however its terms are grouped.
bool isExactlyAssociative(Operation *op);
/// Whether a scan only adds up floats.
bool addsFloats(graph::ScanOp op);
/// Whether a scan may be regrouped. A product of floats may not: after a zero, a part that
/// overflows would make NaN of it.
bool mayRegroup(graph::ScanOp op);

/// The longest row of these tensors that a block sorts in its shared memory, if each element
/// has further bytes beside it. It is a power of two, or 0.
int64_t getMaxBlockSort(ValueRange inputs, int64_t extraBytes = 0);

/// The least power of two that holds `count`, or else `most`.
inline int64_t fitPowerOfTwo(int64_t count, int64_t most) {
  return std::min(int64_t(llvm::PowerOf2Ceil(std::clamp<int64_t>(count, 1, most))), most);
}

} // namespace tencast::cuda
