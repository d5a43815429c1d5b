// Reads and writes the parts of an ONNX model.
#include "debug/reduce/OnnxGraph.h"

#include "debug/Workload.h"
#include "import/onnx/Declarations.h"
#include "import/onnx/Model.h"
#include "import/onnx/NodeOrder.h"
#include "import/onnx/TensorFile.h"
#include "session/InputFiles.h"
#include "session/Sequences.h"
#include "support/Files.h"
#include "support/Samples.h"

#include "llvm/Support/Path.h"

namespace tencast::debug {
namespace {

/// Weights go into a file of their own past this, if the model had such a file, and always when
/// they near protobuf's limit.
constexpr int64_t maxEmbeddedBytes = int64_t(16) << 20;
constexpr int64_t maxMessageBytes = int64_t(3) << 29;
constexpr int64_t minExternalBytes = 1024;
/// From this version on, an initializer need not be an input.
constexpr int64_t minIrVersion = 4;

std::vector<std::string> dropEmpty(const auto &names) {
  std::vector<std::string> kept;
  for (StringRef name : names)
    if (!name.empty())
      kept.push_back(name.str());
  return kept;
}

class Reader {
public:
  Reader(onnx::Model &model, OnnxGraph &result) : model(model), result(result) {}

  Error readGraph() {
    proto::ModelProto &whole = model.getMutableProto();
    proto::GraphProto &graph = *whole.mutable_graph();
    for (const auto *declarations : {&graph.value_info(), &graph.output(), &graph.input()})
      for (const proto::ValueInfoProto &declared : *declarations)
        result.edges[declared.name()].type = declared.type();
    for (const proto::ValueInfoProto &output : graph.output())
      result.outputs.push_back(output.name());
    for (proto::TensorProto &initializer : *graph.mutable_initializer())
      TENCAST_CHECK(withContext("initializer '" + initializer.name() + "'", read(initializer)));
    for (const proto::ValueInfoProto &input : graph.input()) {
      Edge &edge = result.edges[input.name()];
      edge.isOverridable = edge.isConstant && whole.ir_version() >= minIrVersion;
      inputs.push_back(input.name());
    }
    graph.clear_initializer();
    TENCAST_CHECK(restore(graph));
    for (proto::FunctionProto &function : *whole.mutable_functions()) {
      for (proto::NodeProto &node : *function.mutable_node())
        TENCAST_CHECK(restore(*node.mutable_attribute()));
      TENCAST_CHECK(restore(*function.mutable_attribute_proto()));
    }
    for (const proto::SparseTensorProto &sparse : graph.sparse_initializer())
      *store(sparse.values().name()).add_sparse_initializer() = sparse;
    TENCAST_CHECK(readNodes(graph));

    graph.clear_node();
    graph.clear_sparse_initializer();
    for (auto *list : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()})
      list->Clear();
    whole.set_ir_version(std::max<int64_t>(whole.ir_version(), minIrVersion));
    result.shell = std::make_shared<proto::ModelProto>(std::move(whole));
    return Error::success();
  }

  std::vector<std::string> inputs;

private:
  Error readNodes(const proto::GraphProto &graph) {
    SmallVector<StringRef> all;
    for (const proto::NodeProto &node : graph.node())
      llvm::copy_if(node.output(), std::back_inserter(all), std::not_fn(&std::string::empty));
    TENCAST_TRY(auto order, onnx::orderNodes(graph.node(), all));
    for (const proto::NodeProto *node : order) {
      for (const std::string &name : getReads(*node))
        if (!result.edges.contains(name))
          return makeError("nothing defines the value '{0}'", name);
      for (const std::string &name : getResults(*node))
        result.edges[name];
      result.nodes.push_back(std::make_shared<proto::NodeProto>(*node));
    }
    return Error::success();
  }

  proto::GraphProto &store(const std::string &name) {
    auto holder = std::make_shared<proto::GraphProto>();
    result.edges[name].stored = holder;
    result.edges[name].isConstant = true;
    return *holder;
  }

  Expected<graph::Blob> locate(const proto::TensorProto &tensor) {
    Exprs shape(tensor.dims().begin(), tensor.dims().end());
    TENCAST_CHECK(onnx::checkShape(shape));
    auto type = llvm::expectedToOptional(onnx::getElementType(tensor.data_type()));
    Expr size = ceilDiv(product(shape) * (type ? getInfo(*type).bits : 0), 8);
    result.hasExternalData |= tensor.data_location() == proto::TensorProto::EXTERNAL;
    TENCAST_TRY(auto located, model.locate(tensor, size.getConstantTerm(), files));
    return located.bytes;
  }

