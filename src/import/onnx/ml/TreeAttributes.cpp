// Reads the attributes of the three operators for tree ensembles, and checks their indices.
#include "graph/Weights.h"
#include "import/onnx/ml/Trees.h"

#include <numeric>

namespace tencast::onnx {
namespace {

template <typename Stored>
SmallVector<double> widenElements(const graph::Blob &bytes) {
  SmallVector<double> numbers(bytes.size / sizeof(Stored));
  for (auto [index, number] : llvm::enumerate(numbers)) {
    Stored stored{};
    std::memcpy(&stored, bytes.data.get() + index * sizeof(Stored), sizeof(Stored));
    number = stored;
  }
  return numbers;
}

/// Empty if the attribute is absent. It may have millions of elements.
Expected<SmallVector<double>> readTensorAttribute(Node &node, StringRef name) {
  TENCAST_TRY(Tensor tensor, node.getTensor(name));
  if (!tensor)
    return SmallVector<double>();
  using enum ElementType;
  if (!isa<graph::ConstantOp, graph::WeightOp>(tensor.value.getDefiningOp()) ||
      !llvm::is_contained({Float32, Float64, UInt8}, tensor.type))
    return node.getFloats(node.cast(tensor, Float64), name);
  TENCAST_TRY(graph::Blob bytes, graph::getBytes(tensor.value.getDefiningOp()));
  return tensor.type == Float32   ? widenElements<float>(bytes)
         : tensor.type == Float64 ? widenElements<double>(bytes)
                                  : widenElements<uint8_t>(bytes);
}

/// Attributes with one element for each of the same things.
class ParallelLists {
public:
  /// The attribute `name` has `size` elements.
  ParallelLists(Node &node, std::string name, size_t size)
      : node(node), name(std::move(name)), size(size) {}

  template <typename List>
  Expected<List> check(StringRef other, Expected<List> list) const {
    if (list && list->size() != size)
      return makeError("'{0}' has {1} elements, but '{2}' has {3}", other, list->size(), name,
                       size);
    return list;
  }
  Expected<Ints> readInts(StringRef other) const { return check<Ints>(other, node.getInts(other)); }

private:
  Node &node;
  std::string name;
  size_t size;
};

/// What both kinds of attributes say alike of a branch.
class BranchLists {
public:
  static Expected<BranchLists> read(Node &node, const ParallelLists &lists) {
    node.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
    BranchLists branches;
    TENCAST_TRY(branches.features, lists.readInts("nodes_featureids"));
    TENCAST_TRY(branches.trueIds, lists.readInts("nodes_truenodeids"));
    TENCAST_TRY(branches.falseIds, lists.readInts("nodes_falsenodeids"));
    branches.tracks = node.getInts("nodes_missing_value_tracks_true");
    return branches;
  }

  /// Sets all but the mode, the threshold and the children.
  Error fill(TreeNode &branch, size_t index) const {
    if (!llvm::isUInt<31>(features[index]))
      return makeError("a branch reads the feature {0}, which no input has", features[index]);
    branch.feature = int32_t(features[index]);
    // As in ONNX Runtime, the list may be short, and only 1 counts.
    branch.sendsNanToTrue = index < tracks.size() && tracks[index] == 1;
    return Error::success();
  }

  Ints trueIds;
  Ints falseIds;

private:
  Ints features;
  Ints tracks;
};

/// Finds a node's place in the lists from the ids of its tree and of itself.
class NodePlaces {
public:
  static Expected<NodePlaces> index(ArrayRef<int64_t> treeIds, ArrayRef<int64_t> nodeIds) {
    NodePlaces places;
    places.treeIds = treeIds;
    places.nodeIds = nodeIds;
    places.sorted.resize(treeIds.size());
    std::iota(places.sorted.begin(), places.sorted.end(), 0);
    auto precedes = [&](int32_t lhs, int32_t rhs) {
      return places.getIds(lhs) < places.getIds(rhs);
    };
    if (!llvm::is_sorted(places.sorted, precedes))
      llvm::sort(places.sorted, precedes);
    auto twice = std::ranges::adjacent_find(places.sorted, std::not_fn(precedes));
    if (twice != places.sorted.end())
      return makeError("tree {0} has two nodes with the id {1}", treeIds[*twice], nodeIds[*twice]);
    return places;
  }

  std::optional<int32_t> find(int64_t tree, int64_t node) {
    // A tree's ids nearly always count up, so the last answer leads to this one.
    Ids wanted(tree, node);
    size_t guess = last + size_t(node) - size_t(nodeIds[sorted[last]]);
    if (guess >= sorted.size() || getIds(sorted[guess]) != wanted)
      guess = llvm::partition_point(sorted, [&](int32_t at) { return getIds(at) < wanted; }) -
              sorted.begin();
    if (guess == sorted.size() || getIds(sorted[guess]) != wanted)
      return std::nullopt;
    last = guess;
    return sorted[guess];
  }

