// The eigenvalues of general square matrices, by shifted QR on the Hessenberg form.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// `A = Z T Z^H`, as `gees`. For a real A, all is real, and each pair of conjugate eigenvalues is a
/// block `[[a, b], [c, a]]` with `b c < 0` on the diagonal of T.
struct Schur {
  Matrices form;
  Matrices vectors;     ///< Zeros, if they were not wanted.
  ComplexTensor values; ///< `[batch, n]`, always complex. A pair starts with its upper one.
  Tensor hasFailed;     ///< `bool[batch]`: an element was not finite, or the iteration did not end.
};
Expected<Schur> factorSchur(TensorBuilder &e, const Matrices &a, bool wantsVectors);

/// As `geev`, which balances the matrix first. Each eigenvector is a column of length 1, whose
/// largest element is real. Those that were not wanted are zeros.
struct GeneralEigensystem {
  ComplexTensor values;
  Matrices left;
  Matrices right;
  Tensor hasFailed;
};
Expected<GeneralEigensystem> findGeneralEigensystem(TensorBuilder &e, const Matrices &a,
                                                    bool wantsLeft, bool wantsRight);

} // namespace tencast::linalg
