// Loop, Scan and SequenceMap.
#include "import/onnx/Bags.h"
#include "import/onnx/ItemLoop.h"
#include "import/onnx/NodeOrder.h"

namespace tencast::onnx {
namespace {

Expected<Tensors> getTensors(ArrayRef<Item> items, StringRef what) {
  Tensors tensors;
  for (const Item &item : items) {
    if (!item.tensor)
      return makeError("{0} must be tensors", what);
    tensors.push_back(item.tensor);
  }
  return tensors;
}

Error checkCounts(const proto::GraphProto &body, size_t inputs, size_t outputs) {
  if (std::cmp_equal(body.input_size(), inputs) && std::cmp_equal(body.output_size(), outputs))
    return Error::success();
  return makeError("its body has {0} inputs and {1} outputs, but needs {2} and {3}",
                   body.input_size(), body.output_size(), inputs, outputs);
}

/// An operand of one element, as a scalar. Null stays null.
Expected<Tensor> getScalar(Node &node, const Tensor &tensor, ElementType type, StringRef what) {
  if (!tensor)
    return tensor;
  std::string problem = llvm::formatv("{0} must be one {1}", what, getInfo(type).name);
  if (tensor.type != type)
    return makeError("{0}", problem);
  TENCAST_CHECK(node.requireEqual(tensor.getElementCount(), 1, problem));
  return node.map({}, [&](Point &at) { return at.readOnly(tensor); });
}

/// Imports a body whose outputs from `firstSlice` on are stacked into the node's outputs from
/// `firstStack` on. A slice that nothing uses is not computed, and is empty.
Expected<Items> importBody(FlowNode &flow, const proto::GraphProto &body, ArrayRef<Item> arguments,
                           size_t firstSlice, size_t firstStack) {
  auto isUsed = [&](size_t i) {
    return i < firstSlice || flow.isUsed(i - firstSlice + firstStack);
  };
  TENCAST_TRY(Items results, flow.importOutputs(body, arguments, isUsed));
  for (auto [i, result] : llvm::enumerate(results))
    if (!isUsed(i))
      result.tensor = flow.node.fill(Expr(0), ElementType::Bool, 0);
  return results;
}

/// Whether `output` is `input` with one tensor appended, and nothing else reads either.
bool isAppendedOnly(const proto::GraphProto &body, const std::string &input,
                    const std::string &output) {
  int appends = 0;
  StringRef name = input;
  for (int step = 0; step <= body.node_size(); ++step) {
    auto readers =
        llvm::filter_to_vector(llvm::make_pointer_range(body.node()), [&](const auto *node) {
          return llvm::is_contained(getReadNames(*node), name);
        });
    size_t outputs =
        llvm::count_if(body.output(), [&](const auto &value) { return value.name() == name; });
    if (readers.size() + outputs != 1)
      return false;
    if (outputs == 1)
      return name == output && appends == 1;
    const proto::NodeProto &node = *readers[0];
    bool isAppend = node.op_type() == "SequenceInsert" && node.input_size() == 2;
    if (!node.domain().empty() || node.output_size() != 1 ||
        (!isAppend && node.op_type() != "Identity"))
      return false;
    appends += isAppend;
    name = node.output(0);
  }
  return false;
}

/// Exporters write "no limit" as the largest int64.
Expr getLimit(Node &node, const Tensor &tripCount) {
  if (!tripCount)
    return Expr::unboundedDim;
  if (std::optional<Expr> known = node.getKnownValues().find(tripCount, 0))
    return known->isConstant()
               ? std::clamp<int64_t>(known->getConstantTerm(), 0, Expr::unboundedDim)
               : maximum(*known, 0);
  return node.defineSize(
      node.unary(tripCount, [](Scalar count) { return clamp(count, 0, Expr::unboundedDim); }), "M");
}

/// Some exporters declare the counter and the condition as lists of one element.
Item asDeclared(Node &node, const proto::ValueInfoProto &declared, const Tensor &scalar) {
  bool isList = declared.type().tensor_type().shape().dim_size() == 1;
  return {node.reshape(scalar, Exprs(isList, 1))};
}

/// Imports the body once for each iteration, for a loop that has this `problem` as a loop.
Expected<Items> unrollLoop(Node &node, const std::string &problem, const Expr &limit,
                           ItemIteration current, ItemLoop::Body body) {
  // The code grows with each, and a session compiles again for each trip count.
  constexpr int64_t maxIterations = 256;
  Context &context = node.getContext();
  SmallVector<Tensors> stacks;
  for (int64_t counter = 0; limit != counter; ++counter) {
    std::optional<Expr> goesOn = node.getKnownValues().find(current.condition, 0);
    if (goesOn == Expr(0))
      break;
    if (goesOn != Expr(1) || !limit.isConstant())
      return context.askToFix(problem +
                                  "; to unroll the loop, its end must be known while compiling",
                              current.condition.value, limit);
    if (counter == maxIterations)
      return makeError("{0}; and a loop is unrolled only up to {1} times", problem, maxIterations);
    context.counters.push_back(counter);
    Expected<ItemIteration> next = body(counter, current.carried);
    context.counters.pop_back();
    TENCAST_TRY(current, std::move(next));
    stacks.resize(current.slices.size());
    for (auto [stack, slice] : llvm::zip_equal(stacks, current.slices))
      stack.push_back(node.reshape(slice, join({Expr(1), slice.getShape()})));
  }
  for (const Tensors &stack : stacks) {
    TENCAST_TRY(current.carried.emplace_back().tensor, node.concat(stack, 0));
  }
  return current.carried;
}

Expected<Items> lowerLoop(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(const proto::GraphProto *body, node.getGraph("body"));
  ArrayRef<Item> initial = flow.inputs.drop_front(std::min<size_t>(flow.inputs.size(), 2));
  // A node may leave out its last outputs.
  size_t outputs =
      std::max({initial.size() + 1, node.getOutputs().size() + 1, size_t(body->output_size())});
  TENCAST_CHECK(checkCounts(*body, initial.size() + 2, outputs));
  TENCAST_TRY(Tensor tripCount,
              getScalar(node, node.getInput(0), ElementType::Int64, "the trip count"));
  TENCAST_TRY(Tensor condition,
              getScalar(node, node.getInput(1), ElementType::Bool, "the condition"));
  Tensor yes = node.fill({}, ElementType::Bool, 1);
  Expr limit = getLimit(node, tripCount);
  if (initial.empty() && tripCount &&
      (!condition || node.getKnownValues().find(condition, 0) == Expr(1)))
    if (Tensor rows = lowerBagLoop(flow, *body, limit))
      return toItems(rows);

  ItemLoop loop(node, initial);
  for (int i = 0; i < std::ssize(initial); ++i)
    if (initial[i].sequence &&
        isAppendedOnly(*body, body->input(i + 2).name(), body->output(i + 1).name()))
      loop.setAppendedOnly(i);
  auto iterate = [&](const Expr &counter, ArrayRef<Item> current) -> Expected<ItemIteration> {
    Tensor count = node.map({}, [&](Point &at) { return at.index(counter); });
    Items arguments{asDeclared(node, body->input(0), count), asDeclared(node, body->input(1), yes)};
    llvm::append_range(arguments, current);
    TENCAST_TRY(Items results,
                importBody(flow, *body, arguments, initial.size() + 1, initial.size()));
    ItemIteration next{Items(ArrayRef(results).slice(1, initial.size()))};
    TENCAST_TRY(next.slices,
                getTensors(ArrayRef(results).drop_front(1 + initial.size()), "scan outputs"));
    TENCAST_TRY(next.condition,
                getScalar(node, results[0].tensor, ElementType::Bool, "the body's condition"));
    if (!next.condition)
      return makeError("the body's condition must be one bool");
    return next;
  };
  // With a trip count alone the specification ignores the body's condition, but exporters write a
  // `break` so, and ONNX Runtime heeds it.
  ItemIteration start{.carried = Items(initial), .condition = condition ? condition : yes};
  Expected<Items> results = loop.build(limit, start.condition, iterate);
  // A body that never runs need not make sense, as when it reads from an empty sequence.
  bool isSkipped = limit == 0 && llvm::none_of(llvm::seq(initial.size(), outputs), flow.isUsed);
  if (results || (!loop.lacksForm() && !isSkipped))
    return results;
  return unrollLoop(node, toString(results.takeError()), limit, start, iterate);
}

/// Scans along the first axis of each tensor.
class Scanner {
public:
  static Expected<Scanner> read(FlowNode &flow, size_t inputCount) {
    TENCAST_TRY(const proto::GraphProto *body, flow.node.getGraph("body"));
    TENCAST_TRY(int64_t scanned, flow.node.getCount("num_scan_inputs", 0));
    if (std::cmp_greater(scanned, inputCount))
      return makeError("it scans {0} of its {1} inputs", scanned, inputCount);
    size_t states = inputCount - scanned;
    TENCAST_CHECK(checkCounts(
        *body, inputCount,
        std::max({states, flow.node.getOutputs().size(), size_t(body->output_size())})));
    return Scanner{flow, *body, states};
  }

