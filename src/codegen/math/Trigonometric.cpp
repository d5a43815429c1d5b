// The trigonometric functions, right for arguments of any size, and their inverses.
#include "codegen/math/Coefficients.h"
#include "codegen/math/Functions.h"

#include <cmath>
#include <numbers>

namespace tencast::codegen::formulas {
namespace {

using namespace coefficients;
using std::numbers::pi;

/// The width of a digit of 2 / pi. Its product with an f32, or with half of an f64, is exact.
constexpr int digitBits = 26;
/// Enough digits for every f32, and for an f64 below 2^80, however near a multiple of pi / 2.
constexpr size_t windowDigits = 8;

/// Below this, the quadrant's products with the first pieces of `halfPi` are exact.
constexpr double leastLarge = 0x1p20;
/// Below this, an argument needs no reduction.
constexpr double leastModerate = 0.78;
/// An integer that is added to this shows in the low bits of the sum.
constexpr double integerShift = 0x1.8p52;

/// The digits of 2 / pi that matter to `x`, an f64, which is scaled down to match them. The others
/// would only add whole turns.
llvm::SmallVector<Number> selectDigits(Number &x, size_t largestSkip) {
  llvm::SmallVector<Number> digits;
  for (double digit : twoOverPi)
    digits.push_back(Operand(digit).like(x));
  for (size_t skip = largestSkip; skip > 0; skip /= 2) {
    int bits = static_cast<int>(skip) * digitBits;
    Number isLarge = abs(x) >= std::ldexp(1.0, 54 + bits);
    x = select(isLarge, x * std::ldexp(1.0, -bits), x);
    for (size_t i = 0; i < windowDigits + skip - 1 && i + skip < digits.size(); ++i)
      digits[i] = select(isLarge, digits[i + skip], digits[i]);
  }
  digits.truncate(windowDigits);
  return digits;
}

/// x = quadrant * pi / 2 + r, where |r| <= pi / 4. Only the quadrant's two low bits count.
struct Angle {
  Number quadrant;
  Number r;
};

/// Takes the nearest multiple of pi / 2 away, piece by piece.
Angle reduceModerate(Number x) {
  Number r = toFloat(x, 64);
  Number shifted = mulAdd(r, 2 / pi, integerShift);
  Number quadrant = shifted - integerShift;
  // The pieces are positive, which keeps the sign of a zero.
  for (double piece : byPrecision<Table>(x, halfPi32, halfPi64))
    r = mulAdd(quadrant, -piece, r);
  return {resize(toBits(shifted), x.getWidth()), toFloat(r, x.getWidth())};
}

/// Multiplies by 2 / pi in exact pieces, and sheds whole quadrants after each.
Angle reduceLarge(Number x) {
  bool isDouble = x.getWidth() == 64;
  Number wide = toFloat(x, 64);
  llvm::SmallVector<Number> digits = selectDigits(wide, isDouble ? 32 : 0);
  llvm::SmallVector<Number, 2> pieces = {isDouble ? highHalf(wide) : wide};
  if (isDouble)
    pieces.push_back(wide - pieces.front());

  Number fraction = Operand(0).like(wide);
  Number quadrant = Operand(integerShift).like(wide);
  for (auto [place, digit] : llvm::enumerate(digits)) {
    for (Number piece : pieces) {
      Number term = piece * (digit * std::ldexp(1.0, -digitBits * static_cast<int>(place + 1)));
      Number sum = fraction + mulAdd(roundEven(0.25 * term), -4, term);
      Number whole = roundEven(sum);
      fraction = sum - whole;
      quadrant = quadrant + whole;
    }
  }
  return {resize(toBits(quadrant), x.getWidth()), toFloat(fraction * (pi / 2), x.getWidth())};
}

/// x + x^3 P(x^2), for a function that has the sign of x.
Number oddSeries(Number x, Table coefficients) {
  Number z = x * x;
  return copySign(mulAdd(x * z, polynomial(z, coefficients), x), x);
}

Number sinNearZero(Number r) { return oddSeries(r, byPrecision<Table>(r, sin32, sin64)); }

Number cosNearZero(Number r) {
  Number z = r * r;
  return mulAdd(z, polynomial(z, byPrecision<Table>(r, cos32, cos64)), 1);
}

Number tanNearZero(Number r) { return sinNearZero(r) / cosNearZero(r); }

Number sinOf(Angle angle) {
  Number value = select((angle.quadrant & 1) == 0, sinNearZero(angle.r), cosNearZero(angle.r));
  return select((angle.quadrant & 2) == 0, value, -value);
}

Number cosOf(Angle angle) { return sinOf({angle.quadrant + 1, angle.r}); }

Number tanOf(Angle angle) {
  Number sine = sinNearZero(angle.r);
  Number cosine = cosNearZero(angle.r);
  Number isEven = (angle.quadrant & 1) == 0;
  return select(isEven, sine, -cosine) / select(isEven, cosine, sine);
}

/// Each way to reduce serves its own range, so a result never depends on the other lanes.
template <Number (*Finish)(Angle)>
Number reduceAnd(Number x, llvm::StringRef name) {
  return unlessRare(Finish(reduceModerate(x)), abs(x) >= leastLarge, x, name,
                    [](Number large) { return Finish(reduceLarge(large)); });
}

/// A scalar is often a link in a chain, and the reduction is most of its latency. Skipping that
/// where it would change nothing gives the same bits.
Number skipIfSmall(Number x, Unary nearZero, Unary anywhere) {
  return x.isScalar() ? branch(abs(x) < leastModerate, x, nearZero, anywhere) : anywhere(x);
}

} // namespace

Number sin(Number x) {
  return skipIfSmall(x, sinNearZero, [](Number any) { return reduceAnd<sinOf>(any, "large_sin"); });
}

Number cos(Number x) {
  return skipIfSmall(x, cosNearZero, [](Number any) { return reduceAnd<cosOf>(any, "large_cos"); });
}

Number tan(Number x) {
  return skipIfSmall(x, tanNearZero, [](Number any) { return reduceAnd<tanOf>(any, "large_tan"); });
}

Number atan(Number x) {
  Number a = abs(x);
  Number angle = oddSeries(select(a > 1, 1 / a, a), byPrecision<Table>(x, atan32, atan64));
  return copySign(select(a > 1, (pi / 2) - angle, angle), x);
}

Number asin(Number x) { return atan(x / sqrt((1 - x) * (1 + x))); }

Number acos(Number x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }

} // namespace tencast::codegen::formulas
