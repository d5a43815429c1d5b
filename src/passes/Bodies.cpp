// Algebraic simplification of scalar bodies. Every rule holds for NaN, infinity and signed zero.
#include "passes/Bodies.h"

#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Maps.h"
#include "interpreter/Interpreter.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A map that reads nothing is inlined if it costs no more than this.
constexpr int64_t maxGeneratorCost = 4;

mlir::Attribute getConstant(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  return constant ? constant.getValue() : nullptr;
}

bool isFloat(Value value, double number) {
  auto constant = dyn_cast_or_null<mlir::FloatAttr>(getConstant(value));
  return constant && constant.getValue().isExactlyValue(number);
}

bool isZero(Value value) { return mlir::matchPattern(value, mlir::m_Zero()); }
bool isOne(Value value) { return mlir::matchPattern(value, mlir::m_One()); }

bool isAllOnes(Value value) {
  auto constant = dyn_cast_or_null<mlir::IntegerAttr>(getConstant(value));
  return constant && constant.getValue().isAllOnes();
}

/// The other operand, if one of a commutative op's operands is neutral.
Value dropNeutral(Operation *op, llvm::function_ref<bool(Value)> isNeutral) {
  if (isNeutral(op->getOperand(1)))
    return op->getOperand(0);
  return isNeutral(op->getOperand(0)) ? op->getOperand(1) : nullptr;
}

Value foldRead(ReadOp read, Body &body) {
  auto constant = read.getTensor().getDefiningOp<ConstantOp>();
  auto dense = constant ? dyn_cast<mlir::DenseElementsAttr>(constant.getValue()) : nullptr;
  if (!dense || !read.getGuards().empty())
    return nullptr;
  std::optional<int64_t> offset = dense.isSplat() ? 0 : getDenseOffset(read).asConstant();
  if (!offset || *offset < 0 || *offset >= dense.getNumElements())
    return nullptr;
  return body.op<arith::ConstantOp>(
      cast<mlir::TypedAttr>(dense.getValues<mlir::Attribute>()[*offset]));
}

Value foldPower(math::PowFOp power, Body &body) {
  Value base = power.getLhs();
  if (isFloat(power.getRhs(), 1))
    return base;
  if (isFloat(power.getRhs(), 2))
    return body.op<arith::MulFOp>(base, base);
  // Narrower types would round the square.
  if (isFloat(power.getRhs(), 3) && base.getType().getIntOrFloatBitWidth() >= 32)
    return body.op<arith::MulFOp>(body.op<arith::MulFOp>(base, base), base);
  return nullptr;
}

Value foldDivision(arith::DivFOp division, Body &body) {
  auto divisor = dyn_cast_or_null<mlir::FloatAttr>(getConstant(division.getRhs()));
  llvm::APFloat inverse(0.0);
  if (!divisor || !divisor.getValue().getExactInverse(&inverse))
    return nullptr;
  if (inverse.isExactlyValue(1))
    return division.getLhs();
  return body.op<arith::MulFOp>(
      division.getLhs(), body.op<arith::ConstantOp>(body.getFloatAttr(divisor.getType(), inverse)));
}

