// Crowns: the tops of a forest's trees, in a form that vectors of rows go through with no gather.
//
// A crown is one or more *pieces*, subtrees with up to 32 exits, which are numbered from the first
// child's side. Every test of a piece is applied to every row, in any order. One that sends a row
// to its second child rules out the exits below the first. The row leaves by the lowest exit that
// is left. This is the method of QuickScorer.
//
// The table is a list of i32. It starts with a `CrownHead` for each tree. A piece is a `PieceHead`,
// its tests of keys, its tests of categories, and a word for each exit. A row's *state* is where in
// the table its exit lies, or 0 before the first piece.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "graph/Forest.h"

namespace tencast::cpu {

/// The places of words within their records.
struct CrownHead {
  /// An exit of a crown that is the whole tree holds a leaf's number, and any other a node's index.
  enum : uint8_t { FirstPiece, Pieces, IsWhole, Words };
};
struct PieceHead {
  /// The piece is for the rows whose state is `Entry`.
  enum : uint8_t { Entry, KeyTests, CategoryTests, Exits, Words };
};
struct CrownTest {
  enum : uint8_t { Column, Number, Survivors, Words };
};

/// What the subtree under each node is like, if all of its leaves are equally likely.
struct Subtree {
  float leaves = 1;
  float meanDepth = 0;
};
std::vector<Subtree> measureSubtrees(const graph::ForestTables &tables, int64_t nodes);

/// The cycles of one step of a walk among many, and those of a walk's start and end. Estimates for
/// Zen 5, like the costs in Crowns.cpp. Only their ratios matter.
constexpr double stepCycles = 1.5;
constexpr double walkCycles = 4;

struct Crowns {
  std::vector<int32_t> table; ///< Empty if crowns would not pay.
  int64_t wholeTrees = 0;
  double cycles = 0;    ///< For one row, in the crowns and below them.
  double meanDepth = 0; ///< Of the walks that are left.
};

/// For keys of 32 bits.
Crowns chooseCrowns(const graph::ForestTables &tables, const graph::ForestShape &shape,
                    ArrayRef<Subtree> subtrees, const Machine &machine);

} // namespace tencast::cpu