  /// One for each scanned input, or for each stack.
  Expected<Ints> getList(StringRef name, bool isForInputs) const {
    size_t count = (isForInputs ? body.input_size() : body.output_size()) - stateCount;
    Ints list = flow.node.getInts(name, Ints(count, 0));
    if (list.size() != count)
      return makeError("'{0}' has {1} elements, but needs {2}", name, list.size(), count);
    return list;
  }

  /// The final states, and then the stacks.
  Expected<Tensors> run(ArrayRef<Tensor> inputs, const Expr &length,
                        ArrayRef<int64_t> directions) const {
    auto iterate = [&](const Expr &counter, ArrayRef<Tensor> states) -> Expected<Iteration> {
      Items arguments = toItems(states);
      for (auto [input, isBackwards] : llvm::zip_equal(inputs.drop_front(stateCount), directions))
        arguments.push_back(
            {getRow(flow.node, input, isBackwards ? length - 1 - counter : counter)});
      TENCAST_TRY(Items items, importBody(flow, body, arguments, stateCount, stateCount));
      TENCAST_TRY(Tensors results, getTensors(items, "its body's outputs"));
      return Iteration{Tensors(ArrayRef(results).take_front(stateCount)),
                       Tensors(ArrayRef(results).drop_front(stateCount))};
    };
    return flow.node.loop(length, {}, inputs.take_front(stateCount), iterate);
  }

