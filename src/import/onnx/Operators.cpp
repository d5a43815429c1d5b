// Joins the families' tables, and checks a node against its operator's row.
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
    {"Tree ensembles", getTreeOperators},
    {"Linear models", getLinearModelOperators},
    {"Support vector machines and distances", getSvmOperators},
    {"Numeric features", getFeatureOperators},
    {"Categories and n-grams", getEncoderOperators},
    {"Optimisers", getOptimizerOperators},
    {"ONNX Runtime's fused layers", getMicrosoftFusedOperators},
    {"ONNX Runtime's attention", getMicrosoftAttentionOperators},
    {"ONNX Runtime's quantisation", getMicrosoftQuantizedOperators},
});

constexpr auto flowFamilies = std::to_array<std::pair<StringRef, FlowOperators (*)()>>({
    {"Branches", getBranchOperators},
    {"Loops", getLoopOperators},
    {"Sequences and optionals", getSequenceOperators},
    {"Maps", getMapOperators},
    {"Attention with subgraphs", getFlexAttentionOperators},
});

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
  TENCAST_CHECK(node.checkInputs(op.inputs));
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
