// The discrete Fourier transform of a length that only a run can tell.
#pragma once

#include "import/Complex.h"

namespace tencast::importer {

/// The first `count` bins along the axis. It computes in float64.
Expected<ComplexTensor> transformFreeLength(TensorBuilder &e, const ComplexTensor &signal,
                                            int64_t axis, const Expr &count);

} // namespace tencast::importer
