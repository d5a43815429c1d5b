// The functions of floats that `math` lacks, in terms of those that it has.
#pragma once

#include "import/Scalar.h"

namespace tencast::stablehlo {

using importer::Scalar;

/// It is exact on whole numbers.
Scalar raiseTwo(const Scalar &x);
/// It is exact on the powers of two that are normal numbers.
Scalar takeBinaryLogarithm(const Scalar &x);
Scalar cubeRoot(const Scalar &x);
Scalar inverseErf(const Scalar &x);

// These compute in float64.
Scalar logGamma(const Scalar &x);
Scalar digamma(const Scalar &x);
/// Hurwitz's.
Scalar zeta(const Scalar &s, const Scalar &q);
Scalar polygamma(const Scalar &n, const Scalar &x);
/// The modified Bessel function of order 1, times `exp(-|x|)`.
Scalar scaledBesselI1(const Scalar &x);

} // namespace tencast::stablehlo
