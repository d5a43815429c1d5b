// LinearClassifier and LinearRegressor.
#include "import/onnx/ml/LinearOps.h"

#include "import/Constants.h"
#include "import/onnx/ml/Scores.h"

namespace tencast::onnx {

Expected<Tensor> readMatrix(Node &node, StringRef name, int64_t rows, StringRef rowName) {
  SmallVector<double> numbers = node.getFloats(name);
  if (numbers.empty())
    return makeError("the attribute '{0}' is missing", name);
  if (std::ssize(numbers) % rows != 0)
    return makeError("'{0}' has {1} numbers, which cannot be dealt out to {2} {3}", name,
                     numbers.size(), rows, rowName);
  return makeConstant<float>(node, numbers, {rows, std::ssize(numbers) / rows});
}

Expected<Tensor> readFeatures(Node &node, const Tensor &matrix) {
  TENCAST_TRY(Tensor x, toRows(node, node.cast(node.getInput(0), ElementType::Float32)));
  return node.conform(x, {x.getExtent(0), matrix.getExtent(1)}, "the input");
}

Expected<Tensor> multiplyRows(TensorBuilder &e, const Tensor &x, const Tensor &matrix) {
  return e.matmul(x, e.transpose(matrix, {1, 0}));
}

namespace {

Expected<Tensor> scoreLinearly(Node &node, int64_t count, StringRef what,
                               ArrayRef<double> intercepts) {
  TENCAST_TRY(Tensor coefficients, readMatrix(node, "coefficients", count, what));
  TENCAST_TRY(Tensor x, readFeatures(node, coefficients));
  TENCAST_TRY(Tensor scores, multiplyRows(node, x, coefficients));
  if (intercepts.empty())
    return scores;
  return node.binary(scores, makeConstant<float>(node, intercepts), std::plus());
}

Expected<Tensor> lowerLinearClassifier(Node &node) {
  node.ignore({"multi_class"});
  TENCAST_TRY(PostTransform transform, readPostTransform(node));
  TENCAST_TRY(Labels labels, Labels::read(node, "classlabels_ints"));
  SmallVector<double> intercepts = node.getFloats("intercepts");
  int64_t count = intercepts.empty() ? labels.size() : std::ssize(intercepts);
  if (count == 0)
    return makeError("it needs 'intercepts' or labels, to tell the number of classes");
  // One score stands for two classes.
  if (int64_t classes = std::max<int64_t>(count, 2); labels.size() != classes)
    return makeError("it has {0} labels for {1} classes", labels.size(), classes);
  TENCAST_TRY(Tensor scores, scoreLinearly(node, count, "classes", intercepts));
  if (count > 1) {
    node.setOutput(1, applyPostTransform(node, scores, transform));
    return labels.pick(node, findBestColumns(node, scores));
  }

  Tensor isPositive =
      node.map(scores.getExtent(0), [&](Point &at) { return at.read(scores, {at[0], 0}) > 0; });
  node.setOutput(1, splitBinaryScore(node, scores, transform));
  return labels.pick(node, isPositive);
}

Expected<Tensor> lowerLinearRegressor(Node &node) {
  TENCAST_TRY(PostTransform transform, readPostTransform(node));
  TENCAST_TRY(int64_t count, node.getCount("targets", 1));
  SmallVector<double> intercepts = node.getFloats("intercepts");
  // ONNX Runtime does without them then.
  if (std::ssize(intercepts) != count)
    intercepts.clear();
  TENCAST_TRY(Tensor scores, scoreLinearly(node, count, "targets", intercepts));
  return transformLinearScores(node, scores, transform);
}

} // namespace

Tensor transformLinearScores(TensorBuilder &e, const Tensor &scores, PostTransform transform) {
  bool applies = scores.getExtent(1) != 1 || transform == PostTransform::Probit;
  return applies ? applyPostTransform(e, scores, transform) : scores;
}

Tensor splitBinaryScore(TensorBuilder &e, const Tensor &scores, PostTransform transform) {
  if (transform == PostTransform::Logistic)
    return applyPostTransform(e, addFirstColumn(e, scores, std::negate()), transform);
  Tensor both = addFirstColumn(e, scores, [](Scalar score) { return 1 - score; });
  // With PROBIT, ONNX Runtime leaves half of its output unwritten.
  return transform == PostTransform::Probit ? applyPostTransform(e, both, transform) : both;
}

Operators getLinearModelOperators() {
  return {
      {"ai.onnx.ml.LinearClassifier", "n", lowerLinearClassifier},
      {"ai.onnx.ml.LinearRegressor", "n", lowerLinearRegressor},
  };
}

} // namespace tencast::onnx
