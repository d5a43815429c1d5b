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
#include "codegen/Checkpoints.h"
#include "codegen/LongSums.h"
#include "codegen/Ordered.h"
#include "schedule/Loops.h"
#include "schedule/Tasks.h"

namespace tencast::codegen {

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

} // namespace

Expr emitScan(Emitter &e, const Kernel &kernel, graph::ScanOp op) {
  ArrayRef<Expr> shape = graph::getShape(op.getResult(0));
  auto axis = int64_t(op.getAxis());
  Formula formula(kernel);
  Tuples tuples(kernel, formula, op.getInputs(), getIndices(shape), op.getResults(),
                getIndices(shape));

  schedule::LoopNest nest{.extents = Exprs(shape), .cost = formula.getCost()};
  nest.reduced.resize(shape.size());
  nest.reduced[axis] = true;
  for (const Formula::Node &node : formula.getNodes())
    if (node.kind == Formula::Node::Load)
      nest.accesses.push_back(node.exprs[0]);
  schedule::LoopSchedule plan = schedule::chooseLoops(nest, kernel.target, kernel.likely);
  // Where the lines themselves are contiguous, scalars beat a gather and a scatter for each step.
  int64_t across = plan.vectorAxis;
  int64_t width = across == axis ? 1 : plan.width;

  Exprs lines(shape);
  lines[axis] = 1;
  Exprs vectors = lines;
  vectors[across] = ceilDiv(lines[across], width);
  int64_t work = kernel.likely(shape[axis]) * (nest.cost + std::ssize(nest.accesses));
  int64_t perTask = schedule::getItemsPerTask(kernel.likely(product(vectors)), work);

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
    constexpr int64_t length = LongSums::maxSteps;
    Expr steps = shape[axis] - 1;
    if (steps.getRange().max <= length) {
      scanRun(0, steps, initial, nullptr);
      return;
    }
    bool hasBase = op.isFloatSum();
    if (hasBase)
      initial.push_back(e.op<arith::NegFOp>(e.constant(e.getZeroAttr(initial[0].getType()))));
    e.loop(ceilDiv(steps, length), initial, [&](const Expr &run, Values carried) {
      e.when(run - 1, [&] { passCheckpoint(e, kernel.call); });
      Value base = hasBase ? carried.pop_back_val() : nullptr;
      carried = scanRun(run * length, minimum(length, steps - run * length), carried, base);
      if (hasBase) {
        carryIntoBase(e, base, carried[0]);
        carried.push_back(base);
      }
      return carried;
    });
  };
  return kernel.forEachInTask(e, vectors, perTask, [&](const Exprs &vector) {
    Point origin{vector};
    origin.indices[across] *= width;
    Expr count = minimum(width, lines[across] - origin.indices[across]);
    e.when(shape[axis] - 1, [&] { forEachVector(e, origin, across, count, width, scanLines); });
  });
}

} // namespace tencast::codegen
