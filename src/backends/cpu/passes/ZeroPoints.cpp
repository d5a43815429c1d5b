// Adds offsets to a contraction's operands, and corrects its sums.
#include "backends/cpu/passes/ZeroPoints.h"

#include "expr/IndexSpace.h"
#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "mlir/IR/IRMapping.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// With fewer weights at each tap, summing the inputs costs what bytes would gain over pairs.
constexpr int64_t minShiftedWeights = 64 * 64;

Interval getHull(Interval a, Interval b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

/// The subtraction that gives the tensor's elements, behind any view, or null.
arith::SubIOp findCentering(Value codes) {
  ReadOp view = getViewRead(codes.getDefiningOp());
  auto map = (view ? view.getTensor() : codes).getDefiningOp<MapOp>();
  return map ? map.getYielded().getDefiningOp<arith::SubIOp>() : nullptr;
}

/// If all that happens to the sums is that each column's fixed number is added: the read of that.
/// `totals` has one element for each column of each matrix of weights.
ReadOp findBias(Operation *contraction, Value totals, const Constants &constants) {
  auto sums = contraction->hasOneUse() ? dyn_cast<ReadOp>(*contraction->user_begin()) : nullptr;
  auto addition = sums && isUnconditional(sums) && sums->hasOneUse()
                      ? dyn_cast<arith::AddIOp>(*sums->user_begin())
                      : nullptr;
  auto bias =
      addition ? addition->getOperand(addition.getLhs() == sums).getDefiningOp<ReadOp>() : nullptr;
  const Expr &columns = getShape(totals).back();
  bool isPerColumn = bias && isUnconditional(bias) && bias->hasOneUse() &&
                     constants.isFixed(bias.getTensor()) &&
                     getTensorType(totals).getElementCount() == columns &&
                     getTensorType(bias.getTensor()).getElementCount() == columns &&
                     getDenseOffset(bias) == sums.getPosition().back();
  return isPerColumn ? bias : nullptr;
}

/// Integers shaped like the weights, and the same all along the sum, that bring them into signed
/// bytes when added to them. Null if there are none.
Value findWeightOffsets(Operation *contraction, ArrayRef<int64_t> summed) {
  Builder builder(contraction);
  Value weights = contraction->getOperand(1);
  auto map = builder.view(weights, getShape(weights), [](const Exprs &at) { return at; })
                 .getDefiningOp<MapOp>();
  while (getViewRead(map) && canInline(getViewRead(map)))
    inlineRead(getViewRead(map));
  auto centered = map.getYielded().getDefiningOp<arith::SubIOp>();
  Interval range = getScalarRange(centered ? centered.getLhs() : map.getYielded());
  if (range.max - range.min > UINT8_MAX)
    return nullptr;
  Body body(map.getLoc(), map.getBody(), map.getShape());
  body.setInsertionPoint(map.getBody()->getTerminator());
  Value offset = body.intConstant(body.getI32Type(), INT8_MIN - range.min);
  auto offsets =
      extractScalar(centered ? body.op<arith::AddIOp>(centered.getRhs(), offset) : offset,
                    contraction)
          .getDefiningOp<MapOp>();
  auto varies = [&](ReadOp read) {
    return !isUnconditional(read) ||
           llvm::any_of(summed, [&](int64_t axis) { return getDenseOffset(read).usesIndex(axis); });
  };
  return !offsets.getOps<IndexOp>().empty() || !offsets.getOps<WithinOp>().empty() ||
                 llvm::any_of(getReads(offsets), varies)
             ? Value()
             : offsets;
}

} // namespace

SmallVector<int64_t> getSummedAxes(Operation *contraction) {
  int64_t rank = getTensorType(contraction->getOperand(1)).getRank();
  return llvm::to_vector(llvm::seq(isa<DotOp>(contraction) ? rank - 2 : 0, rank - 1));
}

Value readColumn(Body &body, Value tensor, ArrayRef<int64_t> summed) {
  Exprs at(ArrayRef(body.getPosition()).take_front(summed.front()));
  at.append(summed.size(), 0);
  at.push_back(body.getPosition().back());
  return body.read(tensor, at);
}

