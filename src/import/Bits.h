// Shifts, hashing, and the reading of fields that are packed more tightly than whole elements.
#pragma once

#include "import/Scalar.h"

namespace tencast::importer {

inline Scalar operator<<(const Scalar &x, const Scalar &amount) {
  return x.apply<arith::ShLIOp>(amount);
}
inline Scalar operator>>(const Scalar &x, const Scalar &amount) {
  return isSigned(x.getType()) ? x.apply<arith::ShRSIOp>(amount) : x.apply<arith::ShRUIOp>(amount);
}

/// The lowest `count` bits.
inline Scalar keepBits(const Scalar &x, int64_t count) {
  return x & ((x.constant(1) << static_cast<double>(count)) - 1);
}

/// The finaliser of SplitMix64: each bit of a uint64 affects every bit of the result.
Scalar mixBits(Point &point, Scalar bits);

/// Sees `axis` of unsigned `words` as one stream of fields of `width` bits, lowest bits first, and
/// gives field number `at[axis]`, in an unsigned type.
Scalar readField(Point &point, const Tensor &words, ArrayRef<Expr> at, int64_t axis, int64_t width);

/// A byte for each field of a list of bytes. This outgrows a large weight, so it is never folded
/// into one.
Value unpackFields(graph::Builder &builder, Value packed, ArrayRef<Expr> shape, int64_t bits);

} // namespace tencast::importer
