// One product or quotient of floats, of which one operand is known, in 32-bit integers.
#include "passes/fixed/FloatBits.h"

namespace tencast::passes::fixed {
namespace {

constexpr int fractionBits = 23;
constexpr int exponentBias = 127;
constexpr double leadingOne = 1 << fractionBits;

/// The positive number `mantissa * 2^exponent`, where the mantissa is from 2^23 to 2^24.
template <typename Number>
struct Unpacked {
  Number mantissa;
  Number exponent;
};

Unpacked<Table> unpack(const Table &scale) {
  Table rounded = scale.map([](double x) { return float(x); });
  Table exponent = rounded.map([](double x) { return std::ilogb(x) - fractionBits; });
  return {rounded.zip(exponent, [](double x, double by) { return std::ldexp(x, -int(by)); }),
          exponent};
}

/// Rounds a number of 26 or 27 bits to 24. `estimate` is one of the two integers around it, and
/// `excess` has the sign of the number less the estimate.
Unpacked<Scalar> roundMantissa(const Scalar &estimate, const Scalar &excess,
                               const Scalar &exponent) {
  // A further bit stands for all that follow.
  Scalar marked = shiftLeft(estimate, 1) + clamp(excess, -1, 1);
  Scalar dropped = min(shiftRight(marked, 27), 1) + 3;
  return {shiftToEven(marked, dropped), exponent + dropped - 1};
}

// In both, the remainder is small, so it comes right although its terms wrap.

Unpacked<Scalar> multiplyBy(Arithmetic &arithmetic, const Unpacked<Scalar> &x, const Table &scale) {
  auto [mantissa, exponent] = unpack(scale);
  Scalar factor = arithmetic.read(mantissa);
  Scalar estimate = rescale(shiftLeft(x.mantissa, 5), shiftLeft(factor, 5));
  Scalar excess = x.mantissa * factor - shiftLeft(estimate, 21);
  return roundMantissa(estimate, excess, x.exponent + arithmetic.read(exponent + 21));
}

Unpacked<Scalar> divideBy(Arithmetic &arithmetic, const Unpacked<Scalar> &x, const Table &scale) {
  auto [mantissa, exponent] = unpack(scale);
  Scalar estimate = rescale(shiftLeft(x.mantissa, 4), arithmetic.read(nearest(0x1p53 / mantissa)));
  Scalar excess = shiftLeft(x.mantissa, 26) - estimate * arithmetic.read(mantissa);
  return roundMantissa(estimate, excess, x.exponent - arithmetic.read(exponent + 26));
}

} // namespace

Scalar countSteps(Arithmetic &arithmetic, const Scalar &x, const Table &scale, bool divides,
                  Ties ties) {
  // Zero and the denormals come out as tiny numbers, and infinity as a huge one.
  Scalar bits = x.bitcast(ElementType::Int32);
  Unpacked<Scalar> size{(bits & (leadingOne - 1)) | leadingOne,
                        (shiftRight(bits, fractionBits) & 0xFF) - (exponentBias + fractionBits)};
  Unpacked<Scalar> steps = (divides ? divideBy : multiplyBy)(arithmetic, size, scale);
  Scalar dropped = clamp(-steps.exponent, 1, 30);
  Scalar whole = ties == Ties::ToEven ? shiftToEven(steps.mantissa, dropped)
                                      : shiftRight(shiftRight(steps.mantissa, dropped - 1) + 1, 1);
  return select(bits < 0, -whole, whole);
}

Scalar scaleToFloat(Arithmetic &arithmetic, const Scalar &x, const Table &scale) {
  Scalar size = importer::abs(x);
  Scalar zeros = size.apply<math::CountLeadingZerosOp>();
  // With its leading one at bit 29, where rounding cannot overflow, and a mark of any lost bit.
  Scalar top = shiftLeft(size, zeros - 1);
  Unpacked<Scalar> converted{shiftToEven(shiftRight(top, 1) | (top & 1), 6), 8 - zeros};
  Unpacked<Scalar> product = multiplyBy(arithmetic, converted, scale);
  // The mantissa's leading one adds 1 to the exponent.
  Scalar bits = shiftLeft(product.exponent + (exponentBias + fractionBits - 1), fractionBits) +
                product.mantissa;
  return select(x == 0, 0, bits | (x & INT32_MIN)).bitcast(ElementType::Float32);
}

} // namespace tencast::passes::fixed
