// Inlines maps into one another, and attaches epilogues.
#include "expr/IndexSpace.h"
#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Parts.h"
#include "graph/Windows.h"
#include "passes/Bodies.h"
#include "passes/KernelPlan.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Bodies stop growing at this cost, to keep compile time linear.
constexpr int64_t maxBodyCost = 192;

/// If `map` reads each element of `tensor` exactly once: where in `map` that is.
std::optional<Exprs> getOneToOnePosition(MapOp map, Value tensor) {
  SmallVector<ReadOp> reads = getReadsOf(map, tensor);
  if (!llvm::all_of(reads, [&](ReadOp read) {
        return isUnconditional(read) && read.getPosition() == reads[0].getPosition();
      }))
    return std::nullopt;
  return invertOffset(getDenseOffset(reads[0]), map.getShape(), getShape(tensor));
}

class MapFuser {
public:
  explicit MapFuser(KernelPlan &plan) : plan(plan) {}

  void run() {
    // Epilogues get the first claim on elementwise work; only what is left may be recomputed.
    inlineProducers(/*mayRecompute=*/false);
    for (MapOp map : getAllOps<MapOp>(plan.block))
      attachEpilogue(map);
    inlineProducers(/*mayRecompute=*/true);
  }

private:
  /// Whether `map` can be computed from the tiles of a contraction that has `tensor`'s layout.
  bool canFollowTiles(MapOp map, Value tensor, Operation *contraction) const {
    std::optional<Exprs> position = getOneToOnePosition(map, tensor);
    if (!position)
      return false;
    return plan.rules.canStoreAt(contraction, getShape(tensor),
                                 getOffset(*position, getDenseStrides(map.getShape())));
  }

  /// Whether `producer` narrows a contraction's integers, and should be what that kernel stores:
  /// `consumer` widens them again for a pool, or is the epilogue of a later contraction.
  bool endsQuantizedLayer(MapOp producer, MapOp consumer) const {
    Operation *own = feeders.lookup(producer);
    Type narrow = getElementType(producer);
    if (!own || !narrow.isInteger() || !getElementType(own->getResult(0)).isInteger(32) ||
        getByteWidth(narrow) > 2)
      return false;
    if (getElementType(consumer).isInteger() &&
        getByteWidth(getElementType(consumer)) > getByteWidth(narrow) &&
        llvm::all_of(consumer->getUsers(), llvm::IsaPred<ReduceOp>))
      return true;
    return llvm::any_of(getTensorOperands(consumer), [&](Value operand) {
      Operation *source = operand.getDefiningOp();
      Operation *other = isContraction(source) ? source : feeders.lookup(source);
      return other && other->getBlock() == own->getBlock() && own->isBeforeInBlock(other);
    });
  }

  /// What stands against inlining, or nothing.
  std::string findObstacle(MapOp producer, MapOp consumer, bool mayRecompute) {
    if (plan.leaders.contains(producer))
      return "it is already part of another kernel";
    if (!plan.mayShareKernel(producer, consumer))
      return plan.isConstant(producer) ? "it is computed once, with the weights"
                                       : "the two are in different branches or loops";
    if (producer.getPinned())
      return "it is pinned";
    if (int64_t cost = getCost(producer) + getCost(consumer); cost > maxBodyCost)
      return llvm::formatv("the body would cost {0}, past the limit of {1}", cost, maxBodyCost);
    if (!llvm::all_of(getReadsOf(consumer, producer), canInline))
      return "a read is guarded, or its position would grow too complex";
    if (!mayRecompute) {
      if (endsQuantizedLayer(producer, consumer))
        return "wider integers would be stored in its place";
      if (Operation *contraction = feeders.lookup(producer))
        return canFollowTiles(consumer, producer, contraction) ? "" : "it could not follow tiles";
      return getOneToOnePosition(consumer, producer) ? "" : "it would be recomputed";
    }
    int64_t stored = plan.likely(producer.getType().getElementCount());
    int64_t computed =
        plan.likely(product(getPointShape(consumer))) * std::ssize(getReadsOf(consumer, producer));
    if (plan.isConstant(consumer) ||
        computed * getCost(producer) <= stored * (getCost(producer) + plan.rules.storeAndLoadCost))
      return "";
    return llvm::formatv("computing {0} elements at a cost of {1} is dearer than storing {2}",
                         computed, getCost(producer), stored);
  }

