// Takes one tree at a time: orders its nodes, joins chains of equalities into sets, turns each test
// into splits, and lays those out. Nothing recurses along a tree, which may be of any depth.
#include "import/onnx/ml/TreeSplits.h"

#include "support/Interruption.h"

#include <bit>
#include <cmath>
#include <deque>

namespace tencast::onnx {
namespace {

/// Of the usual format, in a cache line of 64 bytes.
constexpr size_t nodesPerLine = 8;
/// Their table then has up to 16 GB, and every index fits 32 bits.
constexpr size_t maxForestNodes = size_t(1) << 30;

/// Whether ONNX Runtime looks up a feature's whole part in this set, and not the feature itself. It
/// does in any set but one of up to 30 numbers from 0 to 30, and refuses such a set of fractions.
bool isSetOfWholeParts(ArrayRef<double> members) {
  constexpr int most = 30;
  auto isSmall = [](double member) { return member >= 0 && member <= most; };
  auto isWhole = [](double member) {
    return member == std::floor(member) && std::abs(member) < KeyEncoding::categoryLimit;
  };
  return (members.size() > most || !llvm::all_of(members, isSmall)) &&
         llvm::all_of(members, isWhole);
}

/// The splits of one tree. Children come before their parents.
class Splits {
public:
  using Id = int32_t;

  void clear() { splits.clear(); }

  Id addLeaf(uint64_t number) { return add({.number = number}); }
  Id addBranch(uint32_t column, uint64_t number, Id first, Id second) {
    for (Id child : {first, second})
      ++splits[child].unplacedParents;
    return add({number, column, {first, second}, splits[first].leaves + splits[second].leaves});
  }

  /// Appends a filler, the root, and a pair of children for each branch. A pair comes after all
  /// that lead to it. Each cache line holds a piece of the tree, grown towards its most leaves.
  void layOut(Id root, std::vector<graph::ForestNode> &nodes) {
    nodes.push_back({.number = SplitForest::filler});
    size_t start = nodes.size();
    std::vector<Id> placed{root};
    std::deque<Id> ready;
    if (!splits[root].isLeaf())
      ready.push_back(root);
    for (; !ready.empty(); ready.pop_front()) {
      SmallVector<Id> edge{ready.front()};
      do {
        Id *largest = llvm::max_element(
            edge, [&](Id lhs, Id rhs) { return splits[lhs].leaves < splits[rhs].leaves; });
        Split &parent = splits[*largest];
        edge.erase(largest);
        parent.pair = placed.size();
        for (Id child : parent.children) {
          placed.push_back(child);
          if (--splits[child].unplacedParents == 0 && !splits[child].isLeaf())
            edge.push_back(child);
        }
      } while (!edge.empty() && (start + placed.size()) % nodesPerLine != 0);
      llvm::append_range(ready, edge);
    }
    for (auto [index, id] : llvm::enumerate(placed)) {
      const Split &split = splits[id];
      nodes.push_back({split.number, split.column, split.isLeaf() ? 0 : split.pair - Id(index)});
    }
  }

private:
  struct Split {
    uint64_t number = 0;
    uint32_t column = 0;
    std::array<Id, 2> children{-1, -1};
    float leaves = 1; ///< Counted once for each path to them.
    int32_t unplacedParents = 0;
    uint32_t pair = 0; ///< Where its children lie, from the root.

    bool isLeaf() const { return children[0] < 0; }
  };

  Id add(const Split &split) {
    splits.push_back(split);
    return Id(splits.size() - 1);
  }

  std::vector<Split> splits;
};

class TreeSplitter {
public:
  TreeSplitter(const TreeEnsemble &trees, KeyEncoding encoding)
      : trees(trees), encoding(encoding), states(trees.nodes.size()) {}

  Error addTree(int32_t root) {
    TENCAST_CHECK(orderNodes(root));
    if (llvm::any_of(order, [&](int32_t at) { return trees.nodes[at].mode == TreeMode::Equal; }))
      findTwins();
    findNeeded(root);
    splits.clear();
    for (int32_t index : order)
      if (states[index].isNeeded)
        states[index].split = lower(index);
    forest.roots.push_back(int32_t(forest.nodes.size() + 1));
    splits.layOut(states[getTwin(root)].split, forest.nodes);
    if (forest.nodes.size() > maxForestNodes)
      return makeError("its trees have more than the limit of {0} nodes", maxForestNodes);
    for (int32_t index : order)
      states[index] = {};
    return Error::success();
  }

