// The scan emitter. Lines along the axis are independent, so they are the lanes and the tasks; each
// is combined strictly in order.
//
//     for lines in this task's vectors of lines:
//       total = results[lines, 0] = inputs[lines, 0]
//       for i in 1..length:
//         total = results[lines, i] = body(total, inputs[lines, i])
//
// A long line goes in runs. A sum of float32 then has a base for all the earlier runs, so that
// small terms are not added to a large total.
#include "backends/cpu/kernels/Emitters.h"
#include "backends/cpu/schedule/Loops.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/Checkpoints.h"
#include "codegen/LongSums.h"
#include "codegen/Ordered.h"

namespace tencast::cpu {

using Point = Formula::Point;

namespace {

/// Moves a run's total into the base. What rounding leaves out of that starts the next run.
void carryIntoBase(Emitter &e, Value &base, Value &total) {
  Value next = e.op<arith::AddFOp>(base, total);
  Value rest = e.op<arith::SubFOp>(total, e.op<arith::SubFOp>(next, base));
  Value zero = e.constant(e.getZeroAttr(rest.getType()));
  // The rest is no number if the total has overflowed. A negative zero changes no sum.
  Value counts = e.op<arith::AndIOp>(
      e.op<arith::CmpFOp>(arith::CmpFPredicate::ONE, rest, zero),
      e.op<arith::CmpFOp>(arith::CmpFPredicate::OEQ, e.op<arith::SubFOp>(rest, rest), zero));
  total = e.select(counts, rest, e.op<arith::NegFOp>(zero));
  base = next;
}

codegen::Tuples addTuples(const Kernel &kernel, Formula &formula, graph::ScanOp op) {
  Exprs position = getIndices(graph::getShape(op.getResult(0)));
  return {kernel, formula, op.getInputs(), position, op.getResults(), position};
}

/// The box that has a point for each line.
Exprs getLines(graph::ScanOp op) {
  Exprs lines(graph::getShape(op.getResult(0)));
  lines[op.getAxis()] = 1;
  return lines;
}

Exprs getVectorsOfLines(graph::ScanOp op, const ScanSchedule &plan) {
  Exprs vectors = getLines(op);
  vectors[plan.vectorAxis] = ceilDiv(vectors[plan.vectorAxis], plan.width);
  return vectors;
}

} // namespace

void scheduleScan(const Kernel &kernel, Operation *scan, const Machine &machine,
                  const SizeEstimator &likely) {
  auto op = cast<graph::ScanOp>(scan);
  ArrayRef<Expr> shape = graph::getShape(op.getResult(0));
  auto axis = int64_t(op.getAxis());
  Formula formula(kernel);
  addTuples(kernel, formula, op);

  LoopNest nest{.extents = Exprs(shape), .cost = formula.getCost()};
  nest.reduced.resize(shape.size());
  nest.reduced[axis] = true;
  for (const Formula::Node &node : formula.getNodes())
    if (node.kind == Formula::Node::Load)
      nest.accesses.push_back(node.exprs[0]);
  LoopSchedule loops = chooseLoops(nest, machine, likely);
  // Where the lines themselves are contiguous, scalars beat a gather and a scatter for each step.
  ScanSchedule plan{loops.vectorAxis, loops.vectorAxis == axis ? 1 : loops.width};
  int64_t work = likely(shape[axis]) * (nest.cost + std::ssize(nest.accesses));
  plan.taskVectors = getItemsPerTask(likely(product(getVectorsOfLines(op, plan))), work);
  setSchedule(op, plan);
}

Expr emitScan(Emitter &e, const Kernel &kernel, Operation *scan) {
  auto op = cast<graph::ScanOp>(scan);
  auto plan = getSchedule<ScanSchedule>(op);
  ArrayRef<Expr> shape = graph::getShape(op.getResult(0));
  auto axis = int64_t(op.getAxis());
  plan.vectorAxis = std::min(plan.vectorAxis, std::ssize(shape) - 1);
  Formula formula(kernel);
  codegen::Tuples tuples = addTuples(kernel, formula, op);

  auto scanLines = [&](const Point &first) {
    Values initial = tuples.readInputs(e, first);
    tuples.storeResults(e, initial, first);
    auto scanRun = [&](const Expr &start, const Expr &count, ValueRange from, Value base) {
      return e.loop(count, from, [&](const Expr &step, ValueRange totals) {
        Point point = first;
        point.indices[axis] = start + step + 1;
        Values next = combine(e, op, totals, tuples.readInputs(e, point));
        tuples.storeResults(e, base ? Values{e.op<arith::AddFOp>(base, next[0])} : next, point);
        return next;
      });
    };
    constexpr int64_t length = codegen::LongSums::maxSteps;
    Expr steps = shape[axis] - 1;
    if (steps.getRange().max <= length) {
      scanRun(0, steps, initial, nullptr);
      return;
    }
    bool hasBase = op.isFloatSum();
    if (hasBase)
      initial.push_back(e.op<arith::NegFOp>(e.constant(e.getZeroAttr(initial[0].getType()))));
    e.loop(ceilDiv(steps, length), initial, [&](const Expr &run, Values carried) {
      e.when(run > 0, [&] { passCheckpoint(e, kernel.call); });
      Value base = hasBase ? carried.pop_back_val() : nullptr;
      carried = scanRun(run * length, minimum(length, steps - run * length), carried, base);
      if (hasBase) {
        carryIntoBase(e, base, carried[0]);
        carried.push_back(base);
      }
      return carried;
    });
  };
  int64_t across = plan.vectorAxis;
  auto scanVector = [&](const Exprs &vector) {
    Point origin{vector};
    origin.indices[across] *= plan.width;
    Expr count = minimum(plan.width, getLines(op)[across] - origin.indices[across]);
    e.when(shape[axis] > 0,
           [&] { forEachVector(e, origin, across, count, plan.width, scanLines); });
  };
  return kernel.forEachInTask(e, getVectorsOfLines(op, plan), plan.taskVectors, scanVector);
}

} // namespace tencast::cpu
