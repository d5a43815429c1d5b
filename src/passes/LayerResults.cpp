// Follows a contraction's sums through its bias, its residual and its activation function.
#include "passes/LayerResults.h"

#include "graph/Contraction.h"
#include "graph/Maps.h"

namespace tencast::passes {

using namespace graph;

LayerResults::LayerResults(mlir::Block &block, const Constants &constants) : constants(constants) {
  for (Operation &op : llvm::reverse(block)) {
    if (isContraction(&op))
      needed.insert(op.getOperand(0));
    if (llvm::any_of(op.getResults(), [&](Value result) { return needed.contains(result); }))
      needed.insert_range(getTensorOperands(&op));
  }
}

Value LayerResults::find(Operation *contraction) const {
  Value tensor = contraction->getResult(0);
  auto isReady = [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    return operand == tensor || !source || constants.isFixed(operand) ||
           (source->getBlock() == contraction->getBlock() && source->isBeforeInBlock(contraction));
  };
  while (auto map = dyn_cast_or_null<MapOp>(getOnlyConsumer(tensor))) {
    if (map->getBlock() != contraction->getBlock() || !map.getType().getElementType().isF32() ||
        map.getType().getElementCount() != getTensorType(tensor).getElementCount() ||
        !llvm::all_of(getTensorOperands(map), isReady))
      break;
    tensor = map;
  }
  bool isInner = needed.contains(tensor) && getElementType(tensor).isF32() &&
                 llvm::none_of(tensor.getUsers(), llvm::IsaPred<mlir::func::ReturnOp>);
  return isInner ? tensor : nullptr;
}

} // namespace tencast::passes
