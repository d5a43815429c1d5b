// Lets an op with an emitter of its own compute the maps that give its operands.
#include "graph/Action.h"
#include "graph/Attention.h"
#include "graph/Builder.h"
#include "graph/Control.h"
#include "passes/Bodies.h"
#include "passes/FourierEpilogues.h"
#include "passes/KernelPlan.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// How many ops deep a lookup computes its bounds itself.
constexpr int maxBoundSteps = 3;

/// Gives the op a view of its own for each operand that it can read in place.
void takeOperandViews(KernelPlan &plan, Operation *op) {
  for (mlir::OpOperand &operand : op->getOpOperands()) {
    auto view = operand.get().getDefiningOp<MapOp>();
    if (!view || view.getPinned() || !plan.rules.readsInPlace(view, operand) ||
        !rewrite(op, "read-in-place"))
      continue;
    Operation *copy = Builder(op).clone(*view);
    operand.set(copy->getResult(0));
    if (!isa<ReduceOp>(op))
      plan.join(op, copy);
    else
      plan.constants.update(copy);
  }
}

/// Moves the product of queries and keys, its views and the map after it into the attention.
void takeScores(KernelPlan &plan, AttendOp attend) {
  DotOp dot = getScoresDot(attend);
  if (!dot || !plan.mayShareKernel(dot, attend) || !rewrite(attend, "fuse-scores"))
    return;
  for (Value operand : dot->getOperands())
    if (Operation *view = operand.getDefiningOp(); plan.leaders.lookup(view) == dot)
      plan.join(attend, view);
  plan.join(attend, dot);
  plan.join(attend, attend.getScores().getDefiningOp());
}

/// A scan of floats with few lines takes one element at a time, where a map of its own would take
/// whole vectors.
bool slowsScan(const KernelPlan &plan, Operation *op) {
  auto scan = dyn_cast<ScanOp>(op);
  if (!scan)
    return false;
  Exprs lines(getShape(op->getResult(0)));
  lines[scan.getAxis()] = 1;
  return plan.likely(product(lines)) < plan.rules.minScanLines &&
         llvm::any_of(
             op->getOperands(),
             [&](Value operand) {
               auto map = operand.getDefiningOp<MapOp>();
               return map && !getElementType(map).isInteger() &&
                      getCost(map) > 2 * plan.rules.storeAndLoadCost;
             });
}

/// A scatter can write into its base only if that is a buffer, which its kernel reads for nothing
/// else. That saves a copy of the whole for each few elements that change.
bool keepsScatterFromBase(MapOp map, Operation *op) {
  auto scatter = dyn_cast<ScatterOp>(op);
  if (!scatter)
    return false;
  Value base = scatter.getBase();
  if (auto view = base.getDefiningOp<MapOp>(); view && isReshape(view))
    base = getViewRead(view).getTensor();
  return map.getResult() == scatter.getBase() ? isReshape(map) : !getReadsOf(map, base).empty();
}

/// For an op that reads each element of these operands once.
void takeOperandMaps(KernelPlan &plan, Operation *op, ValueRange operands) {
  for (Value operand : operands)
    if (auto map = operand.getDefiningOp<MapOp>();
        map && operand.hasOneUse() && !map.getPinned() && !plan.leaders.contains(map) &&
        plan.mayShareKernel(map, op) && !keepsScatterFromBase(map, op) &&
        rewrite(op, "read-in-place"))
      plan.join(op, map);
}

