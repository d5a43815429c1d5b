// Short Fourier transforms as straight code, on scalars or on vectors whose lanes are independent.
#pragma once

#include "codegen/Emitter.h"

namespace tencast::codegen {

struct ComplexValue {
  Value real;
  Value imag;
};

using ComplexValues = SmallVector<ComplexValue, 8>;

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

private:
  ComplexValues transformPrime(ArrayRef<ComplexValue> x);
  ComplexValues transformInTwoSteps(ArrayRef<ComplexValue> x, int64_t rows);
  /// `x * exp(-2 pi i * turns / period)`.
  ComplexValue rotate(const ComplexValue &x, int64_t turns, int64_t period);
  /// `x * factor + sum`.
  ComplexValue addScaled(const ComplexValue &x, double factor, const ComplexValue &sum);
  Value negate(Value x) { return e.op<arith::NegFOp>(x); }
  Value getNumber(Value model, double number);

  Emitter &e;
};

} // namespace tencast::codegen
