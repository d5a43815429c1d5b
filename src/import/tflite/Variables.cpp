// Follows handles through the subgraphs, and ties the variables to the function's ports.
#include "import/tflite/Variables.h"

#include "expr/Variables.h"
#include "import/tflite/Scope.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::tflite {
namespace {

std::string getResourceKey(const OperatorInfo &handle) {
  const auto *options = handle.raw->builtin_options_as_VarHandleOptions();
  std::string container = options ? readName(options->container()) : "";
  std::string name = options ? readName(options->shared_name()) : "";
  return container.empty() ? name : container + "/" + name;
}

bool isState(const Variable &variable) { return variable.isUsed && variable.isEverAssigned; }

Placeholder getValuePort(const Variable &variable) {
  const TensorInfo &tensor = *variable.tensor;
  return {variablePrefix.str() + variable.name, tensor.type,
          Exprs(tensor.shape.begin(), tensor.shape.end())};
}

Placeholder getFlagPort(const Variable &variable) {
  return {variablePrefix.str() + variable.name + "::is_set", ElementType::Bool};
}

/// LiteRT fills a variable tensor of int8 with its zero point, and any other with zeros.
int64_t getInitialCode(const TensorInfo &tensor) {
  bool hasZeroPoint = tensor.raw->is_variable() && tensor.type == ElementType::Int8 &&
                      !tensor.quantization.zeroPoints.empty();
  return hasZeroPoint ? tensor.quantization.zeroPoints.front() : 0;
}

std::optional<int64_t> findMask(const TensorInfo &initial) {
  if (initial.data.empty() || initial.raw->sparsity() || !llvm::all_equal(initial.data))
    return std::nullopt;
  if (initial.raw->type() == schema::TensorType::INT8)
    return int8_t(initial.data[0]);
  if (initial.raw->type() == schema::TensorType::UINT8 || initial.data[0] == 0)
    return uint8_t(initial.data[0]);
  return std::nullopt;
}

/// Converts between a variable's value and what is stored, either way.
Tensor applyMask(TensorBuilder &emitter, const Variable &variable, const Tensor &x) {
  auto mask = double(variable.mask.value_or(0));
  return mask == 0 ? x : emitter.unary(x, [&](Scalar byte) { return byte ^ mask; });
}

} // namespace

class Variables::Finder {
public:
  enum Phase : uint8_t { Initializer, OwnSignature, OtherSignature };
  /// For each tensor that is a handle, its variable.
  using Handles = std::map<int32_t, size_t>;

  Finder(const Model &model, Variables &variables) : model(model), variables(variables) {}

  void visit(const Subgraph &subgraph, Handles handles, Phase phase, size_t depth = 0) {
    if (depth > Scope::maxCallDepth || visited.size() > maxVisits ||
        !visited.emplace(&subgraph, handles, phase).second)
      return;
    for (const OperatorInfo &op : subgraph.operators) {
      auto handle = op.inputs.empty() ? handles.end() : handles.find(op.inputs[0]);
      if (op.type == "VAR_HANDLE" && !op.outputs.empty())
        handles[op.outputs[0]] = add(variables.resources, getResourceKey(op), getResourceKey(op));
      else if (op.type == "READ_VARIABLE" && handle != handles.end() && !op.outputs.empty())
        use(handle->second, subgraph.tensors[op.outputs[0]], phase, /*assigns=*/false);
      else if (op.type == "ASSIGN_VARIABLE" && handle != handles.end() && op.inputs.size() > 1 &&
               op.inputs[1] >= 0)
        use(handle->second, subgraph.tensors[op.inputs[1]], phase, /*assigns=*/true);
      else
        visitCallees(op, handles, phase, depth + 1);
      for (int32_t input : op.inputs)
        if (input >= 0 && subgraph.tensors[input].raw->is_variable() &&
            !llvm::is_contained(subgraph.inputs, input))
          useTensor(subgraph.tensors[input], phase);
    }
  }

private:
  /// Each is of one subgraph with other handles. Only a damaged file comes near.
  static constexpr size_t maxVisits = 1 << 16;

  const Subgraph *findSubgraph(int64_t index) const {
    return index >= 0 && index < std::ssize(model.subgraphs) ? &model.subgraphs[index] : nullptr;
  }

  void visitCallees(const OperatorInfo &op, Handles &handles, Phase phase, size_t depth) {
    auto call = [&](int64_t index, size_t skipped) {
      const Subgraph *callee = findSubgraph(index);
      if (!callee)
        return;
      Handles passed;
      for (auto [argument, parameter] : llvm::zip(
               ArrayRef(op.inputs).drop_front(std::min(skipped, op.inputs.size())), callee->inputs))
        if (auto handle = handles.find(argument); handle != handles.end())
          passed[parameter] = handle->second;
      visit(*callee, passed, phase, depth);
      for (auto [result, output] : llvm::zip(callee->outputs, op.outputs))
        if (auto handle = passed.find(result); handle != passed.end())
          handles[output] = handle->second;
    };
    if (const auto *once = op.raw->builtin_options_as_CallOnceOptions()) {
      const Subgraph *start = findSubgraph(once->init_subgraph_index());
      if (start && !llvm::is_contained(variables.initializers, start)) {
        variables.initializers.push_back(start);
        visit(*start, {}, Initializer, depth);
      }
    } else if (const auto *choice = op.raw->builtin_options_as_IfOptions()) {
      call(choice->then_subgraph_index(), 1);
      call(choice->else_subgraph_index(), 1);
    } else if (const auto *loop = op.raw->builtin_options_as_WhileOptions()) {
      call(loop->cond_subgraph_index(), 0);
      call(loop->body_subgraph_index(), 0);
    } else if (const auto *composite = op.raw->builtin_options_2_as_StableHLOCompositeOptions()) {
      call(composite->decomposition_subgraph_index(), 0);
    }
  }

