// The schedule of each kind of kernel. An emitter follows it, and reads no number of the machine's.
#pragma once

#include "backends/ScheduleAttr.h"

namespace tencast::cpu {

/// Emitters halve, transpose and mask their vectors.
inline StringRef findLanesFault(int64_t lanes) {
  return llvm::isPowerOf2_64(lanes) ? "" : "a vector's lanes must be a power of two";
}

/// The outcomes of a test of all lanes become the bits of one word.
inline StringRef findTestedLanesFault(int64_t lanes) {
  return lanes > 32 ? "at most 32 lanes can be tested at once" : findLanesFault(lanes);
}

/// A register tile: `rows` by `vectors` sums, each a vector of `lanes`.
struct TileShape {
  int64_t lanes = 1;
  int64_t rows = 1;
  int64_t vectors = 1;

  /// A panel is the columns of one tile.
  int64_t getPanelWidth() const { return lanes * vectors; }
};

// The pass `schedule` chooses the first few, because they decide how operands are laid out.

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
  /// If not 0, at most this many tasks' rows go through all the panels, before any later ones do.
  int64_t blockTasks = 0;
  /// If not 0, a tile stays within a line of the image. Lines are cut into strips of at most this
  /// many tiles, and a task computes all the panels of `taskStrips` strips.
  int64_t stripTiles = 0;
  int64_t taskStrips = 1;
  /// If not 0, the outermost summed axis longer than 1 is cut into blocks of this length.
  int64_t blockLength = 0;
  /// If not 0, how far each step of the sum moves the prefetch of the next block of weights.
  int64_t prefetchBytes = 0;
  /// Whether it moves less where there are more rows to share the block.
  bool spreadsPrefetch = false;
  /// If not 0, a few rows wait for their weights, and prefetch from this many pages at once.
  int64_t prefetchStreams = 0;
  /// Whether a tile starts by prefetching what its epilogue will read and write.
  bool prefetchResult = false;
  /// If not 0, the left operand is dense, and a tile prefetches the rows of the one this far on.
  int64_t prefetchTiles = 0;
  /// If not empty, the matrix instruction for which both operands are laid out.
  std::string instruction;
  /// A row of a tile takes this many steps of the sum together, in one load where it can.
  int64_t runSteps = 1;
  /// Whether the loop over the sum holds one step, however little work that is.
  bool staysRolled = false;
  /// Whether a task widens each block of narrow weights once, onto the stack, for all its tiles.
  bool widensWeights = false;

  /// If not 0, the weights are quantised to 4 or 8 bits, as `QuantizedMarks.h` describes.
  int64_t weightBits = 0;
  /// How many of those along the depth share a scale and a zero point.
  int64_t scaleBlock = 1;
  bool hasWholeZeroPoints = false;
  /// If not empty, a codebook stays in registers, where "vpermps" or "tbl" looks the codes up.
  std::string codebookInstruction;
  /// Rows too few to fill a tile go through this many panels at once, `fewRowsGroups` times a task.
  int64_t fewRowsPanels = 1;
  int64_t fewRowsGroups = 1;
  /// If not empty, such rows are cut into digits, which this instruction multiplies by the codes.
  std::string digitsInstruction;