  /// A tree's root is the first of its nodes in the lists, and the trees are in that order.
  std::vector<int32_t> findRoots() const {
    std::vector<int32_t> roots;
    for (int32_t place : sorted) {
      if (roots.empty() || treeIds[roots.back()] != treeIds[place])
        roots.push_back(place);
      roots.back() = std::min(roots.back(), place);
    }
    llvm::sort(roots);
    return roots;
  }

private:
  using Ids = std::pair<int64_t, int64_t>;
  Ids getIds(int32_t place) const { return {treeIds[place], nodeIds[place]}; }

  ArrayRef<int64_t> treeIds;
  ArrayRef<int64_t> nodeIds;
  std::vector<int32_t> sorted;
  size_t last = 0;
};

Expected<TreeMode> parseTreeMode(StringRef name) {
  static constexpr auto modes = std::to_array<std::pair<StringRef, TreeMode>>({
      {"LEAF", TreeMode::Leaf},
      {"BRANCH_LEQ", TreeMode::AtMost},
      {"BRANCH_LT", TreeMode::Below},
      {"BRANCH_GTE", TreeMode::AtLeast},
      {"BRANCH_GT", TreeMode::Above},
      {"BRANCH_EQ", TreeMode::Equal},
      {"BRANCH_NEQ", TreeMode::NotEqual},
  });
  for (auto [known, mode] : modes)
    if (known == name)
      return mode;
  return makeError("'nodes_modes' holds '{0}', which is no mode", name);
}

Expected<Vote> makeVote(const TreeEnsemble &trees, int64_t target, double weight) {
  if (target < 0 || target >= trees.targets)
    return makeError("a leaf has a weight for the target {0}, but the targets are 0 to {1}", target,
                     trees.targets - 1);
  return Vote{int32_t(target), weight};
}

/// Gives each node its range of the votes, in their order.
Error readVotes(Node &node, const std::string &prefix, NodePlaces &places, TreeEnsemble &trees) {
  Ints targets = node.getInts(prefix + "_ids");
  ParallelLists lists(node, prefix + "_ids", targets.size());
  TENCAST_TRY(Ints treeIds, lists.readInts(prefix + "_treeids"));
  TENCAST_TRY(Ints nodeIds, lists.readInts(prefix + "_nodeids"));
  TENCAST_TRY(SmallVector<double> weights,
              lists.check(prefix + "_weights", readTreeFloats(node, prefix + "_weights")));

  std::vector<int32_t> owners;
  owners.reserve(targets.size());
  for (auto [tree, id] : llvm::zip_equal(treeIds, nodeIds)) {
    std::optional<int32_t> owner = places.find(tree, id);
    if (!owner)
      return makeError("'{0}_nodeids' names node {1} of tree {2}, which does not exist", prefix, id,
                       tree);
    owners.push_back(*owner);
    ++trees.nodes[*owner].count;
  }
  int32_t first = 0;
  for (TreeNode &owner : trees.nodes) {
    owner.first = first;
    first += std::exchange(owner.count, 0);
  }
  trees.votes.resize(targets.size());
  for (auto [index, owner] : llvm::enumerate(owners)) {
    TreeNode &leaf = trees.nodes[owner];
    TENCAST_TRY(trees.votes[leaf.first + leaf.count++],
                makeVote(trees, targets[index], weights[index]));
  }
  return Error::success();
}

/// Each test of membership takes the values up to the next NaN.
Error readMembers(Node &node, TreeEnsemble &trees) {
  TENCAST_TRY(SmallVector<double> values, readTensorAttribute(node, "membership_values"));
  trees.members.assign(values.begin(), values.end());
  size_t next = 0;
  for (TreeNode &branch : trees.nodes) {
    if (branch.mode != TreeMode::Member)
      continue;
    if (next >= values.size())
      return makeError("'membership_values' has fewer sets than there are tests of membership");
    branch.first = int32_t(next);
    for (; next < values.size() && !std::isnan(values[next]); ++next)
      ++branch.count;
    ++next;
  }
  return Error::success();
}

} // namespace

Expected<SmallVector<double>> readTreeFloats(Node &node, StringRef name) {
  SmallVector<double> listed = node.getFloats(name);
  TENCAST_TRY(SmallVector<double> stored, readTensorAttribute(node, name.str() + "_as_tensor"));
  if (!listed.empty() && !stored.empty())
    return makeError("it has both '{0}' and '{0}_as_tensor', but takes only one", name);
  return std::move(listed.empty() ? stored : listed);
}

Expected<TreeEnsemble> readTreesByIds(Node &node, StringRef prefix, int64_t targets) {
  SmallVector<StringRef> modes = node.getStrings("nodes_modes");
  if (modes.empty())
    return makeError("it has no trees: the attribute 'nodes_modes' is missing or empty");
  ParallelLists lists(node, "nodes_modes", modes.size());
  TENCAST_TRY(Ints treeIds, lists.readInts("nodes_treeids"));
  TENCAST_TRY(Ints nodeIds, lists.readInts("nodes_nodeids"));
  TENCAST_TRY(BranchLists branches, BranchLists::read(node, lists));
  TENCAST_TRY(SmallVector<double> thresholds,
              lists.check("nodes_values", readTreeFloats(node, "nodes_values")));
  TENCAST_TRY(NodePlaces places, NodePlaces::index(treeIds, nodeIds));

  TreeEnsemble trees{.nodes = std::vector<TreeNode>(modes.size()),
                     .roots = places.findRoots(),
                     .targets = targets};
  for (size_t index : llvm::seq(modes.size())) {
    TreeNode &one = trees.nodes[index];
    TENCAST_TRY(one.mode, parseTreeMode(modes[index]));
    one.threshold = thresholds[index];
    if (one.mode == TreeMode::Leaf)
      continue;
    TENCAST_CHECK(branches.fill(one, index));
    for (auto [child, id] : {std::pair(&one.ifTrue, branches.trueIds[index]),
                             std::pair(&one.ifFalse, branches.falseIds[index])}) {
      std::optional<int32_t> place = places.find(treeIds[index], id);
      if (!place)
        return makeError("node {0} of tree {1} has the child {2}, which does not exist",
                         nodeIds[index], treeIds[index], id);
      *child = *place;
    }
  }
  TENCAST_CHECK(readVotes(node, prefix.str(), places, trees));
  return trees;
}

Expected<TreeEnsemble> readTreesByIndices(Node &node) {
  TENCAST_TRY(SmallVector<double> modes, readTensorAttribute(node, "nodes_modes"));
  ParallelLists lists(node, "nodes_modes", modes.size());
  TENCAST_TRY(BranchLists branches, BranchLists::read(node, lists));
  TENCAST_TRY(SmallVector<double> thresholds,
              lists.check("nodes_splits", readTensorAttribute(node, "nodes_splits")));
  TENCAST_TRY(Ints areTrueLeaves, lists.readInts("nodes_trueleafs"));
  TENCAST_TRY(Ints areFalseLeaves, lists.readInts("nodes_falseleafs"));
  Ints targets = node.getInts("leaf_targetids");
  TENCAST_TRY(SmallVector<double> weights,
              ParallelLists(node, "leaf_targetids", targets.size())
                  .check("leaf_weights", readTensorAttribute(node, "leaf_weights")));

  // The leaves follow the branches.
  TreeEnsemble trees{.nodes = std::vector<TreeNode>(modes.size())};
  TENCAST_TRY(trees.targets, node.getCount("n_targets", 0));
  auto locate = [&](int64_t index, bool isLeaf) -> Expected<int32_t> {
    size_t count = isLeaf ? targets.size() : modes.size();
    if (size_t(index) >= count)
      return makeError("a tree goes to {0} {1}, but there are only {2}", isLeaf ? "leaf" : "node",
                       index, count);
    return int32_t(index + (isLeaf ? modes.size() : 0));
  };
  for (size_t index : llvm::seq(modes.size())) {
    TreeNode &branch = trees.nodes[index];
    if (!(modes[index] >= 0 && modes[index] <= double(TreeMode::Member)))
      return makeError("'nodes_modes' holds {0}, which is no mode", modes[index]);
    branch.mode = TreeMode(modes[index]);
    branch.threshold = thresholds[index];
    TENCAST_CHECK(branches.fill(branch, index));
    TENCAST_TRY(branch.ifTrue, locate(branches.trueIds[index], areTrueLeaves[index]));
    TENCAST_TRY(branch.ifFalse, locate(branches.falseIds[index], areFalseLeaves[index]));
  }
  TENCAST_CHECK(readMembers(node, trees));
  for (auto [target, weight] : llvm::zip_equal(targets, weights)) {
    trees.nodes.push_back({.first = int32_t(trees.votes.size()), .count = 1});
    TENCAST_TRY(trees.votes.emplace_back(), makeVote(trees, target, weight));
  }
  for (int64_t root : node.getInts("tree_roots")) {
    TENCAST_TRY(trees.roots.emplace_back(), locate(root, /*isLeaf=*/false));
  }
  if (trees.roots.empty())
    return makeError("it has no trees: the attribute 'tree_roots' is missing or empty");
  return trees;
}

} // namespace tencast::onnx
