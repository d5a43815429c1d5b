// Products with weights that are stored as codes: `(code - zero) * scale`, in blocks along the
// depth.
#pragma once

#include "codegen/Products.h"

namespace tencast::codegen {

/// Many rows share a block of decoded weights. A few go through the codes themselves, since their
/// time is that of reading and decoding.
class CodeProducts : protected Products {
protected:
  CodeProducts(Emitter &e, const Kernel &kernel, Operation *contraction);

  /// Stores `count` steps of the tile's weights from `start` on, as [step, column in panel].
  void decode(const Tile &tile, const Expr &start, const Expr &count, const Buffer &target);
  /// The whole of a task, for fewer rows than fill a tile. Returns how many tasks that takes.
  Expr emitFewRows();

  /// Whether the weights are as `schedule` stores codes. The functions need that.
  bool hasCodes = false;

private:
  struct Terms {
    Formula::Id code = 0; ///< As a float.
    Formula::Id scale = 0;
    std::optional<Formula::Id> zero;
    Formula::Id word = 0; ///< That holds the code.
    int64_t bits = 0;
    bool isZeroWhole = false;
  };

  std::optional<Terms> findTerms() const;
  bool isUniform(Formula::Id id, int64_t span) const;
  Exprs getSummed(const Expr &step) const;
  /// The sums for one row.
  Values addRow(const Tile &tile, const Buffer &inputs);
  /// Stores a block of the row, as floats side by side.
  void prepareInputs(const Tile &tile, const Expr &start, const Expr &runs, const Buffer &inputs);
  Values addBlock(const Tile &tile, const Expr &start, const Expr &runs, const Buffer &inputs,
                  ValueRange totals);
  /// The `index`th of a run less `zero`, which may be null, as floats. `word` is kept from one to
  /// the next.
  Value loadCodes(Formula::Point point, int64_t index, Value zero, Value &word);

  Terms terms;
};

} // namespace tencast::codegen
