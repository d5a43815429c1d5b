// Operators that make a tensor from a few numbers.
#include "import/Constants.h"
#include "import/Indexing.h"
#include "import/onnx/Strings.h"

#include <numbers>

namespace tencast::onnx {
namespace {

Tensor makeInts(Node &node, ArrayRef<Expr> shape, ArrayRef<int64_t> values) {
  return node.getKnownValues().materialize(node.getBuilder(), ElementType::Int64, shape,
                                           Exprs(values.begin(), values.end()));
}

Expected<Tensor> lowerConstant(Node &node) {
  if (node.has("value_int"))
    return makeInts(node, {}, node.getInt("value_int", 0));
  if (node.has("value_float"))
    return makeConstant<float>(node, std::array{node.getFloat("value_float", 0)}, {});
  if (node.has("value_ints")) {
    Ints values = node.getInts("value_ints");
    return makeInts(node, Expr(std::ssize(values)), values);
  }
  if (node.has("value_floats"))
    return makeConstant<float>(node, node.getFloats("value_floats"));
  TENCAST_TRY(Tensor strings, lowerStringConstant(node));
  if (strings)
    return strings;
  TENCAST_TRY(Tensor value, node.getTensor(node.has("sparse_value") ? "sparse_value" : "value"));
  if (!value)
    return makeError("it has no value");
  return value;
}

Expected<Tensor> lowerConstantOfShape(Node &node) {
  TENCAST_TRY(Exprs shape, node.getShape(node.getInput(0), "input"));
  TENCAST_TRY(Tensor value, node.getTensor("value"));
  if (!value)
    return node.fill(shape, ElementType::Float32, 0);
  if (value.getElementCount() != 1)
    return makeError("'value' must have one element");
  return node.map(shape, [&](Point &point) { return point.readOnly(value); });
}

Expected<Tensor> lowerRange(Node &node) {
  node.ignore({"stash_type"});
  return makeRange(node);
}

Expected<Tensor> lowerEyeLike(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkRank(x, 2, 2, "the input"));
  TENCAST_TRY(ElementType type, node.getType("dtype", x.type));
  int64_t diagonal = node.getInt("k", 0);
  return node.map(x.getShape(), [&](Point &at) {
    return (at.index(at[1] - at[0]) == at.index(diagonal)).to(type);
  });
}

/// `a0 - a1 * cos(x) + a2 * cos(2 * x)`, over one period.
Expected<Tensor> lowerWindow(Node &node, double a0, double a1, double a2) {
  TENCAST_TRY(Expr size, node.getSize(node.getInput(0), "size"));
  TENCAST_CHECK(node.require(size, "'size' is negative"));
  TENCAST_TRY(ElementType type, node.getType("output_datatype", ElementType::Float32));
  Expr period = node.getFlag("periodic", true) ? size : size - 1;
  return node.map(size, [&](Point &at) {
    Scalar x = at.index(at[0], ElementType::Float64) * (2 * std::numbers::pi) /
               at.index(period, ElementType::Float64);
    return (a0 - x.apply<math::CosOp>() * a1 + (x * 2).apply<math::CosOp>() * a2).to(type);
  });
}

Expected<Tensor> lowerHammingWindow(Node &node) {
  if (node.getOpset() < 29)
    return lowerWindow(node, 25.0 / 46, 21.0 / 46, 0);
  return lowerWindow(node, node.getFloat("alpha", 0.54F), node.getFloat("beta", 0.46F), 0);
}

} // namespace

Operators getGeneratorOperators() {
  return {
      {"BlackmanWindow", "x", [](Node &node) { return lowerWindow(node, 0.42, 0.5, 0.08); }},
      {"Constant", "", lowerConstant},
      {"ConstantOfShape", "x", lowerConstantOfShape},
      {"EyeLike", "a", lowerEyeLike},
      {"HammingWindow", "x", lowerHammingWindow},
      {"HannWindow", "x", [](Node &node) { return lowerWindow(node, 0.5, 0.5, 0); }},
      {"Range", "n==", lowerRange},
  };
}

} // namespace tencast::onnx
