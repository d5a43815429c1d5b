// Gives the leaves their values, and the op its tables.
#include "import/onnx/ml/TreeTotals.h"

#include "import/Constants.h"
#include "import/onnx/ml/TreeSplits.h"

#include <bit>

namespace tencast::onnx {
namespace {

using Presence = TreeTotals::Presence;

/// Only leaves that each vote for a few of very many targets come near it.
constexpr size_t maxLeafValues = size_t(1) << 29;

/// Which targets the trees vote for.
struct Census {
  std::vector<Presence> presence;
  std::vector<int32_t> treeTargets; ///< For each tree, one of its targets.
  bool hasOneTargetEach = true;
};

Census takeCensus(const TreeEnsemble &trees, const SplitForest &forest) {
  Census census{.presence = {Presence::Never}};
  // For each target: how many of this tree's leaves vote for it, and the last of those.
  std::vector<std::pair<int64_t, size_t>> voters;
  for (int32_t root : forest.roots) {
    SmallVector<int32_t> targets;
    int64_t leaves = 0;
    for (size_t index = root; index < forest.nodes.size(); ++index) {
      const graph::ForestNode &node = forest.nodes[index];
      if (!node.isLeaf())
        continue;
      if (node.number == SplitForest::filler)
        break;
      ++leaves;
      for (Vote vote : trees.getVotes(trees.nodes[node.number])) {
        voters.resize(std::max<size_t>(voters.size(), vote.target + 1));
        auto &[count, last] = voters[vote.target];
        if (count == 0)
          targets.push_back(vote.target);
        count += std::exchange(last, index) != index;
      }
    }
    census.presence.resize(std::max(census.presence.size(), voters.size()), Presence::Never);
    for (int32_t target : targets) {
      bool isAlways = std::exchange(voters[target].first, 0) == leaves;
      census.presence[target] =
          std::max(census.presence[target], isAlways ? Presence::Always : Presence::Sometimes);
    }
    census.treeTargets.push_back(targets.empty() ? 0 : targets.front());
    census.hasOneTargetEach &= targets.size() <= 1;
  }
  return census;
}

/// Turns the votes of leaves into their numbers.
template <typename Real>
class LeafValues {
public:
  /// With a `width` of 0, a number is the bits of the leaf's one value. The columns from
  /// `firstWitness` on, unless that is 0, hold a 1 for each vote.
  LeafValues(StringRef mode, int64_t width, int64_t firstWitness)
      : mode(mode), width(width), firstWitness(firstWitness) {}

  uint64_t add(ArrayRef<Vote> votes) {
    auto identity = Real(graph::getForestIdentity(mode));
    row.assign(std::max<int64_t>(width, 1), identity);
    for (Vote vote : votes) {
      Real &value = row[width ? vote.target : 0];
      auto next = Real(vote.weight);
      value = identity == 0  ? value + next
              : identity > 0 ? std::min(value, next)
                             : std::max(value, next);
      if (firstWitness)
        row[firstWitness + vote.target] = 1;
    }
    if (!width)
      return std::bit_cast<std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>>(row[0]);
    // The leaves of a random forest's classifier are mostly pure, so few rows are left.
    StringRef bytes(reinterpret_cast<const char *>(row.data()), row.size() * sizeof(Real));
    auto [known, isNew] = rows.try_emplace(bytes, rows.size());
    if (isNew)
      llvm::append_range(table, row);
    return known->second;
  }

