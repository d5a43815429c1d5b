// The forest emitter. A team takes one row. Its members walk a tree each, and then a target each.
//
//     for run in the trees, as many at a time as the team has members:
//       shared[member] = the number of the leaf that the row reaches in tree run + member
//       for target in member, in steps of the members:
//         for tree in run: result[row, target] += value(shared[tree], target)
#include "codegen/Forest.h"

#include "backends/cuda/kernels/Emitters.h"
#include "backends/cuda/kernels/Team.h"
#include "backends/cuda/kernels/Tuples.h"
#include "backends/cuda/schedule/Ordered.h"

namespace tencast::cuda {
namespace {

/// A row of 500 trees then takes two runs, and a multiprocessor still holds eight rows.
constexpr int64_t forestThreads = 256;

class ForestEmitter {
public:
  ForestEmitter(ThreadEmitter &e, const Kernel &kernel, graph::ForestOp op)
      : e(e), kernel(kernel), op(op), code(e, kernel, op), shape(code.shape),
        teams(getSchedule<ForestSchedule>(op).teams), team(e, kernel, teams, shape.rows),
        result(kernel.buffers.at(op.getResult())) {}

  Grid emit() {
    Buffer numbers = e.allocateShared(graph::getElementType(op.getKeys()), teams.threads);
    Expr own = mod(team.job, teams.getCount()) * teams.size;
    e.loop(ceilDiv(shape.trees, teams.size), [&](const Expr &run) {
      Expr tree = team.getStep(run);
      e.when({{shape.rows - 1 - team.job, shape.trees - 1 - tree}}, [&] {
        codegen::ForestCode::Node leaf = findLeaf(tree);
        if (op.getMode() == "leaves")
          e.write(code.toWord(leaf.index), result, locate(tree));
        else
          e.write(leaf.number, numbers, own + team.getStep(0));
      });
      if (op.getMode() == "leaves")
        return;
      e.syncBlock();
      e.loop(ceilDiv(shape.targets, teams.size), [&](const Expr &round) {
        Expr target = team.getStep(round);
        e.when({{shape.rows - 1 - team.job, shape.targets - 1 - target}},
               [&] { addRun(run * teams.size, target, numbers, own); });
      });
      e.syncBlock();
    });
    return team.getGrid();
  }

private:
  Expr locate(const Expr &column) const { return getOffset({team.job, column}, result.strides); }

  codegen::ForestCode::Node findLeaf(const Expr &tree) {
    Expr row = e.define(team.job, shape.rows);
    return code.findLeaf(tree, [&](Value tensor, const Expr &column) {
      return Tuples::reading(e, kernel, tensor).readOne({{row, column}})[0];
    });
  }

  void addRun(const Expr &firstTree, const Expr &target, const Buffer &numbers, const Expr &own) {
    Value earlier = e.when(firstTree > 0, code.getIdentity(),
                           [&] { return Values{e.read(result, locate(target))}; })[0];
    auto add = [&](const Expr &index, ValueRange total) {
      Value next = code.combine(total[0], code.readValue(e.read(numbers, own + index), target));
      if (op.getValues())
        return Values{next};
      Expr its = code.readTarget(firstTree + index);
      return Values{e.select(e.holds({{its - target, target - its}}), next, total[0])};
    };
    e.write(e.loop(minimum(teams.size, shape.trees - firstTree), earlier, add)[0], result,
            locate(target));
  }

  ThreadEmitter &e;
  const Kernel &kernel;
  graph::ForestOp op;
  codegen::ForestCode code;
  const graph::ForestShape &shape;
  Teams teams;
  Team team;
  const Buffer &result;
};

} // namespace

void scheduleForest(const Kernel &, Operation *forest, const Gpu &, const SizeEstimator &) {
  graph::ForestShape shape(cast<graph::ForestOp>(forest));
  int64_t members = fitPowerOfTwo(std::max(shape.trees, shape.targets), forestThreads);
  setSchedule(forest, ForestSchedule{{.threads = forestThreads, .size = members}});
}

Grid emitForest(ThreadEmitter &e, const Kernel &kernel, Operation *forest) {
  return ForestEmitter(e, kernel, cast<graph::ForestOp>(forest)).emit();
}

} // namespace tencast::cuda
