// Emits the sum of one tile.
//
//     for tap:
//       for run of steps along the depth:
//         for step in the run:  sums[row, vector] += lhs[row, tap, step] * rhs[tap, step, vector]
//
// A step is one point of the depth, or an instruction's group of them. Where the CPU multiplies by
// element, a row loads a whole run at once.
#include "backends/cpu/kernels/TileSums.h"

namespace tencast::cpu {
namespace {

/// A sum this short is unrolled whole: that of a first layer, over three colours.
constexpr int64_t maxUnrolledDepth = 4;
/// A step with fewer FMAs than this is emitted twice in the loop, to hide the loop's own work.
constexpr int64_t minFmasPerIteration = 16;
/// Narrowing results costs least if they fill a store of this many bytes.
constexpr int64_t narrowedLanes = 16;
/// A sum in float16 takes this many terms. Its rounding errors are then four times those of its
/// factors, and a Cortex-A76 adds it to the total in a sixth of the time of its FMAs.
constexpr int64_t maxHalfTerms = 64;

} // namespace

TileSums::TileSums(Emitter &e, const Kernel &kernel, Operation *contraction)
    : QuantizedProducts(e, kernel, contraction), instruction(findInstruction(tiling.instruction)) {
  if (instruction && instruction->maySaturate())
    instruction = nullptr;
  if (tiling.lanes > 1)
    joinedLanes = narrowedLanes;
  hasSpareRegisters = tiling.runSteps > 1;
}

Values TileSums::addBlock(const Tile &tile, const SumBlock &block, const Lookahead &next,
                          ValueRange initial) {
  return addPieces(tile, block.extents, getGroup(), [&](const Exprs &starts, const Exprs &counts) {
    if (instruction && instruction->form == MatrixInstruction::HalfSums)
      return addHalves(tile, block, next, starts, counts);
    Values sums = forEachTap(tile, block, next, starts, counts,
                             arrangeSums(e, instruction, initial, tile.rows),
                             [&](const Tap &tap, ValueRange partial) {
                               return addDepth(tap, starts.back(), counts.back(), partial);
                             });
    return getSumsByRow(e, instruction, sums, tile.rows);
  });
}

Values TileSums::forEachTap(const Tile &tile, const SumBlock &block, const Lookahead &next,
                            const Exprs &starts, const Exprs &counts, ValueRange initial,
                            llvm::function_ref<Values(const Tap &, ValueRange)> body) {
  return e.loops(ArrayRef(counts).drop_back(), initial, [&](Exprs at, ValueRange partial) {
    for (auto [index, start] : llvm::zip_first(at, starts))
      index += start;
    at.push_back(0);
    Tap tap{tile, block, next, at, getOffset(at, getDenseStrides(block.extents))};
    for (auto [index, start] : llvm::zip_equal(tap.summed, block.starts))
      index += start;
    tap.rows = getGuardedRows(tile, tap.summed);
    return body(tap, partial);
  });
}

Values TileSums::addDepth(const Tap &tap, const Expr &first, const Expr &count,
                          ValueRange initial) {
  int64_t group = getGroup();
  int64_t run = tiling.runSteps;
  Expr depth = floorDiv(tap.block.extents.back(), group);
  int64_t unroll = 1;
  bool mayUnroll = run == 1 && !tiling.staysRolled;
  if (mayUnroll && depth.isConstant() && depth.getConstantTerm() <= maxUnrolledDepth)
    unroll = std::max<int64_t>(depth.getConstantTerm(), 1);
  else if (mayUnroll && std::ssize(initial) < minFmasPerIteration && mod(depth, 2) == 0)
    unroll = 2;
  auto addRuns = [&](const Expr &start, const Expr &runs, int64_t steps, ValueRange before) {
    return e.loop(runs, before, [&](const Expr &index, ValueRange partial) {
      Values sums = partial;
      for (int64_t copy = 0; copy < unroll; ++copy)
        addRun(tap, first + (start + (index * unroll + copy) * steps) * group, steps, sums);
      return sums;
    });
  };
  Expr steps = floorDiv(count, group);
  if (std::optional<int64_t> known = steps.asConstant(); known && run > 1) {
    // The sum must end with a loop. LLVM would mix straight code with the epilogue, and spill.
    while (run > 1 && *known < 2 * run && product(shape.taps) == 1)
      run /= 2;
    Values sums = initial;
    for (int64_t part = 1; part < run; part *= 2)
      sums = addRuns(*known % part, *known / part % 2, part, sums);
    return addRuns(*known % run, *known / run, run, sums);
  }
  Values sums = addRuns(0, floorDiv(steps, run * unroll), run, initial);
  // The pieces of a long sum are whole runs, and so are most blocks.
  if (mod(depth, run) == 0 ||
      (mod(shape.depth, group * run) == 0 && tiling.blockLength % (group * run) == 0))
    return sums;
  return addRuns(floorDiv(steps, run) * run, mod(steps, run), 1, sums);
}

void TileSums::addRun(const Tap &tap, const Expr &k, int64_t steps, Values &sums) {
  int64_t group = getGroup();
  const Tile &tile = tap.tile;
  auto locate = [&](int64_t step) {
    Exprs summed = tap.summed;
    summed.back() += k + step * group;
    return summed;
  };
  auto loadRow = [&](int64_t row, int64_t first, int64_t count) {
    if (!tap.rows.empty())
      return count * group == 1 ? e.load(tap.rows[row], k + first)
                                : loadVector(e, tap.rows[row], k + first * group, count * group);
    if (count == 1)
      return loadLhs(tile, row, locate(first));
    Formula::Point point = getPoint(tile, row, 0, locate(first));
    point.lanes = e.makeLanes(count, count);
    point.indices[shape.getDepthAxis()] += point.lanes.getIndex();
    return formula.evaluate(e, lhs, point);
  };
  std::optional<Buffer> copy = widened && tile.rows == tiling.tileRows ? widened : decoded;
  auto loadColumns = [&](int64_t step, size_t vector) {
    return copy ? loadVector(e, *copy, locateCopy(tap.firstStep + k + step * group, vector),
                             tiling.lanes * group)
                : loadWeights(getPoint(tile, 0, vector, locate(step)));
  };
  const Formula::Node *load = formula.findLoad(lhs);
  bool isContiguous =
      !tap.rows.empty() || (load && shape.lhsGuards.empty() &&
                            load->exprs[0].getStride(shape.getDepthAxis()) == Expr(1));
  prefetchRun(tap, k, steps);
  addSteps(e, instruction, {steps, tile.vectors.size(), loadRow, loadColumns, isContiguous},
           tile.rows, sums);
}

void TileSums::prefetchRun(const Tap &tap, const Expr &k, int64_t steps) {
  const Tile &tile = tap.tile;
  int64_t points = steps * getGroup();
  Exprs summed = tap.summed;
  summed.back() += k;
  if (tap.next.weights) {
    // A single step's share is seldom more than a line, and leaves the rest to the hardware.
    int64_t bytes = tiling.prefetchBytes * (steps == 1 ? 1 : points);
    for (int64_t line = 0; line < bytes; line += cacheLineBytes)
      e.prefetch(tap.next.weights, (tap.firstStep + k) * tap.next.bytes + line);
  } else if (const Formula::Node *load = formula.findLoad(rhs)) {
    prefetchStreams(rhs, getPoint(tile, 0, 0, summed),
                    tiling.getPanelWidth() * points * graph::getByteWidth(load->buffer->element));
  }

  const Formula::Node *scalars = tiling.prefetchTiles ? formula.findLoad(lhs) : nullptr;
  if (!scalars || tile.rows != tiling.tileRows || decoded)
    return;
  Expr offset = scalars->exprs[0].compose(getPoint(tile, 0, 0, tap.summed).indices);
  Value nextRows = e.getAddress(
      *scalars->buffer, offset + tiling.prefetchTiles * tile.rows * shape.depth + k * tile.rows);
  int64_t bytes = points * tile.rows * graph::getByteWidth(scalars->buffer->element);
  for (int64_t line = 0; line < bytes; line += cacheLineBytes)
    e.prefetch(nextRows, line);
}

Values TileSums::addHalves(const Tile &tile, const SumBlock &block, const Lookahead &next,
                           const Exprs &starts, const Exprs &counts) {
  // The sums in float16 take the registers, so their totals wait on the stack.
  if (!halfTotals)
    halfTotals = e.allocate(element, largest.rows * largest.getPanelWidth());
  Values zeros = getZeroSums(tile);
  auto loadTotals = [&] {
    return llvm::map_to_vector<4>(llvm::seq<int64_t>(std::ssize(zeros)), [&](int64_t index) {
      return loadVector(e, *halfTotals, index * tiling.lanes, tiling.lanes);
    });
  };
  for (auto [index, zero] : llvm::enumerate(zeros))
    storeVector(e, zero, *halfTotals, int64_t(index) * tiling.lanes);

  Values noHalves(zeros.size(),
                  e.broadcast(e.constant(e.getZeroAttr(e.getF16Type())), tiling.lanes));
  forEachTap(tile, block, next, starts, counts, {}, [&](const Tap &tap, ValueRange) {
    e.loop(ceilDiv(counts.back(), maxHalfTerms), [&](const Expr &index) {
      Expr first = index * maxHalfTerms;
      Values halves = addDepth(tap, starts.back() + first,
                               minimum(maxHalfTerms, counts.back() - first), noHalves);
      for (auto [place, half] : llvm::enumerate(halves)) {
        Expr offset = int64_t(place) * tiling.lanes;
        Value total = loadVector(e, *halfTotals, offset, tiling.lanes);
        total = e.op<arith::AddFOp>(total, e.op<arith::ExtFOp>(total.getType(), half));
        storeVector(e, total, *halfTotals, offset);
      }
    });
    return Values();
  });

  Exprs first = starts;
  for (auto [index, start] : llvm::zip_equal(first, block.starts))
    index += start;
  // No total is near the end of float32's range, so their sum is finite if they all are.
  Values totals = loadTotals();
  for (size_t index = 0; index + 1 < totals.size(); index += 2)
    totals.push_back(e.op<arith::AddFOp>(totals[index], totals[index + 1]));
  e.when(e.anyNonFinite(totals.back()), [&] { repairOverflow(tile, first, counts); });
  return loadTotals();
}

void TileSums::repairOverflow(const Tile &tile, const Exprs &starts, const Exprs &counts) {
  Values zeros(tile.vectors.size(), getZeroSums(tile).front());
  e.loop(tile.rows, [&](const Expr &row) {
    Values sums = e.loops(counts, zeros, [&](Exprs summed, ValueRange partial) {
      for (auto [index, start] : llvm::zip_equal(summed, starts))
        index += start;
      Values weights;
      for (size_t vector = 0; vector < zeros.size(); ++vector) {
        Formula::Point point = getPoint(tile, 0, vector, summed);
        weights.push_back(formula.evaluate(e, rhs, point));
      }
      Values next = partial;
      addOuterProduct(e, [&](int64_t) { return loadLhs(tile, row, summed); }, weights, next);
      return next;
    });
    // The finite ones stay, so that a result does not depend on which others share its tile.
    for (auto [vector, sum] : llvm::enumerate(sums)) {
      Expr offset = (row * std::ssize(sums) + int64_t(vector)) * tiling.lanes;
      Value total = loadVector(e, *halfTotals, offset, tiling.lanes);
      Value isFinite = e.op<arith::CmpFOp>(arith::CmpFPredicate::OEQ,
                                           e.op<arith::SubFOp>(total, total), zeros.front());
      storeVector(e, e.select(isFinite, total, sum), *halfTotals, offset);
    }
  });
}

void TileSums::widenWeights(const Tile &tile, const SumBlock &block, int64_t room,
                            const Condition &areComing) {
  Type type = instruction ? formula.findLoad(lhs)->buffer->element : element;
  if (room > maxWidenedBytes / (tiling.getPanelWidth() * graph::getByteWidth(type)))
    return;
  widened = widened ? widened : e.allocate(type, room * tiling.getPanelWidth());
  Exprs box = block.extents;
  box.back() = floorDiv(box.back(), getGroup());
  e.when(areComing, [&] {
    e.loops(box, {}, [&](Exprs summed, ValueRange) {
      summed.back() *= getGroup();
      Expr step = getOffset(summed, getDenseStrides(block.extents));
      for (auto [index, start] : llvm::zip_equal(summed, block.starts))
        index += start;
      for (size_t vector = 0; vector < tile.vectors.size(); ++vector) {
        Value weights = loadWeights(getPoint(tile, 0, vector, summed));
        storeVector(e, e.broadcast(weights, tiling.lanes), *widened, locateCopy(step, vector));
      }
      return Values();
    });
  });
}

Expr TileSums::locateCopy(const Expr &step, size_t vector) const {
  return step * tiling.getPanelWidth() + int64_t(vector) * tiling.lanes * getGroup();
}

Value TileSums::loadWeights(Formula::Point point) {
  if (!instruction)
    return formula.evaluate(e, rhs, point);
  const Formula::Node &load = *formula.findLoad(rhs);
  int64_t count = tiling.lanes * instruction->depth;
  Value groups;
  if (instruction->depth == 1) {
    groups = e.broadcast(formula.evaluate(e, formula[rhs].operands[0], point), count);
  } else {
    // A panel is padded, so all lanes can be read.
    point.indices.back() += -point.lanes.getIndex();
    groups = loadVector(e, *load.buffer, load.exprs[0].compose(point.indices), count);
  }
  Type type = formula.findLoad(lhs)->buffer->element;
  return load.buffer->element == type
             ? groups
             : e.op<arith::ExtSIOp>(mlir::VectorType::get(count, type), groups);
}

/// For groups, or a padded convolution: each row's channels at this tap, or zeros for padding.
/// The border then costs nothing in the innermost loop.
SmallVector<Buffer> TileSums::getGuardedRows(const Tile &tile, ArrayRef<Expr> summed) {
  const Formula::Node &load = instruction ? *formula.findLoad(lhs) : formula[lhs];
  if (!instruction && (shape.lhsGuards.empty() || load.kind != Formula::Node::Load ||
                       load.exprs[0].getStride(shape.getDepthAxis()) != Expr(1)))
    return {};
  SmallVector<Buffer> buffers;
  for (int64_t row = 0; row < tile.rows; ++row) {
    Exprs indices = getPoint(tile, row, 0, summed).indices;
    buffers.push_back(
        {e.getGuardedAddress(*load.buffer, load.exprs[0].compose(indices),
                             compose(shape.lhsGuards, indices), shape.depth.getConstantTerm()),
         load.buffer->element});
  }
  return buffers;
}

} // namespace tencast::cpu