Operation *retype(Operation *contraction, ValueRange operands,
                  llvm::function_ref<Value(Body &, Value sum)> finish) {
  Builder builder(contraction);
  Value old = contraction->getResult(0);
  Operation *copy = builder.clone(*contraction);
  copy->setOperands(operands);
  copy->getResult(0).setType(TensorType::get(getShape(old), getElementType(operands[0])));
  old.replaceAllUsesWith(builder.map(getShape(old), [&](Body &body) {
    return finish(body, body.readBroadcast(copy->getResult(0)));
  }));
  return copy;
}

Value findOffset(Operation *anchor, Value codes, int64_t least) {
  arith::SubIOp centered = findCentering(codes);
  auto isByte = [](Interval range) { return range.max - range.min <= UINT8_MAX; };
  // Padding is a zero, and must fit as well.
  Interval range = getHull(getValueRange(codes), {0, 0});
  Value zeroPoint;
  if (!isByte(range) && centered) {
    // The zero point is computed, and the same for all.
    zeroPoint = extractScalar(centered.getRhs(), anchor);
    range = getHull(getScalarRange(centered.getLhs()), getScalarRange(centered.getRhs()));
    auto reader = zeroPoint.getDefiningOp<MapOp>();
    if (!reader.getOps<IndexOp>().empty() || !reader.getOps<WithinOp>().empty() ||
        llvm::any_of(getReads(reader), [](ReadOp read) {
          return !isUnconditional(read) || !getDenseOffset(read).isConstant();
        }))
      return nullptr;
  }
  if (!isByte(range))
    return nullptr;
  return Builder(anchor).map({}, [&](Body &body) {
    Value offset = body.intConstant(body.getI32Type(), least - range.min);
    if (!zeroPoint)
      return offset;
    auto reader = zeroPoint.getDefiningOp<MapOp>();
    mlir::IRMapping copies;
    for (Operation &op : reader.getBody()->without_terminator())
      body.clone(op, copies);
    return body.op<arith::AddIOp>(copies.lookup(reader.getYielded()), offset);
  });
}

bool wereSignedBytes(Value codes) {
  arith::SubIOp centered = findCentering(codes);
  return fitsSigned(centered ? getScalarRange(centered.getLhs()) : getValueRange(codes), 8);
}

Operation *shiftIntoBytes(Operation *contraction, const codegen::MatrixInstruction &instruction,
                          const Constants &constants) {
  Value input = contraction->getOperand(0);
  Value weights = contraction->getOperand(1);
  Interval range = getValueRange(input);
  bool isUnsigned = instruction.lhs == ElementType::UInt8;
  if (isUnsigned ? fitsUnsigned(range, 8) : fitsSigned(range, 8))
    return contraction;
  Value offset = findOffset(contraction, input, isUnsigned ? 0 : INT8_MIN);
  if (!offset || !rewrite(contraction, "shift-into-bytes"))
    return contraction;

  Builder builder(contraction);
  // Padding gets the offset too.
  if (auto conv = dyn_cast<ConvOp>(contraction); conv && !Contraction(conv).lhsGuards.empty())
    input = padInMemory(conv);
  Value shifted = builder.map(getShape(input), [&](Body &body) {
    Value wide = body.readBroadcast(input);
    wide = body.op<arith::AddIOp>(wide, body.readBroadcast(offset));
    Value byte = body.op<arith::TruncIOp>(body.getI8Type(), wide);
    return isUnsigned ? body.op<arith::ExtUIOp>(wide.getType(), byte)
                      : body.op<arith::ExtSIOp>(wide.getType(), byte);
  });
  SmallVector<int64_t> summed = getSummedAxes(contraction);
  // The product must not share these terms, which only the weights' program needs.
  Value terms = builder.map(getShape(weights), [&](Body &body) {
    return body.op<arith::SubIOp>(body.intConstant(body.getI32Type(), 0),
                                  body.readBroadcast(weights));
  });
  constants.inlineWideReads(terms.getDefiningOp<MapOp>());
  Value totals = builder.reduce<arith::AddIOp>(terms, summed, builder.getI32IntegerAttr(0));
  auto getCorrection = [&](Body &body, Value total) {
    return body.op<arith::MulIOp>(body.readBroadcast(offset), total);
  };
  bool isFixed = constants.isFixed(weights) &&
                 llvm::all_of(getTensorOperands(offset.getDefiningOp()),
                              [&](Value source) { return constants.isFixed(source); });
  if (ReadOp bias = isFixed ? findBias(contraction, totals, constants) : nullptr) {
    Value old = bias.getTensor();
    bias.getTensorMutable().assign(Builder(bias->getParentOp()).map(getShape(old), [&](Body &body) {
      Exprs column(getShape(totals).size());
      column.back() = tencast::getDenseOffset(getShape(old));
      Value correction = getCorrection(body, body.read(totals, column));
      return body.op<arith::AddIOp>(body.readBroadcast(old), correction);
    }));
    contraction->setOperand(0, shifted);
    return contraction;
  }
  if (isFixed)
    totals = builder.map(getShape(totals), [&](Body &body) {
      return getCorrection(body, body.readBroadcast(totals));
    });
  return retype(contraction, {shifted, weights}, [&](Body &body, Value sum) {
    Value total = readColumn(body, totals, summed);
    return body.op<arith::AddIOp>(sum, isFixed ? total : getCorrection(body, total));
  });
}

