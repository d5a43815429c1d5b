// Arithmetic that several formats define alike.
#pragma once

#include "import/NodeBuilder.h"

namespace tencast::importer {

/// Asserts that the node's second input, if it is of integers, has no zero.
void assertDivisor(NodeBuilder &node);
/// The node's first input to the power of its second.
Expected<Tensor> lowerPow(NodeBuilder &node);

/// Rounds towards negative infinity; `divisor` is a positive integer.
inline Scalar divideDown(const Scalar &dividend, const Scalar &divisor) {
  Scalar quotient = dividend / divisor;
  return select(dividend % divisor < 0, quotient - 1, quotient);
}
/// The remainder that has the divisor's sign.
Scalar floorMod(Scalar a, Scalar b);
Scalar atan2(const Scalar &y, const Scalar &x);
inline Scalar sign(Scalar x) { return select(x > 0, 1, select(x < 0, -1, x)); }

/// `x / (bias + factor * s)^beta`, where `s` sums the squares of `size` neighbours along `axis`.
Tensor normalizeLocally(TensorBuilder &node, const Tensor &x, int64_t axis, int64_t size,
                        double factor, double bias, double beta);

} // namespace tencast::importer
