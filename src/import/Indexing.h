// Reads at positions that are data, and the operators that make or repeat positions.
#pragma once

#include "import/NodeBuilder.h"

namespace tencast::importer {

/// Whether a negative index counts from the end of its axis, or ends the run.
enum class Negatives : uint8_t { Wrap, Fail };

/// Asserts that each index is in [0, extent).
void assertPositions(TensorBuilder &node, const Tensor &indices, const Expr &extent);

// These check their indices.

/// The axes of `indices` take the place of `axis`.
Tensor gatherAxis(TensorBuilder &node, const Tensor &data, const Tensor &indices, int64_t axis,
                  Negatives negatives);
/// The last axis of `indices` holds positions in the axes of `data` that follow the batch.
Expected<Tensor> gatherTuples(TensorBuilder &node, const Tensor &data, const Tensor &indices,
                              int64_t batchRank, Negatives negatives);
/// The row-major offsets in `shape` of such positions, which have an index for each of its axes.
Tensor getTupleOffsets(TensorBuilder &node, const Tensor &indices, ArrayRef<Expr> shape,
                       Negatives negatives);
/// Reverses the first `given[b]` steps of each sequence `b`.
Expected<Tensor> reverseSequences(TensorBuilder &node, const Tensor &x, const Tensor &given,
                                  int64_t batchAxis, int64_t timeAxis);

/// The node's inputs are a tensor, and how often to repeat it along each axis.
Expected<Tensor> lowerTile(NodeBuilder &node);
/// The node's inputs are the start, the limit and the step.
Expected<Tensor> makeRange(NodeBuilder &node);

} // namespace tencast::importer
