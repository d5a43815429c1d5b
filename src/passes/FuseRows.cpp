// Joins reductions with the ops that go through their rows, and maps with their companions.
#include "graph/Action.h"
#include "graph/Control.h"
#include "graph/Rows.h"
#include "graph/Windows.h"
#include "passes/Companions.h"
#include "passes/KernelPlan.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// Kernels stop growing at this many ops, to keep compile time linear.
constexpr size_t maxRowKernelOps = 16;
/// With fewer rows, a further kernel costs more than strided stores do.
constexpr int64_t minStridedRows = 64;

class RowFuser {
public:
  explicit RowFuser(KernelPlan &plan) : plan(plan) {
    for (Operation *op : getAllOps(plan.block))
      order.try_emplace(op, order.size());
  }

  void run() {
    for (ReduceOp reduce : getAllOps<ReduceOp>(plan.block))
      if (!plan.leaders.contains(reduce))
        growRows(reduce);
    Group ops = getAllOps(plan.block);
    for (Operation *op : llvm::reverse(ops))
      if (auto map = dyn_cast<MapOp>(op); map && !plan.leaders.contains(map) && !isWindowMap(map))
        takeCompanions(map, op);
  }

private:
  using Group = SmallVector<Operation *>;

  /// Adds the later ops that need the rows' results, up to the first one that does not fit.
  void growRows(ReduceOp leader) {
    RowFrame frame(leader);
    Group group;
    auto isMember = [&](Operation *op) { return op && plan.leaders.lookup(op) == leader; };
    auto add = [&](Operation *op) {
      plan.join(leader, op);
      group.push_back(op);
    };
    auto isFree = [&](Operation *op) {
      return isa<MapOp, ReduceOp>(op) && !plan.leaders.contains(op) &&
             plan.mayShareKernel(op, leader) && !isWindowMap(op) && group.size() < maxRowKernelOps;
    };
    // A row is one task, and a map of its own is many.
    bool isOneLongRow = getTensorType(leader.getResult(0)).getElementCount() == 1 &&
                        plan.likely(product(frame.getShape())) > plan.rules.maxSingleRow;
    int64_t rows = plan.likely(getTensorType(leader.getResult(0)).getElementCount());
    bool isStrided = rows >= minStridedRows &&
                     leader.getAxes() == ArrayRef<int64_t>(std::ssize(frame.getShape()) - 1) &&
                     provablyLess(frame.getShape().back(), plan.rules.maxStridedRow + 1);
    auto fits = [&](Operation *op) {
      if (auto reduce = dyn_cast<ReduceOp>(op))
        return frame.isAligned(reduce) &&
               llvm::none_of(reduce.getInputs(), [&](Value v) { return frame.isPerRow(v); });
      if ((isOneLongRow || isStrided) && frame.isPerPoint(op->getResult(0)))
        return false;
      return llvm::all_of(cast<MapOp>(op).getOps<ReadOp>(), [&](ReadOp read) {
        return !isMember(read.getTensor().getDefiningOp()) || frame.isAligned(read);
      });
    };
    add(leader);
    bool mayGrow = product(frame.getShape()) != 0;

    // A reduction's input is best never stored, whoever else needs it.
    auto input = leader.getInputs()[0].getDefiningOp<MapOp>();
    if (mayGrow && input && isFree(input) && !input.getPinned() &&
        llvm::all_of(input->getUsers(),
                     [&](Operation *user) { return order[getConsumer(user)] >= order[leader]; }) &&
        rewrite(input, "fuse-rows"))
      add(input);

    while (mayGrow) {
      Operation *next = nullptr;
      for (Operation *member : group)
        for (Operation *consumer : llvm::map_range(member->getUsers(), getConsumer))
          if (!isMember(consumer) && (!next || order[consumer] < order[next]))
            next = consumer;
      mayGrow = next && isFree(next) && fits(next);
      if (!mayGrow && llvm::isa_and_present<MapOp, ReduceOp>(next))
        note({leader, next}, "not fused into the rows: {0}",
             isFree(next)                      ? "it goes through other rows"
             : group.size() >= maxRowKernelOps ? "the kernel is full"
                                               : "it belongs to another kernel or block");
      mayGrow = mayGrow && rewrite(next, "fuse-rows");
      if (mayGrow)
        add(next);
    }

    for (Operation *member : Group(group))
      if (auto reduce = dyn_cast<ReduceOp>(member))
        for (Value operand : reduce.getInputs())
          if (auto map = operand.getDefiningOp<MapOp>(); map && isFree(map) && !map.getPinned() &&
                                                         getOnlyConsumer(map) == reduce &&
                                                         rewrite(map, "fuse-rows"))
            add(map);
    llvm::sort(group, [&](Operation *lhs, Operation *rhs) { return order[lhs] < order[rhs]; });
    if (product(frame.getShape()) != 0)
      takeCompanions(leader, group);
  }

  void takeCompanions(Operation *leader, ArrayRef<Operation *> group) {
    SmallVector<MapOp> maps = findCompanions(group, [&](MapOp map) {
      return !plan.leaders.contains(map) && !map.getPinned() && !isWindowMap(map) &&
             plan.mayShareKernel(map, leader);
    });
    if (!maps.empty() && rewrite(leader, "fuse-parts"))
      for (MapOp map : maps)
        plan.join(leader, map);
  }

  KernelPlan &plan;
  llvm::DenseMap<Operation *, size_t> order;
};

} // namespace

void fuseRows(KernelPlan &plan) { RowFuser(plan).run(); }

} // namespace tencast::passes