  TileShape getTile() const { return {lanes, tileRows, tileVectors}; }
  int64_t getPanelWidth() const { return getTile().getPanelWidth(); }
  /// The same tile and steps, with one tile in each task.
  TileSchedule withoutTasks() const {
    return {.lanes = lanes,
            .tileRows = tileRows,
            .tileVectors = tileVectors,
            .taskRows = tileRows,
            .instruction = instruction,
            .runSteps = runSteps,
            .staysRolled = staysRolled};
  }
  StringRef findFault() const;
  bool operator==(const TileSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_rows", self.tileRows);
    visit("tile_vectors", self.tileVectors);
    visit("task_rows", self.taskRows);
    visit("task_panels", self.taskPanels);
    visit("rows_outermost", self.rowsOutermost);
    visit("block_tasks", self.blockTasks);
    visit("strip_tiles", self.stripTiles);
    visit("task_strips", self.taskStrips);
    visit("block_length", self.blockLength);
    visit("prefetch_bytes", self.prefetchBytes);
    visit("spreads_prefetch", self.spreadsPrefetch);
    visit("prefetch_streams", self.prefetchStreams);
    visit("prefetch_result", self.prefetchResult);
    visit("prefetch_tiles", self.prefetchTiles);
    visit("instruction", self.instruction);
    visit("run_steps", self.runSteps);
    visit("stays_rolled", self.staysRolled);
    visit("widens_weights", self.widensWeights);
    visit("weight_bits", self.weightBits);
    visit("scale_block", self.scaleBlock);
    visit("has_whole_zero_points", self.hasWholeZeroPoints);
    visit("codebook_instruction", self.codebookInstruction);
    visit("few_rows_panels", self.fewRowsPanels);
    visit("few_rows_groups", self.fewRowsGroups);
    visit("digits_instruction", self.digitsInstruction);
  }
};

/// A dot of narrow integers on a CPU with no vectors of floats. Its left operand may list a
/// convolution's windows, and is copied to the stack a few rows at a time.
struct Im2colSchedule {
  static constexpr llvm::StringLiteral name = "cpu.im2col";

  /// The depth consists of lines, which may be contiguous in memory, and these of taps, each of
  /// which is padding or not as a whole.
  int64_t lineLength = 1;
  int64_t tapLength = 1;
  /// If not 0, only this many lines are copied at once.
  int64_t chunkLines = 0;
  /// The scalar sums that stay in registers, and how many steps their loop takes at once.
  int64_t tileRows = 1;
  int64_t tileColumns = 1;
  int64_t unroll = 1;
  /// The sums that wait on the stack for the epilogue.
  int64_t blockRows = 1;
  int64_t blockColumns = 1;
  /// A part is one copy of the rows times this many blocks of columns.
  int64_t partBlocks = 1;
  int64_t taskParts = 1;
  int64_t copyBytes = 1;
  int64_t epilogueLanes = 1;
  /// If not empty, the matrix instruction for which the weights are laid out.
  std::string instruction;

  /// How many neighbours along the depth make one step.
  int64_t getGroup() const;
  StringRef findFault() const;
  bool operator==(const Im2colSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("line_length", self.lineLength);
    visit("tap_length", self.tapLength);
    visit("chunk_lines", self.chunkLines);
    visit("tile_rows", self.tileRows);
    visit("tile_columns", self.tileColumns);
    visit("unroll", self.unroll);
    visit("block_rows", self.blockRows);
    visit("block_columns", self.blockColumns);
    visit("part_blocks", self.partBlocks);
    visit("task_parts", self.taskParts);
    visit("copy_bytes", self.copyBytes);
    visit("epilogue_lanes", self.epilogueLanes);
    visit("instruction", self.instruction);
  }
};

/// A 3x3 convolution of small integers, by Winograd's algorithm. A *square* is 4x4 of its results.
struct IntegerWinogradSchedule {
  static constexpr llvm::StringLiteral name = "cpu.integer_winograd";
  static constexpr int64_t squareSide = 4;
  /// Of the pixels that a square reads, and of the products that it takes.
  static constexpr int64_t pointsSide = 6;

  int64_t lanes = 1;
  /// The register tile of the products. Its rows are squares.
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  /// An item of work is `itemTiles` tiles of squares by `itemPanels` panels.
  int64_t itemTiles = 1;
  int64_t itemPanels = 1;
  int64_t maxTasks = 1;
  /// How many channels of the input are transformed at once.
  int64_t inputLanes = 2;
  /// How many channels are summed before the last transform, whose sums must not overflow.
  int64_t blockLength = 2;
  /// For pairs of 16 bits. If it is empty, the convolution is direct.
  std::string instruction;

