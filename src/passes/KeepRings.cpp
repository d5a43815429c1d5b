// The pass `keep-rings`.
#include "graph/Builder.h"
#include "graph/Pass.h"
#include "passes/Kernels.h"
#include "passes/Windows.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// The map, if this use is a kernel's read of a window along `axis`, or its update.
MapOp findWindowUse(mlir::OpOperand &use, std::optional<int64_t> axis) {
  auto kernel = dyn_cast<KernelOp>(use.getOwner());
  MapOp map = kernel ? findWindowMap(*kernel.getBody()) : nullptr;
  if (!map ||
      getReadOfWindow(map).getTensor() != kernel.getBody()->getArgument(use.getOperandNumber()))
    return nullptr;
  std::optional<WindowRead> read = getWindowRead(map);
  int64_t own = read ? read->windowAxis : getWindowShift(map).value_or(WindowShift()).axis;
  return own == axis.value_or(own) ? map : nullptr;
}

/// The update that gives a state its next value, if nothing else needs that value.
MapOp findUpdate(Value state, mlir::OpOperand &output, std::optional<int64_t> axis) {
  Operation *kernel = output.get().getDefiningOp();
  if (!kernel || !kernel->hasOneUse() || llvm::count(kernel->getOperands(), state) != 1)
    return nullptr;
  MapOp map = findWindowUse(*llvm::find_if(kernel->getOpOperands(),
                                           [&](auto &operand) { return operand.get() == state; }),
                            axis);
  return map && getWindowShift(map) ? map : nullptr;
}

/// Gives each use that knows nothing of windows a copy. Returns the maps that then touch the state.
SmallVector<MapOp> isolateWindow(Value state, int64_t axis, MapOp update, mlir::OpOperand *output) {
  mlir::Block *block = state.getParentBlock();
  SmallVector<MapOp> maps;
  SmallVector<mlir::OpOperand *> others;
  Operation *first = block->getTerminator();
  for (mlir::OpOperand &use : state.getUses()) {
    if (MapOp map = findWindowUse(use, axis); map && (map == update || getWindowRead(map))) {
      maps.push_back(map);
    } else if (&use != output) {
      others.push_back(&use);
      Operation *user = block->findAncestorOpInBlock(*use.getOwner());
      first = user->isBeforeInBlock(first) ? user : first;
    }
  }
  if (others.empty())
    return maps;
  Builder builder(first);
  ArrayRef<Expr> shape = getShape(state);
  maps.push_back(
      makeWindowRead(builder, state, shape, getIndices(shape), {axis, axis, {0, shape[axis]}}));
  for (mlir::OpOperand *use : others)
    use->set(maps.back());
  makeKernel(maps.back().getOperation(), /*isConstant=*/false);
  return maps;
}

void keepRings(mlir::func::FuncOp function) {
  Signature signature = getSignature(function);
  SmallVector<Ring> rings = getRings(function);
  Operation *end = function.front().getTerminator();
  for (Ring &ring : rings)
    ring.isOverwritten = std::ranges::count(signature.outputs, ring.slot, &Placeholder::slot) > 0;

  SmallVector<Operation *> updates;
  for (auto [state, input] : llvm::zip_equal(function.getArguments(), signature.inputs)) {
    Ring *ring = std::ranges::find(rings, input.slot, &Ring::slot);
    std::optional<int64_t> axis = ring == rings.end() ? std::nullopt : std::optional(ring->axis);
    auto port = std::ranges::find(signature.outputs, input.slot, &Placeholder::slot);
    mlir::OpOperand *output = port == signature.outputs.end()
                                  ? nullptr
                                  : &end->getOpOperand(port - signature.outputs.begin());
    MapOp update = output ? findUpdate(state, *output, axis) : nullptr;
    std::optional<WindowShift> shift = update ? getWindowShift(update) : std::nullopt;
    if (!axis && !shift)
      continue;
    SmallVector<MapOp> maps = isolateWindow(state, shift ? shift->axis : *axis, update, output);
    if (shift) {
      update->setAttr(inPlaceAttribute, mlir::UnitAttr::get(function.getContext()));
      updates.push_back(update->getParentOp());
    }
    if (!axis)
      continue;
    for (MapOp map : maps)
      map->setAttr(ringAttribute, mlir::Builder(map).getI64IntegerAttr(ring - rings.begin()));
    ring->isOverwritten = output && !shift && output->get() != state;
    if (shift)
      ring->advance = shift->isInFront ? ring->length - shift->count : shift->count;
  }
  // By then nothing can fail. `order-kernels` moves them up as far as that still holds.
  for (Operation *update : updates)
    update->moveBefore(end);
  setRings(function, rings);
}

class KeepRingsPass : public Pass<KeepRingsPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(KeepRingsPass)
  static constexpr llvm::StringLiteral name = "keep-rings";
  static constexpr llvm::StringLiteral summary = "Update sliding windows in place, and as rings";

  void runOnOperation() override { keepRings(getOperation()); }
};

} // namespace

std::unique_ptr<mlir::Pass> createKeepRingsPass() { return std::make_unique<KeepRingsPass>(); }

} // namespace tencast::passes
