// The cost model for depthwise convolutions: their instruction, tiles and tasks.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"
#include "expr/SizeEstimator.h"
#include "graph/Contraction.h"

namespace tencast::cpu {

/// What a vector of a depthwise convolution costs beyond its FMAs: its loads, and its store.
constexpr int64_t depthwiseOverhead = 6;

/// Whether each lane of both operands holds a group of integers of its own. Such a group may as
/// well be the taps of one channel.
bool takesTaps(const MatrixInstruction &instruction);
/// The fastest such instruction for weights of this type, or null.
const MatrixInstruction *findTapInstruction(const Machine &machine, ElementType rhs);
/// The axis of the taps whose neighbours make a group. If it can, it goes down the window: all the
/// pixels of a line that read a column of the input then share one interleaved vector.
size_t getGroupedTapAxis(const graph::Contraction &shape);

/// `instruction` may be null.
DepthwiseSchedule chooseDepthwiseTiles(Operation *conv, const MatrixInstruction *instruction,
                                       const Machine &machine, const SizeEstimator &likely);

} // namespace tencast::cpu
