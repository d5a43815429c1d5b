// Recognises loops over bags: first by their nodes, and then by the values that those name.
#include "import/onnx/Bags.h"

#include "import/NarrowTypes.h"
#include "import/onnx/NodeOrder.h"

#include "tencast.h"

namespace tencast::onnx {
namespace {

using NodeProto = proto::NodeProto;

/// A loop over bags, by the names of values that no iteration changes.
struct BagLoop {
  /// A value of one element, which must turn out to be one of `accepted`.
  struct Setting {
    StringRef name;
    Ints accepted;
    bool isBool = false;
  };

  StringRef mode;
  StringRef table;
  StringRef indices;
  StringRef starts;
  StringRef ends;
  StringRef weights;             ///< Empty if there are none.
  std::optional<int64_t> castTo; ///< The type to which the gathered rows are cast.
  SmallVector<Setting> settings;
};

bool isStandard(const NodeProto &node) {
  return node.domain().empty() || node.domain() == "ai.onnx";
}

const proto::AttributeProto *findAttribute(const NodeProto &node, StringRef name) {
  auto found = llvm::find_if(node.attribute(), [&](const auto &one) { return one.name() == name; });
  return found == node.attribute().end() ? nullptr : &*found;
}

/// Nothing, if the attribute has another type.
std::optional<int64_t> getInt(const NodeProto &node, StringRef name, int64_t fallback) {
  const proto::AttributeProto *attribute = findAttribute(node, name);
  if (attribute && attribute->type() != proto::AttributeProto::INT)
    return std::nullopt;
  return attribute ? attribute->i() : fallback;
}

/// Empty if it was left out.
StringRef getInput(const NodeProto &node, int i) {
  return i < node.input_size() ? StringRef(node.input(i)) : StringRef();
}

/// Follows a body back from its outputs. Nodes that it does not meet are needed by nothing.
class Matcher {
public:
  static std::optional<BagLoop> match(const proto::GraphProto &body) {
    if (body.input_size() != 2 || body.output_size() != 2 ||
        body.input(0).type().tensor_type().shape().dim_size() != 0)
      return std::nullopt;
    Matcher matcher(body);
    for (const proto::ValueInfoProto &input : body.input())
      if (!matcher.producers.try_emplace(input.name(), nullptr).second)
        return std::nullopt;
    for (const NodeProto &node : body.node())
      for (const std::string &output : node.output())
        if (!matcher.producers.try_emplace(output, &node).second)
          return std::nullopt;
    if (!matcher.matchCondition(body.output(0).name()) ||
        !matcher.matchReduction(body.output(1).name()))
      return std::nullopt;
    return matcher.loop;
  }

private:
  explicit Matcher(const proto::GraphProto &body) : body(body) {}

  /// The node that gives `name`, if it has this type, and no other inputs or attributes.
  const NodeProto *find(StringRef name, StringRef type, int maxInputs,
                        ArrayRef<StringRef> attributes = {}) const {
    const NodeProto *node = producers.lookup(name);
    if (!node || name.empty() || node->op_type() != type || !isStandard(*node) ||
        node->output_size() != 1 || node->input_size() > maxInputs)
      return nullptr;
    for (const proto::AttributeProto &attribute : node->attribute())
      if (!attribute.ref_attr_name().empty() || !llvm::is_contained(attributes, attribute.name()) ||
          findAttribute(*node, attribute.name()) != &attribute)
        return nullptr;
    return node;
  }

  bool isInvariant(StringRef name) const {
    return !name.empty() && (!producers.contains(name) ||
                             find(name, "Constant", 0, {"value", "value_int", "value_ints"}));
  }

  bool matchSetting(StringRef name, const Ints &accepted, bool isBool = false) {
    loop.settings.push_back({name, accepted, isBool});
    return isInvariant(name);
  }

  /// One axis, in the attribute of older opsets or in the second input of newer ones.
  bool matchAxis(const NodeProto &node, const Ints &accepted) {
    const proto::AttributeProto *axes = findAttribute(node, "axes");
    if (!axes)
      return matchSetting(getInput(node, 1), accepted);
    return node.input_size() == 1 && axes->type() == proto::AttributeProto::INTS &&
           axes->ints_size() == 1 && llvm::is_contained(accepted, axes->ints(0));
  }

  bool matchCondition(StringRef name) {
    // The count ends a cycle.
    for (int step = 0; step < body.node_size(); ++step) {
      const NodeProto *copy = find(name, "Cast", 1, {"to"});
      if (!copy || getInt(*copy, "to", 0) != proto::TensorProto::BOOL)
        copy = find(name, "Identity", 1);
      if (!copy)
        break;
      name = getInput(*copy, 0);
    }
    return name == body.input(1).name() || matchSetting(name, {1}, /*isBool=*/true);
  }

