// The schedule of each kind of kernel. An emitter follows it, and reads no number of the machine's.
#pragma once

#include "backends/ScheduleAttr.h"

namespace tencast::cpu {

/// Emitters halve, transpose and mask their vectors.
inline StringRef findLanesFault(int64_t lanes) {
  return llvm::isPowerOf2_64(lanes) ? "" : "a vector's lanes must be a power of two";
}

/// A register tile: `rows` by `vectors` sums, each a vector of `lanes`.
struct TileShape {
  int64_t lanes = 1;
  int64_t rows = 1;
  int64_t vectors = 1;

  /// A panel is the columns of one tile.
  int64_t getPanelWidth() const { return lanes * vectors; }
};

// The pass `schedule` chooses these four, because they decide how operands are laid out.

/// A dot, or a convolution that is not depthwise.
struct TileSchedule {
  static constexpr llvm::StringLiteral name = "cpu.tiles";

  int64_t lanes = 1;
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  /// A task computes `taskRows` rows of `taskPanels` panels.
  int64_t taskRows = 1;
  int64_t taskPanels = 1;
  /// Whether neighbouring tasks share their rows, not their panel.
  bool rowsOutermost = false;
  /// If not 0, the outermost summed axis longer than 1 is cut into blocks of this length.
  int64_t blockLength = 0;
  /// If not 0, how far each step of the sum moves the prefetch of the next block of weights. For
  /// a free number of rows, this is the most.
  int64_t prefetchBytes = 0;
  /// If not 0, a few rows wait for their weights, and prefetch from this many pages at once.
  int64_t prefetchStreams = 0;
  /// Whether a tile starts by prefetching what its epilogue will read and write.
  bool prefetchResult = false;
  /// If not empty, the matrix instruction for which both operands are laid out.
  std::string instruction;

  /// If not 0, the weights are quantised to 4 or 8 bits, as `QuantizedMarks.h` describes.
  int64_t weightBits = 0;
  /// How many of those along the depth share a scale and a zero point.
  int64_t scaleBlock = 1;
  bool hasWholeZeroPoints = false;
  /// Rows too few to fill a tile go through this many panels at once, `fewRowsGroups` times a task.
  int64_t fewRowsPanels = 1;
  int64_t fewRowsGroups = 1;

  TileShape getTile() const { return {lanes, tileRows, tileVectors}; }
  int64_t getPanelWidth() const { return getTile().getPanelWidth(); }
  StringRef findFault() const;
  bool operator==(const TileSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_rows", self.tileRows);
    visit("tile_vectors", self.tileVectors);
    visit("task_rows", self.taskRows);
    visit("task_panels", self.taskPanels);
    visit("rows_outermost", self.rowsOutermost);
    visit("block_length", self.blockLength);
    visit("prefetch_bytes", self.prefetchBytes);
    visit("prefetch_streams", self.prefetchStreams);
    visit("prefetch_result", self.prefetchResult);
    visit("instruction", self.instruction);
    visit("weight_bits", self.weightBits);
    visit("scale_block", self.scaleBlock);
    visit("has_whole_zero_points", self.hasWholeZeroPoints);
    visit("few_rows_panels", self.fewRowsPanels);
    visit("few_rows_groups", self.fewRowsGroups);
  }
};

/// A depthwise convolution. A tile is neighbouring pixels of one vector of channels.
struct DepthwiseSchedule {
  static constexpr llvm::StringLiteral name = "cpu.depthwise";

  int64_t lanes = 1;
  int64_t tilePixels = 1;
  int64_t taskLines = 1;

  TileShape getTile() const { return {lanes, tilePixels, 1}; }
  StringRef findFault() const { return findLanesFault(lanes); }
  bool operator==(const DepthwiseSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_pixels", self.tilePixels);
    visit("task_lines", self.taskLines);
  }
};

/// An attention. A tile is `tileRows` keys, or elements of a value, by `tileVectors` of queries.
struct AttentionSchedule {
  static constexpr llvm::StringLiteral name = "cpu.attention";

  int64_t lanes = 1;
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  int64_t blockKeys = 1;
  /// A query that fills no panel counts as one.
  int64_t taskPanels = 1;

