// A value of the IR with its element type, which the IR's signless integers do not record.
#pragma once

#include "graph/Builder.h"

namespace tencast::importer {

using Ints = SmallVector<int64_t>;

/// Null stands for an optional operand that was left out. The value of 16-bit floats may be
/// float32: see Unrounded.h.
struct Tensor {
  Value value;
  ElementType type = ElementType::Float32;

  explicit operator bool() const { return static_cast<bool>(value); }
  ArrayRef<Expr> getShape() const { return graph::getShape(value); }
  int64_t getRank() const { return static_cast<int64_t>(getShape().size()); }
  const Expr &getExtent(int64_t axis) const { return getShape()[axis]; }
  Expr getElementCount() const { return product(getShape()); }
};

using Tensors = SmallVector<Tensor, 4>;

inline bool isFloat(ElementType type) { return getInfo(type).kind == ElementKind::Float; }
inline bool isSigned(ElementType type) { return getInfo(type).kind == ElementKind::Signed; }

/// The type in which elementwise arithmetic is done: float32 for the 16-bit floats.
inline ElementType getComputeType(ElementType type) {
  return isFloat(type) && getInfo(type).bytes < 4 ? ElementType::Float32 : type;
}

/// The type in which sums and products accumulate: at least 32 bits.
inline ElementType getAccumulatorType(ElementType type) {
  return isFloat(type) || getInfo(type).bytes >= 4 ? getComputeType(type) : ElementType::Int32;
}

/// The values that an integer or boolean type holds, as far as int64_t reaches.
Interval getLimits(ElementType type);

/// Leaves room to multiply by an element's size, and to add sizes, in 64 bits.
inline constexpr int64_t maxElementCount = int64_t(1) << 48;

/// Fails unless the extents and the element count are within the limits of the IR.
Error checkShape(ArrayRef<Expr> shape);

/// As in `[batch, 3, 224]`, for messages.
std::string describe(ArrayRef<Expr> shape);

} // namespace tencast::importer
