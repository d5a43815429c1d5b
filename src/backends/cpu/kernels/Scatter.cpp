// The scatter emitter. Each task owns a range of rows, so the updates of one row stay in order.
//
//     result[rows] = base[rows]
//     for update in 0..M:
//       if indices[update] in rows:
//         result[indices[update]] = body(result[indices[update]], updates[update])
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/Ordered.h"

namespace tencast::cpu {
namespace {

using Point = Formula::Point;

/// Every task tests every index. Charging this many instructions for a test, several times its
/// cost, keeps those tests a small part of the work.
constexpr int64_t indexTestWork = 16;

/// Visits the box of `extents` that starts at `origin`, in vectors along its last long axis.
void forEachInBox(Emitter &e, int64_t lanes, const Exprs &origin, Exprs extents,
                  llvm::function_ref<void(const Point &)> visit) {
  int64_t axis = std::ssize(extents) - 1;
  while (axis > 0 && extents[axis] == 1)
    --axis;
  Expr count = std::exchange(extents[axis], 1);
  e.loops(extents, {}, [&](const Exprs &position, ValueRange) {
    Point start{origin};
    for (auto [index, offset] : llvm::zip_equal(start.indices, position))
      index += offset;
    forEachVector(e, start, axis, count, fitLanes(lanes, count), visit);
    return Values();
  });
}

} // namespace

void scheduleScatter(const Kernel &kernel, Operation *op, const Machine &machine,
                     const SizeEstimator &likely) {
  setSchedule(op, ScatterSchedule{getLanes(machine, op->getResults()), minTaskWork, wantedTasks});
}

bool scatterMayOverwrite(const Kernel &, Operation *op, Value argument, Value result) {
  return result == op->getResult(0) && argument == cast<graph::ScatterOp>(op).getBase() &&
         argument.hasOneUse();
}

Expr emitScatter(Emitter &e, const Kernel &kernel, Operation *scatter) {
  auto op = cast<graph::ScatterOp>(scatter);
  auto plan = getSchedule<ScatterSchedule>(op);
  ArrayRef<Expr> shape = op.getType().getShape();
  ArrayRef<Expr> updated = graph::getShape(op.getUpdates());
  Formula formula(kernel);
  codegen::Tuples rows(kernel, formula, op.getBase(), getIndices(shape), op.getResult(),
                       getIndices(shape));
  codegen::Tuples updates(kernel, formula, op.getUpdates(), getIndices(updated), {}, {});
  codegen::Tuples indices(kernel, formula, op.getIndices(), getIndices(updated.front()), {}, {});

  Expr vectors = floorDiv(product(shape) + product(updated), fitLanes(plan.lanes, product(shape)));
  Expr worthwhile = floorDiv(vectors, updated[0] * indexTestWork + plan.taskWork);
  Expr tasks = maximum(minimum(minimum(worthwhile, plan.maxTasks), shape[0]), 1);
  Expr task = e.define(kernel.task, tasks);
  Expr first = e.define(floorDiv(task * shape[0], tasks), shape[0] + 1);
  Expr end = e.define(floorDiv((task + 1) * shape[0], tasks), shape[0] + 1);

  Exprs origin(shape.size(), 0);
  Exprs extents(shape);
  origin[0] = first;
  extents[0] = e.define(end - first, shape[0] + 1);
  // A result that lies in the base's memory has its rows already.
  Value isApart = e.getTrue();
  if (auto base = kernel.buffers.find(op.getBase()); base != kernel.buffers.end())
    isApart = e.op<mlir::LLVM::ICmpOp>(mlir::LLVM::ICmpPredicate::ne, base->second.pointer,
                                       kernel.buffers.at(op.getResult()).pointer);
  e.when(isApart, [&] {
    forEachInBox(e, plan.lanes, origin, extents, [&](const Point &point) {
      rows.storeResults(e, rows.readInputs(e, point), point);
    });
  });

  Value count = e.materialize(std::exchange(extents[0], 1));
  e.loop(shape[0] == 0 ? 0 : updated[0], [&](const Expr &update) {
    Value index = indices.readInputs(e, {{update}}).front();
    Value distance = e.op<arith::SubIOp>(index, e.materialize(first));
    e.when(e.op<arith::CmpIOp>(arith::CmpIPredicate::ult, distance, count), [&] {
      origin[0] = e.define(index, shape[0]);
      forEachInBox(e, plan.lanes, origin, extents, [&](const Point &point) {
        Point source = point;
        source.indices[0] = update;
        Values old = rows.loadResults(e, point);
        rows.storeResults(e, combine(e, op, old, updates.readInputs(e, source)), point);
      });
    });
  });
  return tasks;
}

} // namespace tencast::cpu
