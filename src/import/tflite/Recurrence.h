// What the recurrent operators share: their operands, and the loop over time.
#pragma once

#include "import/tflite/Quantized.h"

namespace tencast::tflite {

/// One direction of a layer.
struct Recurrence {
  /// Gives the next states, of which the first is also the output.
  using Step = llvm::function_ref<Expected<Tensors>(const Expr &time, ArrayRef<Tensor> states)>;

  /// Steps from the values of the variables at the inputs `states`, which are `[batch, size]`, and
  /// leaves the last in them. Gives all outputs, as `[time, batch, size]`.
  Expected<Tensor> run(ArrayRef<size_t> states, ArrayRef<Expr> sizes, Step step) const;
  /// One step of a `[time, batch, size]`.
  Tensor getStep(const Tensor &sequence, const Expr &time) const;
  /// The function that a recurrent layer's option names.
  Expected<Scalar (*)(Scalar)> getActivation() const;

  /// The matrices at these inputs, each of `[rows, columns]`, one above the other.
  Expected<Tensor> stackWeights(ArrayRef<size_t> matrices, const Expr &rows,
                                const Expr &columns) const;
  /// Floats times the transpose of that stack. For quantised weights, each vector is quantised.
  Expected<Tensor> multiply(const Tensor &vectors, ArrayRef<size_t> matrices,
                            const Expr &rows) const;
  /// The same for the input, plus that for the auxiliary input if there is one.
  Expected<Tensor> multiplyInputs(ArrayRef<size_t> matrices, ArrayRef<size_t> auxiliaryMatrices,
                                  const Expr &rows) const;
  /// The input `i` as `[size]`, in floats unless the layer is of integers. Null if it is absent.
  Expected<Tensor> getList(size_t i, const Expr &size) const;

  Node &node;
  Tensor input;     ///< `[time, batch, features]`
  Tensor auxiliary; ///< A second such input, or null.
  bool isBackwards = false;
  Activation activation = Activation::NONE;
  bool isAsymmetric = false; ///< See `Layer`.
};

/// Where one direction of an LSTM finds its operands among the node's inputs.
struct LstmOperands {
  /// The first of 17: four matrices for the input and four for the output, three peepholes, four
  /// biases, and the projection with its bias.
  size_t weights;
  size_t states;                   ///< The output's, and then the cell's.
  std::optional<size_t> norms;     ///< Four.
  std::optional<size_t> auxiliary; ///< Four matrices.
  float cellClip;
  float projectionClip;
};

/// Float, hybrid or integer, by the operands' types.
Expected<Tensor> runLstm(const Recurrence &recurrence, const LstmOperands &operands);

} // namespace tencast::tflite
