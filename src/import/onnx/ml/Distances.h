// Squared Euclidean distances between each row of one matrix and each row of another.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// From this many features on, a matrix product finds distances faster than differences do.
inline constexpr int64_t leastFeaturesForProduct = 16;

/// `[rows of x, rows of points]`, by summing the squares of differences.
Tensor sumSquaredDifferences(TensorBuilder &e, const Tensor &x, const Tensor &points);

/// The same as `|x|^2 + |p|^2 - 2 x.p`, whose error follows those norms and not the distance.
Expected<Tensor> expandSquaredDistances(TensorBuilder &e, const Tensor &x, const Tensor &points);

/// ONNX Runtime's CDist, which skl2onnx writes on request.
Expected<Tensor> lowerCDist(Node &node);

} // namespace tencast::onnx