  StringRef findFault() const;
  bool operator==(const IntegerWinogradSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_rows", self.tileRows);
    visit("tile_vectors", self.tileVectors);
    visit("item_tiles", self.itemTiles);
    visit("item_panels", self.itemPanels);
    visit("max_tasks", self.maxTasks);
    visit("input_lanes", self.inputLanes);
    visit("block_length", self.blockLength);
    visit("instruction", self.instruction);
  }
};

/// A depthwise convolution. A tile is neighbouring pixels of one vector of channels.
struct DepthwiseSchedule {
  static constexpr llvm::StringLiteral name = "cpu.depthwise";

  int64_t lanes = 1;
  int64_t tilePixels = 1;
  /// The work goes down the image in columns, so that L1 holds the lines that overlap. A column is
  /// at most `stripTiles` wide, `blockVectors` deep and `blockLines` high. 0 stands for all.
  int64_t stripTiles = 0;
  int64_t blockVectors = 0;
  int64_t blockLines = 1;
  /// Of columns.
  int64_t taskLines = 1;
  /// Whether a tile prefetches what a later one will read and write.
  bool prefetches = false;
  /// If not empty, the matrix instruction for whose groups of taps the weights are laid out. A
  /// vector may span several of its registers.
  std::string instruction;

  TileShape getTile() const { return {lanes, tilePixels, 1}; }
  StringRef findFault() const;
  bool operator==(const DepthwiseSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_pixels", self.tilePixels);
    visit("strip_tiles", self.stripTiles);
    visit("block_vectors", self.blockVectors);
    visit("block_lines", self.blockLines);
    visit("task_lines", self.taskLines);
    visit("prefetches", self.prefetches);
    visit("instruction", self.instruction);
  }
};

/// An attention. A tile is `tileRows` keys, or elements of a value, by `tileVectors` of queries.
struct AttentionSchedule {
  static constexpr llvm::StringLiteral name = "cpu.attention";

  int64_t lanes = 1;
  int64_t tileRows = 1;
  int64_t tileVectors = 1;
  int64_t blockKeys = 1;
  /// If not 0, this many queries that fill no panel go in a narrow one, of one vector.
  int64_t leastNarrowQueries = 0;
  /// A narrow panel, or a query that goes alone, counts as one.
  int64_t taskPanels = 1;

  int64_t getPanelWidth() const { return lanes * tileVectors; }
  /// How many whole panels, narrow ones and single queries there are.
  std::array<Expr, 3> divide(const Expr &queries) const;
  StringRef findFault() const;
  bool operator==(const AttentionSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("tile_rows", self.tileRows);
    visit("tile_vectors", self.tileVectors);
    visit("block_keys", self.blockKeys);
    visit("least_narrow_queries", self.leastNarrowQueries);
    visit("task_panels", self.taskPanels);
  }
};

/// Either of Winograd's transforms.
struct WinogradSchedule {
  static constexpr llvm::StringLiteral name = "cpu.winograd";

  int64_t lanes = 1;
  /// Of the image's Winograd tiles.
  int64_t taskTiles = 1;
  /// If not 0, the first transform gathers this many vectors of each point on the stack, and stores
  /// them together. The points of a square may all fall into one set of the cache.
  int64_t gatheredVectors = 0;
  /// If not 0, a square prefetches the pixels of the one that is this many further on.
  int64_t prefetchSquares = 0;

  StringRef findFault() const;
  bool operator==(const WinogradSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("task_tiles", self.taskTiles);
    visit("gathered_vectors", self.gatheredVectors);
    visit("prefetch_squares", self.prefetchSquares);
  }
};

/// Stages that run band by band. `fuse-bands` puts it on the last one. The tasks get equal shares
/// of the *items*: the lines of the strips of a chain of layers, or the tiles of Winograd's
/// product.
struct BandSchedule {
  static constexpr llvm::StringLiteral name = "cpu.bands";

  /// The most tiles in a strip of the last layer, or in a band of Winograd's product.
  int64_t bandTiles = 2;
  /// There are as many tasks as have this many items, up to `maxTasks`. From `taskMultiple` on,
  /// their number is rounded down to a multiple of it.
  int64_t taskItems = 1;
  int64_t taskMultiple = 1;
  int64_t maxTasks = 1;

