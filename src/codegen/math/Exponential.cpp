// The exponential, the logarithm, and the functions that are built on them.
#include "codegen/math/Coefficients.h"
#include "codegen/math/Functions.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <numbers>

namespace tencast::codegen::formulas {
namespace {

using namespace coefficients;
using std::numbers::ln2;

/// log(2) in two parts. The first is short, so its product with any exponent is exact.
double getLn2High(Number x) { return byPrecision(x, 0x1.62e4p-1, 0x1.62e42feep-1); }
double getLn2Low(Number x) { return byPrecision(x, 0x1.7f7d1cf79abcap-20, 0x1.a39ef35793c76p-33); }

/// Adding this rounds to an integer, and leaves its biased exponent in the low bits.
double getShifter(Number x) {
  return std::ldexp(1.5, static_cast<int>(getFractionBits(x))) + byPrecision(x, 127, 1023);
}

/// Past this, exp(-x) is lost beside 1 in every precision.
constexpr double negligibleExponent = 40;

/// exp(x) = exp(r) * root^2, where |r| <= log(2) and root is a power of two. Two equal factors
/// reach denormal and infinite results in fewer operations than one and its special cases.
struct Exponential {
  Number r;
  Number root;

  /// (exp(r) - 1 - r) / r^2
  Number getTail() const { return polynomial(r, byPrecision<Table>(r, exp32, exp64)); }
  Number getFraction() const { return mulAdd(mulAdd(getTail(), r, 1), r, 1); }
  Number getValue() const { return getFraction() * root * root; }
  Number getHalfValue() const { return getFraction() * root * (0.5 * root); }
};

/// Splits exp(high + low), where `low` is small beside `high`, and zero if that is out of range.
Exponential splitExponential(Number high, std::optional<Number> low = std::nullopt) {
  // At the lower limit the root is exactly 0, so a masked softmax meets no slow underflow.
  double limit = byPrecision(high, 176.0, 1418.0);
  Number x = clamp(high, -limit, limit);
  double shifter = getShifter(x);
  Number shifted = mulAdd(low ? x + *low : x, 0.5 / ln2, shifter);
  Number n = shifted - shifter;
  Number r = mulAdd(n, -2 * getLn2High(x), x);
  r = low ? r + mulAdd(n, -2 * getLn2Low(x), *low) : mulAdd(n, -2 * getLn2Low(x), r);
  return {r, fromBits(toBits(shifted) << getFractionBits(x))};
}

/// For f32: r and a power of two, whose product with exp(r) is exp(x). |r| <= log(2) / 2.
std::pair<Number, Number> splitRoughly(Number unbounded) {
  // At the limits the power is exactly 0, or infinite.
  Number x = clamp(unbounded, -127 * ln2, 128 * ln2);
  Number shifted = mulAdd(x, 1 / ln2, getShifter(x));
  Number n = shifted - getShifter(x);
  return {mulAdd(n, -getLn2Low(x), mulAdd(n, -getLn2High(x), x)),
          fromBits(toBits(shifted) << getFractionBits(x))};
}

/// A positive finite x as 2^exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
struct Logarithm {
  Number exponent;
  Number f;
};

Logarithm splitLogarithm(Number x) {
  unsigned fractionBits = getFractionBits(x);
  Number isDenormal = x < byPrecision(x, 0x1p-126, 0x1p-1022);
  // A denormal is scaled through its bits, since a product would be zero where they are flushed.
  Number scaled = x.getWidth() == 32 ? toFloat(toBits(x), 32)
                                     : fromBits(toBits(x) | toBits(Operand(1).like(x))) - 1;
  Number bits = toBits(select(isDenormal, scaled, x));
  Number shift = (bits - toBits(Operand(std::numbers::sqrt2 / 2).like(x))) >> fractionBits;
  Number exponent = toFloat(resize(shift, 32), x.getWidth());
  return {select(isDenormal, exponent - byPrecision(x, 149, 1022), exponent),
          fromBits(bits - (shift << fractionBits)) - 1};
}

/// With s = f / (2 + f), log(1 + f) = 2 atanh(s) = 2s + s * this.
Number getLogarithmTail(Number s) {
  Number z = s * s;
  return (z + z) * polynomial(z, byPrecision<Table>(s, atanh32, atanh64));
}

Number isPositiveAndFinite(Number x) { return (x > 0) & (x < infinity); }

/// log(x) where x is not positive and finite, and `otherwise` elsewhere.
Number withSpecialLogarithms(Number x, Number otherwise) {
  return select(isPositiveAndFinite(x), otherwise,
                select(x == 0, -infinity, select(x < 0, notANumber, x)));
}

/// x^y for x >= 0, in f64. The logarithm carries extra bits, since y magnifies its error.
Number powInDouble(Number x, Number y) {
  auto [exponent, f] = splitLogarithm(x);
  Number divisor = 2 + f;
  Number s = f / divisor;
  Number sHigh = highHalf(s);
  Number divisorHigh = highHalf(divisor);
  Number sLow = ((f - sHigh * divisorHigh) - sHigh * (f - (divisorHigh - 2))) / divisor;

  Number whole = exponent * getLn2High(x);
  Number rest = (s * getLogarithmTail(s) + 2 * sLow) + exponent * getLn2Low(x);
  Number logHigh = highHalf(whole + 2 * sHigh + rest);
  Number logLow = ((whole - logHigh) + 2 * sHigh) + rest;

  Number rough = y * withSpecialLogarithms(x, logHigh);
  Number inRange = abs(rough) < 1000;
  Number yHigh = highHalf(y);
  return splitExponential(select(inRange, yHigh * logHigh, rough),
                          select(inRange, (y - yHigh) * logHigh + y * logLow, 0))
      .getValue();
}

/// erf(x) for x >= 0, as a / (a + b), where a : b are the odds of erf to erfc. Near 1 the errors of
/// a and b cancel, which a GELU needs: its 1 + erf(-x) keeps only the last bits.
Number erfFromOdds(Number positive) {
  Number x = atMost(positive, erfLimit32);
  Number p = polynomial(x, erfNumerator32);
  Number q = polynomial(x, erfDenominator32);
  Number a = p * p * x;
  return a / mulAdd(q, q, a);
}

/// erfc(x) for x >= 0.
Number erfcOfPositive(Number positive) {
  Number x = atMost(positive, byPrecision(positive, 11.0, 28.0));
  Number high = highHalf(x);
  Exponential gaussian = splitExponential(-high * high, (high - x) * (high + x));
  Number scaled = polynomial((x - 3) / (x + 3), byPrecision<Table>(x, erfc32, erfc64));
  return gaussian.getValue() * (scaled / mulAdd(x, 2, 1));
}

/// log(x + sqrt(x^2 +- 1)), given that argument less 1, which may have overflowed.
Number areaFunction(Number x, Number argumentLessOne) {
  Number isLarge = x > 0x1p28;
  Number logarithm = log1p(select(isLarge, x - 1, argumentLessOne));
  return select(isLarge, logarithm + ln2, logarithm);
}

/// The products' rounding errors add up to about this many ULP.
constexpr double maxExponentByProducts = 8;

/// Twice the exponent, if that is a small constant like the -1.5 of gravity.
std::optional<int> countHalves(Number exponent) {
  mlir::Value source = exponent.value;
  if (auto repeated = source.getDefiningOp<mlir::vector::BroadcastOp>())
    source = repeated.getSource();
  llvm::APFloat constant(0.0);
  if (!mlir::matchPattern(source, mlir::m_ConstantFloat(&constant)))
    return std::nullopt;
  double y = constant.convertToDouble();
  if (y == 0 || std::abs(y) > maxExponentByProducts || 2 * y != std::round(2 * y))
    return std::nullopt;
  return int(2 * y);
}

/// Each step leads towards the result, so none overflows or underflows unless that does.
Number powByProducts(Number base, int halves) {
  if (halves == -1)
    return 1 / sqrt(base);
  if (halves < 0)
    return powByProducts(1 / base, -halves);
  if (halves <= 2)
    return halves == 1 ? sqrt(base) : base;
  if (halves % 4 != 0)
    return powByProducts(base, halves - (2 - halves % 2)) * powByProducts(base, 2 - halves % 2);
  Number root = powByProducts(base, halves / 2);
  return root * root;
}

} // namespace

Number exp(Number x) { return splitExponential(x).getValue(); }

Number roughExp(Number x) {
  auto [r, power] = splitRoughly(x);
  return mulAdd(polynomial(r, roughExp32), r, 1) * power;
}

Number inverseOfOnePlusExp(Number x) {
  // Pade's exp(r) = (even + r odd) / (even - r odd) needs no division of its own here, and has a
  // third of the polynomial's latency.
  auto [r, power] = splitRoughly(x);
  Number z = r * r;
  Number even = mulAdd(z, 0.1, 1);
  Number odd = mulAdd(z, 1.0 / 120, 0.5);
  Number denominator = mulAdd(-r, odd, even);
  return denominator / mulAdd(mulAdd(r, odd, even), power, denominator);
}

Number expm1(Number x) {
  Exponential parts = splitExponential(x);
  Number fractionLessOne = mulAdd(parts.r * parts.r, parts.getTail(), parts.r);
  Number scale = parts.root * parts.root;
  Number large = (fractionLessOne + 1) * parts.root * parts.root;
  return copySign(select(x > negligibleExponent, large, mulAdd(fractionLessOne, scale, scale - 1)),
                  x);
}

Number log(Number x) {
  auto [exponent, f] = splitLogarithm(x);
  Number s = f / (2 + f);
  // Since 2s = f - s f, the leading term is exact.
  Number rest = mulAdd(s, getLogarithmTail(s) - f, exponent * getLn2Low(x));
  return withSpecialLogarithms(x, mulAdd(exponent, getLn2High(x), f + rest));
}

Number log1p(Number x) {
  Number sum = 1 + x;
  Number lost = select(isPositiveAndFinite(sum), (x - (sum - 1)) / sum, 0);
  return select(sum == 1, x, log(sum) + lost);
}

Number pow(Number x, Number y) {
  Number base = abs(x);
  Number wide = toFloat(base, 64);
  std::optional<int> halves = countHalves(y);
  Number magnitude = halves               ? powByProducts(wide, *halves)
                     : x.getWidth() == 64 ? powInDouble(base, y)
                                          : exp(toFloat(y, 64) * log(wide));
  magnitude = toFloat(magnitude, x.getWidth());
  magnitude = select((y == 0) | (base == 1), 1, magnitude);
  Number isWhole = roundEven(y) == y;
  Number isOdd = isWhole & (roundEven(0.5 * y) != 0.5 * y);
  return select(isPositiveAndFinite(-x) & !isWhole, notANumber,
                select(isOdd, copySign(magnitude, x), magnitude));
}

Number erf(Number x) {
  if (x.getWidth() == 32)
    return copySign(erfFromOdds(abs(x)), x);
  return select(abs(x) < 1, x * polynomial(x * x, erf64), copySign(1 - erfcOfPositive(abs(x)), x));
}

Number erfc(Number x) {
  Number tail = erfcOfPositive(abs(x));
  return select(x < 0, 2 - tail, tail);
}

Number sinh(Number x) {
  Number a = abs(x);
  Number e = expm1(a);
  return copySign(
      select(a > negligibleExponent, splitExponential(a).getHalfValue(), 0.5 * (e + e / (e + 1))),
      x);
}

Number cosh(Number x) {
  Number half = splitExponential(abs(x)).getHalfValue();
  return half + 0.25 / half;
}

Number tanh(Number x) {
  if (x.getWidth() == 32) {
    // Only x^2 is held at the limit, so the value grows on from there, and the clamp makes it 1.
    Number z = atMost(x * x, tanhLimit32 * tanhLimit32);
    return clamp(x * (polynomial(z, tanhNumerator32) / polynomial(z, tanhDenominator32)), -1, 1);
  }
  Number e = expm1(atMost(2 * abs(x), negligibleExponent));
  return copySign(e / (e + 2), x);
}

Number asinh(Number x) {
  Number a = abs(x);
  return copySign(areaFunction(a, a + a * a / (1 + sqrt(mulAdd(a, a, 1)))), x);
}

Number acosh(Number x) {
  Number t = x - 1;
  return select(x < 1, notANumber, areaFunction(x, t + sqrt(mulAdd(t, t, t + t))));
}

Number atanh(Number x) {
  Number a = abs(x);
  return copySign(0.5 * log1p((a + a) / (1 - a)), x);
}

} // namespace tencast::codegen::formulas
