// The steps from `graph.rescale` to a byte, taken together. Adding the zero point saturates here,
// where on its own it would wrap: that differs only within 255 of the ends of i32.
#include "codegen/math/Functions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"

namespace tencast::codegen::formulas {
namespace {

using namespace mlir;

/// If the only user of `value` is such an op with a constant: that constant. `value` then moves on.
template <typename Op>
std::optional<int64_t> followConstantOp(Value &value) {
  auto op = value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
  llvm::APInt constant;
  if (!op || !matchPattern(op->getOperand(op.getLhs() == value), m_ConstantInt(&constant)))
    return std::nullopt;
  value = op;
  return constant.getSExtValue();
}

Number clampSigned(Number x, int64_t least, int64_t most) {
  return x.apply<arith::MaxSIOp>(Operand(least).like(x))
      .apply<arith::MinSIOp>(Operand(most).like(x));
}

/// AArch64 clamps for free as it halves a type, and then has twice the lanes for the next step.
Number narrowInSteps(Number x, int64_t zero, int64_t least, int64_t most) {
  x = resize(clampSigned(x, INT16_MIN, INT16_MAX), 16);
  x = x.apply<LLVM::SAddSat>(Operand(zero).like(x));
  if (most > INT8_MAX)
    return resize(clampSigned(x, 0, UINT8_MAX), 8)
        .apply<arith::MaxUIOp>(resize(Operand(least).like(x), 8))
        .apply<arith::MinUIOp>(resize(Operand(most).like(x), 8));
  return clampSigned(resize(clampSigned(x, INT8_MIN, INT8_MAX), 8), least, most);
}

} // namespace

void fuseRequantization(MathBuilder &builder, Operation *scaling, Rescaling kind) {
  Value last = scaling->getResult(0);
  // Helium narrows as it stores, and a scalar needs no narrowing at all.
  auto type = dyn_cast<VectorType>(last.getType());
  bool narrows = type && type.getNumElements() % 2 == 0 && kind != Rescaling::Helium;
  int64_t zero = followConstantOp<arith::AddIOp>(last).value_or(0);
  int64_t least = followConstantOp<arith::MaxSIOp>(last).value_or(INT32_MIN);
  int64_t most = followConstantOp<arith::MinSIOp>(last).value_or(INT32_MAX);
  auto bytes = last.hasOneUse() ? dyn_cast<arith::TruncIOp>(*last.user_begin()) : nullptr;
  bool areBytes = least >= 0 ? most <= UINT8_MAX : least >= INT8_MIN && most <= INT8_MAX;
  // After a ReLU, it does not matter how negative numbers round.
  bool isRectified = least >= zero;
  if (!bytes || !getElementTypeOrSelf(bytes.getType()).isInteger(8) || !areBytes || least > most ||
      std::abs(zero) > UINT8_MAX || !(isRectified || (narrows && kind == Rescaling::AArch64)))
    return;

  auto read = [&](unsigned index) { return Number{&builder, scaling->getOperand(index)}; };
  Number x = rescale(read(0), read(1), read(2), kind, isRectified);
  if (!narrows)
    return scaling->getResult(0).replaceAllUsesWith(x.value);
  if (kind == Rescaling::AArch64) {
    x = narrowInSteps(x, zero, least, most);
  } else {
    // Added to the bytes, the zero point cancels with a shift into those of the next product.
    if (kind != Rescaling::Avx2 || least > zero)
      x = x.apply<arith::MaxSIOp>(Operand(least - zero).like(x));
    x = resize(x.apply<arith::MinUIOp>(Operand(most - zero).like(x)), 8);
    x = x + llvm::SignExtend64<8>(zero);
  }
  bytes.replaceAllUsesWith(x.value);
}

} // namespace tencast::codegen::formulas
