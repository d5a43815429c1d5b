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

  /// Whether the weights are as `schedule` stores codes. The rest needs that.
  bool hasCodes() const { return terms.has_value(); }
  /// Stores `count` steps of the tile's weights from `start` on, as [step, column in panel].
  void decode(const Tile &tile, const Expr &start, const Expr &count, const Buffer &target);
  /// The whole of a task, for fewer rows than fill a tile. Returns how many tasks that takes.
  Expr emitFewRows();

private:
  struct Terms {
    Formula::Id code; ///< As a float.
    Formula::Id scale;
    std::optional<Formula::Id> zero;
    std::optional<Formula::Id> word; ///< That holds the code, if that has 4 bits.
  };

  std::optional<Terms> findTerms() const;
  bool isUniform(Formula::Id id, int64_t span) const;
  Exprs getSummed(const Expr &step) const;
  Values addBlock(const Tile &tile, const Terms &parts, const Expr &start, ValueRange totals);
  Values addRun(const Tile &tile, const Terms &parts, const Expr &start, Values sums);

  std::optional<Terms> terms;
};

} // namespace tencast::codegen