  SplitForest forest;

private:
  using Id = Splits::Id;

  /// Of a node, in the tree at hand.
  struct State {
    enum Visit : uint8_t { Unseen, Open, Closed };
    Visit visit = Unseen;
    bool isNeeded = false;
    int32_t twin = -1; ///< An earlier node with an equal subtree.
    Id split = 0;
  };

  /// One branch, or a chain of equalities that all have one true child.
  struct Test {
    int32_t feature;
    bool isTrueOfNan;
    int32_t ifTrue;
    int32_t ifFalse;
    SmallVector<double> members;
    bool truncates = false;
  };

  /// Puts the tree's nodes into `order`, children first.
  Error orderNodes(int32_t root) {
    order.clear();
    for (std::vector<int32_t> stack{root}; !stack.empty();) {
      const TreeNode &node = trees.nodes[stack.back()];
      State &state = states[stack.back()];
      if (state.visit == State::Unseen && node.mode != TreeMode::Leaf) {
        state.visit = State::Open;
        for (int32_t child : {node.ifFalse, node.ifTrue}) {
          if (states[child].visit == State::Open)
            return makeError("tree {0} has a cycle: the node at index {1} leads back to itself",
                             forest.roots.size(), child);
          stack.push_back(child);
        }
        continue;
      }
      if (std::exchange(state.visit, State::Closed) != State::Closed)
        order.push_back(stack.back());
      stack.pop_back();
    }
    return Error::success();
  }

  int32_t getTwin(int32_t index) const {
    return states[index].twin < 0 ? index : states[index].twin;
  }

  /// Some converters give each equality of a chain its own copy of the true child.
  void findTwins() {
    using Content = std::tuple<int, int32_t, uint64_t, int32_t, int32_t>;
    llvm::DenseMap<Content, int32_t> known;
    for (int32_t index : order) {
      const TreeNode &node = trees.nodes[index];
      bool isLeaf = node.mode == TreeMode::Leaf;
      if (isLeaf ? node.count != 1 : node.mode == TreeMode::Member)
        continue;
      Vote vote = isLeaf ? trees.votes[node.first] : Vote();
      Content content = isLeaf
                            ? Content(-1, vote.target, std::bit_cast<uint64_t>(vote.weight), 0, 0)
                            : Content(2 * int(node.mode) + node.sendsNanToTrue, node.feature,
                                      std::bit_cast<uint64_t>(node.threshold), getTwin(node.ifTrue),
                                      getTwin(node.ifFalse));
      states[index].twin = known.try_emplace(content, index).first->second;
    }
  }

  Test readTest(const TreeNode &node) const {
    Test test{node.feature, node.sendsNanToTrue, getTwin(node.ifTrue), getTwin(node.ifFalse)};
    if (node.mode == TreeMode::Member)
      llvm::append_range(test.members, ArrayRef(trees.members).slice(node.first, node.count));
    else
      test.members.push_back(node.threshold);
    test.truncates = node.mode == TreeMode::Member && isSetOfWholeParts(test.members);
    while (node.mode == TreeMode::Equal) {
      const TreeNode &next = trees.nodes[test.ifFalse];
      if (next.mode != node.mode || next.feature != node.feature ||
          getTwin(next.ifTrue) != test.ifTrue)
        break;
      test.members.push_back(next.threshold);
      test.isTrueOfNan |= next.sendsNanToTrue;
      test.ifFalse = getTwin(next.ifFalse);
    }
    return test;
  }

  /// Leaves out the later twins, and the insides of chains.
  void findNeeded(int32_t root) {
    states[getTwin(root)].isNeeded = true;
    for (int32_t index : llvm::reverse(order)) {
      if (!states[index].isNeeded || trees.nodes[index].mode == TreeMode::Leaf)
        continue;
      Test test = readTest(trees.nodes[index]);
      states[test.ifTrue].isNeeded = states[test.ifFalse].isNeeded = true;
    }
  }

  uint32_t getColumn(TreeColumn column) {
    auto [known, isNew] = columnIds.try_emplace({column.feature, column.base * 4 + column.kind},
                                                forest.columns.size());
    if (isNew)
      forest.columns.push_back(column);
    return known->second;
  }

