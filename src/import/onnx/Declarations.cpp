// Turns a graph's declared inputs and outputs into a signature.
#include "import/onnx/Declarations.h"

#include "import/onnx/tencast_onnx.pb.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace tencast::onnx {
namespace {

using Declaration = proto::ValueInfoProto;
using Ranges = std::map<std::string, Interval>;

const proto::TensorShapeProto &getDeclaredShape(const Declaration &value) {
  return value.type().tensor_type().shape();
}

Exprs getShape(const Declaration &value, const Ranges &ranges) {
  Exprs shape;
  for (int axis = 0; axis < getDeclaredShape(value).dim_size(); ++axis) {
    std::string name = getDimName(value, axis, ranges);
    auto range = ranges.find(name);
    if (name.empty())
      shape.push_back(getDeclaredShape(value).dim(axis).dim_value());
    else if (range == ranges.end())
      shape.push_back(Expr::symbol(name));
    else if (range->second.min == range->second.max)
      shape.push_back(range->second.min);
    else
      shape.push_back(Expr::symbol(name, range->second));
  }
  return shape;
}

Expected<ElementType> getDeclaredType(const Declaration &value) {
  if (!value.type().has_tensor_type())
    return makeError(
        "its type is not supported; an input may be a tensor, a sequence of tensors, a map from "
        "strings or int64 to numbers or strings, or an optional of one of those");
  return getElementType(value.type().tensor_type().elem_type());
}

std::string quote(ArrayRef<std::string> names) {
  return names.empty() ? "none" : "'" + llvm::join(names, "', '") + "'";
}

std::vector<std::string> getNames(ArrayRef<const Declaration *> values) {
  std::vector<std::string> names;
  for (const Declaration *value : values)
    names.push_back(value->name());
  return names;
}

std::vector<const Declaration *> getFedInputs(const proto::GraphProto &graph) {
  llvm::StringSet<> taken;
  for (const proto::TensorProto &initializer : graph.initializer())
    taken.insert(initializer.name());
  for (const proto::SparseTensorProto &sparse : graph.sparse_initializer())
    taken.insert(sparse.values().name());
  std::vector<const Declaration *> inputs;
  for (const Declaration &input : graph.input())
    if (taken.insert(input.name()).second)
      inputs.push_back(&input);
  return inputs;
}

/// In order of first appearance.
std::vector<std::string> getDimNames(ArrayRef<const Declaration *> inputs, const Ranges &ranges) {
  std::vector<std::string> names;
  llvm::StringSet<> seen = {""};
  for (const Declaration *input : inputs)
    for (int axis = 0; axis < getDeclaredShape(*input).dim_size(); ++axis)
      if (std::string name = getDimName(*input, axis, ranges); seen.insert(name).second)
        names.push_back(name);
  return names;
}

/// Fixes the dimensions of `input` to the extents of `given`.
Error applyShape(const Declaration &input, ArrayRef<int64_t> given, Ranges &ranges) {
  Exprs extents(given.begin(), given.end());
  TENCAST_CHECK(withContext("--shape of input '" + input.name() + "'", checkShape(extents)));
  if (!input.type().tensor_type().has_shape())
    return Error::success();

  Exprs declared = getShape(input, ranges);
  bool fits = declared.size() == given.size();
  for (int axis = 0; fits && axis < static_cast<int>(given.size()); ++axis) {
    std::string name = getDimName(input, axis, ranges);
    Interval fixed{given[axis], given[axis]};
    Interval allowed =
        name.empty() ? declared[axis].getRange() : ranges.try_emplace(name, fixed).first->second;
    fits = allowed.min <= given[axis] && given[axis] <= allowed.max;
    if (!name.empty())
      ranges[name] = fixed;
  }
  if (!fits)
    return makeError("input '{0}' has the shape {1}, which {2} does not fit", input.name(),
                     describe(declared), describe(extents));
  return Error::success();
}

/// Checks the value that the user gives an input, and fixes the dimensions that it shows.
Error applyConstant(const proto::GraphProto &graph, const std::string &name,
                    const HostTensor &value, Ranges &ranges) {
  auto input =
      llvm::find_if(graph.input(), [&](const Declaration &in) { return in.name() == name; });
  if (input == graph.input().end())
    return makeError("the model has no input '{0}'; it has {1}", name,
                     quote(getNames(getFedInputs(graph))));
  TENCAST_TRY(ElementType type, getDeclaredType(*input));
  if (type != value.type)
    return makeError("input '{0}' has the type {1}, but {2} is expected", name,
                     getInfo(value.type).name, getInfo(type).name);
  return applyShape(*input, value.shape, ranges);
}

/// The inputs of an attention operator that hold its past.
struct PastInputs {
  StringRef domain;
  StringRef type;
  int first;
  int last;
};
constexpr PastInputs pastInputs[] = {{"", "Attention", 4, 5},
                                     {"ai.onnx", "Attention", 4, 5},
                                     {"com.microsoft", "Attention", 4, 4},
                                     {"com.microsoft", "GroupQueryAttention", 3, 4},
                                     {"com.microsoft", "MultiHeadAttention", 6, 7}};

/// The axis of a node's first input that becomes `axis` of its output, for the nodes with which
/// exporters convert a cache or take it apart.
std::optional<int64_t> traceAxis(const proto::NodeProto &node, int64_t axis) {
  StringRef type = node.op_type();
  if (llvm::is_contained({"Cast", "Identity", "Split"}, type))
    return axis;
  // These drop a leading axis.
  if (llvm::is_contained({"Gather", "Squeeze"}, type))
    return axis < 0 ? axis : axis + 1;
  for (const proto::AttributeProto &order : node.attribute())
    if (int rank = order.ints_size(); type == "Transpose" && axis >= -rank && axis < rank)
      return order.ints(int(axis + rank) % rank);
  return std::nullopt;
}

/// For each value that a node extends along an axis, that axis.
void findExtended(const proto::GraphProto &graph, std::map<StringRef, std::set<int64_t>> &axes) {
  for (const proto::NodeProto &node : llvm::reverse(graph.node())) {
    for (const PastInputs &past : pastInputs)
      if (node.op_type() == past.type && node.domain() == past.domain)
        for (int i = past.first; i <= past.last && i < node.input_size(); ++i)
          axes[node.input(i)].insert(-2);
    for (const proto::AttributeProto &attribute : node.attribute()) {
      findExtended(attribute.g(), axes);
      if (node.op_type() == "Concat" && attribute.name() == "axis" && node.input_size() > 1)
        axes[node.input(0)].insert(attribute.i());
    }
    for (const std::string &output : node.output())
      if (auto extended = axes.find(output); extended != axes.end() && node.input_size() > 0)
        for (int64_t axis : std::set(extended->second))
          if (std::optional<int64_t> source = traceAxis(node, axis))
            axes[node.input(0)].insert(*source);
  }
}

/// An input that the model extends, such as a cache, starts out empty. So its dimension may be 0.
void allowEmptyCaches(const proto::GraphProto &graph, ArrayRef<const Declaration *> inputs,
                      Ranges &ranges) {
  std::map<StringRef, std::set<int64_t>> extended;
  findExtended(graph, extended);
  for (const Declaration *input : inputs) {
    int rank = getDeclaredShape(*input).dim_size();
    for (int64_t axis : extended[input->name()])
      if (axis >= -rank && axis < rank)
        if (std::string dim = getDimName(*input, int(axis + rank) % rank, ranges); !dim.empty())
          ranges.try_emplace(dim, Interval{0, Expr::unboundedDim});
  }
}

/// The values that a graph reads. A branch that one of `constants` rules out reads none.
void findRead(const proto::GraphProto &graph, const std::map<std::string, HostTensor> &constants,
              llvm::StringSet<> &names) {
  for (const Declaration &output : graph.output())
    names.insert(output.name());
  for (const proto::NodeProto &node : graph.node()) {
    names.insert_range(node.input());
    auto condition = node.op_type() == "If" && node.input_size() == 1
                         ? constants.find(node.input(0))
                         : constants.end();
    StringRef skipped;
    if (condition != constants.end() && condition->second.getByteSize() == 1)
      skipped = *condition->second.data ? "else_branch" : "then_branch";
    for (const proto::AttributeProto &attribute : node.attribute())
      if (attribute.name() != skipped)
        findRead(attribute.g(), constants, names);
  }
}

/// At its first step, a merged decoder is fed empty arrays for the caches that it does not read.
void allowEmptyUnread(const proto::GraphProto &graph, ArrayRef<const Declaration *> inputs,
                      const ImportOptions &options, Ranges &ranges) {
  llvm::StringSet<> names;
  findRead(graph, options.constants, names);
  auto isRead = [&](const Declaration *input) { return names.contains(input->name()); };
  std::vector<std::string> used = getDimNames(llvm::filter_to_vector(inputs, isRead), ranges);
  for (const std::string &dim : getDimNames(inputs, ranges))
    if (!llvm::is_contained(used, dim))
      ranges.try_emplace(dim, Interval{0, Expr::unboundedDim});
}

/// PyTorch's programs hold only for the sizes that they were exported for. The metadata then has
/// entries such as "tencast.range.batch": "1..64".
Error applyExportedRanges(const proto::GraphProto &graph, Ranges &ranges) {
  for (const proto::StringStringEntryProto &entry : graph.metadata_props()) {
    StringRef name = entry.key();
    if (!name.consume_front("tencast.range."))
      continue;
    auto [low, high] = StringRef(entry.value()).split("..");
    Interval limits{};
    if (low.getAsInteger(10, limits.min) || high.getAsInteger(10, limits.max) || limits.min < 0 ||
        limits.max < std::max<int64_t>(limits.min, 1) || limits.max > Expr::unboundedDim)
      return makeError("the range of dimension '{0}', '{1}', is not valid", name, entry.value());
    Interval usual{std::max<int64_t>(limits.min, 1), limits.max};
    Interval range = ranges.try_emplace(name.str(), usual).first->second;
    if (range.min < limits.min || range.max > limits.max)
      return makeError("dimension '{0}' must be between {1} and {2}, as the model was exported",
                       name, limits.min, limits.max);
  }
  return Error::success();
}

Expected<Ranges> getRanges(const proto::GraphProto &graph, const ImportOptions &options) {
  std::vector<const Declaration *> inputs = getFedInputs(graph);
  for (const auto &[name, range] : options.dims) {
    if (range.min < 0 || range.min > range.max || range.max > Expr::unboundedDim)
      return makeError("dimension '{0}' cannot be {1}..{2}: its range must lie within 0..{3}", name,
                       range.min, range.max, Expr::unboundedDim);
  }

  std::vector<std::string> inputNames = getNames(inputs);
  Ranges ranges = options.dims;
  for (const auto &[name, shape] : options.inputShapes) {
    auto found = llvm::find(inputNames, name);
    if (found == inputNames.end())
      return makeError("the model has no input '{0}'; it has {1}", name, quote(inputNames));
    TENCAST_CHECK(applyShape(*inputs[found - inputNames.begin()], shape, ranges));
  }
  for (const auto &[name, value] : options.constants)
    TENCAST_CHECK(applyConstant(graph, name, value, ranges));
  TENCAST_CHECK(applyExportedRanges(graph, ranges));
  allowEmptyCaches(graph, inputs, ranges);
  if (!options.constants.empty())
    allowEmptyUnread(graph, inputs, options, ranges);
  return ranges;
}

} // namespace

