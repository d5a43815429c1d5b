// Walks a model's graph, with its functions inlined, and lowers each node.
#pragma once

#include "import/Blockers.h"
#include "import/Context.h"
#include "import/onnx/FlowNode.h"

namespace tencast::onnx {

/// Emits the main graph, given its inputs by name, and returns the named outputs. It goes on past a
/// node that it cannot lower: an output that needs one is absent, and `blockers` says why.
SmallVector<std::optional<Item>, 1> importGraph(const Model &model, Context &context,
                                                const llvm::StringMap<Item> &inputs,
                                                ArrayRef<StringRef> outputs, Blockers &blockers);

} // namespace tencast::onnx
