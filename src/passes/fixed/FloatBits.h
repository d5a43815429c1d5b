// Quantises and dequantises float32 by its bits, exactly as float instructions would.
#pragma once

#include "passes/fixed/Arithmetic.h"

namespace tencast::passes::fixed {

/// Whether the functions below take these scales: with them, no denormal number matters, and no
/// dequantised one overflows.
inline bool isOrdinaryScale(const Table &scale) {
  return scale.isFinite() && scale.getLeast() >= 0x1p-90 && scale.getMost() <= 0x1p90;
}

/// ONNX rounds ties to even, and TFLite away from zero.
enum class Ties : uint8_t { ToEven, Away };

/// `round(x / scale)`, or with `divides` false `round(x * scale)`. A result beyond 2^22 is only
/// known to be that large, and that of NaN is arbitrary.
Scalar countSteps(Arithmetic &arithmetic, const Scalar &x, const Table &scale, bool divides,
                  Ties ties);

/// `float(x) * scale`, for an `x` that is not the least integer.
Scalar scaleToFloat(Arithmetic &arithmetic, const Scalar &x, const Table &scale);

/// Of a float32.
inline Scalar hasNaNBits(const Scalar &x) {
  return (x.bitcast(ElementType::Int32) & INT32_MAX) > 0x7F800000;
}

} // namespace tencast::passes::fixed
