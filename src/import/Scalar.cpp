// Picks the `arith` op for each operator and element type.
#include "import/Scalar.h"

#include "import/NarrowTypes.h"

namespace tencast::importer {

using FloatPredicate = arith::CmpFPredicate;
using IntPredicate = arith::CmpIPredicate;

Scalar Scalar::constant(double number) const {
  // Zero is what pads a tensor, even of float8_e8m0fnu, which has none.
  if (isNarrow(type))
    return number == 0 ? Point(*body).constant(ElementType::UInt8, 0).bitcast(type)
                       : Point(*body).constant(ElementType::Float64, number).to(type);
  Type scalar = graph::getScalarType(body->getContext(), type);
  if (isFloat(type))
    return {*body, body->floatConstant(scalar, number), type};
  llvm::APSInt integer(scalar.getIntOrFloatBitWidth(), !isSigned(type));
  bool exact = false;
  llvm::APFloat(number).convertToInteger(integer, llvm::APFloat::rmTowardZero, &exact);
  return Point(*body).constant(type, body->getIntegerAttr(scalar, integer));
}

Scalar Scalar::to(ElementType target) const {
  if (target == type)
    return *this;
  if (isNarrow(type) || isNarrow(target))
    return importer::convert(*this, target, /*saturates=*/false);
  // A 16-bit float converts only to and from the wider floats.
  if (type != getComputeType(type) && target != ElementType::Float32)
    return to(ElementType::Float32).to(target);
  if (target != getComputeType(target) && !isFloat(type))
    return to(ElementType::Float32).to(target);
  if (target == ElementType::Bool)
    return *this != 0;

  Type scalar = graph::getScalarType(body->getContext(), target);
  auto convert = [&]<typename IfTrue, typename IfFalse>(bool condition) {
    return Scalar(*body,
                  condition ? body->op<IfTrue>(scalar, value) : body->op<IfFalse>(scalar, value),
                  target);
  };
  bool widens = scalar.getIntOrFloatBitWidth() > value.getType().getIntOrFloatBitWidth();
  if (scalar == value.getType())
    return {*body, value, target};
  if (isFloat(type) && isFloat(target))
    return convert.operator()<arith::ExtFOp, arith::TruncFOp>(widens);
  if (isFloat(type))
    return convert.operator()<arith::FPToSIOp, arith::FPToUIOp>(isSigned(target));
  if (isFloat(target))
    return convert.operator()<arith::SIToFPOp, arith::UIToFPOp>(isSigned(type));
  if (widens)
    return convert.operator()<arith::ExtSIOp, arith::ExtUIOp>(isSigned(type));
  return {*body, body->op<arith::TruncIOp>(scalar, value), target};
}

Scalar Scalar::bitcast(ElementType target) const {
  Type scalar = graph::getScalarType(body->getContext(), target);
  return {*body, scalar == value.getType() ? value : body->op<arith::BitcastOp>(scalar, value),
          target};
}

Value Scalar::getValueBeside(const Scalar &other) const {
  return value.getType() == other.value.getType() ? value : to(ElementType::Float32).value;
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp>
Scalar Scalar::combine(const Scalar &lhs, const Scalar &rhs) {
  Scalar first = rhs.adopt(lhs);
  if (isNarrow(first.type))
    return combine<FloatOp, SignedOp, UnsignedOp>(decode(lhs), decode(rhs)).to(first.type);
  if (isFloat(first.type)) {
    Scalar second = first.adopt(rhs);
    Value left = first.getValueBeside(second);
    return {*first.body, first.body->op<FloatOp>(left, second.getValueBeside(first)), first.type};
  }
  return isSigned(first.type) ? first.apply<SignedOp>(rhs) : first.apply<UnsignedOp>(rhs);
}

Scalar operator+(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::AddFOp, arith::AddIOp>(lhs, rhs);
}
Scalar operator-(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::SubFOp, arith::SubIOp>(lhs, rhs);
}
Scalar operator*(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::MulFOp, arith::MulIOp>(lhs, rhs);
}
Scalar operator/(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(lhs, rhs);
}
Scalar operator%(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(lhs, rhs);
}
Scalar min(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(lhs, rhs);
}
Scalar max(const Scalar &lhs, const Scalar &rhs) {
  return Scalar::combine<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(lhs, rhs);
}

Scalar Scalar::operator-() const { return isFloat(type) ? apply<arith::NegFOp>() : 0 - *this; }
Scalar Scalar::operator~() const { return *this ^ (isSigned(type) ? -1 : infinity); }

Scalar Scalar::compare(const Scalar &rhs, FloatPredicate forFloats, IntPredicate forSigned,
                       IntPredicate forUnsigned) const {
  if (isNarrow(type))
    return decode(*this).compare(decode(rhs), forFloats, forSigned, forUnsigned);
  Scalar other = adopt(rhs);
  Value left = getValueBeside(other);
  Value right = other.getValueBeside(*this);
  Value result = isFloat(type) ? body->op<arith::CmpFOp>(forFloats, left, right)
                               : body->op<arith::CmpIOp>(isSigned(type) ? forSigned : forUnsigned,
                                                         left, right);
  return {*body, result, ElementType::Bool};
}

Scalar Scalar::operator==(const Scalar &rhs) const {
  return compare(rhs, FloatPredicate::OEQ, IntPredicate::eq, IntPredicate::eq);
}
Scalar Scalar::operator!=(const Scalar &rhs) const {
  return compare(rhs, FloatPredicate::UNE, IntPredicate::ne, IntPredicate::ne);
}
Scalar Scalar::operator<(const Scalar &rhs) const {
  return compare(rhs, FloatPredicate::OLT, IntPredicate::slt, IntPredicate::ult);
}
Scalar Scalar::operator<=(const Scalar &rhs) const {
  return compare(rhs, FloatPredicate::OLE, IntPredicate::sle, IntPredicate::ule);
}

Scalar select(const Scalar &condition, const Scalar &yes, const Scalar &no) {
  Scalar first = no.adopt(yes);
  Scalar second = first.adopt(no);
  Value chosen = first.getValueBeside(second);
  return {*first.body,
          first.body->op<arith::SelectOp>(condition.value, chosen, second.getValueBeside(first)),
          first.type};
}

Scalar abs(const Scalar &x) {
  if (isFloat(x.getType()))
    return x.apply<math::AbsFOp>();
  return isSigned(x.getType()) ? x.apply<math::AbsIOp>() : x;
}

Scalar power(const Scalar &x, double exponent) {
  if (exponent == 1)
    return x;
  if (exponent == 2)
    return x * x;
  if (exponent == 3)
    return x * x * x;
  return x.apply<math::PowFOp>(exponent);
}

Scalar Point::readPadded(const Tensor &tensor, ArrayRef<Expr> at, const Scalar &fill) {
  Exprs guards = graph::getBoundsGuards(at, tensor.getShape());
  Scalar element = read(tensor, at, guards);
  return guards.empty() ? element : select(within(guards), element, fill);
}

Scalar Point::gather(const Tensor &tensor, ArrayRef<Expr> at, ArrayRef<int64_t> axes,
                     ArrayRef<Scalar> indices) {
  Exprs position(at);
  Exprs guards;
  Values dynamic;
  for (auto [id, axis] : llvm::enumerate(axes)) {
    const Expr &extent = tensor.getExtent(axis);
    if (extent == 0)
      return constant(tensor.type, 0);
    // An empty axis has no element to clamp to.
    if (!provablyLess(0, extent))
      guards.push_back(extent - 1);
    position[axis] = Expr::operand(static_cast<int64_t>(id), extent);
    dynamic.push_back(indices[id].to(ElementType::Int64).getValue());
  }
  return {body, body.read(tensor.value, position, guards, dynamic), tensor.type};
}

Scalar Point::wrap(const Scalar &index, const Expr &extent) {
  Scalar wide = index.to(ElementType::Int64);
  return select(wide < 0, wide + this->index(extent), wide);
}

Scalar Point::index(const Expr &expr, ElementType type) {
  if (expr.isConstant() && isFloat(type))
    return constant(type, static_cast<double>(expr.getConstantTerm()));
  return Scalar(body, body.index(expr), ElementType::Int64).to(type);
}

} // namespace tencast::importer
