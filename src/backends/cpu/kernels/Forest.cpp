// The forest emitter. Each task owns a range of rows, and takes them in blocks, or one by one if
// there are few. Either way the leaves are combined in the order of the trees, so a row's bits
// depend on nothing but the row.
//
//     for block in this task's rows:
//       stage the block's keys                       ForestKeys.cpp
//       for run in the trees:
//         found[tree, row] = the leaf's number       ForestWalks.cpp
//         for row in block, for tree in run: result[row] += value(found[tree, row])
#include "backends/cpu/kernels/ForestWalks.h"
#include "backends/cpu/schedule/Loops.h"
#include "codegen/Checkpoints.h"

namespace tencast::cpu {
namespace {

/// A few million steps.
constexpr int32_t runsPerForestCheckpoint = 256;

class ForestEmitter {
public:
  ForestEmitter(Emitter &e, const Kernel &kernel, graph::ForestOp op)
      : e(e), kernel(kernel), op(op), plan(getSchedule<ForestSchedule>(op)), code(e, kernel, op),
        shape(code.shape), keys(e, kernel, op, code), result(kernel.buffers.at(op.getResult())),
        listsLeaves(op.getMode() == "leaves") {
    if (plan.usesRounds)
      walks.emplace(e, kernel, op, code, keys);
    if (plan.usesRounds && shape.rows.getRange().max > plan.maxTasks * plan.blockRows)
      checkpoints.emplace(e, kernel.call, runsPerForestCheckpoint);
  }

  Expr emit() { return listsLeaves ? emitTreeTasks() : emitRowTasks(); }

private:
  /// Of the trees.
  struct Run {
    Expr first;
    Expr count;
  };

  Expr locate(const Expr &row, const Expr &column) const {
    return getOffset({row, column}, result.strides);
  }

  Expr emitTreeTasks() {
    int64_t tasks = std::min(llvm::divideCeilSigned(shape.trees, plan.taskTrees), plan.maxTasks);
    Expr task = e.define(kernel.task, tasks);
    Expr first = floorDiv(task * shape.trees, tasks);
    Run own{first, e.define(floorDiv((task + 1) * shape.trees, tasks) - first, shape.trees + 1)};
    e.loop(shape.rows, [&](const Expr &row) { emitBlock({row, 1, 1}, own); });
    return tasks;
  }

  Expr emitRowTasks() {
    // 1 if the rows go in blocks, and otherwise 0.
    Expr inBlocks = plan.usesRounds && plan.blockRows > 1
                        ? minimum(floorDiv(shape.rows, plan.leastBlockRows), 1)
                        : 0;
    Expr unit = 1 + inBlocks * (plan.taskRows - 1);
    Expr units = ceilDiv(shape.rows, unit);
    // Rows whose leaves are known leave little to do.
    Expr unknown = shape.rows - (op.getLeaves() ? graph::getShape(op.getLeaves())[0] : 0);
    Expr worthwhile = floorDiv(unknown, llvm::divideCeilSigned(plan.taskWork, plan.rowWork));
    Expr tasks = maximum(minimum(minimum(worthwhile, plan.maxTasks), units), 1);

    Expr task = e.define(kernel.task, tasks);
    auto getStart = [&](const Expr &index) {
      return minimum(floorDiv(index * units, tasks) * unit, shape.rows);
    };
    Expr first = e.define(getStart(task), shape.rows + 1);
    Expr count = e.define(getStart(task + 1) - first, shape.rows + 1);
    Run all{0, shape.trees};
    e.when(inBlocks < 1, [&] {
      e.loop(count, [&](const Expr &index) {
        emitBlock({e.define(first + index, shape.rows), 1, 1}, all);
      });
    });
    e.when(inBlocks > 0, [&] {
      e.loop(ceilDiv(count, plan.blockRows), [&](const Expr &index) {
        Expr done = index * plan.blockRows;
        emitBlock({e.define(first + done, shape.rows),
                   e.define(minimum(count - done, plan.blockRows), plan.blockRows + 1),
                   plan.blockRows},
                  all);
      });
    });
    return tasks;
  }

