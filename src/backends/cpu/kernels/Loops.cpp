// The loop emitter: elementwise work, and chains of reductions over the same rows. A line runs
// along the vector axis, and a block is a few neighbouring lines. If that axis is kept, each lane
// is a row:
//
//     for block in this task's blocks:
//       transpose the loads that are contiguous across its lines
//       for line in block:
//         for whole vector in the line's interior: the rows' stages
//       for masked vector in the edges:
//         all that the lines share: masks, tables of indices, weights
//         for line in block: the rows' stages
//
// If it is reduced, each line is a row, and `LoopRows.cpp` has its loops. A map alone has no
// reduced axes.
#include "backends/cpu/kernels/LoopLoads.h"
#include "backends/cpu/kernels/LoopRows.h"
#include "backends/cpu/schedule/Interior.h"
#include "graph/Action.h"

#include <bit>

namespace tencast::cpu {
namespace {

using Id = Formula::Id;
using Point = Formula::Point;

/// The least that any vector unit loads at once.
constexpr int64_t minTailLanes = 4;

/// Drops what the nest does not allow of a schedule that was written by hand, or for other strides.
LoopSchedule fitSchedule(const Kernel &kernel, const LoopNest &nest) {
  auto plan = getSchedule<LoopSchedule>(kernel.op);
  int64_t lastAxis = nest.getRank() - 1;
  if (kernel.isInlined && plan.inlinesAsScalars) {
    int64_t points = product(nest.extents).getConstantTerm();
    return {.vectorAxis = lastAxis, .splitPoints = points + 1};
  }
  plan.vectorAxis = std::min(plan.vectorAxis, lastAxis);
  plan.packedAxis = std::min(plan.packedAxis, lastAxis);
  int64_t packed = nest.extents[plan.packedAxis].asConstant().value_or(0);
  if (plan.packedRows &&
      (plan.packedAxis == plan.vectorAxis || packed == 0 || plan.packedRows > plan.width / packed ||
       nest.getVectorAxes(plan).anyCommon(nest.reduced)))
    plan.packedRows = plan.pieceLength = plan.squareSide = 0;
  plan.edgeWidth = plan.packedRows ? plan.width : std::min(plan.edgeWidth, plan.width);
  if (nest.reduced.any() || plan.packedRows) {
    plan.squareSide = 0;
    plan.expectsUnitLines = false;
  }
  if (nest.reduced[plan.vectorAxis])
    plan.pieceLength = 0;
  if (!nest.hasBlocks(plan) || !nest.reduced[plan.vectorAxis] || plan.edgeWidth == 1)
    plan.shortRowPoints = 0;
  if (plan.shortRowPoints)
    plan.blockLines = std::min(plan.blockLines, plan.edgeWidth);
  return plan;
}

/// Gives each of `tasks` its share of a box's points. It divides only to find the first.
void forEachInShare(Emitter &e, const Kernel &kernel, ArrayRef<Expr> box, const Expr &tasks,
                    llvm::function_ref<void(const Exprs &)> visit) {
  if (tasks == 1) {
    e.loops(box, {}, [&](const Exprs &position, ValueRange) {
      visit(position);
      return Values();
    });
    return;
  }
  constexpr int64_t anySize = Expr::unboundedDim * Expr::unboundedDim;
  auto hide = [&](const Expr &size) { return e.define(size, anySize); };
  Expr task = e.define(kernel.task, anySize);
  Expr points = hide(product(box));
  Expr share = hide(floorDiv(points, hide(tasks)));
  Expr longer = hide(points - share * tasks);
  Expr first = hide(task * share + minimum(task, longer));
  Expr count = hide(share + minimum(maximum(longer - task, 0), 1));

  Values start;
  for (const Expr &index : delinearize(first, box))
    start.push_back(e.materialize(index));
  e.loop(count, start, [&](const Expr &, Values indices) {
    Exprs position;
    for (auto [index, extent] : llvm::zip_equal(indices, box))
      position.push_back(e.define(index, extent));
    visit(position);
    Value carries = e.getTrue();
    for (auto [index, extent] : llvm::reverse(llvm::zip_equal(indices, box))) {
      if (extent == 1)
        continue;
      index = e.op<arith::AddIOp>(index, e.op<arith::ExtUIOp>(e.getI64Type(), carries));
      carries = e.op<arith::CmpIOp>(arith::CmpIPredicate::eq, index, e.materialize(extent));
      index = e.select(carries, e.materialize(0), index);
    }
    return indices;
  });
}

class LoopEmitter {
public:
  LoopEmitter(Emitter &e, const Kernel &kernel)
      : e(e), kernel(kernel), stages(kernel), nest(stages.nest), plan(fitSchedule(kernel, nest)),
        longSums(e, kernel), transposed(e, stages, plan), length(nest.extents[plan.vectorAxis]),
        packed(plan.packedRows ? nest.extents[plan.packedAxis].getConstantTerm() : 1),
        step(plan.packedRows ? plan.packedRows : plan.width),
        pieces(plan.pieceLength ? ceilDiv(length, plan.pieceLength) : 1) {
    stages.clipWindows(nest.getVectorAxes(plan) & ~nest.reduced);
  }

