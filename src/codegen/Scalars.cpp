// Scalar operations. Most are copied as they are; those that LLVM leaves undefined somewhere, or
// lowers slowly, are spelled out.
#include "codegen/Scalars.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tencast::codegen {
namespace {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

/// Emits one op on operands that are all scalars or all vectors.
class ScalarEmitter {
public:
  ScalarEmitter(Emitter &e, Operation *op, const Values &operands)
      : e(e), op(op), lhs(operands.front()), rhs(operands.back()), operands(operands) {}

  Value emit() {
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
            [&](auto) { return emitDivision(); })
        .Case<arith::ShLIOp, arith::ShRUIOp, arith::ShRSIOp>([&](auto) { return emitShift(); })
        .Case([&](arith::FPToSIOp) { return emitSaturating("llvm.fptosi.sat"); })
        .Case([&](arith::FPToUIOp) { return emitSaturating("llvm.fptoui.sat"); })
        .Case([&](arith::MaximumFOp) { return emitExtremum(CmpFPredicate::OGT); })
        .Case([&](arith::MinimumFOp) { return emitExtremum(CmpFPredicate::OLT); })
        .Default([&](Operation *) { return copy(operands); });
  }

private:
  Type getResultType() const {
    auto vector = dyn_cast<mlir::VectorType>(lhs.getType());
    return vector ? vector.clone(op->getResult(0).getType()) : op->getResult(0).getType();
  }

  Value copy(ValueRange newOperands) {
    Operation *clone = e.insert(op->cloneWithoutRegions());
    clone->setOperands(newOperands);
    clone->getResult(0).setType(getResultType());
    return clone->getResult(0);
  }

  Value integer(int64_t value) {
    Type type = mlir::getElementTypeOrSelf(rhs);
    llvm::APInt bits = llvm::APInt(64, value, true).trunc(type.getIntOrFloatBitWidth());
    Values pair{e.constant(e.getIntegerAttr(type, bits)), rhs};
    e.unify(pair);
    return pair[0];
  }

  Value emitDivision() {
    Value byZero = e.op<arith::CmpIOp>(CmpIPredicate::eq, rhs, integer(0));
    Value avoid = byZero;
    if (isa<arith::DivSIOp, arith::RemSIOp>(op)) {
      // Dividing by 1 instead of -1 gives the same remainder, and the quotient's negation.
      Value byMinusOne = e.op<arith::CmpIOp>(CmpIPredicate::eq, rhs, integer(-1));
      avoid = e.op<arith::OrIOp>(byZero, byMinusOne);
      lhs = e.select(byMinusOne, e.op<arith::SubIOp>(integer(0), lhs), lhs);
    }
    bool isConstant = op->getOperand(1).getDefiningOp<arith::ConstantOp>();
    rhs = e.select(avoid, integer(1), rhs);
    bool isNarrow = op->getResult(0).getType().getIntOrFloatBitWidth() <= 32;
    bool takesFloats = isNarrow && !isConstant && hasLanes() && e.mayDivideAsFloats();
    Value result = takesFloats ? divideAsFloats() : copy({lhs, rhs});
    return e.select(byZero, integer(0), result);
  }

  bool hasLanes() const {
    auto vector = dyn_cast<mlir::VectorType>(lhs.getType());
    return vector && vector.getNumElements() > 1;
  }

  /// CPUs divide vectors only of floats. With more digits than the integers, those are exact.
  Value divideAsFloats() {
    auto type = cast<mlir::VectorType>(lhs.getType());
    Type real = type.clone(type.getElementTypeBitWidth() <= 16 ? Type(e.getF32Type())
                                                               : Type(e.getF64Type()));
    bool isSigned = isa<arith::DivSIOp, arith::RemSIOp>(op);
    auto convert = [&](Value x) {
      return isSigned ? e.op<arith::SIToFPOp>(real, x) : e.op<arith::UIToFPOp>(real, x);
    };
    Value dividend = convert(lhs);
    Value ratio = e.op<arith::DivFOp>(dividend, convert(rhs));
    Value quotient =
        isSigned ? e.op<arith::FPToSIOp>(type, ratio) : e.op<arith::FPToUIOp>(type, ratio);
    return isa<arith::DivSIOp, arith::DivUIOp>(op)
               ? quotient
               : e.op<arith::SubIOp>(lhs, e.op<arith::MulIOp>(quotient, rhs));
  }

  Value emitShift() {
    Value last = integer(mlir::getElementTypeOrSelf(rhs).getIntOrFloatBitWidth() - 1);
    Value shifted = copy({lhs, e.op<arith::MinUIOp>(rhs, last)});
    if (isa<arith::ShRSIOp>(op))
      return shifted;
    return e.select(e.op<arith::CmpIOp>(CmpIPredicate::ugt, rhs, last), integer(0), shifted);
  }

  Value emitSaturating(StringRef intrinsic) {
    if (mlir::getElementTypeOrSelf(lhs).getIntOrFloatBitWidth() < 32) {
      auto vector = dyn_cast<mlir::VectorType>(lhs.getType());
      lhs = e.op<arith::ExtFOp>(vector ? Type(vector.clone(e.getF32Type())) : e.getF32Type(), lhs);
    }
    unsigned bits = op->getResult(0).getType().getIntOrFloatBitWidth();
    if (hasLanes())
      return emitClamped(bits);
    return e.op<LLVM::CallIntrinsicOp>(getResultType(), e.getStringAttr(intrinsic),
                                       ValueRange(lhs));
  }

