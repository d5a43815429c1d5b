// The loops within a register tile: over the taps and the depth of one block of its sum.
#pragma once

#include "backends/cpu/kernels/QuantizedWeights.h"

namespace tencast::cpu {

/// The part of the sum that one pass over the tiles covers.
struct SumBlock {
  Exprs starts; ///< For each summed axis.
  Exprs extents;
  Expr index = 0;
  Expr count = 1;
};

/// A tile's share of the next block of weights, which it prefetches.
struct Lookahead {
  Value weights; ///< Where that starts, or null.
  Expr bytes;    ///< For each point of the sum.
};

class TileSums : protected QuantizedProducts {
protected:
  TileSums(Emitter &e, const Kernel &kernel, Operation *contraction);

  /// The tile's sums over the block, row by row. Only those of integers may start from anything
  /// but zeros.
  Values addBlock(const Tile &tile, const SumBlock &block, const Lookahead &next,
                  ValueRange initial);
  /// Stores the block's weights as whole tiles multiply them, if those `areComing`, and unless it
  /// has more than `room` steps.
  void widenWeights(const Tile &tile, const SumBlock &block, int64_t room,
                    const Condition &areComing);

  std::optional<Buffer> decoded; ///< The block of weights that the tiles are at.

private:
  /// A tile at one tap of a block.
  struct Tap {
    const Tile &tile;
    const SumBlock &block;
    const Lookahead &next;
    /// The position in the whole sum, at the start of the block's depth.
    Exprs summed;
    /// The same, counted from the start of the block.
    Expr firstStep;
    /// Each row's channels from there on, unless the formula loads them.
    SmallVector<Buffer> rows;
  };

  /// How many neighbours along the depth one step takes.
  int64_t getGroup() const { return instruction ? instruction->depth : 1; }
  /// The loops over the taps of a box of the block.
  Values forEachTap(const Tile &tile, const SumBlock &block, const Lookahead &next,
                    const Exprs &starts, const Exprs &counts, ValueRange initial,
                    llvm::function_ref<Values(const Tap &, ValueRange)> body);
  /// The loop over `count` of the block's depth, from `first` on.
  Values addDepth(const Tap &tap, const Expr &first, const Expr &count, ValueRange initial);
  void addRun(const Tap &tap, const Expr &k, int64_t steps, Values &sums);
  void prefetchRun(const Tap &tap, const Expr &k, int64_t steps);
  /// The sums over a box of the block, with an instruction that adds in float16.
  Values addHalves(const Tile &tile, const SumBlock &block, const Lookahead &next,
                   const Exprs &starts, const Exprs &counts);
  /// Sums the box again in float32, for those of `halfTotals` that are not finite.
  void repairOverflow(const Tile &tile, const Exprs &starts, const Exprs &counts);

  Value loadWeights(Formula::Point point);
  SmallVector<Buffer> getGuardedRows(const Tile &tile, ArrayRef<Expr> summed);
  /// In a copy of a block of weights. `step` counts from the start of the block.
  Expr locateCopy(const Expr &step, size_t vector) const;

  const MatrixInstruction *instruction; ///< Or null.
  std::optional<Buffer> widened;        ///< As `decoded`, but only for whole tiles.
  std::optional<Buffer> halfTotals;     ///< The tile's sums in float32, row by row.
};

} // namespace tencast::cpu
