// Rearranges the terms of an integer contraction, so that an instruction finds its groups of
// neighbours side by side.
#pragma once

#include "graph/Builder.h"

namespace tencast::cpu {

/// Whether the depth is not a multiple of `group`, or is so short that a convolution would spend
/// its time on getting from one tap to the next.
bool needsRegrouping(Operation *contraction, int64_t group);

/// Gives the contraction a depth that is a multiple of `group`. The further terms have weights of
/// zero. A convolution with no groups or dilation gets its padding in memory, and the taps along a
/// line become part of its depth. `canRegroup` must hold.
///
/// `store` gets the left operand's numbers in their new order, and returns a stored tensor of them.
/// `widen` turns an element of that back into one of the operand.
void regroup(Operation *contraction, int64_t group, llvm::function_ref<Value(Value)> store,
             llvm::function_ref<Value(graph::Body &, Value)> widen);

} // namespace tencast::cpu
