// Fits quantised operands into an instruction's bytes. Less its zero point, a code needs nine bits.
#pragma once

#include "codegen/MatrixInstruction.h"
#include "expr/SizeEstimator.h"
#include "graph/Builder.h"
#include "graph/Constants.h"

namespace tencast::cpu {

/// Those of the contraction's weights.
SmallVector<int64_t> getSummedAxes(Operation *contraction);
/// In a map of the sums, reads a tensor that is shaped like the weights but for the `summed` axes.
Value readColumn(graph::Body &body, Value tensor, ArrayRef<int64_t> summed);
/// Gives the contraction other operands and their type, and its users `finish` of each sum.
Operation *retype(Operation *contraction, ValueRange operands,
                  llvm::function_ref<Value(graph::Body &, Value sum)> finish);

/// An `i32[]` that, added to zero and to each element of `codes`, brings it into the 256 numbers
/// from `least`. Null if there is none.
Value findOffset(Operation *anchor, Value codes, int64_t least);
/// Whether they were signed bytes before a zero point was taken off them.
bool wereSignedBytes(Value codes);

// These two give the contraction that there is afterwards. Sums that wrap come right.

/// Sums `x + offset`, and takes `offset` times each column's sum of weights off afterwards. That
/// becomes part of the layer's bias, if it has one of integers.
Operation *shiftIntoBytes(Operation *contraction, const codegen::MatrixInstruction &instruction,
                          const graph::Constants &constants);
/// Sums with `w + offset`, and takes `offset` times each row's sum of inputs off afterwards.
Operation *shiftWeightsIntoBytes(Operation *contraction, graph::Constants &constants,
                                 const SizeEstimator &likely);

} // namespace tencast::cpu
