// The vocabulary in which the math functions are written: numbers whose operators emit code.
#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

#include <variant>

namespace tencast::codegen::formulas {

/// Where the formulas of one function are written.
class MathBuilder : public mlir::ImplicitLocOpBuilder {
public:
  MathBuilder(mlir::Block &entry, mlir::Location location, bool hasRounding, unsigned floatBits)
      : ImplicitLocOpBuilder(location, location.getContext()), hasRounding(hasRounding),
        floatBits(floatBits), entry(entry) {}

  /// Each constant is made once, at the function's start.
  mlir::Value getConstant(mlir::TypedAttr value);

  /// Whether the CPU has instructions for floor, ceil, trunc and roundeven.
  const bool hasRounding;
  /// The widest float that the CPU has instructions for.
  const unsigned floatBits;

private:
  mlir::Block &entry;
  llvm::DenseMap<mlir::Attribute, mlir::Value> constants;
};

/// A scalar or a vector of floats, integers or booleans. Nothing is reassociated or contracted, so
/// a formula rounds exactly as it is written.
struct Number {
  MathBuilder *builder;
  mlir::Value value;

  mlir::Type getElementType() const { return mlir::getElementTypeOrSelf(value); }
  bool isScalar() const { return value.getType() == getElementType(); }
  bool isFloat() const { return llvm::isa<mlir::FloatType>(getElementType()); }
  unsigned getWidth() const { return getElementType().getIntOrFloatBitWidth(); }
  /// The type with as many lanes of `element`.
  mlir::Type withElement(mlir::Type element) const;

  /// Emits an op that takes this and `others`, and whose result's type follows from theirs.
  template <typename Op, typename... Others>
  Number apply(const Others &...others) const {
    return {builder, Op::create(*builder, value, others.value...)};
  }
  template <typename Op>
  Number convert(mlir::Type element) const {
    return {builder, Op::create(*builder, withElement(element), value)};
  }
};

/// A number, or a literal that takes the type of the number beside it.
class Operand {
public:
  Operand(Number number) : held(number) {}
  Operand(double literal) : held(literal) {}
  Operand(std::integral auto literal) : held(static_cast<int64_t>(literal)) {}

  const Number *getNumber() const { return std::get_if<Number>(&held); }
  Number like(Number other) const;

private:
  std::variant<Number, double, int64_t> held;
};

Number operator+(Operand lhs, Operand rhs);
Number operator-(Operand lhs, Operand rhs);
Number operator*(Operand lhs, Operand rhs);
Number operator/(Operand lhs, Operand rhs);
Number operator-(Number x);

Number operator&(Operand lhs, Operand rhs);
Number operator|(Operand lhs, Operand rhs);
Number operator^(Operand lhs, Operand rhs);
Number operator!(Number condition);
Number operator<<(Number x, unsigned count);
/// Keeps the sign.
Number operator>>(Number x, unsigned count);

// Integers compare as signed. As in C, only != holds for a NaN.
Number operator==(Operand lhs, Operand rhs);
Number operator!=(Operand lhs, Operand rhs);
Number operator<(Operand lhs, Operand rhs);
Number operator<=(Operand lhs, Operand rhs);
Number operator>(Operand lhs, Operand rhs);
Number operator>=(Operand lhs, Operand rhs);

/// `whenTrue` and `whenFalse` may not both be literals.
Number select(Number condition, Operand whenTrue, Operand whenFalse);
/// These pass a NaN on, and are one instruction a bound on x86, unlike `arith.minimumf`.
Number atMost(Number x, Operand limit);
Number clamp(Number x, Operand low, Operand high);

Number isNaN(Number x);
Number abs(Number x);
Number copySign(Number magnitude, Number sign);
/// `a * b + c`, fused if the CPU can.
Number mulAdd(Number a, Operand b, Operand c);
/// The coefficients start with the constant one.
Number polynomial(Number x, llvm::ArrayRef<double> coefficients);

/// The integer with a float's bits, and the f32 or f64 with an integer's.
Number toBits(Number x);
Number fromBits(Number bits);
/// Converts a float or a signed integer to f32 or f64.
Number toFloat(Number x, unsigned width);
/// Truncates an integer, or extends it with zeros.
Number resize(Number x, unsigned width);

/// The bits after the point in a float's significand.
unsigned getFractionBits(Number x);
/// `x` with the low half of its significand cleared. The product of two of these is exact, and so
/// is that of one and a low half.
Number highHalf(Number x);

using Unary = Number (*)(Number);

/// `condition ? whenTrue(x) : whenFalse(x)` for a scalar, which computes only one of the two.
Number branch(Number condition, Number x, Unary whenTrue, Unary whenFalse);
/// `isRare ? rare(x) : usual`. `rare` is emitted once for each type, as a function called `name`,
/// and runs only if a lane needs it.
Number unlessRare(Number usual, Number isRare, Number x, llvm::StringRef name, Unary rare);

/// Applies `step` to the state until `condition` holds in no lane.
using State = llvm::SmallVector<Number, 3>;
State repeatWhile(const State &initial, llvm::function_ref<Number(const State &)> condition,
                  llvm::function_ref<State(const State &)> step);

} // namespace tencast::codegen::formulas