  /// `[list[counter]]`. Gives the list, or nothing.
  StringRef matchBound(StringRef name) {
    const NodeProto *unsqueeze = find(name, "Unsqueeze", 2, {"axes"});
    if (!unsqueeze || !matchAxis(*unsqueeze, {0, -1}))
      return {};
    const NodeProto *gather = find(getInput(*unsqueeze, 0), "Gather", 2, {"axis"});
    if (!gather || getInt(*gather, "axis", 0) != 0 || !isInvariant(getInput(*gather, 0)) ||
        getInput(*gather, 1) != body.input(0).name())
      return {};
    return getInput(*gather, 0);
  }

  /// `list[starts[counter] : ends[counter]]`, with the bounds of any earlier one.
  bool matchSpan(StringRef name, StringRef &list) {
    const NodeProto *slice = find(name, "Slice", 5);
    if (!slice)
      return false;
    list = getInput(*slice, 0);
    std::pair bounds(matchBound(getInput(*slice, 1)), matchBound(getInput(*slice, 2)));
    if (loop.starts.empty())
      std::tie(loop.starts, loop.ends) = bounds;
    return isInvariant(list) && !loop.starts.empty() && !loop.ends.empty() &&
           bounds == std::pair(loop.starts, loop.ends) &&
           (getInput(*slice, 3).empty() || matchSetting(getInput(*slice, 3), {0, -1})) &&
           (getInput(*slice, 4).empty() || matchSetting(getInput(*slice, 4), {1}));
  }

  bool matchRows(StringRef name) {
    if (const NodeProto *cast = find(name, "Cast", 1, {"to"})) {
      loop.castTo = getInt(*cast, "to", 0).value_or(proto::TensorProto::UNDEFINED);
      name = getInput(*cast, 0);
    }
    const NodeProto *gather = find(name, "Gather", 2, {"axis"});
    if (!gather || getInt(*gather, "axis", 0) != 0)
      return false;
    loop.table = getInput(*gather, 0);
    return isInvariant(loop.table) && matchSpan(getInput(*gather, 1), loop.indices);
  }

  bool matchWeightedRows(StringRef name) {
    const NodeProto *product = find(name, "Mul", 2);
    if (!product)
      return matchRows(name);
    for (int side : {0, 1})
      if (const NodeProto *column = find(getInput(*product, side), "Unsqueeze", 2, {"axes"}))
        return matchAxis(*column, {1, -1}) && matchSpan(getInput(*column, 0), loop.weights) &&
               matchRows(getInput(*product, 1 - side));
    return false;
  }

  bool matchReduction(StringRef name) {
    for (auto [type, mode] :
         {std::pair("ReduceSum", "sum"), {"ReduceMean", "mean"}, {"ReduceMax", "max"}}) {
      const NodeProto *node = find(name, type, 2, {"axes", "keepdims", "noop_with_empty_axes"});
      if (!node)
        continue;
      loop.mode = mode;
      return getInt(*node, "keepdims", 1) == 0 && matchAxis(*node, {0}) &&
             matchWeightedRows(getInput(*node, 0));
    }
    return false;
  }

  const proto::GraphProto &body;
  llvm::StringMap<const NodeProto *> producers; ///< Null for the body's inputs.
  BagLoop loop;
};

bool isInteger(const Tensor &tensor) {
  return tensor.type == ElementType::Int32 || tensor.type == ElementType::Int64;
}

bool holds(Node &node, const BagLoop::Setting &setting, const Tensor &value) {
  if (value.getElementCount() != 1 ||
      !(setting.isBool ? value.type == ElementType::Bool : isInteger(value)))
    return false;
  std::optional<Expr> known = node.getKnownValues().find(value, 0);
  return known && known->isConstant() &&
         llvm::is_contained(setting.accepted, known->getConstantTerm());
}

/// By name. Empty if one is not a tensor, or cannot be imported.
llvm::StringMap<Tensor> importInvariants(FlowNode &flow, const proto::GraphProto &body,
                                         const BagLoop &loop) {
  SmallVector<StringRef> names{loop.table, loop.indices, loop.starts, loop.ends};
  if (!loop.weights.empty())
    names.push_back(loop.weights);
  for (const BagLoop::Setting &setting : loop.settings)
    names.push_back(setting.name);
  llvm::StringMap<Tensor> values;
  Items items = expectedToOptional(flow.importValues(body, names)).value_or(Items());
  for (auto [name, item] : llvm::zip(names, items)) {
    if (!item.tensor)
      return {};
    values[name] = item.tensor;
  }
  return values;
}

/// Who reads each value of a graph. Null stands for the graph's outputs.
class Readers {
public:
  explicit Readers(const proto::GraphProto &graph) {
    for (const NodeProto &node : graph.node())
      for (StringRef name : getReadNames(node))
        readers[name].push_back(&node);
    for (const proto::ValueInfoProto &output : graph.output())
      readers[output.name()].push_back(nullptr);
  }

