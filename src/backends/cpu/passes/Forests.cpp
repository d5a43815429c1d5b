// Chooses how rows go through a forest, from the shapes of its trees.
#include "backends/cpu/passes/Forests.h"

#include "backends/cpu/schedule/Crowns.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Maps.h"

namespace tencast::cpu {
namespace {

// The constants were measured on Zen 5 with `make bench-trees`.

/// Fewer trees give one row too few walks to interleave, and are not worth much code.
constexpr int64_t leastStagedTrees = 4;
/// Staging a column costs about this share of what it saves on one step.
constexpr double stagingShare = 0.5;
/// One row's keys lie on the stack, and those of a tile must not take much more than L2.
constexpr int64_t maxStagedColumns = 4096;
/// A walk of one row needs one register, and one of a block two.
constexpr int64_t rowInterleaved = 8;
constexpr int64_t blockInterleaved = 4;
constexpr int64_t rowWalks = 512;
constexpr int64_t blockWalks = 1024;
constexpr int64_t maxTileVectors = 8;
/// A block with no staged keys only has to hide the latency of a step.
constexpr int64_t unstagedBlockRows = 64;
/// Each block brings all the nodes in, so where those exceed L2, a block is larger than a tile.
constexpr int64_t largeBlockRows = 512;
constexpr int64_t maxForestTasks = 32;
/// Up to this many rows have their trees shared among the threads, if one row takes this long.
constexpr int64_t sharedRows = 4;
constexpr double leastSharedCycles = 20'000;
/// What a step adds if its node is not in L2.
constexpr double missCycles = 3;
/// Work is counted in instructions.
constexpr double workPerCycle = 2;

/// A tensor's first rows, computed anew, so that the tensor itself need not be stored.
Value takeRows(graph::Builder &builder, Value tensor, const Expr &rows) {
  if (!tensor)
    return tensor;
  Value view = builder.view(tensor, {rows, graph::getShape(tensor)[1]}, std::identity());
  if (graph::ReadOp read = graph::getViewRead(view.getDefiningOp()); graph::canInline(read))
    graph::inlineRead(read);
  return view;
}

class ForestScheduler {
public:
  ForestScheduler(graph::ForestOp op, graph::ForestTables tables, const Machine &machine)
      : op(op), shape(op), tables(std::move(tables)), machine(machine),
        subtrees(measureSubtrees(this->tables, shape.nodes)),
        isLarge(shape.nodes * graph::NodeFormat::of(op).getBytes() > 2 * machine.l2Bytes) {
    for (int64_t tree : llvm::seq(shape.trees))
      steps += subtrees[this->tables.getTree(tree).root].meanDepth;
    rowCycles =
        steps * (stepCycles + (isLarge ? missCycles : 0)) + double(shape.trees) * walkCycles;
    plan.rowWork = int64_t(workPerCycle * rowCycles);
    plan.taskWork = minTaskWork;
    plan.maxTasks = maxForestTasks;
  }

  void run() {
    // Such a core would gain nothing from interleaving, and has no memory to spare.
    if (machine.isSmall() || op.getMode() == "leaves")
      return setSchedule(op, plan);
    plan.usesRounds = true;
    plan.prefetches = isLarge;
    plan.lanes = getLanes(machine, op.getKeys());
    plan.stagesKeys = shape.trees >= leastStagedTrees && shape.getColumns() <= maxStagedColumns &&
                      stagingShare * double(shape.getColumns()) <= steps;
    plan.ofRow = planRounds(std::min(rowWalks, shape.trees), rowInterleaved, getMeanDepth());
    ForestSchedule forRows = plan;
    planBlocks();
    setSchedule(op, plan);
    if (shape.rows.getRange().min < plan.leastBlockRows && rowCycles >= leastSharedCycles)
      rewrite(op, "share-trees", [&] { shareTrees(forRows); });
  }

private:
  double getMeanDepth() const { return steps / double(shape.trees); }

  /// Most walks end in the first round. A later one's bookkeeping costs about two steps.
  static ForestSchedule::Rounds planRounds(int64_t walks, int64_t interleaved, double meanDepth) {
    constexpr int64_t laterSteps = 3;
    constexpr double maxFirstSteps = 16;
    return {walks, std::min(interleaved, walks),
            int64_t(std::ceil(std::min(meanDepth, maxFirstSteps))), laterSteps};
  }

