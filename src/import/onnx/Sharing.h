// Gives equal nodes the same results. Exporters repeat whole chains, such as the NonZero of a mask
// for each use; computing it once makes its size one dimension, and not several that must be equal.
#pragma once

#include "import/onnx/FlowNode.h"

namespace tencast::onnx {

/// For the nodes of one graph.
class Sharing {
public:
  /// The node's results: those of an equal one, or else what `compute` gives.
  Expected<Items> getResults(StringRef type, const Attributes &attributes, Node &node,
                             llvm::function_ref<Expected<Items>()> compute);

private:
  Value findEqualConstant(KnownValues &known, const Tensor &tensor);

  llvm::StringMap<Items> results;
  /// By their type and their elements.
  llvm::DenseMap<std::pair<Type, mlir::Attribute>, Value> constants;
};

} // namespace tencast::onnx
