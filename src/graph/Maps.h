// Questions about maps and what they read, and the inlining of one into another.
#pragma once

#include "graph/Graph.h"

#include "llvm/ADT/SetVector.h"

namespace tencast::graph {

/// The tensors that an op uses, each once. Those of a map are the ones that its body reads.
llvm::SmallSetVector<Value, 4> getTensorOperands(Operation *op);
/// The op that a use of a tensor belongs to: for a read, its map.
Operation *getConsumer(Operation *user);
/// The one op that uses a tensor, or null.
Operation *getOnlyConsumer(Value tensor);

SmallVector<ReadOp> getReads(MapOp map);
/// The offset that a read has in its tensor, if that is dense.
Expr getDenseOffset(ReadOp read);
inline bool isUnconditional(ReadOp read) {
  return read.getGuards().empty() && read.getDynamic().empty();
}

/// A view only rearranges a tensor: its body is one unconditional read, which this returns.
ReadOp getViewRead(Operation *op);
/// Whether the map is a view of all of a tensor's elements, in their order.
bool isReshape(MapOp map);

inline bool isWidening(Operation *op) {
  return llvm::isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(op);
}

/// Roughly the vector instructions that one element of a scalar op, or of a map, takes.
int64_t getCost(Operation *op);

/// Whether `inlineRead` can express the result, in expressions of a reasonable size.
bool canInline(ReadOp read);
/// Replaces a read of a map by a copy of that map's body.
void inlineRead(ReadOp read);

/// A new map before `anchor` that gives `scalar`, a value in the body of another.
Value extractScalar(Value scalar, Operation *anchor);

/// Replaces the uses of an op's results, and erases it.
void replace(Operation *op, ValueRange replacements);
/// Erases the pure ops that nothing uses. A branch or a loop stays: it may define a dimension.
void eraseDeadOps(mlir::Block &block);

} // namespace tencast::graph
