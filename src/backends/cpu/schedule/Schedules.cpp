// Checks schedules that were read from text, and registers their attributes.
#include "backends/cpu/schedule/Schedules.h"

#include "backends/cpu/schedule/Machine.h"
#include "backends/cpu/schedule/QuantizedMarks.h"
#include "graph/Winograd.h"

namespace tencast::cpu {

StringRef TileSchedule::findFault() const {
  const MatrixInstruction *chosen = getInstruction(instruction);
  if (!instruction.empty() && !chosen)
    return "the instruction is unknown";
  if (chosen && blockLength % chosen->depth != 0)
    return "block_length must be a multiple of the instruction's depth";
  if (taskRows % tileRows != 0)
    return "task_rows must be a multiple of tile_rows";
  if (weightBits && (!llvm::is_contained({4, 8}, weightBits) || scaleBlock % codesPerRun != 0))
    return "weight_bits must be 4 or 8, and scale_block a multiple of 8";
  return findLanesFault(lanes);
}

StringRef WinogradSchedule::findFault() const {
  return graph::winogradPanelWidth % lanes == 0 ? "" : "lanes must be a power of two up to 16";
}

CpuDialect::CpuDialect(mlir::MLIRContext *context)
    : ScheduleDialect(getDialectNamespace(), context, mlir::TypeID::get<CpuDialect>()) {}

} // namespace tencast::cpu
