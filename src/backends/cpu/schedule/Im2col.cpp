// Chooses the instruction, the tile, and how much lies on the stack.
#include "backends/cpu/schedule/Im2col.h"

#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"
#include "graph/Contraction.h"

#include <numeric>

namespace tencast::cpu {
namespace {

/// With these on it, a call takes about 2 kB of the stack, which is what many RTOS tasks have.
constexpr int64_t maxCopiedBytes = 672;
constexpr int64_t maxChunkedSums = 96;
/// With this many rows, the epilogue's work for each column no longer shows.
constexpr int64_t maxBlockRows = 18;
/// Another task copies the rows again, which costs a percent with this many columns.
constexpr int64_t minPartColumns = 256;
/// Unrolling stops near this many instructions, to spare the flash.
constexpr int64_t maxUnrolledInstructions = 48;

/// RISC-V has 31 registers, a Cortex-M0 has 8, and other Arm CPUs have 14. Beside the sums, they
/// hold two pointers, a counter and the factors.
std::pair<int64_t, int64_t> getLargestTile(const Machine &machine) {
  llvm::Triple triple(machine.triple);
  if (triple.isRISCV())
    return {4, 4};
  if (triple.isThumb() && !machine.has("+thumb2"))
    return {2, 1};
  return {3, 2};
}

/// The fastest instruction that holds both operands, or else the plain one, which takes any.
const MatrixInstruction &chooseDotProduct(ElementType lhs, ElementType rhs,
                                          const Machine &machine) {
  for (const MatrixInstruction *instruction : llvm::reverse(machine.instructions)) {
    // Pairs are widened from a word of four weights.
    int64_t weightBytes = instruction->depth == 2 ? 1 : getInfo(instruction->rhs).bytes;
    if (getInfo(lhs).bytes <= getInfo(instruction->lhs).bytes && getInfo(rhs).bytes <= weightBytes)
      return *instruction;
  }
  return *machine.instructions.front();
}

/// Says what a line and a tap are. A dot has neither, so its lines are as long as a chunk may be.
void chooseLines(Im2colSchedule &schedule, const graph::Contraction &shape, int64_t longest) {
  int64_t channels = shape.depth.getConstantTerm();
  if (product(shape.taps) == 1) {
    schedule.lineLength = schedule.tapLength = std::min(channels, longest);
    return;
  }
  int64_t line = shape.taps.back().getConstantTerm() * channels;
  schedule.tapLength = channels;
  schedule.lineLength = line <= longest ? line : channels;
}

} // namespace

bool suitsIm2col(Operation *contraction, const Machine &machine) {
  graph::Contraction shape(contraction);
  Expr weights = product(shape.getSummedExtents()) * shape.columns;
  return machine.isSmall() && !shape.isDepthwise && weights.isConstant() && weights != 0;
}

Im2colSchedule chooseIm2col(Operation *contraction, ElementType lhs, ElementType rhs,
                            const Machine &machine, const SizeEstimator &likely) {
  graph::Contraction shape(contraction);
  int64_t rows = std::max<int64_t>(likely(product(shape.rows)), 1);
  int64_t depth = product(shape.getSummedExtents()).getConstantTerm();
  int64_t columns = shape.columns.getConstantTerm();
  const MatrixInstruction &instruction = chooseDotProduct(lhs, rhs, machine);
  Im2colSchedule schedule{.copyBytes = std::max<int64_t>(machine.integerVectorBytes, 4),
                          .epilogueLanes = std::max<int64_t>(machine.integerVectorBytes / 4, 1),
                          .instruction = instruction.name.str()};
  int64_t group = schedule.getGroup();

  auto [tileRows, tileColumns] = getLargestTile(machine);
  // A single row leaves its registers to further columns.
  schedule.tileRows = std::min(tileRows, rows);
  schedule.tileColumns =
      std::min(rows == 1 ? std::max(2 * tileColumns, tileRows) : tileColumns, columns);
  int64_t stepInstructions =
      (schedule.tileRows + 1) * (schedule.tileColumns + 1) * (instruction.depth == 2 ? 2 : 1);
  schedule.unroll =
      llvm::bit_floor(uint64_t(std::max<int64_t>(maxUnrolledInstructions / stepInstructions, 1)));

  int64_t elementBytes = std::max(getInfo(lhs).bytes, getInfo(instruction.lhs).bytes);
  // Pairs are put in order from a further row.
  int64_t stagedBytes = instruction.depth == 2 ? getInfo(lhs).bytes : 0;
  int64_t longest =
      llvm::alignDown(maxCopiedBytes / (schedule.tileRows * elementBytes + stagedBytes), group);
  chooseLines(schedule, shape, longest);
  int64_t fewestLines = group / std::gcd(group, schedule.lineLength);
  int64_t chunkLines =
      std::max<int64_t>(llvm::alignDown(longest / schedule.lineLength, fewestLines), fewestLines);
  schedule.chunkLines = chunkLines * schedule.lineLength < depth ? chunkLines : 0;

  // The blocks of rows are made equal, so that few tiles reach past the last row.
  int64_t tiles = llvm::divideCeilSigned(rows, schedule.tileRows);
  int64_t fitting = std::min((maxCopiedBytes / depth - stagedBytes) / elementBytes, maxBlockRows);
  int64_t rowBlocks =
      llvm::divideCeilSigned(tiles, std::max<int64_t>(fitting / schedule.tileRows, 1));
  schedule.blockRows = llvm::divideCeilSigned(tiles, rowBlocks) * schedule.tileRows;
  int64_t narrowest = std::lcm(schedule.tileColumns, schedule.epilogueLanes);
  schedule.blockColumns =
      schedule.chunkLines
          ? llvm::alignTo(std::min(columns, maxChunkedSums / schedule.blockRows), narrowest)
          : narrowest;

  int64_t columnWork = schedule.blockRows * depth;
  int64_t partColumns = std::min(std::max(usualTaskWork / columnWork, minPartColumns), columns);
  schedule.partBlocks = llvm::divideCeilSigned(partColumns, schedule.blockColumns);
  schedule.taskParts = std::max<int64_t>(usualTaskWork / (columnWork * partColumns), 1);
  note({contraction}, "{0} on tiles of {1} by {2}, with {3} rows on the stack", instruction.name,
       schedule.tileRows, schedule.tileColumns, schedule.blockRows);
  return schedule;
}

} // namespace tencast::cpu
