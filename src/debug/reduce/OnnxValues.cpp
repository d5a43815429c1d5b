// Finds the values on a graph's edges. Each node runs as a model of its own, so that one which we
// cannot import, or which crashes the importer, costs only its own values.
#include "debug/Child.h"
#include "debug/reduce/Case.h"
#include "debug/reduce/OnnxGraph.h"
#include "driver/CompilerContext.h"
#include "driver/Dump.h"
#include "interpreter/Interpreter.h"
#include "support/Samples.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::debug {
namespace {

/// A node runs together with those that give it sequences, up to this many.
constexpr size_t maxGroupSize = 64;

/// Imports some nodes. The edges that they read are constants, unless `keepsInputs`.
Expected<driver::Module> importNodes(driver::CompilerContext &context, const OnnxGraph &part,
                                     bool keepsInputs) {
  proto::ModelProto model = *part.shell;
  proto::GraphProto &graph = *model.mutable_graph();
  ImportOptions importOptions;
  for (const std::string &name : part.getSources()) {
    const Edge &edge = part.edges.at(name);
    if (edge.stored) {
      graph.MergeFrom(*edge.stored);
      continue;
    }
    proto::ValueInfoProto &input = *graph.add_input();
    input.set_name(name);
    bool isFixed = edge.value && (edge.isConstant || !keepsInputs);
    *input.mutable_type() = isFixed ? Edge{edge.value}.getType() : edge.getType();
    if (isFixed)
      importOptions.constants[name] = *edge.value;
  }
  for (const OnnxGraph::Node &node : part.nodes)
    *graph.add_node() = *node;
  for (const std::string &name : part.outputs)
    graph.add_output()->set_name(name);
  return onnx::importPlainModel(
      context, {llvm::MemoryBuffer::getMemBufferCopy(model.SerializeAsString())}, importOptions);
}

/// Works on its own copy of the graph, in a child.
class Evaluator {
public:
  explicit Evaluator(OnnxGraph &graph) : graph(graph) {
    for (auto [index, node] : llvm::enumerate(graph.nodes))
      for (const std::string &name : getResults(*node))
        producers[name] = index;
  }

  /// The text has a letter for each result of the nodes: computed, made up, or neither.
  Expected<ChildOutput> run(IndexRange nodes, bool mayImport) {
    ChildOutput output;
    for (size_t index = nodes.first; index < nodes.end; ++index) {
      const proto::NodeProto &node = *graph.nodes[index];
      std::optional<Tensors> values =
          mayImport ? llvm::expectedToOptional(compute(index)) : std::nullopt;
      for (auto [position, name] : llvm::enumerate(getResults(node))) {
        Edge &edge = graph.edges.at(name);
        if (values) {
          edge.value = (*values)[position];
        } else {
          TENCAST_TRY(edge.value, makeUp(node, edge, index));
        }
        output.text += values ? 'c' : edge.value ? 'm' : '-';
        if (edge.value)
          output.tensors.push_back(*edge.value);
      }
    }
    return output;
  }

private:
  using Tensors = std::vector<HostTensor>;

  Expected<Tensors> compute(size_t index) {
    OnnxGraph part{graph.shell};
    std::set<size_t> group;
    for (std::vector pending{index}; !pending.empty() && group.size() <= maxGroupSize;) {
      size_t next = pending.back();
      pending.pop_back();
      if (!group.insert(next).second)
        continue;
      for (const std::string &name : getReads(*graph.nodes[next])) {
        const Edge &edge = part.edges[name] = graph.edges.at(name);
        if (!edge.value && !edge.stored && !producers.contains(name))
          return makeError("an input has no value");
        if (!edge.value && !edge.stored)
          pending.push_back(producers.at(name));
      }
    }
    if (group.size() > maxGroupSize)
      return makeError("too many nodes have no value");
    for (size_t member : group)
      part.nodes.push_back(graph.nodes[member]);
    part.outputs = getResults(*graph.nodes[index]);
    TENCAST_TRY(driver::Module module, importNodes(context, part, /*keepsInputs=*/false));
    return interpreter::run(module->lookupSymbol<mlir::func::FuncOp>("main"), {});
  }