  static Tensor getRow(Node &node, const Tensor &tensor, const Expr &row) {
    return node.squeeze(node.sliceAxis(tensor, 0, row, 1), 0);
  }

  FlowNode &flow;
  const proto::GraphProto &body;
  size_t stateCount;
};

/// The extent that the tensors share on an axis.
Expected<Expr> getCommonExtent(Node &node, ArrayRef<Tensor> tensors, int64_t axis, StringRef what) {
  for (const Tensor &tensor : tensors) {
    TENCAST_CHECK(checkMinRank(tensor, axis + 1));
    TENCAST_CHECK(node.requireEqual(tensor.getExtent(axis), tensors[0].getExtent(axis),
                                    "its inputs differ in " + what));
  }
  return tensors[0].getExtent(axis);
}

/// In opset 8 every tensor has a batch axis first, and each sequence may have its own length.
Expected<Items> lowerBatchedScan(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(Tensors inputs,
              getTensors(flow.inputs.drop_front(!flow.inputs.empty()), "its inputs"));
  TENCAST_TRY(Scanner scanner, Scanner::read(flow, inputs.size()));
  TENCAST_TRY(Ints directions, scanner.getList("directions", /*isForInputs=*/true));
  TENCAST_TRY(Expr batch, getCommonExtent(node, inputs, 0, "their batch"));
  TENCAST_TRY(Expr longest,
              getCommonExtent(node, ArrayRef(inputs).drop_front(scanner.stateCount), 1, "length"));
  Tensor lengths = node.getInput(0);
  if (lengths) {
    TENCAST_TRY(lengths, node.conformLengths(lengths, batch, longest));
  }
  auto scanOne = [&](const Expr &counter, ArrayRef<Tensor>) -> Expected<Iteration> {
    Tensors rows;
    for (const Tensor &input : inputs)
      rows.push_back(Scanner::getRow(node, input, counter));
    Expr length = lengths
                      ? node.defineSize(Scanner::getRow(node, lengths, counter), "length", longest)
                      : longest;
    TENCAST_TRY(Tensors results, scanner.run(rows, length, directions));
    for (Tensor &stack : llvm::drop_begin(results, scanner.stateCount))
      stack = node.map(replace(stack.getShape(), 0, longest), [&](Point &at) {
        return at.read(stack, at.getPosition(), length - 1 - at[0]);
      });
    return Iteration{.slices = results};
  };
  TENCAST_TRY(Tensors results, node.loop(batch, {}, {}, scanOne));
  return toItems(results);
}

Expected<Items> lowerScan(FlowNode &flow) {
  Node &node = flow.node;
  if (node.getOpset() < 9)
    return lowerBatchedScan(flow);
  TENCAST_TRY(Tensors inputs, getTensors(flow.inputs, "its inputs"));
  TENCAST_TRY(Scanner scanner, Scanner::read(flow, inputs.size()));
  TENCAST_TRY(Ints inputAxes, scanner.getList("scan_input_axes", true));
  TENCAST_TRY(Ints inputDirections, scanner.getList("scan_input_directions", true));
  TENCAST_TRY(Ints outputAxes, scanner.getList("scan_output_axes", false));
  TENCAST_TRY(Ints outputDirections, scanner.getList("scan_output_directions", false));
  auto moveToFront = [](const Tensor &tensor, int64_t given) -> Expected<Ints> {
    TENCAST_TRY(int64_t axis, normalizeAxis(given, tensor.getRank()));
    Ints order = getAxisRange(0, tensor.getRank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    return order;
  };

  auto scanned = llvm::MutableArrayRef(inputs).drop_front(scanner.stateCount);
  for (auto [input, axis] : llvm::zip_equal(scanned, inputAxes)) {
    TENCAST_TRY(Ints order, moveToFront(input, axis));
    input = node.transpose(input, order);
  }
  TENCAST_TRY(Expr length, getCommonExtent(node, scanned, 0, "length"));
  TENCAST_TRY(Tensors results, scanner.run(inputs, length, inputDirections));
  for (auto [i, stack, axis, isBackwards] : llvm::enumerate(
           llvm::drop_begin(results, scanner.stateCount), outputAxes, outputDirections)) {
    if (!flow.isUsed(scanner.stateCount + i))
      continue;
    TENCAST_TRY(Ints order, moveToFront(stack, axis));
    stack = node.transpose(isBackwards ? node.reverse(stack, 0) : stack,
                           graph::invertPermutation(order));
  }
  return toItems(results);
}

/// Whether a SequenceMap imports its body once for each tensor, rather than making a loop.
bool shouldUnroll(FlowNode &flow) {
  // Each level multiplies the code.
  constexpr int64_t maxLevels = 3;
  // An unrolled map's counter is a constant.
  bool mayLoop =
      llvm::count_if(flow.node.getContext().counters, std::mem_fn(&Expr::isConstant)) >= maxLevels;
  for (const Item &input : flow.inputs) {
    if (!input.sequence)
      continue;
    if (input.sequence->front)
      return false;
    const Tensors &list = input.sequence->back;
    mayLoop &=
        list.size() > 1 && llvm::all_equal(llvm::map_range(list, std::mem_fn(&Tensor::getRank)));
  }
  return !mayLoop;
}

Expected<Items> lowerSequenceMap(FlowNode &flow) {
  Node &node = flow.node;
  TENCAST_TRY(const proto::GraphProto *body, node.getGraph("body"));
  TENCAST_CHECK(checkCounts(*body, flow.inputs.size(), node.getOutputs().size()));
  TENCAST_TRY(Sequence first, flow.getSequence(0));
  for (const Item &input : flow.inputs)
    if (input.sequence)
      TENCAST_CHECK(node.requireEqual(input.sequence->getLength(), first.getLength(),
                                      "the sequences differ in length"));
  Items mapped;
  for (const proto::ValueInfoProto &output : body->output()) {
    int32_t declared = output.type().tensor_type().elem_type();
    TENCAST_TRY(ElementType type, declared != 0 ? getElementType(declared) : first.type);
    mapped.push_back({.sequence = Sequence{type}});
  }
  // Appends the body's results for one tensor of each sequence.
  auto mapOne = [&](llvm::function_ref<Expected<Tensor>(const Sequence &)> pick,
                    Items &results) -> Error {
    Items arguments(flow.inputs);
    for (Item &argument : arguments) {
      if (argument.sequence) {
        TENCAST_TRY(argument.tensor, pick(*std::exchange(argument.sequence, {})));
      }
    }
    TENCAST_TRY(Items items, importBody(flow, *body, arguments, 0, 0));
    TENCAST_TRY(Tensors tensors, getTensors(items, "its body's outputs"));
    for (auto [result, tensor] : llvm::zip_equal(results, tensors)) {
      result.sequence->type = tensor.type;
      result.sequence->back.push_back(tensor);
    }
    return Error::success();
  };

  if (shouldUnroll(flow)) {
    for (int64_t i = 0; i < std::ssize(first.back); ++i) {
      node.getContext().counters.push_back(i);
      Error error = mapOne([&](const Sequence &list) { return list.back[i]; }, mapped);
      node.getContext().counters.pop_back();
      TENCAST_CHECK(std::move(error));
    }
    return mapped;
  }
  ItemLoop loop(node, mapped);
  for (size_t i = 0; i < mapped.size(); ++i)
    loop.setAppendedOnly(i);
  auto iterate = [&](const Expr &counter, ArrayRef<Item> current) -> Expected<ItemIteration> {
    auto pick = [&](const Sequence &sequence) -> Expected<Tensor> {
      TENCAST_TRY(Padded padded, pad(node, sequence));
      return getItem(node, padded, node.map({}, [&](Point &at) { return at.index(counter); }));
    };
    ItemIteration next{Items(current)};
    TENCAST_CHECK(mapOne(pick, next.carried));
    return next;
  };
  return loop.build(first.getLength(), {}, iterate);
}

} // namespace

FlowOperators getLoopOperators() {
  return {{"Loop", lowerLoop}, {"Scan", lowerScan}, {"SequenceMap", lowerSequenceMap}};
}

} // namespace tencast::onnx
