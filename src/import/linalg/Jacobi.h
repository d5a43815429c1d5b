// Jacobi's method for the eigenvalues or singular values of small real matrices.
#pragma once

#include "import/linalg/Diagonalization.h"

namespace tencast::linalg {

/// Whether it is faster than divide and conquer for matrices of that order.
bool suitsJacobi(const Expr &order);

/// `a` is square, of a fixed order, scaled by `Normalization`, and for eigenvalues symmetric. The
/// values come in no order, and singular values with either sign.
Expected<Diagonalization> solveByJacobi(TensorBuilder &e, const Tensor &a, Spectrum spectrum,
                                        bool wantsVectors);

} // namespace tencast::linalg
