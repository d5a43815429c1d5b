// Makes ONNX models smaller.
#include "debug/reduce/Cases.h"
#include "debug/reduce/OnnxAnonymize.h"
#include "import/Tensor.h"
#include "import/onnx/DataTypes.h"
#include "support/Samples.h"

namespace tencast::debug {
namespace {

/// A list of sizes has at most this many, and so do the pads of an image.
constexpr int64_t maxSizesLength = 8;
/// A smaller weight is not worth a node.
constexpr int64_t minComputedBytes = 16 << 10;
constexpr auto sizeAttributes = std::to_array<llvm::StringLiteral>(
    {"group", "hidden_size", "kernel_shape", "num_heads", "q_num_heads", "kv_num_heads", "split"});

/// Whether it may give sizes or axes, so that its own shape must stay.
bool holdsSizes(const Edge &edge) {
  return isIndexType(edge.value->type) && edge.value->shape.size() <= 1 &&
         edge.value->getElementCount() <= maxSizesLength;
}

Expected<HostTensor> mapIntegers(const HostTensor &tensor,
                                 llvm::function_ref<int64_t(int64_t)> map) {
  TENCAST_TRY(HostTensor copy, tensor.copy());
  auto apply = [&](auto *elements) {
    for (auto &element : llvm::MutableArrayRef(elements, copy.getElementCount()))
      element = element > 0 ? map(element) : element;
  };
  tensor.type == ElementType::Int64 ? apply(reinterpret_cast<int64_t *>(copy.data.get()))
                                    : apply(reinterpret_cast<int32_t *>(copy.data.get()));
  return copy;
}

/// What a subgraph declares of its extents would no longer hold.
void forgetExtents(proto::GraphProto &graph) {
  for (auto *list : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()})
    for (proto::ValueInfoProto &declared : *list)
      if (declared.type().tensor_type().has_shape())
        for (auto &dim :
             *declared.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
          if (dim.dim_value() > 1)
            dim.Clear();
  for (proto::NodeProto &node : *graph.mutable_node())
    for (proto::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        forgetExtents(*attribute.mutable_g());
}

OnnxGraph::Node resizeAttributes(const proto::NodeProto &node, Resize resize, bool changesSizes) {
  auto copy = std::make_shared<proto::NodeProto>(node);
  for (proto::AttributeProto &attribute : *copy->mutable_attribute()) {
    if (attribute.has_g())
      forgetExtents(*attribute.mutable_g());
    if (!changesSizes || !llvm::is_contained(sizeAttributes, attribute.name()))
      continue;
    if (attribute.has_i())
      attribute.set_i(resize(attribute.i()));
    for (int64_t &size : *attribute.mutable_ints())
      size = resize(size);
  }
  return copy;
}

int64_t countElements(const OnnxGraph &graph) {
  int64_t count = 0;
  for (const auto &[name, edge] : graph.edges)
    count += edge.value ? edge.value->getElementCount() : 0;
  return count;
}

class OnnxCase : public Case {
public:
  explicit OnnxCase(OnnxGraph graph) : graph(std::move(graph)), sources(this->graph.getSources()) {}

  size_t getNodeCount() const override { return graph.nodes.size(); }
  size_t getOutputCount() const override { return graph.outputs.size(); }
  Error write(StringRef path, DataFile &data) const override { return graph.write(path, data); }

  /// The inner tensors count after the sources.
  size_t getTensorCount() const override {
    OnnxGraph copy = graph;
    Refilling unused;
    return sources.size() + refillInnerTensors(copy, {}, unused);
  }

  size_t getMetadataCount() const override {
    OnnxGraph copy = graph;
    return dropMetadata(copy, {});
  }

  Result withoutMetadata(IndexRange chosen) const override {
    OnnxGraph next = graph;
    dropMetadata(next, chosen);
    return std::make_shared<OnnxCase>(std::move(next));
  }

  std::vector<NamedTensor> getInputs() const override {
    std::vector<NamedTensor> inputs;
    for (const std::string &name : sources)
      if (const Edge &edge = graph.edges.at(name); !edge.isConstant && edge.value)
        inputs.push_back({name, *edge.value});
      else
        llvm::append_range(inputs, edge.given);
    return inputs;
  }

  std::string getAdvice() const override {
    for (const OnnxGraph::Node &node : graph.nodes)
      for (const std::string &name : getResults(*node))
        if (!graph.edges.at(name).hasType())
          return "the type of '" + name +
                 "' is unknown, so the graph was not cut there; run "
                 "onnx.shape_inference on the model first";
    return "";
  }

  Result withValues() const override {
    OnnxGraph next = graph;
    TENCAST_CHECK(next.evaluate());
    if (hasFreeDims())
      TENCAST_CHECK(next.findFreeDims());
    else
      fixDims(next);
    return make(std::move(next));
  }

  Result withoutNodes(IndexRange removed) const override {
    std::vector<bool> isKept(graph.nodes.size(), true);
    std::fill(isKept.begin() + removed.first, isKept.begin() + removed.end, false);
    keepUntypedEdgesInside(isKept);

    OnnxGraph next = graph;
    next.nodes.clear();
    llvm::StringSet<> wanted(llvm::from_range, graph.outputs);
    for (auto [node, stays] : llvm::zip_equal(graph.nodes, isKept))
      stays ? next.nodes.push_back(node) : wanted.insert_range(getReads(*node));
    next.outputs.clear();
    for (const OnnxGraph::Node &node : next.nodes)
      for (const std::string &name : getResults(*node))
        if (wanted.contains(name) &&
            (graph.edges.at(name).hasType() || llvm::is_contained(graph.outputs, name)))
          next.outputs.push_back(name);
    return next.nodes.size() == graph.nodes.size() ? nullptr : make(std::move(next));
  }

  Result withoutOutputs(IndexRange removed) const override {
    OnnxGraph next = graph;
    next.outputs.erase(next.outputs.begin() + removed.first, next.outputs.begin() + removed.end);
    llvm::StringSet<> needed(llvm::from_range, next.outputs);
    for (OnnxGraph::Node &node : llvm::reverse(next.nodes))
      if (llvm::any_of(getResults(*node), [&](StringRef name) { return needed.contains(name); }))
        needed.insert_range(getReads(*node));
      else
        node = nullptr;
    std::erase(next.nodes, nullptr);
    return make(std::move(next));
  }

  Result withFixedDims() const override {
    OnnxGraph next = graph;
    fixDims(next);
    return hasFreeDims() ? make(std::move(next)) : nullptr;
  }

  std::map<int64_t, size_t> getExtents() const override {
    // Elsewhere, equal axes that part lean on broadcasting that not every engine allows.
    bool hasProduct = llvm::any_of(graph.nodes, [](const OnnxGraph::Node &node) {
      StringRef type = node->op_type();
      return type.contains("MatMul") || type.contains("Conv") || type == "Gemm" || type == "Einsum";
    });
    std::map<int64_t, size_t> extents;
    for (const auto &[name, edge] : graph.edges)
      if (edge.value && !holdsSizes(edge))
        for (int64_t extent : edge.value->shape)
          extents[extent] += hasProduct && llvm::is_contained(sources, name);
    return extents;
  }

  /// The sizes in constants and attributes follow only if the graph does not run otherwise.
  Result withExtents(Resize resize) const override {
    if (!canRun())
      return nullptr;
    for (bool changesSizes : {false, true}) {
      OnnxGraph next = graph;
      TENCAST_CHECK(resizeEdges(next, resize, changesSizes));
      for (OnnxGraph::Node &node : next.nodes)
        node = resizeAttributes(*node, resize, changesSizes);
      TENCAST_TRY(bool runs, runsAsBefore(next));
      if (runs && countElements(next) < countElements(graph))
        return make(std::move(next));
    }
    return nullptr;
  }

  Result withPlainTensors(IndexRange chosen, Fill fill) const override {
    OnnxGraph next = graph;
    // Only a run can show that other indices are valid.
    Refilling refilling{.fill = fill, .sparesIndices = fill == Fill::Remaining && !canRun()};
    if (size_t first = sources.size(); chosen.end > first && fill != Fill::Computed)
      refillInnerTensors(next, {std::max(chosen.first, first) - first, chosen.end - first},
                         refilling);
    bool mayHoldSizes = refilling.hasChanged || fill == Fill::Remaining;
    for (auto [index, name] : llvm::enumerate(sources)) {
      Edge &edge = next.edges.at(name);
      if (!chosen.contains(index) || !edge.value ||
          (refilling.sparesIndices && isIndexType(edge.value->type)))
        continue;
      if (fill == Fill::Computed) {
        TENCAST_TRY(bool isComputed, computeWeight(next, name));
        refilling.hasChanged |= isComputed;
        continue;
      }
      TENCAST_TRY(std::optional<HostTensor> plain, makePlain(*edge.value, fill, index));
      if (plain)
        std::tie(edge.value, refilling.hasChanged) = std::pair(plain, true);
    }
    TENCAST_TRY(bool runs, refilling.hasChanged ? runsAsBefore(next) : false);
    return runs && (!mayHoldSizes || hasSameShapes(next)) ? make(std::move(next)) : nullptr;
  }

private:
  bool hasSameShapes(const OnnxGraph &next) const {
    return llvm::all_of(graph.edges, [&](const auto &edge) {
      const std::optional<HostTensor> &value = edge.second.value;
      return !value || value->shape == next.edges.at(edge.first).value->shape;
    });
  }

  static Ptr make(OnnxGraph graph) {
    graph.dropUnusedEdges();
    return graph.nodes.empty() || graph.outputs.empty()
               ? nullptr
               : std::make_shared<OnnxCase>(std::move(graph));
  }

  bool hasFreeDims() const {
    return llvm::any_of(sources, [&](const std::string &name) {
      const Edge &edge = graph.edges.at(name);
      return edge.value && llvm::any_of(edge.type.tensor_type().shape().dim(),
                                        [](const auto &dim) { return dim.has_dim_param(); });
    });
  }

  static void fixDims(OnnxGraph &graph) {
    for (auto &[name, edge] : graph.edges) {
      if (edge.value && edge.type.has_tensor_type())
        edge.type = Edge{edge.value}.getType();
      else if (edge.type.tensor_type().has_shape())
        for (auto &dim : *edge.type.mutable_tensor_type()->mutable_shape()->mutable_dim())
          if (graph.dims.contains(dim.dim_param()))
            dim.set_dim_value(graph.dims.at(dim.dim_param()));
    }
  }

  /// An edge of unknown type can be neither an input nor an output, so more nodes must stay.
  void keepUntypedEdgesInside(std::vector<bool> &isKept) const {
    llvm::StringMap<size_t> producers;
    llvm::StringMap<SmallVector<size_t>> consumers;
    for (auto [index, node] : llvm::enumerate(graph.nodes)) {
      for (const std::string &name : getReads(*node))
        consumers[name].push_back(index);
      for (const std::string &name : getResults(*node))
        producers[name] = index;
    }
    for (bool isGrowing = true; std::exchange(isGrowing, false);) {
      for (const auto &[name, producer] : producers) {
        const SmallVector<size_t> &readers = consumers[name];
        bool isRead = llvm::any_of(readers, [&](size_t reader) { return isKept[reader]; });
        if (graph.edges.at(name.str()).hasType() || readers.empty() || isRead == isKept[producer])
          continue;
        isKept[isRead ? producer : readers.front()] = isGrowing = true;
      }
    }
  }

  /// Whether running the graph can show that it is valid. Only a custom operator may be left out.
  bool canRun() const {
    auto hasValue = [&](const std::string &name) {
      return graph.edges.at(name).value || graph.edges.at(name).stored;
    };
    auto isMadeUp = [&](const std::string &name) { return graph.edges.at(name).isMadeUp; };
    return llvm::all_of(sources, hasValue) && llvm::all_of(graph.outputs, hasValue) &&
           llvm::none_of(graph.nodes, [&](const OnnxGraph::Node &node) {
             return isStandard(*node) && llvm::any_of(getResults(*node), isMadeUp);
           });
  }

  /// Computes the values again, and says whether all that could be computed still can, and has
  /// elements if it had. The importer takes more empty tensors than ONNX does.
  Expected<bool> runsAsBefore(OnnxGraph &next) const {
    TENCAST_CHECK(next.evaluate());
    std::map<std::string, int64_t> sizes;
    for (auto &[name, edge] : next.edges) {
      auto old = graph.edges.find(name);
      if (old != graph.edges.end() && old->second.value &&
          (!edge.value || edge.isMadeUp != old->second.isMadeUp ||
           (edge.value->getElementCount() == 0 && old->second.value->getElementCount() > 0)))
        return false;
      if (!edge.value)
        continue;
      // Axes of one name have one size.
      proto::TypeProto type = edge.getType();
      for (auto [dim, extent] : llvm::zip(type.tensor_type().shape().dim(), edge.value->shape))
        if (dim.has_dim_param() &&
            sizes.try_emplace(dim.dim_param(), extent).first->second != extent)
          return false;
    }
    return true;
  }

  Error resizeEdges(OnnxGraph &next, Resize resize, bool changesSizes) const {
    size_t position = 0;
    auto wrap = [&](int64_t index) { return index < resize.from ? index % resize.to : index; };
    for (auto &[name, edge] : next.edges) {
      bool isSource = llvm::is_contained(sources, name);
      if (!edge.value || (!isSource && !edge.isMadeUp))
        continue;
      if (holdsSizes(edge)) {
        if (changesSizes) {
          TENCAST_TRY(edge.value, mapIntegers(*edge.value, resize));
        }
        continue;
      }
      SmallVector<int64_t> shape(edge.value->shape);
      for (int64_t &extent : shape)
        if (!isSource || extent != resize.from || (resize.axes >> (position++ % 64) & 1) != 0)
          extent = resize(extent);
      TENCAST_TRY(edge.value, crop(*edge.value, shape));
      if (changesSizes && isIndexType(edge.value->type)) {
        TENCAST_TRY(edge.value, mapIntegers(*edge.value, wrap));
      }
    }
    return Error::success();
  }

  /// Puts a ConstantOfShape in the place of a large initializer.
  static Expected<bool> computeWeight(OnnxGraph &graph, const std::string &name) {
    Edge &edge = graph.edges.at(name);
    std::string shapeName = name + ".shape";
    if (!edge.isConstant || edge.value->getByteSize() < minComputedBytes ||
        graph.edges.contains(shapeName) || !hasConstantOfShape(*graph.shell, edge.value->type))
      return false;
    TENCAST_TRY(HostTensor shape,
                HostTensor::allocate(ElementType::Int64, std::ssize(edge.value->shape)));
    std::memcpy(shape.data.get(), edge.value->shape.data(), shape.getByteSize());
    TENCAST_TRY(HostTensor one, makeFilled(edge.value->type, 1, 1));
    graph.edges[shapeName] = {.value = shape, .isConstant = true};

    auto node = std::make_shared<proto::NodeProto>();
    node->set_op_type("ConstantOfShape");
    node->add_input(shapeName);
    node->add_output(name);
    proto::AttributeProto &attribute = *node->add_attribute();
    attribute.set_name("value");
    attribute.set_type(proto::AttributeProto::TENSOR);
    attribute.mutable_t()->set_data_type(onnx::getDataType(one.type));
    attribute.mutable_t()->add_dims(1);
    attribute.mutable_t()->set_raw_data(one.data.get(), one.getByteSize());
    graph.nodes.insert(graph.nodes.begin(), node);
    return true;
  }

  static bool hasConstantOfShape(const proto::ModelProto &model, ElementType type) {
    int64_t firstOpset = type == ElementType::BFloat16 || type > ElementType::Float64 ? 24 : 9;
    return llvm::any_of(model.opset_import(), [&](const proto::OperatorSetIdProto &opset) {
      return (opset.domain().empty() || opset.domain() == "ai.onnx") &&
             opset.version() >= firstOpset;
    });
  }

  OnnxGraph graph;
  std::vector<std::string> sources;
};

} // namespace

Case::Result readOnnxCase(const importer::Source &source, const ImportOptions &importOptions,
                          std::vector<NamedTensor> given) {
  TENCAST_TRY(OnnxGraph graph, OnnxGraph::read(source, importOptions, std::move(given)));
  return std::make_shared<OnnxCase>(std::move(graph));
}

} // namespace tencast::debug
