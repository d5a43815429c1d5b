// Grouping ops into kernels. A back end calls this from a pass of its own, with its rules.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// What a back end's emitters can compute in one kernel, and what that is worth.
struct FusionRules {
  /// Storing an element and loading it again takes about as long as this many instructions.
  int64_t storeAndLoadCost;
  /// A map over more elements than this does not join a reduction of them all to one number: one
  /// worker would then do all of it.
  int64_t maxSingleRow;
  /// Nor does it join a reduction along a last axis as short as this, such as a point's
  /// coordinates. Each lane is then a row, and the map's stores would be strided.
  int64_t maxStridedRow = 0;
  /// A scan with fewer lines than this leaves heavy maps to kernels of their own.
  int64_t minScanLines = 0;
  /// Whether the op's emitter can apply a map, the epilogue, to its results before it stores them.
  bool (*takesEpilogue)(Operation *op);
  /// Whether that emitter can store a result of this shape at `offset`, which is over its indices.
  bool (*canStoreAt)(Operation *op, ArrayRef<Expr> shape, const Expr &offset);
  /// Whether the emitter of a contraction, an attention or a reduction can read an operand through
  /// the map that gives it, so that the map is never stored.
  bool (*readsInPlace)(graph::MapOp map, mlir::OpOperand &operand);
};

/// Puts every computation into a kernel: a contraction with its operands' views and its epilogue,
/// a chain of reductions over the same rows, or a map with its producers inlined.
///
///     relu(dot(x, w) + b)   =>   kernel { dot; map { max(read + read, 0) } }
void fuse(mlir::func::FuncOp function, const FusionRules &rules);

} // namespace tencast::passes
