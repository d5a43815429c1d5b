// SVMClassifier and SVMRegressor: libsvm's models, or with no support vectors liblinear's.
#include "import/Constants.h"
#include "import/Ordering.h"
#include "import/Pinning.h"
#include "import/onnx/ml/Coupling.h"
#include "import/onnx/ml/Distances.h"
#include "import/onnx/ml/LinearOps.h"

namespace tencast::onnx {
namespace {

Expected<SmallVector<double>> readNumbers(Node &node, StringRef name, int64_t count) {
  SmallVector<double> numbers = node.getFloats(name);
  if (std::ssize(numbers) != count)
    return makeError("'{0}' has {1} numbers, but needs {2}", name, numbers.size(), count);
  return numbers;
}

//===--- Kernels ------------------------------------------------------------------------------===//

/// The largest `gamma * |v - mean|^2` of a support vector for which a matrix product may find the
/// distances. A kernel's value is then off by about as many roundings. scikit-learn's default for
/// gamma makes that figure 1 for an average vector.
constexpr double maxSpreadForProduct = 8;

Expected<Tensor> measureDistances(Node &node, const Tensor &x, const Tensor &vectors,
                                  double gamma) {
  size_t features = x.getExtent(1).getConstantTerm();
  if (std::cmp_less(features, leastFeaturesForProduct))
    return sumSquaredDifferences(node, x, vectors);
  SmallVector<double> numbers = node.getFloats("support_vectors");
  std::vector<double> mean(features);
  std::vector<double> spreads(numbers.size() / features);
  for (auto [i, number] : llvm::enumerate(numbers))
    mean[i % features] += number / double(spreads.size());
  for (auto [i, number] : llvm::enumerate(numbers))
    spreads[i / features] += std::abs(gamma) * std::pow(number - mean[i % features], 2);
  if (!llvm::all_of(spreads, [](double spread) { return spread <= maxSpreadForProduct; }))
    return sumSquaredDifferences(node, x, vectors);
  Tensor center = makeConstant<float>(node, mean);
  Tensor centered = node.binary(x, center, std::minus());
  return expandSquaredDistances(node, centered, node.binary(vectors, center, std::minus()));
}

/// The kernel of each row of the input with each of `count` support vectors.
Expected<Tensor> evaluateKernel(Node &node, int64_t count) {
  TENCAST_TRY(StringRef kernel,
              node.getChoice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}));
  SmallVector<double> parameters(3, 0.0);
  if (!node.getFloats("kernel_params").empty()) {
    TENCAST_TRY(parameters, readNumbers(node, "kernel_params", 3));
  }
  double gamma = parameters[0];
  double offset = parameters[1];
  double degree = parameters[2];
  TENCAST_TRY(Tensor vectors, readMatrix(node, "support_vectors", count, "vectors"));
  TENCAST_TRY(Tensor x, readFeatures(node, vectors));
  if (kernel == "RBF") {
    TENCAST_TRY(Tensor distances, measureDistances(node, x, vectors, gamma));
    return node.unary(distances, [&](Scalar distance) { return exp(distance * -gamma); });
  }
  TENCAST_TRY(Tensor products, multiplyRows(node, x, vectors));
  if (kernel == "LINEAR")
    return products;
  return node.unary(products, [&](Scalar product) {
    Scalar shifted = product * gamma + offset;
    return kernel == "POLY" ? power(shifted, degree) : tanh(shifted);
  });
}

/// The one score of a regressor or a binary classifier: `[rows, 1]`. Terms of both signs nearly
/// cancel, so here and for more classes the sums are float64, as in ONNX Runtime's classifier.
Expected<Tensor> weighKernels(Node &node, const Tensor &kernels) {
  int64_t count = kernels.getExtent(1).getConstantTerm();
  TENCAST_TRY(SmallVector<double> coefficients, readNumbers(node, "coefficients", count));
  TENCAST_TRY(SmallVector<double> rho, readNumbers(node, "rho", 1));
  Tensor terms = node.binary(kernels, makeConstant<float>(node, coefficients), std::multiplies());
  // The terms are stored before they are widened, in half the bytes.
  Tensor sums = node.reduce(node.cast(pin(terms), ElementType::Float64), 1, Reduction::Sum);
  return node.cast(node.unary(sums, [&](Scalar sum) { return sum + rho[0]; }), kernels.type);
}

/// For a model with no support vectors: `[rows, count]`. All columns take the first of "rho".
Expected<Tensor> scoreWithoutVectors(Node &node, int64_t count) {
  node.ignore({"kernel_type", "kernel_params", "support_vectors"});
  SmallVector<double> rho = node.getFloats("rho");
  if (rho.empty())
    return makeError("the attribute 'rho' is missing");
  TENCAST_TRY(Tensor coefficients, readMatrix(node, "coefficients", count, "classes"));
  TENCAST_TRY(Tensor x, readFeatures(node, coefficients));
  TENCAST_TRY(Tensor products, multiplyRows(node, x, coefficients));
  return node.unary(products, [&](Scalar product) { return product + rho[0]; });
}