  std::vector<Real> table;

private:
  StringRef mode;
  int64_t width;
  int64_t firstWitness;
  std::vector<Real> row;
  llvm::StringMap<uint64_t> rows;
};

/// Gives each leaf its number, and returns the table of values, or null if there is none.
template <typename Real>
Expected<Tensor> numberLeaves(TensorBuilder &e, const TreeEnsemble &trees, SplitForest &forest,
                              StringRef mode, int64_t width, int64_t firstWitness) {
  LeafValues<Real> values(mode, width, firstWitness);
  for (graph::ForestNode &node : forest.nodes) {
    if (!node.isLeaf())
      continue;
    bool isFiller = node.number == SplitForest::filler;
    node.number = isFiller ? 0 : values.add(trees.getVotes(trees.nodes[node.number]));
    if (values.table.size() > maxLeafValues)
      return makeError("its distinct leaves times its {0} targets are past the limit of {1}", width,
                       maxLeafValues);
  }
  if (!width)
    return Tensor();
  return makeConstant<Real>(e, values.table, {std::ssize(values.table) / width, width});
}

Error checkFeatures(TensorBuilder &e, const Tensor &rows, ArrayRef<TreeColumn> columns) {
  int32_t last = -1;
  for (TreeColumn column : columns)
    last = std::max(last, column.feature);
  return e.require(rows.getExtent(1) - 1 - last,
                   llvm::formatv("a branch reads the feature {0}, so the input needs at least {1} "
                                 "columns, but has {2}",
                                 last, last + int64_t(1), rows.getExtent(1)));
}

} // namespace

Expected<TreeTotals> TreeTotals::build(TensorBuilder &e, const Tensor &rows,
                                       const TreeEnsemble &trees, StringRef mode,
                                       bool asksPresence) {
  TENCAST_TRY(SplitForest forest, splitTrees(trees, KeyEncoding(rows.type)));
  TENCAST_CHECK(checkFeatures(e, rows, forest.columns));
  Census census = takeCensus(trees, forest);
  TreeTotals made;
  made.presence = census.presence;
  made.identity = graph::getForestIdentity(mode);

  // A total shows by itself whether it has votes, unless they can add up to the identity.
  auto leavesTrace = [&](Vote vote) {
    auto weight = float(vote.weight);
    return mode == "sum" ? weight > 0 : std::isfinite(weight);
  };
  int64_t width = std::ssize(census.presence);
  if (asksPresence && llvm::count(census.presence, Presence::Always) != width &&
      !llvm::all_of(trees.votes, leavesTrace))
    made.firstWitness = std::exchange(width, 2 * width);

  bool isWide = rows.type == ElementType::Float64;
  bool holdsValuesInNodes = census.hasOneTargetEach && !made.firstWitness;
  TENCAST_TRY(Tensor values,
              (isWide ? numberLeaves<double> : numberLeaves<float>)(e, trees, forest, mode,
                                                                    holdsValuesInNodes ? 0 : width,
                                                                    made.firstWitness));
  TreeKeys keys = makeTreeKeys(e, rows, forest.columns);
  for (graph::ForestNode &node : forest.nodes)
    node.column = node.isLeaf() ? keys.count : keys.places[node.column];
  auto format = graph::NodeFormat::choose(forest.nodes, getInfo(rows.type).bytes);
  Tensor nodes = makeConstant<int32_t>(e, format.encode(forest.nodes),
                                       {std::ssize(forest.nodes), format.words});
  std::vector<int32_t> starts;
  for (auto [root, target] : llvm::zip_equal(forest.roots, census.treeTargets))
    starts.insert(starts.end(), {root, target});
  Tensor roots = makeConstant<int32_t>(e, starts, {std::ssize(forest.roots), 2});

  graph::Builder &builder = e.getBuilder();
  auto type = graph::TensorType::get({rows.getExtent(0), width},
                                     graph::getScalarType(builder.getContext(), rows.type));
  made.totals = {graph::ForestOp::create(builder, type, mode, keys.keys.value,
                                         keys.categories.value, nodes.value, roots.value,
                                         values.value, /*leaves=*/nullptr, /*crowns=*/nullptr),
                 rows.type};
  return made;
}

Scalar TreeTotals::read(Point &at, const Expr &target, int64_t firstColumn) const {
  Expr guard = std::ssize(presence) - 1 - target;
  if (provablyLess(guard, 0))
    return at.constant(totals.type, 0);
  return at.read(totals, {at[0], firstColumn + target}, guard);
}

Scalar TreeTotals::get(Point &at, const Expr &target) const { return read(at, target, 0); }

Scalar TreeTotals::hasVotes(Point &at, const Expr &target) const {
  Scalar isListed = at.within(std::ssize(presence) - 1 - target);
  if (llvm::count(presence, Presence::Always) == std::ssize(presence))
    return isListed;
  return isListed & (read(at, target, firstWitness) != identity);
}

} // namespace tencast::onnx
