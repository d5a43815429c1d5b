// What the Fourier transforms share: the roots of unity, and the number of stages.
#pragma once

#include "import/Scalar.h"

#include <cmath>
#include <numbers>

namespace tencast::importer {

/// The fewest stages that transform `length` elements with radices of a good size.
inline int64_t countFourierStages(int64_t length) {
  // Up to here, a pass over the data costs more than the products that a further split saves.
  constexpr double preferredRadix = 32;
  return std::lround(std::ceil(std::log2(length) / std::log2(preferredRadix)));
}

/// A part of `exp(2 pi i * turns / period)` in float64: 0 is the real one, 1 the imaginary one, and
/// -1 minus that. The angle is reduced in integers, so the roots on the axes are exact.
inline Scalar getUnitRoot(Point &point, const Scalar &turns, const Expr &period, const Expr &part) {
  Scalar quarter = point.index(period);
  Scalar whole = quarter * 4;
  Scalar phase = abs(turns * 4 - point.index(part * period)) % whole;
  Scalar rest = (quarter - min(phase, whole - phase)).to(ElementType::Float64);
  Scalar angle = rest / quarter.to(ElementType::Float64) * (std::numbers::pi / 2);
  return angle.apply<math::SinOp>();
}

} // namespace tencast::importer
