// The QR iteration on Hessenberg matrices, as `lahqr`: Francis's double shift for real ones, and
// Wilkinson's single shift for complex ones.
#pragma once

#include "import/linalg/Matrices.h"

namespace tencast::linalg {

/// Below this, a number is as good as zero, since its rounding error would underflow.
double getNegligibleSize(ElementType type);

struct Deflated {
  Matrices form;    ///< Triangular, but a real one may have any blocks of 2 by 2 on its diagonal.
  Matrices vectors; ///< Those that were given, times all the reflectors.
  Tensor hasFailed; ///< `bool[batch, 1, 1]`.
};
/// `h` is finite, and no product of two of its elements overflows. `vectors` may be null.
Expected<Deflated> iterateShiftedQr(TensorBuilder &e, const Matrices &h, const Matrices &vectors);

} // namespace tencast::linalg
