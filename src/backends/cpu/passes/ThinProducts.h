// Products of a few rows with a computed matrix that lies transposed, as in a search of embeddings,
// and products of a matrix with one computed column.
#pragma once

#include "expr/SizeEstimator.h"
#include "graph/Graph.h"

namespace tencast::cpu {

/// From one element of an operand to the next along `axis`, in the memory that it is a view of, or
/// that it will be stored in. 0 if that varies.
Expr getStoredStride(Value operand, int64_t axis);

/// Packing such a matrix would take several times as long as reading it, so each result becomes a
/// reduction along the matrix's own rows. If the number of rows is free, a branch decides, and
/// keeps the dot for more. Returns whether the dot is dead.
bool reduceThinProduct(graph::DotOp dot, const SizeEstimator &likely);

} // namespace tencast::cpu
