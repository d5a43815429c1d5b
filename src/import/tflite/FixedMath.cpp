// Series and Newton's iterations in fixed point.
#include "import/tflite/FixedMath.h"

#include <numbers>

namespace tencast::tflite {
namespace {

/// A real number in fixed point, with that many bits before the point.
double toFixed(double real, int integerBits = 0) {
  return std::round(std::ldexp(real, 31 - integerBits));
}

/// Qa and Qb give Q(a + b). `positive` must not be negative.
Scalar multiplyFixed(const Scalar &x, const Scalar &positive) { return rescale(x, positive, 0); }

/// Q0.31 in [-1/4, 0), by Taylor's series around -1/8.
Scalar expNearZero(const Scalar &argument) {
  Scalar x = argument + toFixed(0.125);
  Scalar square = multiplyFixed(abs(x), abs(x));
  Scalar cube = multiplyFixed(x, square);
  Scalar high = shiftRounding(multiplyFixed(square, square), 2) + cube;
  Scalar terms = x + shiftRounding(multiplyFixed(high, toFixed(1.0 / 3)) + square, 1);
  double centre = toFixed(std::exp(-0.125));
  return multiplyFixed(terms, centre) + centre;
}

} // namespace

graph::FixedPoint getFixedPoint(double factor) {
  // At this factor, any number but 0 is already beyond every quantised type.
  constexpr double largest = 0x1p29;
  return graph::toFixedPoint(factor < largest ? factor : largest);
}

int64_t applyFixedPoint(int64_t x, graph::FixedPoint fixed) {
  int64_t high = ((x << fixed.leftShift) * fixed.multiplier + (1 << 30)) >> 31;
  int64_t half = (int64_t(1) << fixed.rightShift) >> 1;
  return high < 0 ? -((half - high) >> fixed.rightShift) : (high + half) >> fixed.rightShift;
}

Scalar rescaleEitherWay(const Scalar &x, const Scalar &multiplier, const Scalar &shift) {
  Scalar shifted = x << max(-shift, 0);
  return rescale(shifted, multiplier, max(shift, 0));
}

Scalar rescale(const Scalar &x, double factor) {
  if (factor < 0)
    return rescale(-x, -factor);
  if (factor == 1)
    return x;
  graph::FixedPoint fixed = getFixedPoint(factor);
  return rescale(fixed.leftShift ? x << fixed.leftShift : x, fixed.multiplier, fixed.rightShift);
}

Scalar shiftSaturating(const Scalar &x, int shift) {
  Scalar shifted = max(x, INT32_MIN >> shift) << shift;
  return select(x > (INT32_MAX >> shift), INT32_MAX, shifted);
}

Scalar findTopBit(const Scalar &x) {
  Scalar position = x.constant(0);
  for (auto step = int(getInfo(x.getType()).bits / 2); step > 0; step /= 2) {
    Scalar next = position + step;
    position = select((x >> next) != 0, next, position);
  }
  return position.to(ElementType::Int32);
}

Scalar getFraction(const Scalar &x, const Scalar &topBit) {
  auto bits = int(getInfo(x.getType()).bits);
  Scalar top = x << (bits - 1 - topBit).to(x.getType());
  return (top >> (bits - 32)).to(ElementType::Int32) & INT32_MAX;
}

Scalar expOfNegative(const Scalar &x) {
  constexpr int fractionBits = 26;
  constexpr int quarter = 1 << (fractionBits - 2);
  Scalar small = (x & (quarter - 1)) - quarter;
  Scalar quarters = small - x;
  Scalar result = expNearZero(small << (31 - fractionBits));
  for (int bit = -2; bit < 31 - fractionBits; ++bit) {
    Scalar product = multiplyFixed(result, toFixed(std::exp(-std::ldexp(1, bit))));
    result = select((quarters & (1 << (fractionBits + bit))) != 0, product, result);
  }
  return select(x == 0, INT32_MAX, result);
}

Scalar reciprocalOfOnePlus(const Scalar &x) {
  // Newton's iteration for the reciprocal of half the denominator, in Q2.29.
  Scalar half = (x >> 1) + toFixed(0.5);
  Scalar estimate = multiplyFixed(x.constant(toFixed(-32.0 / 17, 2)), half) + toFixed(48.0 / 17, 2);
  for (int step = 0; step < 3; ++step) {
    Scalar error = toFixed(1, 2) - multiplyFixed(estimate, half);
    estimate = estimate + (multiplyFixed(error, estimate) << 2);
  }
  return shiftSaturating(estimate, 1);
}

Scalar logOfOnePlus(const Scalar &x) {
  // It is 2 atanh(z), where z = x / (2 + x) is below 1/3. Six terms leave an error of 1e-7.
  Scalar half = x >> 1;
  Scalar z = multiplyFixed(half, reciprocalOfOnePlus(half));
  Scalar square = multiplyFixed(z, z);
  Scalar series = x.constant(0);
  for (int power = 11; power > 1; power -= 2)
    series = multiplyFixed(series + toFixed(1.0 / power), square);
  return (z + multiplyFixed(z, series)) << 1;
}

std::pair<Scalar, Scalar> inverseSqrt(const Scalar &x) {
  // Powers of 4 bring it into [1/4, 1) as Q3.28.
  Scalar fours = (28 - findTopBit(x)) >> 1;
  Scalar raised = x << (max(fours, 0) * 2);
  Scalar scaled = raised >> (max(-fours, 0) * 2 + 1);
  Scalar half = (scaled + 1) >> 1;
  Scalar estimate = x.constant(toFixed(1, 3));
  for (int step = 0; step < 5; ++step) {
    Scalar cube = shiftSaturating(multiplyFixed(multiplyFixed(estimate, estimate), estimate), 6);
    Scalar grown = multiplyFixed(estimate, toFixed(1.5, 3));
    estimate = shiftSaturating(grown - multiplyFixed(cube, half), 3);
  }
  Scalar shift = 11 - fours;
  Scalar root = multiplyFixed(estimate, toFixed(std::numbers::sqrt2 / 2));
  Scalar multiplier = root << max(-shift, 0);
  return {select(x <= 1, INT32_MAX, multiplier), max(shift, 0)};
}

} // namespace tencast::tflite
