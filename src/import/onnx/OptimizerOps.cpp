// One step of an optimiser: Adagrad, Adam and Momentum.
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

/// An element of a tensor that is being trained, and what its update needs.
struct OptimizerStep {
  Scalar rate;
  Scalar count; ///< Of the earlier steps.
  Scalar x;
  Scalar gradient; ///< With that of the regularisation.
  SmallVector<Scalar> state;
};

/// The inputs are the rate, the count, and then lists of equal length: the tensors, their
/// gradients, and `stateCount` kinds of state. `update` gives the new x, and then the new state.
Expected<Tensor> optimize(Node &node, size_t stateCount,
                          llvm::function_ref<SmallVector<Scalar>(const OptimizerStep &)> update) {
  ArrayRef<Tensor> lists = node.getInputs().drop_front(2);
  size_t length = lists.size() / (stateCount + 2);
  if (lists.size() % (stateCount + 2) != 0 ||
      !llvm::all_of(lists, [](const Tensor &x) { return bool(x); }))
    return makeError("each tensor needs {0} inputs after R and T", stateCount + 2);
  Tensor rate = node.getInput(0);
  Tensor count = node.getInput(1);
  if (rate.getElementCount() != 1 || count.getElementCount() != 1)
    return makeError("R and T must be scalars");
  double decay = node.getFloat("norm_coefficient", 0);

  Tensors results(length * (stateCount + 1));
  for (size_t index = 0; index < length; ++index) {
    ElementType type = lists[index].type;
    Tensors operands{node.cast(node.reshape(rate, {}), type),
                     node.cast(node.reshape(count, {}), getComputeType(type))};
    for (size_t list = 0; list < stateCount + 2; ++list)
      operands.push_back(lists[list * length + index]);
    for (size_t kind = 0; kind <= stateCount; ++kind) {
      TENCAST_TRY(results[kind * length + index],
                  node.elementwise(operands, type, [&](ArrayRef<Scalar> in) {
                    return update({in[0], in[1], in[2], in[2] * decay + in[3],
                                   SmallVector<Scalar>(in.drop_front(4))})[kind];
                  }));
    }
  }
  for (auto [index, result] : llvm::enumerate(results))
    node.setOutput(index, result);
  return results.front();
}

Expected<Tensor> lowerAdagrad(Node &node) {
  double decay = node.getFloat("decay_factor", 0);
  double epsilon = node.getFloat("epsilon", 1e-6F);
  return optimize(node, 1, [&](const OptimizerStep &step) -> SmallVector<Scalar> {
    Scalar squares = step.state[0] + step.gradient * step.gradient;
    Scalar rate = step.rate / (step.count * decay + 1);
    Scalar change = rate * step.gradient;
    return {step.x - change / (sqrt(squares) + epsilon), squares};
  });
}

Expected<Tensor> lowerAdam(Node &node) {
  double alpha = node.getFloat("alpha", 0.9F);
  double beta = node.getFloat("beta", 0.999F);
  double epsilon = node.getFloat("epsilon", 1e-6F);
  double shrinking = 1 - node.getFloat("norm_coefficient_post", 0);
  return optimize(node, 2, [&](const OptimizerStep &step) -> SmallVector<Scalar> {
    auto average = [](const Scalar &old, const Scalar &next, double kept) {
      Scalar part = old * kept;
      return part + next * (1 - kept);
    };
    // 1 - kept^count, which would cancel in the first steps.
    auto getBias = [&](double kept) {
      return -(step.count * std::log(kept)).apply<math::ExpM1Op>();
    };
    Scalar mean = average(step.state[0], step.gradient, alpha);
    Scalar squares = average(step.state[1], step.gradient * step.gradient, beta);
    Scalar corrected = step.rate * sqrt(getBias(beta));
    corrected = corrected / getBias(alpha);
    Scalar change = select(step.count > 0, corrected, step.rate) * mean;
    return {(step.x - change / (sqrt(squares) + epsilon)) * shrinking, mean, squares};
  });
}

Expected<Tensor> lowerMomentum(Node &node) {
  for (StringRef name : {"alpha", "beta", "mode", "norm_coefficient"})
    if (!node.has(name))
      return makeError("the attribute '{0}' is missing", name);
  double alpha = node.getFloat("alpha", 0);
  double beta = node.getFloat("beta", 0);
  TENCAST_TRY(StringRef mode, node.getChoice("mode", {"standard", "nesterov"}));
  return optimize(node, 1, [&](const OptimizerStep &step) -> SmallVector<Scalar> {
    Scalar damped = step.gradient * beta;
    Scalar added = select(step.count > 0, damped, step.gradient);
    Scalar momentum = step.state[0] * alpha + added;
    Scalar direction = mode == "nesterov" ? step.gradient + momentum * alpha : momentum;
    return {step.x - step.rate * direction, momentum};
  });
}

} // namespace

Operators getOptimizerOperators() {
  return {
      {"ai.onnx.preview.training.Adagrad", "fxf<<|<*", lowerAdagrad},
      {"ai.onnx.preview.training.Adam", "fxf<<<|<*", lowerAdam},
      {"ai.onnx.preview.training.Momentum", "fxf<<|<*", lowerMomentum},
  };
}

} // namespace tencast::onnx
