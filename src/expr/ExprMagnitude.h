// Arithmetic on expressions wraps, which no simplification or proof may rely on.
#pragma once

#include "expr/Expr.h"

#include <cmath>

namespace tencast {

/// The largest magnitude among the constant and the coefficients.
inline double getLargestNumber(const Expr &expr) {
  double largest = std::abs(double(expr.getConstantTerm()));
  for (const Term &term : expr.getTerms())
    largest = std::max(largest, std::abs(double(term.coefficient)));
  return largest;
}

/// Whether the numbers in a product of the two, and in a sum of a few such, fit in 64 bits.
inline bool canMultiply(const Expr &lhs, const Expr &rhs) {
  return getLargestNumber(lhs) * getLargestNumber(rhs) <= 0x1p59;
}

} // namespace tencast
