// The shape of a Fourier transform, and the roots of unity.
#include "graph/Fourier.h"

#include <cmath>
#include <numbers>

namespace tencast::graph {

FourierShape::FourierShape(FourierOp op)
    : kind(op.getNumOperands() == 1  ? FromReal
           : op.getNumResults() == 1 ? ToReal
                                     : Complex),
      axis(int64_t(op.getAxis())),
      lines(getShape(kind == ToReal ? op.getResult(0) : op.getOperand(0))),
      element(getElementType(op.getResult(0))) {
  length = std::exchange(lines[axis], 1).getConstantTerm();
}

FourierOp createFourier(mlir::ImplicitLocOpBuilder &builder, ValueRange parts, int64_t axis,
                        int64_t length, size_t results) {
  Exprs shape(getShape(parts[0]));
  shape[axis] = parts.size() == 1 ? (length / 2) + 1 : length;
  SmallVector<Type> types(results, TensorType::get(shape, getElementType(parts[0])));
  return FourierOp::create(builder, types, parts, axis);
}

std::complex<double> getUnitRoot(int64_t turns, int64_t period) {
  // In integers, the angle is reduced to an eighth of a turn on either side of an axis.
  int64_t quarters = 4 * llvm::mod(turns, period);
  int64_t nearest = (quarters + (period / 2)) / period;
  int64_t rest = quarters - (nearest * period);
  long double angle = std::numbers::pi_v<long double> / 2 * rest / period;
  std::complex<double> root(double(std::cos(angle)), -double(std::sin(angle)));
  for (; nearest > 0; --nearest)
    root = {root.imag(), -root.real()};
  return root;
}

SmallVector<int64_t> getPrimeFactors(int64_t number) {
  SmallVector<int64_t> factors;
  for (int64_t factor = 2; factor * factor <= number; ++factor)
    for (; number % factor == 0; number /= factor)
      factors.push_back(factor);
  if (number > 1)
    factors.push_back(number);
  return factors;
}

} // namespace tencast::graph
