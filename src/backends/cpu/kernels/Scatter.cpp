// The scatter emitter. Each task owns a range of rows, so the updates of one row stay in order.
//
//     result[rows] = base[rows]
//     for update in 0..M:
//       if indices[update] in rows:
//         result[indices[update]] = body(result[indices[update]], updates[update])
//
// Where the scatter filters its updates, the indices are tested a vector at a time.
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/Ordered.h"
#include "graph/Scatters.h"

namespace tencast::cpu {
namespace {

using Point = Formula::Point;

/// Every task tests every index. Charging this many instructions for a test, several times its
/// cost, keeps those tests a small part of the work.
constexpr int64_t indexTestWork = 16;

/// A wider vector of indices spreads a mispredicted branch over more of them, and grows the code.
constexpr int64_t maxIndexLanes = 16;
constexpr int64_t maxIndexRegisters = 4;

/// Lets the last long axis of a box run on through those before it, for as long as every address
/// and guard in the formula does.
Exprs joinLastAxes(Formula &formula, Exprs extents) {
  int64_t inner = std::ssize(extents) - 1;
  while (inner > 0 && extents[inner] == 1)
    --inner;
  for (int64_t outer = inner - 1; outer >= 0; --outer) {
    auto runsOn = [&](const Expr &expr) {
      std::optional<Expr> stride = expr.getStride(inner);
      return stride && expr.getStride(outer) == *stride * extents[inner];
    };
    auto runsOnInNode = [&](const Formula::Node &node) { return llvm::all_of(node.exprs, runsOn); };
    if (extents[outer] != 1 && !llvm::all_of(formula.getNodes(), runsOnInNode))
      break;
    extents[inner] *= std::exchange(extents[outer], 1);
  }
  return extents;
}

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

void scheduleScatter(const Kernel &, Operation *scatter, const Machine &machine,
                     const SizeEstimator &) {
  auto op = cast<graph::ScatterOp>(scatter);
  ArrayRef<Expr> updated = graph::getShape(op.getUpdates());
  int64_t indexLanes = getLanes(machine, op.getIndices());
  indexLanes = indexLanes > 1 ? std::min(indexLanes * maxIndexRegisters, maxIndexLanes) : 1;
  if (!op->hasAttr(graph::filtersAttribute) || updated[0].getRange().max < indexLanes)
    indexLanes = 1;
  setSchedule(
      op, ScatterSchedule{getLanes(machine, op.getResult()), indexLanes, minTaskWork, wantedTasks});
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
  // Each has a formula of its own, since their axes may be joined in different ways.
  Formula copyFormula(kernel);
  Formula updateFormula(kernel);
  Formula indexFormula(kernel);
  codegen::Tuples rows(kernel, copyFormula, op.getBase(), getIndices(shape), op.getResult(),
                       getIndices(shape));
  codegen::Tuples updates(kernel, updateFormula, op.getUpdates(), getIndices(updated),
                          op.getResult(), getIndices(shape));
  codegen::Tuples indices(kernel, indexFormula, op.getIndices(), getIndices(updated.front()), {},
                          {});

  bool isInPlace = op->hasAttr(graph::overwritesBaseAttribute);
  Expr vectors = floorDiv((isInPlace ? 0 : product(shape)) + product(updated),
                          fitLanes(plan.lanes, product(shape)));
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
  if (!isInPlace)
    e.when(isApart, [&] {
      forEachInBox(
          e, plan.lanes, origin, joinLastAxes(copyFormula, extents),
          [&](const Point &point) { rows.storeResults(e, rows.readInputs(e, point), point); });
    });

  Value count = e.materialize(std::exchange(extents[0], 1));
  extents = joinLastAxes(updateFormula, extents);
  auto apply = [&](const Expr &update, Value index) {
    origin[0] = e.define(index, shape[0]);
    forEachInBox(e, plan.lanes, origin, extents, [&](const Point &point) {
      Point source = point;
      source.indices[0] = update;
      Values old = updates.loadResults(e, point);
      updates.storeResults(e, combine(e, op, old, updates.readInputs(e, source)), point);
    });
  };
  Expr updateCount = shape[0] == 0 ? 0 : updated[0];
  forEachVector(e, {{0}}, 0, updateCount, plan.indexLanes, [&](const Point &point) {
    Values operands{indices.readInputs(e, point).front(), e.materialize(first), count};
    e.unify(operands);
    Value index = operands[0];
    Value isOwn = e.op<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                      e.op<arith::SubIOp>(index, operands[1]), operands[2]);
    if (plan.indexLanes == 1)
      return e.when(isOwn, [&] { apply(point.indices[0], index); });
    Buffer spilled = e.allocate(e.getI64Type(), plan.indexLanes);
    Lanes all = e.makeLanes(plan.indexLanes, plan.indexLanes);
    e.store(index, spilled, all.getIndex(), all);
    Expr start = point.indices[0] - point.lanes.getIndex();
    forEachTrueLane(e, isOwn, point.lanes, [&](const Expr &lane) {
      apply(e.define(start + lane, updateCount), e.load(spilled, lane));
    });
  });
  return tasks;
}

} // namespace tencast::cpu
