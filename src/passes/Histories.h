// The tensors that are made of a sliding window, and how to compute only some runs of one.
#pragma once

#include "passes/Windows.h"

#include "llvm/ADT/MapVector.h"

namespace tencast::passes {

/// A tensor that holds a window's old elements, or is computed from them one by one.
struct History {
  int64_t axis;
  const SlidingWindow *window;
};

/// In the order of the ops.
using Histories = llvm::MapVector<Value, History>;

/// On the way, it turns the gathers of histories into slices where it can.
Histories findHistories(mlir::Block &block, ArrayRef<SlidingWindow> windows);

/// A tensor that lists those runs of `tensor`. If that is a history, they are computed from what it
/// is made of, as far back as the windows.
Value takeRuns(graph::Builder &builder, const Histories &histories, Value tensor, int64_t axis,
               const graph::Runs &runs);

/// Whether the expression is the same for all elements of a map.
bool usesOnlyDims(const Expr &expr);

} // namespace tencast::passes
