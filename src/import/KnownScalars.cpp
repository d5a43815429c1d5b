// Integers are followed as expressions. Floats are followed as fractions for as long as they are
// exact, which covers sizes such as `floor(height * 0.5)` and `ceil(width / 7.0)`.
#include "import/KnownScalars.h"

#include "interpreter/Interpreter.h"

#include "llvm/ADT/TypeSwitch.h"

namespace tencast::importer {
namespace {

constexpr int64_t maxDenominator = 1 << 12;
/// A float32 holds every integer up to this.
constexpr int64_t maxExactFloat = 1 << 24;

int64_t getInteger(const llvm::APInt &bits) {
  return bits.getBitWidth() == 1 ? bits.getBoolValue() : bits.getSExtValue();
}

std::optional<Expr> evaluateComparison(arith::CmpIPredicate predicate, const Expr &difference) {
  switch (predicate) {
  case arith::CmpIPredicate::eq:
    return decide({difference, -difference});
  case arith::CmpIPredicate::ne:
    if (std::optional<Expr> equal = decide({difference, -difference}))
      return 1 - *equal;
    return std::nullopt;
  case arith::CmpIPredicate::slt:
    return decide(-difference - 1);
  case arith::CmpIPredicate::sle:
    return decide(-difference);
  default:
    return std::nullopt;
  }
}

std::optional<Expr> foldConstants(Operation *op, ArrayRef<Expr> operands) {
  SmallVector<mlir::Attribute> attributes;
  for (auto [operand, type] : llvm::zip_equal(operands, op->getOperandTypes()))
    attributes.push_back(mlir::IntegerAttr::get(
        type, llvm::APInt(64, operand.getConstantTerm()).trunc(type.getIntOrFloatBitWidth())));
  if (auto folded = dyn_cast_or_null<mlir::IntegerAttr>(interpreter::foldScalar(op, attributes)))
    return getInteger(folded.getValue());
  return std::nullopt;
}

/// The quotient, rounded towards zero. The divisor is positive.
Expr divide(const Expr &dividend, const Expr &divisor, Assume assume) {
  if (divisor == 1 || assume(dividend, Violation::IsValid))
    return floorDiv(dividend, divisor);
  return floorDiv(maximum(dividend, 0), divisor) - floorDiv(maximum(-dividend, 0), divisor);
}

/// The result of a scalar op on unbounded integers.
std::optional<Expr> evaluateExactly(Operation *op, ArrayRef<Expr> x, Assume assume) {
  using Result = std::optional<Expr>;
  auto divides = [&] { return assume(x[1] - 1, Violation::IsFault); };
  return llvm::TypeSwitch<Operation *, Result>(op)
      .Case([&](arith::AddIOp) { return x[0] + x[1]; })
      .Case([&](arith::SubIOp) { return x[0] - x[1]; })
      .Case([&](arith::MulIOp) { return x[0] * x[1]; })
      .Case(
          [&](arith::DivSIOp) { return divides() ? Result(divide(x[0], x[1], assume)) : Result(); })
      .Case([&](arith::RemSIOp) {
        if (!divides())
          return Result();
        return Result(assume(x[0], Violation::IsValid) ? mod(x[0], x[1])
                                                       : x[0] - x[1] * divide(x[0], x[1], assume));
      })
      .Case([&](arith::MinSIOp) { return minimum(x[0], x[1]); })
      .Case([&](arith::MaxSIOp) { return maximum(x[0], x[1]); })
      .Case([&](math::AbsIOp) { return maximum(x[0], -x[0]); })
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto) { return x[0]; })
      .Case([&](arith::CmpIOp compare) {
        return evaluateComparison(compare.getPredicate(), x[0] - x[1]);
      })
      .Default(Result());
}

std::optional<Expr> evaluateInteger(Operation *op, ArrayRef<Expr> operands, Assume assume) {
  if (llvm::all_of(operands, [](const Expr &operand) { return operand.isConstant(); }))
    return foldConstants(op, operands);

  std::optional<Expr> result = evaluateExactly(op, operands, assume);
  unsigned width = op->getResult(0).getType().getIntOrFloatBitWidth();
  if (!result || width == 1)
    return result;
  Interval range = result->getRange();
  bool fits = llvm::isIntN(width, range.min) && llvm::isIntN(width, range.max);
  // Models from TensorFlow do their shape arithmetic in int32.
  if (!fits && width == 32)
    fits = assume({*result - llvm::minIntN(width), llvm::maxIntN(width) - *result},
                  Violation::IsFault);
  return fits ? result : std::nullopt;
}

