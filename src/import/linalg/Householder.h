// Factorisations by Householder reflectors, with LAPACK's signs and scale factors. No norm in them
// overflows or underflows, so a matrix needs no scaling first. A NaN spreads, and stops nothing.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// The unitary matrices `Q = H(0) H(1) ... H(count - 1)`, where `H(i) = I - tau(i) v(i) v(i)^H`.
struct Reflectors {
  /// `[batch, count, order]`. Row `i` is all of `v(i)`: at least `i` zeros, a one, and the rest.
  Matrices vectors;
  ComplexTensor taus; ///< `[batch, count]`.

  const Expr &getCount() const { return vectors.getExtent(1); }
  const Expr &getOrder() const { return vectors.getExtent(2); }
};

/// `Q c`, or with `isAdjoint` `Q^H c`. `c` may be real where Q is complex. The work is done on its
/// transpose, so a `c` that is stored by columns is not transposed, and the result is a view.
Expected<Matrices> applyReflectors(TensorBuilder &e, const Reflectors &q, const Matrices &c,
                                   bool isAdjoint = false);
/// The first `columns` of Q, which are at least as many as the reflectors. It takes two thirds of
/// the time of applying Q to an identity.
Expected<Matrices> multiplyReflectors(TensorBuilder &e, const Reflectors &q, const Expr &columns);

/// `A = Q R`, as `geqrf`.
struct Qr {
  Reflectors q; ///< `min(rows, columns)` of them.
  Matrices r;   ///< `[batch, min(rows, columns), columns]`, with zeros below the diagonal.
};
Expected<Qr> factorQr(TensorBuilder &e, const Matrices &a);

/// `A[:, order] = Q R`, where each step takes the longest of the columns that are left, as `geqp3`.
struct PivotedQr {
  Qr factors;
  Tensor order; ///< `int32[batch, columns]`.
};
/// The columns that `isLeading`, `bool[batch, columns]`, marks come first.
Expected<PivotedQr> factorPivotedQr(TensorBuilder &e, const Matrices &a, const Tensor &isLeading);

/// `A = Q T Q^H` with a real symmetric T, as `sytrd` and `hetrd` give for the lower triangle.
struct Tridiagonal {
  Reflectors q;       ///< `n - 1` of them.
  Tensor diagonal;    ///< `[batch, n]`.
  Tensor offDiagonal; ///< `[batch, n - 1]`.
};
/// Reads only the lower triangle of the Hermitian `a`, and the real part of its diagonal. `n >= 1`.
Expected<Tridiagonal> reduceToTridiagonal(TensorBuilder &e, const Matrices &a);

/// `A = Q B P^H` with a real upper bidiagonal B, as `gebrd`.
struct Bidiagonal {
  Reflectors q;       ///< `columns` of them, of the order `rows`.
  Reflectors p;       ///< `columns - 1` of them, of the order `columns`.
  Tensor diagonal;    ///< `[batch, columns]`.
  Tensor offDiagonal; ///< `[batch, columns - 1]`.
};
/// For `rows >= columns >= 1`. With half as many rows again or more, `factorQr` first is faster.
Expected<Bidiagonal> reduceToBidiagonal(TensorBuilder &e, const Matrices &a);

/// `A = Q H Q^H` with zeros below the first subdiagonal of H, as `gehrd`.
struct Hessenberg {
  Reflectors q; ///< `n - 1` of them.
  Matrices h;
};
/// For `n >= 1`.
Expected<Hessenberg> reduceToHessenberg(TensorBuilder &e, const Matrices &a);

} // namespace tencast::linalg