  bool isBagged(StringRef input) const {
    return readers.contains(input) && llvm::all_of(readers.at(input), [&](const NodeProto *node) {
             if (is(node, "Shape"))
               return isOnlyBound(node->output(0), input, 0);
             std::optional<BagLoop> loop = match(node, input);
             return loop && input != loop->starts && input != loop->ends;
           });
  }

private:
  /// From a Shape to the Loop, PyTorch puts four nodes. This also ends a cycle.
  static constexpr int maxBoundSteps = 6;

  static bool is(const NodeProto *node, StringRef type) {
    return node && isStandard(*node) && node->op_type() == type && node->output_size() == 1;
  }

  /// The node as a loop over bags, if `name` can be nothing in it but a list.
  static std::optional<BagLoop> match(const NodeProto *node, StringRef name) {
    const proto::AttributeProto *body = is(node, "Loop") ? findAttribute(*node, "body") : nullptr;
    std::optional<BagLoop> loop = body ? Matcher::match(body->g()) : std::nullopt;
    if (!loop || llvm::is_contained(node->input(), name) || name == loop->table ||
        llvm::any_of(loop->settings, [&](const auto &setting) { return setting.name == name; }))
      return std::nullopt;
    return loop;
  }

  /// Whether `name`, which may hold the extent of `input`, is only copied into the bounds of that
  /// input's bags. Those are clamped to its length, so the extent then stands for the length.
  bool isOnlyBound(StringRef name, StringRef input, int steps) const {
    return steps < maxBoundSteps &&
           llvm::all_of(
               readers.lookup(name),
               [&](const NodeProto *node) {
                 if (is(node, "Shape"))
                   return true;
                 if (is(node, "Gather") || is(node, "Unsqueeze") || is(node, "Slice"))
                   return !llvm::is_contained(llvm::drop_begin(node->input()), name) &&
                          isOnlyBound(node->output(0), input, steps + 1);
                 if (is(node, "Concat"))
                   return isOnlyBound(node->output(0), input, steps + 1);
                 std::optional<BagLoop> loop = match(node, name);
                 return loop && loop->indices == input && loop->weights != name;
               });
  }

  llvm::StringMap<SmallVector<const NodeProto *, 2>> readers;
};

} // namespace

Tensor lowerBagLoop(FlowNode &flow, const proto::GraphProto &body, const Expr &count) {
  Node &node = flow.node;
  std::optional<BagLoop> loop = Matcher::match(body);
  if (!loop)
    return {};
  llvm::StringMap<Tensor> values = importInvariants(flow, body, *loop);
  if (values.empty() || !llvm::all_of(loop->settings, [&](const BagLoop::Setting &setting) {
        return holds(node, setting, values[setting.name]);
      }))
    return {};

  Tensor table = values[loop->table];
  Tensor indices = values[loop->indices];
  Tensor starts = values[loop->starts];
  Tensor ends = values[loop->ends];
  Tensor weights = values.lookup(loop->weights);
  std::optional<ElementType> type =
      loop->castTo ? expectedToOptional(getElementType(*loop->castTo)) : table.type;
  auto isList = [](const Tensor &list) { return list.getRank() == 1 && isInteger(list); };
  if (!type || !isFloat(*type) || isNarrow(*type) || table.getRank() != 2 ||
      !provablyLess(0, table.getExtent(0)) || !isList(indices) || !isList(starts) ||
      !isList(ends) || (weights && (weights.type != *type || weights.getRank() != 1)))
    return {};

  const Expr &length = indices.getExtent(0);
  Exprs haveBounds{starts.getExtent(0) - count, ends.getExtent(0) - count};
  Expr surplus = weights ? weights.getExtent(0) - length : 0;
  auto fails = [](const Expr &condition) { return provablyLess(condition, 0); };
  if (llvm::any_of(haveBounds, fails) || fails(surplus) || fails(-surplus))
    return {};
  // Neither can fail now.
  llvm::consumeError(node.require(haveBounds, "there are more bags than offsets"));
  llvm::consumeError(node.requireEqual(surplus, 0, "the weights and the indices differ in length"));

  auto takeFront = [&](const Tensor &list, const Expr &extent) {
    return list.getExtent(0) == extent ? list : node.sliceAxis(list, 0, 0, extent);
  };
  table = node.widen(loop->castTo ? node.castAndRound(table, *type) : table);
  if (weights)
    weights = node.widen(takeFront(weights, length));
  starts = takeFront(starts, count);
  ends = takeFront(ends, count);
  graph::LookupOp lookup = emitLookup(node, loop->mode, table, indices, starts, ends, weights);
  node.getBuilder().assertAll(
      lookup.getValid(), TENCAST_BAD_INDEX,
      llvm::formatv("Loop node '{0}': an index is out of range for the extent {1}", node.getName(),
                    table.getExtent(0).str()));
  return node.cast({lookup.getRows(), table.type}, *type);
}

SmallVector<StringRef> findBaggedInputs(const proto::GraphProto &graph) {
  Readers readers(graph);
  SmallVector<StringRef> names;
  for (const proto::ValueInfoProto &input : graph.input())
    if (readers.isBagged(input.name()))
      names.push_back(input.name());
  return names;
}

} // namespace tencast::onnx
