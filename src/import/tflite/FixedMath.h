// Functions in 32-bit fixed point, with the roundings of LiteRT's reference kernels. Qm.n has m
// bits before the point, beside the sign, and n after it.
#pragma once

#include "graph/FixedPoint.h"
#include "import/Bits.h"

namespace tencast::tflite {

using namespace importer;

/// `x * multiplier / 2^(31 + shift)`, as `graph.rescale`.
inline Scalar rescale(const Scalar &x, const Scalar &multiplier, const Scalar &shift) {
  return x.apply<graph::RescaleOp>(multiplier, shift);
}
/// The same, for a shift that goes to the left if it is negative.
Scalar rescaleEitherWay(const Scalar &x, const Scalar &multiplier, const Scalar &shift);
/// An int32 times a real factor: LiteRT's MultiplyByQuantizedMultiplier.
Scalar rescale(const Scalar &x, double factor);
/// `graph::toFixedPoint` of any factor that is not negative, even one that has overflowed.
graph::FixedPoint getFixedPoint(double factor);
/// What `rescale` gives for a number that is known now, and that does not overflow.
int64_t applyFixedPoint(int64_t x, graph::FixedPoint fixed);

/// `x / 2^shift`, with ties away from zero, for an int32 of up to 30 bits.
inline Scalar shiftRounding(const Scalar &x, const Scalar &shift) {
  return rescale(x, INT32_MAX, shift);
}
/// The same for a constant shift above 0, and an integer of any width that has room for the half.
inline Scalar shiftAwayFromZero(const Scalar &x, int shift) {
  Scalar raised = x + std::ldexp(0.5, shift);
  return (raised + (x >> double(getInfo(x.getType()).bits - 1))) >> shift;
}
/// `x * 2^shift`, within the range of int32.
Scalar shiftSaturating(const Scalar &x, int shift);

/// The position of the highest set bit of a positive int32 or int64, as an int32.
Scalar findTopBit(const Scalar &x);
/// The bits below that one, as Q0.31: `x` is `(1 + fraction) * 2^topBit`.
Scalar getFraction(const Scalar &x, const Scalar &topBit);

/// From Q5.26 that is not positive to Q0.31.
Scalar expOfNegative(const Scalar &x);
/// `1 / (1 + x)` and `log(1 + x)`, in Q0.31, for an `x` that is not negative.
Scalar reciprocalOfOnePlus(const Scalar &x);
Scalar logOfOnePlus(const Scalar &x);
/// `1 / sqrt(x)` of a positive int32, as the multiplier and the shift of `rescale`.
std::pair<Scalar, Scalar> inverseSqrt(const Scalar &x);

} // namespace tencast::tflite
