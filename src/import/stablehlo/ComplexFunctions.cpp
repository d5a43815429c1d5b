// The formulas avoid cancellation, and overflow only with the result. Those of the inverse
// functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
#include "import/stablehlo/ComplexFunctions.h"

#include "import/Arithmetic.h"

#include <numbers>

namespace tencast::stablehlo::complex {
namespace {

using importer::infinity;
using importer::Scalar;

/// What depends on the type of the parts.
struct Limits {
  double exponent; ///< Its `exp` is finite.
  double large;    ///< Its square is finite, and adding 1 to it changes nothing.
};

Limits getLimits(const Complex &z) {
  return z.getType() == ElementType::Float64 ? Limits{709, 0x1p500} : Limits{88, 0x1p60};
}

/// Past this, `tanh` of a real number is 1 in either type.
constexpr double tanhSaturation = 20;

Scalar copySign(const Scalar &size, const Scalar &sign) {
  return sign.adopt(size).apply<math::CopySignOp>(sign);
}
Scalar isInfinite(const Scalar &x) { return importer::abs(x) == infinity; }
Scalar isInfinite(const Complex &z) {
  Scalar first = isInfinite(z.real);
  return first | isInfinite(z.getImag());
}
Scalar isFinite(const Complex &z) {
  Scalar first = importer::abs(z.real) < infinity;
  return first & (importer::abs(z.getImag()) < infinity);
}
Scalar makeZeroPositive(const Scalar &x) { return select(x == 0, 0, x); }
Scalar getAngle(const Complex &z) { return importer::atan2(z.getImag(), z.real); }

Complex timesI(const Complex &z) { return {-z.getImag(), z.real}; }
Complex overI(const Complex &z) { return {z.getImag(), -z.real}; }

/// The direction of an infinite number, with parts of 1 and 0.
Complex getDirection(const Complex &z) {
  return z.mapParts([](const Scalar &x) { return copySign(isInfinite(x).to(x.getType()), x); });
}

/// `cos(angle) + i sin(angle)`.
Complex rotate(const Scalar &angle) {
  Scalar cosine = angle.apply<math::CosOp>();
  return {cosine, angle.apply<math::SinOp>()};
}

/// `rotate`, but an angle that is not finite counts as 0 where `isMoot`.
Complex rotateUnless(const Scalar &isMoot, const Scalar &angle) {
  return rotate(select(isMoot & ~(importer::abs(angle) < infinity), 0, angle));
}

/// `x * y`, in which a `y` of zero outweighs an infinity.
Scalar scaleOrKeepZero(const Scalar &x, const Scalar &y) {
  return select(y == 0, copySign(1, x), x) * y;
}

Complex exponentiate(const Complex &z, const Complex &rotation) {
  Scalar isHuge = z.real > getLimits(z).exponent;
  Scalar first = importer::exp(select(isHuge, z.real * 0.5, z.real));
  Scalar second = select(isHuge, first, 1);
  Scalar real = first * rotation.real * second;
  Scalar imag = first * rotation.getImag() * second;
  return {real, select(rotation.getImag() == 0, rotation.getImag(), imag)};
}

/// `sinh(z)`, or else `cosh(z)`.
Complex computeHyperbolic(const Complex &z, bool isSine) {
  // There, both functions of x are 2 f(x / 2) cosh(x / 2).
  Scalar isHuge = importer::abs(z.real) > getLimits(z).exponent;
  Scalar x = select(isHuge, z.real * 0.5, z.real);
  Scalar odd = x.apply<math::SinhOp>();
  Scalar even = x.apply<math::CoshOp>();
  Scalar rest = select(isHuge, 2 * even, 1);
  Complex rotation = rotate(z.getImag());
  Scalar real = (isSine ? odd : even) * rotation.real * rest;
  Scalar imag = scaleOrKeepZero(isSine ? even : odd, rotation.getImag());
  return {real, select(rotation.getImag() == 0, imag, imag * rest)};
}

/// `log(abs(z))` is `log(base) + log1p(rest) / 2`.
struct LogOfAbs {
  explicit LogOfAbs(const Complex &z) : base(maxOfAbs(z)), rest(0) {
    Scalar across = importer::abs(z.real);
    Scalar smaller = min(across, importer::abs(z.getImag()));
    Scalar ratio = smaller / base;
    Scalar isHuge = isInfinite(z);
    rest = select(isHuge | (base == 0), 0, ratio * ratio);
    base = select(isHuge, infinity, base);
  }

