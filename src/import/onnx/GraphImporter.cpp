// Resolves names, inlines functions, and hands each node to its operator.
#include "import/onnx/GraphImporter.h"

#include "import/onnx/FlowNode.h"
#include "import/onnx/NodeOrder.h"
#include "import/onnx/Sharing.h"
#include "import/onnx/SparseTensors.h"
#include "import/onnx/Strings.h"

#include "llvm/Support/SaveAndRestore.h"

namespace tencast::onnx {
namespace {

/// An operator may use an extent twice in its result's, so a chain of them can double it each time.
bool isTooComplex(const Expr &extent) {
  constexpr int maxOperations = 48;
  int operations = 0;
  extent.walk([&](const Atom &atom) { operations += !atom.isVariable(); });
  return operations > maxOperations;
}

/// These bound the work on a model whose functions call each other without end.
constexpr int maxInlineDepth = 64;
constexpr int64_t maxNodeCount = 1'000'000;

using Opsets = google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>;

/// Nothing, if a blocker stands in the way of computing it.
using Binding = std::optional<Item>;
using Bindings = SmallVector<Binding, 1>;

/// What the nodes of a graph or a function can refer to.
struct Scope {
  Scope *outer = nullptr; ///< Of a node's graph.
  const Opsets *opsets = nullptr;
  Attributes attributes; ///< Of the call, in a function.
  std::string prefix;    ///< For the names of nodes.
  int depth = 0;
  Blockers *blockers = nullptr;
  llvm::StringMap<Binding> values;
  llvm::StringMap<const proto::TensorProto *> initializers;
  llvm::StringSet<> used; ///< The names that the wanted outputs need.
  Sharing sharing;
};

StringRef normalizeDomain(StringRef domain) { return domain == "ai.onnx" ? "" : domain; }

std::string getType(const proto::NodeProto &node) {
  return normalizeDomain(node.domain()).empty() ? node.op_type()
                                                : node.domain() + "." + node.op_type();
}

/// Zero if the domain is not imported.
int64_t findOpset(const Opsets &opsets, StringRef domain) {
  for (const proto::OperatorSetIdProto &opset : opsets)
    if (normalizeDomain(opset.domain()) == normalizeDomain(domain))
      return opset.version();
  return 0;
}

int64_t getNewestOpset(StringRef domain) {
  if (normalizeDomain(domain).empty())
    return newestOpset;
  return domain == "ai.onnx.ml" ? newestMlOpset : 1;
}

/// Fails for what a loop, a sequence or a graph's result would take for plain numbers.
Error checkArePlain(ArrayRef<Item> items, bool allowsStrings) {
  for (const Item &item : items)
    if (item.holdsMaps() || (item.holdsStrings && !allowsStrings))
      return makeError("this operator is not supported on {0}",
                       item.holdsMaps() ? "maps" : "strings");
  return Error::success();
}

std::string getFunctionKey(StringRef domain, StringRef name, StringRef overload) {
  return llvm::formatv("{0}\n{1}\n{2}", normalizeDomain(domain), name, overload);
}

Attributes resolveAttributes(const proto::NodeProto &node, const Scope &scope) {
  Attributes attributes;
  for (const proto::AttributeProto &attribute : node.attribute()) {
    StringRef reference = attribute.ref_attr_name();
    if (const auto *resolved = reference.empty() ? &attribute : scope.attributes.lookup(reference))
      attributes[attribute.name()] = resolved;
  }
  return attributes;
}

using IsWanted = llvm::function_ref<bool(size_t)>;

/// Those that are not wanted are empty.
SmallVector<StringRef> getOutputNames(const proto::GraphProto &graph, IsWanted isWanted = nullptr) {
  SmallVector<StringRef> names;
  for (auto [i, output] : llvm::enumerate(graph.output()))
    names.push_back(!isWanted || isWanted(i) ? StringRef(output.name()) : "");
  return names;
}

/// Last outputs with no name were left out. Only for Split does each one count.
size_t countOutputs(const proto::NodeProto &node) {
  int count = node.output_size();
  while (count > 1 && node.output(count - 1).empty() && node.op_type() != "Split")
    --count;
  return count;
}

class GraphImporter {
public:
  GraphImporter(const Model &model, Context &context, Blockers &blockers)
      : model(model), context(context), builder(context.builder), modelBlockers(blockers) {
    for (const proto::FunctionProto &function : model.getProto().functions())
      functions[getFunctionKey(function.domain(), function.name(), function.overload())] =
          &function;
  }