  /// Only the second round, which may recompute, has the last word.
  bool shouldInline(MapOp producer, MapOp consumer, bool mayRecompute) {
    std::string obstacle = findObstacle(producer, consumer, mayRecompute);
    if (mayRecompute && !obstacle.empty() && !plan.leaders.contains(producer))
      note({producer, consumer}, "not inlined: {0}", obstacle);
    return obstacle.empty();
  }

  /// Goes backwards, so that the users of a value have merged before it is considered.
  void inlineProducers(bool mayRecompute) {
    feeders.clear();
    for (MapOp map : getAllOps<MapOp>(plan.block))
      for (Value operand : getTensorOperands(map))
        if (Operation *source = operand.getDefiningOp();
            !plan.leaders.contains(map) && source &&
            (plan.rules.takesEpilogue(source) || feeders.contains(source)))
          feeders[map] = plan.rules.takesEpilogue(source) ? source : feeders.lookup(source);

    SmallVector<Operation *> ops = getAllOps(plan.block);
    for (Operation *op : llvm::reverse(ops)) {
      auto producer = dyn_cast<MapOp>(op);
      auto consumer = producer ? dyn_cast_or_null<MapOp>(getOnlyConsumer(producer)) : nullptr;
      if (mayRecompute && producer && !producer->use_empty() && !plan.leaders.contains(producer) &&
          !getOnlyConsumer(producer))
        note({producer}, "not inlined: it has several consumers");
      if (!consumer || isOperandView(consumer) || !shouldInline(producer, consumer, mayRecompute) ||
          !rewrite(producer, "inline"))
        continue;
      llvm::for_each(getReadsOf(consumer, producer), inlineRead);
      simplifyBody(consumer);
      if (isPart(producer))
        mark(consumer, partAttribute);
      producer.erase();
    }
    eraseDeadOps(plan.block);
  }

  bool isOperandView(MapOp map) const {
    Operation *leader = plan.leaders.lookup(map);
    Operation *user = leader ? getOnlyConsumer(map) : nullptr;
    auto attend = dyn_cast_or_null<AttendOp>(user);
    return user && plan.leaders.lookup(user) == leader && !(attend && attend.getScores() == map);
  }

  void attachEpilogue(MapOp map) {
    Operation *latest = nullptr;
    if (plan.leaders.contains(map) || isWindowMap(map))
      return;
    for (Value operand : getTensorOperands(map)) {
      Operation *source = operand.getDefiningOp();
      if (!source || !plan.rules.takesEpilogue(source) || !plan.mayShareKernel(source, map))
        continue;
      if (getOnlyConsumer(operand) != map)
        note({source, map}, "not fused as an epilogue: the result has other consumers");
      else if (!canFollowTiles(map, operand, source))
        note({source, map}, "not fused as an epilogue: it does not read each element once, in "
                            "whole vectors");
      else if (!latest || latest->isBeforeInBlock(source))
        latest = source;
    }
    // The kernel will stand where the map does, so the check of a lookup's indices moves there.
    auto lookup = dyn_cast_or_null<LookupOp>(latest);
    SmallVector<Operation *> checks;
    if (lookup)
      llvm::append_range(checks, lookup.getValid().getUsers());
    auto canMove = [&](Operation *op) {
      return isa<AssertOp>(op) && op->getBlock() == map->getBlock();
    };
    if (!latest || !llvm::all_of(checks, canMove) || !rewrite(map, "fuse-epilogue"))
      return;
    plan.join(latest, map);
    for (Operation *check : checks)
      check->moveAfter(map);
  }

  KernelPlan &plan;
  /// For each map that follows a contraction through other maps alone: that contraction.
  llvm::DenseMap<Operation *, Operation *> feeders;
};

} // namespace

void fuseMaps(KernelPlan &plan) { MapFuser(plan).run(); }

} // namespace tencast::passes
