// Cuts a long sum into pieces, and adds those up in a tree. Added one after another, its later
// terms would be lost to rounding: in float32, ones stop counting at 2^24.
#pragma once

#include "codegen/Kernel.h"

namespace tencast::codegen {

/// The tree depends on the extents alone, so the bits do not depend on threads.
class LongSums {
public:
  /// No partial sum takes more additions than this. That many equal terms are off by about 1e-5.
  static constexpr int64_t maxSteps = 1024;

  /// Sums the box of `counts` from `starts` on, beginning with the identities.
  using Piece = llvm::function_ref<Values(const Exprs &starts, const Exprs &counts)>;
  using Combine = llvm::function_ref<Values(ValueRange earlier, ValueRange later)>;

  LongSums(Emitter &e, const Kernel &kernel) : e(e), kernel(kernel) {}

  /// Covers a box with pieces. One addition takes `step` points along its last axis, where each
  /// piece but the last has an even number of steps. `identities` are vectors, and `combine` is by
  /// default the addition of floats.
  Values add(ArrayRef<Expr> extents, int64_t step, ValueRange identities, Piece piece,
             Combine combine = nullptr);

  /// The sums of floats, vector by vector.
  static Values addEach(Emitter &e, ValueRange lhs, ValueRange rhs);

private:
  struct Sum;
  using Term = llvm::function_ref<Values(const Expr &index)>;

  Values addAlong(const Sum &sum, size_t axis, Exprs starts, Exprs counts);
  Values addTerms(const Sum &sum, const Expr &count, Term term);
  /// A place on the stack for each of the vectors. All sums share those of one depth in the tree.
  SmallVector<Buffer> getPlaces(ValueRange vectors);

  Emitter &e;
  const Kernel &kernel;
  size_t depth = 0;
  SmallVector<Buffer, 2> stack; ///< Bytes, for each depth.
};

} // namespace tencast::codegen