  /// A value that `scope` already holds overrides an initializer.
  Bindings importGraph(const proto::GraphProto &graph, ArrayRef<StringRef> outputs, Scope &scope) {
    for (const proto::TensorProto &initializer : graph.initializer())
      scope.initializers[initializer.name()] = &initializer;
    for (const proto::SparseTensorProto &sparse : graph.sparse_initializer()) {
      const std::string &name = sparse.values().name();
      builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
      Expected<Tensor> loaded = loadSparse(model, builder, sparse, name);
      scope.values.try_emplace(name, loaded ? Binding(*loaded) : std::nullopt);
      if (!loaded)
        scope.blockers->add("initializer '" + name + "'", loaded.takeError());
    }
    return importNodes(graph.node(), outputs, scope);
  }

private:
  Bindings importNodes(const NodeList &nodes, ArrayRef<StringRef> outputs, Scope &scope) {
    Bindings results(outputs.size());
    auto order = orderNodes(nodes, outputs);
    if (!order) {
      scope.blockers->add("invalid model", order.takeError());
      return results;
    }
    scope.used.insert_range(outputs);
    for (const proto::NodeProto *node : *order)
      scope.used.insert_range(getReadNames(*node));
    scope.used.erase("");
    for (ArrayRef<const proto::NodeProto *> rest = *order; !rest.empty();) {
      const proto::NodeProto &node = *rest.consume_front();
      importNode(node, scope, rest);
    }
    for (auto [name, result] : llvm::zip_equal(outputs, results)) {
      Expected<Binding> found = lookUp(name, scope);
      if (found)
        result = *found;
      else
        scope.blockers->add("output '" + name.str() + "'", found.takeError());
    }
    return results;
  }

  /// The empty name stands for what is left out.
  Expected<Binding> lookUp(StringRef name, Scope &scope) {
    if (name.empty())
      return Item();
    if (auto value = scope.values.find(name); value != scope.values.end())
      return value->second;
    if (const proto::TensorProto *initializer = scope.initializers.lookup(name)) {
      // Later blocks may use it too.
      mlir::OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToEnd(&context.function);
      builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
      bool holdsStrings = initializer->data_type() == proto::TensorProto::STRING;
      TensorBuilder constants(context, "initializer", name);
      Expected<Tensor> loaded = holdsStrings
                                    ? loadStrings(constants, model.getStrings(), *initializer)
                                    : model.load(builder, *initializer, name);
      if (loaded)
        return scope.values[name] = Item{.tensor = *loaded, .holdsStrings = holdsStrings};
      modelBlockers.add("initializer '" + name.str() + "'", loaded.takeError());
      return scope.values[name] = std::nullopt;
    }
    if (scope.outer)
      return lookUp(name, *scope.outer);
    return makeError("nothing defines the value '{0}'", name);
  }

  /// Some exports have an If with a branch whose results the nodes after it cannot take, and fail
  /// whenever that one runs. Gives the condition for the other branch, if exactly one is such.
  std::optional<bool> findViableCondition(const proto::NodeProto &choice,
                                          ArrayRef<const proto::NodeProto *> later, Scope &scope) {
    llvm::SaveAndRestore noNestedTrials(isOnTrial, true);
    std::array<Blockers, 2> blockers;
    for (bool condition : {false, true}) {
      Scope trial{&scope,       scope.opsets, scope.attributes,
                  scope.prefix, scope.depth,  &blockers[condition]};
      trial.used = scope.used;
      tryOut([&] {
        importNode(choice, trial, {}, condition);
        for (const proto::NodeProto *node : later)
          importNode(*node, trial, {});
      });
    }
    for (bool condition : {false, true})
      if (blockers[condition].isEmpty() && blockers[!condition].areOnlyShapes())
        return condition;
    return std::nullopt;
  }

  /// Throws away what `emit` emits.
  void tryOut(llvm::function_ref<void()> emit) {
    mlir::Region unused;
    size_t outerDims = context.computed.size();
    context.emitInto(unused.emplaceBlock(), emit);
    context.computed.truncate(outerDims);
  }

  /// `assumed` is the value that an If's condition must have, which the run then checks.
  void importNode(const proto::NodeProto &node, Scope &scope,
                  ArrayRef<const proto::NodeProto *> later, std::optional<bool> assumed = {}) {
    std::string name = scope.prefix + getName(node).str();
    Bindings results;
    Error error = lowerNode(node, name, scope, assumed).moveInto(results);
    if (error.isA<RanksDiffer>() && !isOnTrial) {
      if (std::optional<bool> viable = findViableCondition(node, later, scope)) {
        llvm::consumeError(std::move(error));
        return importNode(node, scope, later, viable);
      }
    }
    if (error)
      scope.blockers->add(llvm::formatv("{0} (opset {1})", getType(node), getOpset(node, scope)),
                          std::move(error), name);
    results.resize(node.output_size());
    for (auto [output, result] : llvm::zip_equal(node.output(), results))
      if (!output.empty())
        scope.values[output] = result;
  }

