// The logistic function and tanh in 16-bit fixed point, as the gates of LiteRT's integer LSTM have
// them. They match it in every bit, since a recurrence would carry any difference forward.
#pragma once

#include "import/tflite/FixedMath.h"

namespace tencast::tflite {

// Each takes and gives an int32 in the range of int16. The result is Q0.15.

/// `x` is Q3.12.
Scalar logistic16(const Scalar &x);
/// `x` has from 0 to 6 bits before the point.
Scalar tanh16(const Scalar &x, int integerBits);

} // namespace tencast::tflite