  Error read(proto::TensorProto &tensor) {
    Edge &edge = result.edges[tensor.name()];
    edge.isConstant = true;
    auto type = llvm::expectedToOptional(onnx::getElementType(tensor.data_type()));
    TENCAST_TRY(graph::Blob bytes, locate(tensor));
    if (type && getInfo(*type).bits >= 8) {
      HostTensor value{*type,
                       {tensor.dims().begin(), tensor.dims().end()},
                       std::const_pointer_cast<char>(bytes.data)};
      if (bytes.data && bytes.size == value.getByteSize())
        edge.value = value;
      else if (!bytes.data)
        if (auto listed = llvm::expectedToOptional(onnx::readTensor(
                {llvm::MemoryBuffer::getMemBufferCopy(tensor.SerializeAsString())})))
          edge.value = listed->tensor;
    }
    if (edge.value)
      return Error::success();
    TENCAST_CHECK(restore(tensor));
    *store(tensor.name()).add_initializer() = tensor;
    return Error::success();
  }

  /// Puts the bytes that parsing left behind back into their message.
  Error restore(proto::TensorProto &tensor) {
    TENCAST_TRY(graph::Blob bytes, locate(tensor));
    if (bytes.data)
      tensor.set_raw_data(bytes.data.get(), bytes.size);
    tensor.clear_segment();
    tensor.clear_external_data();
    tensor.clear_data_location();
    return Error::success();
  }

  Error restore(proto::SparseTensorProto &sparse) {
    TENCAST_CHECK(restore(*sparse.mutable_values()));
    return restore(*sparse.mutable_indices());
  }

  Error restore(proto::AttributeProto &attribute) {
    if (attribute.has_t())
      TENCAST_CHECK(restore(*attribute.mutable_t()));
    if (attribute.has_sparse_tensor())
      TENCAST_CHECK(restore(*attribute.mutable_sparse_tensor()));
    if (attribute.has_g())
      TENCAST_CHECK(restore(*attribute.mutable_g()));
    return restore(*attribute.mutable_graphs());
  }

  Error restore(proto::GraphProto &graph) {
    TENCAST_CHECK(restore(*graph.mutable_initializer()));
    TENCAST_CHECK(restore(*graph.mutable_sparse_initializer()));
    for (proto::NodeProto &node : *graph.mutable_node())
      TENCAST_CHECK(restore(*node.mutable_attribute()));
    return Error::success();
  }

  template <typename Message>
  Error restore(google::protobuf::RepeatedPtrField<Message> &messages) {
    for (Message &message : messages)
      TENCAST_CHECK(restore(message));
    return Error::success();
  }

