// The table of emitters.
#include "backends/cpu/kernels/Emitters.h"

#include "backends/cpu/schedule/Layers.h"
#include "backends/cpu/schedule/Narrow.h"
#include "codegen/InPlace.h"
#include "graph/Contraction.h"
#include "graph/Windows.h"

namespace tencast::cpu {
namespace {

using passes::findAmongMaps;

/// The last stage, if it is one of these, and they run band by band.
template <typename... Ops>
Operation *findBands(mlir::Block &body) {
  auto last = dyn_cast_or_null<graph::KernelOp>(body.back().getPrevNode());
  return last && graph::hasSchedule(last) && findAmongMaps<Ops...>(*last.getBody()) ? last
                                                                                    : nullptr;
}

Operation *findWindow(mlir::Block &body) { return graph::findWindowMap(body); }

Operation *findDepthwiseConv(mlir::Block &body) {
  Operation *conv = findAmongMaps<graph::ConvOp>(body);
  return conv && graph::Contraction(conv).isDepthwise ? conv : nullptr;
}

Operation *findIntegerWinograd(mlir::Block &body) {
  Operation *conv = findAmongMaps<graph::ConvOp>(body);
  return conv && hasSchedule<IntegerWinogradSchedule>(conv) ? conv : nullptr;
}

Operation *findSortedSteps(mlir::Block &body) {
  Operation *op = findAmongMaps<graph::DotOp, graph::ConvOp>(body);
  return op && sortsSteps(op) ? op : nullptr;
}

Operation *findIm2col(mlir::Block &body) {
  Operation *dot = findAmongMaps<graph::DotOp>(body);
  return dot && hasSchedule<Im2colSchedule>(dot) ? dot : nullptr;
}

/// For an emitter whose only stores are those of its epilogue.
bool epilogueMayOverwrite(const Kernel &kernel, Operation *, Value argument, Value result) {
  return isReadOnlyWhereWritten(kernel, argument, result);
}

/// The first that takes a kernel serves it.
constexpr auto emitters = std::to_array<KernelEmitter>({
    {findWindow, emitWindow, scheduleWindow},
    {passes::findLoops, emitLoops, scheduleLoops, loopsMayOverwrite},
    {findIntegerWinograd, emitIntegerWinograd, nullptr, epilogueMayOverwrite,
     getIntegerWinogradScratch},
    {findSortedSteps, emitSortedSteps, nullptr, tilesMayOverwrite},
    {findIm2col, emitIm2col, nullptr, epilogueMayOverwrite},
    {findDepthwiseConv, emitDepthwiseConv},
    {findAmongMaps<graph::DotOp, graph::ConvOp>, emitTiles, nullptr, tilesMayOverwrite},
    {passes::findAttention, emitAttention, nullptr, nullptr, getAttentionScratch},
    {passes::findSiblings, emitSiblings},
    {findBands<graph::DotOp, graph::ConvOp>, emitChain, nullptr, nullptr, getChainScratch},
    {findBands<graph::WinogradOutputOp>, emitWinogradBands, nullptr, winogradBandsMayOverwrite,
     getWinogradBandsScratch},
    {findAmongMaps<graph::WinogradInputOp>, emitWinogradInput},
    {findAmongMaps<graph::WinogradOutputOp>, emitWinogradOutput, nullptr, epilogueMayOverwrite},
    {findAmongMaps<graph::ScanOp>, emitScan, scheduleScan},
    {findAmongMaps<graph::ScatterOp>, emitScatter, scheduleScatter, scatterMayOverwrite},
    {findAmongMaps<graph::SortOp>, emitSort, scheduleSort},
    {findAmongMaps<graph::LookupOp>, emitLookup, scheduleLookup},
    {findAmongMaps<graph::ForestOp>, emitForest, nullptr, nullptr, getForestScratch},
    {findAmongMaps<graph::FourierOp>, emitFourier, scheduleFourier, fourierMayOverwrite,
     getFourierScratch},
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
