// The forms of a sparse lookup, each of which becomes one `graph.lookup`.
#pragma once

#include "import/Lookup.h"
#include "import/onnx/FlowNode.h"

namespace tencast::onnx {

/// The result of a Loop that carries nothing and runs `count` times, if it is the one that PyTorch
/// writes for an EmbeddingBag. Null otherwise.
///
///     for bag in 0..count:
///       span = starts[bag] : ends[bag]
///       yield reduce(table[indices[span]] * weights[span, None], axis=0)
Tensor lowerBagLoop(FlowNode &flow, const proto::GraphProto &body, const Expr &count);

/// The inputs that such loops take as indices or weights, and whose extent the graph uses for
/// nothing but the bounds of their bags. A shorter array changes nothing else in the model.
SmallVector<StringRef> findBaggedInputs(const proto::GraphProto &graph);

/// What `TensorBuilder::reduce` would give, if `terms` is `table[indices] * weights[..., None]`,
/// with or without the weights, and the axes are the last of the indices. Null otherwise.
Tensor lowerFixedBags(Node &node, const Tensor &terms, ArrayRef<int64_t> axes, StringRef mode);

} // namespace tencast::onnx
