// Pairs of operations that XLA computes as one. Apart, they may give an infinity, NaN or 0 in a
// program that works under `jax.jit`.
#pragma once

#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {

/// The result of an elementwise operation that cancels one before it, as in `log(exp(x))`, or that
/// multiplies by a mask. Otherwise a null tensor. The node's inputs must have one shape.
Expected<Tensor> lowerChain(Node &node);

/// Replaces those 16-bit inputs of an elementwise operation that XLA does not round by the float32
/// from which they were rounded.
void skipRounding(Node &node);

} // namespace tencast::stablehlo
