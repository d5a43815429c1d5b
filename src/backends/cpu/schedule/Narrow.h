// The cost model's choices for narrow numbers: which instruction multiplies them, where weights are
// widened, and how a few rows go through quantised weights.
#pragma once

#include "backends/cpu/schedule/Tiling.h"

namespace tencast::cpu {

/// Unsigned bytes times weights fit 16 bits if the weights of each sign add up to at most this.
constexpr int16_t maxPairedWeights = 128;

/// On a contraction whose weights are mostly that small, so that an instruction that may saturate
/// pays. `SortedSteps.cpp` keeps it exact for any weights.
constexpr llvm::StringLiteral smallWeightsMark = "cpu.small_weights";

/// Whether the shape suits that emitter.
bool canSortSteps(Operation *contraction, const SizeEstimator &likely);
/// Whether the schedule names such an instruction.
bool sortsSteps(Operation *contraction);
/// The schedule for one.
TileSchedule chooseSortedSteps(Operation *contraction, const MatrixInstruction &instruction,
                               const SizeEstimator &likely);

/// Whether a contraction's terms can be rearranged to fill an instruction's groups, whatever its
/// depth. `Regroup.h` does that.
bool canRegroup(Operation *contraction);

/// The fastest instruction for integer weights of the type `rhs` that suits the contraction, or
/// null. `maySaturate` is as in `Machine::findInstruction`. A depthwise one has `Depthwise.h`.
const MatrixInstruction *findIntegerInstruction(Operation *contraction, const Machine &machine,
                                                ElementType rhs, bool maySaturate = false);
/// The instruction that could multiply any bytes by the contraction's integer weights, or null.
const MatrixInstruction *findByteInstruction(Operation *contraction, const Machine &machine);
/// The fastest instruction whose types hold the contraction's integer operands, or null.
const MatrixInstruction *chooseIntegerInstruction(Operation *contraction, const Machine &machine);

/// Whether a convolution takes so few steps at each tap that finding its pixels would take as long.
bool hasShortTaps(Operation *contraction, const RhsFormat &rhs);

/// Whether enough rows may share the right operand, if it is computed, to pay for laying it out
/// for an instruction.
bool paysToPackGroups(Operation *contraction);

/// Whether weights that the tiles would have to widen are so few, and serve so many rows, that
/// they are better stored with `wideBytes` each.
bool storesWide(Operation *contraction, int64_t wideBytes, const Machine &machine,
                const SizeEstimator &likely);

/// If enough rows share weights that have to be widened, has a task do that once for all its tiles.
void chooseWidening(TileSchedule &tiling, Operation *contraction, const RhsFormat &rhs,
                    const Machine &machine, const SizeEstimator &likely);

/// Lets the emitter decode runs of quantised weights, and sizes its work on a few rows.
void chooseDecoding(TileSchedule &tiling, const graph::Contraction &shape, const RhsFormat &rhs,
                    const Machine &machine, const SizeEstimator &likely);

} // namespace tencast::cpu
