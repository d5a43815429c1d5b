// Divide and conquer, for the eigenvalues of a real symmetric tridiagonal matrix and the singular
// values of a real upper bidiagonal one.
#pragma once

#include "import/linalg/Diagonalization.h"

namespace tencast::linalg {

/// `diagonal` is `[batch, n]` and `offDiagonal` is `[batch, n - 1]`, of a matrix that
/// `Normalization` has scaled. `n` may be symbolic. The values come in no order.
Expected<Diagonalization> divideAndConquer(TensorBuilder &e, const Tensor &diagonal,
                                           const Tensor &offDiagonal, Spectrum spectrum,
                                           bool wantsVectors);

} // namespace tencast::linalg