  int64_t getOpset(const proto::NodeProto &node, const Scope &scope) const {
    int64_t opset = findOpset(*scope.opsets, node.domain());
    return opset != 0 ? opset : findOpset(model.getProto().opset_import(), node.domain());
  }

  /// Gives no results if an input is blocked.
  Expected<Bindings> lowerNode(const proto::NodeProto &node, const std::string &name, Scope &scope,
                               std::optional<bool> assumed) {
    ++nodeCount;
    Bindings inputs;
    for (const std::string &input : node.input()) {
      TENCAST_TRY(Binding value, lookUp(input, scope));
      inputs.push_back(value);
    }
    Attributes attributes = resolveAttributes(node, scope);
    auto isUsed = [&](size_t i) {
      return std::cmp_less(i, node.output_size()) && scope.used.contains(node.output(int(i)));
    };
    bool isStandard = normalizeDomain(node.domain()).empty();
    bool isCall = !isStandard && findFunction(node);
    const Operator *op = isCall ? nullptr : findOperator(getType(node));
    std::optional<FlowOperator> flow =
        isCall || op ? std::nullopt : findFlowOperator(getType(node));
    if (!op && !flow) {
      if (const auto *function = findFunction(node))
        return inlineCall(*function, node, inputs, isUsed,
                          {.attributes = attributes,
                           .prefix = name + "/",
                           .depth = scope.depth,
                           .blockers = scope.blockers});
      return refuseOperator(getType(node));
    }

    int64_t opset = getOpset(node, scope);
    if (int64_t newest = getNewestOpset(node.domain()); opset < 1 || opset > newest)
      return makeError("only opsets up to {0} are supported", newest);
    if (llvm::any_of(inputs, [](const Binding &input) { return !input; })) {
      findBlockersInGraphs(attributes, scope);
      return Bindings();
    }
    Items items;
    Tensors operands;
    for (const Binding &input : inputs)
      operands.push_back(items.emplace_back(input.value_or(Item())).tensor);
    if (node.op_type() == "Identity" && items.size() == 1 &&
        (!items[0].tensor || items[0].holdsMaps() || items[0].isPresent))
      return inputs;
    builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
    Node lowered(TensorBuilder(context, node.op_type(), name), model, opset, operands, attributes,
                 flow ? node.output_size() : countOutputs(node));
    size_t earlierDims = context.computed.size();
    Expected<Items> results = flow ? lowerFlow(*flow, lowered, items, isUsed, assumed, scope)
                                   : lowerPlain(*op, lowered, items, attributes, scope);
    if (!results)
      return refine(results.takeError(), operands,
                    flow ? Values() : context.computed.getSources(earlierDims));
    for (size_t i : llvm::seq<size_t>(node.output_size()))
      if (isUsed(i) && (i >= results->size() || (op && !(*results)[i])))
        return makeError("output {0} is not supported", i);
    return Bindings(results->begin(), results->end());
  }

  /// An extent that has grown too complex gets a dimension of its own.
  Expected<Tensor> finish(Node &node, const Tensor &result) {
    if (!result)
      return result;
    TENCAST_CHECK(node.checkSize(result, node.getInputs()));
    Exprs shape(result.getShape());
    for (Expr &extent : shape) {
      if (!isTooComplex(extent))
        continue;
      Tensor value = node.map({}, [&](Point &at) { return at.index(extent); });
      extent = context.makeDim(node.getName() + ":extent", extent.getRange().max, value.value);
      graph::DimOp::create(builder, ArrayRef(extent), value.value);
    }
    if (result.getShape() != ArrayRef<Expr>(shape))
      return node.map(shape, [&](Point &at) { return at.read(result); });
    return context.known.fold(builder, result);
  }

