// The eigenvalues of Hermitian matrices, and the singular values of any.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// `A = vectors diag(values) vectors^H`, as `syevd` and `heevd`.
struct HermitianEigen {
  Tensor values; ///< `[batch, n]`, ascending.
  Matrices vectors;
  /// `int32[batch]`: 1 if the matrix holds a NaN or an infinity, or an iteration did not converge.
  /// The results then mean nothing.
  Tensor info;
};
/// Reads only one triangle, and the real part of the diagonal.
Expected<HermitianEigen> decomposeHermitian(TensorBuilder &e, const Matrices &a, bool isLower);

enum class SingularVectors : uint8_t {
  None,
  Thin, ///< One on each side for each value.
  Full,
};

/// `A = left diag(values) right^H`, as `gesdd`.
struct Svd {
  Tensor values; ///< `[batch, min(rows, columns)]`, descending.
  Matrices left;
  Matrices right;
  Tensor info; ///< As above.
};
Expected<Svd> decomposeSingular(TensorBuilder &e, const Matrices &a, SingularVectors wanted);

} // namespace tencast::linalg
