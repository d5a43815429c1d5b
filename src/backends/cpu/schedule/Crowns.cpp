// Chooses for each tree how much of it is its crown, and writes the table.
#include "backends/cpu/schedule/Crowns.h"

namespace tencast::cpu {
namespace {

constexpr size_t maxPieceExits = 32;
/// The cycles of one test on one vector: where a comparison masks the next instruction, and where
/// it takes two more.
constexpr double maskedTestCycles = 0.8;
constexpr double plainTestCycles = 1.2;
/// Starting a piece and finding its exit costs as much as this many tests.
constexpr double pieceTests = 6;
/// For one row: looking its exit up.
constexpr double exitCycles = 1;
/// Crowns take memory and code, so they must bring the time down to this.
constexpr double worthwhileShare = 0.9;
/// Keeps the counts finite where subtrees are shared many times over.
constexpr float maxCountedLeaves = 1e30F;

/// A copy of the top of one tree, in which no subtree is shared.
class Crown {
public:
  Crown(const graph::ForestTables &tables, ArrayRef<Subtree> subtrees, int64_t root)
      : tables(tables), subtrees(subtrees), forks{{root}} {}

  /// Takes in the likeliest branches, while at least `leastShare` of the rows come to them.
  void growOnePiece(double leastShare) {
    for (size_t exits = 1; exits < maxPieceExits; ++exits) {
      auto getGain = [&](const Fork &fork) { return isOpen(fork) ? getShare(fork) : -1; };
      size_t best = std::ranges::max_element(forks, {}, getGain) - forks.begin();
      if (getGain(forks[best]) < leastShare)
        return;
      expand(best);
    }
  }

  /// Cuts the pieces from the bottom up, so that there are few.
  void growWhole() {
    for (size_t index = 0; index < forks.size(); ++index)
      if (isOpen(forks[index]))
        expand(index);
    for (Fork &fork : llvm::reverse(forks)) {
      if (!fork.children)
        continue;
      auto [smaller, larger] = std::pair(&forks[fork.children], &forks[fork.children + 1]);
      if (smaller->exits > larger->exits)
        std::swap(smaller, larger);
      for (Fork *child : {larger, smaller})
        if (smaller->exits + larger->exits > maxPieceExits)
          *child = {child->node, child->children, /*exits=*/1, /*startsPiece=*/true};
      fork.exits = smaller->exits + larger->exits;
    }
  }

  bool isWhole() const {
    return llvm::none_of(forks, [&](const Fork &fork) { return isOpen(fork); });
  }

  double getDepthBelow() const {
    double depth = 0;
    for (const Fork &fork : forks)
      depth += fork.children ? 0 : getShare(fork) * subtrees[fork.node].meanDepth;
    return depth;
  }

  /// For one row, whose share of a test takes `testCycles`.
  double countCycles(double testCycles) const {
    size_t branches = forks.size() / 2;
    auto pieces = double(1 + llvm::count_if(forks, std::mem_fn(&Fork::startsPiece)));
    return (double(branches) + pieces * pieceTests) * testCycles + exitCycles +
           (isWhole() ? 0 : walkCycles + getDepthBelow() * stepCycles);
  }

  void write(std::vector<int32_t> &table, int64_t tree, int64_t keys) const {
    bool holdsNumbers = isWhole();
    size_t start = table.size();
    // The fork at which each piece starts, and its entry.
    SmallVector<std::pair<size_t, size_t>> pieces{{0, 0}};
    for (size_t done = 0; done < pieces.size(); ++done) {
      auto [top, entry] = pieces[done];
      Piece piece;
      collect(top, keys, piece);
      for (size_t word : {entry, piece.ofKeys.size() / CrownTest::Words,
                          piece.ofCategories.size() / CrownTest::Words, piece.exits.size()})
        table.push_back(int32_t(word));
      llvm::append_range(table, llvm::concat<int32_t>(piece.ofKeys, piece.ofCategories));
      for (size_t exit : piece.exits) {
        if (forks[exit].startsPiece)
          pieces.emplace_back(exit, table.size());
        int64_t node = forks[exit].node;
        table.push_back(int32_t(holdsNumbers ? tables.getNode(node).number : node));
      }
    }
    int32_t *head = &table[tree * CrownHead::Words];
    head[CrownHead::FirstPiece] = int32_t(start);
    head[CrownHead::Pieces] = int32_t(pieces.size());
    head[CrownHead::IsWhole] = holdsNumbers;
  }

private:
  struct Fork {
    int64_t node;
    size_t children = 0; ///< The first of the two, or 0 if the crown ends here.
    size_t exits = 1;    ///< Of the piece above, under this fork.
    bool startsPiece = false;
  };

