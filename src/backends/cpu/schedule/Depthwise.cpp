// Cuts a depthwise convolution into columns that fit L1.
#include "backends/cpu/schedule/Depthwise.h"

#include "backends/cpu/schedule/Layers.h"
#include "backends/cpu/schedule/RegisterTile.h"
#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"

namespace tencast::cpu {
namespace {

/// Beside a line of three weights, an input and its addresses, this many sums of integers fit in a
/// Cortex-M's 14 scalar registers, and in Helium's 8 vectors.
constexpr int64_t scalarTilePixels = 5;
constexpr int64_t heliumTilePixels = 3;
/// A column of a depthwise convolution is this high, so that its pages are still in the TLB when
/// the next one starts.
constexpr int64_t columnLines = 16;
/// It is at least a pair of cache lines deep, as CPUs fetch them.
constexpr int64_t minColumnBytes = 2 * cacheLineBytes;
/// The sides of most pictures' feature maps are multiples of this, or larger.
constexpr int64_t usualTilePixels = 7;
/// Instructions that widen or interleave bytes take this many from each operand.
constexpr int64_t minLoadedBytes = 8;

} // namespace

bool takesTaps(const MatrixInstruction &instruction) {
  return (instruction.form == MatrixInstruction::Repeated ||
          instruction.form == MatrixInstruction::ByElement) &&
         getInfo(instruction.rhs).kind != ElementKind::Float && !instruction.maySaturate();
}

const MatrixInstruction *findTapInstruction(const Machine &machine, ElementType rhs) {
  for (const MatrixInstruction *instruction : llvm::reverse(machine.instructions))
    if (!machine.isSmall() && instruction->rhs == rhs && takesTaps(*instruction))
      return instruction;
  return nullptr;
}

size_t getGroupedTapAxis(const graph::Contraction &shape) {
  size_t last = shape.taps.size() - 1;
  return last > 0 && shape.taps[last - 1] != 1 ? last - 1 : last;
}

DepthwiseSchedule chooseDepthwiseTiles(Operation *op, const MatrixInstruction *instruction,
                                       const Machine &machine, const SizeEstimator &likely) {
  graph::Contraction shape(op);
  Reach down = getReach(op, 2);
  Reach across = getReach(op, 1);
  int64_t width = likely(shape.rows.back());
  DepthwiseSchedule tiling{.lanes = getResultLanes(op, machine)};
  int64_t registers = 1; // Of one vector.
  int64_t mostPixels = sumsInFlight;
  if (instruction) {
    tiling.instruction = instruction->name.str();
    tiling.lanes = std::max(instruction->columns, minLoadedBytes);
    registers = tiling.lanes / instruction->columns;
    mostPixels = std::min(mostPixels, machine.vectorRegisters / 2 / registers);
  } else if (machine.isSmall() && graph::getElementType(op->getResult(0)).isInteger(32)) {
    tiling.lanes = machine.integerVectorBytes / int64_t(sizeof(int32_t));
    mostPixels = tiling.lanes > 1 ? heliumTilePixels : scalarTilePixels;
  }
  // Integers are mostly stored as bytes.
  int64_t storedBytes = instruction ? tiling.lanes : machine.vectorBytes;
  tiling.tilePixels =
      shape.rows.back().isConstant()
          ? balance(width, mostPixels)
          : std::min({usualTilePixels, mostPixels, shape.rows.back().getRange().max});
  int64_t vectors = llvm::divideCeilSigned(likely(shape.columns), tiling.lanes);
  int64_t lineTiles = llvm::divideCeilSigned(width, tiling.tilePixels);

  // How many vectors of a column fit L1, if it is that many tiles wide.
  auto getDepth = [&](int64_t tiles) {
    int64_t pixels = std::min(tiles * tiling.tilePixels, width);
    return machine.l1Bytes * 3 / 4 / ((down.extent * across.cover(pixels) + pixels) * storedBytes);
  };
  tiling.stripTiles = 2;
  while (tiling.stripTiles < lineTiles && getDepth(tiling.stripTiles + 1) >= vectors)
    ++tiling.stripTiles;
  int64_t depth = vectors;
  if (down.extent > down.stride) {
    depth = balance(vectors, std::max(getDepth(tiling.stripTiles), minColumnBytes / storedBytes));
    tiling.blockVectors = depth < vectors ? depth : 0;
    tiling.blockLines = columnLines;
  }

  int64_t strips = llvm::divideCeilSigned(lineTiles, tiling.stripTiles);
  int64_t lines = likely(product(ArrayRef(shape.rows).drop_back()));
  int64_t vectorWork = registers * (likely(product(shape.getSummedExtents())) + depthwiseOverhead);
  tiling.taskLines = getItemsPerTask(lines * strips * llvm::divideCeilSigned(vectors, depth),
                                     width / strips * depth * vectorWork);
  int64_t inputBytes = likely(graph::getTensorType(op->getOperand(0)).getByteSize());
  tiling.prefetches = inputBytes > 2 * machine.l2Bytes && storedBytes * 2 >= cacheLineBytes;
  note({op}, "depthwise tile of {0} pixels, in columns of {1} tiles by {2} vectors that fit L1",
       tiling.tilePixels, tiling.stripTiles, depth);
  return tiling;
}

} // namespace tencast::cpu
