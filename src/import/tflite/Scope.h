// Lowers subgraphs, one operator after another.
#pragma once

#include "import/Context.h"
#include "import/tflite/Model.h"

namespace tencast::tflite {

/// What all the subgraphs of one import share.
class Scope {
public:
  Scope(const Model &model, Context &context) : model(model), context(context) {}

  /// Lowers, at the insertion point, what the tensors `wanted` need and whatever changes a
  /// variable. The error is `Blocked`, and lists every operator that fails.
  Expected<Tensors> run(const Subgraph &subgraph, ArrayRef<Tensor> arguments,
                        ArrayRef<int32_t> wanted);
  /// The same for all the outputs of a subgraph that an operator's options name.
  Expected<Tensors> call(int64_t subgraph, ArrayRef<Tensor> arguments);

  const Model &model;
  Context &context;

private:
  class Frame;

  SmallVector<const Subgraph *> callers;
  int64_t loweredCount = 0;
};

} // namespace tencast::tflite
