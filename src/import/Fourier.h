// The discrete Fourier transform, as a few small matrix products.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// The first `count` bins of the transform of `signal`, which is `[..., length, 1 or 2]`: real
/// numbers, or pairs of a real and an imaginary part. It is float32 or float64, and not empty along
/// the length. The result is `[..., count, 2]`. An inverse is not divided by the length.
Expected<Tensor> transformFourier(TensorBuilder &emitter, const Tensor &signal, const Expr &count,
                                  bool isInverse);

} // namespace tencast::importer
