// Quotients, powers, angles and local response normalisation.
#include "import/Arithmetic.h"

#include "tencast.h"

#include <numbers>

namespace tencast::importer {

void assertDivisor(NodeBuilder &node) {
  if (!isFloat(node.getInput(1).type))
    node.assertEach(
        node.getInput(1), [](Point &, Scalar divisor) { return divisor != 0; },
        TENCAST_DIVISION_BY_ZERO, "an integer is divided by zero");
}

Scalar floorMod(Scalar a, Scalar b) {
  Scalar rest = a % b;
  if (!isFloat(a.getType()) && !isSigned(a.getType()))
    return rest;
  Scalar result = select((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
  return isFloat(a.getType()) ? result.apply<math::CopySignOp>(b) : result;
}

/// Exact wherever the result fits: only 0, 1 and -1 have such a power past the 63rd.
static Scalar integerPower(Scalar base, Scalar exponent) {
  Scalar result = base.constant(1);
  Scalar square = base;
  for (int bit = 1; bit < 64; bit *= 2) {
    result = select((exponent & bit) != 0, result * square, result);
    square = square * square;
  }
  return select(((exponent < 0) | (exponent > 63)) & (abs(base) != 1), 0, result);
}

Expected<Tensor> lowerPow(NodeBuilder &node) {
  Tensor base = node.getInput(0);
  Tensor exponent = node.getInput(1);
  std::optional<double> fixed;
  if (isFloat(base.type) && exponent.getElementCount() == 1 &&
      node.getKnownValues().getDependence(exponent.value) == Dependence::SmallConstants) {
    TENCAST_TRY(double given, node.getFloat(exponent, "Y"));
    // Float32 could not tell whether a larger one is odd.
    if (std::abs(given) <= 0x1p24)
      fixed = given;
  }
  return node.elementwise(node.getInputs(), base.type, [&](ArrayRef<Scalar> x) {
    if (fixed)
      return power(x[0], *fixed);
    if (!isFloat(base.type) && !isFloat(exponent.type))
      return integerPower(x[0], x[1].to(ElementType::Int64));
    bool needsDoubles = !isFloat(base.type) || exponent.type == ElementType::Float64;
    Scalar real = needsDoubles ? x[0].to(ElementType::Float64) : x[0];
    if (isFloat(exponent.type))
      return real.apply<math::PowFOp>(x[1].to(real.getType()));
    // As a float, a large exponent is always even.
    Scalar magnitude = abs(real);
    magnitude = magnitude.apply<math::PowFOp>(x[1].to(real.getType()));
    Scalar isOdd = (x[1] & 1) != 0;
    return select(isOdd, magnitude.apply<math::CopySignOp>(real), magnitude);
  });
}

Scalar atan2(const Scalar &y, const Scalar &x) {
  Scalar across = abs(x);
  Scalar up = abs(y);
  // Equal sides would give NaN if they are zero or infinite.
  Scalar ratio = select(up == across, select(up == 0, x.constant(0), 1), up / across);
  Scalar angle = ratio.apply<math::AtanOp>();
  Scalar isLeft = x.constant(1).apply<math::CopySignOp>(x) < 0;
  return select(isLeft, std::numbers::pi - angle, angle).apply<math::CopySignOp>(y);
}

Tensor normalizeLocally(TensorBuilder &node, const Tensor &x, int64_t axis, int64_t size,
                        double factor, double bias, double beta) {
  Tensor neighbours = node.map(join({x.getShape(), Expr(size)}), [&](Point &point) {
    Exprs at = point.getPosition();
    Expr tap = at.pop_back_val();
    at[axis] += tap - (size - 1) / 2;
    return power(point.readPadded(x, at, point.constant(x.type, 0)), 2);
  });
  Tensor sums = node.reshape(node.reduce(neighbours, x.getRank(), Reduction::Sum), x.getShape());
  return node.binary(x, sums,
                     [&](Scalar e, Scalar sum) { return e / power(sum * factor + bias, beta); });
}

} // namespace tencast::importer
