// The two layouts in which attention's operators take their heads.
#pragma once

#include "import/onnx/Node.h"

namespace tencast::onnx {

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`. Leaves rank 4 as it is.
Expected<Tensor> splitHeads(Node &node, const Tensor &x, StringRef headsAttribute);

/// Undoes `splitHeads`, unless the node's first input has rank 4.
Tensor mergeHeads(Node &node, const Tensor &x);

} // namespace tencast::onnx
