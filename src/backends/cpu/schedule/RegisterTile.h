// The cost model's choice of a register tile: which fit the registers, and what their steps take.
#pragma once

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/Schedules.h"

namespace tencast::cpu {

/// Wider tiles leave too few rows to pay for streaming the panel from L2.
constexpr int64_t maxTileVectors = 4;
/// Each row of a tile may need a pointer, and x86-64 has about this many registers to spare.
constexpr int64_t maxTileRows = 10;
/// The rows of a tile within a line share one pointer. More would only lengthen the code.
constexpr int64_t maxLineTileRows = 16;

/// Of a register of the contraction's sums.
int64_t getResultLanes(Operation *contraction, const Machine &machine);

/// How a tile takes its steps.
struct TileSteps {
  const MatrixInstruction *instruction = nullptr; ///< Null for plain multiply-adds.
  int64_t runSteps = 1;
};

/// The schedule's `runSteps`.
int64_t countRunSteps(Operation *contraction, const MatrixInstruction *instruction,
                      const Machine &machine);

/// The time of one step of a tile's sum, in FMAs.
double getStepCost(int64_t rows, int64_t vectors, const MatrixInstruction *instruction = nullptr);

/// What a choice of tile is judged by, given the time of one step of the sum for all the tiles.
using RateTile = llvm::function_ref<double(TileShape tile, double stepCost)>;

/// `onlyWidth`, unless it is 0, is the number of vectors.
TileShape chooseTile(int64_t lanes, int64_t rows, int64_t columns, const Machine &machine,
                     int64_t onlyWidth, TileSteps steps = {}, RateTile rate = nullptr);

/// Gives the tile the height that best covers `pixels` of one line, and returns the time of one
/// step of the sum for all of them.
double fitTileToLine(TileSchedule &tiling, int64_t pixels, const Machine &machine);

} // namespace tencast::cpu
