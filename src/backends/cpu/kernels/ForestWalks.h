// Finds the leaves that a block of rows reaches in a few trees.
#pragma once

#include "backends/cpu/kernels/ForestKeys.h"

namespace tencast::cpu {

/// A walk's *slot* is `tree * block.room + row`, where both count from the first at hand.
class ForestWalks {
public:
  ForestWalks(Emitter &e, const Kernel &kernel, graph::ForestOp op, const codegen::ForestCode &code,
              ForestKeys &keys);

  /// Fills `found` for these trees. The block's keys must have been staged.
  void findLeaves(const RowBlock &block, const Expr &firstTree, const Expr &trees);

  /// For each slot, its leaf's number; in the mode "leaves", its index.
  Buffer found;

private:
  /// Brings in all of their nodes, if this many walks would touch a good part of them.
  void prefetchTrees(const Expr &firstTree, const Expr &trees, const Expr &walks);

  // These list the walks to be taken, and return how many there are.
  Expr startRow(const Expr &trees, llvm::function_ref<Value(const Expr &, const Lanes &)> getNodes);
  Expr startBlock(const RowBlock &block, const Expr &firstTree, const Expr &trees);
  Value startTree(const RowBlock &block, const Expr &tree, const Expr &firstSlot,
                  const Expr &listed);

  /// Leaves the state of each of the block's rows in `states`.
  void passCrown(const RowBlock &block, const Expr &tree);
  Expr readCrowns(const Expr &place);

  void takeRounds(const RowBlock &block, const Expr &count, const Expr &firstSteps);
  /// Returns how many walks go on.
  Value takeRound(const RowBlock &block, const Expr &count, const Expr &steps);
  const ForestSchedule::Rounds &getRounds(const RowBlock &block) const {
    return block.room == 1 ? plan.ofRow : plan.ofBlock;
  }

  Emitter &e;
  const Kernel &kernel;
  graph::ForestOp op;
  const codegen::ForestCode &code;
  ForestKeys &keys;
  ForestSchedule plan;
  int64_t slotCount; ///< The next slot is that of the idle walks.
  int64_t listRoom;
  /// The list of the walks that are under way.
  Buffer nodes;
  Buffer slots;
  Buffer states;
};

} // namespace tencast::cpu
