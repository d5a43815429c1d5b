// The math functions, as formulas on f32 and f64. Special values follow C.
#pragma once

#include "codegen/math/ExpandMath.h"
#include "codegen/math/Number.h"

#include <limits>

namespace tencast::codegen::formulas {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

/// The constant, or the table, for the precision of `x`.
template <typename Constant>
Constant byPrecision(Number x, Constant forF32, Constant forF64) {
  return x.getWidth() == 32 ? forF32 : forF64;
}
using Table = llvm::ArrayRef<double>;

// Exponential.cpp
Number exp(Number x);
/// For f32, in two thirds of the operations. It is 0 below 2^-126.5, and infinite above 2^127.5.
Number roughExp(Number x);
/// The sigmoid of -x, for f32. It is 0 below 2^-127.5.
Number inverseOfOnePlusExp(Number x);
Number expm1(Number x);
Number log(Number x);
Number log1p(Number x);
Number pow(Number x, Number y);
Number erf(Number x);
Number erfc(Number x);
Number sinh(Number x);
Number cosh(Number x);
Number tanh(Number x);
Number asinh(Number x);
Number acosh(Number x);
Number atanh(Number x);

// Trigonometric.cpp
Number sin(Number x);
Number cos(Number x);
Number tan(Number x);
Number asin(Number x);
Number acos(Number x);
Number atan(Number x);

// Exact.cpp
Number roundEven(Number x);
Number floor(Number x);
Number ceil(Number x);
Number trunc(Number x);
Number round(Number x);
Number sqrt(Number x);
Number fmod(Number x, Number y);
Number integerPower(Number base, Number exponent);

// Rescale.cpp
/// If it `isRectified`, a result that should be negative may be any number up to 0.
Number rescale(Number x, Number multiplier, Number shift, Rescaling kind, bool isRectified = false);

// Requantize.cpp
/// If the results of a `graph.rescale` of vectors only get a zero point, a clamp and the type of
/// bytes, computes those bytes in fewer instructions. The old ops are left dead.
void fuseRequantization(MathBuilder &builder, mlir::Operation *scaling, Rescaling kind);

/// An f16 or a bf16 as f32, without conversion instructions.
Number widenHalf(Number x);
/// Rounds an f32 to f16 or bf16, without conversion instructions.
Number narrowToHalf(Number x, mlir::Type half);
/// An f32 that rounds to f16 or bf16 as `x`, a float or an integer, would in one step.
Number prepareForHalf(Number x, bool isSigned);

} // namespace tencast::codegen::formulas
