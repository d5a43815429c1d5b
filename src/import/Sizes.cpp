// Keeps the size of a tensor from overflowing, even if the tensor is never stored.
#include "import/TensorBuilder.h"

namespace tencast::importer {
namespace {

/// A few terms of this size still add up within 64 bits.
constexpr int64_t maxTerm = int64_t(1) << 56;
/// A product that never passes this, as that of two dimensions, needs no care.
constexpr int64_t maxSafeProduct = int64_t(1) << 62;

/// Adds conditions that hold if the product of the factors is at most `limit`, with those that are
/// below 1 taken as 1. Each can be computed without overflow, once those before it hold.
void boundProduct(ArrayRef<Expr> factors, int64_t limit, Exprs &conditions) {
  for (const Expr &factor : factors)
    limit /= std::max<int64_t>(factor.asConstant().value_or(1), 1);
  Expr earlier = 1;
  for (const Expr &factor : factors) {
    if (factor.isConstant())
      continue;
    Expr extended = earlier * maximum(factor, 1);
    if (extended.getRange().max > limit)
      conditions.push_back(extended.getRange().max <= maxSafeProduct
                               ? limit - extended
                               : floorDiv(limit, maximum(earlier, 1)) - factor);
    earlier = extended;
  }
}

/// The same for each product in an expression that might overflow, from the inside out.
void boundTerms(const Expr &expr, Exprs &conditions) {
  for (const Term &term : expr.getTerms()) {
    Exprs factors{term.coefficient < 0 ? -Expr(term.coefficient) : term.coefficient};
    for (const AtomRef &atom : term.factors) {
      if (!atom->isVariable()) {
        boundTerms(atom->lhs, conditions);
        boundTerms(atom->rhs, conditions);
      }
      factors.push_back(Expr::fromAtom(atom));
    }
    if (product(factors).getRange().max > maxSafeProduct)
      boundProduct(factors, maxTerm, conditions);
  }
}

} // namespace

Error TensorBuilder::checkSize(const Tensor &result, ArrayRef<Tensor> operands) {
  TENCAST_CHECK(checkShape(result.getShape()));
  Exprs conditions;
  for (const Expr &extent : result.getShape())
    if (llvm::none_of(operands, [&](const Tensor &x) {
          return x && llvm::is_contained(x.getShape(), extent);
        }))
      boundTerms(extent, conditions);
  Expr count = result.getElementCount();
  if (llvm::none_of(operands, [&](const Tensor &x) { return x && x.getElementCount() == count; }))
    boundProduct(result.getShape(), maxElementCount, conditions);
  if (!conditions.empty())
    builder.require(conditions, subject + ": the shape " + describe(result.getShape()) +
                                    " is past the limit of 2^48 elements");
  return Error::success();
}

} // namespace tencast::importer
