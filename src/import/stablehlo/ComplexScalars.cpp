// Their table. No zero part is left out of the arithmetic: it decides the sign of a zero in the
// result, and so the side of a branch cut.
#include "import/stablehlo/ComplexScalars.h"

#include "import/stablehlo/ComplexFunctions.h"
#include "import/stablehlo/Scalars.h"

#include <numbers>

namespace tencast::stablehlo {
namespace {

struct ComplexCall {
  Operation *op;
  ArrayRef<Complex> z;

  const Complex &operator[](size_t index) const { return z[index]; }
};

struct ComplexRow {
  StringRef kind;
  /// A letter for each operand, and then for the result: `c` is complex, `f` the type of its parts,
  /// `b` a boolean, and `*` anything.
  StringRef types;
  Complex (*compute)(const ComplexCall &);
};

template <Complex (*function)(const Complex &)>
Complex ofOne(const ComplexCall &z) {
  return function(z[0]);
}

template <Complex (*function)(const Complex &, const Complex &)>
Complex ofTwo(const ComplexCall &z) {
  return function(z[0], z[1]);
}

/// By the real parts, and then by the imaginary ones.
Scalar precedes(const Complex &z, const Complex &w, bool orEquals = false) {
  Scalar isLower = orEquals ? z.getImag() <= w.getImag() : z.getImag() < w.getImag();
  isLower = isLower & (z.real == w.real);
  return isLower | (z.real < w.real);
}

Complex compareComplex(const ComplexCall &z) {
  StringRef direction = readEnum(z.op, "comparison_direction");
  if (direction == "EQ" || direction == "NE")
    return direction == "EQ" ? z[0] == z[1] : z[0] != z[1];
  bool isGreater = direction.starts_with("G");
  return precedes(z[isGreater], z[!isGreater], direction.ends_with("E"));
}

Complex takeGreater(const Complex &z, const Complex &w) {
  Scalar isFirst = precedes(w, z);
  return select(isFirst | isNaN(z), z, w);
}

Complex takeLesser(const Complex &z, const Complex &w) {
  Scalar isFirst = precedes(z, w);
  return select(isFirst | isNaN(z), z, w);
}

Complex square(const Complex &z) {
  // The difference of the squares would cancel, and overflow sooner.
  Scalar x = z.real;
  Scalar y = z.getImag();
  Scalar real = x - y;
  real = real * (x + y);
  Scalar across = abs(x);
  real = select((across == abs(y)) & (across < infinity), 0, real);
  return {real, 2 * (x * y)};
}

constexpr auto complexRows = std::to_array<ComplexRow>({
    {"abs", "cf", [](const ComplexCall &z) -> Complex { return abs(z[0]); }},
    {"add", "ccc", [](const ComplexCall &z) { return z[0] + z[1]; }},
    {"atan2", "ccc", ofTwo<complex::atan2>},
    {"broadcast_in_dim", "cc", [](const ComplexCall &z) { return z[0]; }},
    {"cbrt", "cc", ofOne<complex::cbrt>},
    {"clamp", "cccc",
     [](const ComplexCall &z) { return takeLesser(takeGreater(z[1], z[0]), z[2]); }},
    {"compare", "ccb", compareComplex},
    {"complex", "ffc", [](const ComplexCall &z) { return Complex(z[0].real, z[1].real); }},
    {"convert", "**", [](const ComplexCall &z) { return z[0]; }},
    {"cosine", "cc", ofOne<complex::cos>},
    {"divide", "ccc", ofTwo<complex::divide>},
    {"exp2", "cc",
     [](const ComplexCall &z) {
       return complex::exp(z[0] * z[0].real.constant(std::numbers::ln2));
     }},
    {"exponential", "cc", ofOne<complex::exp>},
    {"exponential_minus_one", "cc", ofOne<complex::expm1>},
    {"imag", "cf", [](const ComplexCall &z) -> Complex { return z[0].getImag(); }},
    {"log", "cc", ofOne<complex::log>},
    {"log2", "cc",
     [](const ComplexCall &z) {
       return complex::log(z[0]) * z[0].real.constant(std::numbers::log2e);
     }},
    {"log_plus_one", "cc", ofOne<complex::log1p>},
    {"logistic", "cc", ofOne<complex::logistic>},
    {"maximum", "ccc", ofTwo<takeGreater>},
    {"minimum", "ccc", ofTwo<takeLesser>},
    {"multiply", "ccc", [](const ComplexCall &z) { return z[0] * z[1]; }},
    {"negate", "cc", [](const ComplexCall &z) { return -z[0]; }},
    {"power", "ccc", ofTwo<complex::pow>},
    {"real", "cf", [](const ComplexCall &z) -> Complex { return z[0].real; }},
    {"reshape", "cc", [](const ComplexCall &z) { return z[0]; }},
    {"rsqrt", "cc", ofOne<complex::rsqrt>},
    {"select", "bccc", [](const ComplexCall &z) { return select(z[0].real, z[1], z[2]); }},
    {"sign", "cc", ofOne<complex::sign>},
    {"sine", "cc", ofOne<complex::sin>},
    {"sqrt", "cc", ofOne<complex::squareRoot>},
    {"subtract", "ccc", [](const ComplexCall &z) { return z[0] - z[1]; }},
    {"tan", "cc", ofOne<complex::tan>},
    {"tanh", "cc", ofOne<complex::tanh>},
    {"chlo.acos", "cc", ofOne<complex::acos>},
    {"chlo.acosh", "cc", ofOne<complex::acosh>},
    {"chlo.asin", "cc", ofOne<complex::asin>},
    {"chlo.asinh", "cc", ofOne<complex::asinh>},
    {"chlo.atan", "cc", ofOne<complex::atan>},
    {"chlo.atanh", "cc", ofOne<complex::atanh>},
    {"chlo.conj", "cc", ofOne<conj>},
    {"chlo.cosh", "cc", ofOne<complex::cosh>},
    {"chlo.sinh", "cc", ofOne<complex::sinh>},
    {"chlo.square", "cc", ofOne<square>},
    {"chlo.tan", "cc", ofOne<complex::tan>},
});

const ComplexRow *findComplexRow(StringRef kind) {
  const auto *row = std::ranges::find(complexRows, kind, &ComplexRow::kind);
  return row == complexRows.end() ? nullptr : row;
}

/// The booleans from which an operand of a product is converted, or null. XLA selects by them, so
/// that a zero hides NaN.
Tensor findMask(Node &node, Value operand) {
  Operation *op = operand.getDefiningOp();
  Tensor source = is(op, "convert") ? node.scope.lookUp(op->getOperands())[0] : Tensor();
  return source && source.type == ElementType::Bool ? source : Tensor();
}

/// The result of an operation that computes nothing for one part or for both, or else null.
ComplexTensor passPartsOn(Node &node, ArrayRef<ComplexTensor> inputs) {
  if (is(node.op, "complex"))
    return {inputs[0].real, inputs[1].real};
  if (is(node.op, "real") || is(node.op, "imag"))
    return is(node.op, "real") ? inputs[0].real : inputs[0].imag;
  if (is(node.op, "convert") && !inputs[0].isComplex())
    return node.cast(inputs[0].real, node.getResultType());
  return {};
}

} // namespace

bool hasComplexForm(StringRef kind) { return findComplexRow(kind); }

Error checkComplexOperands(Operation *op) {
  const ComplexRow *row = findComplexRow(getKind(op));
  if (!row)
    return makeError("{0} takes no complex numbers", getKind(op));
  auto types = llvm::to_vector(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  TENCAST_CHECK(expect(types.size() == row->types.size() && op->getNumResults() == 1 &&
                           llvm::all_of(types, llvm::IsaPred<mlir::RankedTensorType>),
                       "the number of operands"));
  TENCAST_CHECK(expect(usesComplex(op), "the result is complex"));
  ElementType part = llvm::cantFail(readElementType(*llvm::find_if(types, isComplex)));
  auto fits = [&](char letter, Type type) {
    return letter == '*' ||
           (isComplex(type) == (letter == 'c') &&
            llvm::cantFail(readElementType(type)) == (letter == 'b' ? ElementType::Bool : part));
  };
  return expect(llvm::all_of_zip(row->types, types, fits), "the types of the operands and result");
}

Complex computeComplex(Operation *op, ArrayRef<Complex> operands, ElementType result) {
  Complex z = findComplexRow(getKind(op))->compute({op, operands});
  if (!isComplex(op->getResult(0).getType()))
    return convertNumber(z.real, result);
  z = z.to(result);
  return {z.real, z.getImag()};
}

Expected<ComplexTensor> lowerComplexElementwise(Node &node) {
  TENCAST_CHECK(checkComplexOperands(node.op));
  ComplexTensors inputs = node.getComplexInputs();
  // The other operands of `select` and `clamp` may be scalars.
  bool mayRepeat = inputs.size() == 3;
  Exprs shape(inputs[mayRepeat].getShape());
  auto conform = [&](const Tensor &x) { return node.conform(x, shape, "an operand"); };
  for (auto [index, input] : llvm::enumerate(inputs)) {
    if (!mayRepeat || input.getRank() > 0 || (index == 2 && is(node.op, "select"))) {
      TENCAST_TRY(input, input.mapParts(conform));
    }
  }
  if (ComplexTensor passed = passPartsOn(node, inputs))
    return passed;
  for (size_t side : {0, 1}) {
    if (Tensor mask =
            is(node.op, "multiply") ? findMask(node, node.op->getOperand(side)) : Tensor()) {
      TENCAST_TRY(mask, conform(mask));
      return mapComplex(node, shape, [&](Point &at) {
        Scalar keeps = at.read(mask);
        return select(keeps, read(at, inputs[1 - side]), 0);
      });
    }
  }
  return mapComplex(node, shape, [&](Point &at) {
    auto operands = llvm::map_to_vector(inputs, [&](const auto &z) { return read(at, z); });
    return computeComplex(node.op, operands, node.getResultType());
  });
}

} // namespace tencast::stablehlo
