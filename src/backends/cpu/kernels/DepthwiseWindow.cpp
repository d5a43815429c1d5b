// Emits the sums over a depthwise convolution's window.
//
//     for each tap but along the line, unless it is padding, and each channel of a group:
//       sums[pixel] += input[pixel + tap] * filter[tap]    unrolled, sharing the inputs
//
// Only the few inputs at the ends of a tile can be padding, so only those are tested.
//
// A matrix instruction takes a group of taps at once, whose inputs are interleaved in registers. It
// multiplies the stored numbers themselves, so the sums start at minus what the zero point will add
// to them. At the ends of a line, the zero point then stands in for padding. A line of the group
// that is padding reads another line, and gets weights of zero.
#include "backends/cpu/kernels/DepthwiseWindow.h"

#include "backends/cpu/schedule/Depthwise.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace tencast::cpu {
namespace {

/// A wider filter would not fit in registers beside the sums, and is looped over.
constexpr int64_t maxUnrolledTaps = 11;
/// Up to this width, CPUs interleave vectors in one instruction. Wider ones do so only in halves.
constexpr int64_t maxZippedLanes = 4;

Type getLaneType(Value vector) { return cast<mlir::VectorType>(vector.getType()).getElementType(); }

template <typename Cast>
Value castLanes(Emitter &e, Value vector, Type lane) {
  return getLaneType(vector) == lane
             ? vector
             : e.op<Cast>(cast<mlir::VectorType>(vector.getType()).clone(lane), vector);
}

/// Takes a lane of each in turn, for `count` lanes of each from `first` on.
Value zip(Emitter &e, Value even, Value odd, int64_t first, int64_t count) {
  int64_t lanes = cast<mlir::VectorType>(even.getType()).getNumElements();
  auto picks = llvm::map_to_vector(
      llvm::seq(2 * count), [&](int64_t lane) { return lane % 2 * lanes + first + lane / 2; });
  return e.op<mlir::vector::ShuffleOp>(even, odd, picks);
}

} // namespace

DepthwiseWindow::DepthwiseWindow(Emitter &e, const Kernel &kernel, graph::ConvOp conv,
                                 const DepthwiseSchedule &tiling)
    : Products(e, kernel, conv, tiling.getTile()), stride(conv.getStrides().back()),
      dilation(conv.getDilations().back()), groupedAxis(getGroupedTapAxis(shape)), widened(lhs) {
  if (llvm::isa_and_present<arith::SubIOp>(formula[lhs].op)) {
    widened = formula[lhs].operands[0];
    zeroPoint = formula[lhs].operands[1];
  }
  instruction = findTapInstruction(tiling.instruction);
  group = instruction ? instruction->depth : 1;
  int64_t step = groupsLines() ? 1 : group;
  int64_t taps = shape.taps.back().getConstantTerm();
  unrolledTaps = taps <= maxUnrolledTaps * step ? taps : step;
}

const MatrixInstruction *DepthwiseWindow::findTapInstruction(StringRef name) const {
  const MatrixInstruction *chosen = getInstruction(name);
  const Formula::Node *inputs = findInputLoad();
  const Formula::Node *weights = formula.findLoad(rhs);
  if (!chosen || !inputs || !weights || !element.isInteger(32) ||
      !llvm::isa_and_present<arith::ExtSIOp>(formula[rhs].op) ||
      graph::getByteWidth(weights->buffer->element) > getInfo(chosen->rhs).bytes)
    return nullptr;
  int64_t bytes = graph::getByteWidth(inputs->buffer->element);
  bool isSigned = llvm::isa_and_present<arith::ExtSIOp>(formula[widened].op);
  bool holdsInputs = bytes < getInfo(chosen->lhs).bytes ||
                     (bytes == getInfo(chosen->lhs).bytes &&
                      isSigned == (getInfo(chosen->lhs).kind != ElementKind::Unsigned));
  Exprs first(shape.getColumnAxis() + 1);
  Exprs next = first;
  next[shape.rows.size() + groupedAxis] = 1;
  const Expr &offset = weights->exprs[0];
  bool areGroupsPacked = offset.getStride(shape.getColumnAxis()) == Expr(chosen->depth) &&
                         (chosen->depth == 1 || shape.taps[groupedAxis] == 1 ||
                          offset.compose(next) == offset.compose(first) + 1);
  return holdsInputs && areGroupsPacked ? chosen : nullptr;
}

