// The cost model for dots, convolutions and attention: tiles, cache blocks and tasks.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"
#include "expr/SizeEstimator.h"
#include "graph/Contraction.h"

namespace tencast::cpu {

/// How a contraction's right operand will be stored.
struct RhsFormat {
  bool isConstant = false;
  int64_t elementBits = 0;
  const MatrixInstruction *instruction = nullptr; ///< That it is laid out for, if any.
  /// If not 0, it is quantised, and this many weights along the depth share a scale.
  int64_t scaleBlock = 0;
  bool hasWholeZeroPoints = false;
  bool hasByteZeroPoints = false; ///< They are also between 0 and 255.
  bool hasCodebook = false;       ///< The codes index a table of 16 floats.
  /// Whether the model has so many weights that these will have left L2 when they are next needed.
  bool isCold = false;

  /// How many neighbours along the depth one step of the sum takes.
  int64_t getDepthGroup() const { return instruction ? instruction->depth : 1; }
};

/// `tileVectors`, unless it is 0, is the only width to consider.
TileSchedule chooseTiles(Operation *contraction, const RhsFormat &rhs, const Machine &machine,
                         const SizeEstimator &likely, int64_t tileVectors = 0);

AttentionSchedule chooseAttentionTiles(graph::AttendOp attend, const Machine &machine,
                                       const SizeEstimator &likely);

/// `transformed` is the type of the first transform's result, or of the last one's operand.
WinogradSchedule chooseWinogradTasks(graph::TensorType transformed, const Machine &machine,
                                     const SizeEstimator &likely);

} // namespace tencast::cpu
