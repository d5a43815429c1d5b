// The forms of a sparse lookup, each of which becomes one `graph.lookup`.
#pragma once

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

/// A lookup in which all the indices exist. `weights` may be null.
inline graph::LookupOp emitLookup(Node &node, StringRef mode, const Tensor &table,
                                  const Tensor &indices, const Tensor &starts, const Tensor &ends,
                                  const Tensor &weights) {
  graph::Builder &builder = node.getBuilder();
  Tensor length = node.map({}, [&](Point &at) { return at.index(indices.getExtent(0)); });
  Type rows = graph::TensorType::get({starts.getExtent(0), table.getExtent(1)},
                                     graph::getElementType(table.value));
  return graph::LookupOp::create(builder, rows, graph::TensorType::get({}, builder.getI1Type()),
                                 mode, table.value, indices.value, length.value, starts.value,
                                 ends.value, weights.value);
}

} // namespace tencast::onnx
