// The layers that ONNX Runtime's optimiser fuses, taken apart again.
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

/// `x` in at least float32, plus whichever of the `terms` there are.
Expected<Tensor> addAll(Node &node, const Tensor &x, ArrayRef<Tensor> terms) {
  Tensor sum = node.widen(x);
  for (const Tensor &term :
       llvm::make_filter_range(terms, [](const Tensor &t) { return bool(t); })) {
    TENCAST_CHECK(node.requireBroadcastable(term, x.getShape(), "a bias or a skip"));
    sum = node.binary(sum, term, std::plus());
  }
  return sum;
}

Expected<Tensor> lowerGelu(Node &node, StringRef approximation) {
  TENCAST_TRY(Tensor x, addAll(node, node.getInput(0), node.getInput(1)));
  TENCAST_TRY(Tensor y, node.call("Gelu", x, {{"approximate", approximation}}));
  return node.cast(y, node.getInput(0).type);
}

Expected<Tensor> lowerQuickGelu(Node &node) {
  return node.call("Swish", node.getInput(0), {{"alpha", node.getFloat("alpha", 1.702F)}});
}

/// Over the last axis, in the type of the scale. Without `centers`, by the root mean square. Gives
/// the result, the mean if it centers, and the inverse of the deviation.
Expected<Tensors> normalize(Node &node, const Tensor &x, const Tensor &scale, const Tensor &shift,
                            bool centers) {
  Node::Setting epsilon{"epsilon", node.getFloat("epsilon", 1e-12F)};
  Tensors operands{x, node.widen(scale)};
  if (shift)
    operands.push_back(node.widen(shift));
  TENCAST_TRY(Tensors results, node.call(centers ? "LayerNormalization" : "RMSNormalization",
                                         operands, epsilon, centers ? 3 : 2));
  results[0] = node.cast(results[0], scale.type);
  return results;
}

Expected<Tensor> lowerSkipNormalization(Node &node, bool centers) {
  Tensor x = node.getInput(0);
  TENCAST_TRY(Tensor sum, addAll(node, x, {node.getInput(1), node.getInput(centers ? 4 : 3)}));
  node.setOutput(3, node.cast(sum, x.type));
  TENCAST_TRY(Tensors results, normalize(node, sum, node.getInput(2),
                                         centers ? node.getInput(3) : Tensor(), centers));
  node.setOutput(1, centers ? results[1] : node.fill(results[1].getShape(), results[1].type, 0));
  node.setOutput(2, results.back());
  return results[0];
}

Expected<Tensor> lowerEmbedLayerNormalization(Node &node) {
  node.ignore({"mask_index_type"});
  Tensor ids = node.getInput(0);
  TENCAST_CHECK(checkRank(ids, 2, 2, "'input_ids'"));
  if (bool(node.getInput(1)) != bool(node.getInput(4)))
    return makeError("'segment_ids' and 'segment_embedding' need each other");
  Tensor positions = node.getInput(8);
  if (!positions)
    positions = node.map(ids.getExtent(1), [](Point &at) { return at.index(at[0]); });

  TENCAST_TRY(Tensor words, node.call("Gather", {node.getInput(2), ids}));
  Tensors terms(2);
  TENCAST_TRY(terms[0], node.call("Gather", {node.getInput(3), positions}));
  if (node.getInput(1)) {
    TENCAST_TRY(terms[1], node.call("Gather", {node.getInput(4), node.getInput(1)}));
  }
  TENCAST_TRY(Tensor sum, addAll(node, words, terms));
  node.setOutput(2, node.cast(sum, words.type));

  Tensor lengths = node.fill(ids.getExtent(0), ElementType::Int32, 0);
  if (Tensor mask = node.getInput(7)) {
    TENCAST_TRY(mask, node.conform(mask, ids.getShape(), "the mask"));
    Tensor kept = node.unary(mask, [](Scalar x) { return (x == 1).to(ElementType::Int32); });
    lengths = node.squeeze(node.reduce(kept, 1, Reduction::Sum), 1);
  }
  node.setOutput(1, node.cast(lengths, ElementType::Int32));
  TENCAST_TRY(Tensors results,
              normalize(node, sum, node.getInput(5), node.getInput(6), /*centers=*/true));
  return results[0];
}

Expected<Tensor> lowerSimplifiedLayerNormalization(Node &node) {
  TENCAST_TRY(Tensors results, node.call("RMSNormalization", node.getInputs(),
                                         {{"axis"}, {"epsilon"}, {"stash_type"}}, 2));
  node.setOutput(1, results[1]);
  return results[0];
}

Expected<Tensor> lowerFusedMatMul(Node &node) {
  auto arrange = [&](size_t input, StringRef batchFlag, StringRef matrixFlag) {
    Tensor x = node.getInput(input);
    Ints order = getAxisRange(0, x.getRank());
    // The first axis then holds the rows.
    if (node.getFlag(batchFlag) && order.size() > 2)
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (node.getFlag(matrixFlag) && order.size() > 1)
      std::swap(order.end()[-2], order.back());
    return node.transpose(x, order);
  };
  Tensor lhs = arrange(0, "transBatchA", "transA");
  TENCAST_TRY(Tensor y, node.matmul(lhs, arrange(1, "transBatchB", "transB")));
  double alpha = node.getFloat("alpha", 1);
  return node.cast(node.unary(y, [&](Scalar x) { return x * alpha; }), lhs.type);
}

} // namespace

Operators getMicrosoftFusedOperators() {
  return {
      {"com.microsoft.BiasGelu", "f=", [](Node &node) { return lowerGelu(node, "none"); }},
      {"com.microsoft.EmbedLayerNormalization", "xx?fff?ff|xx", lowerEmbedLayerNormalization},
      {"com.microsoft.FastGelu", "f|=", [](Node &node) { return lowerGelu(node, "tanh"); }},
      {"com.microsoft.FusedMatMul", "f=", lowerFusedMatMul},
      {"com.microsoft.Gelu", "f", [](Node &node) { return lowerGelu(node, "none"); }},
      {"com.microsoft.QuickGelu", "f", lowerQuickGelu},
      {"com.microsoft.SkipLayerNormalization",
       "f==|==", [](Node &node) { return lowerSkipNormalization(node, /*centers=*/true); }},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       "f==|=", [](Node &node) { return lowerSkipNormalization(node, /*centers=*/false); }},
      // ONNX Runtime keeps this one in the default domain.
      {"SimplifiedLayerNormalization", "ff", lowerSimplifiedLayerNormalization},
  };
}

} // namespace tencast::onnx
