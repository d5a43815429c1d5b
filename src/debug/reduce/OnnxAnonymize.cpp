// Visits copies of a graph's messages, and changes them.
#include "debug/reduce/OnnxAnonymize.h"

#include "import/onnx/DataTypes.h"
#include "import/onnx/TensorFile.h"
#include "import/onnx/Walk.h"

#include <set>

namespace tencast::debug {
namespace {

using Strings = google::protobuf::RepeatedPtrField<std::string>;

/// Other graphs share the messages, so this one gets copies.
void walkCopies(OnnxGraph &graph, const auto &visit) {
  auto change = [&]<typename Message>(std::shared_ptr<const Message> &shared) {
    auto copy = std::make_shared<Message>(*shared);
    onnx::walk(*copy, visit);
    shared = std::move(copy);
  };
  llvm::for_each(graph.nodes, change);
  for (auto &[name, edge] : graph.edges) {
    onnx::walk(edge.type, visit);
    if (edge.stored)
      change(edge.stored);
  }
  change(graph.shell);
}

/// Says of each item in turn whether it is among the chosen.
struct Picker {
  IndexRange chosen;
  size_t count = 0;

  bool picks(bool isItem = true) { return isItem && chosen.contains(count++); }

  template <typename List>
  void eraseFrom(List *list,
                 const std::function<bool(const typename List::value_type &)> &isItem = {}) {
    for (auto item = list->begin(); item != list->end();)
      item = picks(!isItem || isItem(*item)) ? list->erase(item) : std::next(item);
  }
};

using FunctionKey = std::tuple<std::string, std::string, std::string>;

FunctionKey getKey(const proto::FunctionProto &function) {
  return {function.domain(), function.name(), function.overload()};
}

/// The operators and the functions that running the graph can reach.
std::set<FunctionKey> findUsedOperators(const OnnxGraph &graph) {
  std::set<FunctionKey> used;
  auto addCalls = [&](auto copy) {
    onnx::walk(copy, [&]<typename Message>(Message &message) {
      if constexpr (std::is_same_v<Message, proto::NodeProto>)
        used.emplace(message.domain(), message.op_type(), message.overload());
    });
  };
  for (const OnnxGraph::Node &node : graph.nodes)
    addCalls(*node);
  std::set<FunctionKey> entered;
  for (size_t known = 0; known != used.size();) {
    known = used.size();
    for (const proto::FunctionProto &function : graph.shell->functions())
      if (used.contains(getKey(function)) && entered.insert(getKey(function)).second)
        addCalls(function);
  }
  return used;
}

bool refillStrings(Strings &strings, Fill fill) {
  bool hasChanged = false;
  if (fill == Fill::Ones)
    for (auto [index, text] : llvm::enumerate(strings))
      hasChanged |= std::exchange(text, std::to_string(index)) != std::to_string(index);
  return hasChanged;
}

std::optional<HostTensor> getRefilled(const HostTensor &value, const Refilling &refilling,
                                      size_t seed) {
  if (refilling.sparesIndices && isIndexType(value.type))
    return std::nullopt;
  return llvm::expectedToOptional(makePlain(value, refilling.fill, seed)).value_or(std::nullopt);
}

template <typename Number>
bool refillNumbers(google::protobuf::RepeatedField<Number> &numbers, const Refilling &refilling,
                   size_t seed) {
  auto *bytes = reinterpret_cast<char *>(numbers.mutable_data());
  HostTensor view{std::is_same_v<Number, float> ? ElementType::Float32 : ElementType::Int64,
                  {numbers.size()},
                  {std::shared_ptr<char>(), bytes}};
  std::optional<HostTensor> plain = getRefilled(view, refilling, seed);
  if (plain)
    std::copy_n(plain->data.get(), plain->getByteSize(), bytes);
  return plain.has_value();
}

bool refillAttribute(proto::AttributeProto &attribute, const Refilling &refilling, size_t seed) {
  if (attribute.has_f()) {
    google::protobuf::RepeatedField<float> one;
    one.Add(attribute.f());
    bool hasChanged = refillNumbers(one, refilling, seed);
    attribute.set_f(one[0]);
    return hasChanged;
  }
  if (attribute.has_s())
    return refilling.fill == Fill::Ones && std::exchange(*attribute.mutable_s(), "0") != "0";
  return refillStrings(*attribute.mutable_strings(), refilling.fill) ||
         refillNumbers(*attribute.mutable_floats(), refilling, seed) ||
         refillNumbers(*attribute.mutable_ints(), refilling, seed);
}

/// Whether an attribute holds data, as a constant's, a function's numbers and a vocabulary do.
bool holdsData(const proto::NodeProto &node, const proto::AttributeProto &attribute) {
  if (node.op_type() == "Constant")
    return !attribute.has_t() && !attribute.has_sparse_tensor() && !attribute.has_ref_attr_name();
  // Labels, categories and their defaults have their type in their names.
  if (StringRef name = attribute.name(); name.contains("string") || name.contains("int64") ||
                                         name == "classlabels_ints" || name == "stopwords")
    return true;
  // A shorter text is likely the name of a mode.
  constexpr size_t minDataText = 32;
  return !node.domain().empty() &&
         (attribute.has_f() || !attribute.floats().empty() || attribute.s().size() >= minDataText);
}

bool refillTensor(proto::TensorProto &tensor, const Refilling &refilling, size_t seed) {
  if (tensor.data_type() == proto::TensorProto::STRING)
    return refillStrings(*tensor.mutable_string_data(), refilling.fill);
  auto read = llvm::expectedToOptional(
      onnx::readTensor({llvm::MemoryBuffer::getMemBufferCopy(tensor.SerializeAsString())}));
  std::optional<HostTensor> plain =
      read ? getRefilled(read->tensor, refilling, seed) : std::nullopt;
  if (!plain)
    return false;
  std::string bytes(plain->data.get(), plain->getByteSize());
  if (int64_t bits = getInfo(plain->type).bits; bits < 8) {
    // ONNX packs these, from the lowest bit on.
    std::string packed(llvm::divideCeil(bytes.size() * bits, 8), 0);
    for (int64_t bit = 0; bit < std::ssize(bytes) * bits; ++bit)
      packed[bit / 8] |= char((bytes[bit / bits] >> (bit % bits) & 1) << (bit % 8));
    bytes = packed;
  }
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_int32_data();
  tensor.clear_int64_data();
  tensor.clear_uint64_data();
  tensor.set_raw_data(bytes);
  return true;
}

} // namespace

size_t dropMetadata(OnnxGraph &graph, IndexRange chosen) {
  std::set<FunctionKey> used = findUsedOperators(graph);
  llvm::StringSet<> domains{"", "ai.onnx"};
  for (const FunctionKey &key : used)
    domains.insert(std::get<0>(key));

  Picker picker{chosen};
  walkCopies(graph, [&]<typename Message>(Message &message) {
    // The fields of a later version of ONNX.
    if (picker.picks(!message.unknown_fields().empty()))
      message.mutable_unknown_fields()->clear();
    if constexpr (requires { message.doc_string(); })
      if (picker.picks(message.has_doc_string()))
        message.clear_doc_string();
    if constexpr (requires { message.denotation(); })
      if (picker.picks(message.has_denotation()))
        message.clear_denotation();
    if constexpr (requires { message.metadata_props(); })
      picker.eraseFrom(message.mutable_metadata_props());
    if constexpr (requires { message.quantization_annotation(); })
      picker.eraseFrom(message.mutable_quantization_annotation());
    if constexpr (requires { message.device_configurations(); })
      picker.eraseFrom(message.mutable_device_configurations());
    if constexpr (requires { message.configuration(); })
      picker.eraseFrom(message.mutable_configuration());
    if constexpr (requires { message.opset_import(); })
      picker.eraseFrom(message.mutable_opset_import(), [&](const auto &opset) {
        return !domains.contains(opset.domain()) && message.opset_import_size() > 1;
      });
    // ONNX demands that a graph has a name.
    if constexpr (std::is_same_v<Message, proto::GraphProto>)
      if (picker.picks(message.name() != "graph"))
        message.set_name("graph");
    if constexpr (std::is_same_v<Message, proto::ModelProto>) {
      if (picker.picks(message.has_producer_name()))
        message.clear_producer_name();
      if (picker.picks(message.has_producer_version()))
        message.clear_producer_version();
      if (picker.picks(message.has_domain()))
        message.clear_domain();
      if (picker.picks(message.has_model_version()))
        message.clear_model_version();
      picker.eraseFrom(message.mutable_training_info());
      picker.eraseFrom(message.mutable_functions(),
                       [&](const auto &function) { return !used.contains(getKey(function)); });
    }
  });
  return picker.count;
}

size_t refillInnerTensors(OnnxGraph &graph, IndexRange chosen, Refilling &refilling) {
  Picker picker{chosen};
  const proto::TensorProto *sparseIndices = nullptr;
  walkCopies(graph, [&]<typename Message>(Message &message) {
    if constexpr (std::is_same_v<Message, proto::SparseTensorProto>) {
      sparseIndices = &message.indices();
    } else if constexpr (std::is_same_v<Message, proto::TensorProto>) {
      if (&message == sparseIndices)
        sparseIndices = nullptr;
      else if (picker.picks())
        refilling.hasChanged |= refillTensor(message, refilling, ~picker.count);
    } else if constexpr (std::is_same_v<Message, proto::NodeProto>) {
      for (proto::AttributeProto &attribute : *message.mutable_attribute())
        if (picker.picks(holdsData(message, attribute)))
          refilling.hasChanged |= refillAttribute(attribute, refilling, ~picker.count);
    }
  });
  return picker.count;
}

} // namespace tencast::debug
