// Keeps tensors whose numbers are small in narrow types.
#pragma once

#include "graph/Builder.h"
#include "graph/Constants.h"

namespace tencast::cpu {

/// The tensor in a narrower type, which must hold its values.
graph::MapOp narrow(graph::Builder &builder, Value tensor, Type type);
/// The same, computed from the narrow numbers that `wide` was made from, if any.
graph::MapOp narrowFromSource(graph::Builder &builder, Value wide, Type type);
/// A stored tensor of `type` with the values of `wide`: the one that it was made from, if any.
Value storeNarrow(graph::Builder &builder, Value wide, Type type);

/// To i32.
Value widenInteger(graph::Body &body, Value number, bool isUnsigned);

/// Where several ops need a quantised tensor widened or dequantised, has each map among them do
/// that for itself. The tensor that stays in memory between them is then the narrow one.
void recomputeWidenings(mlir::Block &block, const graph::Constants &constants);

/// Pins the requantised result of each integer contraction whose epilogue could not take in the
/// next op: that waits for a later contraction, or reduces. Its sums would be stored otherwise.
void pinRequantizedResults(mlir::Block &block);

} // namespace tencast::cpu
