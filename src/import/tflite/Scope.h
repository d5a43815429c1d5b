// Lowers subgraphs, one operator after another.
#pragma once

#include "import/TensorBuilder.h"
#include "import/tflite/Variables.h"

namespace tencast::tflite {

/// Whether an operator must run even if nothing reads its outputs.
bool mayChangeState(const Subgraph &subgraph, const OperatorInfo &op);

/// What all the subgraphs of one import share.
class Scope {
public:
  /// Calls are inlined, so a small file could otherwise fill the stack.
  static constexpr size_t maxCallDepth = 32;

  Scope(const Model &model, const Variables &variables, Context &context)
      : model(model), variables(variables), context(context) {}

  /// Lowers, at the insertion point, what the tensors `wanted` need and whatever changes a
  /// variable. The error is `Blocked`, and lists every operator that fails.
  Expected<Tensors> run(const Subgraph &subgraph, ArrayRef<Tensor> arguments,
                        ArrayRef<int32_t> wanted);
  /// The same for all the outputs of a subgraph that an operator's options name.
  Expected<Tensors> call(int64_t subgraph, ArrayRef<Tensor> arguments);
  Expected<const Subgraph *> findSubgraph(int64_t index) const;

  /// Once the model is initialised, a variable keeps its type and its shape.
  Error assign(TensorBuilder &emitter, size_t variable, const Tensor &value);
  /// The values of the variables that a branch or a loop might assign.
  Tensors getLiveValues() const;
  void setLiveValues(ArrayRef<Tensor> live);

  const Model &model;
  const Variables &variables;
  Context &context;
  Tensors values; ///< Of the variables, at the insertion point.
  bool isInitializing = false;

private:
  class Frame;

  SmallVector<const Subgraph *> callers;
  int64_t loweredCount = 0;
};

} // namespace tencast::tflite
