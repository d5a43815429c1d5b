// The keys and categories of the rows that a forest's kernel has at hand.
#pragma once

#include "backends/cpu/kernels/Emitters.h"
#include "codegen/Forest.h"

namespace tencast::cpu {

/// Rows that go through the trees together.
struct RowBlock {
  Expr first;
  Expr count;
  int64_t room; ///< For this many: 1, or the schedule's `blockRows`.
};

/// If the schedule stages them, each column is a *bound* and a *mask*, and a row goes to the second
/// child if `number & mask < bound`. A key is a bound, with a full mask, and a category is a mask,
/// with the bound 1. The leaves' column has the bound 0, so a walk that has ended stays where it
/// is. Without categories, there are no masks.
class ForestKeys {
public:
  ForestKeys(Emitter &e, const Kernel &kernel, graph::ForestOp op, const codegen::ForestCode &code);

  /// Of the staged keys, if they are too many for the stack.
  static int64_t getScratchBytes(graph::ForestOp op);

  void stage(const RowBlock &block);
  /// False at a leaf. `row` counts from the block's first.
  Value takesSecond(const codegen::ForestCode::Node &node, const RowBlock &block, const Expr &row);

  /// These two need staged keys. The rows past a block's count hold any values, up to a whole tile.
  Value loadBounds(const Expr &column, const RowBlock &block, const Expr &row,
                   const Lanes &lanes = {});
  Value loadMasks(const Expr &column, const RowBlock &block, const Expr &row,
                  const Lanes &lanes = {});
  /// An element of the op's keys or categories, whether or not they are staged.
  Value compute(Value tensor, const Expr &row, const Expr &column, const Lanes &lanes = {});

private:
  /// Writes the bounds, and then the masks.
  void stageRow(const Expr &row, const Buffer &buffer, const Expr &start);

  Emitter &e;
  graph::ForestOp op;
  const codegen::ForestCode &code;
  ForestSchedule plan;
  Formula formula;
  llvm::SmallDenseMap<Value, Formula::Id> ids;
  int64_t firstMask; ///< Among a row's words.
  int64_t rowWords;
  Buffer staged; ///< Column by column.
  Buffer byRows; ///< A vector of rows, before they are transposed.
};

} // namespace tencast::cpu