std::string getDimName(const Declaration &value, int axis, const Ranges &ranges) {
  const proto::TensorShapeProto::Dimension &dim = getDeclaredShape(value).dim(axis);
  if (dim.has_dim_value() && dim.dim_value() >= 0)
    return {};
  std::string position = llvm::formatv("{0}:{1}", value.name(), axis);
  // Some exporters write one of these for every extent that they do not know.
  if (llvm::is_contained({"", "?", "None", "-1"}, dim.dim_param()) || ranges.contains(position))
    return position;
  return dim.dim_param();
}

void applyRanks(proto::GraphProto &graph, const ImportOptions &options) {
  for (Declaration &input : *graph.mutable_input()) {
    auto rank = options.ranks.find(input.name());
    if (rank == options.ranks.end() || !input.type().has_tensor_type())
      continue;
    auto &initializers = *graph.mutable_initializer();
    initializers.erase(
        llvm::remove_if(initializers,
                        [&](const auto &tensor) { return tensor.name() == input.name(); }),
        initializers.end());
    if (input.type().tensor_type().has_shape())
      continue;
    proto::TensorShapeProto &shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    while (shape.dim_size() < rank->second)
      shape.add_dim();
  }
}

std::vector<std::string> findUnranked(const proto::GraphProto &graph,
                                      const ImportOptions &options) {
  std::vector<std::string> names;
  for (const Declaration *input : getFedInputs(graph))
    if (input->type().has_tensor_type() && !input->type().tensor_type().has_shape() &&
        !options.inputShapes.contains(input->name()) && !options.constants.contains(input->name()))
      names.push_back(input->name());
  return names;
}

