// LU, Cholesky, and triangular and tridiagonal systems, with LAPACK's conventions.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

struct Lu {
  Matrices factors; ///< U, and below the diagonal L, whose own diagonal is all ones.
  /// `int32[batch, steps, 1]`. Step `i` swaps row `i` with this row, which counts from 0.
  Tensor pivots;
};

/// With partial pivoting, of matrices of any shape. A pivot of zero leaves its column as it is.
Expected<Lu> factorLu(TensorBuilder &e, const Matrices &a);

/// The upper triangular U with `a = adjoint(U) U`, from the upper triangle of `a`. Where `a` is not
/// positive definite, an element of U's diagonal is not positive, and the later rows mean nothing.
/// Nor does what the result holds below its diagonal.
Expected<Matrices> factorCholesky(TensorBuilder &e, const Matrices &a);

struct Triangle {
  bool isLower;
  bool hasUnitDiagonal = false;
};

/// The X with `a X = b`. It reads nothing of `a` outside the triangle.
Expected<Matrices> solveTriangular(TensorBuilder &e, const Matrices &a, const Matrices &b,
                                   Triangle triangle);
/// The same for one block of a blocked algorithm, whose `b` has contiguous rows. Only the first
/// `count` rows to be substituted change.
Expected<Matrices> solveBlock(TensorBuilder &e, const Matrices &a, const Matrices &b,
                              Triangle triangle, const Expr &count);

/// The diagonals of a matrix or of a triangular factor, from the left, each as `[batch, rows, 1]`.
using Diagonals = std::array<Matrices, 3>;

struct TridiagonalSolution {
  Matrices x;
  Diagonals factor; ///< U, which the swaps of rows have given a third diagonal.
};

/// By elimination with partial pivoting. The two elements of `a` that lie outside the matrix are
/// ignored. If it `perturbs`, a pivot by which a quotient would overflow is moved away from zero.
TridiagonalSolution solveTridiagonal(TensorBuilder &e, const Diagonals &a, const Matrices &b,
                                     bool perturbs);

} // namespace tencast::linalg
