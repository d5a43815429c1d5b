// FlexAttention. Its graphs are inlined, so `find-attention` fuses one that changes each score by
// itself, as masks, biases and caps do.
#include "import/onnx/FlowNode.h"
#include "import/onnx/Heads.h"
#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {
namespace {

/// `x`, changed by the graph in the attribute `name`, if there is one. That works in `precision`.
Expected<Tensor> applyModifier(FlowNode &flow, StringRef name, const Tensor &x,
                               ElementType precision) {
  Node &node = flow.node;
  if (!node.has(name))
    return x;
  TENCAST_TRY(const proto::GraphProto *modifier, node.getGraph(name));
  if (modifier->input_size() == 0 || modifier->output_size() != 1 ||
      !llvm::all_of(llvm::drop_begin(modifier->input()), [&](const proto::ValueInfoProto &input) {
        return llvm::any_of(modifier->initializer(), [&](const proto::TensorProto &initializer) {
          return initializer.name() == input.name();
        });
      }))
    return makeError("'{0}' must have one input and one output", name);
  TENCAST_TRY(Items results,
              flow.importOutputs(*modifier, toItems(node.cast(x, precision)), nullptr));
  Tensor changed = results.front().tensor;
  if (!changed || changed.type != precision)
    return makeError("'{0}' must give a tensor of {1}", name, getInfo(precision).name);
  return node.conform(node.widen(changed), x.getShape(), "the result of '" + name + "'");
}

Expected<Items> lowerFlexAttention(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_CHECK(node.checkInputs("f=="));
  for (const Tensor &input : node.getInputs())
    TENCAST_CHECK(checkRank(input, 4, 4, "an input"));
  Tensor query = node.getInput(0);
  TENCAST_TRY(ElementType precision, node.getType("softmax_precision", getComputeType(query.type)));
  if (!isFloat(precision) || getInfo(precision).bytes == 1)
    return makeError("'softmax_precision' cannot be {0}", getInfo(precision).name);
  TENCAST_CHECK(node.requireEqual(node.getInput(1).getExtent(1), node.getInput(2).getExtent(1),
                                  "the keys and the values differ in their number of heads"));
  TENCAST_TRY(Tensor key, shareHeads(node, node.getInput(1), query));
  TENCAST_TRY(Tensor value, shareHeads(node, node.getInput(2), query));

  ElementType wide = getComputeType(precision);
  TENCAST_TRY(Tensor scores, computeScores(node, query, key));
  TENCAST_TRY(scores, applyModifier(flow, "score_mod", node.cast(scores, wide), precision));
  TENCAST_TRY(Tensor weights, applyModifier(flow, "prob_mod", node.softmax(scores, 3), precision));
  TENCAST_TRY(Tensor y, node.matmul(weights, node.cast(value, wide)));
  return toItems(node.cast(y, query.type));
}

} // namespace

FlowOperators getFlexAttentionOperators() {
  return {{"ai.onnx.preview.FlexAttention", lowerFlexAttention}};
}

} // namespace tencast::onnx
