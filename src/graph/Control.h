// The blocks of branches and loops, and the dimensions that only a run can tell.
#pragma once

#include "graph/Graph.h"

namespace tencast::graph {

inline bool isControl(Operation *op) { return llvm::isa_and_present<IfOp, LoopOp>(op); }
/// Whether an op may give other results for the same operands, so that it cannot be folded.
inline bool dependsOnRun(Operation *op) { return llvm::isa_and_present<SeedOp, CallbackOp>(op); }

/// The ops of a block, each branch or loop followed by those inside it.
SmallVector<Operation *> getAllOps(mlir::Block &block);

template <typename Op>
SmallVector<Op> getAllOps(mlir::Block &block) {
  SmallVector<Op> ops;
  for (Operation *op : getAllOps(block))
    if (auto wanted = dyn_cast<Op>(op))
      ops.push_back(wanted);
  return ops;
}

/// The dimensions to which the op itself gives values.
Exprs getDefinedDims(Operation *op);

/// Calls `visit` for each use of a dimension.
void forEachDim(ArrayRef<Expr> exprs, llvm::function_ref<void(const Atom &)> visit);

/// Whether a requirement needs nothing but `inputDims`, and holds on every path.
bool isCheckedOnEntry(RequireOp require, ArrayRef<Expr> inputDims);

Exprs getSymbols(ArrayRef<Dimension> dims);

} // namespace tencast::graph