//===--- One against one ----------------------------------------------------------------------===//

/// There is a classifier for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...
struct ClassPairs {
  int64_t classes;

  int64_t getCount() const { return classes * (classes - 1) / 2; }
  /// `[classes, classes]`: the classifier of two classes, or 0 on the diagonal.
  Tensor makeTable(TensorBuilder &e) const {
    std::vector<int32_t> table(classes * classes);
    int32_t next = 0;
    for (int64_t first : llvm::seq(classes))
      for (int64_t second : llvm::seq(first + 1, classes))
        table[first * classes + second] = table[second * classes + first] = next++;
    return makeConstant<int32_t>(e, table, {classes, classes});
  }
};

/// A class's support vectors count only in its own pairs. One product for all classes would mostly
/// add zeros, and one for each would take long to compile, so neighbours share one. It is at least
/// this wide, which fills the CPU's vectors, and there are at most this many.
constexpr int64_t leastProductColumns = 16;
constexpr int64_t maxClassProducts = 16;

/// `[rows, classes * (classes - 1)]`: what each class's vectors add to its pair with each other.
Expected<Tensor> sumByClass(Node &node, const Tensor &kernels, ArrayRef<int64_t> vectorCounts) {
  int64_t classes = std::ssize(vectorCounts);
  int64_t others = classes - 1;
  int64_t total = kernels.getExtent(1).getConstantTerm();
  TENCAST_TRY(SmallVector<double> coefficients, readNumbers(node, "coefficients", others * total));
  int64_t groupSize =
      std::max(leastProductColumns / others, llvm::divideCeilSigned(classes, maxClassProducts));
  Tensors sums;
  for (int64_t start = 0; !vectorCounts.empty();) {
    ArrayRef<int64_t> group = vectorCounts.take_front(groupSize);
    vectorCounts = vectorCounts.drop_front(group.size());
    int64_t length = llvm::sum_of(group);
    int64_t width = std::ssize(group) * others;
    std::vector<double> weights(length * width);
    int64_t vector = 0;
    for (auto [member, count] : llvm::enumerate(group))
      for (int64_t end = vector + count; vector < end; ++vector)
        for (int64_t other : llvm::seq(others))
          weights[vector * width + member * others + other] =
              coefficients[other * total + start + vector];
    Tensor columns = node.cast(node.sliceAxis(kernels, 1, start, length), ElementType::Float64);
    TENCAST_TRY(sums.emplace_back(),
                node.matmul(columns, makeConstant<double>(node, weights, {length, width})));
    start += length;
  }
  return node.concat(sums, 1);
}

/// `[rows, pairs]`. A positive score is a vote for the pair's first class.
Expected<Tensor> scorePairs(Node &node, const Tensor &kernels, ArrayRef<int64_t> vectorCounts) {
  ClassPairs pairs{std::ssize(vectorCounts)};
  if (pairs.classes == 2)
    return weighKernels(node, kernels);
  TENCAST_TRY(SmallVector<double> rho, readNumbers(node, "rho", pairs.getCount()));
  TENCAST_TRY(Tensor sums, sumByClass(node, kernels, vectorCounts));
  Ints ofFirst;
  Ints ofSecond;
  for (int64_t first : llvm::seq(pairs.classes)) {
    for (int64_t second : llvm::seq(first + 1, pairs.classes)) {
      ofFirst.push_back(first * (pairs.classes - 1) + second - 1);
      ofSecond.push_back(second * (pairs.classes - 1) + first);
    }
  }
  auto takeColumns = [&](ArrayRef<int64_t> columns) {
    return take(node, sums, 1, makeConstant<int32_t>(node, columns));
  };
  Tensor firstSums = takeColumns(ofFirst);
  Tensor both = node.binary(firstSums, takeColumns(ofSecond), std::plus());
  return node.cast(node.binary(both, makeConstant<double>(node, rho), std::plus()),
                   ElementType::Float32);
}

/// `[classes, classes, rows]`, from what the first class of each pair wins, `[rows, pairs]`. The
/// second class wins the rest of 1, and a class nothing against itself.
Tensor arrangeWins(TensorBuilder &e, const ClassPairs &pairs, const Tensor &firstWins) {
  Tensor table = pairs.makeTable(e);
  return e.map({pairs.classes, pairs.classes, firstWins.getExtent(0)}, [&](Point &at) {
    Scalar win = at.gather(firstWins, {at[2], 0}, 1, at.read(table, {at[0], at[1]}));
    Scalar ofSecond = select(at.within(at[0] - at[1] - 1), 1 - win, 0);
    return select(at.within(at[1] - at[0] - 1), win, ofSecond);
  });
}

/// The first class with the most votes, for each row.
Tensor countVotes(TensorBuilder &e, const ClassPairs &pairs, const Tensor &scores) {
  Tensor firstWins = e.map(scores.getShape(),
                           [&](Point &at) { return (at.read(scores) > 0).to(ElementType::Int32); });
  Tensor votes = e.squeeze(e.reduce(arrangeWins(e, pairs, firstWins), 1, Reduction::Sum), 1);
  return findBestColumns(e, e.transpose(votes, {1, 0}));
}

