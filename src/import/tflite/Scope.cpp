// Hands each operator to its row of the tables, and checks what comes out.
#include "import/tflite/Scope.h"

#include "import/Blockers.h"
#include "import/tflite/Constants.h"
#include "import/tflite/Node.h"

namespace tencast::tflite {
namespace {

/// Calls are inlined, so a small file could otherwise fill the stack or the memory.
constexpr size_t maxCallDepth = 32;
constexpr int64_t maxLoweredOperators = 1 << 18;

Error makeUnsupportedError(const OperatorInfo &op) {
  if (!op.isCustom)
    return makeError("this operator is not supported");
  if (StringRef(op.type).starts_with("Flex"))
    return makeError("this is one of TensorFlow's own operators, which are not supported; convert "
                     "the model without SELECT_TF_OPS");
  return makeError("this custom operator is not supported");
}

bool mayChangeState(const Subgraph &subgraph, const OperatorInfo &op) {
  return op.outputs.empty() || op.type == "IF" || op.type == "WHILE" ||
         llvm::any_of(op.inputs, [&](int32_t input) {
           return input >= 0 && subgraph.tensors[input].raw->is_variable();
         });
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

} // namespace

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
    Tensors inputs;
    for (int32_t index : op.inputs) {
      TENCAST_TRY(inputs.emplace_back(), get(index));
    }
    for (int32_t index : op.outputs)
      TENCAST_CHECK(subgraph.tensors[index].check());
    if (row.outputs != Operator::anyCount && row.outputs != std::ssize(op.outputs))
      return makeError("it has {0} outputs, but must have {1}", op.outputs.size(), row.outputs);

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
  if (subgraph < 0 || subgraph >= std::ssize(model.subgraphs))
    return makeError("it names subgraph {0}, which does not exist", subgraph);
  return run(model.subgraphs[subgraph], arguments, model.subgraphs[subgraph].outputs);
}

} // namespace tencast::tflite
