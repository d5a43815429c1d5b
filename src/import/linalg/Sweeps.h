// Loops that go down the diagonal of a matrix, a column or a block of columns at a time.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// Steps in blocks of one width. Zeros pad the matrix so that the last block is whole, since a
/// reflector of zeros changes nothing. No kernel then needs code for a remainder.
struct Blocking {
  /// If the steps are sure to be few, there is one block, and it has no padding.
  explicit Blocking(const Expr &steps);

  bool isBlocked() const { return count != 1; }
  /// What an extent is padded to.
  Expr roundUp(const Expr &extent) const {
    return isBlocked() ? ceilDiv(extent, width) * width : extent;
  }
  /// What the rows of `columns` are padded to, so that their loads and stores do not hinder each
  /// other.
  Expr padLength(const Matrices &columns) const;

  Expr count = 1;
  Expr width;
};

/// `getBlock`, with zeros past the ends of `a`.
Matrices getPaddedBlock(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column,
                        const Expr &rows, const Expr &columns);
/// All of `a` from `a[row, column]` on.
Matrices getTrailing(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column);
/// The first `count` of `[batch, rows, 1]`, as `[batch, count]`.
ComplexTensor getFirstScalars(TensorBuilder &e, const Matrices &column, const Expr &count);

/// `[batch, rows, count]`, from a function that computes all `count` numbers of a row together.
Matrices mapFields(TensorBuilder &e, ArrayRef<Expr> shape,
                   llvm::function_ref<SmallVector<Complex>(Point &)> compute);
/// Zero outside the matrix.
Complex readOrZero(Point &at, const Matrices &a, const Expr &row, const Expr &column);
/// Where `index` goes if `one` and `other` change places.
inline Scalar exchangeIndices(const Scalar &index, const Scalar &one, const Scalar &other) {
  return select(index == one, other, select(index == other, one, index));
}

/// What a step of a loop gives, and what the whole loop does.
struct Swept {
  ComplexTensors carried;
  /// Matrices, which the loop stacks on top of each other. Rows that shorten from step to step get
  /// zeros in front.
  ComplexTensors rows;
};

using SweepStep =
    llvm::function_ref<Expected<Swept>(const Expr &step, ArrayRef<ComplexTensor> carried)>;
/// `repeat`, which also gathers rows. `count` is not the constant 0.
Expected<Swept> sweep(TensorBuilder &e, const Expr &count, ArrayRef<ComplexTensor> initial,
                      SweepStep step);

/// `repeat`, for a step that gives one more tensor, of bools. It ends once all those are false.
Expected<ComplexTensors> repeatWhileAny(TensorBuilder &e, const Expr &limit,
                                        ArrayRef<ComplexTensor> initial, RepeatedStep step);

/// A carried matrix. Along an axis that shrinks, each step finishes with one more index.
struct Shrinking {
  Matrices matrix;
  bool losesRows = false;
  bool losesColumns = false;
};

using ShrinkingStep = llvm::function_ref<Expected<Swept>(const Expr &first, const Expr &step,
                                                         ArrayRef<ComplexTensor> carried)>;
/// A sweep whose steps see the axes that shrink only from `first` on, where their block starts.
/// `step` counts from there too.
Expected<Swept> sweepShrinking(TensorBuilder &e, const Blocking &blocks,
                               ArrayRef<Shrinking> initial, ShrinkingStep step);

} // namespace tencast::linalg
