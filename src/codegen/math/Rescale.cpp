// `graph.rescale`, in each kind of CPU's own instructions.
#include "codegen/math/Functions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace tencast::codegen::formulas {
namespace {

using namespace mlir;

/// The lanes of 32 bits in one of Arm's vectors.
constexpr int64_t armLanes = 4;

bool hasOneLane(Number x) {
  return x.isScalar() || cast<VectorType>(x.value.getType()).getNumElements() == 1;
}

Number widenSigned(Number x) { return x.convert<arith::ExtSIOp>(x.builder->getI64Type()); }

/// The product over 2^31, with ties upwards.
Number multiplyHigh(Number x, Number multiplier) {
  return resize(((widenSigned(x) * widenSigned(multiplier)) + (int64_t(1) << 30)) >> 31, 32);
}

/// No step overflows, and all but three depend on `shift` alone.
Number shiftRounding(Number x, Number shift) {
  Number mask = Operand(1).like(x).apply<arith::ShLIOp>(shift) - 1;
  Number excess = (mask >> 1) - (x >> 31) - (x & mask);
  return x.apply<arith::ShRSIOp>(shift) - (excess >> 31);
}

/// With no negative number, both roundings are one addend of a 32-bit CPU's long multiplication.
Number rescaleRectifiedScalar(Number x, Number multiplier, Number shift) {
  Number one = Operand(1).like(x);
  Number half = one.apply<arith::ShLIOp>(shift).apply<arith::ShRUIOp>(one);
  Number product =
      resize(x.apply<arith::MaxSIOp>(Operand(0).like(x)), 64) * resize(multiplier << 1, 64);
  Number sum = product + ((resize(half, 64) << 32) | (int64_t(1) << 31));
  return resize(sum >> 32, 32).apply<arith::ShRUIOp>(shift);
}

Number callArm(StringRef name, ArrayRef<Number> operands) {
  MathBuilder &builder = *operands[0].builder;
  return {&builder, LLVM::CallIntrinsicOp::create(
                        builder, operands[0].value.getType(), builder.getStringAttr(name),
                        llvm::map_to_vector(operands, [](Number x) { return x.value; }))
                        .getResult(0)};
}

/// Arm's shift rounds ties upwards, so a negative number first loses 1. It cannot be the least.
Number rescaleArmVector(Number x, Number multiplier, Number shift, Rescaling kind,
                        bool isRectified) {
  bool is64 = kind == Rescaling::AArch64;
  Number high = callArm(is64                      ? "llvm.aarch64.neon.sqrdmulh"
                        : kind == Rescaling::Neon ? "llvm.arm.neon.vqrdmulh"
                                                  : "llvm.arm.mve.vqrdmulh",
                        {x, multiplier});
  Number left = 0 - shift;
  if (!isRectified)
    high = high + ((high & left) >> 31);
  if (kind != Rescaling::Helium)
    return callArm(is64 ? "llvm.aarch64.neon.srshl" : "llvm.arm.neon.vrshifts", {high, left});
  auto flag = [&](int32_t value) {
    return Number{x.builder, x.builder->getConstant(x.builder->getI32IntegerAttr(value))};
  };
  // Not saturating, rounding, and not unsigned.
  return callArm("llvm.arm.mve.vshl.vector", {high, left, flag(0), flag(1), flag(0)});
}

/// The intrinsics take whole registers only.
Number rescaleOnArm(Number x, Number multiplier, Number shift, Rescaling kind, bool isRectified) {
  MathBuilder &builder = *x.builder;
  int64_t lanes = cast<VectorType>(x.value.getType()).getNumElements();
  Value result = x.value;
  for (int64_t first = 0; first < lanes; first += armLanes) {
    auto take = [&](Number whole) {
      SmallVector<int64_t> places;
      for (int64_t lane = first; lane < first + armLanes; ++lane)
        places.push_back(std::min(lane, lanes - 1));
      return Number{&builder, vector::ShuffleOp::create(builder, whole.value, whole.value, places)};
    };
    Value part = rescaleArmVector(take(x), take(multiplier), take(shift), kind, isRectified).value;
    SmallVector<int64_t> places;
    for (int64_t lane = 0; lane < lanes; ++lane)
      places.push_back(lane >= first && lane < first + armLanes ? lanes + lane - first : lane);
    result = vector::ShuffleOp::create(builder, result, part, places);
  }
  return {&builder, result};
}

/// x86 multiplies only the even lanes into 64 bits. This gives the upper words of `finish` of all
/// the lanes' products.
Number multiplyEvenAndOdd(Number x, Number multiplier, bool isSigned,
                          llvm::function_ref<Number(Number)> finish) {
  MathBuilder &builder = *x.builder;
  auto words = cast<VectorType>(x.value.getType());
  int64_t lanes = words.getNumElements();
  auto pick = [&](Value first, Value second, llvm::function_ref<int64_t(int64_t)> getPlace) {
    return vector::ShuffleOp::create(builder, first, second,
                                     llvm::map_to_vector(llvm::seq(lanes), getPlace));
  };
  auto multiply = [&](bool areOdd) {
    // LLVM keeps just these two forms with their product, even where a loop does not change them.
    auto extend = [&](Value factor) {
      factor = areOdd ? pick(factor, factor, [](int64_t lane) { return lane ^ 1; }) : factor;
      Number pairs{&builder,
                   LLVM::BitcastOp::create(
                       builder, VectorType::get(lanes / 2, builder.getI64Type()), factor)};
      return isSigned ? (pairs << 32) >> 32 : pairs & int64_t(UINT32_MAX);
    };
    Number lhs = extend(x.value);
    return LLVM::BitcastOp::create(builder, words, finish(lhs * extend(multiplier.value)).value);
  };
  Value even = multiply(false);
  return {&builder, pick(even, multiply(true),
                         [&](int64_t lane) { return lane % 2 != 0 ? lanes + lane : lane + 1; })};
}

/// Shifts magnitudes, which round alike whatever the sign, and have room for the half step.
Number rescaleWithAvx2(Number x, Number multiplier, Number shift, bool isRectified) {
  Number half =
      Operand(1).like(x).apply<arith::ShLIOp>(shift).apply<arith::ShRUIOp>(Operand(1).like(x));
  if (isRectified) {
    Number high = multiplyEvenAndOdd(x.apply<arith::MaxSIOp>(Operand(0).like(x)), multiplier << 1,
                                     /*isSigned=*/false,
                                     [](Number product) { return product + (int64_t(1) << 31); });
    return (high + half).apply<arith::ShRUIOp>(shift);
  }
  Number high = multiplyEvenAndOdd(x, multiplier, /*isSigned=*/true, [](Number product) {
    return (product + (int64_t(1) << 30)) << 1;
  });
  if (matchPattern(shift.value, m_Zero()))
    return high;
  Number isNegative = high < 0;
  Number magnitude = (select(isNegative, 0 - high, high) + half).apply<arith::ShRUIOp>(shift);
  return select(isNegative, 0 - magnitude, magnitude);
}

} // namespace

Number rescale(Number x, Number multiplier, Number shift, Rescaling kind, bool isRectified) {
  // TFLite's addition halves one of its operands, of which LLVM often knows that it is even.
  if (llvm::APInt factor; kind == Rescaling::Avx2 && matchPattern(shift.value, m_Zero()) &&
                          matchPattern(multiplier.value, m_ConstantInt(&factor)) &&
                          factor == 1 << 30)
    return (x >> 1) + (x & 1);
  if (kind == Rescaling::Avx2 && !x.isScalar() &&
      cast<VectorType>(x.value.getType()).getNumElements() % 2 == 0)
    return rescaleWithAvx2(x, multiplier, shift, isRectified);
  if (kind != Rescaling::Plain && kind != Rescaling::Avx2 && !hasOneLane(x))
    return rescaleOnArm(x, multiplier, shift, kind, isRectified);
  if (isRectified && hasOneLane(x))
    return rescaleRectifiedScalar(x, multiplier, shift);
  return shiftRounding(multiplyHigh(x, multiplier), shift);
}

} // namespace tencast::codegen::formulas
