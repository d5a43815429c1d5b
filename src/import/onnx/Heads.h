// What attention's operators share: the two layouts of their heads, and the scores.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`. Leaves rank 4 as it is.
Expected<Tensor> splitHeads(Node &node, const Tensor &x, StringRef headsAttribute);

/// Undoes `splitHeads`, unless the node's first input has rank 4.
Tensor mergeHeads(Node &node, const Tensor &x);

/// Keys or values of rank 4, with each head repeated for the group of the query's heads that it
/// serves.
Expected<Tensor> shareHeads(Node &node, Tensor x, const Tensor &query);

/// The products of queries and keys, times the attribute "scale", in the accumulator type.
Expected<Tensor> computeScores(Node &node, const Tensor &query, const Tensor &key);

} // namespace tencast::onnx
