// Complex numbers as pairs of real ones. The imaginary part may be absent, and arithmetic then
// emits nothing for it, so that one algorithm serves real and complex numbers.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// One element. A `Scalar` or a literal converts to it, as in `2 * conj(z) - x`.
struct Complex {
  // NOLINTBEGIN(google-explicit-constructor)
  Complex(double literal) : real(literal) {}
  Complex(const Scalar &real) : real(real) {}
  // NOLINTEND(google-explicit-constructor)
  /// At most one of the parts may be a literal.
  Complex(const Scalar &real, const Scalar &imag)
      : real(imag.adopt(real)), imag(real.adopt(imag)) {}

  bool isComplex() const { return imag.has_value(); }
  /// Of a part.
  ElementType getType() const { return real.getType(); }
  /// Zero if it is absent.
  Scalar getImag() const { return imag ? *imag : real.getValue() ? real.constant(0) : 0; }
  /// Calls `compute`, from a Scalar to a Scalar, on each part that is there.
  template <typename Function>
  Complex mapParts(Function compute) const {
    Scalar first = compute(real);
    return imag ? Complex(first, compute(*imag)) : Complex(first);
  }
  Complex to(ElementType part) const {
    return mapParts([&](const Scalar &x) { return x.to(part); });
  }

  Complex operator-() const { return mapParts(std::negate()); }
  friend Complex operator+(const Complex &lhs, const Complex &rhs);
  friend Complex operator-(const Complex &lhs, const Complex &rhs);
  friend Complex operator*(const Complex &lhs, const Complex &rhs);
  /// Overflows and underflows only with the quotient. An infinite operand may give NaN.
  friend Complex operator/(const Complex &lhs, const Complex &rhs);
  Scalar operator==(const Complex &rhs) const;
  Scalar operator!=(const Complex &rhs) const { return ~(*this == rhs); }

  /// At most one of the choices may be a literal.
  friend Complex select(const Scalar &condition, const Complex &yes, const Complex &no);
  /// Overflows and underflows only with the result.
  friend Scalar abs(const Complex &z);
  /// The root whose real part is not negative. That of a real number is real, or NaN.
  friend Complex sqrt(const Complex &z);
  friend Scalar isNaN(const Complex &z) {
    return z.imag ? isNaN(z.real) | isNaN(*z.imag) : isNaN(z.real);
  }

  Scalar real;
  std::optional<Scalar> imag;
};

inline Complex conj(const Complex &z) { return z.imag ? Complex(z.real, -*z.imag) : z; }
/// `abs(z)` squared, which overflows with that square.
Scalar squaredNorm(const Complex &z);
/// `|real| + |imag|`, by which LAPACK chooses pivots.
Scalar sumOfAbs(const Complex &z);
/// `max(|real|, |imag|)`, by which to scale.
Scalar maxOfAbs(const Complex &z);
/// `z / abs(z)`, and 1 for zero.
Complex getPhase(const Complex &z);
/// `sqrt(x * x + y * y)`, which overflows and underflows only with the result.
Scalar hypot(const Scalar &x, const Scalar &y);

/// Two tensors of one shape and type. For real numbers, `imag` is null.
struct ComplexTensor {
  ComplexTensor() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  ComplexTensor(const Tensor &real, const Tensor &imag = {}) : real(real), imag(imag) {}

  explicit operator bool() const { return static_cast<bool>(real); }
  bool isComplex() const { return static_cast<bool>(imag); }
  /// Of a part.
  ElementType getType() const { return real.type; }
  ArrayRef<Expr> getShape() const { return real.getShape(); }
  int64_t getRank() const { return real.getRank(); }
  const Expr &getExtent(int64_t axis) const { return real.getExtent(axis); }
  /// Those that are there.
  Tensors getParts() const { return imag ? Tensors{real, imag} : Tensors{real}; }

  /// Calls `compute` on each part that is there, as for a reshape, a slice or a sum. It gives a
  /// Tensor or an Expected one, and so does this.
  template <typename Function>
  auto mapParts(Function compute) const {
    if constexpr (std::is_same_v<decltype(compute(real)), Tensor>) {
      Tensor first = compute(real);
      return ComplexTensor(first, imag ? compute(imag) : Tensor());
    } else {
      return mapPartsOrFail(compute);
    }
  }

  Tensor real;
  Tensor imag;

private:
  Expected<ComplexTensor>
  mapPartsOrFail(llvm::function_ref<Expected<Tensor>(const Tensor &)> compute) const;
};

using ComplexTensors = SmallVector<ComplexTensor, 4>;

/// All their parts in one list, as a loop carries them.
Tensors flatten(ArrayRef<ComplexTensor> tensors);
/// Undoes that for the first of `parts`, which become real or complex as the `models` are.
ComplexTensors unflatten(ArrayRef<Tensor> parts, ArrayRef<ComplexTensor> models);

// As the members of Point.
Complex read(Point &point, const ComplexTensor &tensor);
Complex read(Point &point, const ComplexTensor &tensor, ArrayRef<Expr> at,
             ArrayRef<Expr> guards = {});
Complex gather(Point &point, const ComplexTensor &tensor, ArrayRef<Expr> at, ArrayRef<int64_t> axes,
               ArrayRef<Scalar> indices);

/// A map for each part of what `compute` gives.
ComplexTensor mapComplex(TensorBuilder &e, ArrayRef<Expr> shape,
                         llvm::function_ref<Complex(Point &)> compute);
/// With an imaginary part of zeros, if it has none and `isWanted`.
ComplexTensor makeComplex(TensorBuilder &e, const ComplexTensor &tensor, bool isWanted = true);
/// Without its imaginary part, if that is known to be all zeros, as in a converted real tensor.
ComplexTensor dropZeroImag(const ComplexTensor &tensor);
ComplexTensor conj(TensorBuilder &e, const ComplexTensor &tensor);
/// Keeps the axes, with extent 1.
ComplexTensor sum(TensorBuilder &e, const ComplexTensor &tensor, ArrayRef<int64_t> axes);
Expected<ComplexTensor> concat(TensorBuilder &e, ArrayRef<ComplexTensor> tensors, int64_t axis);

/// Extends `multiply`, which is linear in both of its real operands, to complex ones.
Expected<ComplexTensor>
multiplyByParts(TensorBuilder &e, const ComplexTensor &lhs, const ComplexTensor &rhs,
                llvm::function_ref<Expected<Tensor>(const Tensor &, const Tensor &)> multiply);
/// NumPy's matmul.
Expected<ComplexTensor> matmul(TensorBuilder &e, const ComplexTensor &lhs,
                               const ComplexTensor &rhs);

/// With a further last axis for the real and the imaginary part, as C and NumPy store them.
Tensor interleave(TensorBuilder &e, const ComplexTensor &tensor);
ComplexTensor deinterleave(TensorBuilder &e, const Tensor &pairs);

} // namespace tencast::importer
