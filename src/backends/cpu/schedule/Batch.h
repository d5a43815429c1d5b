// The cost model for running a batch item by item.
#pragma once

#include "graph/Graph.h"

namespace tencast::cpu {

/// Whether a batch of tensors of the type `item` is too large to wait in cache for its reader.
bool outgrowsCache(graph::TensorType item, const Expr &batch);

/// The bytes of memory traffic that each item saves if `op` runs once for each, with a result of
/// the type `item`. Free extents count as their least, so that no size comes to lose.
double estimateSplitGain(Operation *op, graph::TensorType item, const Expr &batch);

} // namespace tencast::cpu
