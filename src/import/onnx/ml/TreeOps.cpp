// TreeEnsembleRegressor, TreeEnsembleClassifier and TreeEnsemble: from the totals of the trees to
// scores and labels. Where the specification is silent, they do as ONNX Runtime does.
#include "import/Constants.h"
#include "import/onnx/ml/LinearOps.h"
#include "import/onnx/ml/Scores.h"
#include "import/onnx/ml/TreeTotals.h"

namespace tencast::onnx {
namespace {

/// In the order of the numbers that TreeEnsemble gives them.
enum class Aggregate : uint8_t { Average, Sum, Min, Max };

/// Any other type than float64 is compared and summed as float32.
Expected<Tensor> readTreeRows(Node &node) {
  TENCAST_TRY(Tensor rows, toRows(node, node.getInput(0)));
  return rows.type == ElementType::Float64 ? rows : node.castAndRound(rows, ElementType::Float32);
}

/// Null if there are no values.
Tensor makeBases(Node &node, ArrayRef<double> bases, ElementType type) {
  if (bases.empty())
    return {};
  return type == ElementType::Float64 ? makeConstant<double>(node, bases)
                                      : makeConstant<float>(node, bases);
}

/// With one target, a leaf has only its first vote, or else votes its own threshold.
void keepOneVoteEach(TreeEnsemble &trees) {
  for (TreeNode &leaf : trees.nodes) {
    if (leaf.mode != TreeMode::Leaf)
      continue;
    if (leaf.count == 0) {
      leaf.first = int32_t(trees.votes.size());
      trees.votes.push_back({0, leaf.threshold});
    }
    leaf.count = 1;
  }
}

Error checkBaseCount(ArrayRef<double> bases, int64_t targets) {
  if (bases.empty() || std::ssize(bases) == targets)
    return Error::success();
  return makeError("'base_values' has {0} elements, but needs one for each of {1} targets",
                   bases.size(), targets);
}

/// `[rows, targets]`, before any transform. A target with no votes is 0, whatever its base.
Expected<Tensor> regress(Node &node, TreeEnsemble &trees, Aggregate aggregate,
                         ArrayRef<double> bases) {
  TENCAST_CHECK(checkBaseCount(bases, trees.targets));
  TENCAST_TRY(Tensor rows, readTreeRows(node));
  if (trees.targets == 1)
    keepOneVoteEach(trees);
  StringRef mode = aggregate == Aggregate::Min   ? "min"
                   : aggregate == Aggregate::Max ? "max"
                                                 : "sum";
  bool asksPresence = mode != "sum" || !bases.empty();
  TENCAST_TRY(TreeTotals totals, TreeTotals::build(node, rows, trees, mode, asksPresence));
  Tensor base = makeBases(node, bases, rows.type);
  return node.map({rows.getExtent(0), trees.targets}, [&](Point &at) {
    Scalar score = totals.get(at, at[1]);
    if (aggregate == Aggregate::Average)
      score = score / double(trees.roots.size());
    if (base)
      score = score + at.read(base);
    return asksPresence ? select(totals.hasVotes(at, at[1]), score, 0) : score;
  });
}

Expected<Tensor> lowerTreeRegressor(Node &node) {
  static constexpr auto names = std::to_array<StringRef>({"SUM", "AVERAGE", "MIN", "MAX"});
  static constexpr std::array aggregates{Aggregate::Sum, Aggregate::Average, Aggregate::Min,
                                         Aggregate::Max};
  TENCAST_TRY(StringRef name, node.getChoice("aggregate_function", names));
  TENCAST_TRY(PostTransform transform, readPostTransform(node));
  TENCAST_TRY(int64_t targets, node.getCount("n_targets", 0));
  TENCAST_TRY(SmallVector<double> bases, readTreeFloats(node, "base_values"));
  TENCAST_TRY(TreeEnsemble trees, readTreesByIds(node, "target", targets));
  TENCAST_TRY(Tensor scores,
              regress(node, trees, aggregates[llvm::find(names, name) - names.begin()], bases));
  return transformLinearScores(node, node.cast(scores, ElementType::Float32), transform);
}

Expected<Tensor> lowerTreeEnsemble(Node &node) {
  int64_t aggregate = node.getInt("aggregate_function", int64_t(Aggregate::Sum));
  int64_t transform = node.getInt("post_transform", int64_t(PostTransform::None));
  if (aggregate < 0 || aggregate > int64_t(Aggregate::Max))
    return makeError("the attribute 'aggregate_function' cannot be {0}", aggregate);
  if (transform < 0 || transform > int64_t(PostTransform::Probit))
    return makeError("the attribute 'post_transform' cannot be {0}", transform);
  TENCAST_TRY(TreeEnsemble trees, readTreesByIndices(node));
  TENCAST_TRY(Tensor scores, regress(node, trees, Aggregate(aggregate), {}));
  return node.cast(transformLinearScores(node, scores, PostTransform(transform)),
                   node.getInput(0).type);
}

/// A classifier's scores, as float32 `[rows, classes]`, and the index of each row's label.
struct Verdict {
  Tensor scores;
  Tensor winners;
};

/// The best of the classes that have votes or a base.
Expected<Verdict> classifyAmongMany(Node &node, const Tensor &rows, const TreeEnsemble &trees,
                                    ArrayRef<double> bases, PostTransform transform) {
  TENCAST_CHECK(checkBaseCount(bases, trees.targets));
  TENCAST_TRY(TreeTotals totals, TreeTotals::build(node, rows, trees, "sum", bases.empty()));
  Tensor base = makeBases(node, bases, rows.type);
  Tensor scores = node.map({rows.getExtent(0), trees.targets}, [&](Point &at) {
    return base ? totals.get(at, at[1]) + at.read(base) : totals.get(at, at[1]);
  });
  Tensor ranked = base ? scores : node.map(scores.getShape(), [&](Point &at) {
    return select(totals.hasVotes(at, at[1]), at.read(scores), -infinity);
  });
  return Verdict{applyPostTransform(node, node.cast(scores, ElementType::Float32), transform),
                 findBestColumns(node, ranked)};
}

/// Converters give votes to the first class alone, and mean the second's score by them.
Expected<Verdict> classifyAmongTwo(Node &node, const Tensor &rows, const TreeEnsemble &trees,
                                   ArrayRef<double> bases, PostTransform transform) {
  if (bases.size() != 1)
    TENCAST_CHECK(checkBaseCount(bases, 2));
  TENCAST_TRY(TreeTotals totals, TreeTotals::build(node, rows, trees, "sum", true));
  bool isProbability = llvm::all_of(trees.votes, [&](Vote vote) {
    return vote.target == trees.votes.front().target && !(vote.weight < 0);
  });
  Tensor pair = node.map({rows.getExtent(0), 2}, [&](Point &at) {
    Scalar first = totals.get(at, 0);
    Scalar second = bases.size() == 2 ? first + bases[1] : totals.get(at, 1);
    if (!bases.empty())
      first = first + bases[0];
    if (bases.size() == 2)
      first = select(totals.hasVotes(at, 1), -second, first);
    first = select(totals.hasVotes(at, 0), first, 0);
    return select(at.within(-at[1]), first, select(totals.hasVotes(at, 1), second, 0));
  });
  Tensor winners = node.map(rows.getExtent(0), [&](Point &at) {
    Scalar first = at.read(pair, {at[0], 0});
    Scalar second = at.read(pair, {at[0], 1});
    return select(totals.hasVotes(at, 1), second, first) > (isProbability ? 0.5 : 0);
  });

  pair = node.cast(pair, ElementType::Float32);
  Tensor ofBoth = applyPostTransform(node, pair, transform);
  if (bases.size() == 2 || totals.getPresence(1) == TreeTotals::Presence::Always)
    return Verdict{ofBoth, winners};
  Tensor scores = node.map(pair.getShape(), [&](Point &at) {
    Scalar score = at.read(pair, {at[0], 0});
    Scalar isFirst = at.within(-at[1]);
    if (transform == PostTransform::Probit) // ONNX Runtime leaves the second column unwritten.
      score = select(isFirst, probit(score), -probit(score));
    else if (transform == PostTransform::Logistic)
      score = logistic(select(isFirst, -score, score));
    else
      score = select(isFirst, isProbability ? 1 - score : -score, score);
    if (totals.getPresence(1) == TreeTotals::Presence::Never)
      return score;
    return select(totals.hasVotes(at, 1), at.read(ofBoth), score);
  });
  return Verdict{scores, winners};
}

Expected<Tensor> lowerTreeClassifier(Node &node) {
  TENCAST_TRY(Labels labels, Labels::read(node, "classlabels_int64s"));
  if (labels.size() == 0)
    return makeError("it needs the attribute 'classlabels_int64s' or 'classlabels_strings'");
  TENCAST_TRY(PostTransform transform, readPostTransform(node));
  TENCAST_TRY(SmallVector<double> bases, readTreeFloats(node, "base_values"));
  TENCAST_TRY(TreeEnsemble trees, readTreesByIds(node, "class", labels.size()));
  Verdict verdict;
  if (labels.size() == 1) {
    TENCAST_TRY(Tensor scores, regress(node, trees, Aggregate::Sum, bases));
    verdict = {transformLinearScores(node, node.cast(scores, ElementType::Float32), transform),
               node.fill(scores.getExtent(0), ElementType::Int64, 0)};
  } else {
    TENCAST_TRY(Tensor rows, readTreeRows(node));
    TENCAST_TRY(verdict, (labels.size() == 2 ? classifyAmongTwo : classifyAmongMany)(
                             node, rows, trees, bases, transform));
  }
  node.setOutput(1, verdict.scores);
  return labels.pick(node, verdict.winners);
}

} // namespace

Operators getTreeOperators() {
  return {
      {"ai.onnx.ml.TreeEnsemble", "f", lowerTreeEnsemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", "n", lowerTreeClassifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", "n", lowerTreeRegressor},
  };
}

} // namespace tencast::onnx
