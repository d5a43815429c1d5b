// Finds the roles of a loop's values in the operators of its two subgraphs. The variables follow
// the operands as further values, which count as unchanged until the body shows otherwise.
#include "import/tflite/While.h"

#include "import/WhileLoop.h"

namespace tencast::tflite {
namespace {

/// How far a search follows a subgraph's operators back. Each has few inputs.
constexpr int maxSearchDepth = 8;

const OperatorInfo *findProducer(const Subgraph &subgraph, int32_t tensor) {
  auto found = llvm::find_if(subgraph.operators, [&](const OperatorInfo &op) {
    return llvm::is_contained(op.outputs, tensor);
  });
  return found == subgraph.operators.end() ? nullptr : &*found;
}

/// The same, if it is of that type and has that many inputs.
const OperatorInfo *findProducer(const Subgraph &subgraph, int32_t tensor, StringRef type,
                                 size_t inputs) {
  const OperatorInfo *op = findProducer(subgraph, tensor);
  return op && op->type == type && op->inputs.size() == inputs &&
                 !llvm::is_contained(op->inputs, -1)
             ? op
             : nullptr;
}

int64_t countUses(const Subgraph &subgraph, int32_t tensor) {
  int64_t uses = llvm::count(subgraph.outputs, tensor);
  for (const OperatorInfo &op : subgraph.operators)
    uses += llvm::count(op.inputs, tensor);
  return uses;
}

Expected<Tensor> runLoopTest(Node &node, const Subgraph &test, ArrayRef<Tensor> values) {
  TENCAST_TRY(Tensors results, node.scope.run(test, values, test.outputs));
  if (results.size() != 1 || results[0].type != ElementType::Bool)
    return makeError("its condition must give one bool");
  TENCAST_CHECK(
      node.requireEqual(results[0].getElementCount(), 1, "its condition must give one bool"));
  return node.map({}, [&](Point &at) { return at.readOnly(results[0]); });
}

class While : WhileLoop {
public:
  /// `values` are the operands, and then the variables.
  While(Node &node, const Subgraph &test, const Subgraph &body, ArrayRef<Tensor> values)
      : WhileLoop(node, values), node(node), test(test), body(body),
        operandCount(body.inputs.size()), updates(operandCount) {}

  Expected<Tensors> lower(const Tensor &goesOn) {
    for (auto [index, role] : llvm::enumerate(roles))
      if (index >= operandCount || body.outputs[index] == body.inputs[index])
        role = Unchanged;
    TENCAST_CHECK(findCounters());
    for (size_t index = 0; count && index < operandCount; ++index)
      findStack(index);
    return build(goesOn, std::bind_front(&While::runBody, this),
                 [&](ArrayRef<Tensor>) { return condition; });
  }

private:
  bool isIncremented(size_t index) const {
    const OperatorInfo *sum = findProducer(body, body.outputs[index], "ADD", 2);
    const auto *options = sum ? sum->raw->builtin_options_as_AddOptions() : nullptr;
    if (!sum || !llvm::is_contained(sum->inputs, body.inputs[index]) ||
        node.getInput(index).getElementCount() != 1 ||
        (options && options->fused_activation_function() != schema::ActivationFunctionType::NONE))
      return false;
    return llvm::any_of(sum->inputs, [&](int32_t input) {
      const TensorInfo &step = body.tensors[input];
      return (step.type == ElementType::Int32 || step.type == ElementType::Int64) &&
             !step.quantization && std::ssize(step.shape) <= node.getInput(index).getRank() &&
             std::ssize(step.data) == getInfo(step.type).bytes && step.data.rtrim('\0') == "\1";
    });
  }

  bool isInvariant(int32_t tensor, int depth = 0) const {
    if (const auto *input = llvm::find(test.inputs, tensor); input != test.inputs.end())
      return roles[input - test.inputs.begin()] == Unchanged;
    const OperatorInfo *op = findProducer(test, tensor);
    return !op ||
           (depth < maxSearchDepth && op->inputs.size() <= 4 &&
            llvm::all_of(op->inputs, [&](int32_t input) { return isInvariant(input, depth + 1); }));
  }

  /// Whether a tensor of the test only says that some counters are below their ends. Lists them.
  bool findLimits(int32_t tensor, SmallVector<size_t> &counters, TensorIndices &ends,
                  int depth = 0) const {
    if (const OperatorInfo *both = findProducer(test, tensor, "LOGICAL_AND", 2))
      return depth < maxSearchDepth &&
             llvm::all_of(
                 both->inputs,
                 [&](int32_t input) { return findLimits(input, counters, ends, depth + 1); });
    const OperatorInfo *less = findProducer(test, tensor, "LESS", 2);
    if (!less)
      return false;
    counters.push_back(llvm::find(test.inputs, less->inputs[0]) - test.inputs.begin());
    ends.push_back(less->inputs[1]);
    return counters.back() < operandCount && isIncremented(counters.back()) &&
           isInvariant(ends.back());
  }

  Error findCounters() {
    SmallVector<size_t> counters;
    TensorIndices endTensors;
    if (llvm::any_of(test.operators,
                     [&](const OperatorInfo &op) {
                       return op.type == "READ_VARIABLE" || mayChangeState(test, op);
                     }) ||
        !findLimits(test.outputs[0], counters, endTensors))
      return Error::success();
    TENCAST_TRY(Tensors ends, node.scope.run(test, node.getInputs(), endTensors));
    SmallVector<Role> before = roles;
    for (auto [index, tensor] : llvm::zip_equal(counters, ends)) {
      std::optional<Expr> end = node.getKnownValues().find(tensor, 0);
      if (!end || !countUpTo(index, *end)) {
        roles = before;
        count.reset();
        return Error::success();
      }
    }
    for (size_t index = 0; index < operandCount; ++index)
      if (isIncremented(index))
        makeCounter(index);
    return Error::success();
  }

