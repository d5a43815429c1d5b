// Turns the probabilities of one-against-one classifiers into a probability for each class.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// `wins[i, j, row]` is the probability of class `i` against class `j`, and 0 where they are the
/// same. Gives `[rows, classes]`.
Expected<Tensor> couplePairs(TensorBuilder &e, const Tensor &wins);

} // namespace tencast::onnx
