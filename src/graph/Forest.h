// The tables of `graph.forest`.
//
// A row of `nodes` is a number, a column and a step, none of which has a sign. A branch's two
// children are neighbours, and the first lies `step` rows further on. A leaf has the step 0, and
// the column after the last. Two branches may share their children. Node 0 is a leaf of no tree.
//
//     words   number    column and step
//     2       32 bits   16 bits each
//     3       32 bits   32 bits each
//     4       64 bits   32 bits each
//
// A row of `trees` is a tree's root, and its target.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

struct ForestNode {
  uint64_t number = 0;
  uint32_t column = 0;
  uint32_t step = 0;

  bool isLeaf() const { return step == 0; }
};

struct ForestTree {
  int32_t root = 0;
  int32_t target = 0;
};

/// Where the fields lie in a row of `nodes`: the number first, then the column, then the step.
struct NodeFormat {
  int64_t words = 2;

  /// The smallest that holds these nodes.
  static NodeFormat choose(ArrayRef<ForestNode> nodes, int64_t keyBytes);
  static NodeFormat of(ForestOp op) { return {getShape(op.getNodes())[1].getConstantTerm()}; }

  int64_t getBytes() const { return 4 * words; }
  int64_t getNumberBytes() const { return words == 4 ? 8 : 4; }
  /// Of the column, and of the step.
  int64_t getLinkBytes() const { return words == 2 ? 2 : 4; }

  std::vector<int32_t> encode(ArrayRef<ForestNode> nodes) const;
};

/// An op's sizes, all of which but the rows are fixed.
struct ForestShape {
  explicit ForestShape(ForestOp op);

  int64_t getColumns() const { return keys + categories; }

  Expr rows;
  int64_t keys;
  int64_t categories;
  int64_t nodes;
  int64_t trees;
  int64_t targets; ///< Or the trees, in the mode "leaves".
};

/// Reads the tables where they lie.
class ForestTables {
public:
  /// Fails unless every walk stays inside the operands.
  static Expected<ForestTables> read(ForestOp op, Blob nodes, Blob trees);
  /// The same, from the constants that are the op's operands.
  static Expected<ForestTables> read(ForestOp op);

  ForestNode getNode(int64_t index) const;
  ForestTree getTree(int64_t index) const;

private:
  NodeFormat format;
  Blob nodes;
  Blob trees;
};

/// The total of no leaves, in one of the op's modes.
double getForestIdentity(StringRef mode);

} // namespace tencast::graph