  Expected<Items> lowerPlain(const Operator &op, Node &node, ArrayRef<Item> inputs,
                             const Attributes &attributes, Scope &scope) {
    for (auto [i, input] : llvm::enumerate(inputs))
      if (input.sequence || input.holdsMaps())
        return makeError("input {0} is a {1}, but must be a tensor", i,
                         input.mapKeys ? "map" : "sequence");
      else if (input.holdsStrings)
        node.markStringInput(i);
    if (llvm::any_of(inputs, std::mem_fn(&Item::holdsStrings)))
      TENCAST_CHECK(admitStrings(op.name, node));
    return scope.sharing.getResults(op.name, attributes, node, [&]() -> Expected<Items> {
      TENCAST_CHECK(lower(op, node));
      Items results;
      for (auto [i, output] : llvm::enumerate(node.getOutputs())) {
        TENCAST_TRY(Tensor finished, finish(node, output));
        results.push_back({.tensor = finished, .holdsStrings = node.givesStrings(i)});
      }
      return results;
    });
  }

  /// Only a branch carries whether an optional has an element.
  Error checkPresenceIsKnown(ArrayRef<Item> items) const {
    for (const Item &item : items)
      if (item.isPresent)
        return context.askToFix("whether an optional has an element must be known while compiling",
                                item.isPresent.value);
    return Error::success();
  }

  Expected<Items> lowerFlow(const FlowOperator &op, Node &node, ArrayRef<Item> inputs,
                            IsWanted isUsed, std::optional<bool> assumed, Scope &scope) {
    bool movesStrings = llvm::any_of(inputs, std::mem_fn(&Item::holdsStrings)) &&
                        std::ranges::count(getSequenceOperators(), op.name, &FlowOperator::name);
    if (!op.takesMaps)
      TENCAST_CHECK(checkArePlain(inputs, movesStrings));
    if (!op.name.starts_with("Optional"))
      TENCAST_CHECK(checkPresenceIsKnown(inputs));
    auto check = [&](Expected<Items> results) -> Expected<Items> {
      if (results)
        TENCAST_CHECK(checkArePlain(*results, /*allowsStrings=*/op.name == "If"));
      if (results && op.name != "If")
        TENCAST_CHECK(checkPresenceIsKnown(*results));
      return results;
    };
    auto importNested = [&](const proto::GraphProto &graph, ArrayRef<Item> arguments,
                            IsWanted isWanted) {
      llvm::scope_exit restore([&, location = builder.getLoc()] { builder.setLoc(location); });
      return check(importInner(graph, Bindings(arguments.begin(), arguments.end()),
                               getOutputNames(graph, isWanted), scope));
    };
    auto importValues = [&](const proto::GraphProto &graph, ArrayRef<StringRef> names) {
      llvm::scope_exit restore([&, location = builder.getLoc()] { builder.setLoc(location); });
      return check(importInner(graph, {}, names, scope));
    };
    FlowNode flow{node, inputs, isUsed, importNested, importValues, assumed};
    TENCAST_TRY(Items results, op.lower(flow));
    TENCAST_CHECK(node.checkAttributes());
    for (Item &result : results) {
      TENCAST_TRY(result.tensor, finish(node, result.tensor));
      // A length, or whether there is an element, has another type.
      result.holdsStrings |=
          movesStrings && (result.sequence || result.tensor.type == stringIndexType);
    }
    return results;
  }

  /// Fixed dimensions may not help where extents come from an input's values: those of the
  /// operands, or the sizes that the node took from `sources`.
  Error refine(Error error, ArrayRef<Tensor> operands, ValueRange sources) {
    Exprs extents;
    for (const Tensor &operand : operands)
      if (operand)
        llvm::append_range(extents, operand.getShape());
    if (!error.isA<NeedsFixedDims>() || error.isA<NeedsInputValues>())
      return error;
    Error better = context.askToFix("an extent must be known while compiling", sources, extents);
    if (better.isA<NeedsInputValues>())
      std::swap(error, better);
    llvm::consumeError(std::move(better));
    return error;
  }

  /// The nodes that inlining would give, up to just past the limit, so that a huge count is refused
  /// before the work is done. What makes a cycle, or lies too deep, counts as nothing.
  int64_t countInlined(const proto::FunctionProto &function, int depth) {
    if (auto [known, isNew] = inlinedCounts.try_emplace(&function, 0);
        !isNew || depth > maxInlineDepth)
      return known->second;
    int64_t count = function.node_size();
    for (const proto::NodeProto &node : function.node())
      if (const auto *callee = findFunction(node))
        count += countInlined(*callee, depth + 1);
    return inlinedCounts[&function] = std::min(count, maxNodeCount + 1);
  }

  const proto::FunctionProto *findFunction(const proto::NodeProto &call) const {
    return functions.lookup(getFunctionKey(call.domain(), call.op_type(), call.overload()));
  }