  void emitBlock(const RowBlock &block, const Run &trees) {
    if (!listsLeaves)
      startTotals(block);
    if (!walks)
      return e.loop(trees.count,
                    [&](const Expr &tree) { walkAlone(block.first, trees.first + tree); });
    keys.stage(block);
    int64_t length = block.room == 1 ? plan.ofRow.walks : plan.ofBlock.walks / block.room;
    e.loop(ceilDiv(trees.count, length), [&](const Expr &index) {
      Run run{e.define(trees.first + index * length, shape.trees),
              e.define(minimum(trees.count - index * length, length), length + 1)};
      if (checkpoints)
        checkpoints->countTurn(e);
      walks->findLeaves(block, run.first, run.count);
      if (listsLeaves)
        e.loop(run.count, [&](const Expr &tree) {
          e.store(e.load(walks->found, tree), result, locate(block.first, run.first + tree));
        });
      else if (op.getValues() || shape.targets == 1)
        addToAllTargets(block, run);
      else
        addToOwnTargets(block, run);
    });
  }

  void forEachVectorOfTargets(llvm::function_ref<void(const Expr &, const Lanes &)> visit) {
    if (plan.lanes == 1 || shape.targets == 1)
      return e.loop(shape.targets, [&](const Expr &target) { visit(target, {}); });
    e.loopVectors(shape.targets, fitLanes(plan.lanes, shape.targets), {},
                  [&](const Expr &target, const Lanes &lanes, ValueRange) {
                    visit(target, lanes);
                    return Values();
                  });
  }

  void startTotals(const RowBlock &block) {
    e.loop(block.count, [&](const Expr &row) {
      forEachVectorOfTargets([&](const Expr &target, const Lanes &lanes) {
        e.store(code.getIdentity(), result, locate(block.first + row, target), lanes);
      });
    });
  }

  /// Adds one leaf to a row's totals in memory.
  void addLeaf(Value number, const Expr &row, const Expr &target) {
    Value total = e.load(result, locate(row, target));
    e.store(code.combine(total, code.readValue(number, target)), result, locate(row, target));
  }

  void walkAlone(const Expr &row, const Expr &tree) {
    codegen::ForestCode::Node leaf = code.findLeaf(
        tree, [&](Value tensor, const Expr &column) { return keys.compute(tensor, row, column); });
    if (listsLeaves)
      e.store(code.toWord(leaf.index), result, locate(row, tree));
    else if (op.getValues())
      e.loop(shape.targets, [&](const Expr &target) { addLeaf(leaf.number, row, target); });
    else
      addLeaf(leaf.number, row, code.readTarget(tree));
  }

  void addToOwnTargets(const RowBlock &block, const Run &run) {
    e.loop(run.count, [&](const Expr &tree) {
      Expr target = code.readTarget(run.first + tree);
      e.loop(block.count, [&](const Expr &row) {
        addLeaf(e.load(walks->found, tree * block.room + row), block.first + row, target);
      });
    });
  }

  /// The lanes hold the targets, or the rows if there is only one target.
  void addToAllTargets(const RowBlock &block, const Run &run) {
    auto addRun = [&](const Expr &row, const Expr &target, const Lanes &lanes) {
      Expr place = locate(block.first + row, target);
      Value earlier = e.load(result, place, lanes);
      auto addTree = [&](const Expr &tree, ValueRange total) {
        Value number = e.load(walks->found, tree * block.room + row, lanes);
        return Values{code.combine(total[0], code.readValue(number, target, lanes))};
      };
      e.store(e.loop(run.count, earlier, addTree)[0], result, place, lanes);
    };
    if (!op.getValues() && block.room > 1)
      e.loopVectors(block.count, plan.lanes, {},
                    [&](const Expr &row, const Lanes &lanes, ValueRange) {
                      addRun(row, 0, lanes);
                      return Values();
                    });
    else
      e.loop(block.count, [&](const Expr &row) {
        forEachVectorOfTargets(
            [&](const Expr &target, const Lanes &lanes) { addRun(row, target, lanes); });
      });
  }

  Emitter &e;
  const Kernel &kernel;
  graph::ForestOp op;
  ForestSchedule plan;
  codegen::ForestCode code;
  const graph::ForestShape &shape;
  ForestKeys keys;
  const Buffer &result;
  bool listsLeaves;
  std::optional<ForestWalks> walks;
  std::optional<codegen::Checkpoints> checkpoints;
};

} // namespace

Scratch getForestScratch(Operation *forest) {
  int64_t bytes = ForestKeys::getScratchBytes(cast<graph::ForestOp>(forest));
  return {bytes, bytes ? getSchedule<ForestSchedule>(forest).maxTasks : 0};
}

Expr emitForest(Emitter &e, const Kernel &kernel, Operation *forest) {
  return ForestEmitter(e, kernel, cast<graph::ForestOp>(forest)).emit();
}

} // namespace tencast::cpu