/// Platt's sigmoid makes each pair's score a probability.
Expected<Tensor> estimateProbabilities(Node &node, const ClassPairs &pairs, const Tensor &scores) {
  constexpr float leastProbability = 1e-7F; // libsvm's.
  TENCAST_TRY(SmallVector<double> a, readNumbers(node, "prob_a", pairs.getCount()));
  TENCAST_TRY(SmallVector<double> b, readNumbers(node, "prob_b", pairs.getCount()));
  Tensor scaled = node.binary(scores, makeConstant<float>(node, a), std::multiplies());
  Tensor firstWins = node.binary(scaled, makeConstant<float>(node, b), [&](Scalar x, Scalar b) {
    return clamp(logistic(-(x + b)), leastProbability, 1 - leastProbability);
  });
  return couplePairs(node, arrangeWins(node, pairs, firstWins));
}

//===--- Operators ----------------------------------------------------------------------------===//

Expected<Tensor> classifyWithoutVectors(Node &node, const Labels &labels, PostTransform transform,
                                        bool hasProbabilities) {
  TENCAST_TRY(Tensor scores, scoreWithoutVectors(node, labels.size()));
  node.setOutput(1, transformLinearScores(node, scores, transform));
  Tensor best = findBestColumns(node, scores);
  if (labels.size() != 2 || hasProbabilities)
    return labels.pick(node, best);
  // ONNX Runtime takes a high score of either class as one for the second.
  bool arePositive = llvm::all_of(node.getFloats("coefficients"), [](double c) { return c >= 0; });
  return labels.pick(node, node.map(best.getShape(), [&](Point &at) {
    Scalar column = at.read(best);
    Scalar score = at.gather(scores, {at[0], 0}, 1, column);
    return select(arePositive ? score >= 0.5 : score > 0, 1, column);
  }));
}

Expected<Tensor> lowerSvmClassifier(Node &node) {
  TENCAST_TRY(PostTransform transform, readPostTransform(node));
  TENCAST_TRY(Labels labels, Labels::read(node, "classlabels_ints"));
  if (labels.size() == 0)
    return makeError("it needs 'classlabels_ints' or 'classlabels_strings'");
  bool hasProbabilities = node.getFloats("prob_a").size() + node.getFloats("prob_b").size() > 0;
  Ints vectorCounts = node.getInts("vectors_per_class");
  for (int64_t count : vectorCounts)
    if (count < 0 || !llvm::isInt<32>(count))
      return makeError("'vectors_per_class' cannot hold {0}", count);
  int64_t total = llvm::sum_of(vectorCounts);
  if (total == 0)
    return classifyWithoutVectors(node, labels, transform, hasProbabilities);
  if (std::ssize(vectorCounts) != labels.size() || labels.size() < 2)
    return makeError("it has {0} labels and {1} 'vectors_per_class', but needs two or more, and as "
                     "many of each",
                     labels.size(), vectorCounts.size());

  ClassPairs pairs{labels.size()};
  TENCAST_TRY(Tensor kernels, evaluateKernel(node, total));
  TENCAST_TRY(Tensor scores, scorePairs(node, kernels, vectorCounts));
  // The votes choose the label, even where another class is the most probable.
  Tensor best = countVotes(node, pairs, scores);
  if (hasProbabilities) {
    TENCAST_TRY(scores, estimateProbabilities(node, pairs, scores));
  }
  if (scores.getExtent(1) != 1)
    node.setOutput(1, applyPostTransform(node, scores, transform));
  else if (transform == PostTransform::None)
    node.setOutput(1, addFirstColumn(node, scores, std::negate()));
  else
    node.setOutput(1, splitBinaryScore(node, scores, transform));
  return labels.pick(node, best);
}

Expected<Tensor> scoreRegression(Node &node) {
  TENCAST_TRY(int64_t count, node.getCount("n_supports", 0, 0));
  if (count == 0)
    return scoreWithoutVectors(node, 1);
  TENCAST_TRY(Tensor kernels, evaluateKernel(node, count));
  return weighKernels(node, kernels);
}

Expected<Tensor> lowerSvmRegressor(Node &node) {
  // ONNX Runtime applies none.
  TENCAST_CHECK(readPostTransform(node).takeError());
  TENCAST_TRY(Tensor scores, scoreRegression(node));
  if (!node.getFlag("one_class"))
    return scores;
  return node.unary(scores, [](Scalar score) { return select(score > 0, score.constant(1), -1); });
}

} // namespace

Operators getSvmOperators() {
  return {
      {"ai.onnx.ml.SVMClassifier", "n", lowerSvmClassifier},
      {"ai.onnx.ml.SVMRegressor", "n", lowerSvmRegressor},
      {"com.microsoft.CDist", "f=", lowerCDist},
  };
}

} // namespace tencast::onnx
