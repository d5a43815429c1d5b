// Hands each operator to its row of the tables, and checks what comes out.
#include "import/tflite/Scope.h"

#include "import/Blockers.h"
#include "import/tflite/Constants.h"
#include "import/tflite/Node.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::tflite {
namespace {

/// Calls are inlined, so a small file could otherwise fill the memory.
constexpr int64_t maxLoweredOperators = 1 << 18;

Error makeUnsupportedError(const OperatorInfo &op) {
  if (!op.isCustom)
    return makeError("this operator is not supported");
  if (StringRef(op.type).starts_with("Flex"))
    return makeError("this is one of TensorFlow's own operators, which are not supported; convert "
                     "the model without SELECT_TF_OPS");
  return makeError("this custom operator is not supported");
}

SmallVector<const OperatorInfo *> findNeeded(const Subgraph &subgraph, ArrayRef<int32_t> wanted) {
  llvm::DenseSet<int32_t> read(wanted.begin(), wanted.end());
  SmallVector<const OperatorInfo *> needed;
  for (const OperatorInfo &op : llvm::reverse(subgraph.operators)) {
    if (mayChangeState(subgraph, op) ||
        llvm::any_of(op.outputs, [&](int32_t output) { return read.contains(output); })) {
      needed.push_back(&op);
      read.insert_range(op.inputs);
    }
  }
  std::ranges::reverse(needed);
  return needed;
}

Error checkDeclaredType(const TensorInfo &declared, const Tensor &actual) {
  if (declared.type == actual.type)
    return Error::success();
  return makeError("tensor '{0}' is declared with the type {1}, but would have {2}", declared.name,
                   getInfo(declared.type).name, getInfo(actual.type).name);
}

/// Arithmetic would take the bits of a complex number for an integer.
Error checkComplexTensors(const Subgraph &subgraph, const OperatorInfo &op) {
  auto isComplex = [&](int32_t index) { return index >= 0 && subgraph.tensors[index].isComplex(); };
  constexpr StringRef takers =
      "BROADCAST_TO COMPLEX_ABS CONCATENATION EXPAND_DIMS GATHER IF IMAG PACK PAD REAL RESHAPE "
      "REVERSE_V2 RFFT2D SHAPE SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK "
      "WHILE";
  if ((llvm::any_of(op.inputs, isComplex) || llvm::any_of(op.outputs, isComplex)) &&
      !llvm::is_contained(llvm::split(takers, ' '), op.type))
    return makeError("it is not supported on complex numbers");
  return Error::success();
}

} // namespace

bool mayChangeState(const Subgraph &subgraph, const OperatorInfo &op) {
  return op.outputs.empty() || op.type == "IF" || op.type == "WHILE" ||
         op.type == "STABLEHLO_COMPOSITE" || llvm::any_of(op.inputs, [&](int32_t input) {
           return input >= 0 && subgraph.tensors[input].raw->is_variable();
         });
}

/// The tensors of one call of a subgraph.
class Scope::Frame {
public:
  Frame(Scope &scope, const Subgraph &subgraph)
      : scope(scope), context(scope.context), subgraph(subgraph), values(subgraph.tensors.size()) {}

  Error bind(int32_t index, const Tensor &tensor) {
    TENCAST_CHECK(checkDeclaredType(subgraph.tensors[index], tensor));
    values[index] = tensor;
    return Error::success();
  }

  /// A constant is loaded when it is first needed.
  Expected<Tensor> get(int32_t index) {
    if (index < 0 || values[index])
      return index < 0 ? Tensor() : values[index];
    const TensorInfo &tensor = subgraph.tensors[index];
    TENCAST_CHECK(tensor.check());
    if (std::optional<size_t> variable = scope.variables.getIndex(tensor);
        variable && scope.values[*variable])
      return scope.values[*variable];
    // An empty constant has no buffer.
    if (!tensor.isConstant() && !llvm::is_contained(tensor.shape, 0))
      return makeError("tensor '{0}' has no data, and no earlier operator gives it", tensor.name);
    context.builder.setLoc(mlir::NameLoc::get(context.builder.getStringAttr(tensor.name)));
    if (!tensor.isConstant())
      return TensorBuilder(context, "constant", tensor.name)
          .fill(Exprs(tensor.shape.begin(), tensor.shape.end()), tensor.type, 0);
    TENCAST_TRY(values[index], loadConstant(context, scope.model, subgraph, tensor));
    return values[index];
  }

