// Walks a model's graph, with its functions inlined, and lowers each node.
#pragma once

#include "import/Blockers.h"
#include "import/Context.h"
#include "import/onnx/Model.h"

namespace tencast::onnx {

/// Emits the main graph, given its inputs by name, and returns the named outputs. It goes on past a
/// node that it cannot lower: the outputs are valid only if `blockers` stays empty.
Tensors importGraph(const Model &model, Context &context, const llvm::StringMap<Tensor> &inputs,
                    ArrayRef<StringRef> outputs, Blockers &blockers);

} // namespace tencast::onnx