Exprs DepthwiseWindow::getGuards(size_t axis) const {
  // Along an axis that has one output and one tap, a guard is a constant, and counts for the first.
  auto isAlong = [&](const Expr &guard, size_t along) {
    return guard.usesIndex(int64_t(1 + along)) ||
           guard.usesIndex(int64_t(shape.rows.size() + along));
  };
  return llvm::filter_to_vector<4>(shape.lhsGuards, [&](const Expr &guard) {
    return isAlong(guard, axis) ||
           (axis == 0 && llvm::none_of(llvm::seq(shape.taps.size()),
                                       [&](size_t other) { return isAlong(guard, other); }));
  });
}

DepthwiseWindow::TapRange DepthwiseWindow::findTapRange(const Tile &tile) {
  TapRange inside{0, shape.taps[groupedAxis] - 1};
  if (!groupsLines())
    return inside;
  Exprs atFirstTap = getPoint(tile, 0, 0).indices;
  for (const Expr &guard : getGuards(groupedAxis)) {
    int64_t slope = guard.getStride(int64_t(shape.rows.size() + groupedAxis))
                        .value_or(Expr(0))
                        .getConstantTerm();
    Expr margin = guard.compose(atFirstTap);
    if (slope > 0)
      inside.first = maximum(inside.first, ceilDiv(-margin, slope));
    else if (slope < 0)
      inside.last = minimum(inside.last, floorDiv(margin, -slope));
    else
      inside.last = minimum(inside.last, (minimum(margin, 0) + 1) * shape.taps[groupedAxis] - 1);
  }
  return inside;
}

Exprs DepthwiseWindow::getLinesShape() const {
  Exprs lines = shape.taps;
  lines.back() = ceilDiv(lines.back(), unrolledTaps);
  if (groupsLines())
    lines[groupedAxis] = ceilDiv(lines[groupedAxis], group);
  return lines;
}

Values DepthwiseWindow::forEachLine(const Tile &tile, const Exprs &starts, const Exprs &counts,
                                    ValueRange initial, AddLine addLine) {
  int64_t length = shape.taps[groupedAxis].getConstantTerm();
  // `members` is how many taps along the grouped axis there are from the first on.
  auto addBox = [&](const Exprs &from, const Exprs &extents, int64_t members, ValueRange before) {
    return e.loops(extents, before, [&](Exprs tap, ValueRange sums) {
      for (auto [index, start] : llvm::zip_equal(tap, from))
        index += start;
      tap.back() *= unrolledTaps;
      if (groupsLines())
        tap[groupedAxis] *= group;
      Condition isInside;
      for (size_t axis = 0; axis + 1 + groupsLines() < tap.size(); ++axis)
        llvm::append_range(isInside.guards,
                           compose(getGuards(axis), getPoint(tile, 0, 0, tap).indices));
      return e.when(isInside, sums, [&] {
        return e.loop(shape.depth, sums, [&](const Expr &channel, ValueRange partial) {
          SmallVector<TapGroup> line;
          int64_t step = groupsLines() ? 1 : group;
          int64_t taps =
              groupsLines() || group == 1 ? unrolledTaps : std::min(members, unrolledTaps);
          for (int64_t along = 0; along < taps; along += step) {
            line.push_back({tap, std::min(groupsLines() ? members : taps - along, group)});
            line.back().summed.back() += along;
            line.back().summed.push_back(channel);
          }
          return addLine(line, partial);
        });
      });
    });
  };
  // Where groups are looped over, a last one with fewer taps gets code of its own.
  int64_t rest = length % group;
  if (rest == 0 || counts[groupedAxis] == 1)
    return addBox(starts, counts, length, initial);
  Exprs extents = counts;
  extents[groupedAxis] = length / group;
  Values sums = addBox(starts, extents, length, initial);
  Exprs from = starts;
  from[groupedAxis] = length / group;
  extents[groupedAxis] = 1;
  return addBox(from, extents, rest, sums);
}

