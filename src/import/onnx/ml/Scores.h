// What the classifiers and regressors of ai.onnx.ml share: rows in, and scores and labels out.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// An input as `[rows, features]`. One of rank 1 is a single row.
Expected<Tensor> toRows(TensorBuilder &e, const Tensor &x);

/// In the order of the numbers that TreeEnsemble gives them.
enum class PostTransform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

/// The attribute "post_transform", where it is a string.
Expected<PostTransform> readPostTransform(Node &node);

/// Transforms each row of `[rows, columns]`, in the type of `scores`. ONNX Runtime treats a single
/// column differently in each operator, which is left to the caller.
Tensor applyPostTransform(TensorBuilder &e, const Tensor &scores, PostTransform transform);

Scalar logistic(const Scalar &x);
/// Winitzki's approximation, as in ONNX Runtime. Its relative error reaches 0.002.
Scalar probit(const Scalar &x);

/// A binary classifier's two columns from the one of `[rows, 1]`, which becomes the second.
Tensor addFirstColumn(TensorBuilder &e, const Tensor &scores,
                      llvm::function_ref<Scalar(Scalar)> getFirst);

/// For each row, as integers `[rows]`: the first column with the largest score. As in a loop that
/// keeps the best so far, a NaN wins in the first column, and in no other.
Tensor findBestColumns(TensorBuilder &e, const Tensor &scores);

/// A list of integers or of strings, such as a classifier's labels.
struct Labels {
  Ints values; ///< For strings, their indices in the model's table.
  bool areStrings = false;

  /// From the attribute `intsName` or the attribute `stringsName`. Both may be absent.
  static Expected<Labels> read(Node &node, StringRef intsName,
                               StringRef stringsName = "classlabels_strings");

  int64_t size() const { return std::ssize(values); }
  /// The label at each of `indices`, which are booleans, or integers below `size()`. The result is
  /// for the node's first output, which this marks if it holds strings.
  Tensor pick(Node &node, const Tensor &indices) const;
};

} // namespace tencast::onnx
