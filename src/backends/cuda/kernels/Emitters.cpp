// The table of emitters.
#include "backends/cuda/kernels/Emitters.h"

#include "backends/cuda/schedule/Loops.h"
#include "backends/cuda/schedule/ProductSchedule.h"
#include "codegen/InPlace.h"
#include "graph/Contraction.h"
#include "passes/Kernels.h"

namespace tencast::cuda {

// Maps, and chains of reductions over the same rows. `op` is the kernel.
EmitThread emitLoops;
MayOverwrite loopsMayOverwrite;
// Any dot or convolution, without tensor cores.
EmitThread emitDirect;

EmitThread emitScan, emitScatter, emitSort, emitLookup, emitForest, emitAttention, emitFourier;
ScheduleKernel scheduleScan, scheduleScatter, scheduleSort, scheduleLookup, scheduleForest,
    scheduleAttention;
MayOverwrite scatterMayOverwrite;

// A dot or a convolution on the tensor cores, with its operands' maps and an epilogue.
EmitThread emitProduct;
// Several of those, as stages. `op` is the last.
EmitThread emitSiblings;

namespace {

Operation *findProduct(mlir::Block &body) {
  Operation *op = passes::findAmongMaps<graph::DotOp, graph::ConvOp>(body);
  if (!op || !hasSchedule<ProductSchedule>(op))
    return nullptr;
  // A schedule may have come from a dump that was edited.
  Type type = graph::getElementType(op->getResult(0));
  bool fits = getSchedule<ProductSchedule>(op).getInstruction().sumsIntegers ? type.isInteger(32)
                                                                             : type.isF32();
  return fits && !graph::Contraction(op).isDepthwise ? op : nullptr;
}

Operation *findFourier(mlir::Block &body) {
  auto op = dyn_cast_or_null<graph::FourierOp>(passes::findAmongMaps<graph::FourierOp>(body));
  return op && op.getNumOperands() == op.getNumResults() ? op : nullptr;
}

/// For an emitter whose only stores are those of its epilogue.
bool epilogueMayOverwrite(const Kernel &kernel, Operation *, Value argument, Value result) {
  return isReadOnlyWhereWritten(kernel, argument, result);
}

/// The first that takes a kernel serves it.
constexpr auto emitters = std::to_array<KernelEmitter>({
    {passes::findLoops, emitLoops, scheduleLoops, loopsMayOverwrite},
    {findProduct, emitProduct, nullptr, epilogueMayOverwrite},
    {passes::findSiblings, emitSiblings},
    {passes::findAmongMaps<graph::DotOp, graph::ConvOp>, emitDirect, scheduleDirect,
     epilogueMayOverwrite},
    {passes::findAmongMaps<graph::ScanOp>, emitScan, scheduleScan},
    {passes::findAmongMaps<graph::ScatterOp>, emitScatter, scheduleScatter, scatterMayOverwrite},
    {passes::findAmongMaps<graph::SortOp>, emitSort, scheduleSort},
    {passes::findAmongMaps<graph::LookupOp>, emitLookup, scheduleLookup},
    {passes::findAmongMaps<graph::ForestOp>, emitForest, scheduleForest},
    {findFourier, emitFourier},
    {passes::findAttention, emitAttention, scheduleAttention},
});

} // namespace

Expected<EmitterChoice> chooseEmitter(program::KernelOp kernel) {
  for (const KernelEmitter &emitter : emitters)
    if (Operation *op = emitter.find(*kernel.getBody()))
      return EmitterChoice{&emitter, op};
  return makeError("no emitter takes the operations of the kernel '{0}' together",
                   kernel.getSymName());
}

} // namespace tencast::cuda