  Value splat(mlir::Attribute x) {
    return e.broadcast(e.constant(x), cast<mlir::VectorType>(lhs.getType()).getNumElements());
  }
  Value number(double x) { return splat(e.getFloatAttr(mlir::getElementTypeOrSelf(lhs), x)); }

  /// `x` within [least, most], where NaN counts as `ifNaN`.
  Value clamp(Value x, double least, double most, double ifNaN) {
    auto keepIf = [&](CmpFPredicate holds, Value bound) {
      x = e.select(e.op<arith::CmpFOp>(holds, x, bound), x, bound);
    };
    if (ifNaN != least)
      keepIf(CmpFPredicate::ORD, number(ifNaN));
    keepIf(CmpFPredicate::OGT, number(least));
    keepIf(CmpFPredicate::OLT, number(most));
    return x;
  }

  /// On x86, LLVM does a saturating conversion lane by lane.
  Value emitClamped(unsigned bits) {
    bool isSigned = isa<arith::FPToSIOp>(op);
    bool isSingle = mlir::getElementTypeOrSelf(lhs).isF32();
    double limit = std::ldexp(1.0, int(bits) - isSigned);
    double least = isSigned ? -limit : 0;
    if (Value code = isSingle && bits <= 16 ? emitQuantization(least, limit - 1) : nullptr)
      return code;
    double last = isSingle ? std::nextafter(float(limit), 0.0F) : std::nextafter(limit, 0.0);
    Value x = clamp(lhs, least, std::floor(last), 0);
    if (bits < 32) {
      Type wide = cast<mlir::VectorType>(lhs.getType()).clone(e.getI32Type());
      return e.op<arith::TruncIOp>(getResultType(), e.op<arith::FPToSIOp>(wide, x));
    }
    // There may be no float for the largest integer: below that of i32, the last f32 is 127 short.
    Value whole = copy(x);
    if (limit - last <= 1)
      return whole;
    llvm::APInt most =
        isSigned ? llvm::APInt::getSignedMaxValue(bits) : llvm::APInt::getMaxValue(bits);
    return e.select(e.op<arith::CmpFOp>(CmpFPredicate::OGE, lhs, number(limit)),
                    splat(e.getIntegerAttr(op->getResult(0).getType(), most)), whole);
  }

  /// For `roundeven(x) - shift`, or else null. Adding 1.5 * 2^23 both rounds a small number and
  /// leaves it in the low bits.
  Value emitQuantization(double least, double most) {
    llvm::APFloat constant(0.0F);
    auto shifted = lhs.getDefiningOp<arith::SubFOp>();
    bool isShifted =
        shifted && mlir::matchPattern(shifted.getRhs(), mlir::m_ConstantFloat(&constant));
    auto rounded = (isShifted ? shifted.getLhs() : lhs).getDefiningOp<math::RoundEvenOp>();
    double shift = constant.convertToFloat();
    if (!rounded || !constant.isInteger() || std::abs(shift) > UINT16_MAX)
      return nullptr;
    Value x = clamp(rounded.getOperand(), least + shift, most + shift, shift);
    Value code = e.op<arith::BitcastOp>(cast<mlir::VectorType>(x.getType()).clone(e.getI32Type()),
                                        e.op<arith::AddFOp>(x, number(0x1.8p23)));
    code = e.op<arith::SubIOp>(code, splat(e.getI32IntegerAttr(int32_t(shift))));
    return e.op<arith::TruncIOp>(getResultType(), code);
  }

  /// NaN wins, but of two zeros either may. Ordering those too takes x86 three times as long.
  Value emitExtremum(CmpFPredicate beats) {
    if (lhs.getDefiningOp<arith::ConstantOp>())
      std::swap(lhs, rhs);
    Value result = e.select(e.op<arith::CmpFOp>(beats, rhs, lhs), rhs, lhs);
    // If this chose `rhs` too, LLVM would join the two tests, and not see the maximum.
    auto type = cast<mlir::FloatType>(mlir::getElementTypeOrSelf(rhs));
    Value nan = e.constant(e.getFloatAttr(type, llvm::APFloat::getQNaN(type.getFloatSemantics())));
    return e.select(e.op<arith::CmpFOp>(CmpFPredicate::UNO, rhs, rhs), nan, result);
  }

  Emitter &e;
  Operation *op;
  Value lhs;
  Value rhs;
  const Values &operands;
};

} // namespace

Value emitScalar(Emitter &e, Operation *op, Values operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return e.constant(constant.getValue());
  if (isa<arith::SelectOp>(op))
    return e.select(operands[0], operands[1], operands[2]);
  // The inverse of a divisor that a loop does not change is taken once.
  if (auto division = dyn_cast<arith::DivFOp>(op);
      division && arith::bitEnumContainsAll(division.getFastmath(), arith::FastMathFlags::arcp)) {
    Values inverse{e.constant(e.getOneAttr(division.getType())), operands[1]};
    e.unify(inverse);
    operands[1] = e.op<arith::DivFOp>(inverse[0], inverse[1]);
    e.unify(operands);
    return e.op<arith::MulFOp>(operands[0], operands[1]);
  }
  e.unify(operands);
  return ScalarEmitter(e, op, operands).emit();
}

Values emitBody(Emitter &e, mlir::Block &body, ValueRange arguments) {
  mlir::IRMapping values;
  values.map(body.getArguments(), arguments);
  auto lookUp = [&](Operation &op) {
    return llvm::map_to_vector<4>(op.getOperands(), [&](Value v) { return values.lookup(v); });
  };
  for (Operation &op : body.without_terminator())
    values.map(op.getResult(0), emitScalar(e, &op, lookUp(op)));
  return lookUp(body.back());
}

} // namespace tencast::codegen
