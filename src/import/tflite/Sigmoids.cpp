// Both come from the exponential of a negative number, and a reciprocal.
#include "import/tflite/Sigmoids.h"

namespace tencast::tflite {
namespace {

double toFixed16(double real, int integerBits = 0) {
  return std::round(std::ldexp(real, 15 - integerBits));
}

/// Qa and Qb give Q(a + b), with ties upwards.
Scalar multiply16(const Scalar &a, const Scalar &b) { return (a * b + (1 << 14)) >> 15; }

/// Taylor's series around -1/8 takes the part above -1/4, and each higher bit is a factor.
Scalar expOfNegative16(const Scalar &argument, int integerBits) {
  int fractionBits = 15 - integerBits;
  int quarter = 1 << (fractionBits - 2);
  Scalar small = (argument & (quarter - 1)) - quarter;
  Scalar quarters = small - argument;

  Scalar x = (small << integerBits) + toFixed16(0.125);
  Scalar square = multiply16(x, x);
  Scalar cube = multiply16(square, x);
  Scalar high = shiftAwayFromZero(multiply16(square, square), 2) + cube;
  Scalar terms = x + shiftAwayFromZero(multiply16(high, toFixed16(1.0 / 3)) + square, 1);
  double centre = toFixed16(std::exp(-0.125));
  Scalar result = min(multiply16(terms, centre) + centre, INT16_MAX);

  for (int bit = -2; bit < integerBits; ++bit) {
    Scalar product = multiply16(result, toFixed16(std::exp(-std::ldexp(1, bit))));
    result = select((quarters & (1 << (fractionBits + bit))) != 0, product, result);
  }
  return result;
}

/// `2 / (1 + x)` in Q2.13, by Newton's iteration.
Scalar twoOverOnePlus16(const Scalar &x) {
  Scalar half = (x + toFixed16(1)) >> 1;
  Scalar estimate = multiply16(half, toFixed16(-32.0 / 17, 2)) + toFixed16(48.0 / 17, 2);
  for (int step = 0; step < 3; ++step) {
    Scalar error = toFixed16(1, 2) - multiply16(half, estimate);
    estimate = estimate + (multiply16(estimate, error) << 2);
  }
  return estimate;
}

} // namespace

Scalar logistic16(const Scalar &x) {
  Scalar above = min(twoOverOnePlus16(expOfNegative16(-abs(x), 3)) << 1, INT16_MAX);
  Scalar below = INT16_MAX - above;
  Scalar value = select(x > 0, above, below);
  return select(x == 0, toFixed16(0.5), value);
}

Scalar tanh16(const Scalar &x, int integerBits) {
  // With one more bit before the point, the same bits are twice the number.
  Scalar ratio = twoOverOnePlus16(expOfNegative16(-abs(x), integerBits + 1));
  Scalar size = min((ratio - toFixed16(1, 2)) << 2, INT16_MAX);
  Scalar negative = -size;
  Scalar value = select(x < 0, negative, size);
  return select(x == 0, 0, value);
}

} // namespace tencast::tflite
