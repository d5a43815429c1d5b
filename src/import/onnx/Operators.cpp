// Joins the families' tables, and checks a node against its operator's row.
#include "import/NarrowTypes.h"
#include "import/onnx/Families.h"
#include "import/onnx/FlowNode.h"

#include "import/onnx/tencast_onnx.pb.h"
#include <deque>

namespace tencast::onnx {
namespace {

/// In the order of the documentation.
constexpr auto families = std::to_array<std::pair<StringRef, Operators (*)()>>({
    {"Elementwise", getElementwiseOperators},
    {"Shapes", getShapeOperators},
    {"Slices and pads", getSliceOperators},
    {"Gathers", getGatherOperators},
    {"Scatters", getScatterOperators},
    {"Selection and sorting", getSelectionOperators},
    {"Generators", getGeneratorOperators},
    {"Random numbers", getRandomOperators},
    {"Reductions", getReductionOperators},
    {"Cumulative", getScanOperators},
    {"Normalisations", getNormalizationOperators},
    {"Matrices", getMatrixOperators},
    {"Convolutions", getConvolutionOperators},
    {"Pools", getPoolingOperators},
    {"Resizing", getResizeOperators},
    {"Sampling", getSamplingOperators},
    {"Signals", getSignalOperators},
    {"Attention", getAttentionOperators},
    {"Recurrent layers", getRecurrentOperators},
    {"Quantisation", getQuantizationOperators},
    {"Losses", getLossOperators},
    {"ONNX Runtime's fused layers", getMicrosoftFusedOperators},
    {"ONNX Runtime's attention", getMicrosoftAttentionOperators},
    {"ONNX Runtime's quantisation", getMicrosoftQuantizedOperators},
});

constexpr auto flowFamilies = std::to_array<std::pair<StringRef, FlowOperators (*)()>>({
    {"Branches", getBranchOperators},
    {"Loops", getLoopOperators},
    {"Sequences and optionals", getSequenceOperators},
});

/// What an input should have been, or nothing if it fits its letter.
std::optional<StringRef> findMismatch(char letter, const Node &node, size_t i) {
  ElementType type = node.getInput(i).type;
  auto unless = [](bool fits, StringRef wanted) {
    return fits ? std::nullopt : std::optional(wanted);
  };
  if (isNarrow(type) && StringRef("nfi").contains(letter))
    return "cast or dequantised to a wider type first";
  switch (letter) {
  case 'N':
  case 'n':
    return unless(type != ElementType::Bool, "a number");
  case 'F':
  case 'f':
    return unless(isFloat(type), "a float");
  case 'i':
    return unless(type != ElementType::Bool && !isFloat(type), "an integer");
  case 'b':
    return unless(type == ElementType::Bool, "bool");
  case 'x':
    return unless(type == ElementType::Int32 || type == ElementType::Int64, "int32 or int64");
  case '=':
  case '<': {
    Tensor other = node.getInput(letter == '=' ? 0 : i - 1);
    return unless(!other || type == other.type, getInfo(other.type).name);
  }
  default:
    return std::nullopt;
  }
}

Error checkInputs(StringRef pattern, const Node &node) {
  bool repeats = pattern.consume_back("*");
  auto [leading, trailing] = pattern.split('|');
  std::string letters;
  SmallVector<bool> isMandatory;
  for (char letter : leading) {
    if (letter == '?') {
      isMandatory.back() = false;
    } else {
      letters += letter;
      isMandatory.push_back(true);
    }
  }
  letters += trailing;
  size_t count = node.getInputs().size();
  if (count > letters.size() && !repeats)
    return makeError("it has {0} inputs, but takes at most {1}", count, letters.size());

  for (size_t i = 0; i < std::max(count, isMandatory.size()); ++i) {
    Tensor input = node.getInput(i);
    if (!input && (i < isMandatory.size() ? isMandatory[i] : repeats))
      return makeError("input {0} is missing", i);
    if (!input)
      continue;
    if (auto wanted = findMismatch(letters[std::min(i, letters.size() - 1)], node, i))
      return makeError("input {0} has the type {1}, but must be {2}", i, getInfo(input.type).name,
                       *wanted);
  }
  return Error::success();
}

} // namespace

const Operator *findOperator(StringRef name) {
  static const llvm::StringMap<Operator> table = [] {
    llvm::StringMap<Operator> rows;
    for (auto *getFamily : llvm::make_second_range(families))
      for (const Operator &row : getFamily())
        rows[row.name] = row;
    return rows;
  }();
  auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

std::optional<FlowOperator> findFlowOperator(StringRef name) {
  for (auto *getFamily : llvm::make_second_range(flowFamilies))
    for (const FlowOperator &row : getFamily())
      if (row.name == name)
        return row;
  return std::nullopt;
}

OperatorFamilies listOperators() {
  OperatorFamilies list;
  for (auto [title, getFamily] : families) {
    list.push_back({title.str(), {}});
    for (const Operator &row : getFamily())
      list.back().second.push_back(row.name.str());
  }
  for (auto [title, getFamily] : flowFamilies) {
    list.push_back({title.str(), {}});
    for (const FlowOperator &row : getFamily())
      list.back().second.push_back(row.name.str());
  }
  return list;
}

Error lower(const Operator &op, Node &node) {
  TENCAST_CHECK(checkInputs(op.inputs, node));
  TENCAST_TRY(Tensor first, op.lower(node));
  node.setOutput(0, first);
  TENCAST_CHECK(node.checkAttributes());
  for (const Tensor &output : node.getOutputs())
    if (output)
      TENCAST_CHECK(checkShape(output.getShape()));
  return Error::success();
}

Expected<Tensors> Node::call(StringRef type, ArrayRef<Tensor> operands, ArrayRef<Setting> settings,
                             size_t outputCount, int64_t version) {
  using Attribute = proto::AttributeProto;
  std::deque<Attribute> made;
  auto make = [&](Attribute::AttributeType kind) {
    made.emplace_back().set_type(kind);
    return &made.back();
  };
  Attributes passed;
  for (const auto &[key, value] : settings) {
    if (const auto *integer = std::get_if<int64_t>(&value))
      make(Attribute::INT)->set_i(*integer);
    else if (const auto *number = std::get_if<double>(&value))
      make(Attribute::FLOAT)->set_f(float(*number));
    else if (const auto *text = std::get_if<StringRef>(&value))
      make(Attribute::STRING)->set_s(text->str());
    else
      used.insert(key);
    if (const Attribute *attribute = value.index() ? &made.back() : attributes.lookup(key))
      passed[key] = attribute;
  }
  Node part(TensorBuilder(*this), model, version, Tensors(operands), passed, outputCount);
  TENCAST_CHECK(lower(*findOperator(type), part));
  return Tensors(part.getOutputs());
}

Expected<Tensor> Node::call(StringRef type, ArrayRef<Tensor> operands, ArrayRef<Setting> settings) {
  TENCAST_TRY(Tensors results, call(type, operands, settings, 1));
  return results.front();
}

} // namespace tencast::onnx
