// The discrete Fourier transform of a length that is free, or has a large prime factor.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// As `transformFourier`, but it computes in float64.
Expected<Tensor> transformAnyLength(TensorBuilder &emitter, const Tensor &signal, const Expr &count,
                                    bool isInverse);

} // namespace tencast::importer