Operation *shiftWeightsIntoBytes(Operation *contraction, Constants &constants,
                                 const SizeEstimator &likely) {
  Value input = contraction->getOperand(0);
  Value weights = contraction->getOperand(1);
  Contraction shape(contraction);
  auto conv = dyn_cast<ConvOp>(contraction);
  if (fitsSigned(getValueRange(weights), 8) || (conv && conv.getGroups() != 1) ||
      likely(shape.depth * shape.columns) < minShiftedWeights)
    return contraction;
  SmallVector<int64_t> summed = getSummedAxes(contraction);
  Value offsets = findWeightOffsets(contraction, summed);
  if (!offsets || !rewrite(contraction, "shift-weights"))
    return contraction;

  Builder builder(contraction);
  auto computeOffsets = [&](ArrayRef<Expr> extents, llvm::function_ref<Value(Body &, Value)> use) {
    auto map =
        builder
            .map(extents,
                 [&](Body &body) { return use(body, body.read(offsets, body.getPosition())); })
            .getDefiningOp<MapOp>();
    inlineRead(getReads(map)[0]);
    constants.inlineWideReads(map);
    constants.update(map);
    return map;
  };
  Value shifted = computeOffsets(getShape(weights), [&](Body &body, Value offset) {
    Value wide = body.op<arith::AddIOp>(body.readBroadcast(weights), offset);
    return body.op<arith::ExtSIOp>(wide.getType(),
                                   body.op<arith::TruncIOp>(body.getI8Type(), wide));
  });
  Exprs perColumn(getShape(weights));
  for (int64_t axis : summed)
    perColumn[axis] = 1;
  Value columnOffsets = computeOffsets(perColumn, [](Body &, Value offset) { return offset; });

  Value totals = builder.reduce<arith::AddIOp>(input, getTensorType(input).getRank() - 1,
                                               builder.getI32IntegerAttr(0));
  if (conv) {
    Exprs window = shape.taps;
    window.append({1, 1});
    Value ones =
        builder.map(window, [](Body &body) { return body.intConstant(body.getI32Type(), 1); });
    totals = builder.conv(totals, ones,
                          {.strides = llvm::to_vector(conv.getStrides()),
                           .dilations = llvm::to_vector(conv.getDilations()),
                           .padding = Exprs(conv.getPadding())},
                          ArrayRef(shape.rows).drop_front());
  }
  return retype(contraction, {input, shifted}, [&](Body &body, Value sum) {
    Value offset = readColumn(body, columnOffsets, summed);
    return body.op<arith::SubIOp>(sum, body.op<arith::MulIOp>(offset, body.readBroadcast(totals)));
  });
}

} // namespace tencast::cpu
