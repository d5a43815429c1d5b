// Lets a lowering choose where a tensor is stored, and in what order.
#pragma once

#include "import/Tensor.h"

namespace tencast::importer {

/// `tensor` is a new map's result. No pass then inlines that map, or reorders its axes.
inline Tensor pin(const Tensor &tensor) {
  tensor.value.getDefiningOp<graph::MapOp>().setPinned(true);
  return tensor;
}

} // namespace tencast::importer
