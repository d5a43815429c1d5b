// Operators that make a tensor from a few numbers.
#include "import/onnx/Node.h"
#include "tencast.h"

#include <numbers>

namespace tencast::onnx {
namespace {

Tensor makeFloats(Node &node, ArrayRef<Expr> shape, ArrayRef<double> values) {
  auto floats = std::make_shared<std::vector<float>>(values.begin(), values.end());
  graph::Blob bytes{{floats, reinterpret_cast<const char *>(floats->data())},
                    static_cast<int64_t>(floats->size() * sizeof(float))};
  graph::Builder &builder = node.getBuilder();
  return {builder.constant(graph::TensorType::get(shape, builder.getF32Type()), bytes, "floats"),
          ElementType::Float32};
}

Tensor makeInts(Node &node, ArrayRef<Expr> shape, ArrayRef<int64_t> values) {
  return node.getKnownValues().materialize(node.getBuilder(), ElementType::Int64, shape,
                                           Exprs(values.begin(), values.end()));
}

Expected<Tensor> lowerConstant(Node &node) {
  if (node.has("value_int"))
    return makeInts(node, {}, node.getInt("value_int", 0));
  if (node.has("value_float"))
    return makeFloats(node, {}, node.getFloat("value_float", 0));
  if (node.has("value_ints")) {
    Ints values = node.getInts("value_ints");
    return makeInts(node, Expr(std::ssize(values)), values);
  }
  if (node.has("value_floats")) {
    SmallVector<double> values = node.getFloats("value_floats");
    return makeFloats(node, Expr(std::ssize(values)), values);
  }
  TENCAST_TRY(Tensor value, node.getTensor(node.has("sparse_value") ? "sparse_value" : "value"));
  if (!value)
    return makeError("it needs a numeric value; strings are not supported");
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

/// For bounds that only a run can tell.
Expected<Tensor> lowerComputedRange(Node &node) {
  ElementType type = node.getInput(0).type;
  ElementType wide = isFloat(type) ? ElementType::Float64 : ElementType::Int64;
  Tensors operands;
  for (const Tensor &input : node.getInputs()) {
    TENCAST_CHECK(node.requireEqual(input.getElementCount(), 1, "its inputs must be scalars"));
    operands.push_back(node.cast(node.reshape(input, {}), wide));
  }
  node.assertEach(
      operands[2], [](Point &, Scalar delta) { return delta != 0; }, TENCAST_DIVISION_BY_ZERO,
      "'delta' is 0");
  Tensor length = node.map({}, [&](Point &at) {
    Scalar delta = at.read(operands[2]);
    Scalar limit = at.read(operands[1]);
    Scalar start = at.read(operands[0]);
    if (isFloat(type))
      return max(ceil((limit - start) / delta), 0).to(ElementType::Int64);
    Scalar descends = delta < 0;
    Scalar low = select(descends, limit, start);
    Scalar high = select(descends, start, limit);
    // The distance, and the magnitude of the lowest delta, take all 64 bits.
    Scalar distance = (high - low - 1).to(ElementType::UInt64);
    Scalar steps = min(distance / abs(delta).to(ElementType::UInt64), 0x1p62);
    return select(low < high, steps.to(ElementType::Int64) + 1, 0);
  });
  return node.map(node.defineSize(length, "length"), [&](Point &at) {
    return (at.index(at[0], wide) * at.read(operands[2]) + at.read(operands[0])).to(type);
  });
}

Expected<Tensor> lowerIntegerRange(Node &node) {
  TENCAST_TRY(Expr start, node.getExpr(node.getInput(0), "start"));
  TENCAST_TRY(Expr limit, node.getExpr(node.getInput(1), "limit"));
  TENCAST_TRY(Expr delta, node.getExpr(node.getInput(2), "delta"));
  for (const Expr &operand : {start, limit, delta})
    if (!llvm::isInt<56>(operand.getConstantTerm())) // Arithmetic on expressions would wrap.
      return lowerComputedRange(node);
  if (!delta.isNonNegative() && !provablyLess(delta, 0))
    return lowerComputedRange(node);
  Expr direction = provablyLess(delta, 0) ? -1 : 1;
  TENCAST_CHECK(node.require(delta * direction - 1, "'delta' is 0, or of unknown sign"));
  Expr length = maximum(ceilDiv((limit - start) * direction, delta * direction), 0);
  return node.map(
      length, [&](Point &at) { return at.index(start + at[0] * delta, node.getInput(0).type); });
}

Expected<Tensor> lowerRange(Node &node) {
  node.ignore({"stash_type"});
  ElementType type = node.getInput(0).type;
  if (!llvm::all_of(node.getInputs(), [&](const Tensor &input) { return node.isKnown(input); }))
    return lowerComputedRange(node);
  if (!isFloat(type) || llvm::all_of(node.getInputs(), [&](const Tensor &input) {
        return node.getKnownValues().find(input).has_value();
      }))
    return lowerIntegerRange(node);
  if (llvm::any_of(node.getInputs(), [&](const Tensor &input) {
        return node.getKnownValues().getDependence(input.value) >= Dependence::Dimensions;
      }))
    return lowerComputedRange(node);
  TENCAST_TRY(double start, node.getFloat(node.getInput(0), "start"));
  TENCAST_TRY(double limit, node.getFloat(node.getInput(1), "limit"));
  TENCAST_TRY(double delta, node.getFloat(node.getInput(2), "delta"));
  double length = std::ceil((limit - start) / delta);
  if (!(std::abs(length) < 0x1p62))
    return makeError("there is no range from {0} to {1} in steps of {2}", start, limit, delta);
  return node.map(Expr(std::max<int64_t>(std::llround(length), 0)), [&](Point &at) {
    return (at.index(at[0], ElementType::Float64) * delta + start).to(type);
  });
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