/// A whole float that is quantised and at once dequantised needs only to be clamped.
Value foldRoundTrip(arith::SIToFPOp back, Body &body) {
  Value code = back.getIn();
  llvm::APInt zero(32, 0);
  if (auto centered = code.getDefiningOp<arith::SubIOp>();
      centered && mlir::matchPattern(centered.getRhs(), mlir::m_ConstantInt(&zero)))
    code = centered.getLhs();
  Operation *widening = code.getDefiningOp();
  Operation *there = isWidening(widening) ? widening->getOperand(0).getDefiningOp() : nullptr;
  bool isSigned = isa<arith::ExtSIOp>(widening);
  if (!there || !(isSigned ? isa<arith::FPToSIOp>(there) : isa<arith::FPToUIOp>(there)) ||
      !there->getResult(0).getType().isInteger(8) || !code.getType().isInteger(32) ||
      !zero.isSignedIntN(16) || !back.getType().isF32() || !there->getOperand(0).getType().isF32())
    return nullptr;
  auto number = [&](int64_t value) {
    return body.floatConstant(back.getType(), double(value - zero.getSExtValue()));
  };
  Value x = there->getOperand(0);
  if (auto shifted = x.getDefiningOp<arith::SubFOp>();
      shifted && isFloat(shifted.getRhs(), double(-zero.getSExtValue())))
    x = shifted.getLhs();
  else if (!zero.isZero())
    return nullptr;
  if (!x.getDefiningOp<math::RoundEvenOp>())
    return nullptr;
  auto keepIf = [&](arith::CmpFPredicate holds, Value bound) {
    x = body.op<arith::SelectOp>(body.op<arith::CmpFOp>(holds, x, bound), x, bound);
  };
  if (isSigned)
    keepIf(arith::CmpFPredicate::ORD, number(0));
  keepIf(arith::CmpFPredicate::OGT, number(isSigned ? INT8_MIN : 0));
  keepIf(arith::CmpFPredicate::OLT, number(isSigned ? INT8_MAX : UINT8_MAX));
  // No integer converts to a negative zero.
  bool keepsZero = isSigned || !zero.isZero();
  return keepsZero ? body.op<arith::AddFOp>(x, body.floatConstant(x.getType(), 0)) : x;
}

/// A simpler value for the op's result, or null.
Value fold(Operation *op, Body &body) {
  SmallVector<mlir::Attribute> constants = llvm::map_to_vector(op->getOperands(), getConstant);
  if (!constants.empty() && !llvm::is_contained(constants, nullptr))
    if (mlir::TypedAttr folded = interpreter::foldScalar(op, constants))
      return body.op<arith::ConstantOp>(folded);

  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](ReadOp read) { return foldRead(read, body); })
      .Case([&](math::PowFOp power) { return foldPower(power, body); })
      .Case([&](arith::DivFOp division) { return foldDivision(division, body); })
      .Case([&](arith::SIToFPOp back) { return foldRoundTrip(back, body); })
      .Case([&](arith::MulFOp) { return dropNeutral(op, [](Value v) { return isFloat(v, 1); }); })
      .Case(
          [&](arith::AddFOp) { return dropNeutral(op, [](Value v) { return isFloat(v, -0.0); }); })
      .Case([&](arith::MaximumFOp) {
        return dropNeutral(op, [](Value v) { return isFloat(v, -HUGE_VAL); });
      })
      .Case([](arith::SubFOp sub) { return isFloat(sub.getRhs(), 0) ? sub.getLhs() : Value(); })
      .Case([&](arith::AddIOp sum) {
        auto difference = sum.getLhs().getDefiningOp<arith::SubIOp>();
        return difference && difference.getRhs() == sum.getRhs() ? difference.getLhs()
                                                                 : dropNeutral(op, isZero);
      })
      .Case([](arith::SubIOp sub) { return isZero(sub.getRhs()) ? sub.getLhs() : Value(); })
      .Case<arith::OrIOp, arith::XOrIOp>([&](auto) { return dropNeutral(op, isZero); })
      .Case<arith::TruncIOp, arith::TruncFOp>([&](auto) {
        Operation *source = op->getOperand(0).getDefiningOp();
        bool undoesIt = isWidening(source) && source->getOperandTypes() == op->getResultTypes();
        return undoesIt ? source->getOperand(0) : Value();
      })
      .Case([&](arith::MulIOp) { return dropNeutral(op, isOne); })
      .Case([&](arith::AndIOp) { return dropNeutral(op, isAllOnes); })
      .Case([](arith::SelectOp select) {
        if (isOne(select.getCondition()) || select.getTrueValue() == select.getFalseValue())
          return Value(select.getTrueValue());
        return isZero(select.getCondition()) ? select.getFalseValue() : Value();
      })
      .Default(Value());
}

} // namespace

