// The steps of a linear model, which support vector machines also take.
#pragma once

#include "import/onnx/ml/Scores.h"

namespace tencast::onnx {

/// A list attribute as `float32[rows, columns]`. `rowName` says in messages what the rows are.
Expected<Tensor> readMatrix(Node &node, StringRef name, int64_t rows, StringRef rowName);

/// The node's input, as float32 rows as long as those of `matrix`.
Expected<Tensor> readFeatures(Node &node, const Tensor &matrix);

/// The dot product of each row of `x` with each row of `matrix`.
Expected<Tensor> multiplyRows(TensorBuilder &e, const Tensor &x, const Tensor &matrix);

/// `applyPostTransform`, except that ONNX Runtime applies only PROBIT to a single column.
Tensor transformLinearScores(TensorBuilder &e, const Tensor &scores, PostTransform transform);

/// The two columns of a binary classifier with one score. Without LOGISTIC, ONNX Runtime takes the
/// score for a probability, and applies no softmax.
Tensor splitBinaryScore(TensorBuilder &e, const Tensor &scores, PostTransform transform);

} // namespace tencast::onnx
