// Finds the ops to expand, and takes f16 and bf16 through f32.
#include "codegen/math/ExpandMath.h"

#include "codegen/math/Functions.h"
#include "codegen/math/Interleave.h"
#include "graph/Graph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSwitch.h"

namespace tencast::codegen::formulas {
namespace {

using namespace mlir;

using Binary = Number (*)(Number, Number);

Unary findUnary(StringRef name) {
  return llvm::StringSwitch<Unary>(name)
      .Case("math.exp", exp)
      .Case("math.expm1", expm1)
      .Case("math.log", log)
      .Case("math.log1p", log1p)
      .Case("math.erf", erf)
      .Case("math.erfc", erfc)
      .Case("math.sin", sin)
      .Case("math.cos", cos)
      .Case("math.tan", tan)
      .Case("math.asin", asin)
      .Case("math.acos", acos)
      .Case("math.atan", atan)
      .Case("math.sinh", sinh)
      .Case("math.cosh", cosh)
      .Case("math.tanh", tanh)
      .Case("math.asinh", asinh)
      .Case("math.acosh", acosh)
      .Case("math.atanh", atanh)
      .Case("math.floor", floor)
      .Case("math.ceil", ceil)
      .Case("math.trunc", trunc)
      .Case("math.round", round)
      .Case("math.roundeven", roundEven)
      .Case("math.sqrt", sqrt)
      .Case("math.rsqrt", [](Number x) { return 1 / sqrt(x); })
      .Default(nullptr);
}

Binary findBinary(StringRef name) {
  return llvm::StringSwitch<Binary>(name)
      .Case("math.powf", pow)
      .Case("math.ipowi", integerPower)
      .Case("arith.remf", fmod)
      .Case("arith.maxnumf", [](Number x, Number y) { return select(isNaN(x) | (y > x), y, x); })
      .Case("arith.minnumf", [](Number x, Number y) { return select(isNaN(x) | (y < x), y, x); })
      .Default(nullptr);
}

bool isHalf(Type type) { return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type)); }

bool touchesHalves(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), isHalf) || llvm::any_of(op->getResultTypes(), isHalf);
}

/// Whether an op looks at the numbers that it is given, rather than only moving their bits.
bool computes(Operation *op) {
  if (isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op))
    return false;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
         isa<vector::FMAOp, vector::ReductionOp, LLVM::FMulAddOp, graph::RescaleOp>(op) ||
         (isa<LLVM::CallIntrinsicOp>(op) && op->getNumOperands() == 1);
}

/// The division, if all that happens to an `exp` in f32 is `1 / (1 + exp)`.
arith::DivFOp findSigmoid(Operation *power) {
  auto isOne = [](Value value) { return matchPattern(value, m_OneFloat()); };
  auto getOnlyUser = [](Operation *op) { return op->hasOneUse() ? *op->user_begin() : nullptr; };
  if (!isa<math::ExpOp>(power) || !getElementTypeOrSelf(power->getResult(0)).isF32())
    return nullptr;
  auto sum = dyn_cast_or_null<arith::AddFOp>(getOnlyUser(power));
  auto inverse = sum ? dyn_cast_or_null<arith::DivFOp>(getOnlyUser(sum)) : nullptr;
  return inverse && isOne(inverse.getLhs()) && llvm::any_of(sum->getOperands(), isOne) ? inverse
                                                                                       : nullptr;
}

class Expander {
public:
  Expander(LLVM::LLVMFuncOp function, const MathInstructions &available)
      : builder(function.front(), function.getLoc(), available.hasRounding, available.floatBits),
        available(available) {}

  void expand(Operation *op) {
    if (!computes(op) || op->getNumResults() != 1)
      return;
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    // The plain formula is left dead, for LLVM to drop.
    if (arith::DivFOp sigmoid = findSigmoid(op))
      sigmoid.replaceAllUsesWith(inverseOfOnePlusExp(read(op, 0)).value);
    if (isa<graph::RescaleOp>(op))
      fuseRequantization(builder, op, available.rescaling);
    if (std::optional<Number> result = touchesHalves(op) ? computeInSingle(op) : findFormula(op)) {
      op->getResult(0).replaceAllUsesWith(result->value);
      op->erase();
    }
  }

private:
  /// An operand of an op, widened if it is a half.
  Number read(Operation *op, unsigned index) {
    Number x{&builder, op->getOperand(index)};
    if (!isHalf(x.getElementType()))
      return x;
    return isNative(x.getElementType()) ? toFloat(x, 32) : widenHalf(x);
  }

  std::optional<Number> findFormula(Operation *op) {
    StringRef name = op->getName().getStringRef();
    if (auto power = dyn_cast<math::ExpOp>(op);
        power && getElementTypeOrSelf(power.getType()).isF32() &&
        arith::bitEnumContainsAll(power.getFastmath(), arith::FastMathFlags::afn))
      return roughExp(read(op, 0));
    if (Unary function = findUnary(name))
      return function(read(op, 0));
    if (Binary function = findBinary(name))
      return function(read(op, 0), read(op, 1));
    if (isa<math::FmaOp>(op))
      return mulAdd(read(op, 0), read(op, 1), read(op, 2));
    if (isa<graph::RescaleOp>(op))
      return rescale(read(op, 0), read(op, 1), read(op, 2), available.rescaling);
    return std::nullopt;
  }

  Number computeInSingle(Operation *op) {
    Number result = computeWide(op);
    Type element = getElementTypeOrSelf(op->getResult(0));
    if (!isHalf(element))
      return result;
    return isNative(element) ? result.convert<arith::TruncFOp>(element)
                             : narrowToHalf(result, element);
  }

