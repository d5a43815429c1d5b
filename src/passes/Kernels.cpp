// Wraps operations in a kernel.
#include "passes/Kernels.h"

#include "graph/Builder.h"
#include "graph/Maps.h"

namespace tencast::passes {

using namespace graph;

KernelOp makeKernel(ArrayRef<Operation *> ops, bool isConstant) {
  llvm::SmallPtrSet<Operation *, 8> members(llvm::from_range, ops);
  auto isInside = [&](mlir::OpOperand &use) {
    return members.contains(getConsumer(use.getOwner()));
  };
  llvm::SetVector<Value> inputs;
  Values results;
  llvm::SetVector<mlir::Location> locations;
  for (Operation *op : ops) {
    for (Value operand : getTensorOperands(op))
      if (!members.contains(operand.getDefiningOp()))
        inputs.insert(operand);
    // A sort works in its results' buffers, so it needs the unused ones too.
    for (Value result : op->getResults())
      if (isa<SortOp>(op) || (isa<MapOp>(op) && ops.size() == 1) ||
          !llvm::all_of(result.getUses(), isInside))
        results.push_back(result);
    op->walk([&](Operation *nested) { locations.insert(nested->getLoc()); });
  }

  Builder builder(ops.back());
  builder.setLoc(builder.getFusedLoc(locations.getArrayRef()));
  auto kernel =
      KernelOp::create(builder, ValueRange(results).getTypes(), inputs.getArrayRef(), isConstant);
  mlir::Block &body = kernel.getRegion().emplaceBlock();
  for (auto [inner, outer] : llvm::zip_equal(results, kernel.getResults()))
    inner.replaceUsesWithIf(outer, std::not_fn(isInside));
  for (Value input : inputs)
    body.addArgument(input.getType(), input.getLoc());
  for (Operation *op : ops) {
    op->moveBefore(&body, body.end());
    op->walk([&](Operation *nested) {
      for (auto [input, argument] : llvm::zip_equal(inputs, body.getArguments()))
        nested->replaceUsesOfWith(input, argument);
    });
  }
  builder.setInsertionPointToEnd(&body);
  YieldOp::create(builder, results);
  return kernel;
}

Value makeKernelOf(Value map, bool isConstant) {
  return makeKernel(map.getDefiningOp(), isConstant).getResult(0);
}

Value makeCopy(Value tensor, Operation *anchor, bool isConstant) {
  return makeKernelOf(
      Builder(anchor).view(tensor, getShape(tensor), [](const Exprs &at) { return at; }),
      isConstant);
}

SmallVector<Operation *> getHeavyOps(mlir::Block &body) {
  return llvm::filter_to_vector(llvm::make_pointer_range(body.without_terminator()),
                                std::not_fn(llvm::IsaPred<graph::MapOp>));
}

Operation *getHeavyOp(mlir::Block &body) {
  SmallVector<Operation *> ops = getHeavyOps(body);
  return ops.size() == 1 ? ops.front() : nullptr;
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

Operation *findSiblings(mlir::Block &body) {
  auto isSibling = [&](Operation &op) {
    auto stage = dyn_cast<graph::KernelOp>(op);
    return stage && findAmongMaps<graph::DotOp, graph::ConvOp>(*stage.getBody()) &&
           stage->hasOneUse() && *stage->user_begin() == body.getTerminator();
  };
  return llvm::all_of(body.without_terminator(), isSibling) ? body.back().getPrevNode() : nullptr;
}

} // namespace tencast::passes
