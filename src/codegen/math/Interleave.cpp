// Sorts runs of operations by their depth.
#include "codegen/math/Interleave.h"

#include "mlir/IR/Block.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace tencast::codegen {

static bool isMovable(mlir::Operation *op) {
  return op->getNumRegions() == 0 && op->getNumResults() > 0 &&
         (mlir::isMemoryEffectFree(op) || mlir::hasSingleEffect<mlir::MemoryEffects::Read>(op));
}

void interleaveChains(mlir::Block &block) {
  llvm::DenseMap<mlir::Operation *, size_t> depths;
  llvm::SmallVector<llvm::SmallVector<mlir::Operation *>> levels;
  for (mlir::Operation &op : llvm::make_early_inc_range(block)) {
    if (isMovable(&op)) {
      size_t depth = 0;
      for (mlir::Value operand : op.getOperands())
        if (auto source = depths.find(operand.getDefiningOp()); source != depths.end())
          depth = std::max(depth, source->second + 1);
      depths[&op] = depth;
      levels.resize(std::max(levels.size(), depth + 1));
      levels[depth].push_back(&op);
      continue;
    }
    for (llvm::ArrayRef<mlir::Operation *> level : levels)
      for (mlir::Operation *moved : level)
        moved->moveBefore(&op);
    depths.clear();
    levels.clear();
  }
}

} // namespace tencast::codegen
