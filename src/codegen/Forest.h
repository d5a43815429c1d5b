// What the emitters of `graph.forest` share: reading its tables, one step, and one whole walk.
#pragma once

#include "codegen/Kernel.h"
#include "graph/Forest.h"

namespace tencast::codegen {

class ForestCode {
public:
  struct Node {
    Expr index;
    Value number;
    Expr column;
    Expr step;
  };
  /// The element in this column of the op's keys or categories, for the row at hand.
  using ReadColumn = llvm::function_ref<Value(Value tensor, const Expr &column)>;

  ForestCode(Emitter &e, const Kernel &kernel, graph::ForestOp op);

  /// A number of the tables, which lies in [0, extent).
  Expr toIndex(Value word, const Expr &extent) const;
  Value toWord(const Expr &index) const;
  Node readNode(const Expr &index) const;
  void prefetchNode(const Expr &index) const;
  /// As i32.
  Value readRoot(const Expr &tree, const Lanes &lanes = {}) const;
  Expr readTarget(const Expr &tree) const;

  /// Whether a row goes to a branch's second child. It means nothing for a leaf, but is safe.
  Value takesSecond(const Node &node, ReadColumn read) const;
  /// The child's index, as an i64.
  Value descend(const Node &node, Value takesSecond) const;
  Node findLeaf(const Expr &tree, ReadColumn read) const;

  /// What the leaf with this number gives a target. With no table, only its tree's target counts.
  Value readValue(Value number, const Expr &target, const Lanes &lanes = {}) const;
  Value getIdentity() const;
  Value combine(Value total, Value next) const;

  const graph::ForestShape shape;

private:
  Emitter &e;
  const Kernel &kernel;
  mutable graph::ForestOp op;
};

} // namespace tencast::codegen
