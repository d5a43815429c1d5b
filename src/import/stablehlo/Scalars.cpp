// The table of elementwise operations. Where the specification leaves a result open, it is XLA's.
#include "import/stablehlo/Scalars.h"

#include "import/Arithmetic.h"
#include "import/Bits.h"
#include "import/NarrowTypes.h"
#include "import/stablehlo/Chains.h"
#include "import/stablehlo/ComplexScalars.h"
#include "import/stablehlo/SizeArithmetic.h"
#include "import/stablehlo/Special.h"

#include "llvm/ADT/StringSwitch.h"

namespace tencast::stablehlo {
namespace {

using enum ElementType;

struct Call {
  Point &at;
  Operation *op;
  ArrayRef<Scalar> x;
  ElementType result;
  ElementType stored; ///< The type that the last operand had before it was widened.

  const Scalar &operator[](size_t index) const { return x[index]; }
  int64_t getBits() const { return getInfo(stored).bits; }
  /// An integer operand's bits, with zeros above them.
  Scalar getUnsigned(size_t index) const {
    Scalar bits = x[index].to(getUnsignedType(getInfo(x[index].getType()).bits));
    return isNarrow(stored) ? keepBits(bits, getBits()) : bits;
  }
};

struct Row {
  StringRef kind;
  /// A letter for each operand: `f` a float, `i` an integer or a boolean, `n` either, `b` a
  /// boolean, and `=` the type of the one before. After `r`, either, no operand is widened.
  StringRef operands;
  Scalar (*compute)(const Call &);
};

template <typename Op>
Scalar apply(const Call &x) {
  return x[0].apply<Op>();
}

template <Scalar (*function)(const Scalar &)>
Scalar unary(const Call &x) {
  return function(x[0]);
}

template <Scalar (*function)(const Scalar &, const Scalar &)>
Scalar binary(const Call &x) {
  return function(x[0], x[1]);
}

Scalar compare(const Call &x) {
  bool isTotal = isFloat(x.stored) && readEnum(x.op, "compare_type") == "TOTALORDER";
  Scalar a = isTotal ? getOrderKey(x[0]) : x[0];
  Scalar b = isTotal ? getOrderKey(x[1]) : x[1];
  StringRef direction = readEnum(x.op, "comparison_direction");
  if (direction.starts_with("G"))
    std::swap(a, b);
  if (direction == "EQ" || direction == "NE")
    return direction == "EQ" ? a == b : a != b;
  return direction.ends_with("T") ? a < b : a <= b;
}

Scalar divide(const Call &x) {
  Scalar quotient = x[0] / x[1];
  return isFloat(x.stored) ? quotient : select(x[1] == 0, ~x[0].constant(0), quotient);
}

Scalar takeRemainder(const Call &x) {
  Scalar rest = x[0] % x[1];
  return isFloat(x.stored) ? rest : select(x[1] == 0, x[0], rest);
}

Scalar raise(const Call &x) {
  if (isFloat(x.stored))
    return x[0].apply<math::PowFOp>(x[1]);
  // `ipowi` takes the exponent as signed.
  if (isSigned(x.stored))
    return x[0].apply<math::IPowIOp>(x[1]);
  Scalar half = x[0].apply<math::IPowIOp>(x[1] >> 1);
  return half * half * select((x[1] & 1) == 1, x[0], 1);
}

Scalar getSign(const Call &x) {
  Scalar positive = select(x[0] > 0, 1, x[0]);
  return x.stored == Bool || (!isFloat(x.stored) && !isSigned(x.stored))
             ? positive
             : select(x[0] < 0, -1, positive);
}

Scalar shiftRightSigned(const Call &x) {
  // A narrow unsigned number's highest bit is its sign too.
  Scalar spare = x[0].constant(double(getInfo(x[0].getType()).bits - x.getBits()));
  Scalar signedBits = isNarrow(x.stored) ? (x[0] << spare).apply<arith::ShRSIOp>(spare) : x[0];
  return signedBits.apply<arith::ShRSIOp>(x[1]);
}

Scalar countLeadingZeros(const Call &x) {
  return x.getUnsigned(0).apply<math::CountLeadingZerosOp>() -
         double(getInfo(x[0].getType()).bits - x.getBits());
}

Scalar multiplyHigh(const Call &x) {
  if (x.getBits() < 64) {
    ElementType wide = isSigned(x.stored) ? Int64 : UInt64;
    Scalar lhs = x[0].to(wide);
    return (lhs * x[1].to(wide)) >> double(x.getBits());
  }
  // The lower halves are unsigned whatever the type.
  Scalar aLow = keepBits(x[0], 32);
  Scalar aHigh = x[0] >> 32;
  Scalar bLow = keepBits(x[1], 32);
  Scalar bHigh = x[1] >> 32;
  Scalar carry = (aLow * bLow).apply<arith::ShRUIOp>(Scalar(32));
  Scalar first = aHigh * bLow + carry;
  Scalar firstLow = keepBits(first, 32);
  Scalar second = aLow * bHigh + firstLow;
  Scalar high = aHigh * bHigh;
  high = high + (first >> 32);
  return high + (second >> 32);
}

/// It compares bits, so it also steps through denormals where those are flushed.
Scalar stepTowards(const Call &x) {
  ElementType word = getUnsignedType(std::max<int64_t>(x.getBits(), 8));
  Scalar from = x[0].bitcast(word);
  Scalar to = x[1].bitcast(word);
  Scalar signBit = from.constant(1) << double(x.getBits() - 1);
  Scalar fromSize = from & (signBit - 1);
  Scalar toSize = to & (signBit - 1);
  Scalar shrinks = (fromSize > toSize) | ((from ^ to) >= signBit);
  Scalar next = select(shrinks, from - 1, from + 1);
  next = select(fromSize == 0, (to & signBit) | 1, next);
  next = select((from == to) | ((fromSize | toSize) == 0), to, next).bitcast(x.stored);
  ElementType computed = getComputeType(x.stored);
  return select(isNaN(x[0].to(computed)), x[0], select(isNaN(x[1].to(computed)), x[1], next));
}

Scalar reducePrecision(const Call &x) {
  int64_t bits = getInfo(x[0].getType()).bits;
  int64_t ownFraction = bits == 64 ? 52 : 23;
  int64_t dropped =
      ownFraction - std::clamp<int64_t>(readInt(x.op, "mantissa_bits"), 0, ownFraction);
  Scalar word = x[0].bitcast(getUnsignedType(bits));
  if (dropped > 0) { // To the nearest, and ties to even.
    word = word + ((word >> double(dropped)) & 1) + (std::ldexp(1, int(dropped) - 1) - 1);
    word = (word >> double(dropped)) << double(dropped);
  }
  Scalar y = word.bitcast(x[0].getType());
  int64_t exponentBits = std::max<int64_t>(readInt(x.op, "exponent_bits"), 1);
  int64_t storedExponent = x.stored == Float16 ? 5 : bits - 1 - ownFraction;
  if (exponentBits < storedExponent) { // There are no denormals.
    int bias = (1 << (exponentBits - 1)) - 1;
    Scalar size = abs(y);
    size = select(size >= std::ldexp(1, bias + 1), infinity, size);
    y = select(size < std::ldexp(1, 1 - bias), 0, size).apply<math::CopySignOp>(y);
  }
  return select(isNaN(x[0]), x[0], y);
}

constexpr auto rows = std::to_array<Row>({
    {"abs", "n", unary<importer::abs>},
    {"add", "n=", [](const Call &x) { return x.stored == Bool ? x[0] | x[1] : x[0] + x[1]; }},
    {"and", "i=", [](const Call &x) { return x[0] & x[1]; }},
    {"atan2", "f=", binary<atan2>},
    {"cbrt", "f", unary<cubeRoot>},
    {"ceil", "f", apply<math::CeilOp>},
    {"clamp", "n==", [](const Call &x) { return clamp(x[1], x[0], x[2]); }},
    {"compare", "n=", compare},
    {"convert", "r", [](const Call &x) { return convertNumber(x[0], x.result); }},
    {"cosine", "f", apply<math::CosOp>},
    {"count_leading_zeros", "i", countLeadingZeros},
    {"divide", "n=", divide},
    {"exp2", "f", unary<raiseTwo>},
    {"exponential", "f", apply<math::ExpOp>},
    {"exponential_minus_one", "f", apply<math::ExpM1Op>},
    {"floor", "f", apply<math::FloorOp>},
    {"fma", "f==", [](const Call &x) { return x[0].apply<math::FmaOp>(x[1], x[2]); }},
    {"imag", "f", [](const Call &x) { return x[0].constant(0); }},
    {"is_finite", "f", [](const Call &x) { return abs(x[0]) < infinity; }},
    {"log", "f", apply<math::LogOp>},
    {"log2", "f", unary<takeBinaryLogarithm>},
    {"log_plus_one", "f", apply<math::Log1pOp>},
    {"logistic", "f", [](const Call &x) { return 1 / (1 + exp(-x[0])); }},
    {"maximum", "n=", [](const Call &x) { return max(x[0], x[1]); }},
    {"minimum", "n=", [](const Call &x) { return min(x[0], x[1]); }},
    {"multiply", "n=", [](const Call &x) { return x[0] * x[1]; }},
    {"negate", "n", [](const Call &x) { return -x[0]; }},
    {"not", "i", [](const Call &x) { return ~x[0]; }},
    {"or", "i=", [](const Call &x) { return x[0] | x[1]; }},
    {"popcnt", "i", [](const Call &x) { return x.getUnsigned(0).apply<math::CtPopOp>(); }},
    {"power", "n=", raise},
    {"real", "f", [](const Call &x) { return x[0]; }},
    {"reduce_precision", "f", reducePrecision},
    {"remainder", "n=", takeRemainder},
    {"round_nearest_afz", "f", apply<math::RoundOp>},
    {"round_nearest_even", "f", apply<math::RoundEvenOp>},
    {"rsqrt", "f", apply<math::RsqrtOp>},
    {"select", "br=", [](const Call &x) { return select(x[0], x[1], x[2]); }},
    {"shift_left", "i=", [](const Call &x) { return x[0] << x[1]; }},
    {"shift_right_arithmetic", "i=", shiftRightSigned},
    {"shift_right_logical", "i=",
     [](const Call &x) {
       Scalar bits = x.getUnsigned(0);
       return bits >> x.getUnsigned(1);
     }},
    {"sign", "n", getSign},
    {"sine", "f", apply<math::SinOp>},
    {"sqrt", "f", apply<math::SqrtOp>},
    {"subtract", "n=", [](const Call &x) { return x[0] - x[1]; }},
    {"tan", "f", apply<math::TanOp>},
    {"tanh", "f", apply<math::TanhOp>},
    {"xor", "i=", [](const Call &x) { return x[0] ^ x[1]; }},
    {"chlo.acos", "f", apply<math::AcosOp>},
    {"chlo.acosh", "f", apply<math::AcoshOp>},
    {"chlo.asin", "f", apply<math::AsinOp>},
    {"chlo.asinh", "f", apply<math::AsinhOp>},
    {"chlo.atan", "f", apply<math::AtanOp>},
    {"chlo.atanh", "f", apply<math::AtanhOp>},
    {"chlo.bessel_i1e", "f", unary<scaledBesselI1>},
    {"chlo.conj", "f", [](const Call &x) { return x[0]; }},
    {"chlo.cosh", "f", apply<math::CoshOp>},
    {"chlo.digamma", "f", unary<digamma>},
    {"chlo.erf", "f", apply<math::ErfOp>},
    {"chlo.erf_inv", "f", unary<inverseErf>},
    {"chlo.erfc", "f", apply<math::ErfcOp>},
    {"chlo.is_inf", "f", [](const Call &x) { return abs(x[0]) == infinity; }},
    {"chlo.is_neg_inf", "f", [](const Call &x) { return x[0] == -infinity; }},
    {"chlo.is_pos_inf", "f", [](const Call &x) { return x[0] == infinity; }},
    {"chlo.lgamma", "f", unary<logGamma>},
    {"chlo.mulhi", "i=", multiplyHigh},
    {"chlo.next_after", "r=", stepTowards},
    {"chlo.polygamma", "f=", binary<polygamma>},
    {"chlo.sinh", "f", apply<math::SinhOp>},
    {"chlo.square", "n", [](const Call &x) { return x[0] * x[0]; }},
    {"chlo.tan", "f", apply<math::TanOp>},
    {"chlo.zeta", "f=", binary<zeta>},
    {"@cpu_digamma_ffi", "f", unary<digamma>},
    {"@cpu_lgamma_ffi", "f", unary<logGamma>},
    {"@mhlo.erf", "f", apply<math::ErfOp>},
});

/// These stand in regions too. On tensors, they are no elementwise operations.
constexpr auto scalarRows = std::to_array<Row>({
    {"bitcast_convert", "r", [](const Call &x) { return x[0].bitcast(x.result); }},
    {"broadcast_in_dim", "r", [](const Call &x) { return x[0]; }},
    {"reshape", "r", [](const Call &x) { return x[0]; }},
});

const Row *findRow(Operation *op) {
  std::string kind = getKind(op);
  for (const Row &row : llvm::concat<const Row>(rows, scalarRows))
    if (row.kind == kind)
      return &row;
  return nullptr;
}

ElementType getType(Value value) { return llvm::cantFail(readElementType(value.getType())); }

Error checkOperands(const Row &row, Operation *op) {
  auto isTensor = llvm::IsaPred<mlir::RankedTensorType>;
  TENCAST_CHECK(expect(op->getNumOperands() == row.operands.size() && op->getNumResults() == 1 &&
                           llvm::all_of(op->getOperandTypes(), isTensor) &&
                           isTensor(op->getResult(0).getType()),
                       "the number of operands"));
  ElementType last = Bool;
  for (auto [letter, operand] : llvm::zip_equal(row.operands, op->getOperands())) {
    ElementType type = getType(operand);
    bool fits = letter == '=' || letter == 'b'   ? type == last
                : letter == 'f' || letter == 'i' ? isFloat(type) == (letter == 'f')
                                                 : true;
    TENCAST_CHECK(expect(fits, "the operands' types"));
    last = type;
  }
  ElementType result = getType(op->getResult(0));
  if (row.kind == "bitcast_convert")
    return expect(getInfo(last).bits == getInfo(result).bits, "scalars keep their bits");
  StringRef order = readEnum(op, "compare_type");
  TENCAST_CHECK(expect(order.empty() || order == "NOTYPE" ||
                           (isFloat(last) ? !order.ends_with("SIGNED")
                                          : order == (isSigned(last) ? "SIGNED" : "UNSIGNED")),
                       "'compare_type' fits the operands"));
  bool isTest = row.kind == "compare" || row.kind.contains("is_");
  return expect(row.kind == "convert" || result == (isTest ? Bool : last), "the result's type");
}

Scalar compute(Point &at, const Row &row, Operation *op, Scalars x, ElementType result) {
  ElementType stored = x.back().getType();
  if (!row.operands.contains('r'))
    for (Scalar &operand : x)
      operand = isFloat(stored) ? operand.to(getComputeType(stored)) : decode(operand);
  return row.compute({at, op, x, result, stored}).to(result);
}

/// Whether it would give something else on wider floats, beyond rounding.
bool dependsOnFormat(Operation *op) {
  return is(op, "bitcast_convert") || is(op, "chlo.next_after") || is(op, "convert");
}

mlir::DenseElementsAttr findScalarConstant(Value value) {
  Operation *op = value.getDefiningOp();
  auto dense = is(op, "constant")
                   ? dyn_cast_or_null<mlir::DenseElementsAttr>(findAttribute(op, "value"))
                   : nullptr;
  return dense && dense.getType() == value.getType() && dense.size() == 1 ? dense : nullptr;
}

Scalar makeScalar(Point &at, ElementType type, const llvm::APInt &bits) {
  if (type == Bool)
    return at.constant(Bool, bits.getBoolValue());
  ElementType word = getUnsignedType(8 * getInfo(type).bytes);
  Type holder = at.constant(word, 0).getValue().getType();
  return at
      .constant(word, mlir::IntegerAttr::get(holder, bits.zext(holder.getIntOrFloatBitWidth())))
      .bitcast(type);
}

Complex readScalarConstant(Point &at, Value value) {
  mlir::DenseElementsAttr dense = findScalarConstant(value);
  ElementType type = getType(value);
  if (!isComplex(value.getType()))
    return makeScalar(at, type,
                      isFloat(type) ? dense.getSplatValue<llvm::APFloat>().bitcastToAPInt()
                                    : dense.getSplatValue<llvm::APInt>());
  auto number = dense.getSplatValue<std::complex<llvm::APFloat>>();
  Scalar real = makeScalar(at, type, number.real().bitcastToAPInt());
  return {real, makeScalar(at, type, number.imag().bitcastToAPInt())};
}

Expected<Tensor> lowerElementwise(Node &node, const Row &row) {
  TENCAST_CHECK(checkOperands(row, node.op));
  // The other operands of `select` and `clamp` may be scalars.
  bool mayRepeat = node.inputs.size() == 3;
  Exprs shape(node.inputs[mayRepeat].getShape());
  for (auto [index, input] : llvm::enumerate(node.inputs)) {
    if (!mayRepeat || input.getRank() > 0 || (index == 2 && row.kind == "select")) {
      TENCAST_TRY(input, node.conform(input, shape, "an operand"));
    }
  }
  if (std::optional<Expr> known = findFlooredDivision(node))
    return node.map(shape, [&](Point &at) { return at.index(*known, node.getResultType()); });
  if (Expected<Tensor> joined = lowerChain(node); !joined || *joined)
    return joined;
  skipRounding(node);
  return node.map(shape, [&](Point &at) {
    auto read = [&](const Tensor &x) { return at.read(x); };
    return compute(at, row, node.op, llvm::map_to_vector<4>(node.inputs, read),
                   node.getResultType());
  });
}

Expected<ComplexTensor> lowerMap(Node &node) {
  TENCAST_CHECK(conformAll(node, node.inputs));
  SmallVector<ElementType> parts(node.hasComplexResult() ? 2 : 1, node.getResultType());
  TENCAST_CHECK(checkScalarRegion(node.op->getRegion(0), getTypes(node.inputs), parts));
  return mapComplex(node, node.inputs[0].getShape(), [&](Point &at) {
    Scalars result =
        evaluate(at, node.op->getRegion(0),
                 llvm::map_to_vector(node.inputs, [&](const Tensor &x) { return at.read(x); }));
    return result.size() == 2 ? Complex(result[0], result[1]) : Complex(result[0]);
  });
}

} // namespace

Error checkScalarRegion(mlir::Region &region, ArrayRef<ElementType> arguments,
                        ArrayRef<ElementType> results) {
  auto isScalar = [](Value value) {
    auto type = dyn_cast<mlir::RankedTensorType>(value.getType());
    return type && type.hasStaticShape() && type.getNumElements() == 1;
  };
  auto fit = [&](ValueRange values, ArrayRef<ElementType> types) {
    auto fits = [](Type part, ElementType type) {
      return llvm::cantFail(readElementType(part)) == type;
    };
    return llvm::all_of(values, isScalar) &&
           llvm::all_of_zip(getParts(values.getTypes()), types, fits);
  };
  TENCAST_CHECK(expect(fit(region.getArguments(), arguments) &&
                           fit(region.front().back().getOperands(), results),
                       "the types of the region"));
  for (Operation &op : region.front()) {
    for (Value operand : op.getOperands())
      if (!isScalar(operand) ||
          (operand.getParentRegion() != &region && !findScalarConstant(operand)))
        return makeError("its region may use only its own scalars, and constants");
    if (&op == &region.front().back() ||
        (op.getNumResults() == 1 && findScalarConstant(op.getResult(0))))
      continue;
    if (!findRow(&op) && !(usesComplex(&op) && hasComplexForm(getKind(&op))))
      return makeError("its region may hold only elementwise operations, not {0}", getKind(&op));
    TENCAST_CHECK(usesComplex(&op) ? checkComplexOperands(&op) : checkOperands(*findRow(&op), &op));
  }
  return Error::success();
}

Scalars evaluate(Point &at, mlir::Region &region, ArrayRef<Scalar> arguments) {
  llvm::DenseMap<Value, Complex> values;
  for (Value argument : region.getArguments()) {
    Complex number = arguments.consume_front();
    if (isComplex(argument.getType()))
      number.imag = arguments.consume_front();
    values.try_emplace(argument, number);
  }
  auto widen = [&](ElementType type) {
    for (Value argument : region.getArguments())
      if (getType(argument) == type)
        return values.at(argument).getType();
    return type;
  };
  auto getOperands = [&](Operation &op, bool areWide) {
    return llvm::map_to_vector<4>(op.getOperands(), [&](Value operand) {
      Complex x = values.contains(operand) ? values.at(operand) : readScalarConstant(at, operand);
      return x.to(areWide ? widen(getType(operand)) : getType(operand));
    });
  };
  auto getAllParts = [](ArrayRef<Complex> numbers) {
    Scalars parts;
    for (const Complex &number : numbers) {
      parts.push_back(number.real);
      if (number.imag)
        parts.push_back(*number.imag);
    }
    return parts;
  };
  for (Operation &op : llvm::drop_end(region.front())) {
    if (is(&op, "constant"))
      continue;
    bool isWide = !dependsOnFormat(&op);
    ElementType result = getType(op.getResult(0));
    result = isWide ? widen(result) : result;
    auto operands = getOperands(op, isWide);
    values.try_emplace(op.getResult(0), usesComplex(&op) ? computeComplex(&op, operands, result)
                                                         : compute(at, *findRow(&op), &op,
                                                                   getAllParts(operands), result));
  }
  return getAllParts(getOperands(region.front().back(), /*areWide=*/true));
}

Combine fromRegion(mlir::Region &region, ArrayRef<Tensor> inputs) {
  return [&region, inputs](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Point at(body);
    Scalars arguments = toScalars(body, lhs, inputs);
    llvm::append_range(arguments, toScalars(body, rhs, inputs));
    return getValues(evaluate(at, region, arguments));
  };
}

Scalar convertNumber(const Scalar &x, ElementType type) {
  if (!isFloat(x.getType()) || isFloat(type) || !isNarrow(type))
    return x.to(type);
  Interval limits = getLimits(type);
  return clamp(x.to(Int32), double(limits.min), double(limits.max)).to(type);
}

bool isArithmetic(Operation *op) {
  const Row *row = op ? findRow(op) : nullptr;
  return row && !row->operands.contains('r');
}

Scalar getOrderKey(const Scalar &x) {
  Scalar wide = x.to(getComputeType(x.getType()));
  Scalar bits = wide.bitcast(wide.getType() == Float64 ? Int64 : Int32);
  Scalar signs = bits >> double(getInfo(bits.getType()).bits - 1);
  return bits ^ signs.apply<arith::ShRUIOp>(Scalar(1));
}

Scalars toScalars(graph::Body &body, ValueRange elements, ArrayRef<Tensor> inputs) {
  Scalars scalars;
  for (auto [element, input] : llvm::zip(elements, inputs))
    scalars.emplace_back(body, element, input.type);
  return scalars;
}

Tensors toTensors(ValueRange results, ArrayRef<Tensor> inputs) {
  Tensors tensors;
  for (auto [result, input] : llvm::zip(results, inputs))
    tensors.push_back({result, input.type});
  return tensors;
}

Error conformAll(Node &node, llvm::MutableArrayRef<Tensor> tensors) {
  for (Tensor &tensor : tensors.drop_front()) {
    TENCAST_TRY(tensor, node.conform(tensor, tensors.front().getShape(), "an operand"));
  }
  return Error::success();
}

Expected<Tensor> promote(Node &node, const Tensor &input, size_t result) {
  SmallVector<Type> parts = getParts(node.op->getResultTypes());
  ElementType type = llvm::cantFail(readElementType(parts[std::min(result, parts.size() - 1)]));
  TENCAST_CHECK(expect(isFloat(input.type) == isFloat(type) &&
                           (input.type == Bool) == (type == Bool) &&
                           getInfo(input.type).bits <= getInfo(type).bits,
                       "a result has its input's type, or a wider one of that kind"));
  return node.cast(input, type);
}

ElementType getUnsignedType(int64_t bits) {
  return bits == 1 ? Bool : *parseElementType("uint" + std::to_string(std::max<int64_t>(bits, 8)));
}

Operators getElementwiseOperators() {
  Operators operators = withComplex(
      {{"map", atLeast(1), single(lowerMap), 1}, {"complex", 2, single(lowerComplexElementwise)}});
  for (const Row &row : rows) {
    auto lower = [&row](Node &node) -> Expected<ComplexTensor> {
      if (usesComplex(node.op))
        return lowerComplexElementwise(node);
      return lowerElementwise(node, row);
    };
    operators.push_back({row.kind, std::ssize(row.operands), single(lower), 0,
                         hasComplexForm(row.kind) ? ComplexUse::Whole : ComplexUse::Refused});
  }
  return operators;
}

} // namespace tencast::stablehlo