  onnx::Model &model;
  OnnxGraph &result;
  graph::WeightStore files;
};

Error applyOptions(OnnxGraph &graph, ArrayRef<std::string> inputs,
                   const ImportOptions &importOptions) {
  for (const auto &[name, value] : importOptions.constants) {
    const proto::TypeProto::Tensor &declared = graph.edges[name].type.tensor_type();
    if (llvm::errorToBool(onnx::getElementType(declared.elem_type()).takeError()))
      return makeError("input '{0}' is no tensor of numbers, so give it with --input", name);
    graph.edges[name] = {.value = value, .isConstant = true};
  }
  for (const auto &[name, shape] : importOptions.inputShapes) {
    if (!llvm::is_contained(inputs, name))
      return makeError("the model has no input '{0}'", name);
    proto::TensorShapeProto &declared =
        *graph.edges[name].type.mutable_tensor_type()->mutable_shape();
    declared.Clear();
    for (int64_t extent : shape)
      declared.add_dim()->set_dim_value(extent);
  }
  for (const std::string &name : importOptions.outputs)
    if (!llvm::is_contained(graph.outputs, name))
      return makeError("the model has no output '{0}'", name);
  if (!importOptions.outputs.empty())
    graph.outputs = importOptions.outputs;
  return Error::success();
}

/// Gives each free dimension of an input a size. One that the user has fixed stops being free.
Error settleDims(OnnxGraph &graph, const std::string &input, const ImportOptions &importOptions) {
  Edge &edge = graph.edges[input];
  if (!edge.type.tensor_type().has_shape())
    return Error::success();
  auto &dims = *edge.type.mutable_tensor_type()->mutable_shape()->mutable_dim();
  auto mismatch = [&] {
    return makeError("input '{0}' cannot have the shape [{1}]", input,
                     llvm::iterator_range(edge.value->shape));
  };
  if (edge.value && std::ssize(edge.value->shape) != dims.size())
    return mismatch();
  proto::ValueInfoProto declared;
  declared.set_name(input);
  *declared.mutable_type() = edge.type;
  for (auto [axis, dim] : llvm::enumerate(dims)) {
    if (std::string name = onnx::getDimName(declared, int(axis), importOptions.dims);
        !name.empty()) {
      Interval range =
          importOptions.dims.contains(name) ? importOptions.dims.at(name) : Dimension().range;
      graph.dims.try_emplace(
          name, edge.value ? edge.value->shape[axis]
                           : makeUpSize(graph.dims.size(), axis == 0 && dims.size() > 1, range));
      range.min == range.max ? dim.set_dim_value(range.min) : dim.set_dim_param(name);
    }
    if (edge.value && dim.has_dim_value() && dim.dim_value() != edge.value->shape[axis])
      return mismatch();
  }
  return Error::success();
}

Error bindInputs(OnnxGraph &graph, ArrayRef<std::string> inputs, const ImportOptions &importOptions,
                 std::vector<NamedTensor> given) {
  Signature ports;
  for (const std::string &name : inputs)
    if (!graph.edges[name].isConstant || std::ranges::count(given, name, &NamedTensor::name))
      ports.inputs.push_back(
          {name, llvm::expectedToOptional(
                     onnx::getElementType(graph.edges[name].type.tensor_type().elem_type()))
                     .value_or(ElementType::Float32)});
  TENCAST_CHECK(session::completeInputs(ports, given));
  for (const NamedTensor &input : given) {
    auto owner = llvm::find_if(inputs, [&](const std::string &name) {
      const proto::TypeProto &type = graph.edges[name].type;
      PortForm form{name, PortForm::Kind::Sequence};
      return (!type.has_tensor_type() || input.isText) &&
             (session::isFeedOf(form, input.name) || input.name == form.getKeysName());
    });
    if (owner != inputs.end()) {
      graph.edges[*owner].given.push_back(input);
      continue;
    }
    auto port = std::ranges::find(ports.inputs, input.name, &Placeholder::name);
    if (port == ports.inputs.end())
      return makeError("the model has no input '{0}'; its inputs are {1}", input.name,
                       listNames(ports.inputs));
    if (port->type != input.tensor.type)
      return makeError("input '{0}' has the type {1}, but {2} is expected", input.name,
                       getInfo(input.tensor.type).name, getInfo(port->type).name);
    graph.edges[input.name] = {input.tensor, graph.edges[input.name].type};
    TENCAST_CHECK(settleDims(graph, input.name, importOptions));
  }
  for (auto [index, port] : llvm::enumerate(ports.inputs)) {
    Edge &edge = graph.edges[port.name];
    if (edge.value)
      continue;
    TENCAST_CHECK(settleDims(graph, port.name, importOptions));
    TENCAST_TRY(edge.value, makeUpValue(edge.type, graph.dims, index));
  }
  return Error::success();
}

void declare(proto::ValueInfoProto &declaration, const std::string &name, const Edge &edge) {
  declaration.set_name(name);
  if (edge.hasType())
    *declaration.mutable_type() = edge.getType();
}

Error addInitializer(proto::TensorProto &tensor, const HostTensor &value, DataFile *data) {
  tensor.set_data_type(onnx::getDataType(value.type));
  tensor.mutable_dims()->Add(value.shape.begin(), value.shape.end());
  if (!data || value.getByteSize() < minExternalBytes) {
    tensor.set_raw_data(value.data.get(), value.getByteSize());
    return Error::success();
  }
  TENCAST_TRY(int64_t offset, data->add(value));
  tensor.set_data_location(proto::TensorProto::EXTERNAL);
  for (const auto &[key, text] :
       {std::pair("location", llvm::sys::path::filename(data->getPath()).str()),
        std::pair("offset", std::to_string(offset)),
        std::pair("length", std::to_string(value.getByteSize()))}) {
    proto::StringStringEntryProto &entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(text);
  }
  return Error::success();
}

} // namespace

std::vector<std::string> getReads(const proto::NodeProto &node) {
  return dropEmpty(onnx::getReadNames(node));
}

std::vector<std::string> getResults(const proto::NodeProto &node) {
  return dropEmpty(node.output());
}

bool isStandard(const proto::NodeProto &node) {
  return node.domain().empty() || node.domain().starts_with("ai.onnx");
}

