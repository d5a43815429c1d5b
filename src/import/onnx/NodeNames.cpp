// Lists a model's nodes without importing it.
#include "import/onnx/NodeNames.h"

#include "import/onnx/Model.h"
#include "import/onnx/NodeOrder.h"

namespace tencast::onnx {

static void addNodes(const proto::GraphProto &graph, NodeNames &names) {
  for (const proto::NodeProto &node : graph.node()) {
    names.nodes.insert(getName(node).str());
    for (const std::string &output : node.output())
      names.producers.try_emplace(output, getName(node));
    for (const proto::AttributeProto &attribute : node.attribute())
      addNodes(attribute.g(), names);
  }
}

Expected<NodeNames> readNodeNames(const Source &source) {
  TENCAST_TRY(Model model, Model::parse(source));
  NodeNames names;
  addNodes(model.getProto().graph(), names);
  return names;
}

} // namespace tencast::onnx