  Expr emit() {
    Exprs box = nest.extents;
    for (int64_t axis : (nest.reduced | nest.getVectorAxes(plan)).set_bits())
      box[axis] = 1;
    box.push_back(pieces);
    Expr tasks = countTasks(product(box));
    if (tasks == 0)
      return 0;

    Expr blockLines = getBlockLines();
    Expr allLines = nest.hasBlocks(plan) ? nest.extents[plan.blockAxis] : 1;
    if (nest.hasBlocks(plan))
      box[plan.blockAxis] = e.define(ceilDiv(allLines, blockLines), allLines + 1);
    if (tasks.isConstant() && product(box).isConstant())
      tasks = minimum(tasks, product(box));
    forEachInShare(e, kernel, box, tasks, [&](Exprs corner) {
      Expr piece = corner.pop_back_val();
      Expr lines = 1;
      if (nest.hasBlocks(plan)) {
        Expr first = corner[plan.blockAxis] *= blockLines;
        lines = divideExactly(allLines, blockLines)
                    ? blockLines
                    : defineCount(e, minimum(blockLines, allLines - first), plan.blockLines);
      }
      if (nest.reduced[plan.vectorAxis])
        emitRows({corner}, lines);
      else if (plan.expectsUnitLines)
        emitLinesOrScalars({corner}, lines, piece);
      else
        emitLines({corner}, lines, piece);
    });
    return tasks;
  }

private:
  /// The caller computes this too, so it divides only by constants.
  Expr countTasks(const Expr &lines) const {
    Expr points = maximum(nest.getRowPoints(), 1);
    for (int64_t axis : (~nest.reduced).set_bits())
      points *= nest.extents[axis];
    Expr even = ceilDiv(ceilDiv(points, plan.taskPoints), plan.taskMultiple) * plan.taskMultiple;
    Expr most = floorDiv(points, plan.splitPoints) * plan.taskMultiple;
    return minimum(minimum(even, maximum(most, 1)), lines);
  }

  /// Long lines come in smaller blocks, so that a few of them still make many tasks.
  Expr getBlockLines() {
    if (!nest.hasBlocks(plan) || plan.squareSide || plan.leastLines >= plan.blockLines)
      return plan.blockLines;
    Expr points = nest.getRowPoints();
    if (!nest.reduced[plan.vectorAxis])
      points *= (plan.pieceLength ? minimum(length, plan.pieceLength) : length) * packed;
    int64_t room = std::max(plan.blockPoints, plan.shortRowPoints * plan.blockLines);
    Expr lines =
        minimum(maximum(floorDiv(room, maximum(points, 1)), plan.leastLines), plan.blockLines);
    return defineCount(e, lines, plan.blockLines);
  }

  void forEachLine(const Point &first, const Expr &lines, llvm::function_ref<void(Point &)> visit) {
    e.loop(lines, [&](const Expr &index) {
      Point line = first;
      if (nest.hasBlocks(plan))
        line.indices[plan.blockAxis] += index;
      visit(line);
    });
  }

  void emitRows(const Point &corner, const Expr &lines) {
    Expr limit = plan.shortRowPoints ? plan.shortRowPoints : -1;
    e.when(nest.getRowPoints() <= limit, [&] {
      RowEmitter(e, stages, stages.formula, plan, longSums).emitShortRows(corner, lines);
    });
    e.when(nest.getRowPoints() > limit, [&] {
      RowEmitter rows(e, stages, stages.formula, plan, longSums);
      forEachLine(corner, lines, [&](Point &row) {
        rows.hoist(row, nest.reduced);
        rows.emitRow(row);
      });
    });
  }

  /// The vector of `count` positions along the line, from `first` on.
  Point getVector(Point line, const Expr &first, const Expr &count, int64_t width) {
    line.lanes = e.makeLanes(width, count * packed);
    line.lanes.avoidsMaskedStores = plan.avoidsMaskedStores;
    line.indices[plan.vectorAxis] = first + floorDiv(line.lanes.getIndex(), packed);
    if (plan.packedRows)
      line.indices[plan.packedAxis] = mod(line.lanes.getIndex(), packed);
    return line;
  }

