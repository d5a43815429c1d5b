// The steps that the factorisations of Householder.h share. All work on transposes, so that each
// column of the user's matrix is contiguous: `columns[batch, c, r]` is `A[r, c]`.
#pragma once

#include "import/linalg/Householder.h"
#include "import/linalg/Sweeps.h"

namespace tencast::linalg {

using ComplexFormula = llvm::function_ref<Complex(Point &)>;

/// The sums of `term` along one axis of `shape`, which stays with extent 1.
ComplexTensor sumAlong(TensorBuilder &e, ArrayRef<Expr> shape, int64_t axis, ComplexFormula term);

/// For an integer `exponent` of a normal number of that type.
Scalar makePowerOfTwo(const Scalar &exponent, ElementType type);
/// A power of two that brings `size` near 1. It and its inverse are normal numbers.
Scalar getUnitScale(const Scalar &size);
/// The 2-norm of each row from the index `first` on, as `[batch, rows, 1]`.
Tensor getRowNorms(TensorBuilder &e, const Matrices &x, const Expr &first);

/// The arithmetic of one reflector. It is done on a vector that was multiplied by `scale`, so that
/// no sum or quotient can leave the range.
class ReflectorScalars {
public:
  /// `alpha` is the element at the pivot, and `largest` the greatest `maxOfAbs` after it.
  static Scalar getScale(const Complex &alpha, const Scalar &largest) {
    return getUnitScale(max(largest, maxOfAbs(alpha)));
  }
  /// `squares` is the sum of those of the scaled elements, from the pivot on.
  ReflectorScalars(const Complex &alpha, const Scalar &largest, const Scalar &scale,
                   const Scalar &squares);

  Complex getTau() const { return select(isIdentity, 0, (beta - alpha * scale) / beta); }
  Scalar getBeta() const { return select(isIdentity, alpha.real, beta / scale); }
  /// What `v` holds for an element after the pivot.
  Complex getElement(const Complex &x) const;

private:
  Complex alpha;
  Scalar scale;
  Scalar beta; ///< Scaled.
  Scalar isIdentity;
};

/// `H = I - tau v v^H`, for which `H^H x` is `beta` at the pivot and zero after it, as `larfg`.
struct Reflector {
  Matrices vector; ///< `[batch, 1, length]`: zeros before the pivot, and 1 at it.
  Matrices tau;    ///< `[batch, 1, 1]`.
  Tensor beta;     ///< `[batch, 1, 1]`.
};
/// For `x` of `[batch, 1, length]`. A pivot past its end gives the identity.
Reflector makeReflector(TensorBuilder &e, const Matrices &x, const Expr &pivot);

/// Applies `I - tau v v^H` to the columns, from `firstColumn` on, of the matrix whose `shape` and
/// `element`s are given. That is one kernel, which may overwrite what `element` reads.
Matrices reflectColumns(TensorBuilder &e, ArrayRef<Expr> shape, ComplexFormula element,
                        const Matrices &vector, const Matrices &tau, const Expr &firstColumn = 0);
Matrices reflectColumns(TensorBuilder &e, const Matrices &columns, const Matrices &vector,
                        const Matrices &tau, const Expr &firstColumn = 0);

/// Applies the product of a block of reflectors, or its adjoint, by matrix products. `vectors` has
/// a row for each, and `taus` is `[batch, count, 1]`.
Expected<Matrices> reflectColumnsByBlock(TensorBuilder &e, const Matrices &columns,
                                         const Matrices &vectors, const Matrices &taus,
                                         bool isAdjoint);

/// The first `count` of those that a sweep has gathered, without their padding.
Reflectors trimReflectors(TensorBuilder &e, const Matrices &vectors, const Matrices &taus,
                          const Expr &count, const Expr &order);

} // namespace tencast::linalg
