// Lists a model's nodes without importing it.
#include "import/onnx/NodeNames.h"

#include "import/onnx/Model.h"
#include "import/onnx/NodeOrder.h"

namespace tencast::onnx {

/// `callers` keeps a function that calls itself, which no import takes, from going on for ever.
static void addNodes(const proto::ModelProto &model, const NodeList &nodes,
                     const std::string &prefix, std::set<const proto::FunctionProto *> &callers,
                     NodeNames &names, std::map<std::string, std::string> &types) {
  for (const proto::NodeProto &node : nodes) {
    std::string name = prefix + getName(node).str();
    names.nodes.insert(name);
    types.try_emplace(name, node.op_type());
    if (prefix.empty())
      for (const std::string &output : node.output())
        names.producers.try_emplace(output, name);
    for (const proto::AttributeProto &attribute : node.attribute())
      addNodes(model, attribute.g().node(), prefix, callers, names, types);
    for (const proto::FunctionProto &function : model.functions())
      if (function.name() == node.op_type() && function.domain() == node.domain() &&
          callers.insert(&function).second) {
        addNodes(model, function.node(), name + "/", callers, names, types);
        callers.erase(&function);
      }
  }
}

static Expected<NodeNames> readNodes(const Source &source,
                                     std::map<std::string, std::string> &types) {
  TENCAST_TRY(Model model, Model::parse(source));
  NodeNames names;
  std::set<const proto::FunctionProto *> callers;
  addNodes(model.getProto(), model.getProto().graph().node(), "", callers, names, types);
  return names;
}

Expected<NodeNames> readNodeNames(const Source &source) {
  std::map<std::string, std::string> types;
  return readNodes(source, types);
}

Expected<std::map<std::string, std::string>> readOperatorTypes(const Source &source) {
  std::map<std::string, std::string> types;
  TENCAST_CHECK(readNodes(source, types).takeError());
  return types;
}

} // namespace tencast::onnx
