// The ways in which a layer's integer sums become its output. See `Layer::Rounding`.
#pragma once

#include "import/tflite/Quantized.h"

namespace tencast::tflite {

struct Requantization {
  ArrayRef<double> factors; ///< One, or one for each position on the last axis.
  QuantizedType output;
  Bounds bounds;
  Tensor bias; ///< May be null.
};

Tensor requantizeTwice(Node &node, const Tensor &sums, const Requantization &how);
Tensor requantizeReduced(Node &node, const Tensor &sums, const Requantization &how);
/// In 32 bits, for an output of 8.
Tensor requantizeOnce(Node &node, const Tensor &sums, const Requantization &how);
/// In 64 bits.
Tensor requantizeOnceWide(Node &node, const Tensor &sums, const Requantization &how);

} // namespace tencast::tflite
