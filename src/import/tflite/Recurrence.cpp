// The products and the loop of a recurrent layer.
#include "import/tflite/Recurrence.h"

#include "import/tflite/Layer.h"

namespace tencast::tflite {

/// Each has a scale in memory. No recurrent layer comes near.
static constexpr int64_t maxHybridRows = 1 << 20;

Expected<Tensor> Recurrence::run(ArrayRef<size_t> states, ArrayRef<Expr> sizes, Step step) const {
  Tensors initial;
  for (auto [state, size] : llvm::zip_equal(states, sizes)) {
    TENCAST_TRY(initial.emplace_back(), node.readState(state, {input.getExtent(1), size}));
  }
  const Expr &length = input.getExtent(0);
  auto iterate = [&](const Expr &counter, ArrayRef<Tensor> current) -> Expected<Iteration> {
    TENCAST_TRY(Tensors next, step(isBackwards ? length - 1 - counter : counter, current));
    return Iteration{next, {next.front()}};
  };
  TENCAST_TRY(Tensors last,
              length == 1 ? step(0, initial) : node.loop(length, {}, initial, iterate));
  for (auto [state, value] : llvm::zip(states, last))
    TENCAST_CHECK(node.writeState(state, value));
  if (length == 1)
    return node.reshape(last.front(), join({length, last.front().getShape()}));
  return isBackwards ? node.reverse(last.back(), 0) : last.back();
}

Tensor Recurrence::getStep(const Tensor &sequence, const Expr &time) const {
  return node.squeeze(node.sliceAxis(sequence, 0, time, 1), 0);
}

Expected<Scalar (*)(Scalar)> Recurrence::getActivation() const {
  switch (activation) {
  case Activation::NONE:
    return +[](Scalar x) { return x; };
  case Activation::RELU:
    return +[](Scalar x) { return max(x, 0); };
  case Activation::RELU_N1_TO_1:
    return +[](Scalar x) { return clamp(x, -1, 1); };
  case Activation::RELU6:
    return +[](Scalar x) { return clamp(x, 0, 6); };
  case Activation::TANH:
    return +[](Scalar x) { return tanh(x); };
  default:
    return makeError("the activation number {0} is not supported", int(activation));
  }
}

Expected<Tensor> Recurrence::stackWeights(ArrayRef<size_t> matrices, const Expr &rows,
                                          const Expr &columns) const {
  Tensors parts;
  for (size_t i : matrices) {
    Tensor matrix = node.getInput(i);
    if (!matrix)
      return makeError("input {0} is missing", i);
    if (matrix.type != node.getInput(matrices.front()).type)
      return makeError("inputs {0} and {1} differ in type", matrices.front(), i);
    TENCAST_TRY(parts.emplace_back(),
                node.conform(matrix, {rows, columns}, "input " + llvm::Twine(i)));
  }
  return node.concat(parts, 0);
}

Expected<Tensor> Recurrence::multiply(const Tensor &vectors, ArrayRef<size_t> matrices,
                                      const Expr &rows) const {
  Layer layer{.input = vectors, .itemAxes = vectors.getRank() - 1, .isAsymmetric = isAsymmetric};
  TENCAST_TRY(layer.weights, stackWeights(matrices, rows, vectors.getShape().back()));
  if (!isFloat(layer.weights.type)) {
    Quantization &quantization = layer.weightQuantization;
    for (size_t i : matrices) {
      if (!rows.isConstant() ||
          node.getKnownValues().getDependence(node.getInput(i).value) > Dependence::Weights ||
          provablyLess(maxHybridRows, rows))
        return makeError("quantised weights must be constants, of at most {0} rows", maxHybridRows);
      TENCAST_TRY(QuantizedType type, node.getInputType(i));
      quantization.scales.insert(quantization.scales.end(), rows.getConstantTerm(), type.scale);
    }
    quantization.zeroPoints.resize(quantization.scales.size());
  }
  return applyLayer(node, layer, [&](const Tensor &lhs, const Tensor &weights) {
    return node.matmul(lhs, node.transpose(weights, {1, 0}));
  });
}

Expected<Tensor> Recurrence::multiplyInputs(ArrayRef<size_t> matrices,
                                            ArrayRef<size_t> auxiliaryMatrices,
                                            const Expr &rows) const {
  TENCAST_TRY(Tensor sums, multiply(input, matrices, rows));
  if (!auxiliary)
    return sums;
  TENCAST_TRY(Tensor more, multiply(auxiliary, auxiliaryMatrices, rows));
  TENCAST_TRY(more, node.conform(more, sums.getShape(), "the auxiliary input's product"));
  return node.binary(sums, more, std::plus());
}

Expected<Tensor> Recurrence::getList(size_t i, const Expr &size) const {
  Tensor list = node.getInput(i);
  if (!list)
    return list;
  if (isFloat(input.type)) {
    TENCAST_TRY(list, dequantizeWeights(node, i));
  } else if (isFloat(list.type)) {
    return makeError("input {0} must hold integers, as the first does", i);
  }
  return node.conform(node.cast(list, getAccumulatorType(input.type)), size,
                      "input " + llvm::Twine(i));
}

} // namespace tencast::tflite
