// Arithmetic inside a map's body, written with operators, as in `x / (1 + exp(-x))`.
#pragma once

#include "import/Tensor.h"

namespace tencast::importer {

/// One element. Its type picks the op: `a / b` is `divf`, `divsi` or `divui`. Both operands of an
/// operator have one type, except that a literal takes the other's.
class Scalar {
public:
  Scalar(double literal) : literal(literal) {} // NOLINT(google-explicit-constructor)
  Scalar(graph::Body &body, Value value, ElementType type)
      : body(&body), value(value), type(type) {}

  Value getValue() const { return value; }
  ElementType getType() const { return type; }

  /// A constant of this one's type.
  Scalar constant(double number) const;
  /// `other`, made a constant of this one's type if it is a literal.
  Scalar adopt(const Scalar &other) const { return other.body ? other : constant(other.literal); }
  /// Converts as ONNX's Cast does.
  Scalar to(ElementType target) const;
  Scalar bitcast(ElementType target) const;

  /// An op whose result has the type of its operands.
  template <typename Op, typename... Others>
  Scalar apply(const Others &...others) const {
    return {*body, body->op<Op>(value, adopt(others).value...), type};
  }

  friend Scalar operator+(const Scalar &lhs, const Scalar &rhs);
  friend Scalar operator-(const Scalar &lhs, const Scalar &rhs);
  friend Scalar operator*(const Scalar &lhs, const Scalar &rhs);
  /// Integer quotients round towards zero, and a remainder has the sign of `lhs`.
  friend Scalar operator/(const Scalar &lhs, const Scalar &rhs);
  friend Scalar operator%(const Scalar &lhs, const Scalar &rhs);
  Scalar operator-() const;
  Scalar operator&(const Scalar &rhs) const { return apply<arith::AndIOp>(rhs); }
  Scalar operator|(const Scalar &rhs) const { return apply<arith::OrIOp>(rhs); }
  Scalar operator^(const Scalar &rhs) const { return apply<arith::XOrIOp>(rhs); }
  Scalar operator~() const;

  /// As in C, only `!=` is true of NaN.
  Scalar operator==(const Scalar &rhs) const;
  Scalar operator!=(const Scalar &rhs) const;
  Scalar operator<(const Scalar &rhs) const;
  Scalar operator<=(const Scalar &rhs) const;
  Scalar operator>(const Scalar &rhs) const { return adopt(rhs) < *this; }
  Scalar operator>=(const Scalar &rhs) const { return adopt(rhs) <= *this; }

  /// These give NaN if either operand is NaN.
  friend Scalar min(const Scalar &lhs, const Scalar &rhs);
  friend Scalar max(const Scalar &lhs, const Scalar &rhs);
  /// At most one of the choices may be a literal.
  friend Scalar select(const Scalar &condition, const Scalar &yes, const Scalar &no);

private:
  /// The value, in float32 if either this or `other` is a 16-bit float that is held so.
  Value getValueBeside(const Scalar &other) const;
  template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
  static Scalar combine(const Scalar &lhs, const Scalar &rhs);
  Scalar compare(const Scalar &rhs, arith::CmpFPredicate forFloats, arith::CmpIPredicate forSigned,
                 arith::CmpIPredicate forUnsigned) const;

  graph::Body *body = nullptr;
  Value value;
  ElementType type = ElementType::Float64;
  double literal = 0;
};

inline constexpr double infinity = std::numeric_limits<double>::infinity();

Scalar abs(const Scalar &x);
inline Scalar exp(const Scalar &x) { return x.apply<math::ExpOp>(); }
inline Scalar log(const Scalar &x) { return x.apply<math::LogOp>(); }
inline Scalar sqrt(const Scalar &x) { return x.apply<math::SqrtOp>(); }
inline Scalar tanh(const Scalar &x) { return x.apply<math::TanhOp>(); }
inline Scalar floor(const Scalar &x) { return x.apply<math::FloorOp>(); }
inline Scalar ceil(const Scalar &x) { return x.apply<math::CeilOp>(); }
inline Scalar roundEven(const Scalar &x) { return x.apply<math::RoundEvenOp>(); }
inline Scalar isNaN(const Scalar &x) { return x != x; } // NOLINT(misc-redundant-expression)
inline Scalar clamp(const Scalar &x, const Scalar &low, const Scalar &high) {
  return min(max(x, low), high);
}
/// Whether an index, which may count from the end, names an element of an axis.
inline Scalar isValidIndex(const Scalar &index, const Scalar &extent) {
  Scalar wide = index.to(ElementType::Int64);
  Scalar isAbove = wide >= -extent;
  return isAbove & (wide < extent);
}
/// `x` to a power that is known while compiling.
Scalar power(const Scalar &x, double exponent);

/// The position whose element a map's body computes.
class Point {
public:
  explicit Point(graph::Body &body) : body(body) {}

  const Exprs &getPosition() const { return body.getPosition(); }
  const Expr &operator[](int64_t axis) const { return getPosition()[axis]; }

  /// The element at this position, with NumPy's broadcasting.
  Scalar read(const Tensor &tensor) {
    return {body, body.readBroadcast(tensor.value), tensor.type};
  }
  /// Zero where a guard is negative.
  Scalar read(const Tensor &tensor, ArrayRef<Expr> at, ArrayRef<Expr> guards = {}) {
    return {body, body.read(tensor.value, at, guards), tensor.type};
  }
  Scalar readPadded(const Tensor &tensor, ArrayRef<Expr> at, const Scalar &fill);
  /// The element of a tensor that has only one.
  Scalar readOnly(const Tensor &tensor) { return read(tensor, Exprs(tensor.getRank(), 0)); }
  /// `Expr::operand(i, extent)` in the position stands for the int64 `dynamic[i]`, clamped.
  Scalar readAt(const Tensor &tensor, ArrayRef<Expr> at, ArrayRef<Scalar> dynamic,
                ArrayRef<Expr> guards = {}) {
    return {body,
            body.read(tensor.value, at, guards,
                      llvm::map_to_vector(dynamic, std::mem_fn(&Scalar::getValue))),
            tensor.type};
  }
  /// Reads at `at`, but for `axes`, on which `indices` give the position. They are clamped.
  Scalar gather(const Tensor &tensor, ArrayRef<Expr> at, ArrayRef<int64_t> axes,
                ArrayRef<Scalar> indices);

  /// An index that counts from the end if it is negative, counted from the front.
  Scalar wrap(const Scalar &index, const Expr &extent);

  Scalar index(const Expr &expr, ElementType type = ElementType::Int64);
  Scalar within(ArrayRef<Expr> guards) { return {body, body.within(guards), ElementType::Bool}; }
  Scalar constant(ElementType type, double number) {
    return Scalar(body, {}, type).constant(number);
  }
  Scalar constant(ElementType type, mlir::TypedAttr number) {
    return {body, body.op<arith::ConstantOp>(number), type};
  }

private:
  graph::Body &body;
};

} // namespace tencast::importer
