// The operators of ai.onnx.ml that scale, fill in, pick and join numeric features.
#include "import/Constants.h"
#include "import/Indexing.h"
#include "import/Ordering.h"
#include "import/onnx/ml/Scores.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

const Expr &getFeatureCount(const Tensor &x) { return x.getExtent(x.getRank() > 1 ? 1 : 0); }

/// Lines a list with an entry for each feature, or one for all, up with `x`. Past rank 2, ONNX
/// Runtime still takes axis 1 for the number of features, but deals the list out along the last.
Expected<Tensor> alignWithFeatures(Node &node, const Tensor &list, const Tensor &x,
                                   StringRef name) {
  const Expr &length = list.getExtent(0);
  if (length == 1)
    return list;
  TENCAST_CHECK(node.requireEqual(getFeatureCount(x), length,
                                  "'" + name + "' has " + length.str() +
                                      " numbers, but the input has the shape " +
                                      describe(x.getShape())));
  return node.map(x.getShape(), [&](Point &at) {
    if (x.getRank() <= 2)
      return at.read(list, at.getPosition().back());
    return at.read(list, mod(getOffset(at.getPosition(), getDenseStrides(x.getShape())), length));
  });
}

Expected<Tensor> lowerScaler(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  if (x.type != ElementType::Float64)
    x = node.cast(x, ElementType::Float32);
  auto apply = [&](StringRef name, Combiner combine) -> Error {
    SmallVector<double> numbers = node.getFloats(name);
    if (numbers.empty())
      return Error::success();
    TENCAST_TRY(Tensor list, alignWithFeatures(node, makeConstant<float>(node, numbers), x, name));
    x = node.binary(x, list, combine);
    return Error::success();
  };
  TENCAST_CHECK(apply("offset", std::minus()));
  TENCAST_CHECK(apply("scale", std::multiplies()));
  return node.cast(x, ElementType::Float32);
}

Expected<Tensor> lowerImputer(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  SmallVector<double> floats = node.getFloats("imputed_value_floats");
  Ints ints = node.getInts("imputed_value_int64s");
  double missingFloat = node.getFloat("replaced_value_float", 0);
  int64_t missingInt = node.getInt("replaced_value_int64", 0);
  StringRef name = isFloat(x.type) ? "imputed_value_floats" : "imputed_value_int64s";
  if (floats.empty() == isFloat(x.type) || ints.empty() != isFloat(x.type))
    return makeError("an input of {0} needs '{1}', and no other list", getInfo(x.type).name, name);

  Tensor list =
      ints.empty() ? makeConstant<float>(node, floats) : makeConstant<int64_t>(node, ints);
  // ONNX Runtime uses only the first of a list that has not one entry for each feature.
  if (getFeatureCount(x).isConstant() && getFeatureCount(x) != list.getExtent(0))
    list = node.sliceAxis(list, 0, 0, 1);
  TENCAST_TRY(list, alignWithFeatures(node, list, x, name));
  return node.map(x.getShape(), [&](Point &at) {
    Scalar element = at.read(x);
    auto isMissing = [&] {
      if (isFloat(x.type))
        return std::isnan(missingFloat) ? isNaN(element) : element == missingFloat;
      Scalar wide = element.to(ElementType::Int64);
      return wide == at.constant(wide.getType(), node.getBuilder().getI64IntegerAttr(missingInt));
    };
    Scalar imputed = at.read(list).to(x.type);
    return select(isMissing(), imputed, element);
  });
}

Expected<Tensor> lowerNormalizer(Node &node) {
  TENCAST_TRY(StringRef norm, node.getChoice("norm", {"MAX", "L1", "L2"}));
  TENCAST_CHECK(checkRank(node.getInput(0), 1, 2, "the input"));
  Tensor x = node.cast(node.getInput(0), ElementType::Float32);
  Tensor terms = node.unary(x, [&](Scalar x) {
    // MAX is the largest number, and not the largest magnitude.
    if (norm == "MAX")
      return select(isNaN(x), -infinity, x);
    return norm == "L1" ? abs(x) : x * x;
  });
  Tensor totals =
      node.reduce(terms, x.getRank() - 1, norm == "MAX" ? Reduction::Max : Reduction::Sum);
  return node.binary(x, totals, [&](Scalar x, Scalar total) {
    if (norm != "L2")
      return select(total == 0, x, x / max(total, std::numeric_limits<float>::lowest()));
    Scalar magnitude = sqrt(x * x / total);
    Scalar normalized = select(x < 0, -magnitude, magnitude);
    return select(total == 0, x, normalized);
  });
}

Expected<Tensor> lowerBinarizer(Node &node) {
  Tensor x = node.getInput(0);
  double threshold = node.getFloat("threshold", 0);
  if (isFloat(x.type))
    node.assertEach(
        x, [](Point &, Scalar element) { return ~isNaN(element); }, TENCAST_BAD_INDEX,
        "the input holds a NaN; impute missing values first");
  ElementType compared = isFloat(x.type) ? getComputeType(x.type) : ElementType::Float64;
  return node.map(x.getShape(),
                  [&](Point &at) { return (at.read(x).to(compared) > threshold).to(x.type); });
}

Expected<Tensor> lowerArrayFeatureExtractor(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 1));
  if (x.getRank() == 1)
    x = node.reshape(x, {1, x.getExtent(0)});
  return gatherAxis(node, x, flatten(node, node.getInput(1)), x.getRank() - 1, Negatives::Fail);
}

Expected<Tensor> lowerFeatureVectorizer(Node &node) {
  Ints widths = node.getInts("inputdimensions");
  if (widths.size() != node.getInputs().size())
    return makeError("it has {0} inputs, but 'inputdimensions' has {1} numbers",
                     node.getInputs().size(), widths.size());
  Tensors parts;
  for (const auto &[input, width] : llvm::zip_equal(node.getInputs(), widths)) {
    TENCAST_CHECK(checkMinRank(input, 1));
    if (width < 0 || !llvm::isInt<32>(width))
      return makeError("'inputdimensions' cannot hold {0}", width);
    ArrayRef<Expr> shape = input.getShape();
    Exprs flat =
        shape.size() == 1 ? Exprs{1, shape[0]} : Exprs{shape[0], product(shape.drop_front())};
    Tensor rows = node.reshape(node.cast(input, ElementType::Float32), flat);
    // Each input is cut or padded to its width.
    parts.push_back(node.map({flat[0], width}, [&](Point &at) {
      return flat[1] == 0
                 ? at.constant(rows.type, 0)
                 : at.read(rows, at.getPosition(), graph::getBoundsGuards(at.getPosition(), flat));
    }));
  }
  return node.concat(parts, 1);
}

} // namespace

Operators getFeatureOperators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", "ax", lowerArrayFeatureExtractor},
      {"ai.onnx.ml.Binarizer", "n", lowerBinarizer},
      {"ai.onnx.ml.FeatureVectorizer", "n*", lowerFeatureVectorizer},
      {"ai.onnx.ml.Imputer", "n", lowerImputer},
      {"ai.onnx.ml.Normalizer", "n", lowerNormalizer},
      {"ai.onnx.ml.Scaler", "n", lowerScaler},
  };
}

} // namespace tencast::onnx