  /// Nothing can tell the type that a custom operator gives. Most keep that of their first input.
  Expected<std::optional<HostTensor>> makeUp(const proto::NodeProto &node, const Edge &edge,
                                             uint32_t seed) const {
    if (edge.isMadeUp)
      return edge.value;
    if (edge.type.value_case() != edge.type.VALUE_NOT_SET)
      return makeUpValue(edge.type, graph.dims, seed);
    std::vector<std::string> reads = getReads(node);
    if (isStandard(node) || reads.empty() || !graph.edges.at(reads.front()).value)
      return std::nullopt;
    const HostTensor &first = *graph.edges.at(reads.front()).value;
    return makeSample(first.type, first.shape, seed);
  }

  OnnxGraph &graph;
  llvm::StringMap<size_t> producers;
  driver::CompilerContext context;
};

/// Whether a node's results are the same in every run with inputs of these shapes.
bool isConstant(const OnnxGraph &graph, const proto::NodeProto &node) {
  StringRef type = node.op_type();
  if (type == "Shape" || type == "Size")
    return true;
  return !type.starts_with("Random") && type != "Bernoulli" && type != "Multinomial" &&
         llvm::all_of(getReads(node),
                      [&](const std::string &name) { return graph.edges.at(name).isConstant; });
}

/// If the child dies, each half of the nodes gets one of its own.
Error evaluateRange(OnnxGraph &graph, IndexRange nodes, bool mayImport) {
  TENCAST_TRY(ChildResult child, runInChild([&] { return Evaluator(graph).run(nodes, mayImport); },
                                            evaluationSeconds));
  if (child.kind != ChildResult::Success) {
    size_t middle = (nodes.first + nodes.end) / 2;
    if (!mayImport)
      return makeError("cannot make up values: {0}", child.output.text);
    if (middle == nodes.first)
      return evaluateRange(graph, nodes, /*mayImport=*/false);
    TENCAST_CHECK(evaluateRange(graph, {nodes.first, middle}, mayImport));
    return evaluateRange(graph, {middle, nodes.end}, mayImport);
  }
  auto letter = child.output.text.begin();
  auto tensor = child.output.tensors.begin();
  for (size_t index = nodes.first; index < nodes.end; ++index) {
    const proto::NodeProto &node = *graph.nodes[index];
    for (const std::string &name : getResults(node)) {
      Edge &edge = graph.edges.at(name);
      edge.value = *letter == '-' ? std::nullopt : std::optional(*tensor++);
      edge.isMadeUp = *letter == 'm';
      // An initializer would have to pack the narrowest types.
      edge.isConstant =
          *letter++ == 'c' && getInfo(edge.value->type).bits >= 8 && isConstant(graph, node);
    }
  }
  return Error::success();
}

} // namespace

Error OnnxGraph::evaluate() { return evaluateRange(*this, {0, nodes.size()}, /*mayImport=*/true); }

Error OnnxGraph::findFreeDims() {
  OnnxGraph all = *this;
  all.outputs.clear();
  for (const Node &node : nodes)
    for (const std::string &name : getResults(*node))
      if (edges.at(name).value)
        all.outputs.push_back(name);
  auto listNames = [&]() -> Expected<ChildOutput> {
    driver::CompilerContext context;
    TENCAST_TRY(driver::Module module, importNodes(context, all, /*keepsInputs=*/true));
    ChildOutput output;
    for (const Placeholder &port : driver::getSignature(*module).outputs)
      for (const Expr &extent : port.shape)
        output.text += (extent.asAtom() ? extent.asAtom()->name : "") + '\0';
    return output;
  };
  TENCAST_TRY(ChildResult child, runInChild(listNames, evaluationSeconds));

  StringRef found = child.kind == ChildResult::Success ? StringRef(child.output.text) : "";
  for (const std::string &name : all.outputs) {
    Edge &edge = edges.at(name);
    proto::TypeProto type = edge.getType();
    bool isFree = false;
    for (auto [dim, extent] : llvm::zip_equal(
             *type.mutable_tensor_type()->mutable_shape()->mutable_dim(), edge.value->shape)) {
      std::string symbol = found.empty() ? dim.dim_param() : found.split('\0').first.str();
      found = found.split('\0').second;
      bool isKnown = dims.contains(symbol) && dims.at(symbol) == extent;
      isKnown ? dim.set_dim_param(symbol) : dim.set_dim_value(extent);
      isFree |= isKnown;
    }
    if (isFree || edge.type.has_tensor_type())
      edge.type = type;
  }
  return Error::success();
}

} // namespace tencast::debug