  int64_t getPanelWidth() const { return lanes * tileVectors; }
  StringRef findFault() const { return findLanesFault(lanes); }
  bool operator==(const AttentionSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_rows", self.tileRows);
    visit("tile_vectors", self.tileVectors);
    visit("block_keys", self.blockKeys);
    visit("task_panels", self.taskPanels);
  }
};

/// Either of Winograd's transforms.
struct WinogradSchedule {
  static constexpr llvm::StringLiteral name = "cpu.winograd";

  int64_t lanes = 1;
  /// Of the image's Winograd tiles.
  int64_t taskTiles = 1;

  StringRef findFault() const;
  bool operator==(const WinogradSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("task_tiles", self.taskTiles);
  }
};

// The pass `schedule-kernels` chooses the others, because they depend on the strides of buffers.

/// Maps and reductions. It belongs to the kernel, whose ops share one nest of loops.
struct LoopSchedule {
  static constexpr llvm::StringLiteral name = "cpu.loops";

  /// Of the nest, after its axes have been split and joined.
  int64_t vectorAxis = 0;
  /// May span several registers, whose chains of instructions then overlap.
  int64_t width = 1;
  /// If not 0, the vector axis is kept and long, and each piece of this length counts as a row.
  int64_t pieceLength = 0;
  int64_t taskRows = 1;
  /// Whether it goes an element at a time instead, if a small loop inlines it.
  bool inlinesAsScalars = false;

  StringRef findFault() const { return findLanesFault(width); }
  bool operator==(const LoopSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("vector_axis", self.vectorAxis);
    visit("width", self.width);
    visit("piece_length", self.pieceLength);
    visit("task_rows", self.taskRows);
    visit("inlines_as_scalars", self.inlinesAsScalars);
  }
};

struct ScanSchedule {
  static constexpr llvm::StringLiteral name = "cpu.scan";

  /// A vector holds `width` lines that are neighbours along this axis.
  int64_t vectorAxis = 0;
  int64_t width = 1;
  int64_t taskVectors = 1;

  StringRef findFault() const { return findLanesFault(width); }
  bool operator==(const ScanSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("vector_axis", self.vectorAxis);
    visit("width", self.width);
    visit("task_vectors", self.taskVectors);
  }
};

/// The number of tasks follows the sizes: as many as have `taskWork` instructions each.
struct ScatterSchedule {
  static constexpr llvm::StringLiteral name = "cpu.scatter";

  int64_t lanes = 1;
  int64_t taskWork = 1;
  int64_t maxTasks = 1;

  StringRef findFault() const { return findLanesFault(lanes); }
  bool operator==(const ScatterSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("task_work", self.taskWork);
    visit("max_tasks", self.maxTasks);
  }
};

struct SortSchedule {
  static constexpr llvm::StringLiteral name = "cpu.sort";

  /// How many inputs are tested at once.
  int64_t width = 1;
  int64_t taskRows = 1;

  StringRef findFault() const { return findLanesFault(width); }
  bool operator==(const SortSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("width", self.width);
    visit("task_rows", self.taskRows);
  }
};

/// The number of tasks follows the sizes, as a scatter's does.
struct LookupSchedule {
  static constexpr llvm::StringLiteral name = "cpu.lookup";

  int64_t lanes = 1;
  /// Of a row's columns, as many as stay in registers.
  int64_t stripVectors = 1;
  /// How many indices are checked at once.
  int64_t indexLanes = 1;
  /// Rows are prefetched this many indices ahead, unless their table has under `cachedBytes`.
  int64_t prefetchDistance = 0;
  int64_t cachedBytes = 0;
  /// The instructions for one index.
  int64_t indexWork = 1;
  int64_t taskWork = 1;
  int64_t maxTasks = 1;

  StringRef findFault() const { return findLanesFault(lanes); }
  bool operator==(const LookupSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("strip_vectors", self.stripVectors);
    visit("index_lanes", self.indexLanes);
    visit("prefetch_distance", self.prefetchDistance);
    visit("cached_bytes", self.cachedBytes);
    visit("index_work", self.indexWork);
    visit("task_work", self.taskWork);
    visit("max_tasks", self.maxTasks);
  }
};

class CpuDialect : public ScheduleDialect<TileSchedule, DepthwiseSchedule, AttentionSchedule,
                                          WinogradSchedule, LoopSchedule, ScanSchedule,
                                          ScatterSchedule, SortSchedule, LookupSchedule> {
public:
  explicit CpuDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "cpu"; }
};

} // namespace tencast::cpu
