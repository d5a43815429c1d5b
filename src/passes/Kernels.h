// Wrapping operations in a kernel, and telling the kinds of kernel apart.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// Moves `ops`, which are in order, into a new kernel at the place of the last. No other op before
/// that place may use their results.
graph::KernelOp makeKernel(ArrayRef<Operation *> ops, bool isConstant);

/// Wraps a new map in a kernel of its own, and gives the kernel's result.
Value makeKernelOf(Value map, bool isConstant = false);
/// A new kernel before `anchor` that copies a tensor.
Value makeCopy(Value tensor, Operation *anchor, bool isConstant = false);

/// The ops of a kernel that are not maps.
SmallVector<Operation *> getHeavyOps(mlir::Block &body);
/// The only one of those, or null.
Operation *getHeavyOp(mlir::Block &body);

/// That op, if it is one of these.
template <typename... Ops>
Operation *findAmongMaps(mlir::Block &body) {
  Operation *op = getHeavyOp(body);
  return llvm::isa_and_present<Ops...>(op) ? op : nullptr;
}

/// The attention of a kernel that may also hold the dot that gives its scores, or null.
Operation *findAttention(mlir::Block &body);
/// The kernel itself, if it holds only maps and reductions.
Operation *findLoops(mlir::Block &body);
/// The last stage, if each is a product that gives a result of the kernel.
Operation *findSiblings(mlir::Block &body);

} // namespace tencast::passes
