// The meaning of the scalar ops. Floats are computed in double precision and rounded once.
#include "interpreter/Scalar.h"

#include "interpreter/Interpreter.h"

#include "llvm/ADT/StringSwitch.h"

#include <bit>
#include <cmath>

namespace tencast::interpreter {
namespace {

using llvm::APFloat;
using llvm::APInt;

constexpr auto toNearest = APFloat::rmNearestTiesToEven;

/// How an integer or float type reads and writes bits.
class Format {
public:
  explicit Format(Type type) : width(type.getIntOrFloatBitWidth()) {
    if (auto floatType = dyn_cast<mlir::FloatType>(type))
      semantics = &floatType.getFloatSemantics();
  }

  unsigned getWidth() const { return width; }
  Bits getSignBit() const { return Bits(1) << (width - 1); }
  Bits wrap(Bits bits) const { return bits & (~Bits(0) >> (64 - width)); }
  int64_t toSigned(Bits bits) const { return llvm::SignExtend64(bits, width); }
  APInt toInteger(Bits bits) const { return {width, bits}; }
  APFloat toFloat(Bits bits) const { return {*semantics, toInteger(bits)}; }

  double toDouble(Bits bits) const {
    if (width == 64)
      return std::bit_cast<double>(bits);
    if (width == 32)
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    return toFloat(bits).convertToDouble();
  }

  Bits fromDouble(double value) const {
    if (width == 64)
      return std::bit_cast<Bits>(value);
    if (width == 32)
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    APFloat narrow(value);
    bool inexact = false;
    narrow.convert(*semantics, toNearest, &inexact);
    return narrow.bitcastToAPInt().getZExtValue();
  }

  Bits fromInteger(const APInt &value, bool isSigned) const {
    APFloat result(*semantics);
    result.convertFromAPInt(value, isSigned, toNearest);
    return result.bitcastToAPInt().getZExtValue();
  }

private:
  unsigned width;
  const llvm::fltSemantics *semantics = nullptr;
};

/// What an op's meaning sees: its operands, which all have the format `in`, and its result's
/// format.
struct Call {
  Format in;
  Format out;
  Bits a;
  Bits b;
  Bits c;

