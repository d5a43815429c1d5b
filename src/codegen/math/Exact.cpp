// The functions whose results are exact: rounding, roots, remainders, integer powers and
// conversions.
#include "codegen/math/Functions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

namespace tencast::codegen::formulas {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;

/// Turns the exponent field of an f16, shifted into an f32's place, into an f32's.
constexpr int halfToSingleBias = (127 - 15) << 23;
/// The bits by which an f32's significand is longer than an f16's.
constexpr unsigned halfToSingleShift = 13;
constexpr int halfInfinity = 0x7c00;
constexpr int halfNaN = 0x7e00;
constexpr int bfloatNaN = 0x7fc0;

/// Shifts right, rounding to the nearest and ties to even.
Number shiftRounding(Number bits, unsigned count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

/// One step of long division, on positive f64s: takes up to 24 bits of quotient off `a`, exactly.
Number reduceOnce(Number a, Number b, int scalings) {
  Number divisor = b;
  for (int i = 0; i < scalings; ++i) {
    Number ratio = atMost(a / divisor, 0x1p1023);
    Number power = fromBits(toBits(ratio) & (int64_t(0x7ff) << 52));
    divisor = select(power > 0x1p23, divisor * (power * 0x1p-23), divisor);
  }
  Number quotient = floor(a / divisor);
  Number high = highHalf(divisor);
  Number rest = (a - quotient * high) - quotient * (divisor - high);
  return select(rest < 0, rest + divisor, rest);
}

} // namespace

Number roundEven(Number x) {
  if (x.builder->hasRounding)
    return x.apply<math::RoundEvenOp>();
  // From here on every float is whole, so a sum with it loses its fraction.
  double whole = std::ldexp(1.0, static_cast<int>(getFractionBits(x)));
  return select(abs(x) < whole, copySign((abs(x) + whole) - whole, x), x);
}

Number floor(Number x) {
  if (x.builder->hasRounding)
    return x.apply<math::FloorOp>();
  Number nearest = roundEven(x);
  return select(nearest > x, nearest - 1, nearest);
}

Number ceil(Number x) { return x.builder->hasRounding ? x.apply<math::CeilOp>() : -floor(-x); }

Number trunc(Number x) {
  return x.builder->hasRounding ? x.apply<math::TruncOp>() : copySign(floor(abs(x)), x);
}

Number round(Number x) {
  double belowHalf = byPrecision(x, 0x1.fffffep-2, 0x1.fffffffffffffp-2);
  return copySign(floor(abs(x) + belowHalf), x);
}

Number sqrt(Number x) {
  if (x.getWidth() <= x.builder->floatBits)
    return x.apply<math::SqrtOp>();
  unsigned fractionBits = getFractionBits(x);
  int64_t implicitOne = int64_t(1) << fractionBits;
  Number isDenormal = x < byPrecision(x, 0x1p-126, 0x1p-1022);
  Number bits = toBits(abs(select(isDenormal, x * 0x1p54, x)));
  Number twiceExponent = (bits >> fractionBits) + byPrecision(x, 127, 1023);
  Number significand = (bits & (implicitOne - 1)) | implicitOne;
  // The remainder, the root so far, and the bit to try. The root gets one bit more than it keeps.
  State done = repeatWhile(
      {select((twiceExponent & 1) != 0, significand << 2, significand << 1), Operand(0).like(bits),
       Operand(2 * implicitOne).like(bits)},
      [](const State &state) { return state[2] != 0; },
      [](const State &state) {
        Number left = state[0] - ((state[1] << 1) + state[2]);
        return State{select(left < 0, state[0], left) << 1,
                     select(left < 0, state[1], state[1] + state[2]), state[2] >> 1};
      });
  // A root is never halfway between two floats.
  Number root = fromBits((((twiceExponent >> 1) - 1) << fractionBits) + ((done[1] + 1) >> 1));
  return select((x > 0) & (x < infinity), select(isDenormal, root * 0x1p-27, root),
                select(x < 0, notANumber, x));
}

Number fmod(Number x, Number y) {
  Number a = toFloat(abs(x), 64);
  Number b = toFloat(abs(y), 64);
  Number isDefined = (a < infinity) & (b > 0);
  Number divides = isDefined & (a >= b);
  // The ratio of two f64s may be near 2^2100, which takes three factors to span.
  int scalings = byPrecision(x, 1, 3);
  State done = repeatWhile(
      {select(divides, a, 0), select(divides, b, 1)},
      [](const State &state) { return state[0] >= state[1]; },
      [&](const State &state) {
        return State{reduceOnce(state[0], state[1], scalings), state[1]};
      });
  return select(divides, copySign(toFloat(done[0], x.getWidth()), x),
                select(isDefined, x, notANumber));
}

Number integerPower(Number base, Number exponent) {
  Number one = Operand(1).like(base);
  // With a negative exponent, only 1 and -1 give a whole number, and only its parity matters.
  State done = repeatWhile(
      {one, base, select(exponent < 0, exponent & 1, exponent)},
      [](const State &state) { return state[2] > 0; },
      [&](const State &state) {
        return State{state[0] * select((state[2] & 1) != 0, state[1], one), state[1] * state[1],
                     state[2] >> 1};
      });
  return select((exponent >= 0) | (base == 1) | (base == -1), done[0], 0);
}

Number widenHalf(Number x) {
  Number bits = resize(toBits(x), 32);
  if (x.getElementType().isBF16())
    return fromBits(bits << 16);
  Number magnitude = bits & 0x7fff;
  Number normal = (magnitude << halfToSingleShift) + halfToSingleBias;
  Number denormal = toBits(toFloat(magnitude, 32) * 0x1p-24);
  Number wide = select(magnitude < 0x400, denormal,
                       select(magnitude < halfInfinity, normal, normal + halfToSingleBias));
  return fromBits(wide | ((bits & 0x8000) << 16));
}

Number narrowToHalf(Number x, mlir::Type half) {
  auto asHalf = [&](Number bits) { return resize(bits, 16).convert<arith::BitcastOp>(half); };
  if (half.isBF16())
    return asHalf(select(isNaN(x), bfloatNaN, shiftRounding(toBits(x), 16)));
  Number a = abs(x);
  Number normal = shiftRounding(toBits(a) - halfToSingleBias, halfToSingleShift);
  // The last place of 0.5 is worth an f16's smallest denormal, so the sum does the rounding.
  Number denormal = toBits(a + 0.5) & 0x7ff;
  Number magnitude =
      select(isNaN(x), halfNaN, select(a < 0x1p-14, denormal, atMost(normal, halfInfinity)));
  return asHalf(magnitude | ((toBits(x) >> 16) & 0x8000));
}

// Rounding twice is harmless if the first goes "to odd": towards zero, with the last bit set when
// anything was lost.
Number prepareForHalf(Number x, bool isSigned) {
  if (!x.isFloat()) {
    if (x.getWidth() > 53) {
      constexpr int lostBits = 0x7ff;
      Number fits = (x < (int64_t(1) << 53)) & (x >= (isSigned ? -(int64_t(1) << 53) : 0));
      x = select(fits, x, (x | ((x & lostBits) + lostBits)) & ~lostBits);
    }
    mlir::Type exact = x.getWidth() > 24 ? x.builder->getF64Type() : x.builder->getF32Type();
    x = isSigned ? x.convert<arith::SIToFPOp>(exact) : x.convert<arith::UIToFPOp>(exact);
  }
  if (x.getWidth() <= 32)
    return x;
  Number nearest = toBits(toFloat(x, 32));
  Number back = toFloat(fromBits(nearest), 64);
  Number towardsZero = select(abs(back) > abs(x), nearest - 1, nearest);
  return fromBits(select(back == x, nearest, towardsZero | 1));
}

} // namespace tencast::codegen::formulas
