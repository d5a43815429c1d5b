// Branches, calls and variables. The variables' values pass through a branch as further results.
#include "import/Branches.h"
#include "import/tflite/While.h"

namespace tencast::tflite {
namespace {

Expected<Tensor> lowerIf(Node &node) {
  const auto &options = node.getOptions<schema::IfOptions>();
  TENCAST_TRY(Tensor condition, node.getScalar(0, "the condition"));
  Scope &scope = node.scope;
  Tensors before = scope.getLiveValues();
  auto run = [&](int64_t subgraph) -> Expected<Tensors> {
    llvm::scope_exit restore([&] { scope.setLiveValues(before); });
    TENCAST_TRY(Tensors results, scope.call(subgraph, node.getInputs().drop_front()));
    llvm::append_range(results, scope.getLiveValues());
    return results;
  };
  TENCAST_TRY(Tensors results,
              branch(
                  node, condition, [&] { return run(options.then_subgraph_index()); },
                  [&] { return run(options.else_subgraph_index()); }));
  scope.setLiveValues(ArrayRef(results).take_back(before.size()));
  return node.setOutputs(ArrayRef(results).drop_back(before.size()));
}

Expected<Tensor> lowerComposite(Node &node) {
  int64_t subgraph =
      node.getOptions<schema::StableHLOCompositeOptions>().decomposition_subgraph_index();
  TENCAST_TRY(Tensors results, node.scope.call(subgraph, node.getInputs()));
  return node.setOutputs(results);
}

Expected<Tensor> lowerHandle(Node &node) {
  std::optional<size_t> index = node.scope.variables.getIndex(node.op);
  if (!index)
    return makeError("its subgraph is called in a way that is not supported");
  return node.fill({}, ElementType::Int32, double(*index));
}

Expected<size_t> findVariable(Node &node) {
  std::optional<Expr> handle = node.getKnownValues().find(node.getInput(0), 0);
  std::optional<int64_t> index = handle ? handle->asConstant() : std::nullopt;
  if (!node.getInputInfo(0).isHandle() || !index || *index < 0 ||
      *index >= std::ssize(node.scope.values))
    return makeError("which variable it means must be known while compiling");
  return size_t(*index);
}

Expected<Tensor> lowerRead(Node &node) {
  TENCAST_TRY(size_t index, findVariable(node));
  if (!node.scope.values[index])
    return makeError("variable '{0}' has no value yet", node.scope.variables.list[index].name);
  return node.scope.values[index];
}

Expected<Tensor> lowerAssign(Node &node) {
  TENCAST_TRY(size_t index, findVariable(node));
  TENCAST_CHECK(node.scope.assign(node, index, node.getInput(1)));
  return Tensor();
}

/// `Variables::load` has run its subgraph.
Expected<Tensor> lowerCallOnce(Node &node) {
  const auto *options = node.op.raw->builtin_options_as_CallOnceOptions();
  if (!options)
    return makeError("it names no subgraph");
  TENCAST_CHECK(node.scope.findSubgraph(options->init_subgraph_index()).takeError());
  return Tensor();
}

} // namespace

Operators getControlOperators() {
  return {
      {"ASSIGN_VARIABLE", "xa", lowerAssign, 0},
      {"CALL_ONCE", "", lowerCallOnce, 0},
      {"IF", "b|a*", lowerIf, Operator::anyCount},
      {"READ_VARIABLE", "x", lowerRead},
      {"STABLEHLO_COMPOSITE", "|a*", lowerComposite, Operator::anyCount},
      {"VAR_HANDLE", "", lowerHandle},
      {"WHILE", "|a*", lowerWhile, Operator::anyCount},
  };
}

} // namespace tencast::tflite
