// Collects the strings of a model's constants and attributes.
#include "import/onnx/StringTable.h"

#include "import/onnx/tencast_onnx.pb.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::onnx {

class StringTable::Collector {
public:
  explicit Collector(StringTable &table) : table(table) {}

  void add(const proto::ModelProto &model) {
    for (const proto::FunctionProto &function : model.functions())
      functionNames.insert(function.name());
    add(model.graph());
    for (const proto::FunctionProto &function : model.functions()) {
      for (const proto::NodeProto &node : function.node())
        add(node);
      for (const proto::AttributeProto &fallback : function.attribute_proto())
        add(fallback, /*mayBeData=*/true);
    }
  }

private:
  void add(llvm::StringRef string) {
    if (table.indices.try_emplace(string, StringIndex(table.strings.size())).second)
      table.strings.push_back(string.str());
  }

  void add(const proto::TensorProto &tensor) {
    for (const std::string &string : tensor.string_data())
      add(string);
  }

  void add(const proto::GraphProto &graph) {
    for (const proto::TensorProto &initializer : graph.initializer())
      add(initializer);
    for (const proto::NodeProto &node : graph.node())
      add(node);
  }

  void add(const proto::NodeProto &node) {
    // A function may use any of a call's attributes as data. Elsewhere, the name says so.
    bool isCall = functionNames.contains(node.op_type());
    bool hasDefault = false;
    for (const proto::AttributeProto &attribute : node.attribute()) {
      llvm::StringRef name = attribute.name();
      add(attribute, isCall || name.contains("string"));
      hasDefault |= name == "default_string" || name == "default_tensor";
    }
    if (!hasDefault && mayGiveStrings(node))
      add(unusedString);
    // These stand for the keys that a map of strings lacks.
    if (node.op_type() == "DictVectorizer")
      add("");
    if (node.op_type() == "CastMap")
      add(castMapFiller);
  }

  void add(const proto::AttributeProto &attribute, bool mayBeData) {
    add(attribute.t());
    if (attribute.has_g())
      add(attribute.g());
    if (!mayBeData)
      return;
    if (attribute.type() == proto::AttributeProto::STRING)
      add(attribute.s());
    for (const std::string &string : attribute.strings())
      add(string);
  }

  /// Whether the node is an encoder whose values may be strings.
  static bool mayGiveStrings(const proto::NodeProto &node) {
    if (node.op_type() != "LabelEncoder")
      return node.op_type() == "CategoryMapper";
    return llvm::any_of(node.attribute(), [](const proto::AttributeProto &attribute) {
      return attribute.name() == "values_strings" || attribute.name() == "classes_strings" ||
             (attribute.name() == "values_tensor" &&
              (!attribute.has_t() || attribute.t().data_type() == proto::TensorProto::STRING));
    });
  }

  StringTable &table;
  llvm::StringSet<> functionNames;
};

StringTable::StringTable(const proto::ModelProto &model) { Collector(*this).add(model); }

Expected<StringIndex> StringTable::getIndex(llvm::StringRef string) const {
  auto found = indices.find(string);
  if (found == indices.end())
    return makeError("the string '{0}' is not among those that the model mentions", string);
  return found->second;
}

} // namespace tencast::onnx
