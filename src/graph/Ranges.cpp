// Interval arithmetic through maps.
#include "graph/Ranges.h"

#include "graph/Weights.h"

namespace tencast::graph {
namespace {

/// A constant of up to this many bytes, such as a list of zero points, is looked at.
constexpr int64_t maxScannedBytes = 1 << 20;
/// Keeps the search short in a long chain of integer arithmetic.
constexpr int maxDepth = 12;

Interval getLimits(Type type, bool isSigned) {
  unsigned bits = type.getIntOrFloatBitWidth();
  return isSigned ? Interval{llvm::minIntN(bits), llvm::maxIntN(bits)}
                  : Interval{0, int64_t(llvm::maxUIntN(bits))};
}

Interval scanBytes(Operation *constant, bool isSigned) {
  Interval range = getLimits(getElementType(constant->getResult(0)), isSigned);
  std::optional<Blob> bytes = llvm::expectedToOptional(getBytes(constant));
  if (!bytes || bytes->size == 0)
    return range;
  std::swap(range.min, range.max);
  for (char byte : StringRef(bytes->data.get(), bytes->size)) {
    int64_t value = isSigned ? llvm::SignExtend64<8>(byte) : uint8_t(byte);
    range = {std::min(range.min, value), std::max(range.max, value)};
  }
  return range;
}

Interval findRange(Value scalar, bool isSigned, int depth);

Interval findElementRange(Value tensor, bool isSigned, int depth) {
  Operation *op = tensor.getDefiningOp();
  if (auto map = dyn_cast_or_null<MapOp>(op))
    return findRange(map.getYielded(), isSigned, depth);
  if (llvm::isa_and_present<ConstantOp, WeightOp>(op) && getElementType(tensor).isInteger(8) &&
      provablyLess(getTensorType(tensor).getByteSize(), maxScannedBytes))
    return scanBytes(op, isSigned);
  return getLimits(getElementType(tensor), isSigned);
}

/// For a mask or a right shift by `amount`, as they unpack 4-bit numbers.
Interval findBitsRange(Operation *op, Interval amount, Interval unknown) {
  Type type = op->getResult(0).getType();
  if (amount.min < 0)
    return unknown;
  if (isa<arith::AndIOp>(op))
    return {0, amount.max};
  Interval all = getLimits(type, isa<arith::ShRSIOp>(op));
  int64_t shift = std::min<int64_t>(amount.min, type.getIntOrFloatBitWidth());
  return {all.min >> shift, all.max >> shift};
}

/// Of an integer of at most 32 bits.
Interval findRange(Value scalar, bool isSigned, int depth) {
  Interval limits = getLimits(scalar.getType(), isSigned);
  Operation *op = scalar.getDefiningOp();
  Interval range = limits;
  if (++depth > maxDepth)
    return limits;
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    llvm::APInt bits = cast<mlir::IntegerAttr>(constant.getValue()).getValue();
    range.min = range.max = isSigned ? bits.getSExtValue() : int64_t(bits.getZExtValue());
  } else if (auto read = dyn_cast<ReadOp>(op)) {
    range = findElementRange(read.getTensor(), isSigned, depth);
    if (!read.getGuards().empty())
      range = {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
  } else if (isa<arith::ExtSIOp, arith::ExtUIOp>(op)) {
    range = findRange(op->getOperand(0), isa<arith::ExtSIOp>(op), depth);
  } else if (auto difference = dyn_cast<arith::SubIOp>(op)) {
    Interval lhs = findRange(difference.getLhs(), isSigned, depth);
    Interval rhs = findRange(difference.getRhs(), isSigned, depth);
    range = {lhs.min - rhs.max, lhs.max - rhs.min};
  } else if (isa<arith::AndIOp, arith::ShRSIOp, arith::ShRUIOp>(op)) {
    range = findBitsRange(op, findRange(op->getOperand(1), /*isSigned=*/true, depth), limits);
  }
  return range.min >= limits.min && range.max <= limits.max ? range : limits;
}

} // namespace

Interval getValueRange(Value tensor) { return findElementRange(tensor, /*isSigned=*/true, 0); }

Interval getScalarRange(Value scalar) { return findRange(scalar, /*isSigned=*/true, 0); }

} // namespace tencast::graph
