// Comparisons of expressions, whose truth may be known only when the code runs.
#pragma once

#include "expr/Expr.h"

namespace tencast {

/// It holds if none of the guards is negative.
struct Condition {
  Exprs guards;
};

inline Condition operator>=(const Expr &lhs, const Expr &rhs) { return {{lhs - rhs}}; }
inline Condition operator>(const Expr &lhs, const Expr &rhs) { return lhs >= rhs + 1; }
inline Condition operator<=(const Expr &lhs, const Expr &rhs) { return rhs >= lhs; }
inline Condition operator<(const Expr &lhs, const Expr &rhs) { return rhs > lhs; }

} // namespace tencast
