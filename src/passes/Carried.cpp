// A slot is a result of a loop or a branch, with what is yielded for it and what it starts as.
#include "passes/Carried.h"

#include "graph/Action.h"
#include "graph/Control.h"
#include "graph/Maps.h"

#include "llvm/ADT/BitVector.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// The extents of such an op's results define dimensions, so all its slots stay.
bool definesExtents(Operation *control) {
  auto loop = dyn_cast<LoopOp>(control);
  return !(loop ? loop.getDims() : cast<IfOp>(control).getDims()).empty();
}

/// Marks the tensors on which an output or an effect depends. A slot is marked by its result.
class NeededTensors {
public:
  explicit NeededTensors(ArrayRef<Operation *> ops) {
    for (Operation *op : ops) {
      auto loop = dyn_cast<LoopOp>(op);
      if (isControl(op) && definesExtents(op))
        add(op->getResults());
      if (loop)
        add(loop.getResults().take_front(loop.getCount().size()));
      else if (!isa<YieldOp>(op) && (op->getNumResults() == 0 || !mlir::isMemoryEffectFree(op)))
        add(op->getOperands());
    }
    while (!pending.empty())
      visit(pending.pop_back_val());
  }

  llvm::BitVector getDeadSlots(Operation *control) const {
    llvm::BitVector dead(control->getNumResults());
    for (mlir::OpResult result : control->getResults())
      dead[result.getResultNumber()] = !needed.contains(result);
    return dead;
  }

private:
  void add(ValueRange tensors) {
    for (Value tensor : tensors)
      if (needed.insert(tensor).second)
        pending.push_back(tensor);
  }

  void visit(Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!op) {
      auto argument = cast<mlir::BlockArgument>(tensor);
      if (auto loop = dyn_cast<LoopOp>(argument.getOwner()->getParentOp()))
        add(loop.getResult(argument.getArgNumber()));
    } else if (isControl(op)) {
      unsigned slot = cast<mlir::OpResult>(tensor).getResultNumber();
      for (mlir::Region &region : op->getRegions())
        add(region.front().back().getOperand(slot));
      if (isa<LoopOp>(op) && slot < op->getNumOperands())
        add(op->getOperand(slot));
    } else {
      add(getTensorOperands(op).getArrayRef());
    }
  }

  llvm::DenseSet<Value> needed;
  Values pending;
};

/// Nothing may use the dead results or arguments, and their operands must be gone.
void dropSlots(Operation *control, llvm::BitVector dead) {
  Values kept;
  for (mlir::OpResult result : control->getResults())
    if (!dead[result.getResultNumber()])
      kept.push_back(result);
  mlir::OperationState state(control->getLoc(), control->getName(), control->getOperands(),
                             ValueRange(kept).getTypes(), control->getAttrs());
  bool isIdle = kept.empty() && llvm::none_of(control->getRegions(), [](mlir::Region &region) {
                  return llvm::any_of(getAllOps(region.front()),
                                      llvm::IsaPred<AssertOp, RequireOp, CallbackOp>);
                });
  for (mlir::Region &region : control->getRegions()) {
    dead.resize(region.getNumArguments());
    region.front().eraseArguments(dead);
    state.addRegion()->takeBody(region);
  }
  if (!isIdle) {
    Operation *smaller = mlir::OpBuilder(control).create(state);
    for (auto [result, replacement] : llvm::zip_equal(kept, smaller->getResults()))
      result.replaceAllUsesWith(replacement);
  }
  control->erase();
}

} // namespace

bool bypassUnchanged(Operation *control) {
  if (definesExtents(control))
    return false;
  auto getYielded = [&](unsigned side) {
    return control->getRegion(side).front().back().getOperands();
  };
  auto loop = dyn_cast<LoopOp>(control);
  if (!loop) {
    for (auto [result, lhs, rhs] :
         llvm::zip_equal(control->getResults(), getYielded(0), getYielded(1)))
      if (lhs == rhs && !result.use_empty() && rewrite(control, "bypass-unchanged"))
        result.replaceAllUsesWith(lhs);
    return false;
  }
  bool hasChanged = false;
  for (mlir::BlockArgument carried : loop.getBody()->getArguments()) {
    unsigned slot = carried.getArgNumber();
    if (getYielded(0)[slot] != carried || slot < loop.getCount().size() ||
        !rewrite(control, "bypass-unchanged"))
      continue;
    carried.replaceAllUsesWith(loop.getInitial()[slot]);
    loop.getResult(slot).replaceAllUsesWith(loop.getInitial()[slot]);
    hasChanged = true;
  }
  return hasChanged;
}

void dropDeadResults(mlir::Block &block) {
  SmallVector<Operation *> ops = getAllOps(block);
  if (llvm::none_of(ops, isControl))
    return;
  NeededTensors needed(ops);
  SmallVector<std::pair<Operation *, llvm::BitVector>> controls;
  for (Operation *op : llvm::make_filter_range(ops, isControl))
    if (llvm::BitVector dead = needed.getDeadSlots(op); dead.any())
      controls.emplace_back(op, std::move(dead));
  // One slot may be dead only since another is, so they go together.
  if (controls.empty() || !rewrite(controls.front().first, "drop-dead-results"))
    return;
  for (auto [control, dead] : controls) {
    for (mlir::Region &region : control->getRegions())
      region.front().back().eraseOperands(dead);
    dead.resize(control->getNumOperands());
    if (isa<LoopOp>(control))
      control->eraseOperands(dead);
  }
  eraseDeadOps(block);
  for (auto &[control, dead] : llvm::reverse(controls))
    dropSlots(control, dead);
  eraseDeadOps(block);
}

} // namespace tencast::passes
