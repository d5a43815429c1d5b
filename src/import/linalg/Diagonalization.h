// What the solvers behind `eigh` and `svd` take and give, and the steps before and after them.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// Which of the two decompositions a solver is to find.
enum class Spectrum : uint8_t { Eigenvalues, SingularValues };

/// A real `A = left^T diag(values) right`, where the rows of `left` and `right` are orthonormal.
struct Diagonalization {
  Tensor values; ///< `[batch, n]`. One is NaN if an iteration did not converge.
  Tensor left;   ///< `[batch, n, n]`. For eigenvalues, it is `right`.
  Tensor right;
};

/// With eigenvalues in ascending order, or with singular values made positive and in descending
/// order. Equal values keep their order. The vectors may be null. One NaN among a matrix's values
/// makes them all NaN.
Diagonalization sortValues(TensorBuilder &e, const Diagonalization &found, Spectrum spectrum);

/// One bool, for a loop's condition. No element of `flags` may be negative.
Tensor isAnyPositive(TensorBuilder &e, const Tensor &flags);

/// The least positive float32 or float64 that is not a denormal.
double getLeastNormal(ElementType type);
/// The greatest power of two that is not above `x`, which is positive and not a denormal.
Scalar roundDownToPowerOfTwo(const Scalar &x);

/// Scales each matrix by a power of two, so that the solvers may square its elements.
class Normalization {
public:
  /// What the largest element becomes, within a factor of four. It leaves room for sums of
  /// squares, and the rest of the range for small elements.
  static double getTarget(ElementType type) {
    return type == ElementType::Float64 ? 0x1p256 : 0x1p32;
  }

  Normalization(TensorBuilder &e, const Matrices &a);

  /// A matrix that holds a NaN or an infinity becomes zeros, so that no solver meets either.
  const Matrices &getMatrices() const { return scaled; }
  /// Undoes the scaling for `[batch, n]` values.
  Tensor restore(const Tensor &values) const;
  /// LAPACK's `info`, `int32[batch]`: 1 where the matrix was replaced or its sorted values are NaN.
  Tensor getInfo(const Tensor &values) const;

private:
  TensorBuilder &e;
  /// `[batch, 1, 1]`: the square root of the scale, which may itself be out of range, or 0.
  Tensor roots;
  Matrices scaled;
};

} // namespace tencast::linalg