Expected<std::optional<HostTensor>> makeUpValue(const proto::TypeProto &type, const DimValues &dims,
                                                uint32_t seed) {
  auto element = llvm::expectedToOptional(onnx::getElementType(type.tensor_type().elem_type()));
  if (!element || !type.tensor_type().has_shape())
    return std::nullopt;
  SmallVector<int64_t> shape;
  for (const auto &dim : type.tensor_type().shape().dim()) {
    if (!dim.has_dim_value() && !dims.contains(dim.dim_param()))
      return std::nullopt;
    shape.push_back(dim.has_dim_value() ? dim.dim_value() : dims.at(dim.dim_param()));
  }
  return makeSample(*element, shape, seed);
}

proto::TypeProto Edge::getType() const {
  if (!value)
    return type;
  proto::TypeProto exact;
  exact.mutable_tensor_type()->set_elem_type(onnx::getDataType(value->type));
  proto::TensorShapeProto &shape = *exact.mutable_tensor_type()->mutable_shape();
  const auto &declared = type.tensor_type().shape().dim();
  for (auto [axis, extent] : llvm::enumerate(value->shape))
    if (declared.size() == std::ssize(value->shape) && !declared[int(axis)].dim_param().empty())
      shape.add_dim()->set_dim_param(declared[int(axis)].dim_param());
    else
      shape.add_dim()->set_dim_value(extent);
  return exact;
}

Expected<OnnxGraph> OnnxGraph::read(const importer::Source &source,
                                    const ImportOptions &importOptions,
                                    std::vector<NamedTensor> given) {
  TENCAST_TRY(onnx::Model model, onnx::Model::parse(source, /*keepsAnnotations=*/true));
  OnnxGraph graph;
  Reader reader(model, graph);
  TENCAST_CHECK(reader.readGraph());
  TENCAST_CHECK(applyOptions(graph, reader.inputs, importOptions));
  TENCAST_CHECK(bindInputs(graph, reader.inputs, importOptions, std::move(given)));
  graph.dropUnusedEdges();
  return graph;
}

std::vector<std::string> OnnxGraph::getSources() const {
  llvm::StringSet<> known;
  std::vector<std::string> sources;
  auto use = [&](const std::string &name) {
    if (known.insert(name).second)
      sources.push_back(name);
  };
  for (const Node &node : nodes) {
    llvm::for_each(getReads(*node), use);
    known.insert_range(node->output());
  }
  llvm::for_each(outputs, use);
  return sources;
}

void OnnxGraph::dropUnusedEdges() {
  llvm::StringSet<> used(llvm::from_range, getSources());
  for (const Node &node : nodes)
    used.insert_range(node->output());
  std::erase_if(edges, [&](const auto &edge) { return !used.contains(edge.first); });
}

Error OnnxGraph::write(StringRef path, DataFile &data) const {
  std::vector<std::string> sources = getSources();
  int64_t weightBytes = 0;
  for (const std::string &name : sources)
    if (const Edge &edge = edges.at(name); edge.isConstant && edge.value)
      weightBytes += edge.value->getByteSize();
  bool isExternal = weightBytes > (hasExternalData ? maxEmbeddedBytes : maxMessageBytes);

  proto::ModelProto model = *shell;
  proto::GraphProto &graph = *model.mutable_graph();
  for (const std::string &name : sources) {
    const Edge &edge = edges.at(name);
    if (!edge.isConstant || edge.isOverridable)
      declare(*graph.add_input(), name, edge);
    if (edge.stored) {
      graph.MergeFrom(*edge.stored);
    } else if (edge.isConstant) {
      proto::TensorProto &tensor = *graph.add_initializer();
      tensor.set_name(name);
      TENCAST_CHECK(addInitializer(tensor, *edge.value, isExternal ? &data : nullptr));
    }
  }
  llvm::StringSet<> isOutput(llvm::from_range, outputs);
  for (const Node &node : nodes) {
    *graph.add_node() = *node;
    for (const std::string &name : getResults(*node))
      if (const Edge &edge = edges.at(name);
          edge.type.value_case() != edge.type.VALUE_NOT_SET && !isOutput.contains(name))
        declare(*graph.add_value_info(), name, edge);
  }
  for (const std::string &name : outputs)
    declare(*graph.add_output(), name, edges.at(name));

  std::string bytes;
  if (!model.SerializeToString(&bytes))
    return makeError("the model is past protobuf's limit of 2 GB");
  return writeFile(path, {bytes});
}

} // namespace tencast::debug