  /// TensorFlow writes a row of a `TensorArray` with DYNAMIC_UPDATE_SLICE, or by joining the rows
  /// before it, the new one, and the rows after.
  void findStack(size_t index) {
    int32_t stack = body.inputs[index];
    int32_t result = body.outputs[index];
    if (roles[index] != Carried || countUses(test, test.inputs[index]) != 0 ||
        countUses(body, result) != 1)
      return;
    const OperatorInfo *update = findProducer(body, result, "DYNAMIC_UPDATE_SLICE", 3);
    if (update && update->inputs[0] == stack && countUses(body, stack) == 1)
      updates[index] = {update->inputs[1], update->inputs[2]};
    if (const OperatorInfo *join = findProducer(body, result, "CONCATENATION", 3);
        join && countUses(body, stack) == 2) {
      auto findPart = [&](int32_t part) {
        const OperatorInfo *slice = findProducer(body, part, "SLICE", 3);
        return slice && slice->inputs[0] == stack && countUses(body, part) == 1 ? slice : nullptr;
      };
      const OperatorInfo *front = findPart(join->inputs[0]);
      const OperatorInfo *back = findPart(join->inputs[2]);
      // Parts with other scales would be converted.
      bool isCopy = llvm::all_of(join->inputs, [&](int32_t part) {
        return body.tensors[part].quantization == body.tensors[result].quantization;
      });
      if (front && back && isCopy)
        updates[index] = {join->inputs[1], join->inputs[0], front->inputs[1], back->inputs[1]};
    }
    if (!updates[index].empty())
      roles[index] = Stacked;
  }

  /// From the values of a stack's `updates`.
  std::optional<Expr> findPlace(ArrayRef<Tensor> parts) {
    KnownValues &known = node.getKnownValues();
    if (parts.size() == 2)
      return known.find(parts[1], 0);
    if (parts[1].getRank() == 0)
      return std::nullopt;
    Expr place = parts[1].getExtent(0);
    bool isInPlace = known.find(parts[2], 0) == Expr(0) && known.find(parts[3], 0) == place + 1;
    return isInPlace ? std::optional(place) : std::nullopt;
  }

  Expected<Pass> runBody(ArrayRef<Tensor> current) {
    Scope &scope = node.scope;
    TensorIndices wanted = body.outputs;
    for (size_t index = 0; index < operandCount; ++index)
      if (roles[index] == Stacked)
        llvm::append_range(wanted, updates[index]);
    scope.setLiveValues(current.drop_front(operandCount));
    TENCAST_TRY(Tensors results, scope.run(body, current.take_front(operandCount), wanted));

    Pass pass{Tensors(ArrayRef(results).take_front(operandCount))};
    ArrayRef<Tensor> parts = ArrayRef(results).drop_front(operandCount);
    for (size_t index = 0; index < operandCount; ++index) {
      if (roles[index] != Stacked)
        continue;
      bool keepsShape = results[index].getShape() == current[index].getShape();
      pass.rows.push_back({parts[0], keepsShape ? findPlace(parts.take_front(updates[index].size()))
                                                : std::nullopt});
      parts = parts.drop_front(updates[index].size());
    }
    // The test may assign variables too.
    if (!count) {
      TENCAST_TRY(condition, runLoopTest(node, test, pass.values));
    }
    llvm::append_range(pass.values, scope.getLiveValues());
    SmallVector<Role> assumed = roles;
    for (size_t index = operandCount; index < roles.size(); ++index)
      if (pass.values[index].value != current[index].value)
        roles[index] = Carried;
    if (roles != assumed)
      return makeError("the loop assigns a variable");
    return pass;
  }

  Node &node;
  const Subgraph &test;
  const Subgraph &body;
  size_t operandCount;
  /// For a stack: the new row and its position, or else the row, the rows before it, where those
  /// begin, and where the rows after it begin.
  SmallVector<TensorIndices> updates;
  Tensor condition; ///< After the last pass through the body.
};

} // namespace

Expected<Tensor> lowerWhile(Node &node) {
  const auto &options = node.getOptions<schema::WhileOptions>();
  Scope &scope = node.scope;
  TENCAST_TRY(const Subgraph *test, scope.findSubgraph(options.cond_subgraph_index()));
  TENCAST_TRY(const Subgraph *body, scope.findSubgraph(options.body_subgraph_index()));
  size_t count = node.getInputs().size();
  if (body->inputs.size() != count || body->outputs.size() != count)
    return makeError("its body must take and give its {0} operands", count);
  TENCAST_TRY(Tensor goesOn, runLoopTest(node, *test, node.getInputs()));
  Tensors values(node.getInputs());
  llvm::append_range(values, scope.getLiveValues());
  Expected<Tensors> results = While(node, *test, *body, values).lower(goesOn);
  // A body that fails leaves values of its own, which no longer exist.
  scope.setLiveValues(ArrayRef(results ? *results : values).drop_front(count));
  TENCAST_CHECK(results.takeError());
  return node.setOutputs(ArrayRef(*results).take_front(count));
}

} // namespace tencast::tflite
