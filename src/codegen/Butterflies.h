// Short Fourier transforms as straight code, on scalars or on vectors whose lanes are independent.
#pragma once

#include "codegen/Emitter.h"

namespace tencast::codegen {

struct ComplexValue {
  Value real;
  Value imag;
};

using ComplexValues = SmallVector<ComplexValue, 8>;

/// It emits nothing for a part that is a constant zero, so real numbers cost about half.
class Butterflies {
public:
  explicit Butterflies(Emitter &e) : e(e) {}

  /// The forward transform of any length. The code of a prime one grows with its square.
  ComplexValues transform(ArrayRef<ComplexValue> x);

  ComplexValue add(const ComplexValue &lhs, const ComplexValue &rhs);
  ComplexValue subtract(const ComplexValue &lhs, const ComplexValue &rhs);
  /// `rhs` may be scalars.
  ComplexValue multiply(const ComplexValue &lhs, const ComplexValue &rhs);
  ComplexValue scale(const ComplexValue &x, double factor);
  ComplexValue conjugate(const ComplexValue &x) { return {x.real, negate(x.imag)}; }
  /// Bins `k` and `-k` of an odd length, from their sums over the cosines and over the sines.
  std::pair<ComplexValue, ComplexValue> joinBins(const ComplexValue &even, const ComplexValue &odd);
  /// `x * factor + sum`. `factor` may be a scalar.
  Value multiplyAdd(Value x, Value factor, Value sum);
  Value getZero(Value model) { return e.constant(e.getZeroAttr(model.getType())); }

private:
  ComplexValues transformPrime(ArrayRef<ComplexValue> x);
  ComplexValues transformInTwoSteps(ArrayRef<ComplexValue> x, int64_t rows);
  /// `x * exp(-2 pi i * turns / period)`.
  ComplexValue rotate(const ComplexValue &x, int64_t turns, int64_t period);
  /// `x * factor + sum`.
  ComplexValue addScaled(const ComplexValue &x, double factor, const ComplexValue &sum);
  Value add(Value lhs, Value rhs);
  Value negate(Value x);
  Value getNumber(Value model, double number);

  Emitter &e;
};

} // namespace tencast::codegen
