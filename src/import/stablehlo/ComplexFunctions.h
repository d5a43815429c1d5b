// The elementary functions of complex numbers. Each operand must have an imaginary part.
#pragma once

#include "import/Complex.h"

namespace tencast::stablehlo::complex {

using importer::Complex;

/// As `/`, and with C's results where an operand is infinite.
Complex divide(const Complex &z, const Complex &w);
/// `z / abs(z)`, and 0 for zero.
Complex sign(const Complex &z);

Complex exp(const Complex &z);
Complex expm1(const Complex &z);
Complex logistic(const Complex &z);
Complex sin(const Complex &z);
Complex cos(const Complex &z);
Complex tan(const Complex &z);
Complex sinh(const Complex &z);
Complex cosh(const Complex &z);
Complex tanh(const Complex &z);

// On a branch cut of these, the sign of a zero chooses the side, as in C.
Complex log(const Complex &z);
Complex log1p(const Complex &z);
Complex pow(const Complex &z, const Complex &w);
Complex rsqrt(const Complex &z);
Complex cbrt(const Complex &z);
Complex atan(const Complex &z);
Complex atanh(const Complex &z);

// These take a zero there to be positive, as XLA does. Its programs may rely on `sqrt(-z)` being
// `2i` for `z = 4 + 0i`.
Complex squareRoot(const Complex &z);
Complex asin(const Complex &z);
Complex acos(const Complex &z);
Complex asinh(const Complex &z);
Complex acosh(const Complex &z);
Complex atan2(const Complex &y, const Complex &x);

} // namespace tencast::stablehlo::complex
