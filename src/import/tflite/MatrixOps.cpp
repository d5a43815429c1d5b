// Matrix products.
#include "import/tflite/Layer.h"

namespace tencast::tflite {
namespace {

Tensor swapLastAxes(Node &node, const Tensor &x) {
  Ints order = getAxisRange(0, x.getRank());
  std::swap(order.end()[-1], order.end()[-2]);
  return node.transpose(x, order);
}

Expected<Tensor> lowerFullyConnected(Node &node) {
  const auto &options = node.getOptions<schema::FullyConnectedOptions>();
  if (options.weights_format() != schema::FullyConnectedOptionsWeightsFormat::DEFAULT)
    return makeError("shuffled weights are not supported");
  Layer layer = Layer::read(node, 0, 1, node.getInput(2), 0, options.fused_activation_function());
  TENCAST_CHECK(checkRank(layer.weights, 2, 2, "the weight"));
  const Expr &depth = layer.weights.getExtent(1);
  Tensor x = layer.input;
  if (options.keep_num_dims()) {
    TENCAST_CHECK(checkMinRank(x, 1));
    TENCAST_TRY(layer.input,
                node.conform(x, replace(x.getShape(), x.getRank() - 1, depth), "the input"));
  } else {
    TENCAST_TRY(layer.input, node.reshapeAsAsked(x, {-1, depth}, /*zeroCopies=*/false));
  }
  layer.itemAxes = layer.input.getRank() - 1;
  layer.isAsymmetric = options.asymmetric_quantize_inputs();
  if (layer.weights.type != ElementType::Int16)
    layer.rounding = Layer::Once;
  return applyLayer(node, layer, [&](const Tensor &input, const Tensor &weights) {
    return node.matmul(input, swapLastAxes(node, weights));
  });
}

Expected<Tensor> lowerBatchMatmul(Node &node) {
  const auto &options = node.getOptions<schema::BatchMatMulOptions>();
  for (const Tensor &operand : node.getInputs())
    TENCAST_CHECK(checkMinRank(operand, 2));
  int64_t channelAxis = node.getInput(1).getRank() - (options.adj_y() ? 2 : 1);
  Layer layer = Layer::read(node, 0, 1, {}, channelAxis, Activation::NONE);
  if (options.adj_x())
    layer.input = swapLastAxes(node, layer.input);
  layer.itemAxes = layer.input.getRank() - 1;
  layer.isAsymmetric = options.asymmetric_quantize_inputs();
  return applyLayer(node, layer, [&](const Tensor &lhs, const Tensor &rhs) {
    return node.matmul(lhs, options.adj_y() ? swapLastAxes(node, rhs) : rhs);
  });
}

} // namespace

Operators getMatrixOperators() {
  return {
      {"BATCH_MATMUL", "nn", lowerBatchMatmul},
      {"FULLY_CONNECTED", "nn|n", lowerFullyConnected},
  };
}

} // namespace tencast::tflite
