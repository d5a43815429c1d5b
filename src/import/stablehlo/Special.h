// The functions of floats that `math` lacks, in terms of those that it has.
#pragma once

#include "import/Scalar.h"

namespace tencast::stablehlo {

using importer::Scalar;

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
