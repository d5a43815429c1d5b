// Finds equal nodes and equal small constants.
#include "import/onnx/Sharing.h"

#include "import/onnx/tencast_onnx.pb.h"

namespace tencast::onnx {

Value Sharing::findEqualConstant(KnownValues &known, const Tensor &tensor) {
  mlir::Attribute content;
  if (auto constant = tensor.value.getDefiningOp<graph::ConstantOp>())
    content = constant.getValue();
  else if (std::optional<Exprs> elements = isFloat(tensor.type) ? std::nullopt : known.find(tensor))
    content = graph::ExprsAttr::get(tensor.value.getContext(), *elements);
  if (!content)
    return tensor.value;
  return constants.try_emplace({tensor.value.getType(), content}, tensor.value).first->second;
}

Expected<Items> Sharing::getResults(StringRef type, const Attributes &attributes, Node &node,
                                    llvm::function_ref<Expected<Items>()> compute) {
  std::string key = llvm::formatv("{0} {1}", type, node.getOutputs().size());
  for (auto [i, input] : llvm::enumerate(node.getInputs()))
    key += llvm::formatv(
        " {0} {1}",
        input ? findEqualConstant(node.getKnownValues(), input).getAsOpaquePointer() : nullptr,
        node.holdsStrings(i) ? "string" : getInfo(input.type).name);
  for (auto [name, attribute] : attributes)
    key += llvm::formatv(" {0} {1} {2}", name, attribute->ByteSizeLong(),
                         attribute->SerializeAsString());
  if (auto found = results.find(key); found != results.end())
    return found->second;

  int64_t drawCount = node.getContext().drawCount;
  TENCAST_TRY(Items outputs, compute());
  if (drawCount == node.getContext().drawCount && !node.getInputs().empty())
    results[key] = outputs;
  return outputs;
}

} // namespace tencast::onnx
