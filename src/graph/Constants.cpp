// Finds the constant tensors of a function.
#include "graph/Constants.h"

#include "graph/Control.h"
#include "graph/Maps.h"

#include "llvm/ADT/TypeSwitch.h"

namespace tencast::graph {
namespace {

/// A constant may outgrow its sources by this much, so that small tables and masks are folded.
/// One that is pinned is meant to stay as narrow as it is.
constexpr int64_t freeGrowthBytes = int64_t(256) << 10;

/// 16-bit floats stay so, but for biases and the like.
constexpr int64_t maxWidenedBytes = 4 << 10;

int64_t countBytes(Value tensor) { return getTensorType(tensor).getByteSize().getConstantTerm(); }

bool holdsHalves(Value tensor) {
  return isa<mlir::Float16Type, mlir::BFloat16Type>(getElementType(tensor));
}

/// The tensor whose elements the op only moves or widens, or null.
Value findCopied(Operation *op) {
  auto map = dyn_cast<MapOp>(op);
  if (!map)
    return nullptr;
  auto widening = map.getYielded().getDefiningOp<arith::ExtFOp>();
  auto read = (widening ? widening.getIn() : map.getYielded()).getDefiningOp<ReadOp>();
  return read ? read.getTensor() : Value();
}

int64_t countElements(Value tensor) {
  return getTensorType(tensor).getElementCount().getConstantTerm();
}

} // namespace

Constants::Constants(mlir::Block &block) {
  for (Operation *op : getAllOps(block))
    update(op);
}

void Constants::update(Operation *op) {
  if (op->getNumResults() == 0 || isControl(op) || dependsOnRun(op) || isa<UpdateOp>(op))
    return;
  auto kernel = dyn_cast<KernelOp>(op);
  if (kernel && !kernel.getConstant())
    return;
  if (!llvm::all_of(getTensorOperands(op), [&](Value operand) { return isFixed(operand); }) ||
      usesDimensions(op))
    return;
  fixed.insert_range(op->getResults());
  Value copied = findCopied(op);
  auto isAvailable = [&](Value operand) { return contains(operand) || widened.contains(operand); };
  if (!llvm::all_of(getTensorOperands(op), isAvailable))
    return;
  if (copied && (widened.contains(copied) || holdsHalves(copied)) &&
      countElements(op->getResult(0)) <= countElements(copied))
    widened.insert(op->getResult(0));

  int64_t sourceBytes = 0;
  int64_t growth = freeGrowthBytes;
  for (Value operand : getTensorOperands(op)) {
    if (copied && !contains(operand))
      return;
    sourceBytes += countBytes(operand) * (holdsHalves(operand) && !copied ? 2 : 1);
    if (auto source = operand.getDefiningOp<MapOp>(); source && source.getPinned())
      growth = 0;
    if (holdsHalves(operand) && countBytes(operand) > maxWidenedBytes)
      growth = 0;
  }
  // A pinned map is a packed weight, which grows only by its padding.
  auto map = dyn_cast<MapOp>(op);
  bool mayGrow = isa<ConstantOp, WeightOp, KernelOp, ConcatOp>(op) || (map && map.getPinned());
  auto shrinksIt = [&](Operation *user) {
    return isa<ReduceOp>(user) && !usesDimensions(user) &&
           countBytes(user->getResult(0)) <= sourceBytes;
  };
  if (mayGrow || countBytes(op->getResult(0)) <= sourceBytes + growth ||
      (!op->use_empty() && llvm::all_of(op->getUsers(), shrinksIt)))
    for (Value result : op->getResults())
      include(result);
}

void Constants::include(Value tensor) {
  if (tensors.insert(tensor).second)
    for (Value operand : getTensorOperands(tensor.getDefiningOp()))
      include(operand);
}

void Constants::inlineWideReads(MapOp map) const {
  auto isWide = [&](ReadOp read) {
    return isFixed(read.getTensor()) && !contains(read.getTensor()) && canInline(read);
  };
  while (llvm::any_of(getReads(map), isWide))
    llvm::for_each(llvm::filter_to_vector(getReads(map), isWide), inlineRead);
}

bool usesDimensions(Operation *op) {
  bool uses = false;
  auto visit = [&](ArrayRef<Expr> exprs) { forEachDim(exprs, [&](const Atom &) { uses = true; }); };
  op->walk([&](Operation *nested) {
    for (Type type : nested->getResultTypes())
      if (auto tensor = dyn_cast<TensorType>(type))
        visit(tensor.getShape());
    llvm::TypeSwitch<Operation *>(nested)
        .Case([&](ReadOp read) {
          visit(read.getPosition());
          visit(read.getGuards());
        })
        .Case([&](IndexOp index) { visit(index.getExprs()); })
        .Case([&](WithinOp within) { visit(within.getGuards()); })
        .Case([&](UpdateOp update) { visit(update.getOrigin()); })
        .Case([&](ConvOp conv) { visit(conv.getPadding()); });
  });
  return uses;
}

} // namespace tencast::graph