  Id lower(int32_t index) {
    const TreeNode &node = trees.nodes[index];
    if (node.mode == TreeMode::Leaf)
      return splits.addLeaf(index);
    Test test = readTest(node);
    Id yes = states[test.ifTrue].split;
    Id no = states[test.ifFalse].split;
    // No feature is equal to a NaN, or in order with it.
    llvm::erase_if(test.members, [](double member) { return std::isnan(member); });
    if (node.mode == TreeMode::NotEqual)
      return addSet(test, no, yes, /*ifNan=*/yes);
    Id ifNan = test.isTrueOfNan ? yes : no;
    if (node.mode == TreeMode::Equal || node.mode == TreeMode::Member || test.members.empty())
      return addSet(test, yes, no, ifNan);
    uint64_t cut = node.mode == TreeMode::AtMost || node.mode == TreeMode::Above
                       ? encoding.getLastAtMost(node.threshold)
                       : encoding.getLastBelow(node.threshold);
    bool isLowTrue = node.mode == TreeMode::AtMost || node.mode == TreeMode::Below;
    return addRanges(node.feature, {cut}, isLowTrue ? yes : no, isLowTrue ? no : yes, ifNan);
  }

  Id addSet(Test &test, Id inside, Id outside, Id ifNan) {
    llvm::sort(test.members);
    SmallVector<uint64_t> cuts;
    // For each window of categories with a member: the bits of those.
    llvm::SmallMapVector<int32_t, uint64_t, 4> windows;
    int32_t size = encoding.getWindowSize();
    bool areCategories = !test.members.empty();
    for (double member : llvm::make_range(test.members.begin(), llvm::unique(test.members))) {
      cuts.push_back(test.truncates && member <= 0 ? encoding.getLastAtMost(member - 1)
                                                   : encoding.getLastBelow(member));
      cuts.push_back(test.truncates && member >= 0 ? encoding.getLastBelow(member + 1)
                                                   : encoding.getLastAtMost(member));
      areCategories &=
          member >= 0 && member < KeyEncoding::categoryLimit && member == std::floor(member);
      if (areCategories)
        windows[int32_t(member) / size * size] |= uint64_t(1) << int32_t(member) % size;
    }
    // The windows are tested one after the other, and the ranges are bisected.
    if (!areCategories || windows.size() > std::bit_width(cuts.size()))
      return addRanges(test.feature, cuts, outside, inside, ifNan);
    if (ifNan == inside)
      windows.front().second |= uint64_t(1) << size;
    auto kind = test.truncates ? TreeColumn::TruncatedCategory : TreeColumn::Category;
    for (auto [base, bits] : llvm::reverse(windows))
      outside = splits.addBranch(getColumn({kind, test.feature, base}), bits, inside, outside);
    return outside;
  }

  /// The keys up to the first cut go to `low`, those up to the next to `other`, and so on in turn.
  Id addRanges(int32_t feature, SmallVector<uint64_t> cuts, Id low, Id other, Id ifNan) {
    // A NaN joins the first range or the last, or else has one of its own below all others. Even a
    // test that nothing passes gets a split, so that both children keep their parent.
    bool joinsLast = ifNan != low && cuts.size() % 2 == 1;
    if (ifNan != low && !joinsLast) {
      cuts.insert(cuts.begin(), 0);
      std::swap(low, other);
    }
    if (cuts.empty())
      cuts.push_back(std::numeric_limits<uint64_t>::max());
    TreeColumn column{joinsLast ? TreeColumn::NanGreatest : TreeColumn::NanLeast, feature};
    return bisect(getColumn(column), cuts, low, other);
  }

  Id bisect(uint32_t column, ArrayRef<uint64_t> cuts, Id low, Id other) {
    if (cuts.empty())
      return low;
    size_t middle = cuts.size() / 2;
    Id first = bisect(column, cuts.take_front(middle), low, other);
    if (middle % 2 == 0)
      std::swap(low, other);
    return splits.addBranch(column, cuts[middle], first,
                            bisect(column, cuts.drop_front(middle + 1), low, other));
  }

  const TreeEnsemble &trees;
  KeyEncoding encoding;
  std::vector<State> states;
  std::vector<int32_t> order;
  Splits splits;
  llvm::DenseMap<std::pair<int32_t, int32_t>, uint32_t> columnIds;
};

} // namespace

Expected<SplitForest> splitTrees(const TreeEnsemble &trees, KeyEncoding encoding) {
  TreeSplitter splitter(trees, encoding);
  splitter.forest.nodes.reserve(trees.nodes.size() + trees.roots.size());
  for (int32_t root : trees.roots) {
    TENCAST_CHECK(checkInterruption());
    TENCAST_CHECK(splitter.addTree(root));
  }
  return std::move(splitter.forest);
}

} // namespace tencast::onnx