/// Expressions do not wrap round, so stay clear of anything that might.
bool isTame(const Known &operand) {
  const Expr &value = operand.numerator;
  return llvm::isInt<32>(value.getConstantTerm()) && value.getTerms().size() <= 16 &&
         llvm::all_of(value.getTerms(), [](const Term &term) {
           return llvm::isInt<32>(term.coefficient) && term.factors.size() <= 8;
         });
}

Known reduce(const Expr &numerator, int64_t denominator) {
  std::optional<Expr> whole = divideExactly(numerator, denominator);
  return whole ? Known{*whole} : Known{numerator, denominator};
}

/// For an op that takes or gives a float.
std::optional<Known> evaluateFloat(Operation *op, ArrayRef<Known> x, Assume assume) {
  using Result = std::optional<Known>;
  const Expr &a = x.front().numerator;
  const Expr &b = x.back().numerator;
  int64_t p = x.front().denominator;
  int64_t q = x.back().denominator;
  // Rounding a quotient never carries it to the next integer, but it would change a sum.
  if (isa<math::FloorOp, math::CeilOp>(op))
    return Known{isa<math::FloorOp>(op) ? floorDiv(a, p) : ceilDiv(a, p)};
  if (isa<arith::FPToSIOp>(op))
    return op->getResult(0).getType().getIntOrFloatBitWidth() >= 32 ? Result({divide(a, p, assume)})
                                                                    : Result();
  if (!llvm::isPowerOf2_64(p) || !llvm::isPowerOf2_64(q))
    return std::nullopt;
  Result result =
      llvm::TypeSwitch<Operation *, Result>(op)
          .Case<arith::SIToFPOp, arith::ExtFOp, arith::TruncFOp>([&](auto) { return x[0]; })
          .Case([&](arith::NegFOp) { return Known{-a, p}; })
          .Case([&](arith::AddFOp) { return reduce(a * q + b * p, p * q); })
          .Case([&](arith::SubFOp) { return reduce(a * q - b * p, p * q); })
          .Case([&](arith::MulFOp) { return reduce(a * b, p * q); })
          .Case([&](arith::MinimumFOp) { return reduce(minimum(a * q, b * p), p * q); })
          .Case([&](arith::MaximumFOp) { return reduce(maximum(a * q, b * p), p * q); })
          .Case([&](arith::DivFOp) {
            return b.asConstant() > 0 ? Result(reduce(a * q, p * b.getConstantTerm())) : Result();
          })
          .Default(Result());
  if (!result || result->denominator > maxDenominator ||
      op->getResult(0).getType().getIntOrFloatBitWidth() < 32 ||
      op->getOperand(0).getType().isInteger(1) ||
      !assume({maxExactFloat - result->numerator, maxExactFloat + result->numerator},
              Violation::IsValid))
    return std::nullopt;
  return result;
}

} // namespace

std::optional<Known> getKnownFloat(double number) {
  for (int64_t denominator = 1; denominator <= maxDenominator; denominator *= 2)
    if (double scaled = number * double(denominator);
        std::abs(scaled) <= maxExactFloat && scaled == std::floor(scaled))
      return Known{int64_t(scaled), denominator};
  return std::nullopt;
}

std::optional<Known> getKnown(mlir::Attribute number) {
  if (auto integer = dyn_cast<mlir::IntegerAttr>(number))
    return Known{getInteger(integer.getValue())};
  auto real = dyn_cast<mlir::FloatAttr>(number);
  return real ? getKnownFloat(real.getValueAsDouble()) : std::nullopt;
}

std::optional<Expr> decide(ArrayRef<Expr> guards) {
  if (llvm::any_of(guards, [](const Expr &guard) { return provablyLess(guard, 0); }))
    return 0;
  if (llvm::all_of(guards, [](const Expr &guard) { return guard.isNonNegative(); }))
    return 1;
  return std::nullopt;
}

std::optional<Known> evaluateScalar(Operation *op, ArrayRef<Known> operands, Assume assume) {
  Exprs values = llvm::map_to_vector<4>(operands, std::mem_fn(&Known::numerator));
  bool usesFloats = !op->getResult(0).getType().isInteger() ||
                    !llvm::all_of(op->getOperandTypes(), [](Type t) { return t.isInteger(); });
  if ((usesFloats || !llvm::all_of(values, std::mem_fn(&Expr::isConstant))) &&
      !llvm::all_of(operands, isTame))
    return std::nullopt;
  if (usesFloats)
    return evaluateFloat(op, operands, assume);
  std::optional<Expr> result = evaluateInteger(op, values, assume);
  return result ? std::optional(Known{*result}) : std::nullopt;
}

} // namespace tencast::importer