  Scalar evaluate() const {
    Scalar first = importer::log(base);
    return first + 0.5 * rest.apply<math::Log1pOp>();
  }

  Scalar base;
  Scalar rest;
};

/// What `asin` and `acos` share. Far out they follow a logarithm, so a huge operand is scaled down.
struct Arc {
  explicit Arc(const Complex &given) : z(given), below(0), above(0), height(0) {
    double large = getLimits(given).large;
    Scalar isHuge = sumOfAbs(given) > large;
    z = given * select(isHuge, 0.25, given.real.constant(1));
    Complex direction = getDirection(given) * large;
    z = select(isInfinite(given), direction, z);
    z.real = select(isNaN(given), std::numeric_limits<double>::quiet_NaN(), z.real);
    below = sqrt(1 - z);
    above = sqrt(1 + z);
    Scalar first = below.real * above.getImag();
    height = importer::abs(first - below.getImag() * above.real).apply<math::AsinhOp>();
    height = select(isHuge, height + 2 * std::numbers::ln2, height);
    height = select(isInfinite(given), infinity, height);
    height = select(given.getImag() < 0, -height, height);
  }

  Complex z;
  Complex below; ///< `sqrt(1 - z)`
  Complex above; ///< `sqrt(1 + z)`
  Scalar height; ///< The imaginary part of `asin(z)`.
};

} // namespace

Complex divide(const Complex &z, const Complex &w) {
  Complex quotient = z / w;
  Scalar isHuge = isInfinite(z);
  isHuge = isHuge & isFinite(w);
  Scalar isTiny = isInfinite(w);
  isTiny = isTiny & isFinite(z);
  Scalar isLost = isNaN(quotient.real);
  isLost = isLost & isNaN(quotient.getImag());
  Complex top = select(isHuge, getDirection(z), z * 0.5);
  Complex limit = top * conj(select(isHuge, w, getDirection(w)));
  limit = limit * select(isHuge, infinity, z.real.constant(0));
  quotient = select(isLost & (isHuge | isTiny), limit, quotient);
  Complex pole = z * copySign(infinity, w.real);
  return select(w == 0, pole, quotient);
}

Complex sign(const Complex &z) {
  Complex phase = getPhase(z);
  return select(z == 0, 0, phase);
}

Complex exp(const Complex &z) {
  return exponentiate(z, rotateUnless(z.real == -infinity, z.getImag()));
}

Complex expm1(const Complex &z) {
  Complex rotation = rotateUnless(z.real == -infinity, z.getImag());
  Complex result = exponentiate(z, rotation) - 1;
  Scalar cosine = rotation.real;
  Scalar fall = rotation.getImag() * rotation.getImag();
  fall = fall / (1 + cosine); // 1 - cosine
  Scalar near = z.real.apply<math::ExpM1Op>() * cosine - fall;
  Scalar isNear = importer::abs(z.real) < 1;
  result.real = select(isNear & (cosine > 0), near, result.real);
  return result;
}

Complex logistic(const Complex &z) { return divide({z.real.constant(1), 0}, 1 + exp(-z)); }

Complex sinh(const Complex &z) { return computeHyperbolic(z, /*isSine=*/true); }
Complex cosh(const Complex &z) { return computeHyperbolic(z, /*isSine=*/false); }

Complex tanh(const Complex &z) {
  // (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), in which nothing cancels.
  Complex rotation = rotateUnless(isInfinite(z.real), z.getImag());
  Scalar odd = z.real.apply<math::SinhOp>();
  Scalar even = z.real.apply<math::CoshOp>();
  Scalar isFlat = importer::abs(z.real) > tanhSaturation;
  Scalar divisor = select(isFlat, even, squaredNorm(Complex(odd, rotation.real)));
  Scalar real = odd * even / divisor;
  Scalar imag = rotation.real * rotation.getImag() / divisor;
  real = select(isFlat & ~isNaN(imag), copySign(1, z.real), select(isFlat, imag, real));
  return {real, select(isFlat, imag / even, imag)};
}

Complex sin(const Complex &z) { return overI(sinh(timesI(z))); }
Complex cos(const Complex &z) { return cosh(timesI(z)); }
Complex tan(const Complex &z) { return overI(tanh(timesI(z))); }

Complex log(const Complex &z) {
  Scalar real = LogOfAbs(z).evaluate();
  return {real, getAngle(z)};
}

Complex log1p(const Complex &z) {
  Complex sum = 1 + z;
  LogOfAbs size(sum);
  Scalar isNear = sumOfAbs(z) < 0.5;
  Scalar first = z.real * (2 + z.real);
  size.rest = select(isNear, first + z.getImag() * z.getImag(), size.rest);
  size.base = select(isNear, 1, size.base);
  Scalar real = size.evaluate();
  return {real, getAngle(sum)};
}

Complex pow(const Complex &z, const Complex &w) {
  Complex logarithm = log(z);
  Scalar shrink = w.getImag() * logarithm.getImag();
  // The real `pow` is exact where it can be, but either factor alone may leave the range.
  Scalar first = abs(z).apply<math::PowFOp>(w.real);
  Scalar exponent = scaleOrKeepZero(logarithm.real, w.real);
  Limits limits = getLimits(z);
  Scalar areApart = importer::abs(exponent) + importer::abs(shrink) < limits.exponent - 1;
  areApart = (areApart | (shrink == 0)) & (first < infinity) & (first > 0);
  Scalar angle = w.real * logarithm.getImag();
  angle = angle + scaleOrKeepZero(logarithm.real, w.getImag());
  exponent = select(areApart, 0, exponent) - shrink;
  Complex result = exp({exponent, angle}) * select(areApart, first, 1);
  Scalar isOne = w == 0;
  return select(isOne | (z == 1), 1, result);
}

Complex squareRoot(const Complex &z) {
  return sqrt(Complex(z.real, makeZeroPositive(z.getImag())));
}

Complex rsqrt(const Complex &z) {
  Complex root = sqrt(z);
  Scalar length = abs(root);
  Complex result = conj(root) / length / length;
  result.real = select(length == 0, infinity, result.real);
  return select(length == infinity, 0, result);
}

Complex cbrt(const Complex &z) { return exp(log(z) / 3); }

Complex atanh(const Complex &z) {
  double large = getLimits(z).large;
  Scalar x = importer::abs(z.real);
  Scalar y = z.getImag();
  Scalar gap = 1 - x;
  Scalar ratio = 4 * x;
  ratio = ratio / squaredNorm(Complex(gap, y));
  // Beside the pole the square underflows, so take the fourth root of the ratio.
  Scalar isBesidePole = gap == 0;
  isBesidePole = isBesidePole & (importer::abs(y) < std::pow(large, -0.75));
  ratio = select(isBesidePole, std::numbers::sqrt2 / importer::sqrt(importer::abs(y)), ratio);
  Scalar real = ratio.apply<math::Log1pOp>();
  real = real * select(isBesidePole, 1, x.constant(0.25));
  Scalar across = gap * (1 + x);
  across = across - y * y;
  Scalar imag = 0.5 * importer::atan2(2 * y, across);

  Scalar half = abs(z * 0.5);
  Scalar isFar = half > large / 4;
  Scalar far = select(half == infinity, 0, 0.25 * x / half / half);
  real = copySign(select(isFar, far, real), z.real);
  return {real, select(isFar & ~isNaN(y), copySign(std::numbers::pi / 2, y), imag)};
}

Complex atan(const Complex &z) { return overI(atanh(timesI(z))); }

Complex asin(const Complex &z) {
  Arc arc(z);
  return {importer::atan2(arc.z.real, (arc.below * arc.above).real), arc.height};
}

Complex acos(const Complex &z) {
  Arc arc(z);
  Scalar real = 2 * importer::atan2(arc.below.real, arc.above.real);
  return {real, -arc.height};
}

Complex asinh(const Complex &z) { return overI(asin(timesI(z))); }

Complex acosh(const Complex &z) {
  Complex arc = acos(z);
  Scalar real = importer::abs(arc.getImag());
  return {real, select(z.getImag() < 0, -arc.real, arc.real)};
}

Complex atan2(const Complex &y, const Complex &x) {
  Complex first = x * x;
  Complex length = squareRoot(first + y * y);
  return overI(log(divide(x + timesI(y), length)));
}

} // namespace tencast::stablehlo::complex
