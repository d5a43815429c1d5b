// Discrete Fourier transforms along an axis, of float32 or float64. A length may be free, but not
// 0. No inverse is divided by it.
#pragma once

#include "import/Complex.h"

namespace tencast::importer {

/// All the bins, also of a real `signal`.
Expected<ComplexTensor> transformFourier(TensorBuilder &e, const ComplexTensor &signal,
                                         int64_t axis, bool isInverse = false);

/// The first `length / 2 + 1` bins.
Expected<ComplexTensor> transformReal(TensorBuilder &e, const Tensor &signal, int64_t axis);

/// The inverse of that. It ignores the imaginary parts that a real signal's bins cannot have.
Expected<Tensor> invertReal(TensorBuilder &e, const ComplexTensor &bins, int64_t axis,
                            const Expr &length);

} // namespace tencast::importer
