// The table of emitters.
#include "backends/cpu/kernels/Emitters.h"

#include "codegen/InPlace.h"
#include "graph/Contraction.h"

namespace tencast::cpu {
namespace {

/// The ops that are not maps.
SmallVector<Operation *> getHeavyOps(mlir::Block &body) {
  return llvm::filter_to_vector(llvm::make_pointer_range(body.without_terminator()),
                                std::not_fn(llvm::IsaPred<graph::MapOp>));
}

template <typename... Ops>
Operation *findAmongMaps(mlir::Block &body) {
  SmallVector<Operation *> ops = getHeavyOps(body);
  return ops.size() == 1 && isa<Ops...>(ops[0]) ? ops[0] : nullptr;
}

Operation *findDepthwiseConv(mlir::Block &body) {
  Operation *conv = findAmongMaps<graph::ConvOp>(body);
  return conv && graph::Contraction(conv).isDepthwise ? conv : nullptr;
}

Operation *findAttention(mlir::Block &body) {
  SmallVector<Operation *> ops = getHeavyOps(body);
  if (ops.size() == 2 && isa<graph::DotOp>(ops[0]))
    ops.erase(ops.begin());
  return ops.size() == 1 && isa<graph::AttendOp>(ops[0]) ? ops[0] : nullptr;
}

Operation *findLoops(mlir::Block &body) {
  return llvm::all_of(getHeavyOps(body), llvm::IsaPred<graph::ReduceOp>) ? body.getParentOp()
                                                                         : nullptr;
}

/// For an emitter whose only stores are those of its epilogue.
bool epilogueMayOverwrite(const Kernel &kernel, Operation *, Value argument, Value result) {
  return isReadOnlyWhereWritten(kernel, argument, result);
}

/// The first that takes a kernel serves it.
constexpr auto emitters = std::to_array<KernelEmitter>({
    {findLoops, emitLoops, scheduleLoops, loopsMayOverwrite},
    {findDepthwiseConv, emitDepthwiseConv, nullptr, epilogueMayOverwrite},
    {findAmongMaps<graph::DotOp, graph::ConvOp>, emitTiles, nullptr, tilesMayOverwrite},
    {findAttention, emitAttention, nullptr, nullptr, getAttentionScratchBytes},
    {findAmongMaps<graph::WinogradInputOp>, emitWinogradInput},
    {findAmongMaps<graph::WinogradOutputOp>, emitWinogradOutput, nullptr, epilogueMayOverwrite},
    {findAmongMaps<graph::ScanOp>, emitScan, scheduleScan},
    {findAmongMaps<graph::ScatterOp>, emitScatter, scheduleScatter, scatterMayOverwrite},
    {findAmongMaps<graph::SortOp>, emitSort, scheduleSort},
    {findAmongMaps<graph::LookupOp>, emitLookup, scheduleLookup},
});

} // namespace

Expected<EmitterChoice> chooseEmitter(program::KernelOp kernel) {
  for (const KernelEmitter &emitter : emitters)
    if (Operation *op = emitter.find(*kernel.getBody()))
      return EmitterChoice{&emitter, op};
  return makeError("no emitter takes the operations of the kernel '{0}' together",
                   kernel.getSymName());
}

} // namespace tencast::cpu
