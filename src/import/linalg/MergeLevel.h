// One level of divide and conquer: n places in blocks, and the work on each two places of a block.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::linalg {

using namespace importer;

/// A place, and another of its block. Both read from *lists*, which are `[batch, n, 1]`.
class PlacePair {
public:
  /// Where a guard is negative, the other place is past the end, and reads as zero.
  PlacePair(Point &at, Expr place, Expr otherPlace, Expr start, Exprs guards = {})
      : at(at), place(std::move(place)), otherPlace(std::move(otherPlace)), start(std::move(start)),
        guards(std::move(guards)) {}

  Scalar own(const Tensor &list) const { return at.read(list, {at[0], place, 0}); }
  Scalar other(const Tensor &list) const { return at.read(list, {at[0], otherPlace, 0}, guards); }

  Scalar hasOther() const { return at.within(guards); }
  Scalar isOtherEarlier() const { return at.within(place - otherPlace - 1); }
  Scalar isSame() const { return isOtherAt(place - start); }
  /// `offset` counts from the start of the block.
  Scalar isOtherAt(const Expr &offset) const {
    return at.within({otherPlace - start - offset, start + offset - otherPlace});
  }

private:
  Point &at;
  Expr place;
  Expr otherPlace;
  Expr start;
  Exprs guards;
};

/// Each block has two halves, which the level merges. The last block may be short, and even lack
/// its second half.
struct MergeLevel {
  /// The levels count from 0, whose halves have one place.
  MergeLevel(TensorBuilder &e, const Expr &batch, const Expr &n, const Expr &number);
  /// How many it takes until one block is left.
  static Expr count(TensorBuilder &e, const Expr &n);

  Tensor mapPlaces(llvm::function_ref<Scalar(Point &)> compute) const {
    return e.map({batch, n, 1}, compute);
  }

  using Terms = SmallVector<Scalar, 4>;
  /// For each place, combines the terms of all its pairs, in one pass. A pair that has no other
  /// place must give terms that change nothing.
  Tensors reducePairs(ArrayRef<Reduction> reductions,
                      llvm::function_ref<Terms(const PlacePair &)> compute) const;

  TensorBuilder &e;
  Expr batch;
  Expr n;
  Expr half; ///< A power of two below `n`.
};

} // namespace tencast::linalg