  Expr countTasks(const Expr &items) const;
  bool operator==(const BandSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("band_tiles", self.bandTiles);
    visit("task_items", self.taskItems);
    visit("task_multiple", self.taskMultiple);
    visit("max_tasks", self.maxTasks);
  }
};

// The pass `schedule-kernels` chooses the others, because they depend on the strides of buffers.

/// Maps and reductions. It belongs to the kernel, whose ops share one nest of loops.
struct LoopSchedule {
  static constexpr llvm::StringLiteral name = "cpu.loops";

  /// The axes are those of the nest, after they have been split and joined.
  int64_t vectorAxis = 0;
  /// May span several registers, whose chains of instructions then overlap.
  int64_t width = 1;
  /// Of the masked vectors that cover what the whole ones leave of a line: its edges.
  int64_t edgeWidth = 1;
  /// If `packedRows` is not 0, a vector holds all of this short axis, for that many positions along
  /// the vector axis.
  int64_t packedAxis = 0;
  int64_t packedRows = 0;

  /// A block is up to `blockLines` lines that are neighbours along this axis. If the vector axis is
  /// kept and `pieceLength` is not 0, it is only a piece of those lines.
  int64_t blockAxis = 0;
  int64_t blockLines = 1;
  int64_t pieceLength = 0;
  /// A block takes only as many lines as fit in `blockPoints`, but at least `leastLines`.
  int64_t blockPoints = 1;
  int64_t leastLines = 1;

  /// Whether whole vectors cover only the interior of a line, where no guard fails and no index
  /// wraps around.
  bool peelsBorders = false;
  /// Whether all vectors are treated as edges. The lines of a block then share their indices.
  bool goesByColumns = false;
  /// If not empty, the instruction that picks an edge's lanes from a few vectors, if they lie
  /// there.
  std::string permute;
  /// Whether an edge's store tests if it needs its mask.
  bool avoidsMaskedStores = false;
  /// If not 0, loads that are contiguous along the block's axis are transposed in such squares.
  int64_t squareSide = 0;
  /// If not 0, a block that turns out no wider than this, either way, takes a smaller
  /// transposition.
  int64_t narrowSide = 0;
  /// Whether lines that turn out to be one element long take a loop of scalars.
  bool expectsUnitLines = false;

  /// Rows of up to this many points are reduced `edgeWidth` at a time, whose lanes are then
  /// combined together.
  int64_t shortRowPoints = 0;
  /// The innermost reduced axes are unrolled, up to this many steps in all. So are a map's edges.
  int64_t unrolledSteps = 1;
  /// If not 0, how far ahead masked vectors prefetch. AMD's own prefetchers do not follow those.
  int64_t prefetchBytes = 0;

  /// The number of tasks follows the sizes. From `splitPoints` on, it is the least multiple of
  /// `taskMultiple` that leaves each at most `taskPoints`.
  int64_t splitPoints = 1;
  int64_t taskMultiple = 1;
  int64_t taskPoints = 1;
  /// Whether it goes an element at a time instead, if a small loop inlines it.
  bool inlinesAsScalars = false;

  StringRef findFault() const;
  bool operator==(const LoopSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("vector_axis", self.vectorAxis);
    visit("width", self.width);
    visit("edge_width", self.edgeWidth);
    visit("packed_axis", self.packedAxis);
    visit("packed_rows", self.packedRows);
    visit("block_axis", self.blockAxis);
    visit("block_lines", self.blockLines);
    visit("piece_length", self.pieceLength);
    visit("block_points", self.blockPoints);
    visit("least_lines", self.leastLines);
    visit("peels_borders", self.peelsBorders);
    visit("goes_by_columns", self.goesByColumns);
    visit("permute", self.permute);
    visit("avoids_masked_stores", self.avoidsMaskedStores);
    visit("square_side", self.squareSide);
    visit("narrow_side", self.narrowSide);
    visit("expects_unit_lines", self.expectsUnitLines);
    visit("short_row_points", self.shortRowPoints);
    visit("unrolled_steps", self.unrolledSteps);
    visit("prefetch_bytes", self.prefetchBytes);
    visit("split_points", self.splitPoints);
    visit("task_multiple", self.taskMultiple);
    visit("task_points", self.taskPoints);
    visit("inlines_as_scalars", self.inlinesAsScalars);
  }
};

