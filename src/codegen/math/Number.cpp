// The ops behind the operators of the math vocabulary.
#include "codegen/math/Number.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/FormatVariadic.h"

namespace tencast::codegen::formulas {
namespace {

using namespace mlir;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

std::pair<Number, Number> unify(Operand lhs, Operand rhs) {
  Number model = lhs.getNumber() ? *lhs.getNumber() : *rhs.getNumber();
  return {lhs.like(model), rhs.like(model)};
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
Number binary(Operand lhs, Operand rhs) {
  auto [a, b] = unify(lhs, rhs);
  return a.isFloat() ? a.apply<FloatOp>(b) : a.apply<IntegerOp>(b);
}

Number compare(Operand lhs, Operand rhs, CmpIPredicate onIntegers, CmpFPredicate onFloats) {
  auto [a, b] = unify(lhs, rhs);
  if (a.isFloat())
    return {a.builder, arith::CmpFOp::create(*a.builder, onFloats, a.value, b.value)};
  return {a.builder, arith::CmpIOp::create(*a.builder, onIntegers, a.value, b.value)};
}

Type getFloatType(Builder &builder, unsigned width) {
  return width == 64 ? builder.getF64Type() : builder.getF32Type();
}

Value anyLane(Number condition) {
  if (condition.isScalar())
    return condition.value;
  return vector::ReductionOp::create(*condition.builder, vector::CombiningKind::OR,
                                     condition.value);
}

Number emitIf(MathBuilder &builder, Value condition, Type type, function_ref<Number()> whenTrue,
              function_ref<Number()> whenFalse) {
  auto choice = scf::IfOp::create(builder, type, condition, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(choice.thenBlock());
  scf::YieldOp::create(builder, whenTrue().value);
  builder.setInsertionPointToStart(choice.elseBlock());
  scf::YieldOp::create(builder, whenFalse().value);
  return {&builder, choice.getResult(0)};
}

/// The module's function that applies `formula` to numbers like `x`.
LLVM::LLVMFuncOp getColdFunction(Number x, StringRef stem, Unary formula) {
  Type type = x.value.getType();
  std::string name =
      llvm::formatv("{0}.{1}xf{2}", stem,
                    x.isScalar() ? 0 : cast<VectorType>(type).getNumElements(), x.getWidth());
  auto module = x.builder->getBlock()->getParent()->getParentOfType<ModuleOp>();
  if (auto known = module.lookupSymbol<LLVM::LLVMFuncOp>(name))
    return known;
  auto outside = OpBuilder::atBlockBegin(module.getBody());
  auto function =
      LLVM::LLVMFuncOp::create(outside, x.builder->getLoc(), name,
                               LLVM::LLVMFunctionType::get(type, type), LLVM::Linkage::Internal);
  function.setPassthroughAttr(outside.getStrArrayAttr({"cold"}));
  Block *entry = function.addEntryBlock(outside);
  MathBuilder inside(*entry, function.getLoc(), x.builder->hasRounding, x.builder->floatBits);
  inside.setInsertionPointToEnd(entry);
  LLVM::ReturnOp::create(inside, formula({&inside, entry->getArgument(0)}).value);
  return function;
}

} // namespace

Value MathBuilder::getConstant(TypedAttr value) {
  Value &constant = constants[value];
  if (!constant) {
    auto builder = OpBuilder::atBlockBegin(&entry);
    constant = arith::ConstantOp::create(builder, getLoc(), value);
  }
  return constant;
}

Type Number::withElement(Type element) const {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.clone(element) : element;
}

Number Operand::like(Number other) const {
  if (const Number *number = getNumber())
    return *number;
  const auto *integer = std::get_if<int64_t>(&held);
  TypedAttr literal;
  if (other.isFloat())
    literal = FloatAttr::get(other.getElementType(),
                             integer ? static_cast<double>(*integer) : std::get<double>(held));
  else
    literal = IntegerAttr::get(other.getElementType(),
                               APInt(64, std::get<int64_t>(held)).trunc(other.getWidth()));
  if (auto vector = dyn_cast<VectorType>(other.value.getType()))
    literal = DenseElementsAttr::get(vector, Attribute(literal));
  return {other.builder, other.builder->getConstant(literal)};
}

Number operator+(Operand lhs, Operand rhs) {
  return binary<arith::AddIOp, arith::AddFOp>(lhs, rhs);
}
Number operator-(Operand lhs, Operand rhs) {
  return binary<arith::SubIOp, arith::SubFOp>(lhs, rhs);
}
Number operator*(Operand lhs, Operand rhs) {
  return binary<arith::MulIOp, arith::MulFOp>(lhs, rhs);
}
Number operator/(Operand lhs, Operand rhs) {
  return binary<arith::DivSIOp, arith::DivFOp>(lhs, rhs);
}
Number operator-(Number x) { return x.isFloat() ? x.apply<arith::NegFOp>() : 0 - x; }

Number operator&(Operand lhs, Operand rhs) { return binary<arith::AndIOp>(lhs, rhs); }
Number operator|(Operand lhs, Operand rhs) { return binary<arith::OrIOp>(lhs, rhs); }
Number operator^(Operand lhs, Operand rhs) { return binary<arith::XOrIOp>(lhs, rhs); }
Number operator!(Number condition) { return condition ^ 1; }
Number operator<<(Number x, unsigned count) { return binary<arith::ShLIOp>(x, count); }
Number operator>>(Number x, unsigned count) { return binary<arith::ShRSIOp>(x, count); }

Number operator==(Operand lhs, Operand rhs) {
  return compare(lhs, rhs, CmpIPredicate::eq, CmpFPredicate::OEQ);
}
Number operator!=(Operand lhs, Operand rhs) {
  return compare(lhs, rhs, CmpIPredicate::ne, CmpFPredicate::UNE);
}
Number operator<(Operand lhs, Operand rhs) {
  return compare(lhs, rhs, CmpIPredicate::slt, CmpFPredicate::OLT);
}
Number operator<=(Operand lhs, Operand rhs) {
  return compare(lhs, rhs, CmpIPredicate::sle, CmpFPredicate::OLE);
}
Number operator>(Operand lhs, Operand rhs) { return rhs < lhs; }
Number operator>=(Operand lhs, Operand rhs) { return rhs <= lhs; }

Number select(Number condition, Operand whenTrue, Operand whenFalse) {
  auto [a, b] = unify(whenTrue, whenFalse);
  return condition.apply<arith::SelectOp>(a, b);
}

Number atMost(Number x, Operand limit) { return select(limit < x, limit, x); }

Number clamp(Number x, Operand low, Operand high) { return atMost(select(x < low, low, x), high); }

Number isNaN(Number x) { return compare(x, x, CmpIPredicate::ne, CmpFPredicate::UNO); }
Number abs(Number x) { return x.apply<math::AbsFOp>(); }
Number copySign(Number magnitude, Number sign) { return magnitude.apply<math::CopySignOp>(sign); }

Number mulAdd(Number a, Operand b, Operand c) {
  return a.apply<LLVM::FMulAddOp>(b.like(a), c.like(a));
}

Number polynomial(Number x, ArrayRef<double> coefficients) {
  Number sum = Operand(coefficients.back()).like(x);
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = mulAdd(sum, x, coefficient);
  return sum;
}

Number toBits(Number x) {
  return x.convert<arith::BitcastOp>(x.builder->getIntegerType(x.getWidth()));
}

Number fromBits(Number bits) {
  return bits.convert<arith::BitcastOp>(getFloatType(*bits.builder, bits.getWidth()));
}

Number toFloat(Number x, unsigned width) {
  Type type = getFloatType(*x.builder, width);
  if (!x.isFloat())
    return x.convert<arith::SIToFPOp>(type);
  if (x.getWidth() == width)
    return x;
  return x.getWidth() < width ? x.convert<arith::ExtFOp>(type) : x.convert<arith::TruncFOp>(type);
}

Number resize(Number x, unsigned width) {
  if (x.getWidth() == width)
    return x;
  Type type = x.builder->getIntegerType(width);
  return x.getWidth() < width ? x.convert<arith::ExtUIOp>(type) : x.convert<arith::TruncIOp>(type);
}

unsigned getFractionBits(Number x) {
  return cast<FloatType>(x.getElementType()).getFPMantissaWidth() - 1;
}

Number highHalf(Number x) {
  return fromBits(toBits(x) & -(int64_t(1) << ((getFractionBits(x) / 2) + 1)));
}

Number branch(Number condition, Number x, Unary whenTrue, Unary whenFalse) {
  return emitIf(
      *x.builder, condition.apply<LLVM::FreezeOp>().value, x.value.getType(),
      [&] { return whenTrue(x); }, [&] { return whenFalse(x); });
}

Number unlessRare(Number usual, Number isRare, Number x, StringRef name, Unary rare) {
  MathBuilder &builder = *x.builder;
  // The unused lanes of a tail may be poison, on which nothing may branch.
  isRare = isRare.apply<LLVM::FreezeOp>();
  auto mend = [&] {
    auto call = LLVM::CallOp::create(builder, getColdFunction(x, name, rare), x.value);
    return select(isRare, Number{&builder, call.getResult()}, usual);
  };
  return emitIf(builder, anyLane(isRare), x.value.getType(), mend, [&] { return usual; });
}

State repeatWhile(const State &initial, function_ref<Number(const State &)> condition,
                  function_ref<State(const State &)> step) {
  MathBuilder &builder = *initial.front().builder;
  auto wrap = [&](ValueRange values) {
    return llvm::map_to_vector<3>(values, [&](Value value) { return Number{&builder, value}; });
  };
  // The unused lanes of a tail may be poison, on which nothing may branch.
  SmallVector<Value> frozen = llvm::map_to_vector(
      initial, [](Number number) { return number.apply<LLVM::FreezeOp>().value; });
  auto loop =
      scf::WhileOp::create(builder, ValueRange(frozen).getTypes(), frozen, nullptr, nullptr);

  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBeforeBody());
  scf::ConditionOp::create(builder, anyLane(condition(wrap(loop.getBeforeArguments()))),
                           loop.getBeforeArguments());
  builder.setInsertionPointToStart(loop.getAfterBody());
  State next = step(wrap(loop.getAfterArguments()));
  scf::YieldOp::create(builder, llvm::map_to_vector(next, std::mem_fn(&Number::value)));
  return wrap(loop.getResults());
}

} // namespace tencast::codegen::formulas
