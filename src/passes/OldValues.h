// Lets an op write over a tensor that others read too, by having them read it first.
#pragma once

#include "graph/Graph.h"

#include "llvm/ADT/SetVector.h"

namespace tencast::passes {

/// Before fusion: pins the small maps that read a tensor for those who follow its update. Fused
/// into them, they would keep all of the old tensor alive.
///
///     map { x[i] + updated[j] }   =>   s = map pinned { x[i] }; map { s + updated[j] }
void saveOldValues(mlir::func::FuncOp function);

/// After fusion: moves each op that could write over a tensor behind the tensor's other readers.
/// Such an op is an update, a scatter, a loop or a branch, or gives the next value of a carried
/// tensor or of a state.
void readOldValuesFirst(mlir::func::FuncOp function);

/// The tensor in whose memory this one may lie: the source of a view, or else itself.
Value getViewed(Value tensor);

/// The large tensors in whose memory the op would best leave its results. None is a view.
llvm::SmallSetVector<Value, 4> getOverwritten(Operation *op);

} // namespace tencast::passes
