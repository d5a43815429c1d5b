// Finds the tensor that a layer stores for later layers.
#pragma once

#include "graph/Constants.h"

namespace tencast::passes {

class LayerResults {
public:
  LayerResults(mlir::Block &block, const graph::Constants &constants);

  /// The last of the maps that the contraction's kernel could apply to its sums. Null unless that
  /// is float32, a later contraction depends on it, and it is none of the block's own results.
  Value find(Operation *contraction) const;

private:
  const graph::Constants &constants;
  /// The tensors that the left operand of some contraction depends on.
  llvm::DenseSet<Value> needed;
};

} // namespace tencast::passes