/// Views, and the zeros of a real signal's imaginary part, are copied if others need them too.
void takeFourierMaps(KernelPlan &plan, FourierOp op) {
  auto mayJoin = [&](MapOp map) {
    return !plan.leaders.contains(map) && plan.mayShareKernel(map, op);
  };
  if (SmallVector<MapOp> maps = findEpilogues(op);
      !maps.empty() && llvm::all_of(maps, mayJoin) && rewrite(op, "fuse-epilogue"))
    for (MapOp map : maps)
      plan.join(op, map);
  for (mlir::OpOperand &operand : op->getOpOperands()) {
    auto map = operand.get().getDefiningOp<MapOp>();
    if (!map || map.getPinned() || !suitsFourier(map) || plan.leaders.contains(map))
      continue;
    bool isOwn = map->hasOneUse() && mayJoin(map);
    bool isFree = getViewRead(map) || getCost(map) == 0;
    if (!(isOwn || isFree) || !rewrite(op, "read-in-place"))
      continue;
    if (!isOwn)
      operand.set(Builder(op).clone(*map)->getResult(0));
    plan.join(op, operand.get().getDefiningOp());
    if (map->use_empty())
      map.erase();
  }
}

/// A bag's start and end both come from its offsets, often cast and joined with a last one. All
/// that is cheaper to do twice than to store.
void inlineSourcesOfBounds(const KernelPlan &plan, MapOp bounds) {
  for (int step = 0; step < maxBoundSteps; ++step)
    for (ReadOp read : getReads(bounds)) {
      Operation *source = read.getTensor().getDefiningOp();
      auto concat = dyn_cast_or_null<ConcatOp>(source);
      bool isCheap = concat ? isUnconditional(read) && concat.getInputs().size() == 2
                            : canInline(read) && getCost(source) <= plan.rules.storeAndLoadCost;
      if (isCheap && !plan.isConstant(source) && rewrite(bounds, "inline"))
        concat ? inlineConcat(read) : inlineRead(read);
    }
  simplifyBody(bounds);
}

/// A lookup needs little of its table, so it computes those elements itself, even where several
/// lookups share the table.
void copyOperandMaps(KernelPlan &plan, LookupOp lookup) {
  for (mlir::OpOperand &operand : lookup->getOpOperands()) {
    auto map = operand.get().getDefiningOp<MapOp>();
    // Work on constants is done once, unless all it does is to count or to repeat.
    bool isList = &operand != &lookup.getTableMutable();
    if (!map || map.getPinned() || plan.leaders.contains(map) ||
        (plan.isConstant(map) && !(isList && (getViewRead(map) || getReads(map).empty()))) ||
        (!getViewRead(map) && !llvm::all_of(map->getUsers(), llvm::IsaPred<LookupOp>)) ||
        !rewrite(lookup, "read-in-place"))
      continue;
    if (map->hasOneUse())
      map->moveBefore(lookup);
    else
      operand.set(Builder(lookup).clone(*map)->getResult(0));
    plan.join(lookup, operand.get().getDefiningOp());
  }
}

} // namespace

void claimOperandViews(KernelPlan &plan) {
  for (Operation *op : getAllOps(plan.block))
    if (isa<DotOp, ConvOp, AttendOp, ReduceOp>(op))
      takeOperandViews(plan, op);
  for (AttendOp attend : getAllOps<AttendOp>(plan.block))
    takeScores(plan, attend);
  for (LookupOp lookup : getAllOps<LookupOp>(plan.block))
    for (Value bounds : {lookup.getStarts(), lookup.getEnds()})
      if (auto map = bounds.getDefiningOp<MapOp>(); map && !plan.isConstant(map))
        inlineSourcesOfBounds(plan, map);
  eraseDeadOps(plan.block);
}

void claimOperandMaps(KernelPlan &plan) {
  for (LookupOp lookup : getAllOps<LookupOp>(plan.block))
    copyOperandMaps(plan, lookup);
  // A map between two transforms goes to the second.
  SmallVector<FourierOp> transforms = getAllOps<FourierOp>(plan.block);
  for (FourierOp transform : llvm::reverse(transforms))
    takeFourierMaps(plan, transform);
  for (Operation *op : getAllOps(plan.block)) {
    if (isa<ScanOp, ScatterOp, SortOp>(op) && !slowsScan(plan, op))
      takeOperandMaps(plan, op, op->getOperands());
    else if (auto forest = dyn_cast<ForestOp>(op))
      takeOperandMaps(plan, op, op->getOperands().take_front(forest.getCategories() ? 2 : 1));
  }
}

} // namespace tencast::passes