  struct Piece {
    SmallVector<int32_t> ofKeys;
    SmallVector<int32_t> ofCategories;
    SmallVector<size_t> exits;
  };

  bool isOpen(const Fork &fork) const {
    return !fork.children && !tables.getNode(fork.node).isLeaf();
  }

  double getShare(const Fork &fork) const {
    return subtrees[fork.node].leaves / subtrees[forks.front().node].leaves;
  }

  void expand(size_t index) {
    int64_t first = forks[index].node + tables.getNode(forks[index].node).step;
    forks[index].children = forks.size();
    forks.insert(forks.end(), {{first}, {first + 1}});
  }

  void collect(size_t index, int64_t keys, Piece &piece) const {
    if (!forks[index].children)
      return piece.exits.push_back(index);
    auto visit = [&](size_t child) {
      forks[child].startsPiece ? piece.exits.push_back(child) : collect(child, keys, piece);
    };
    size_t first = piece.exits.size();
    visit(forks[index].children);
    uint32_t ruledOut = llvm::maskTrailingOnes<uint32_t>(piece.exits.size() - first) << first;
    visit(forks[index].children + 1);
    graph::ForestNode node = tables.getNode(forks[index].node);
    (node.column < keys ? piece.ofKeys : piece.ofCategories)
        .append({int32_t(node.column), int32_t(node.number), int32_t(~ruledOut)});
  }

  const graph::ForestTables &tables;
  ArrayRef<Subtree> subtrees;
  std::vector<Fork> forks; ///< Parents first.
};

} // namespace

std::vector<Subtree> measureSubtrees(const graph::ForestTables &tables, int64_t nodes) {
  std::vector<Subtree> subtrees(nodes);
  for (int64_t index = nodes - 1; index >= 0; --index) {
    graph::ForestNode node = tables.getNode(index);
    if (node.isLeaf())
      continue;
    auto [first, second] = std::pair(subtrees[index + node.step], subtrees[index + node.step + 1]);
    float leaves = first.leaves + second.leaves;
    subtrees[index] = {std::min(leaves, maxCountedLeaves),
                       1 + std::lerp(first.meanDepth, second.meanDepth, second.leaves / leaves)};
  }
  return subtrees;
}

Crowns chooseCrowns(const graph::ForestTables &tables, const graph::ForestShape &shape,
                    ArrayRef<Subtree> subtrees, const Machine &machine) {
  double testCycles = (machine.vectorBytes == 64 ? maskedTestCycles : plainTestCycles) *
                      sizeof(int32_t) / double(machine.vectorBytes);
  Crowns crowns{.table = std::vector<int32_t>(shape.trees * CrownHead::Words)};
  Crowns none;
  for (int64_t tree : llvm::seq(shape.trees)) {
    int64_t root = tables.getTree(tree).root;
    none.cycles += walkCycles + subtrees[root].meanDepth * stepCycles;
    none.meanDepth += subtrees[root].meanDepth / double(shape.trees);

    Crown top(tables, subtrees, root);
    Crown whole = top;
    top.growOnePiece(testCycles / stepCycles);
    bool mayTakeAll = subtrees[root].leaves * testCycles < top.countCycles(testCycles);
    if (mayTakeAll)
      whole.growWhole();
    const Crown &chosen =
        mayTakeAll && whole.countCycles(testCycles) < top.countCycles(testCycles) ? whole : top;
    chosen.write(crowns.table, tree, shape.keys);
    crowns.wholeTrees += chosen.isWhole();
    crowns.cycles += chosen.countCycles(testCycles);
    crowns.meanDepth += chosen.getDepthBelow();
  }
  crowns.meanDepth /= double(std::max<int64_t>(shape.trees - crowns.wholeTrees, 1));
  bool pays = crowns.cycles < worthwhileShare * none.cycles && llvm::isInt<32>(crowns.table.size());
  return pays ? crowns : none;
}

} // namespace tencast::cpu
