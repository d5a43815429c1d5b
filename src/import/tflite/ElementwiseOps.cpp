// Operators that work on each element alone, other than activations, sums and products.
#include "import/Arithmetic.h"
#include "import/tflite/Quantized.h"

#include <numeric>

namespace tencast::tflite {
namespace {

using ElementwiseLowering = decltype(Operator::lower);

/// Works on the numbers as they are stored, even if they are quantised, as LiteRT does.
ElementwiseLowering onStored(Scalar (*compute)(Scalar)) {
  return [=](Node &node) { return node.unary(node.getInput(0), compute); };
}

Expected<Tensor> foldInputs(Node &node, llvm::function_ref<Scalar(Scalar, Scalar)> combine) {
  return node.elementwise(node.getInputs(), node.getInput(0).type, [&](ArrayRef<Scalar> x) {
    return std::accumulate(x.begin() + 1, x.end(), x.front(), combine);
  });
}

ElementwiseLowering onStored(Scalar (*combine)(Scalar, Scalar)) {
  return [=](Node &node) { return foldInputs(node, combine); };
}

template <typename Op>
Expected<Tensor> lowerRealFunction(Node &node) {
  return applyFunction(node, [](Scalar x) { return x.apply<Op>(); });
}

Expected<Tensor> lowerAbs(Node &node) {
  if (!node.isQuantized())
    return node.unary(node.getInput(0), importer::abs);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  return node.map(node.getInput(0).getShape(), [&](Point &at) {
    Scalar size = abs(center(at.read(node.getInput(0)), input));
    return toStorage(rescale(size, input.getFactor(output)), output);
  });
}

Expected<Tensor> lowerLog(Node &node) {
  if (!node.isQuantized())
    return lowerRealFunction<math::LogOp>(node);
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  float lowest = float(getLimits(output.storage).min - output.zeroPoint) * output.scale;
  return applyFunction(node, [&](Scalar x) { return select(x <= 0, lowest, log(x)); });
}

Expected<Tensor> lowerSqrt(Node &node) {
  Tensor x = node.getInput(0);
  if (!node.isQuantized())
    return lowerRealFunction<math::SqrtOp>(node);
  TENCAST_TRY(QuantizedType input, node.getInputType());
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  // LiteRT rounds this one down.
  auto root = [&](Scalar code) {
    Scalar steps = sqrt(max(dequantize(code, input), 0)) / output.scale;
    return toStorage(min(steps, UINT16_MAX).to(ElementType::Int32), output);
  };
  if (x.type != ElementType::Int16)
    return lookUp(node, x, root);
  return node.map(x.getShape(), [&](Point &at) { return root(at.read(x)); });
}

/// `dividend / divisor * factor` of int32s, through a reciprocal. A divisor of 0 saturates.
Scalar divideInFixedPoint(const Scalar &dividend, const Scalar &divisor, double factor) {
  graph::FixedPoint fixed = getFixedPoint(factor);
  Scalar top = select(divisor < 0, -dividend, dividend);
  Scalar bottom = max(abs(divisor), 1);
  Scalar bottomBit = findTopBit(bottom);
  Scalar headroom = 31 - findTopBit(select(top < 0, ~top, top) * 2 + 1);
  Scalar reciprocal = reciprocalOfOnePlus(getFraction(bottom, bottomBit));
  Scalar quotient = rescale(top << headroom, reciprocal, 0);
  Scalar shift = headroom + bottomBit + (fixed.rightShift - fixed.leftShift);
  Scalar scaled = rescale(quotient, fixed.multiplier, clamp(shift, 0, 31));
  return select(divisor == 0, clamp(dividend, -1, 1) << 20, select(shift > 31, 0, scaled));
}

Expected<Tensor> lowerDiv(Node &node) {
  TENCAST_TRY(Bounds bounds,
              getBounds(node.getOptions<schema::DivOptions>().fused_activation_function()));
  if (!node.isQuantized()) {
    assertDivisor(node);
    return foldInputs(node, [&](Scalar a, Scalar b) { return clamp(a / b, bounds); });
  }
  TENCAST_TRY(QuantizedType lhs, node.getInputType(0));
  TENCAST_TRY(QuantizedType rhs, node.getInputType(1));
  TENCAST_TRY(QuantizedType output, node.getOutputType());
  double factor = lhs.scale / (double(rhs.scale) * output.scale);
  return node.elementwise(node.getInputs(), output.storage, [&](ArrayRef<Scalar> x) {
    Scalar dividend = center(x[0], lhs);
    return toStorage(divideInFixedPoint(dividend, center(x[1], rhs), factor), output, bounds);
  });
}

Scalar floorQuotient(Scalar a, Scalar b) {
  if (isFloat(a.getType())) {
    Scalar dividend = a.to(ElementType::Float64);
    return floor(dividend / b.to(ElementType::Float64));
  }
  Scalar quotient = a / b;
  Scalar rest = a % b;
  return select(floorMod(a, b) != rest, quotient - 1, quotient);
}

/// Arithmetic on extents stays an expression, whatever the dividend's sign.
ElementwiseLowering flooring(Expr (*ofExtents)(const Expr &, const Expr &),
                             Scalar (*ofElements)(Scalar, Scalar)) {
  return [=](Node &node) -> Expected<Tensor> {
    Tensor x = node.getInput(0);
    Tensor y = node.getInput(1);
    std::optional<Exprs> dividends = node.getKnownValues().find(x);
    std::optional<Exprs> divisors = node.getKnownValues().find(y);
    if (x.type == ElementType::Int32 && dividends && divisors &&
        (x.getShape() == y.getShape() || y.getRank() == 0) &&
        llvm::all_of(*divisors, [](const Expr &divisor) { return provablyLess(0, divisor); })) {
      for (auto [i, dividend] : llvm::enumerate(*dividends))
        dividend = ofExtents(dividend, (*divisors)[i % divisors->size()]);
      return node.getKnownValues().materialize(node.getBuilder(), x.type, x.getShape(), *dividends);
    }
    assertDivisor(node);
    return foldInputs(node, ofElements);
  };
}

/// Quantised operands are compared in steps of 2^-8.
template <typename Compare>
Expected<Tensor> lowerComparison(Node &node) {
  if (!node.isQuantized() || getInfo(node.getInput(0).type).bytes > 2)
    return node.elementwise(node.getInputs(), ElementType::Bool,
                            [](ArrayRef<Scalar> x) { return Compare()(x[0], x[1]); });
  TENCAST_TRY(QuantizedType lhs, node.getInputType(0));
  TENCAST_TRY(QuantizedType rhs, node.getInputType(1));
  // Larger steps need no bits after the point, and would overflow with them.
  double unit = std::max({1.0F, lhs.scale, rhs.scale});
  return node.elementwise(node.getInputs(), ElementType::Bool, [&](ArrayRef<Scalar> x) {
    Scalar left = rescale(center(x[0], lhs) << 8, lhs.scale / unit);
    return Compare()(left, rescale(center(x[1], rhs) << 8, rhs.scale / unit));
  });
}

Expected<Tensor> selectElements(Node &node, const Tensor &condition) {
  return node.elementwise({condition, node.getInput(1), node.getInput(2)}, node.getInput(1).type,
                          [](ArrayRef<Scalar> x) { return select(x[0], x[1], x[2]); });
}

/// A list of conditions chooses along the first axis.
Expected<Tensor> lowerSelect(Node &node) {
  Tensor condition = node.getInput(0);
  int64_t rank = node.getInput(1).getRank();
  return selectElements(
      node, condition.getRank() == 1 && rank > 1 ? node.alignTo(condition, 0, rank) : condition);
}

Scalar shiftRight(Scalar x, Scalar amount) {
  return x >> clamp(amount, 0, double(getInfo(x.getType()).bits - 1));
}

/// The narrower type has a last axis more, with the lowest part first.
Expected<Tensor> lowerBitcast(Node &node) {
  Tensor x = node.getInput(0);
  ElementType type = node.getOutputInfo().type;
  if (type == ElementType::Bool || getInfo(type).bits < 8)
    return makeError("nothing can be reinterpreted as {0}", getInfo(type).name);
  int64_t from = getInfo(x.type).bits;
  int64_t to = getInfo(type).bits;
  auto getWord = [](int64_t bits) { return *parseElementType("uint" + std::to_string(bits)); };
  if (from == to)
    return node.map(x.getShape(), [&](Point &at) { return at.read(x).bitcast(type); });
  if (from > to)
    return node.map(join({x.getShape(), Expr(from / to)}), [&](Point &at) {
      Scalar word = at.read(x, ArrayRef(at.getPosition()).drop_back()).bitcast(getWord(from));
      Scalar part = word >> at.index(at[x.getRank()] * to, word.getType());
      return part.to(getWord(to)).bitcast(type);
    });
  TENCAST_CHECK(checkMinRank(x, 1));
  TENCAST_TRY(
      x, node.conform(x, replace(x.getShape(), x.getRank() - 1, Expr(to / from)), "the input"));
  return node.map(x.getShape().drop_back(), [&](Point &at) {
    Scalar word = at.constant(getWord(to), 0);
    for (int64_t i = 0; i < to / from; ++i) {
      Scalar part = at.read(x, join({at.getPosition(), Expr(i)})).bitcast(getWord(from));
      word = word | (part.to(word.getType()) << double(i * from));
    }
    return word.bitcast(type);
  });
}

/// The range is first moved so that zero is one of its steps.
Expected<Tensor> lowerFakeQuant(Node &node) {
  const auto &options = node.getOptions<schema::FakeQuantOptions>();
  if (options.num_bits() < 2 || options.num_bits() > 16 || !(options.min() < options.max()))
    return makeError("it needs 2 to 16 bits, and a minimum below its maximum");
  auto steps = float((1 << options.num_bits()) - 1 - options.narrow_range());
  float scale = (options.max() - options.min()) / steps;
  float zero = std::round(std::clamp(-options.min() / scale, 0.0F, steps));
  float low = -zero * scale;
  float high = (steps - zero) * scale;
  return node.unary(node.getInput(0), [&](Scalar x) {
    return roundToInt((clamp(x, low, high) - low) * (1 / scale)).to(x.getType()) * scale + low;
  });
}

Expected<Tensor> lowerBucketize(Node &node) {
  Tensor x = node.getInput(0);
  auto list = toList<float>(node.getOptions<schema::BucketizeOptions>().boundaries());
  if (list.empty())
    return node.fill(x.getShape(), ElementType::Int32, 0);
  Tensor boundaries = node.makeConstant<float>(list, "boundaries");
  ElementType real = x.type == ElementType::Float64 ? x.type : ElementType::Float32;
  Tensor isPast = node.map(join({x.getShape(), boundaries.getShape()}), [&](Point &at) {
    Scalar element = at.read(x, ArrayRef(at.getPosition()).drop_back()).to(real);
    return ~(element < at.read(boundaries).to(real));
  });
  return node.reshape(node.reduce(isPast, x.getRank(), Reduction::Sum), x.getShape());
}

} // namespace

Operators getElementwiseOperators() {
  using S = Scalar;
  return {
      {"ABS", "n", lowerAbs},
      {"CEIL", "f", lowerRealFunction<math::CeilOp>},
      {"COS", "n", lowerRealFunction<math::CosOp>},
      {"EXP", "n", lowerRealFunction<math::ExpOp>},
      {"FLOOR", "f", lowerRealFunction<math::FloorOp>},
      {"LOG", "n", lowerLog},
      {"NEG", "n", onStored([](S x) { return -x; })},
      {"ROUND", "f", lowerRealFunction<math::RoundEvenOp>},
      {"SIGN", "n", onStored(sign)},
      {"SIN", "n", lowerRealFunction<math::SinOp>},
      {"SQRT", "n", lowerSqrt},
      {"SQUARE", "n",
       [](Node &node) -> Expected<Tensor> {
         auto square = [](S x) { return x * x; };
         if (node.isQuantized())
           return applyFunction(node, square);
         return node.unary(node.getInput(0), square);
       }},

      {"ADD_N", "n|=*", onStored([](S a, S b) { return a + b; })},
      {"ATAN2", "f=", onStored([](S y, S x) { return atan2(y, x); })},
      {"DIV", "n=", lowerDiv},
      {"FLOOR_DIV", "n=", flooring(floorDiv, floorQuotient)},
      {"FLOOR_MOD", "n=", flooring(mod, floorMod)},
      {"MAXIMUM", "n=", onStored([](S a, S b) { return max(a, b); })},
      {"MINIMUM", "n=", onStored([](S a, S b) { return min(a, b); })},
      {"POW", "n=", lowerPow},

      {"EQUAL", "a=", lowerComparison<std::equal_to<>>},
      {"GREATER", "n=", lowerComparison<std::greater<>>},
      {"GREATER_EQUAL", "n=", lowerComparison<std::greater_equal<>>},
      {"LESS", "n=", lowerComparison<std::less<>>},
      {"LESS_EQUAL", "n=", lowerComparison<std::less_equal<>>},
      {"NOT_EQUAL", "a=", lowerComparison<std::not_equal_to<>>},
      {"SELECT", "ba<", lowerSelect},
      {"SELECT_V2", "ba<", [](Node &node) { return selectElements(node, node.getInput(0)); }},

      {"BITWISE_XOR", "i=", onStored([](S a, S b) { return a ^ b; })},
      {"LOGICAL_AND", "b=", onStored([](S a, S b) { return a & b; })},
      {"LOGICAL_NOT", "b", onStored([](S x) { return ~x; })},
      {"LOGICAL_OR", "b=", onStored([](S a, S b) { return a | b; })},
      {"RIGHT_SHIFT", "i=", onStored(shiftRight)},

      {"BITCAST", "n", lowerBitcast},
      {"BUCKETIZE", "n", lowerBucketize},
      {"CAST", "a",
       [](Node &node) { return node.castAndRound(node.getInput(0), node.getOutputInfo().type); }},
      {"FAKE_QUANT", "f", lowerFakeQuant},
  };
}

} // namespace tencast::tflite