struct ScanSchedule {
  static constexpr llvm::StringLiteral name = "cpu.scan";

  /// A vector holds `width` lines that are neighbours along this axis. For a sum of integers, it
  /// may be the scan's own axis.
  int64_t vectorAxis = 0;
  int64_t width = 1;
  /// This many vectors of lines take each step together.
  int64_t stripVectors = 1;
  /// A task takes as many strips as have this many steps together.
  int64_t taskSteps = 1;

  StringRef findFault() const { return findLanesFault(width); }
  bool operator==(const ScanSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("vector_axis", self.vectorAxis);
    visit("width", self.width);
    visit("strip_vectors", self.stripVectors);
    visit("task_steps", self.taskSteps);
  }
};

/// The number of tasks follows the sizes: as many as have `taskWork` instructions each.
struct ScatterSchedule {
  static constexpr llvm::StringLiteral name = "cpu.scatter";

  int64_t lanes = 1;
  /// How many indices are tested at once.
  int64_t indexLanes = 1;
  int64_t taskWork = 1;
  int64_t maxTasks = 1;

  StringRef findFault() const {
    return llvm::isPowerOf2_64(lanes) ? findTestedLanesFault(indexLanes) : findLanesFault(lanes);
  }
  bool operator==(const ScatterSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("index_lanes", self.indexLanes);
    visit("task_work", self.taskWork);
    visit("max_tasks", self.maxTasks);
  }
};

struct SortSchedule {
  static constexpr llvm::StringLiteral name = "cpu.sort";

  /// How many elements are tested, or sorted in registers, at once.
  int64_t width = 1;
  /// A range that is still longer after this many partitions is sorted as a heap.
  int64_t maxDepth = 0;
  /// A task takes as many rows as have this many inputs together.
  int64_t taskInputs = 1;

