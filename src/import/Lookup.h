// Builds a `graph.lookup`.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

/// A lookup in which all the indices exist. `weights` may be null.
inline graph::LookupOp emitLookup(TensorBuilder &node, StringRef mode, const Tensor &table,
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

} // namespace tencast::importer