  double x() const { return in.toDouble(a); }
  double y() const { return in.toDouble(b); }
  int64_t signedA() const { return in.toSigned(a); }
  int64_t signedB() const { return in.toSigned(b); }
  APInt wideA() const { return in.toInteger(a); }
  APInt wideB() const { return in.toInteger(b); }
};

/// A meaning that gives an integer; the bits past the result's width are dropped.
using BitsMeaning = Bits (*)(const Call &);
/// A meaning that gives a number, which is then rounded to the result's type.
using FloatMeaning = double (*)(const Call &);

Bits divideSigned(const Call &call, APInt::Rounding rounding) {
  if (call.b == 0)
    return 0;
  return llvm::APIntOps::RoundingSDiv(call.wideA(), call.wideB(), rounding).getZExtValue();
}

Bits powerSigned(const Call &call) {
  if (call.signedB() < 0 && call.signedA() != 1 && call.signedA() != -1)
    return 0;
  Bits result = 1;
  for (Bits base = call.a, exponent = call.b; exponent != 0; exponent >>= 1, base *= base)
    result *= (exponent & 1) != 0 ? base : 1;
  return result;
}

Bits floatToInteger(const Call &call, bool isSigned) {
  double value = std::trunc(call.x());
  if (std::isnan(value))
    return 0;
  double limit = std::ldexp(1.0, static_cast<int>(call.out.getWidth()) - (isSigned ? 1 : 0));
  if (value >= limit)
    return isSigned ? call.out.getSignBit() - 1 : ~Bits(0);
  if (!isSigned)
    return static_cast<Bits>(std::max(value, 0.0));
  return static_cast<int64_t>(std::max(value, -limit));
}

Bits rescale(const Call &call) {
  int64_t high = ((call.signedA() * call.signedB()) + (int64_t(1) << 30)) >> 31;
  int64_t divisor = int64_t(1) << (call.c % 32);
  return (high + (high < 0 ? -(divisor / 2) : divisor / 2)) / divisor;
}

/// IEEE 754's `maximum`: NaN wins, and +0 is above -0.
double maximumOf(double x, double y) {
  if (std::isunordered(x, y))
    return x + y;
  return x > y || (x == y && std::signbit(y)) ? x : y;
}

double fusedMultiplyAdd(const Call &call) {
  double z = call.in.toDouble(call.c);
  if (call.in.getWidth() == 32)
    return std::fma(float(call.x()), float(call.y()), float(z));
  return std::fma(call.x(), call.y(), z);
}

// Each row reads: the op's name, and its value in terms of the call `v`.
#define ROW(name, value) .Case(name, [](const Call &v) -> Result { return value; })

BitsMeaning findBitsMeaning(StringRef name) {
  using Result = Bits;
  // clang-format off
  return llvm::StringSwitch<BitsMeaning>(name)
      ROW("arith.addi", v.a + v.b)
      ROW("arith.subi", v.a - v.b)
      ROW("arith.muli", v.a * v.b)
      ROW("arith.divui", v.b == 0 ? 0 : v.a / v.b)
      ROW("arith.remui", v.b == 0 ? 0 : v.a % v.b)
      ROW("arith.ceildivui", v.a == 0 || v.b == 0 ? 0 : ((v.a - 1) / v.b) + 1)
      ROW("arith.divsi", divideSigned(v, APInt::Rounding::TOWARD_ZERO))
      ROW("arith.ceildivsi", divideSigned(v, APInt::Rounding::UP))
      ROW("arith.floordivsi", divideSigned(v, APInt::Rounding::DOWN))
      ROW("arith.remsi", v.b == 0 || v.signedB() == -1 ? 0 : v.signedA() % v.signedB())
      ROW("arith.andi", v.a & v.b)
      ROW("arith.ori", v.a | v.b)
      ROW("arith.xori", v.a ^ v.b)
      ROW("arith.shli", v.b >= v.in.getWidth() ? 0 : v.a << v.b)
      ROW("arith.shrui", v.b >= v.in.getWidth() ? 0 : v.a >> v.b)
      ROW("arith.shrsi", v.signedA() >> std::min<Bits>(v.b, 63))
      ROW("arith.maxsi", std::max(v.signedA(), v.signedB()))
      ROW("arith.minsi", std::min(v.signedA(), v.signedB()))
      ROW("arith.maxui", std::max(v.a, v.b))
      ROW("arith.minui", std::min(v.a, v.b))
      ROW("arith.select", v.a != 0 ? v.b : v.c)
      ROW("arith.extsi", v.signedA())
      ROW("arith.extui", v.a)
      ROW("arith.trunci", v.a)
      ROW("arith.bitcast", v.a)
      ROW("arith.sitofp", v.out.fromInteger(v.wideA(), /*isSigned=*/true))
      ROW("arith.uitofp", v.out.fromInteger(v.wideA(), /*isSigned=*/false))
      ROW("arith.fptosi", floatToInteger(v, /*isSigned=*/true))
      ROW("arith.fptoui", floatToInteger(v, /*isSigned=*/false))
      ROW("arith.negf", v.a ^ v.in.getSignBit())
      ROW("arith.addui_extended", v.a + v.b)
      ROW("arith.mului_extended", v.a * v.b)
      ROW("arith.mulsi_extended", v.a * v.b)
      ROW("graph.rescale", rescale(v))
      ROW("math.absf", v.a & ~v.in.getSignBit())
      ROW("math.copysign", (v.a & ~v.in.getSignBit()) | (v.b & v.in.getSignBit()))
      ROW("math.absi", v.signedA() < 0 ? -v.a : v.a)
      ROW("math.ipowi", powerSigned(v))
      ROW("math.ctpop", v.wideA().popcount())
      ROW("math.ctlz", v.wideA().countl_zero())
      ROW("math.cttz", v.wideA().countr_zero())
      ROW("math.isnan", std::isnan(v.x()))
      ROW("math.isinf", std::isinf(v.x()))
      ROW("math.isfinite", std::isfinite(v.x()))
      .Default(nullptr);
  // clang-format on
}

BitsMeaning findSecondResultMeaning(StringRef name) {
  using Result = Bits;
  // clang-format off
  return llvm::StringSwitch<BitsMeaning>(name)
      ROW("arith.addui_extended", v.in.wrap(v.a + v.b) < v.a)
      ROW("arith.mului_extended", llvm::APIntOps::mulhu(v.wideA(), v.wideB()).getZExtValue())
      ROW("arith.mulsi_extended", llvm::APIntOps::mulhs(v.wideA(), v.wideB()).getZExtValue())
      .Default(nullptr);
  // clang-format on
}

FloatMeaning findFloatMeaning(StringRef name) {
  using Result = double;
  // clang-format off
  return llvm::StringSwitch<FloatMeaning>(name)
      ROW("arith.addf", v.x() + v.y())
      ROW("arith.subf", v.x() - v.y())
      ROW("arith.mulf", v.x() * v.y())
      ROW("arith.divf", v.x() / v.y())
      ROW("arith.remf", std::fmod(v.x(), v.y()))
      ROW("arith.maximumf", maximumOf(v.x(), v.y()))
      ROW("arith.minimumf", -maximumOf(-v.x(), -v.y()))
      ROW("arith.maxnumf", std::isnan(v.x()) || v.y() > v.x() ? v.y() : v.x())
      ROW("arith.minnumf", std::isnan(v.x()) || v.y() < v.x() ? v.y() : v.x())
      ROW("arith.extf", v.x())
      ROW("arith.truncf", v.x())
      ROW("math.fma", fusedMultiplyAdd(v))
      ROW("math.floor", std::floor(v.x()))
      ROW("math.ceil", std::ceil(v.x()))
      ROW("math.trunc", std::trunc(v.x()))
      ROW("math.round", std::round(v.x()))
      ROW("math.roundeven", std::nearbyint(v.x()))
      ROW("math.sqrt", std::sqrt(v.x()))
      ROW("math.rsqrt", 1 / std::sqrt(v.x()))
      ROW("math.powf", std::pow(v.x(), v.y()))
      ROW("math.exp", std::exp(v.x()))
      ROW("math.expm1", std::expm1(v.x()))
      ROW("math.log", std::log(v.x()))
      ROW("math.log1p", std::log1p(v.x()))
      ROW("math.erf", std::erf(v.x()))
      ROW("math.erfc", std::erfc(v.x()))
      ROW("math.sin", std::sin(v.x()))
      ROW("math.cos", std::cos(v.x()))
      ROW("math.tan", std::tan(v.x()))
      ROW("math.asin", std::asin(v.x()))
      ROW("math.acos", std::acos(v.x()))
      ROW("math.atan", std::atan(v.x()))
      ROW("math.sinh", std::sinh(v.x()))
      ROW("math.cosh", std::cosh(v.x()))
      ROW("math.tanh", std::tanh(v.x()))
      ROW("math.asinh", std::asinh(v.x()))
      ROW("math.acosh", std::acosh(v.x()))
      ROW("math.atanh", std::atanh(v.x()))
      .Default(nullptr);
  // clang-format on
}

#undef ROW

/// Which of the four relations between two floats make a comparison true.
struct Relations {
  bool less;
  bool equal;
  bool greater;
  bool unordered;
};

ScalarFunction decodeComparison(arith::CmpFOp op) {
  auto holds = [&](double x, double y) {
    return arith::applyCmpPredicate(op.getPredicate(), APFloat(x), APFloat(y));
  };
  Relations when{holds(0, 1), holds(0, 0), holds(1, 0), holds(0, std::nan(""))};
  return [when, in = Format(op.getLhs().getType())](Bits a, Bits b, Bits) -> Bits {
    double x = in.toDouble(a);
    double y = in.toDouble(b);
    return (when.less && x < y) || (when.equal && x == y) || (when.greater && x > y) ||
           (when.unordered && std::isunordered(x, y));
  };
}

ScalarFunction decodeComparison(arith::CmpIOp op) {
  return [predicate = op.getPredicate(), in = Format(op.getLhs().getType())](Bits a, Bits b, Bits) {
    return Bits(arith::applyCmpPredicate(predicate, in.toInteger(a), in.toInteger(b)));
  };
}

bool isKnownType(Type type) {
  if (type.isSignlessInteger())
    return type.getIntOrFloatBitWidth() >= 1 && type.getIntOrFloatBitWidth() <= 64;
  return type.isF16() || type.isBF16() || type.isF32() || type.isF64();
}

} // namespace

std::optional<Bits> getBits(mlir::Attribute attribute) {
  if (auto integer = dyn_cast_or_null<mlir::IntegerAttr>(attribute))
    return integer.getValue().tryZExtValue();
  if (auto real = dyn_cast_or_null<mlir::FloatAttr>(attribute))
    return real.getValue().bitcastToAPInt().tryZExtValue();
  return std::nullopt;
}

ScalarFunction decodeScalar(mlir::OpResult result) {
  Operation *op = result.getOwner();
  if (!llvm::all_of(op->getOperandTypes(), isKnownType) || !isKnownType(result.getType()))
    return nullptr;
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (std::optional<Bits> bits = getBits(constant.getValue()))
      return [value = *bits](Bits, Bits, Bits) { return value; };
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return decodeComparison(comparison);
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return decodeComparison(comparison);
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op); narrowing && narrowing.getRoundingmode())
    return nullptr;
  if (op->getNumOperands() == 0)
    return nullptr;

  Format in(op->getOperand(0).getType());
  Format out(result.getType());
  StringRef name = op->getName().getStringRef();
  if (BitsMeaning meaning =
          result.getResultNumber() == 0 ? findBitsMeaning(name) : findSecondResultMeaning(name))
    return [=](Bits a, Bits b, Bits c) { return out.wrap(meaning({in, out, a, b, c})); };
  if (FloatMeaning meaning = findFloatMeaning(name))
    return [=](Bits a, Bits b, Bits c) { return out.fromDouble(meaning({in, out, a, b, c})); };
  return nullptr;
}

mlir::TypedAttr foldScalar(Operation *op, ArrayRef<mlir::Attribute> operands) {
  if (op->getNumResults() != 1 || operands.size() != op->getNumOperands() ||
      operands.size() > maxScalarOperands)
    return nullptr;
  std::array<Bits, maxScalarOperands> values{};
  for (auto [value, operand] : llvm::zip(values, operands)) {
    std::optional<Bits> bits = getBits(operand);
    if (!bits)
      return nullptr;
    value = *bits;
  }
  ScalarFunction function = decodeScalar(op->getResult(0));
  if (!function)
    return nullptr;
  Bits bits = function(values[0], values[1], values[2]);
  Type type = op->getResult(0).getType();
  if (isa<mlir::FloatType>(type))
    return mlir::FloatAttr::get(type, Format(type).toFloat(bits));
  return mlir::IntegerAttr::get(type, Format(type).toInteger(bits));
}

} // namespace tencast::interpreter