unsigned EqualOps::getHashValue(const Operation *op) {
  llvm::hash_code hash(0);
  auto *root = const_cast<Operation *>(op);
  auto hashOperand = [&](Value operand) {
    bool isInside = root->isAncestor(operand.getParentBlock()->getParentOp());
    return isInside ? llvm::hash_code(0) : mlir::hash_value(operand);
  };
  root->walk([&](Operation *nested) {
    hash = llvm::hash_combine(
        hash, mlir::OperationEquivalence::computeHash(nested, hashOperand,
                                                      mlir::OperationEquivalence::ignoreHashValue,
                                                      mlir::OperationEquivalence::IgnoreLocations));
  });
  return hash;
}

bool EqualOps::isEqual(const Operation *lhs, const Operation *rhs) {
  if (lhs == rhs)
    return true;
  for (const Operation *op : {lhs, rhs})
    if (op == getEmptyKey() || op == getTombstoneKey())
      return false;
  return mlir::OperationEquivalence::isEquivalentTo(const_cast<Operation *>(lhs),
                                                    const_cast<Operation *>(rhs),
                                                    mlir::OperationEquivalence::IgnoreLocations);
}

void simplifyBody(MapOp map) {
  Body body(map.getLoc(), map.getBody(), map.getShape());
  llvm::DenseSet<Operation *, EqualOps> seen;
  for (Operation &op : llvm::make_early_inc_range(map.getBody()->without_terminator())) {
    body.setInsertionPoint(&op);
    body.setLoc(op.getLoc());
    Value folded = fold(&op, body);
    if (folded && rewrite(&op, "fold-scalar"))
      replace(&op, folded);
    else if (auto [earlier, isNew] = seen.insert(&op); !isNew)
      replace(&op, (*earlier)->getResults());
  }
  eraseDeadOps(*map.getBody());
}

void inlineViews(MapOp map) {
  for (ReadOp read : getReads(map)) {
    auto producer = read.getTensor().getDefiningOp<MapOp>();
    if (!producer)
      continue;
    bool isFree = getViewRead(producer) ||
                  (producer.getOps<ReadOp>().empty() && getCost(producer) <= maxGeneratorCost);
    if (isFree && canInline(read) && rewrite(map, "inline-view"))
      inlineRead(read);
  }
  simplifyBody(map);
}

void inlineConcat(ReadOp read) {
  auto concat = read.getTensor().getDefiningOp<ConcatOp>();
  auto map = cast<MapOp>(read->getParentOp());
  Body body(read.getLoc(), map.getBody(), map.getShape());
  body.setInsertionPoint(read);
  Exprs at(read.getPosition());
  Expr &position = at[concat.getAxis()];
  Value element;
  for (Value part : concat.getInputs()) {
    const Expr &extent = getShape(part)[concat.getAxis()];
    Exprs guards = getBoundsGuards(position, extent);
    if (llvm::none_of(guards, [](const Expr &guard) { return provablyLess(guard, 0); })) {
      Value own = body.read(part, at, guards);
      element = element ? body.op<arith::SelectOp>(body.within(guards), own, element) : own;
    }
    position += -extent;
  }
  // Only in an empty map does no part hold the position.
  replace(read, element ? element : body.op<arith::ConstantOp>(body.getZeroAttr(read.getType())));
}

Value collapseViews(Value tensor) {
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map)
    return tensor;
  inlineViews(map);
  ReadOp read = getViewRead(map);
  if (read && !map.getPinned() && read.getTensor().getType() == map.getType() &&
      read.getPosition() == ArrayRef<Expr>(getIndices(map.getShape())))
    return read.getTensor();
  return tensor;
}

} // namespace tencast::passes
