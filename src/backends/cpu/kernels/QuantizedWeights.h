// Products with quantised weights, which are stored as QuantizedMarks.h describes.
#pragma once

#include "backends/cpu/kernels/Codebook.h"
#include "backends/cpu/kernels/Digits.h"
#include "backends/cpu/kernels/Products.h"
#include "backends/cpu/schedule/QuantizedMarks.h"

namespace tencast::cpu {

/// Many rows share a block of decoded weights. A few go through the codes themselves, since their
/// time is that of reading and decoding.
class QuantizedProducts : protected Products {
protected:
  QuantizedProducts(Emitter &e, const Kernel &kernel, Operation *contraction);

  /// Stores `count` steps of the tile's weights from `start` on, as [step, column in panel].
  void decode(const Tile &tile, const Expr &start, const Expr &count, const Buffer &target);
  /// The whole of a task, for fewer rows than fill a tile. Returns how many tasks that takes.
  Expr emitFewRows();

  /// For a step that reads `bytes` of the packed weights `id` from `point` on.
  void prefetchStreams(Formula::Id id, Formula::Point point, int64_t bytes);

  TileSchedule tiling;
  /// Whether the kernel itself decodes quantised weights. `decode` and `emitFewRows` need that.
  bool isQuantized = false;

private:
  struct Terms {
    Formula::Id word = 0; ///< That holds the code.
    Formula::Id scale = 0;
    std::optional<Formula::Id> zero;
  };

  /// An operand of the op that has the mark.
  std::optional<Formula::Id> findMarked(StringRef mark, size_t operand) const;
  Exprs getSummed(const Expr &step) const;
  /// The sums for one row.
  Values addRow(const Tile &tile, const Buffer &inputs);
  /// How much of the depth is summed before a scale is applied.
  int64_t getBlockLength() const;
  /// The row from `start` on.
  Value loadInputs(const Tile &tile, const Expr &start, const Lanes &lanes);
  void storeDigits(const Tile &tile);
  void prefetchScales(const Tile &tile, const Expr &start);
  /// `totals`, plus the sums of the block from `start` on, times its scales.
  Values scaleSums(const Tile &tile, const Expr &start, Values sums, ValueRange totals);
  Values addDigits(const Tile &tile, const Expr &block, ValueRange totals);
  /// The same in floats, which it first puts side by side in `inputs`.
  Values addBlock(const Tile &tile, const Expr &start, const Expr &runs, const Buffer &inputs,
                  ValueRange totals);
  /// The `index`th of a run less `zero`, which may be null, as floats, or else their entries in
  /// the codebook. `word` is kept from one to the next.
  Value loadCodes(Formula::Point point, int64_t index, Value zero, Value &word);

  Terms terms;
  std::optional<Codebook> codebook;
  std::optional<Digits> digits;
};

} // namespace tencast::cpu
