// Exact similarities that make eigenvalues less sensitive to rounding, as `gebal`.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// `matrix[places[i], places[j]]` is `A[i, j] * scales[places[j]] / scales[places[i]]`.
struct Balanced {
  Matrices matrix;
  Tensor places; ///< `int64[batch, 1, n]`.
  Tensor scales; ///< `[batch, 1, n]`, powers of two.
};

/// Moves the rows and columns that hold an eigenvalue alone to the ends. With `mayScale`, it then
/// gives each other row about the norm of its column. `a` is finite.
Expected<Balanced> balanceMatrices(TensorBuilder &e, const Matrices &a, bool mayScale);

} // namespace tencast::linalg
