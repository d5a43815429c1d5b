// A node's inputs and outputs, and the reading of those inputs that are settings rather than data.
#pragma once

#include "import/TensorBuilder.h"

namespace tencast::importer {

class NodeBuilder : public TensorBuilder {
public:
  /// The longest list whose elements may become dimensions.
  static constexpr int64_t maxComputedSizes = 64;

  NodeBuilder(TensorBuilder emitter, Tensors inputs, size_t outputCount)
      : TensorBuilder(std::move(emitter)), inputs(std::move(inputs)), outputs(outputCount) {}

  /// Checks the inputs against a pattern with a letter for each, which gives its element type:
  ///
  ///     a any    n number    f float    i integer    b bool    x int32 or int64
  ///     = the same as the first input    < the same as the input before
  ///
  /// Only a, N and F take the narrow types. Those after `|` are optional, as is one before `?`;
  /// `*` repeats the last.
  Error checkInputs(StringRef pattern) const;

  ArrayRef<Tensor> getInputs() const { return inputs; }
  /// Null if it was left out.
  Tensor getInput(size_t i) const { return i < inputs.size() ? inputs[i] : Tensor(); }
  ArrayRef<Tensor> getOutputs() const { return outputs; }
  /// Does nothing if the node has fewer outputs.
  void setOutput(size_t i, const Tensor &tensor);

  /// The elements of an operand that must be known while compiling. `what` names it in messages.
  Expected<Exprs> getExprs(const Tensor &operand, StringRef what);
  Expected<Ints> getInts(const Tensor &operand, StringRef what);
  Expected<SmallVector<double>> getFloats(const Tensor &operand, StringRef what);
  /// The same, for an operand with one element.
  Expected<Expr> getExpr(const Tensor &operand, StringRef what);
  Expected<double> getFloat(const Tensor &operand, StringRef what);
  /// The elements of an integer operand. Those that only a run can tell become new dimensions, so
  /// they must not be negative, and are never above `most`.
  Expected<Exprs> getSizes(const Tensor &operand, StringRef what,
                           const Expr &most = Expr::unboundedDim);
  /// The same, for an operand with one element, and for one that lists extents.
  Expected<Expr> getSize(const Tensor &operand, StringRef what);
  Expected<Exprs> getShape(const Tensor &operand, StringRef what);
  /// Whether `getExprs` can tell the elements.
  bool isKnown(const Tensor &operand);

  /// Reshapes to a shape in which one extent may be -1, for what the others leave. With
  /// `zeroCopies`, an extent of 0 stands for that of `x`.
  Expected<Tensor> reshapeAsAsked(const Tensor &x, Exprs shape, bool zeroCopies);

private:
  Error requireConstant(const Tensor &operand, StringRef what);

  Tensors inputs;
  Tensors outputs;
};

/// Counts a negative axis from the end.
Expected<int64_t> normalizeAxis(int64_t axis, int64_t rank);
/// The same for several, which must differ.
Expected<Ints> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank);
Error checkRank(const Tensor &tensor, int64_t least, int64_t most, StringRef what);
inline Error checkMinRank(const Tensor &tensor, int64_t least) {
  return checkRank(tensor, least, std::numeric_limits<int64_t>::max(), "the input");
}

} // namespace tencast::importer