std::vector<Placeholder> findOverridable(const proto::GraphProto &graph,
                                         const ImportOptions &options) {
  llvm::StringSet<> initialized;
  for (const proto::TensorProto &initializer : graph.initializer())
    initialized.insert(initializer.name());
  std::vector<Placeholder> inputs;
  for (const Declaration &input : graph.input())
    if (initialized.contains(input.name()) && !options.constants.contains(input.name()))
      if (std::optional<ElementType> type = llvm::expectedToOptional(getDeclaredType(input)))
        inputs.push_back({input.name(), *type, getShape(input, {})});
  return inputs;
}

Expected<Signature> declareInputs(const proto::GraphProto &graph, const ImportOptions &options,
                                  Blockers &blockers) {
  std::vector<const Declaration *> inputs = getFedInputs(graph);
  TENCAST_TRY(Ranges ranges, getRanges(graph, options));
  std::erase_if(
      inputs, [&](const Declaration *input) { return options.constants.contains(input->name()); });

  Signature signature;
  for (const Declaration *input : inputs) {
    const std::string &name = input->name();
    Expected<ElementType> type = getDeclaredType(*input);
    if (!type) {
      blockers.add("input '" + name + "'", type.takeError());
      continue;
    }
    Exprs shape = getShape(*input, ranges);
    if (auto given = options.inputShapes.find(name); given != options.inputShapes.end())
      shape.assign(given->second.begin(), given->second.end());
    else if (!input->type().tensor_type().has_shape())
      return makeError("input '{0}' has no declared shape; pass one, as in --shape {0}=1x3", name);
    TENCAST_CHECK(withContext("input '" + name + "'", checkShape(shape)));
    signature.inputs.push_back({name, *type, shape});
  }
  for (const std::string &name : getDimNames(inputs, ranges)) {
    auto range = ranges.find(name);
    if (range == ranges.end())
      signature.dims.push_back({name});
    else if (range->second.min != range->second.max)
      signature.dims.push_back({name, range->second});
  }
  return signature;
}