  Error enter(Scope &inner, int64_t expectedNodes = 0) const {
    if (++inner.depth > maxInlineDepth)
      return makeError("functions and graphs are nested past the limit of {0}", maxInlineDepth);
    if (nodeCount + expectedNodes > maxNodeCount)
      return makeError("inlining goes past the limit of {0} nodes", maxNodeCount);
    return Error::success();
  }

  Expected<Bindings> inlineCall(const proto::FunctionProto &function, const proto::NodeProto &call,
                                Bindings arguments, IsWanted isUsed, Scope scope) {
    if (call.input_size() > function.input_size() || call.output_size() > function.output_size())
      return makeError("the function has {0} inputs and {1} outputs, but the call has {2} and {3}",
                       function.input_size(), function.output_size(), call.input_size(),
                       call.output_size());
    // Without this, a function that calls itself twice would take 2^depth steps to refuse.
    if (llvm::is_contained(callStack, &function))
      return makeError("the function calls itself, which makes a cycle");
    TENCAST_CHECK(enter(scope, countInlined(function, 0)));
    scope.opsets = &function.opset_import();
    for (const proto::AttributeProto &fallback : function.attribute_proto())
      scope.attributes.insert({fallback.name(), &fallback});
    arguments.resize(function.input_size(), Item());
    for (auto [name, argument] : llvm::zip_equal(function.input(), arguments))
      scope.values[name] = argument;

    SmallVector<StringRef> outputs;
    for (int i : llvm::seq(call.output_size()))
      outputs.push_back(isUsed(i) ? StringRef(function.output(i)) : "");
    callStack.push_back(&function);
    Bindings results = importNodes(function.node(), outputs, scope);
    callStack.pop_back();
    return results;
  }

  Expected<Items> importInner(const proto::GraphProto &graph, const Bindings &arguments,
                              ArrayRef<StringRef> outputs, Scope &outer) {
    Blockers blockers;
    Scope scope{&outer, outer.opsets, outer.attributes, outer.prefix, outer.depth, &blockers};
    TENCAST_CHECK(enter(scope));
    for (auto [input, argument] : llvm::zip(graph.input(), arguments))
      scope.values[input.name()] = argument;
    Items results;
    for (const Binding &result : importGraph(graph, outputs, scope))
      if (result)
        results.push_back(*result);
    if (results.size() != outputs.size())
      return llvm::make_error<Blocked>(std::move(blockers));
    return results;
  }

  /// For a node whose inputs are blocked. What is wrong with its shapes may never matter.
  void findBlockersInGraphs(const Attributes &attributes, Scope &scope) {
    for (const proto::AttributeProto *attribute : llvm::make_second_range(attributes)) {
      if (!attribute->has_g())
        continue;
      tryOut([&] {
        Error error = importInner(attribute->g(), Bindings(attribute->g().input_size()),
                                  getOutputNames(attribute->g()), scope)
                          .takeError();
        if (error.isA<Blocked>() && !Blocked::isOnlyByShapes(error))
          scope.blockers->add({}, std::move(error));
        else
          llvm::consumeError(std::move(error));
      });
    }
  }

  const Model &model;
  Context &context;
  graph::Builder &builder;
  Blockers &modelBlockers;
  llvm::StringMap<const proto::FunctionProto *> functions;
  SmallVector<const proto::FunctionProto *> callStack;
  llvm::DenseMap<const proto::FunctionProto *, int64_t> inlinedCounts;
  int64_t nodeCount = 0;
  bool isOnTrial = false;
};

} // namespace

SmallVector<std::optional<Item>, 1> importGraph(const Model &model, Context &context,
                                                const llvm::StringMap<Item> &inputs,
                                                ArrayRef<StringRef> outputs, Blockers &blockers) {
  const proto::GraphProto &graph = model.getProto().graph();
  Blockers found;
  Scope scope{.opsets = &model.getProto().opset_import(), .blockers = &found};
  for (const proto::ValueInfoProto &input : graph.input())
    scope.values[input.name()] = std::nullopt;
  for (const proto::TensorProto &initializer : graph.initializer())
    scope.values.erase(initializer.name());
  for (const auto &input : inputs)
    scope.values[input.first()] = input.second;

  Bindings results = GraphImporter(model, context, found).importGraph(graph, outputs, scope);
  // What only feeds a branch that is never taken, or an unused argument, stops nothing.
  if (llvm::any_of(results, [](const Binding &result) { return !result; }))
    blockers.add(found);
  return results;
}

} // namespace tencast::onnx
