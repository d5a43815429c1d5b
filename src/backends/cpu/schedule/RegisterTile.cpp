// Counts the registers and the instructions of a tile.
#include "backends/cpu/schedule/RegisterTile.h"

#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "llvm/Triples.h"

namespace tencast::cpu {
namespace {

/// NEON narrows its results two vectors at a time, so a row of three takes as long as one of four.
constexpr double oddWidthCost = 1.05;
/// Arm's cores issue few instructions at once, so they feel a loop's four for every run of steps.
constexpr double runLoopCost = 1;
/// An element of 16 bits must lie in the lower half of the registers. LLVM then needs more room.
constexpr int64_t maxHalfwordRows = 6;

bool hasForm(const MatrixInstruction *instruction, MatrixInstruction::Form form) {
  return instruction && instruction->form == form;
}

/// The most rows with which LLVM keeps a tile's loop in registers.
int64_t getTallestTile(int64_t vectors, TileSteps steps, const Machine &machine) {
  const MatrixInstruction *instruction = steps.instruction;
  int64_t registers = machine.vectorRegisters;
  if (instruction && instruction->hasLongProducts()) {
    // LLVM takes all the products before it adds any. Two steps' operands are each half a register,
    // and 32-bit NEON can use both halves.
    int64_t operands = (vectors + 1) * (machine.multipliesByElement ? 2 : 1);
    return (registers - operands) / (2 * vectors);
  }
  // Each row holds a run of its steps. LLVM loads all of a step's weights early, and a few more.
  if (hasForm(instruction, MatrixInstruction::RowPairs))
    return (registers - 2 * vectors) / (vectors + 1) / 2 * 2;
  if (steps.runSteps > 1 && instruction && instruction->depth == 1)
    return std::min((registers - 2 * vectors - 4) / (vectors + 1), maxHalfwordRows);
  if (steps.runSteps > 1)
    return (registers - vectors - 3) / (vectors + 1);
  // For 32-bit NEON, LLVM loads every row's factor ahead of the products.
  if (!machine.isSmall() && isArm32(llvm::Triple(machine.triple)))
    return (registers - vectors - 1) / (vectors + 1);
  // Each row's broadcast waits in a register. One more is for a product, and one is the engine's.
  if (machine.loadsFirst)
    return (registers - vectors - 2) / (vectors + 1);
  // For the broadcast, and the product if it is separate. With an instruction for bytes, a CPU also
  // adds its other narrow products in place.
  int64_t spare =
      machine.hasFma && (!instruction || machine.findInstruction(ElementType::Int8)) ? 1 : 2;
  return (registers - vectors - spare) / vectors;
}

} // namespace

int64_t getResultLanes(Operation *contraction, const Machine &machine) {
  int64_t bytes = graph::getByteWidth(graph::getElementType(contraction->getResult(0)));
  return std::max<int64_t>(machine.vectorBytes / bytes, 1);
}

int64_t countRunSteps(Operation *contraction, const MatrixInstruction *instruction,
                      const Machine &machine) {
  if (!instruction) {
    Value lhs = contraction->getOperand(0);
    graph::ReadOp view = graph::getViewRead(lhs.getDefiningOp());
    bool hasRuns = !graph::isShallowConv(contraction) &&
                   (!view || graph::getDenseOffset(view).getStride(
                                 graph::getTensorType(lhs).getRank() - 1) == Expr(1));
    return machine.multipliesByElement && graph::getElementType(lhs).isF32() && hasRuns
               ? getResultLanes(contraction, machine)
               : 1;
  }
  if (instruction->form == MatrixInstruction::Repeated)
    return 1;
  return instruction->hasLongProducts()
             ? 2
             : machine.vectorBytes / (instruction->depth * getInfo(instruction->lhs).bytes);
}

double getStepCost(int64_t rows, int64_t vectors, const MatrixInstruction *instruction) {
  if (rows == 0 || vectors == 0)
    return 0;
  // Each pair of rows is put together by a shuffle, which competes with the products.
  if (hasForm(instruction, MatrixInstruction::RowPairs))
    return getStepCost(rows + rows % 2, vectors) + double(rows) + runLoopCost;
  if (instruction && instruction->form != MatrixInstruction::Repeated)
    return getStepCost(rows, vectors) * (vectors % 2 == 0 ? 1 : oddWidthCost) + runLoopCost;
  // Loads overlap with the FMAs, but are not quite free.
  int64_t loads = rows + 2 * vectors;
  return double(std::max({rows * vectors, loads, sumsInFlight})) + 0.2 * double(loads);
}

TileShape chooseTile(int64_t lanes, int64_t rows, int64_t columns, const Machine &machine,
                     int64_t onlyWidth, TileSteps steps, RateTile rate) {
  const MatrixInstruction *instruction = steps.instruction;
  TileShape tile{.lanes = lanes};
  int64_t vectors = llvm::divideCeilSigned(columns, lanes);
  double best = std::numeric_limits<double>::infinity();
  int64_t widest = onlyWidth ? onlyWidth : std::min(maxTileVectors, vectors);
  for (int64_t width = widest; width >= std::max<int64_t>(onlyWidth, 1); --width) {
    int64_t tallest = std::min({getTallestTile(width, steps, machine), maxTileRows, rows});
    for (int64_t height = tallest; height >= 1; --height) {
      auto getPanelCost = [&](int64_t panel) {
        int64_t tiles = rows / height;
        return double(tiles) * getStepCost(height, panel, instruction) +
               getStepCost(rows % height, panel, instruction);
      };
      int64_t panels = vectors / width;
      double cost = double(panels) * getPanelCost(width) + getPanelCost(vectors % width);
      cost = rate ? rate({lanes, height, width}, cost) : cost;
      if (cost < best)
        std::tie(best, tile.rows, tile.vectors) = std::tuple(cost, height, width);
    }
  }
  return tile;
}

double fitTileToLine(TileSchedule &tiling, int64_t pixels, const Machine &machine) {
  const MatrixInstruction *instruction = getInstruction(tiling.instruction);
  int64_t tallest = getTallestTile(tiling.tileVectors, {instruction, tiling.runSteps}, machine);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t height = std::min({tallest, maxLineTileRows, pixels}); height >= 1; --height)
    if (double cost = double(llvm::divideCeilSigned(pixels, height)) *
                      getStepCost(height, tiling.tileVectors, instruction);
        cost < best)
      std::tie(best, tiling.tileRows) = std::pair(cost, height);
  tiling.taskRows = tiling.tileRows;
  return best;
}

} // namespace tencast::cpu