  StringRef findFault() const { return findTestedLanesFault(width); }
  bool operator==(const SortSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("width", self.width);
    visit("max_depth", self.maxDepth);
    visit("task_inputs", self.taskInputs);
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

/// A *walk* is one row's way through one tree. Walks advance in *rounds* of a few steps, after each
/// of which those that have reached a leaf drop out.
struct ForestSchedule {
  static constexpr llvm::StringLiteral name = "cpu.forest";

  /// For rows that go one by one, or for a block of them.
  struct Rounds {
    int64_t walks = 1;       ///< How many are under way at a time.
    int64_t interleaved = 1; ///< How many of those take their steps together.
    int64_t firstSteps = 0;
    int64_t laterSteps = 1;

    bool operator==(const Rounds &) const = default;
  };

  /// Without rounds, each walk runs to its end, and the kernel needs no memory.
  bool usesRounds = false;
  Rounds ofRow;
  Rounds ofBlock;
  /// Whether a round ends by prefetching the next node.
  bool prefetches = false;
  /// Whether a row's keys are all computed first. Otherwise each step computes the one it needs.
  bool stagesKeys = false;
  int64_t lanes = 1;
  /// The most rows in a block. With 1, there are no blocks.
  int64_t blockRows = 1;
  /// A crown is tested on this many vectors of rows at a time.
  int64_t tileVectors = 1;
  /// With fewer rows in all, they go one by one.
  int64_t leastBlockRows = 1;
  /// If there are blocks, a task has a multiple of this many rows.
  int64_t taskRows = 1;
  /// The mode "leaves" deals out trees, and not rows.
  int64_t taskTrees = 1;
  int64_t rowWork = 1;
  int64_t taskWork = 1;
  int64_t maxTasks = 1;

  StringRef findFault() const {
    if (!llvm::isPowerOf2_64(blockRows) ||
        (blockRows > 1 && (blockRows % (lanes * tileVectors) || ofBlock.walks % blockRows)))
      return "block_rows must be a power of two that whole tiles fill, and divide block_walks";
    return findLanesFault(lanes);
  }
  bool operator==(const ForestSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("rounds", self.usesRounds);
    visit("row_walks", self.ofRow.walks);
    visit("row_interleaved", self.ofRow.interleaved);
    visit("row_first_steps", self.ofRow.firstSteps);
    visit("row_later_steps", self.ofRow.laterSteps);
    visit("block_walks", self.ofBlock.walks);
    visit("block_interleaved", self.ofBlock.interleaved);
    visit("block_first_steps", self.ofBlock.firstSteps);
    visit("block_later_steps", self.ofBlock.laterSteps);
    visit("prefetch", self.prefetches);
    visit("stage_keys", self.stagesKeys);
    visit("lanes", self.lanes);
    visit("block_rows", self.blockRows);
    visit("tile_vectors", self.tileVectors);
    visit("least_block_rows", self.leastBlockRows);
    visit("task_rows", self.taskRows);
    visit("task_trees", self.taskTrees);
    visit("row_work", self.rowWork);
    visit("task_work", self.taskWork);
    visit("max_tasks", self.maxTasks);
  }
};

/// A read or the update of a sliding window.
struct WindowSchedule {
  static constexpr llvm::StringLiteral name = "cpu.window";

  int64_t lanes = 1;
  /// A task takes this many positions of the outermost axis. With 0, there is one task.
  int64_t taskLines = 0;

  StringRef findFault() const { return findLanesFault(lanes); }
  bool operator==(const WindowSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("task_lines", self.taskLines);
  }
};

/// Each lane transforms a line of its own. An *item* is `blockVectors` vectors of neighbouring
/// lines.
struct FourierSchedule {
  static constexpr llvm::StringLiteral name = "cpu.fourier";

  /// How the elements come from the operands, or go to the results.
  struct Side {
    /// Whether a loop of its own copies them. Otherwise the butterflies load or store them.
    bool isStaged = false;
    /// Whether that loop's vectors lie along the lines, and are transposed.
    bool isTransposed = false;

    bool operator==(const Side &) const = default;
  };

  int64_t lanes = 1;
  /// Along which the lanes lie. If it is the op's own axis, there is only one.
  int64_t laneAxis = 0;
  int64_t blockVectors = 1;
  /// No butterfly is larger, unless its size is a prime.
  int64_t maxRadix = 2;
  Side input;
  Side output;
  /// Whether an item's lines lie in the worker's scratch, and not on its stack.
  bool usesScratch = false;
  int64_t taskItems = 1;
  int64_t maxTasks = 1;

  StringRef findFault() const { return findLanesFault(lanes); }
  bool operator==(const FourierSchedule &) const = default;
  static void forEachField(auto &self, auto visit) {
    visit("lanes", self.lanes);
    visit("lane_axis", self.laneAxis);
    visit("block_vectors", self.blockVectors);
    visit("max_radix", self.maxRadix);
    visit("stage_input", self.input.isStaged);
    visit("transpose_input", self.input.isTransposed);
    visit("stage_output", self.output.isStaged);
    visit("transpose_output", self.output.isTransposed);
    visit("scratch", self.usesScratch);
    visit("task_items", self.taskItems);
    visit("max_tasks", self.maxTasks);
  }
};

class CpuDialect
    : public ScheduleDialect<TileSchedule, DepthwiseSchedule, AttentionSchedule, WinogradSchedule,
                             BandSchedule, LoopSchedule, ScanSchedule, ScatterSchedule,
                             SortSchedule, LookupSchedule, IntegerWinogradSchedule, Im2colSchedule,
                             WindowSchedule, ForestSchedule, FourierSchedule> {
public:
  explicit CpuDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "cpu"; }
};

} // namespace tencast::cpu
