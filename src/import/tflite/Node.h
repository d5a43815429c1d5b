// One operator of a subgraph while it is lowered, and the tables of operators.
#pragma once

#include "import/NodeBuilder.h"
#include "import/tflite/Scope.h"

#include <functional>

namespace tencast::tflite {

/// The type of a tensor that has one scale: an integer `q` stands for `scale * (q - zeroPoint)`.
struct QuantizedType {
  ElementType storage = ElementType::Int8;
  float scale = 1;
  int64_t zeroPoint = 0;

  bool operator==(const QuantizedType &) const = default;
  /// From its steps to those of `other`. Rounding that to float would move some results by 1.
  double getFactor(const QuantizedType &other) const { return double(scale) / other.scale; }
};

/// Fails unless the tensor has 8 or 16 bits, and one scale.
Expected<QuantizedType> getQuantizedType(const TensorInfo &tensor);

class Node : public NodeBuilder {
public:
  Node(Scope &scope, const Subgraph &subgraph, const OperatorInfo &op, Tensors inputs)
      : NodeBuilder({scope.context, op.type, op.name}, std::move(inputs), op.outputs.size()),
        scope(scope), subgraph(subgraph), op(op) {}

  /// The table `Options` of the schema. If the operator has none, each field has its default.
  template <typename Options>
  const Options &getOptions() const {
    const void *table = nullptr;
    if (constexpr auto kind = schema::BuiltinOptionsTraits<Options>::enum_value;
        kind != schema::BuiltinOptions::NONE)
      table = op.raw->builtin_options_type() == kind ? op.raw->builtin_options() : nullptr;
    else if (op.raw->builtin_options_2_type() == schema::BuiltinOptions2Traits<Options>::enum_value)
      table = op.raw->builtin_options_2();
    return *static_cast<const Options *>(table ? table : getEmptyTable());
  }

  /// The input or output must exist.
  const TensorInfo &getInputInfo(size_t i) const { return subgraph.tensors[op.inputs[i]]; }
  const TensorInfo &getOutputInfo(size_t i = 0) const { return subgraph.tensors[op.outputs[i]]; }
  bool isQuantized(size_t i = 0) const { return bool(getInputInfo(i).quantization); }
  Expected<QuantizedType> getInputType(size_t i = 0) const {
    return getQuantizedType(getInputInfo(i));
  }
  Expected<QuantizedType> getOutputType(size_t i = 0) const {
    return getQuantizedType(getOutputInfo(i));
  }
  /// The type of an output that holds indices or extents.
  Expected<ElementType> getIndexType(size_t i = 0) const;

  /// An input of one element, with no axes. `what` names it in messages.
  Expected<Tensor> getScalar(size_t i, StringRef what);
  /// An input that names one axis, made non-negative.
  Expected<int64_t> getAxis(size_t i, int64_t rank);
  /// An input of `[axes, 2]`, as a list: the numbers before each axis, and then those after.
  Expected<Tensor> getMargins(size_t i, int64_t axes);
  /// The element of the first input's type that stands for 0 in the output.
  Tensor getZero();

  /// The value of the variable tensor at input `i`, in a shape with as many elements.
  Expected<Tensor> readState(size_t i, ArrayRef<Expr> shape);
  /// Its new value, once it has been read.
  Error writeState(size_t i, const Tensor &value);
  /// For an `Operator::lower` whose results are those of a subgraph.
  Expected<Tensor> setOutputs(ArrayRef<Tensor> results);

  /// A list of `int32_t`, `int64_t` or `float`, as a constant called NODE:WHAT.
  template <typename Number>
  Tensor makeConstant(ArrayRef<Number> numbers, StringRef what);
  /// Runs the ops that give a constant tensor now, so that the model holds only the result.
  Expected<Tensor> precompute(const Tensor &tensor, StringRef what);

  Scope &scope;
  const Subgraph &subgraph;
  const OperatorInfo &op;

private:
  static const void *getEmptyTable();
  Tensor makeConstant(const graph::Blob &bytes, ElementType type, ArrayRef<Expr> shape,
                      StringRef what);
};

/// The axes that a reduction's second input lists, sorted and each once.
Expected<Ints> readReducedAxes(Node &node);

struct Operator {
  static constexpr int64_t anyCount = -1;

  StringRef name;
  StringRef inputs; ///< Their types: see `NodeBuilder::checkInputs`.
  /// Returns the first output, or null if it has set that itself, and sets any others.
  std::function<Expected<Tensor>(Node &)> lower;
  int64_t outputs = 1;
  bool isCustom = false;
};

using Operators = std::vector<Operator>;

Operators getActivationOperators();
Operators getArithmeticOperators();
Operators getControlOperators();
Operators getConvolutionOperators();
Operators getDetectionOperators();
Operators getElementwiseOperators();
Operators getImageOperators();
Operators getIndexingOperators();
Operators getMatrixOperators();
Operators getNormalizationOperators();
Operators getPoolingOperators();
Operators getRecurrentOperators();
Operators getReductionOperators();
Operators getShapeOperators();
Operators getSignalOperators();
Operators getSliceOperators();
Operators getStorageOperators();

/// Null if it is not supported.
const Operator *findOperator(const OperatorInfo &op);
OperatorFamilies listOperators();

} // namespace tencast::tflite