  void planBlocks() {
    int64_t mostRows = shape.rows.getRange().max;
    double depth = getMeanDepth();
    if (!plan.stagesKeys) {
      // Where the trees are few, blocks serve any number of rows, so the code is emitted once.
      plan.leastBlockRows = shape.trees < leastStagedTrees ? 1 : unstagedBlockRows;
      plan.blockRows = mostRows > 1 && mostRows >= plan.leastBlockRows ? unstagedBlockRows : 1;
      plan.taskRows = plan.blockRows;
    } else {
      int64_t rowBytes =
          shape.getColumns() * machine.vectorBytes / plan.lanes * (shape.categories ? 2 : 1);
      bool fitsL1 = maxTileVectors * plan.lanes * rowBytes <= machine.l1Bytes;
      plan.tileVectors = fitsL1 ? maxTileVectors : maxTileVectors / 2;
      int64_t tileRows = plan.lanes * plan.tileVectors;
      // A tile takes about as long as a quarter of its rows would one by one.
      plan.leastBlockRows = std::max<int64_t>(tileRows / 4, plannedThreads);
      if (mostRows < plan.leastBlockRows)
        return;
      plan.blockRows = tileRows;
      while (plan.blockRows < std::min(mostRows, isLarge ? largeBlockRows : unstagedBlockRows) &&
             2 * plan.blockRows * rowBytes <= machine.l2Bytes / 2)
        plan.blockRows *= 2;
      plan.taskRows = isLarge ? std::min(plannedThreads, tileRows) : tileRows;
      if (graph::getElementType(op.getKeys()).isInteger(32))
        rewrite(op, "add-crowns", [&] { depth = addCrowns(); });
    }
    int64_t trees = std::clamp<int64_t>(blockWalks / plan.blockRows, 1, shape.trees);
    plan.ofBlock = planRounds(trees * plan.blockRows, blockInterleaved, depth);
  }

  /// Returns the mean depth of what is left to walk.
  double addCrowns() {
    Crowns crowns = chooseCrowns(tables, shape, subtrees, machine);
    if (crowns.table.empty()) {
      note({op}, "no crowns: walking the trees is about as fast");
      return crowns.meanDepth;
    }
    note({op}, "crowns hold {0} of {1} trees whole, and leave {2:f1} steps of each other one",
         crowns.wholeTrees, shape.trees, crowns.meanDepth);
    auto words = std::make_shared<std::vector<int32_t>>(std::move(crowns.table));
    graph::Blob bytes{{words, reinterpret_cast<const char *>(words->data())},
                      int64_t(words->size() * sizeof(int32_t))};
    graph::Builder builder(op);
    auto type = graph::TensorType::get({Expr(std::ssize(*words))}, builder.getI32Type());
    op.getCrownsMutable().assign(builder.constant(type, bytes, "crowns"));
    return crowns.meanDepth;
  }

  /// The totals are still taken in the trees' order, by the op itself.
  void shareTrees(ForestSchedule shared) {
    graph::Builder builder(op);
    Expr rows = minimum(shape.rows, sharedRows);
    Value keys = takeRows(builder, op.getKeys(), rows);
    Value categories = takeRows(builder, op.getCategories(), rows);
    auto leaves = graph::ForestOp::create(
        builder, graph::TensorType::get({rows, shape.trees}, builder.getI32Type()), "leaves", keys,
        categories, op.getNodes(), op.getTrees(), /*values=*/nullptr, /*leaves=*/nullptr,
        /*crowns=*/nullptr);
    int64_t tasks = std::clamp(plan.rowWork / minTaskWork, int64_t(1), plannedThreads);
    shared.taskTrees =
        llvm::divideCeilSigned(shape.trees, int64_t(std::bit_floor(uint64_t(tasks))));
    shared.stagesKeys &= stagingShare * double(shape.getColumns() * tasks) <= steps;
    setSchedule(leaves, shared);
    op.getLeavesMutable().assign(leaves);
  }

  graph::ForestOp op;
  graph::ForestShape shape;
  graph::ForestTables tables;
  const Machine &machine;
  std::vector<Subtree> subtrees;
  bool isLarge;
  double steps = 0; ///< Of one row.
  double rowCycles = 0;
  ForestSchedule plan;
};

} // namespace

Error scheduleForest(graph::ForestOp op, const Machine &machine) {
  TENCAST_TRY(graph::ForestTables tables, graph::ForestTables::read(op));
  ForestScheduler(op, std::move(tables), machine).run();
  return Error::success();
}

} // namespace tencast::cpu
