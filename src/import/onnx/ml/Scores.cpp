// Post transforms, and the choice of a label.
#include "import/onnx/ml/Scores.h"

#include "import/Constants.h"
#include "import/Ordering.h"
#include "import/onnx/Strings.h"

#include <numbers>

namespace tencast::onnx {
namespace {

/// A softmax in which a score of zero stands for a class that nothing voted for, and stays zero.
Tensor softmaxOfNonZeros(TensorBuilder &e, const Tensor &scores) {
  constexpr double nearZero = 1e-7F; // ONNX Runtime's.
  Tensor powers = e.binary(scores, e.reduce(scores, 1, Reduction::Max), [](Scalar x, Scalar most) {
    Scalar counts = abs(x) > nearZero;
    Scalar power = exp(select(counts, x, 0) - most);
    return select(counts, power, x * power);
  });
  return e.binary(powers, e.reduce(powers, 1, Reduction::Sum), std::divides());
}

} // namespace

Expected<Tensor> toRows(TensorBuilder &e, const Tensor &x) {
  TENCAST_CHECK(checkRank(x, 1, 2, "the input"));
  return x.getRank() == 1 ? e.reshape(x, {1, x.getExtent(0)}) : x;
}

Expected<PostTransform> readPostTransform(Node &node) {
  static constexpr auto names =
      std::to_array<StringRef>({"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  TENCAST_TRY(StringRef name, node.getChoice("post_transform", names));
  return static_cast<PostTransform>(llvm::find(names, name) - names.begin());
}

Scalar logistic(const Scalar &x) { return 1 / (1 + exp(-x)); }

Scalar probit(const Scalar &x) {
  constexpr double a = 0.147;
  Scalar centered = x * 2 - 1;
  Scalar logarithm = log((1 - centered) * (1 + centered));
  Scalar v = logarithm * 0.5 + 2 / (std::numbers::pi * a);
  Scalar magnitude = sqrt(max(sqrt(v * v - logarithm * (1 / a)) - v, 0)) * std::numbers::sqrt2;
  return select(centered < 0, -magnitude, magnitude);
}

Tensor applyPostTransform(TensorBuilder &e, const Tensor &scores, PostTransform transform) {
  switch (transform) {
  case PostTransform::None:
    return scores;
  case PostTransform::Softmax:
    return e.cast(e.softmax(scores, 1), scores.type);
  case PostTransform::Logistic:
    return e.unary(scores, logistic);
  case PostTransform::SoftmaxZero:
    return softmaxOfNonZeros(e, scores);
  case PostTransform::Probit:
    return e.unary(scores, probit);
  }
  llvm_unreachable("every transform has a case");
}

Tensor addFirstColumn(TensorBuilder &e, const Tensor &scores,
                      llvm::function_ref<Scalar(Scalar)> getFirst) {
  return e.map({scores.getExtent(0), 2}, [&](Point &at) {
    Scalar score = at.read(scores);
    return select(at.within(-at[1]), getFirst(score), score);
  });
}

Tensor findBestColumns(TensorBuilder &e, const Tensor &scores) {
  Tensor ranked = !isFloat(scores.type) ? scores : e.map(scores.getShape(), [&](Point &at) {
    Scalar score = at.read(scores);
    return select(isNaN(score) & at.within(at[1] - 1), -infinity, score);
  });
  Tensor columns = numberAlong(e, scores.getShape(), 1);
  return e.squeeze(locateExtreme(e, ranked, columns, 1, Reduction::Max, /*takesLast=*/false), 1);
}

Expected<Labels> Labels::read(Node &node, StringRef intsName, StringRef stringsName) {
  Ints ints = node.getInts(intsName);
  SmallVector<StringRef> strings = node.getStrings(stringsName);
  if (strings.empty())
    return Labels{ints};
  if (!ints.empty())
    return makeError("it has both '{0}' and '{1}', but takes only one", intsName, stringsName);
  TENCAST_TRY(Ints indices, getStringIndices(node.getStringTable(), strings));
  return Labels{indices, /*areStrings=*/true};
}

Tensor Labels::pick(Node &node, const Tensor &indices) const {
  if (areStrings)
    node.markStrings(0);
  ElementType type = areStrings ? stringIndexType : ElementType::Int64;
  if (llvm::equal(values, llvm::seq(size())))
    return node.cast(indices, type);
  Tensor table =
      areStrings ? makeConstant<StringIndex>(node, values) : makeConstant<int64_t>(node, values);
  return node.map(indices.getShape(),
                  [&](Point &at) { return at.gather(table, Expr(0), 0, at.read(indices)); });
}

} // namespace tencast::onnx