  /// Leaves in `formula` what holds in the interior that it returns.
  Interior peelBorders(Formula &formula) const {
    Interior interior(nest.extents, plan.vectorAxis);
    for (Formula::Node &node : formula.getNodes()) {
      if (node.kind == Formula::Node::Within) {
        node.exprs = interior.simplifyGuards(node.exprs);
      } else if (node.kind == Formula::Node::Load) {
        Expr offset = interior.simplify(node.exprs[0]);
        node.exprs = interior.simplifyGuards(ArrayRef(node.exprs).drop_front());
        node.exprs.insert(node.exprs.begin(), offset);
      }
    }
    return interior;
  }

  void emitLinesOrScalars(const Point &corner, const Expr &lines, const Expr &piece) {
    e.when(length > 1, [&] { emitLines(corner, lines, piece); });
    e.when(length <= 1, [&] {
      // Knowing the length spares each load a multiplication.
      Formula formula = stages.formula;
      if (const Atom *dim = length.asAtom(); dim && dim->kind == Atom::Symbol)
        for (Formula::Node &node : formula.getNodes())
          for (Expr &expr : node.exprs)
            expr = expr.bind({{dim->name, 1}});
      RowEmitter rows(e, stages, formula, plan, longSums);
      forEachLine(corner, lines * minimum(length, 1),
                  [&](Point &line) { rows.emitRow(getVector(line, 0, 1, 1)); });
    });
  }

  void emitLines(Point corner, const Expr &lines, const Expr &piece) {
    Expr start = corner.indices[plan.vectorAxis] = piece * plan.pieceLength;
    if (plan.squareSide)
      transposed.fill(corner.indices, lines,
                      defineCount(e, minimum(plan.pieceLength, length - start), plan.pieceLength));
    auto loadTransposed = [&](Id node, ArrayRef<Expr> exprs, const Point &point) {
      return transposed.load(node, exprs.drop_front(), point);
    };
    corner.load = loadTransposed;

    Formula formula = stages.formula;
    Interior interior =
        plan.peelsBorders ? peelBorders(formula) : Interior(nest.extents, plan.vectorAxis);
    // These count whole vectors, from the piece's start.
    auto countUpTo = [&](const Expr &vectors) {
      Expr count = maximum(vectors - piece * (plan.pieceLength / step), 0);
      return pieces == 1 ? count : minimum(count, plan.pieceLength / step);
    };
    Expr end = plan.goesByColumns ? 0 : countUpTo(floorDiv(interior.end, step));
    end = e.define(end, floorDiv(length, step) + 1);
    Expr begin = interior.begin == 0 ? 0 : minimum(countUpTo(ceilDiv(interior.begin, step)), end);
    begin = e.define(begin, floorDiv(length, step) + 1);
    // A fixed tail has a constant mask, and is best done on the way.
    std::optional<int64_t> tail = plan.goesByColumns || !interior.isWholeAxis()
                                      ? std::nullopt
                                      : mod(length, step).asConstant();

    RowEmitter rows(e, stages, formula, plan, longSums);
    forEachLine(corner, plan.goesByColumns ? 0 : lines, [&](Point &line) {
      rows.hoist(line, nest.getVectorAxes(plan));
      e.loop(end - begin, [&](const Expr &index) {
        rows.emitRow(getVector(line, start + (begin + index) * step, step, plan.width));
      });
      if (tail.value_or(0) != 0)
        e.when(piece >= pieces - 1, [&] { emitTail(rows, line, *tail); });
    });
    if (tail)
      return;
    // Narrow vectors seldom cross a cache line, and overlap their neighbours less.
    int64_t narrow = plan.narrowSide < plan.edgeWidth ? plan.narrowSide : 0;
    if (narrow)
      e.when(length <= narrow, [&] { emitEdges(corner, lines, piece, begin, end, narrow); });
    e.when(narrow ? length > narrow : Condition(),
           [&] { emitEdges(corner, lines, piece, begin, end, plan.edgeWidth); });
  }

  /// A map covers 24 elements with 16 and 8, which need no mask.
  void emitTail(RowEmitter &rows, const Point &line, int64_t count) {
    Expr first = floorDiv(length, step) * step;
    if (nest.reduced.none() && packed == 1 && std::popcount(uint64_t(count)) == 2 &&
        count % minTailLanes == 0) {
      auto most = int64_t(std::bit_floor(uint64_t(count)));
      rows.emitRow(getVector(line, first, most, most));
      first += most;
      count -= most;
    }
    rows.emitRow(getVector(line, first, count, int64_t(std::bit_ceil(uint64_t(count * packed)))));
  }