Values DepthwiseWindow::addWindow(const Tile &tile) {
  TapRange inside = findTapRange(tile);
  Values biases = getBiases(tile);
  return e.when(inside.first <= inside.last, biases, [&] {
    Exprs lines = getLinesShape();
    Values initial = biases;
    if (group > 1 && zeroPoint) {
      Formula::Point point = getPoint(tile, 0, 0);
      Value zeros = castLanes<arith::TruncIOp>(
          e, e.broadcast(formula.evaluate(e, *zeroPoint, point), largest.lanes * group),
          graph::getScalarType(e.getContext(), instruction->lhs));
      Values excess = forEachLine(tile, Exprs(lines.size()), lines, getZeroSums(tile).front(),
                                  [&](ArrayRef<TapGroup> line, ValueRange partial) {
                                    Value sum = partial.front();
                                    for (const TapGroup &taps : line)
                                      sum =
                                          multiplyAdd(zeros, loadWeights(tile, taps, inside), sum);
                                    return Values{sum};
                                  });
      initial.assign(biases.size(), e.op<arith::SubIOp>(biases.front(), excess.front()));
    }
    return addPieces(tile, lines, 1, [&](const Exprs &starts, const Exprs &counts) {
      return forEachLine(tile, starts, counts, initial,
                         [&](ArrayRef<TapGroup> line, ValueRange sums) {
                           return addLine(tile, line, inside, sums);
                         });
    });
  });
}

Values DepthwiseWindow::addLine(const Tile &tile, ArrayRef<TapGroup> line, const TapRange &inside,
                                Values sums) {
  Values weights = llvm::map_to_vector<4>(
      line, [&](const TapGroup &taps) { return loadWeights(tile, taps, inside); });
  // By their distance from the tile's first, and their number of taps.
  llvm::DenseMap<std::pair<int64_t, int64_t>, Value> inputs;
  int64_t spacing = dilation * (groupsLines() ? 1 : group);
  for (int64_t pixel = 0; pixel < tile.rows; ++pixel) {
    for (auto [index, taps] : llvm::enumerate(line)) {
      Value &input = inputs[{pixel * stride + int64_t(index) * spacing, taps.count}];
      if (!input)
        input = loadInputs(tile, pixel, taps, inside);
      sums[pixel] = multiplyAdd(input, weights[index], sums[pixel]);
    }
  }
  return sums;
}

Value DepthwiseWindow::loadWeights(const Tile &tile, const TapGroup &taps, const TapRange &inside) {
  Formula::Point point = getPoint(tile, 0, 0, taps.summed);
  if (!instruction)
    return formula.evaluate(e, rhs, point);
  const Formula::Node &load = *formula.findLoad(rhs);
  Lanes lanes = e.makeLanes(largest.lanes * group, point.lanes.count * group);
  point.indices.back() = tile.firstColumn;
  Value stored =
      e.load(*load.buffer, load.exprs[0].compose(point.indices) + lanes.getIndex(), lanes);
  Type type = graph::getScalarType(e.getContext(), instruction->rhs);
  Value weights = castLanes<arith::ExtSIOp>(e, e.broadcast(stored, lanes.width), type);
  if (!groupsLines() || getGuards(groupedAxis).empty())
    return weights;

  Value mask = e.constant(e.getI32IntegerAttr(0));
  for (int64_t member = 0; member < taps.count; ++member) {
    Expr tap = taps.summed[groupedAxis] + member;
    auto bits = llvm::APInt::getBitsSet(32, member * 32 / group, (member + 1) * 32 / group);
    Value with = e.op<arith::OrIOp>(mask, e.constant(e.getIntegerAttr(e.getI32Type(), bits)));
    mask = e.select(e.holds({{tap - inside.first, inside.last - tap}}), with, mask);
  }
  return e.op<arith::AndIOp>(weights, reinterpret(e, e.broadcast(mask, largest.lanes), type));
}

