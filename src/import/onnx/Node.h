// One node of a model, as an operator's lowering sees it, and the tables of operators.
#pragma once

#include "import/NodeBuilder.h"
#include "import/onnx/Model.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallSet.h"
#include "llvm/ADT/StringSet.h"

#include <functional>
#include <variant>

namespace tencast::onnx {

/// The newest version of the default domain whose meanings are implemented.
inline constexpr int64_t newestOpset = 29;
/// The same for ai.onnx.ml.
inline constexpr int64_t newestMlOpset = 5;

using Attributes = llvm::SmallMapVector<StringRef, const proto::AttributeProto *, 8>;

class Node : public NodeBuilder {
public:
  Node(TensorBuilder emitter, const Model &model, int64_t opset, Tensors inputs,
       Attributes attributes, size_t outputCount)
      : NodeBuilder(std::move(emitter), std::move(inputs), outputCount), model(model), opset(opset),
        attributes(std::move(attributes)) {}

  int64_t getOpset() const { return opset; }

  using NodeBuilder::getFloat;
  using NodeBuilder::getFloats;
  using NodeBuilder::getInts;

  /// A list that was the attribute `name` in older opsets, and is input `i` in newer ones. Empty if
  /// the node has neither.
  Expected<Exprs> getList(size_t i, StringRef name);
  /// The same, through `getSizes`.
  Expected<Exprs> getSizeList(size_t i, StringRef name, const Expr &most = Expr::unboundedDim);
  /// Such a list of axes, each made non-negative.
  Expected<Ints> getAxes(size_t i, int64_t rank);

  //===--- Strings ----------------------------------------------------------------------------===//
  // A tensor of them holds indices into the table. Strings.cpp lists the operators that get one.

  const StringTable &getStringTable() const { return model.getStrings(); }
  bool holdsStrings(size_t input) const { return stringInputs.contains(input); }
  bool givesStrings(size_t output) const { return stringOutputs.contains(output); }
  void markStringInput(size_t input) { stringInputs.insert(input); }
  void markStrings(size_t output) { stringOutputs.insert(output); }
  /// Null unless the attribute is a tensor of strings.
  const proto::TensorProto *findStringTensor(StringRef name);

  //===--- Attributes -------------------------------------------------------------------------===//
  // One of the wrong type reads as absent, and `checkAttributes` then fails.

  bool has(StringRef name) const { return attributes.contains(name); }
  int64_t getInt(StringRef name, int64_t fallback);
  bool getFlag(StringRef name, bool fallback = false) { return getInt(name, fallback) != 0; }
  double getFloat(StringRef name, float fallback);
  StringRef getString(StringRef name, StringRef fallback);
  SmallVector<StringRef> getStrings(StringRef name);
  Ints getInts(StringRef name, ArrayRef<int64_t> fallback = {});
  SmallVector<double> getFloats(StringRef name);
  /// Null if absent.
  Expected<Tensor> getTensor(StringRef name);
  /// Fails if absent.
  Expected<const proto::GraphProto *> getGraph(StringRef name);
  Expected<ElementType> getType(StringRef name, ElementType fallback);
  /// An integer in [least, 2^31); a `fallback` below `least` makes the attribute mandatory.
  Expected<int64_t> getCount(StringRef name, int64_t fallback, int64_t least = 1);
  /// The attribute "axis", made non-negative.
  Expected<int64_t> getAxis(int64_t fallback, int64_t rank);
  /// One of `choices`, of which the first is the default.
  Expected<StringRef> getChoice(StringRef name, ArrayRef<StringRef> choices);
  /// Says that these make no difference to the result.
  void ignore(ArrayRef<StringRef> names) { used.insert_range(names); }
  /// Fails if an attribute was never read: it might have changed the operator's meaning.
  Error checkAttributes() const;

  //===--- Operators in terms of others -------------------------------------------------------===//

  /// An attribute for `call`. With no value it is this node's own, if the node has one.
  struct Setting {
    StringRef name;
    std::variant<std::monostate, int64_t, double, StringRef> value = std::monostate();
  };
  /// Lowers an operator of the default domain as a part of this node. Gives its first outputs.
  Expected<Tensors> call(StringRef type, ArrayRef<Tensor> operands, ArrayRef<Setting> settings,
                         size_t outputCount, int64_t version = newestOpset);
  Expected<Tensor> call(StringRef type, ArrayRef<Tensor> operands, ArrayRef<Setting> settings = {});

private:
  const proto::AttributeProto *find(StringRef name, int type);

  const Model &model;
  int64_t opset;
  Attributes attributes;
  llvm::StringSet<> used;
  std::vector<std::shared_ptr<const proto::AttributeProto>> parsedLists;
  llvm::SmallSet<size_t, 2> stringInputs;
  llvm::SmallSet<size_t, 2> stringOutputs;
};

struct Operator {
  StringRef name;
  StringRef inputs; ///< Their types: see `NodeBuilder::checkInputs`.
  /// Returns the first output, and sets any others.
  std::function<Expected<Tensor>(Node &)> lower;
};

using Operators = std::vector<Operator>;

Operators getAttentionOperators();
Operators getConvolutionOperators();
Operators getElementwiseOperators();
Operators getEncoderOperators();
Operators getFeatureOperators();
Operators getGatherOperators();
Operators getGeneratorOperators();
Operators getLinearModelOperators();
Operators getLossOperators();
Operators getMatrixOperators();
Operators getMicrosoftAttentionOperators();
Operators getMicrosoftFusedOperators();
Operators getMicrosoftQuantizedOperators();
Operators getNormalizationOperators();
Operators getOptimizerOperators();
Operators getPoolingOperators();
Operators getQuantizationOperators();
Operators getRandomOperators();
Operators getRecurrentOperators();
Operators getReductionOperators();
Operators getResizeOperators();
Operators getSamplingOperators();
Operators getScanOperators();
Operators getScatterOperators();
Operators getSelectionOperators();
Operators getShapeOperators();
Operators getSignalOperators();
Operators getSliceOperators();
Operators getSvmOperators();
Operators getTreeOperators();

/// Null if it is not supported. Outside the default domain, the name is DOMAIN.TYPE.
const Operator *findOperator(StringRef name);

/// Checks the node against the operator's row, lowers it, and checks what came out.
Error lower(const Operator &op, Node &node);

} // namespace tencast::onnx