  /// Covers a piece but for its whole vectors from `begin` to `end`.
  void emitEdges(Point corner, const Expr &lines, const Expr &piece, const Expr &begin,
                 const Expr &end, int64_t width) {
    int64_t edgeStep = plan.packedRows ? step : width;
    int64_t ratio = step / edgeStep;
    Expr start = piece * (plan.pieceLength / edgeStep);
    Expr vectors = ceilDiv(length, edgeStep) - start;
    if (pieces != 1)
      vectors = minimum(vectors, plan.pieceLength / edgeStep);
    Expr skipped = (end - begin) * ratio;

    auto loadEdge = [&](Id node, ArrayRef<Expr> exprs, const Point &point) -> Value {
      if (Value value = transposed.load(node, exprs.drop_front(), point))
        return value;
      const LoopAccess &access = *std::ranges::find(nest.accesses, node, &LoopAccess::node);
      if (plan.permute.empty() || !nest.mayPermute(access, plan))
        return nullptr;
      return loadByPermuting(e, *getPermute(plan.permute), *stages.formula[node].buffer,
                             access.span, exprs[0], point.lanes, exprs.drop_front());
    };
    corner.load = loadEdge;
    AxisSet moving(nest.getRank());
    if (nest.hasBlocks(plan))
      moving.set(plan.blockAxis);

    RowEmitter rows(e, stages, stages.formula, plan, longSums);
    auto emitEdge = [&](const Expr &index) {
      Expr isBehind = begin == 0 ? 1 : minimum(maximum(index - begin * ratio + 1, 0), 1);
      Expr first =
          e.define(start + index + skipped * isBehind, ceilDiv(length, edgeStep)) * edgeStep;
      Expr count = divideExactly(length, edgeStep)
                       ? edgeStep
                       : defineCount(e, minimum(edgeStep, length - first), edgeStep);
      Point column = getVector(corner, first, count, width);
      rows.hoist(column, moving);
      forEachLine(column, lines, [&](Point &line) {
        rows.prefetchAhead(line);
        rows.emitRow(line);
      });
    };
    Expr edges = e.define(vectors - skipped, length + 1);
    if (nest.reduced.none() && edges.isConstant() && edges.getConstantTerm() <= plan.unrolledSteps)
      llvm::for_each(llvm::seq(edges.getConstantTerm()), emitEdge);
    else
      e.loop(edges, emitEdge);
  }

  Emitter &e;
  const Kernel &kernel;
  LoopStages stages;
  const LoopNest &nest;
  LoopSchedule plan;
  codegen::LongSums longSums;
  TransposedLoads transposed;
  Expr length;    ///< Of a line.
  int64_t packed; ///< The lanes for each position along a line.
  int64_t step;   ///< The positions in a whole vector.
  Expr pieces;    ///< Of a line.
};

StringRef describeMethod(const LoopSchedule &plan) {
  if (plan.squareSide)
    return ", from transposed blocks";
  if (plan.peelsBorders)
    return ", with the borders apart";
  if (plan.goesByColumns)
    return ", column by column";
  return plan.shortRowPoints ? ", with short rows in blocks" : "";
}

/// Whether a kernel has only integers of up to 32 bits, and neither divides nor looks them up.
bool suitsIntegerVectors(const Kernel &kernel) {
  auto check = [](Operation *op) {
    auto read = dyn_cast<graph::ReadOp>(op);
    bool isWide = llvm::any_of(op->getResultTypes(), [](Type type) {
      return type.isIntOrFloat() && (!type.isInteger() || type.getIntOrFloatBitWidth() > 32);
    });
    bool divides = isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op);
    return isWide || divides || (read && !read.getDynamic().empty()) ? mlir::WalkResult::interrupt()
                                                                     : mlir::WalkResult::advance();
  };
  return !kernel.body.walk(check).wasInterrupted();
}

} // namespace

void scheduleLoops(const Kernel &kernel, Operation *op, const Machine &machine,
                   const SizeEstimator &likely) {
  LoopStages stages(kernel);
  Machine unit = machine;
  if (machine.integerVectorBytes > machine.vectorBytes && suitsIntegerVectors(kernel))
    unit.vectorBytes = machine.integerVectorBytes;
  LoopSchedule plan = chooseLoops(stages.nest, unit, likely);
  note(
      {op},
      "loops over [{0}], {1} elements at a time along axis {2}{3}{4}, in tasks of up to {5} points",
      llvm::iterator_range(stages.nest.extents), plan.width, plan.vectorAxis,
      plan.packedRows ? " and the next" : "", describeMethod(plan), plan.taskPoints);
  setSchedule(op, plan);
}

Expr emitLoops(Emitter &e, const Kernel &kernel, Operation *) {
  return LoopEmitter(e, kernel).emit();
}

} // namespace tencast::cpu
