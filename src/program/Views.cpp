// Recognises slices and reshapes.
#include "program/Views.h"

#include "expr/IndexSpace.h"
#include "graph/Maps.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::program {
namespace {

graph::ReadOp getOnlyRead(mlir::Block &body) {
  auto map = dyn_cast<graph::MapOp>(body.front());
  if (!map || map.getPinned() || map->getNextNode() != body.getTerminator())
    return nullptr;
  return graph::getViewRead(map);
}

} // namespace

bool isWhole(Value buffer) {
  Value root = getRoot(buffer)->getResult(0);
  return isDense(getBufferType(buffer)) && isDense(getBufferType(root)) &&
         getOffsetInRoot(buffer) == 0 && getBytes(buffer) == getBytes(root);
}

bool canLend(Operation *op) {
  // Less is not worth the loss of an activation's alignment, which an output need not have.
  constexpr int64_t minLentBytes = 4 << 10;
  auto array = dyn_cast<PlaceholderOp>(op);
  return array && array.getOutput() && !array.getState() && isDense(array.getType()) &&
         getBytes(array).isConstant() && getBytes(array).getConstantTerm() >= minLentBytes;
}

void eraseUnused(mlir::ModuleOp module) {
  llvm::StringSet<> called;
  for (EntryOp entry : module.getOps<EntryOp>()) {
    SmallVector<Operation *> ops = getAll<Operation *>(entry);
    for (Operation *op : llvm::reverse(ops))
      if (auto call = dyn_cast<CallOp>(op))
        called.insert(call.getKernel());
      else if (isa<ViewOp, ActivationOp>(op) && op->use_empty())
        op->erase();
  }
  for (KernelOp kernel : llvm::make_early_inc_range(module.getOps<KernelOp>()))
    if (!called.contains(kernel.getSymName()))
      kernel.erase();
}

bool isReshape(mlir::Block &body) {
  graph::ReadOp read = getOnlyRead(body);
  return read && graph::isReshape(read->getParentOfType<graph::MapOp>());
}

std::optional<Window> findWindow(mlir::Block &body, BufferType base) {
  graph::ReadOp read = getOnlyRead(body);
  if (!read)
    return std::nullopt;
  graph::TensorType tensor = read->getParentOfType<graph::MapOp>().getType();
  Expr offset = getOffset(read.getPosition(), base.getStrides());
  Exprs strides = getDenseStrides(tensor.getShape());
  bool isInnermost = true;
  for (int64_t axis = tensor.getRank() - 1; axis >= 0; --axis) {
    if (tensor.getShape()[axis] == 1)
      continue;
    std::optional<Expr> stride = offset.getStride(axis);
    if (!stride || (std::exchange(isInnermost, false) && *stride != 1))
      return std::nullopt;
    strides[axis] = *stride;
  }
  // A stride that varies along another axis is none.
  Expr start = offset.compose(Exprs(tensor.getRank(), 0));
  for (int64_t axis = 0; axis < tensor.getRank(); ++axis)
    if (llvm::any_of(strides, [&](const Expr &stride) { return stride.usesIndex(axis); }))
      return std::nullopt;
  return Window{BufferType::get(base.getContext(), tensor, strides), start};
}

} // namespace tencast::program