Value DepthwiseWindow::loadInputs(const Tile &tile, int64_t pixel, const TapGroup &taps,
                                  const TapRange &inside) {
  auto locate = [&](int64_t member) {
    Exprs summed = taps.summed;
    Expr &tap = summed[groupedAxis];
    tap += member;
    if (groupsLines() && !getGuards(groupedAxis).empty())
      tap = e.define(maximum(minimum(tap, inside.last), inside.first), shape.taps[groupedAxis]);
    Formula::Point point = getPoint(tile, pixel, 0, summed);
    point.guards = compose(getGuards(shape.taps.size() - 1), point.indices);
    return point;
  };
  if (group == 1)
    return loadCentered(locate(0));

  Values members;
  for (int64_t member = 0; member < taps.count; ++member) {
    Formula::Point point = locate(member);
    Value stored =
        e.broadcast(formula.evaluate(e, formula[widened].operands[0], point), largest.lanes);
    Condition isInside{llvm::filter_to_vector<4>(point.guards, std::not_fn(&Expr::isNonNegative))};
    if (zeroPoint && !isInside.guards.empty()) {
      point.guards.clear();
      Value zero =
          e.op<arith::TruncIOp>(getLaneType(stored), formula.evaluate(e, *zeroPoint, point));
      Value padding = e.select(e.holds(isInside), e.constant(e.getZeroAttr(zero.getType())), zero);
      stored = e.op<arith::OrIOp>(stored, e.broadcast(padding, largest.lanes));
    }
    members.push_back(stored);
  }
  return interleave(members);
}

Value DepthwiseWindow::loadCentered(Formula::Point point) {
  Condition isInside{llvm::filter_to_vector<4>(point.guards, std::not_fn(&Expr::isNonNegative))};
  // Padding loads zeros, which must stay so.
  if (zeroPoint && !isInside.guards.empty()) {
    Formula::Point anywhere{point.indices};
    point.values[*zeroPoint] =
        e.select(e.holds(isInside), formula.evaluate(e, *zeroPoint, anywhere),
                 e.constant(e.getZeroAttr(element)));
  }
  if (!instruction)
    return formula.evaluate(e, lhs, point);
  auto narrow = [&](Formula::Id id) {
    return castLanes<arith::TruncIOp>(e, e.broadcast(formula.evaluate(e, id, point), largest.lanes),
                                      graph::getScalarType(e.getContext(), instruction->lhs));
  };
  Value input = narrow(widened);
  return zeroPoint ? e.op<arith::SubIOp>(input, narrow(*zeroPoint)) : input;
}

Value DepthwiseWindow::interleave(Values taps) {
  // The weights of missing taps are zero, so their lanes may hold anything.
  auto extend = isa<arith::ExtSIOp>(formula[widened].op) ? castLanes<arith::ExtSIOp>
                                                         : castLanes<arith::ExtUIOp>;
  int64_t lanes = largest.lanes;
  Type type = graph::getScalarType(e.getContext(), instruction->lhs);
  if (taps.size() == 1)
    return reinterpret(e, extend(e, taps[0], e.getI32Type()), type);
  if (group == 2)
    return extend(e, zip(e, taps[0], taps[1], 0, lanes), type);

  if (instruction->columns > maxZippedLanes) {
    Value words = castLanes<arith::ExtUIOp>(e, taps[0], e.getI32Type());
    for (auto [index, tap] : llvm::drop_begin(llvm::enumerate(taps))) {
      Value shift = e.broadcast(e.constant(e.getI32IntegerAttr(int32_t(8 * index))), lanes);
      words = e.op<arith::OrIOp>(
          words, e.op<arith::ShLIOp>(castLanes<arith::ExtUIOp>(e, tap, e.getI32Type()), shift));
    }
    return reinterpret(e, words, type);
  }
  auto getPairs = [&](size_t first) {
    return first + 1 < taps.size()
               ? reinterpret(e, zip(e, taps[first], taps[first + 1], 0, lanes), e.getI16Type())
               : castLanes<arith::ExtUIOp>(e, taps.back(), e.getI16Type());
  };
  Value low = getPairs(0);
  Value high = getPairs(2);
  Values registers;
  for (int64_t first = 0; first < lanes; first += instruction->columns)
    registers.push_back(reinterpret(e, zip(e, low, high, first, instruction->columns), type));
  return concatenate(e, registers);
}

Value DepthwiseWindow::multiplyAdd(Value inputs, Value weights, Value sum) {
  if (!instruction)
    return e.multiplyAdd(inputs, weights, sum);
  Values registers;
  int64_t columns = instruction->columns;
  for (int64_t first = 0; first < largest.lanes; first += columns)
    registers.push_back(e.multiplyAdd(*instruction, e.slice(inputs, first * group, columns * group),
                                      e.slice(weights, first * group, columns * group),
                                      e.slice(sum, first, columns)));
  return concatenate(e, registers);
}

} // namespace tencast::cpu