Expected<std::vector<const Declaration *>> getOutputs(const proto::GraphProto &graph,
                                                      const ImportOptions &options) {
  auto pointers = llvm::make_pointer_range(graph.output());
  std::vector<const Declaration *> all(pointers.begin(), pointers.end());
  if (all.empty())
    return makeError("the model has no outputs");
  if (options.outputs.empty())
    return all;
  std::vector<std::string> names = getNames(all);
  std::vector<const Declaration *> kept;
  for (const std::string &name : options.outputs) {
    auto found = llvm::find(names, name);
    if (found == names.end())
      return makeError("the model has no output '{0}'; it has {1}", name, quote(names));
    if (!llvm::is_contained(kept, all[found - names.begin()]))
      kept.push_back(all[found - names.begin()]);
  }
  return kept;
}

Error checkDimNames(const proto::GraphProto &graph, const ImportOptions &options,
                    ArrayRef<std::string> computed) {
  std::vector<std::string> names = getDimNames(getFedInputs(graph), options.dims);
  for (const std::string &name : llvm::make_first_range(options.dims))
    if (!llvm::is_contained(names, name) && !llvm::is_contained(computed, name))
      return makeError("the model has no free dimension '{0}'; it has {1}", name, quote(names));
  return Error::success();
}

bool declareOutputs(const proto::GraphProto &graph, const ImportOptions &options,
                    Signature &signature) {
  // declareInputs and getOutputs have accepted these options.
  Ranges ranges = llvm::cantFail(getRanges(graph, options));
  for (const Declaration *output : llvm::cantFail(getOutputs(graph, options))) {
    std::optional<ElementType> type = llvm::expectedToOptional(getDeclaredType(*output));
    if (!type)
      return false;
    signature.outputs.push_back({output->name(), *type, getShape(*output, ranges)});
  }
  return true;
}

} // namespace tencast::onnx