  template <typename Map, typename Key>
  size_t add(Map &indices, const Key &key, const std::string &name) {
    auto [found, isNew] = indices.try_emplace(key, variables.list.size());
    if (isNew)
      variables.list.push_back(
          {names.insert(name).second ? name : name + "#" + std::to_string(found->second)});
    return found->second;
  }

  void use(size_t index, const TensorInfo &tensor, Phase phase, bool assigns) {
    Variable &variable = variables.list[index];
    if (!variable.tensor || (phase == Initializer && assigns))
      variable.tensor = &tensor;
    if (phase == Initializer && assigns)
      variable.mask = findMask(tensor);
    variable.isEverAssigned |= assigns && phase != Initializer;
    variable.isUsed |= phase == OwnSignature;
    variable.isAssigned |= assigns && phase == OwnSignature;
  }

  void useTensor(const TensorInfo &tensor, Phase phase) {
    size_t index = add(variables.tensors, &tensor, tensor.name);
    use(index, tensor, phase, /*assigns=*/true);
    variables.list[index].mask = getInitialCode(tensor);
  }

  const Model &model;
  Variables &variables;
  std::set<std::tuple<const Subgraph *, Handles, Phase>> visited;
  llvm::StringSet<> names;
};

Expected<Variables> Variables::find(const Model &model, const Subgraph &entry) {
  Variables variables;
  Finder finder(model, variables);
  // In one order for all signatures, so that they agree on the names.
  for (const Entry &any : model.entries) {
    const Subgraph &subgraph = model.subgraphs[any.subgraph];
    finder.visit(subgraph, {}, &subgraph == &entry ? Finder::OwnSignature : Finder::OtherSignature);
  }
  for (const Variable &variable : variables.list)
    if (variable.isUsed)
      TENCAST_CHECK(variable.tensor->check());
  return variables;
}

std::optional<size_t> Variables::getIndex(const OperatorInfo &handle) const {
  auto found = resources.find(getResourceKey(handle));
  return found == resources.end() ? std::nullopt : std::optional(found->second);
}

std::optional<size_t> Variables::getIndex(const TensorInfo &tensor) const {
  auto found = tensors.find(&tensor);
  return found == tensors.end() ? std::nullopt : std::optional(found->second);
}

void Variables::declare(Signature &signature) const {
  for (const Variable &variable : llvm::make_filter_range(list, isState)) {
    std::vector ports{getValuePort(variable)};
    if (!variable.mask)
      ports.push_back(getFlagPort(variable));
    llvm::append_range(signature.inputs, ports);
    if (variable.isAssigned)
      llvm::append_range(signature.outputs, ports);
  }
}

Error Variables::load(Scope &scope, const Function &function) const {
  scope.values.assign(list.size(), {});
  scope.isInitializing = true;
  for (const Subgraph *initializer : initializers)
    TENCAST_CHECK(scope.run(*initializer, {}, {}).takeError());
  scope.isInitializing = false;

  for (auto [variable, value] : llvm::zip_equal(list, scope.values)) {
    if (!variable.isUsed)
      continue;
    scope.context.builder.setLoc(
        mlir::NameLoc::get(scope.context.builder.getStringAttr(variable.name)));
    TensorBuilder emitter(scope.context, "variable", variable.name);
    Placeholder port = getValuePort(variable);
    if (!value)
      value = emitter.fill(port.shape, port.type, double(getInitialCode(*variable.tensor)));
    if (!isState(variable))
      continue;
    if (value.type != port.type)
      return makeError("variable '{0}' is initialised with two types", variable.name);
    TENCAST_TRY(Tensor initial,
                emitter.conform(value, port.shape, "variable '" + variable.name + "'"));
    value = applyMask(emitter, variable, function.inputs.at(port.name));
    if (!variable.mask)
      value = emitter.map(port.shape, [&](Point &at) {
        Scalar isSet = at.read(function.inputs.at(getFlagPort(variable).name));
        Scalar stored = at.read(function.inputs.at(port.name));
        return select(isSet, stored, at.read(initial));
      });
  }
  return Error::success();
}

void Variables::store(Scope &scope, Function &function) const {
  for (auto [variable, value] : llvm::zip_equal(list, scope.values)) {
    if (!variable.isAssigned)
      continue;
    TensorBuilder emitter(scope.context, "variable", variable.name);
    function.addOutput(getValuePort(variable).name, applyMask(emitter, variable, value));
    if (!variable.mask)
      function.addOutput(getFlagPort(variable).name, emitter.fill({}, ElementType::Bool, 1));
  }
}

} // namespace tencast::tflite
