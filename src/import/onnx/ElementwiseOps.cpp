// Operators that work on each element alone: arithmetic, logic, activations and casts.
#include "import/Arithmetic.h"
#include "import/Bits.h"
#include "import/NarrowTypes.h"
#include "import/Unrounded.h"
#include "import/onnx/Strings.h"

#include <numbers>
#include <numeric>

namespace tencast::onnx {
namespace {

using Lowering = decltype(Operator::lower);
using BinaryFunction = Scalar (*)(Scalar, Scalar);

//===--- Kinds of row -------------------------------------------------------------------------===//

Lowering unary(Scalar (*compute)(Scalar)) {
  return [=](Node &node) { return node.unary(node.getInput(0), compute); };
}

template <typename Op>
Lowering unary() {
  return unary([](Scalar x) { return x.apply<Op>(); });
}

/// A unary operator with a float attribute.
Lowering unary(StringRef name, float fallback, Scalar (*compute)(Scalar, double)) {
  return [=](Node &node) {
    double parameter = node.getFloat(name, fallback);
    return node.unary(node.getInput(0), [&](Scalar x) { return compute(x, parameter); });
  };
}

/// Combines all the inputs, from the left.
Expected<Tensor> combineInputs(Node &node, llvm::function_ref<Scalar(Scalar, Scalar)> combine) {
  return node.elementwise(node.getInputs(), node.getInput(0).type, [&](ArrayRef<Scalar> x) {
    return std::accumulate(x.begin() + 1, x.end(), x.front(), combine);
  });
}

Lowering binary(BinaryFunction combine) {
  return [=](Node &node) { return combineInputs(node, combine); };
}

Lowering comparison(BinaryFunction compare) {
  return [=](Node &node) {
    return node.elementwise(node.getInputs(), ElementType::Bool,
                            [&](ArrayRef<Scalar> x) { return compare(x[0], x[1]); });
  };
}

constexpr std::array<llvm::StringLiteral, 11> operatorsWithAxis = {
    "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"};

/// Before opset 7, `broadcast` repeats B to the shape of A, and `axis` says where in A its axes
/// lie.
Lowering withAxis(StringRef type, const Lowering &lowering) {
  return [=](Node &node) -> Expected<Tensor> {
    if (node.getOpset() >= 7)
      return lowering(node);
    Tensor a = node.getInput(0);
    Tensor b = node.getInput(1);
    // Caffe2, where these operators come from, writes -1 for the last axes.
    int64_t axis = node.getInt("axis", -1);
    if (!node.getFlag("broadcast"))
      return lowering(node);
    if (b.getElementCount() == 1) {
      b = node.reshape(b, {});
    } else if (axis != -1) {
      if (axis < 0 || axis > a.getRank() - b.getRank())
        return makeError("B, of the shape {0}, does not fit in {1} from axis {2} on",
                         describe(b.getShape()), describe(a.getShape()), axis);
      b = node.alignTo(b, axis, a.getRank());
    }
    TENCAST_CHECK(node.requireBroadcastable(b, a.getShape(), "B"));
    return node.call(type, {a, b});
  };
}

//===--- Arithmetic ---------------------------------------------------------------------------===//

Expected<Tensor> lowerDiv(Node &node) {
  assertDivisor(node);
  return combineInputs(node, std::divides());
}

Expected<Tensor> lowerMod(Node &node) {
  assertDivisor(node);
  return node.getFlag("fmod") ? combineInputs(node, std::modulus()) : combineInputs(node, floorMod);
}

Expected<Tensor> lowerMean(Node &node) {
  TENCAST_TRY(Tensor sum, combineInputs(node, std::plus()));
  return node.unary(sum,
                    [&](Scalar x) { return x / static_cast<double>(node.getInputs().size()); });
}

Expected<Tensor> lowerBitShift(Node &node) {
  TENCAST_TRY(StringRef direction, node.getChoice("direction", {"", "LEFT", "RIGHT"}));
  if (direction.empty())
    return makeError("the attribute 'direction' is missing");
  return combineInputs(node, [&](Scalar x, Scalar amount) {
    return direction == "LEFT" ? x << amount : x >> amount;
  });
}

Expected<Tensor> lowerClip(Node &node) {
  Tensor x = node.getInput(0);
  // Before opset 11 the bounds were attributes.
  auto getBound = [&](size_t i, StringRef name) {
    return node.has(name) ? node.fill({}, x.type, node.getFloat(name, 0)) : node.getInput(i);
  };
  Tensor low = getBound(1, "min");
  Tensor high = getBound(2, "max");
  for (const Tensor &bound : {low, high})
    if (bound && bound.getElementCount() != 1)
      return makeError("a bound has the shape {0}, but must be a scalar",
                       describe(bound.getShape()));
  return node.map(x.getShape(), [&](Point &point) {
    Scalar y = point.read(x).to(getComputeType(x.type));
    if (low)
      y = max(y, point.readOnly(low).to(y.getType()));
    if (high)
      y = min(y, point.readOnly(high).to(y.getType()));
    return y.to(x.type);
  });
}

Expected<Tensor> lowerIsInf(Node &node) {
  bool positive = node.getFlag("detect_positive", true);
  bool negative = node.getFlag("detect_negative", true);
  // Models ask this to find what overflows their type.
  Tensor stored = roundToType(node.getBuilder(), node.getInput(0));
  return node.elementwise(stored, ElementType::Bool, [&](ArrayRef<Scalar> x) {
    return ((x[0] == infinity) & positive) | ((x[0] == -infinity) & negative);
  });
}

Expected<Tensor> lowerIsNaN(Node &node) {
  return node.elementwise(node.getInputs(), ElementType::Bool,
                          [](ArrayRef<Scalar> x) { return isNaN(x[0]); });
}

Expected<Tensor> lowerWhere(Node &node) {
  return node.elementwise(node.getInputs(), node.getInput(1).type,
                          [](ArrayRef<Scalar> x) { return select(x[0], x[1], x[2]); });
}

//===--- Activations --------------------------------------------------------------------------===//

Scalar sigmoid(Scalar x) { return 1 / (1 + exp(-x)); }
Scalar swish(Scalar x, double alpha) { return x * sigmoid(alpha == 1 ? x : x * alpha); }
Scalar elu(Scalar x, double alpha) { return select(x < 0, x.apply<math::ExpM1Op>() * alpha, x); }
Scalar celu(Scalar x, double alpha) {
  return select(x < 0, (x / alpha).apply<math::ExpM1Op>() * alpha, x);
}
/// `log(1 + exp(x))`, in a form that cannot overflow.
Scalar softplus(Scalar x) { return max(x, 0) + exp(-abs(x)).apply<math::Log1pOp>(); }

/// For negative `x`, `1 + erf(x)` cancels. `erfc` is slower, but keeps those digits.
Lowering gelu(bool keepsTail) {
  return [=](Node &node) -> Expected<Tensor> {
    TENCAST_TRY(StringRef approximation, node.getChoice("approximate", {"none", "tanh"}));
    return node.unary(node.getInput(0), [&](Scalar x) {
      Scalar half = x * 0.5;
      if (approximation == "tanh")
        return half * (tanh((x + power(x, 3) * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1);
      Scalar scaled = x * (1 / std::numbers::sqrt2);
      return half * (keepsTail ? (-scaled).apply<math::ErfcOp>() : scaled.apply<math::ErfOp>() + 1);
    });
  };
}

/// Multiplies an activation of the first input by the second.
Lowering gated(const Lowering &activation) {
  return [=](Node &node) -> Expected<Tensor> {
    TENCAST_TRY(Tensor gate, activation(node));
    TENCAST_TRY(Tensor linear, node.conform(node.getInput(1), gate.getShape(), "B"));
    return node.binary(gate, linear, std::multiplies());
  };
}

Expected<Tensor> lowerPRelu(Node &node) {
  Tensor x = node.getInput(0);
  Tensor slope = node.getInput(1);
  // Before opset 7, a list of slopes has one for each channel.
  if (node.getOpset() < 7 && slope.getRank() == 1 && x.getRank() > 2)
    slope = node.alignTo(slope, 1, x.getRank());
  return node.elementwise({x, slope}, x.type, [](ArrayRef<Scalar> in) {
    return select(in[0] < 0, in[0] * in[1], in[0]);
  });
}

Expected<Tensor> lowerSelu(Node &node) {
  double alpha = node.getFloat("alpha", 1.67326319F);
  double gamma = node.getFloat("gamma", 1.05070102F);
  return node.unary(node.getInput(0), [&](Scalar x) { return elu(x, alpha) * gamma; });
}

Expected<Tensor> lowerHardSigmoid(Node &node) {
  double alpha = node.getFloat("alpha", 0.2F);
  double beta = node.getFloat("beta", 0.5F);
  return node.unary(node.getInput(0), [&](Scalar x) { return clamp(x * alpha + beta, 0, 1); });
}

Expected<Tensor> lowerShrink(Node &node) {
  double bias = node.getFloat("bias", 0);
  double threshold = node.getFloat("lambd", 0.5F);
  return node.unary(node.getInput(0), [&](Scalar element) {
    Scalar x = isFloat(element.getType()) ? element : element.to(ElementType::Float64);
    return select(x < -threshold, x + bias, select(x > threshold, x - bias, 0));
  });
}

//===--- Casts and copies ---------------------------------------------------------------------===//

Expected<ElementType> getTarget(Node &node) {
  if (!node.has("to"))
    return makeError("the attribute 'to' is missing");
  return getElementType(node.getInt("to", 0));
}

Expected<Tensor> lowerCast(Node &node) {
  if (castsStrings(node))
    return lowerStringCast(node);
  Tensor x = node.getInput(0);
  TENCAST_TRY(ElementType type, node.getInput(1) ? node.getInput(1).type : getTarget(node));
  bool saturates = node.getFlag("saturate", true);
  TENCAST_TRY(StringRef mode, node.getChoice("round_mode", {"up", "down", "nearest"}));
  if (!isNarrow(type))
    return node.castAndRound(x, type);
  RoundingMode rounding = mode == "down" ? RoundingMode::Down : RoundingMode::Up;
  if (mode == "nearest")
    rounding = RoundingMode::Nearest;
  return node.map(x.getShape(),
                  [&](Point &point) { return convert(point.read(x), type, saturates, rounding); });
}

Expected<Tensor> lowerBitCast(Node &node) {
  Tensor x = roundToType(node.getBuilder(), node.getInput(0));
  TENCAST_TRY(ElementType type, getTarget(node));
  if (getInfo(type).bits != getInfo(x.type).bits)
    return makeError("{0} and {1} differ in width", getInfo(x.type).name, getInfo(type).name);
  // The IR's booleans have one bit.
  auto asBits = [](ElementType held) {
    return held == ElementType::Bool ? ElementType::UInt8 : held;
  };
  return node.map(x.getShape(), [&](Point &point) {
    return point.read(x).to(asBits(x.type)).bitcast(asBits(type)).to(type);
  });
}

} // namespace

Operators getElementwiseOperators() {
  Operators operators{
      {"Abs", "n", unary([](Scalar x) { return abs(x); })},
      {"Acos", "f", unary<math::AcosOp>()},
      {"Acosh", "f", unary<math::AcoshOp>()},
      {"Asin", "f", unary<math::AsinOp>()},
      {"Asinh", "f", unary<math::AsinhOp>()},
      {"Atan", "f", unary<math::AtanOp>()},
      {"Atanh", "f", unary<math::AtanhOp>()},
      {"Ceil", "f", unary<math::CeilOp>()},
      {"Cos", "f", unary<math::CosOp>()},
      {"Cosh", "f", unary<math::CoshOp>()},
      {"Erf", "f", unary<math::ErfOp>()},
      {"Exp", "f", unary<math::ExpOp>()},
      {"Expm1", "f", unary<math::ExpM1Op>()},
      {"Floor", "f", unary<math::FloorOp>()},
      {"Log", "f", unary<math::LogOp>()},
      {"Log1p", "f", unary<math::Log1pOp>()},
      {"Neg", "n", unary([](Scalar x) { return -x; })},
      {"Reciprocal", "f", unary([](Scalar x) { return 1 / x; })},
      {"Round", "f", unary<math::RoundEvenOp>()},
      {"Sign", "n", unary(sign)},
      {"Sin", "f", unary<math::SinOp>()},
      {"Sinh", "f", unary<math::SinhOp>()},
      {"Sqrt", "f", unary<math::SqrtOp>()},
      {"Tan", "f", unary<math::TanOp>()},
      {"Tanh", "f", unary<math::TanhOp>()},

      {"Add", "n=", binary([](Scalar a, Scalar b) { return a + b; })},
      {"Sub", "n=", binary([](Scalar a, Scalar b) { return a - b; })},
      {"Mul", "n=", binary([](Scalar a, Scalar b) { return a * b; })},
      {"Div", "n=", lowerDiv},
      {"Mod", "n=", lowerMod},
      {"Pow", "nn", lowerPow},
      {"Max", "n|=*", binary([](Scalar a, Scalar b) { return max(a, b); })},
      {"Min", "n|=*", binary([](Scalar a, Scalar b) { return min(a, b); })},
      {"Sum", "n|=*", binary([](Scalar a, Scalar b) { return a + b; })},
      {"Mean", "f|=*", lowerMean},
      {"Clip", "n|==", lowerClip},

      {"Equal", "a=", comparison([](Scalar a, Scalar b) { return a == b; })},
      {"Greater", "n=", comparison([](Scalar a, Scalar b) { return a > b; })},
      {"GreaterOrEqual", "n=", comparison([](Scalar a, Scalar b) { return a >= b; })},
      {"Less", "n=", comparison([](Scalar a, Scalar b) { return a < b; })},
      {"LessOrEqual", "n=", comparison([](Scalar a, Scalar b) { return a <= b; })},
      {"IsInf", "F", lowerIsInf},
      {"IsNaN", "F", lowerIsNaN},
      {"Where", "ba<", lowerWhere},

      {"Not", "b", unary([](Scalar x) { return ~x; })},
      {"And", "b=", binary([](Scalar a, Scalar b) { return a & b; })},
      {"Or", "b=", binary([](Scalar a, Scalar b) { return a | b; })},
      {"Xor", "b=", binary([](Scalar a, Scalar b) { return a ^ b; })},
      {"BitwiseNot", "i", unary([](Scalar x) { return ~x; })},
      {"BitwiseAnd", "i=", binary([](Scalar a, Scalar b) { return a & b; })},
      {"BitwiseOr", "i=", binary([](Scalar a, Scalar b) { return a | b; })},
      {"BitwiseXor", "i=", binary([](Scalar a, Scalar b) { return a ^ b; })},
      {"BitShift", "i=", lowerBitShift},

      {"Celu", "f", unary("alpha", 1, celu)},
      {"Elu", "f", unary("alpha", 1, elu)},
      {"GeGLU", "f=", gated(gelu(/*keepsTail=*/true))},
      {"Gelu", "f", gelu(/*keepsTail=*/false)},
      {"HardSigmoid", "f", lowerHardSigmoid},
      {"HardSwish", "f", unary([](Scalar x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); })},
      {"LeakyRelu", "f",
       unary("alpha", 0.01F, [](Scalar x, double alpha) { return select(x < 0, x * alpha, x); })},
      {"Mish", "f", unary([](Scalar x) { return x * tanh(softplus(x)); })},
      {"PRelu", "n=", lowerPRelu},
      {"Relu", "n", unary([](Scalar x) { return max(x, 0); })},
      {"Selu", "f", lowerSelu},
      {"Shrink", "n", lowerShrink},
      {"Sigmoid", "f", unary(sigmoid)},
      {"Softplus", "f", unary(softplus)},
      {"Softsign", "f", unary([](Scalar x) { return x / (1 + abs(x)); })},
      {"SwiGLU", "f=", gated(unary("alpha", 1, swish))},
      {"Swish", "f", unary("alpha", 1, swish)},
      {"ThresholdedRelu", "f",
       unary("alpha", 1, [](Scalar x, double alpha) { return select(x > alpha, x, 0); })},

      {"BitCast", "a", lowerBitCast},
      {"Cast", "a", lowerCast},
      {"CastLike", "aa", lowerCast},
      {"Identity", "a", [](Node &node) { return node.getInput(0); }},
  };
  for (Operator &op : operators)
    if (llvm::is_contained(operatorsWithAxis, op.name))
      op.lower = withAxis(op.name, op.lower);
  return operators;
}

} // namespace tencast::onnx
