// Goes backwards from the group, so that a map's readers have joined before it is considered.
#include "passes/Companions.h"

#include "expr/IndexSpace.h"
#include "graph/Maps.h"
#include "graph/Parts.h"
#include "graph/Rows.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A few functions of complex numbers. What the parts share counts twice.
constexpr int64_t maxCompanionsCost = 1024;
/// Each result is a stream through memory, and the prefetchers follow only a few.
constexpr int64_t maxStoredCompanions = 6;
/// The search ends after this many ops that do not join, to keep compile time linear.
constexpr int64_t maxSkippedOps = 64;

bool touchesParts(Operation *op) {
  return isPart(op) || givesPairs(op) || llvm::any_of(getTensorOperands(op), [](Value operand) {
           return isPart(operand.getDefiningOp());
         });
}

class CompanionSearch {
public:
  explicit CompanionSearch(ArrayRef<Operation *> group) : last(group.back()) {
    for (Operation *op : group) {
      add(op);
      if (auto reduce = dyn_cast<ReduceOp>(op); reduce && !rows)
        rows.emplace(reduce);
    }
    shape = rows ? rows->getShape() : getPointShape(last->getResult(0));
  }

  SmallVector<MapOp> run(llvm::function_ref<bool(MapOp)> isFree) {
    SmallVector<MapOp> found;
    int64_t skipped = 0;
    for (Operation *op = last->getPrevNode(); op && skipped < maxSkippedOps;
         op = op->getPrevNode()) {
      if (auto map = dyn_cast<MapOp>(op); map && isFree(map) && fits(map)) {
        found.push_back(map);
        stored += isNeededOutside(map);
        add(map);
        skipped = 0;
      } else if (!members.contains(op)) {
        ++skipped;
        if (isa<UpdateOp, ScatterOp, LoopOp>(op))
          replaced.insert_range(op->getOperands());
      }
    }
    return found;
  }

private:
  void add(Operation *op) {
    members.insert(op);
    cost += getCost(op);
    if (isPart(op))
      sources.insert_range(getTensorOperands(op));
  }

  bool isNeededOutside(MapOp map) const {
    return llvm::any_of(map->getUsers(),
                        [&](Operation *user) { return !members.contains(getConsumer(user)); });
  }

  /// Whether a member needs only the element of its own point.
  bool isAligned(Operation *user) const {
    auto read = dyn_cast<ReadOp>(user);
    if (rows)
      return read ? rows->isAligned(read) : rows->isAligned(cast<ReduceOp>(user));
    return isUnconditional(read) && !givesPairs(read.getTensor().getDefiningOp()) &&
           getDenseOffset(read).recombine() ==
               tencast::getDenseOffset(getPointShape(getConsumer(read)->getResult(0)));
  }

  bool sharesWork(MapOp map) const {
    Operation *next = map->getNextNode();
    return getPointShape(map) == ArrayRef<Expr>(shape) &&
           ((members.contains(next) && isPart(next)) ||
            llvm::any_of(getTensorOperands(map), [&](Value x) { return sources.contains(x); }));
  }

  bool fits(MapOp map) const {
    if (product(rows ? map.getShape() : getPointShape(map)) != product(shape) ||
        cost + getCost(map) > maxCompanionsCost)
      return false;
    // To read a tensor after it has been updated would take a copy of it.
    for (Value operand : getTensorOperands(map))
      if (replaced.contains(operand) || members.contains(operand.getDefiningOp()))
        return false;
    bool isRead = false;
    for (Operation *user : map->getUsers()) {
      bool isInside = members.contains(getConsumer(user));
      if (isInside ? !isAligned(user)
                   : !last->isBeforeInBlock(last->getBlock()->findAncestorOpInBlock(*user)))
        return false;
      isRead |= isInside;
    }
    if (!isNeededOutside(map))
      return isRead;
    return !rows && isPart(map) && stored < maxStoredCompanions && (isRead || sharesWork(map));
  }

  Operation *last;
  std::optional<RowFrame> rows;
  ArrayRef<Expr> shape; ///< Of the points.
  llvm::DenseSet<Operation *> members;
  llvm::DenseSet<Value> sources;  ///< What the parts among the members read.
  llvm::DenseSet<Value> replaced; ///< What the ops that were passed may write over.
  int64_t cost = 0;
  int64_t stored = 1;
};

} // namespace

SmallVector<MapOp> findCompanions(ArrayRef<Operation *> group,
                                  llvm::function_ref<bool(MapOp)> isFree) {
  if (llvm::none_of(group, touchesParts))
    return {};
  return CompanionSearch(group).run(isFree);
}

} // namespace tencast::passes
