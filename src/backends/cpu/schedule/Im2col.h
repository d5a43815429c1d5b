// The cost model's choices for integer products on a CPU with no vectors of floats.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"
#include "expr/SizeEstimator.h"

namespace tencast::cpu {

/// Whether the emitter in `kernels/Im2col.cpp` can take a contraction of this shape.
bool suitsIm2col(Operation *contraction, const Machine &machine);

/// `lhs` and `rhs` are the narrowest signed integers that hold the operands.
Im2colSchedule chooseIm2col(Operation *contraction, ElementType lhs, ElementType rhs,
                            const Machine &machine, const SizeEstimator &likely);

} // namespace tencast::cpu
