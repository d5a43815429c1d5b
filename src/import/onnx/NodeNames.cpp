// Lists a model's nodes without importing it.
#include "import/onnx/NodeNames.h"

#include "import/onnx/Model.h"
#include "import/onnx/NodeOrder.h"

namespace tencast::onnx {

/// `callers` keeps a function that calls itself, which no import takes, from going on for ever.
static void addNodes(const proto::ModelProto &model, const NodeList &nodes,
                     const std::string &prefix, std::set<const proto::FunctionProto *> &callers,
                     NodeNames &names) {
  for (const proto::NodeProto &node : nodes) {
    std::string name = prefix + getName(node).str();
    names.nodes.insert(name);
    if (prefix.empty())
      for (const std::string &output : node.output())
        names.producers.try_emplace(output, name);
    for (const proto::AttributeProto &attribute : node.attribute())
      addNodes(model, attribute.g().node(), prefix, callers, names);
    for (const proto::FunctionProto &function : model.functions())
      if (function.name() == node.op_type() && function.domain() == node.domain() &&
          callers.insert(&function).second) {
        addNodes(model, function.node(), name + "/", callers, names);
        callers.erase(&function);
      }
  }
}

Expected<NodeNames> readNodeNames(const Source &source) {
  TENCAST_TRY(Model model, Model::parse(source));
  NodeNames names;
  std::set<const proto::FunctionProto *> callers;
  addNodes(model.getProto(), model.getProto().graph().node(), "", callers, names);
  return names;
}

} // namespace tencast::onnx