  /// The result of an op on halves, as f32 if it should be a half.
  Number computeWide(Operation *op) {
    if (isa<arith::ExtFOp>(op))
      return toFloat(read(op, 0), getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth());
    if (isa<arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(op))
      return prepareForHalf(read(op, 0), isa<arith::SIToFPOp>(op));
    if (std::optional<Number> result = findFormula(op))
      return *result;
    SmallVector<Value> operands;
    for (unsigned index = 0; index < op->getNumOperands(); ++index)
      operands.push_back(read(op, index).value);
    Operation *wide = builder.clone(*op);
    wide->setOperands(operands);
    Number result{&builder, wide->getResult(0)};
    if (isHalf(result.getElementType()))
      result.value.setType(result.withElement(builder.getF32Type()));
    return result;
  }

  bool isNative(Type half) const { return available.convertsF16 && half.isF16(); }

  MathBuilder builder;
  MathInstructions available;
};

/// Retypes halves as i16. LLVM would otherwise convert them, with calls, even to move them.
void holdHalvesAsIntegers(Operation *root, bool convertsF16) {
  auto isHidden = [&](Type type) { return type.isBF16() || (type.isF16() && !convertsF16); };
  Type i16 = IntegerType::get(root->getContext(), 16);
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FloatType type) -> Type { return isHidden(type) ? i16 : type; });
  replacer.addReplacement([&](FloatAttr number) -> Attribute {
    if (!isHidden(number.getType()))
      return number;
    return IntegerAttr::get(i16, number.getValue().bitcastToAPInt());
  });
  replacer.addReplacement([&](DenseFPElementsAttr numbers) -> Attribute {
    return isHidden(numbers.getElementType()) ? numbers.bitcast(i16) : numbers;
  });
  // The target's own product of halves takes them as they are.
  SmallVector<std::pair<OpOperand *, Type>> factors;
  root->walk([&](LLVM::CallIntrinsicOp call) {
    for (OpOperand &operand : call->getOpOperands())
      if (isHidden(getElementTypeOrSelf(operand.get())))
        factors.emplace_back(&operand, operand.get().getType());
  });
  replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  for (auto [operand, type] : factors) {
    OpBuilder builder(operand->getOwner());
    operand->set(LLVM::BitcastOp::create(builder, root->getLoc(), type, operand->get()));
  }
}

struct ExpandMathPass : PassWrapper<ExpandMathPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandMathPass)

  ExpandMathPass() = default;
  ExpandMathPass(const ExpandMathPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "expand-math"; }
  StringRef getName() const override { return getArgument(); }
  StringRef getDescription() const override { return "Inline math functions and 16-bit floats"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect, math::MathDialect, scf::SCFDialect,
                    vector::VectorDialect>();
  }

  void runOnOperation() override {
    llvm::SetVector<Operation *> modulesWithHalves;
    getOperation().walk([&](LLVM::LLVMFuncOp function) {
      if (function.isExternal())
        return;
      Expander expander(function, {hasRounding, floatBits, convertsF16, rescaling});
      llvm::MapVector<Block *, int> formulaCounts;
      function.walk([&](Operation *op) {
        if (findUnary(op->getName().getStringRef()) && isa<VectorType>(op->getResult(0).getType()))
          ++formulaCounts[op->getBlock()];
        if (touchesHalves(op))
          modulesWithHalves.insert(function->getParentOp());
        expander.expand(op);
      });
      for (auto [block, count] : formulaCounts)
        if (count > 1)
          interleaveChains(*block);
    });
    for (Operation *module : modulesWithHalves)
      for (Operation &op : module->getRegion(0).front())
        if (isa<LLVM::LLVMFuncOp, LLVM::GlobalOp>(op))
          holdHalvesAsIntegers(&op, convertsF16);
  }

  Option<bool> hasRounding{*this, "has-rounding",
                           llvm::cl::desc("The CPU has floor, ceil, trunc and roundeven")};
  Option<unsigned> floatBits{*this, "float-bits", llvm::cl::init(64),
                             llvm::cl::desc("The widest float that the CPU has")};
  Option<bool> convertsF16{*this, "converts-f16",
                           llvm::cl::desc("The CPU converts between f16 and f32")};
  Option<Rescaling> rescaling{
      *this, "rescaling", llvm::cl::desc("Whose instructions multiply vectors in fixed point"),
      llvm::cl::init(Rescaling::Plain),
      llvm::cl::values(clEnumValN(Rescaling::Plain, "plain", "Any CPU's"),
                       clEnumValN(Rescaling::AArch64, "aarch64", "NEON's, in 64-bit code"),
                       clEnumValN(Rescaling::Neon, "neon", "NEON's, in 32-bit code"),
                       clEnumValN(Rescaling::Helium, "helium", "Helium's"),
                       clEnumValN(Rescaling::Avx2, "avx2", "AVX2's or AVX-512's"))};
};

} // namespace
} // namespace tencast::codegen::formulas

namespace tencast::codegen {

std::unique_ptr<mlir::Pass> createExpandMathPass(const MathInstructions &available) {
  auto pass = std::make_unique<formulas::ExpandMathPass>();
  pass->hasRounding = available.hasRounding;
  pass->floatBits = available.floatBits;
  pass->convertsF16 = available.convertsF16;
  pass->rescaling = available.rescaling;
  return pass;
}

} // namespace tencast::codegen
