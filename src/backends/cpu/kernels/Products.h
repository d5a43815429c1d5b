// What the emitters of contractions share: the operands, and the epilogue on a tile of sums.
#pragma once

#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/kernels/OuterProducts.h"
#include "codegen/LongSums.h"
#include "graph/Contraction.h"

namespace tencast::cpu {

/// Rows of accumulators. Row `r` is row `firstRow + r` of all the contraction's rows, flattened.
struct Tile {
  Exprs batch;
  Expr firstRow;
  /// If not empty, the position of the first row, and the others follow it along the last axis.
  Exprs firstPosition;
  int64_t rows = 1;
  Expr firstColumn;
  SmallVector<Lanes, 4> vectors;
  /// Whether its last rows may lie past the end. Those repeat the last one that does not.
  bool mayOverhang = false;
};

// The two halves of an instruction that may saturate.

/// The sums of pairs of products, in 16 bits. The operands are any vectors of the right size.
Value multiplyPairs(Emitter &e, const MatrixInstruction &instruction, Value lhs, Value rhs);
/// `factor` times the sums of pairs of those, in 32 bits.
Value widenPairs(Emitter &e, const MatrixInstruction &instruction, Value pairs, int16_t factor = 1);

class Products {
protected:
  Products(Emitter &e, const Kernel &kernel, Operation *contraction, TileShape largest);

  /// The point of the contraction's box at a row and a vector of the tile. `summed` holds the taps
  /// and the depth, or nothing where they do not matter.
  Formula::Point getPoint(const Tile &tile, const Expr &row, size_t vector,
                          ArrayRef<Expr> summed = {}) const;
  /// The matrix instruction of that name, unless a skipped rewrite has left an operand unfit for
  /// it.
  const MatrixInstruction *findInstruction(StringRef name) const;
  /// The left operand at a row of the tile, as a scalar.
  Value loadLhs(const Tile &tile, const Expr &row, ArrayRef<Expr> summed);
  /// Calls `body` for the `index`th run of `width` columns, with the vectors that exist there.
  void forColumns(const Exprs &batch, const Expr &index, int64_t width,
                  llvm::function_ref<void(const Tile &)> body);
  /// A zero for each accumulator, row by row.
  Values getZeroSums(const Tile &tile);
  /// The same, but integers start from the terms that the epilogue would first add to each column.
  Values getBiases(const Tile &tile);
  /// The tile's sums over a box, piece by piece as `LongSums::add` cuts it. Integers do not round,
  /// and go in one piece.
  Values addPieces(const Tile &tile, ArrayRef<Expr> extents, int64_t step,
                   codegen::LongSums::Piece piece);
  /// Applies the kernel's last map, if it has one, and stores the result. The sums `areBiased` if
  /// they started from `getBiases`.
  void emitEpilogue(const Tile &tile, ValueRange sums, bool areBiased = false);

  Emitter &e;
  const Kernel &kernel;
  graph::Contraction shape;
  TileShape largest; ///< Tiles at the edges are smaller.
  Type element;
  Formula formula;
  Formula::Id lhs;
  Formula::Id rhs;
  Formula::Epilogue epilogue;
  /// Where results are narrow, the epilogue joins a row's vectors up to this many lanes.
  int64_t joinedLanes = 1;
  /// Whether the sum leaves the epilogue a register for each of the tile's rows and vectors.
  bool hasSpareRegisters = false;

private:
  /// Whether the operand's stored numbers mean what they would as elements of that type.
  bool isWidenedAs(Formula::Id id, ElementType type) const;
  bool isPerColumn(Formula::Id id) const;
  /// The last of the epilogue's first steps that only add integers of each column, or its input.
  Formula::Id findBiased() const;
  /// The tile with the vectors that its epilogue takes.
  Tile joinVectors(const Tile &tile);
  /// For each vector, the epilogue's arithmetic that is the same in all rows, and maybe its loads.
  SmallVector<Formula::Emitted, 4> evaluatePerColumn(const Tile &tile, bool withLoads);

  codegen::LongSums longSums;
  std::optional<Buffer> storedTile;
};

} // namespace tencast::cpu
