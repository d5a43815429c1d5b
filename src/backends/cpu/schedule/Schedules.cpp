// Checks schedules that were read from text, and registers their attributes.
#include "backends/cpu/schedule/Schedules.h"

#include "backends/cpu/schedule/Depthwise.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/QuantizedMarks.h"
#include "graph/Winograd.h"

namespace tencast::cpu {

StringRef TileSchedule::findFault() const {
  const MatrixInstruction *chosen = getInstruction(instruction);
  if (!instruction.empty() && !chosen)
    return "the instruction is unknown";
  if (chosen && blockLength % chosen->depth != 0)
    return "block_length must be a multiple of the instruction's depth";
  if (!llvm::isPowerOf2_64(runSteps) || runSteps > 8)
    return "run_steps must be 1, 2, 4 or 8";
  if (taskRows % tileRows != 0)
    return "task_rows must be a multiple of tile_rows";
  if (stripTiles == 1 || (stripTiles && (blockLength || weightBits)))
    return "strip_tiles must be at least 2, and excludes block_length and weight_bits";
  if (weightBits && (!llvm::is_contained({4, 8}, weightBits) || scaleBlock % codesPerRun != 0))
    return "weight_bits must be 4 or 8, and scale_block a multiple of 8";
  if (!codebookInstruction.empty() && !(codebookInstruction == "tbl" && lanes == 4) &&
      !(codebookInstruction == "vpermps" && (lanes == 8 || lanes == 16)))
    return "codebook_instruction must be tbl for 4 lanes, or vpermps for 8 or 16";
  const MatrixInstruction *forDigits = getInstruction(digitsInstruction);
  if (!digitsInstruction.empty() &&
      (!forDigits || forDigits->lhs != ElementType::UInt8 || forDigits->columns != lanes))
    return "digits_instruction must take unsigned bytes, and fill the lanes";
  return findLanesFault(lanes);
}

int64_t Im2colSchedule::getGroup() const {
  // A word of weights serves two instructions that take pairs.
  const MatrixInstruction *chosen = getInstruction(instruction);
  return !chosen ? 1 : chosen->depth == 2 ? 4 : chosen->depth;
}

StringRef Im2colSchedule::findFault() const {
  const MatrixInstruction *chosen = getInstruction(instruction);
  if (!instruction.empty() && (!chosen || chosen->columns != 1))
    return "the instruction must give one sum";
  if (lineLength % tapLength != 0 || chunkLines * lineLength % getGroup() != 0)
    return "a line must hold whole taps, and a chunk whole steps";
  if (blockRows % tileRows != 0 || blockColumns % tileColumns != 0)
    return "a block must hold whole tiles";
  return findLanesFault(copyBytes * epilogueLanes);
}

StringRef IntegerWinogradSchedule::findFault() const {
  const MatrixInstruction *chosen = getInstruction(instruction);
  if (!instruction.empty() && (!chosen || chosen->rhs != ElementType::Int16 || chosen->depth != 2 ||
                               chosen->columns != lanes))
    return "the instruction must take 16-bit integers, and fill the lanes";
  if (blockLength % inputLanes != 0)
    return "block_length must be a multiple of input_lanes";
  return findLanesFault(lanes * inputLanes);
}

StringRef DepthwiseSchedule::findFault() const {
  const MatrixInstruction *chosen = getInstruction(instruction);
  if (!instruction.empty() && (!chosen || !takesTaps(*chosen) || lanes % chosen->columns != 0))
    return "the instruction must take a group of integers in each lane, and fill the lanes";
  return stripTiles == 1 ? "strip_tiles must be at least 2" : findLanesFault(lanes);
}

std::array<Expr, 3> AttentionSchedule::divide(const Expr &queries) const {
  Expr rest = mod(queries, getPanelWidth());
  Expr narrow = leastNarrowQueries ? floorDiv(rest + lanes - leastNarrowQueries, lanes) : 0;
  return {floorDiv(queries, getPanelWidth()), narrow, maximum(rest - narrow * lanes, 0)};
}

StringRef AttentionSchedule::findFault() const {
  return leastNarrowQueries > lanes ? "least_narrow_queries must not exceed lanes"
                                    : findLanesFault(lanes);
}

Expr BandSchedule::countTasks(const Expr &items) const {
  Expr tasks = ceilDiv(items, taskItems);
  return minimum(minimum(tasks, maximum(floorDiv(tasks, taskMultiple), 1) * taskMultiple),
                 maxTasks);
}

StringRef WinogradSchedule::findFault() const {
  return graph::WinogradShape::panelWidth % lanes == 0 ? ""
                                                       : "lanes must be a power of two up to 16";
}

StringRef LoopSchedule::findFault() const {
  for (int64_t lanes :
       {width, edgeWidth, std::max<int64_t>(squareSide, 1), std::max<int64_t>(narrowSide, 1)})
    if (StringRef fault = findLanesFault(lanes); !fault.empty())
      return fault;
  if (!permute.empty() && !getPermute(permute))
    return "the instruction is unknown";
  if (leastLines > blockLines || (narrowSide && narrowSide >= squareSide))
    return "least_lines must be at most block_lines, and narrow_side below square_side";
  if (squareSide && (!pieceLength || pieceLength % squareSide != 0 || blockLines % squareSide != 0))
    return "piece_length and block_lines must be multiples of square_side";
  return pieceLength % (packedRows ? packedRows : width) == 0
             ? ""
             : "piece_length must be a multiple of packed_rows, or else of width";
}

CpuDialect::CpuDialect(mlir::MLIRContext *context)
    : ScheduleDialect(getDialectNamespace(), context, mlir::TypeID::get<CpuDialect>()) {}

} // namespace tencast::cpu