  Error lower(const OperatorInfo &op, const Operator &row) {
    if (++scope.loweredCount > maxLoweredOperators)
      return makeError("the model is past the limit of {0} operators", maxLoweredOperators);
    TENCAST_CHECK(checkComplexTensors(subgraph, op));
    Tensors inputs;
    for (int32_t index : op.inputs) {
      TENCAST_TRY(inputs.emplace_back(), get(index));
    }
    for (int32_t index : op.outputs)
      TENCAST_CHECK(subgraph.tensors[index].check());
    if (row.outputs != Operator::anyCount && row.outputs != std::ssize(op.outputs))
      return makeError("it has {0} outputs, but must have {1}", op.outputs.size(), row.outputs);

    // With float16 weights, the converter dequantises an LSTM's first state, which LiteRT does
    // once.
    if (op.type == "DEQUANTIZE" && scope.variables.getIndex(subgraph.tensors[op.outputs[0]]) &&
        inputs.size() == 1 && inputs[0] && subgraph.tensors[op.inputs[0]].isConstant()) {
      if (!isFloat(inputs[0].type) || !subgraph.tensors[op.inputs[0]].data.ltrim('\0').empty())
        return makeError("a variable tensor must start as zeros");
      return Error::success();
    }

    context.builder.setLoc(mlir::NameLoc::get(context.builder.getStringAttr(op.name)));
    Node node(scope, subgraph, op, inputs);
    TENCAST_CHECK(node.checkInputs(row.inputs));
    TENCAST_TRY(Tensor first, row.lower(node));
    if (first)
      node.setOutput(0, first);
    for (auto [index, output] : llvm::zip_equal(op.outputs, node.getOutputs())) {
      if (!output)
        return makeError("it has more outputs than it gives");
      TENCAST_CHECK(node.checkSize(output, inputs));
      TENCAST_CHECK(bind(index, context.known.fold(context.builder, output)));
    }
    return Error::success();
  }

private:
  Scope &scope;
  Context &context;
  const Subgraph &subgraph;
  std::vector<Tensor> values;
};

Expected<Tensors> Scope::run(const Subgraph &subgraph, ArrayRef<Tensor> arguments,
                             ArrayRef<int32_t> wanted) {
  if (llvm::is_contained(callers, &subgraph) || callers.size() == maxCallDepth)
    return makeError("subgraph '{0}' calls itself, or is nested too deeply", subgraph.name);
  if (arguments.size() != subgraph.inputs.size())
    return makeError("subgraph '{0}' takes {1} inputs, but is given {2}", subgraph.name,
                     subgraph.inputs.size(), arguments.size());
  callers.push_back(&subgraph);
  llvm::scope_exit leave([this, location = context.builder.getLoc()] {
    callers.pop_back();
    context.builder.setLoc(location);
  });

  Frame frame(*this, subgraph);
  for (auto [index, argument] : llvm::zip_equal(subgraph.inputs, arguments)) {
    TENCAST_CHECK(subgraph.tensors[index].check());
    TENCAST_CHECK(frame.bind(index, argument));
  }
  Blockers blockers;
  llvm::DenseSet<int32_t> blocked;
  for (const OperatorInfo *op : findNeeded(subgraph, wanted)) {
    const Operator *row = findOperator(*op);
    if (!row || llvm::none_of(op->inputs, [&](int32_t input) { return blocked.contains(input); })) {
      Error error = row ? frame.lower(*op, *row) : makeUnsupportedError(*op);
      if (!error)
        continue;
      blockers.add(op->type, std::move(error), op->name);
    }
    blocked.insert_range(op->outputs);
  }
  if (!blockers.isEmpty())
    return llvm::make_error<Blocked>(std::move(blockers));

  Tensors results;
  for (int32_t index : wanted) {
    TENCAST_TRY(results.emplace_back(), frame.get(index));
  }
  return results;
}

Expected<Tensors> Scope::call(int64_t subgraph, ArrayRef<Tensor> arguments) {
  TENCAST_TRY(const Subgraph *callee, findSubgraph(subgraph));
  return run(*callee, arguments, callee->outputs);
}

Expected<const Subgraph *> Scope::findSubgraph(int64_t index) const {
  if (index < 0 || index >= std::ssize(model.subgraphs))
    return makeError("it names subgraph {0}, which does not exist", index);
  return &model.subgraphs[index];
}

Error Scope::assign(TensorBuilder &emitter, size_t variable, const Tensor &value) {
  std::string subject = "variable '" + variables.list[variable].name + "'";
  if (isInitializing ? callers.size() > 1 : !variables.list[variable].isAssigned)
    return makeError("{0} is assigned in a way that is not supported", subject);
  Tensor &current = values[variable];
  if (isInitializing) {
    current = value;
    return Error::success();
  }
  if (value.type != current.type)
    return makeError("{0} is {1}, and cannot become {2}", subject, getInfo(current.type).name,
                     getInfo(value.type).name);
  return emitter.conform(value, current.getShape(), "the new value of " + subject)
      .moveInto(current);
}

Tensors Scope::getLiveValues() const {
  Tensors live;
  for (auto [variable, value] : llvm::zip_equal(variables.list, values))
    if (variable.isAssigned && !isInitializing)
      live.push_back(value);
  return live;
}

void Scope::setLiveValues(ArrayRef<Tensor> live) {
  for (auto [variable, value] : llvm::zip_equal(variables.list, values))
    if (variable.isAssigned && !isInitializing)
      value = live.consume_front();
}

} // namespace tencast::tflite
