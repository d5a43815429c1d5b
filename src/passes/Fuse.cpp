// First decides which ops belong together, and only then makes the kernels.
#include "passes/Fuse.h"

#include "graph/Barriers.h"
#include "graph/Control.h"
#include "passes/KernelPlan.h"
#include "passes/Kernels.h"
#include "passes/OldValues.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// One into which a view has been inlined stays a copy: its readers are scheduled for a dense
/// tensor.
void dropBarriers(mlir::Block &block) {
  for (MapOp map : getAllOps<MapOp>(block)) {
    if (!map->removeAttr(barrierAttribute) || !isReshape(map))
      continue;
    map.setPinned(false);
    if (Value source = getViewRead(map).getTensor(); source.getType() == map.getType())
      replace(map, source);
  }
}

void hoistConstants(KernelPlan &plan) {
  for (Operation *op : getAllOps(plan.block))
    if (op->getBlock() != &plan.block && op->getNumResults() > 0 && plan.isConstant(op))
      op->moveBefore(plan.block.findAncestorOpInBlock(*op));
}

void makeKernels(KernelPlan &plan) {
  llvm::MapVector<Operation *, SmallVector<Operation *>> groups;
  for (Operation *op : getAllOps(plan.block))
    if (isa<MapOp, ReduceOp, ScanOp, ScatterOp, SortOp, LookupOp, ForestOp, FourierOp, DotOp,
            ConvOp, AttendOp, WinogradInputOp, WinogradOutputOp>(op))
      groups[plan.leaders.lookup_or(op, op)].push_back(op);
  for (auto &[leader, group] : groups)
    makeKernel(group, plan.isConstant(group.back()));
}

} // namespace

void fuse(mlir::func::FuncOp function, const FusionRules &rules) {
  dropBarriers(function.front());
  saveOldValues(function);
  KernelPlan plan(function, rules);
  hoistConstants(plan);
  claimOperandViews(plan);
  fuseMaps(plan);
  claimOperandMaps(plan);
  fuseRows(plan);
  makeKernels(plan);
}

} // namespace tencast::passes
