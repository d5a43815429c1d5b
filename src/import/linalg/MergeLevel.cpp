// The sizes of a level are computed dimensions, so that one loop body serves all levels.
#include "import/linalg/MergeLevel.h"

#include "import/Bits.h"

namespace tencast::linalg {

MergeLevel::MergeLevel(TensorBuilder &e, const Expr &batch, const Expr &n, const Expr &number)
    : e(e), batch(batch), n(n) {
  // A computed dimension may be zero, and a divisor may not.
  Tensor rest = e.map({}, [&](Point &at) { return (at.index(1) << at.index(number)) - 1; });
  half = e.defineSize(rest, "half", maximum(n - 2, 0)) + 1;
}

Expr MergeLevel::count(TensorBuilder &e, const Expr &n) {
  int64_t most = llvm::Log2_64_Ceil(n.getRange().max);
  if (n.isConstant())
    return most;
  Tensor areNeeded = e.map(Expr(most), [&](Point &at) {
    return ((at.index(1) << at.index(at[0])) < at.index(n)).to(ElementType::Int64);
  });
  return e.defineSize(e.reduce(areNeeded, 0, Reduction::Sum), "levels", most);
}

static Scalar combineBy(Reduction reduction, const Scalar &a, const Scalar &b) {
  if (reduction == Reduction::Sum || reduction == Reduction::Product)
    return reduction == Reduction::Sum ? a + b : a * b;
  return reduction == Reduction::Max ? max(a, b) : min(a, b);
}

Tensors MergeLevel::reducePairs(ArrayRef<Reduction> reductions,
                                llvm::function_ref<Terms(const PlacePair &)> compute) const {
  Values inputs;
  SmallVector<mlir::Attribute> identities;
  ElementType type{};
  for (auto [index, reduction] : llvm::enumerate(reductions)) {
    Tensor terms = e.map({batch, n, minimum(2 * half, n)}, [&](Point &at) {
      Expr start = floorDiv(at[1], 2 * half) * 2 * half;
      Expr other = start + at[2];
      return compute(PlacePair(at, at[1], other, start, {n - 1 - other}))[index];
    });
    type = terms.type;
    inputs.push_back(terms.value);
    identities.push_back(e.getIdentity(reduction, type, type));
  }
  auto combine = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Values totals;
    for (auto [reduction, left, right] : llvm::zip_equal(reductions, lhs, rhs))
      totals.push_back(combineBy(reduction, {body, left, type}, {body, right, type}).getValue());
    return totals;
  };
  return llvm::map_to_vector<4>(e.getBuilder().reduce(inputs, 2, identities, combine),
                                [&](Value total) { return Tensor{total, type}; });
}

} // namespace tencast::linalg
