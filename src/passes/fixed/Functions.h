// Functions of one number, as tables that are filled by running their formulas.
#pragma once

#include "passes/fixed/Arithmetic.h"

namespace tencast::passes::fixed {

/// The most ops before a scalar that compute it from one other scalar and from literals.
struct Function {
  /// What the ops need: `Affine` alone, `Arithmetic`, or a table.
  enum Kind : uint8_t { Linear, Algebraic, Other };

  explicit Function(Value result);

  /// The results for these values of the variable, which are rounded to its type first. An integer
  /// result comes back as signed. Empty if an op cannot be run.
  std::vector<double> evaluate(ArrayRef<double> inputs) const;

  Value result;
  Value variable;
  SmallVector<Operation *> ops; ///< In their order. Empty if the result is its own variable.
  Kind kind = Linear;
};

/// The function of `x`, as cubic pieces, and as lines where it is straight at either end. It aims
/// for an error of `tolerance` times its size, and states the one that it measures on up to 2^16
/// points. Nothing if it is not finite.
std::optional<Affine> interpolate(Arithmetic &arithmetic, const Function &function, const Affine &x,
                                  double tolerance);

} // namespace tencast::passes::fixed
