// Finds the narrow numbers behind a contraction's operands.
#include "backends/cpu/passes/Storage.h"

#include "backends/cpu/schedule/Algorithm.h"
#include "graph/Action.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;
using namespace passes;

namespace {

/// Widening a number and taking its zero point off costs no more than this.
constexpr int64_t maxCenteringCost = 3;
/// Floats that stay in L2 are faster to load than narrow numbers are to widen at each tap.
constexpr int64_t maxWideInputBytes = 768 << 10;

template <typename Widen>
Value widen(Body &body, Value element, Type type) {
  return body.op<Widen>(type, element);
}

/// The tensor in a narrower type, which must hold its values.
MapOp narrow(Builder &builder, Value tensor, Type type) {
  auto compute = [&](Body &body) {
    Value wide = body.readBroadcast(tensor);
    return type.isInteger() ? body.op<arith::TruncIOp>(type, wide)
                            : body.op<arith::TruncFOp>(type, wide);
  };
  return builder.map(getShape(tensor), compute).getDefiningOp<MapOp>();
}

/// A stored tensor of `type` with the values of `wide`: the one that it was made from, if any.
Value storeNarrow(Builder &builder, Value wide, Type type) {
  MapOp map = narrow(builder, wide, type);
  auto isCheap = [&](ReadOp read) {
    return canInline(read) && getCost(read.getTensor().getDefiningOp()) <= maxCenteringCost &&
           getByteWidth(read.getType()) > getByteWidth(type);
  };
  for (auto reads = getReads(map); reads.size() == 1 && isCheap(reads[0]); reads = getReads(map)) {
    inlineRead(reads[0]);
    simplifyBody(map);
  }
  if (auto source = collapseViews(map).getDefiningOp<MapOp>())
    map = source;
  map.setPinned(true);
  return map;
}

template <typename Widen>
void narrowLhs(Operation *op, Type type) {
  Builder builder(op);
  Value wide = op->getOperand(0);
  Value stored = storeNarrow(builder, wide, type);
  op->setOperand(0, builder.map(getShape(wide), [&](Body &body) {
    return widen<Widen>(body, body.readBroadcast(stored), getElementType(wide));
  }));
}

Storage storeWidened(Value tensor, mlir::OperationName widening, Type type,
                     const MatrixInstruction *instruction) {
  auto decode = [=](Body &body, ValueRange elements) {
    return body.create(body.getLoc(), widening.getIdentifier(), elements, type)->getResult(0);
  };
  return {{{tensor}}, decode, {true, 8 * getByteWidth(getElementType(tensor)), instruction}};
}

bool isUnsigned(ElementType integer) { return getInfo(integer).kind == ElementKind::Unsigned; }

bool fitsType(Interval range, ElementType integer) {
  return (isUnsigned(integer) ? fitsUnsigned : fitsSigned)(range, 8 * getInfo(integer).bytes);
}

std::optional<Storage> storeSmallIntegers(Operation *op, const Machine &machine,
                                          const Constants &constants) {
  Value weights = op->getOperand(1);
  if (!getElementType(weights).isInteger(32) || !constants.isFixed(weights))
    return std::nullopt;
  Interval lhs = getValueRange(op->getOperand(0));
  Interval rhs = getValueRange(weights);
  const MatrixInstruction *instruction = chooseInstruction(op, machine, ElementType::Int8);
  if (!instruction || !fitsSigned(rhs, 8) || !fitsType(lhs, instruction->lhs))
    instruction = chooseInstruction(op, machine, ElementType::Int16);
  if (instruction && !fitsType(lhs, instruction->lhs))
    instruction = nullptr;
  if (!fitsSigned(rhs, 16) || !rewrite(op, "narrow-integers"))
    return std::nullopt;

  Builder builder(op);
  if (instruction) {
    auto store =
        isUnsigned(instruction->lhs) ? narrowLhs<arith::ExtUIOp> : narrowLhs<arith::ExtSIOp>;
    store(op, getScalarType(op->getContext(), instruction->lhs));
  }
  MapOp codes = narrow(builder, weights, builder.getIntegerType(fitsSigned(rhs, 8) ? 8 : 16));
  constants.inlineWideReads(codes);
  return storeWidened(codes, {arith::ExtSIOp::getOperationName(), op->getContext()},
                      builder.getI32Type(), instruction);
}

/// The cast that gives the tensor's elements, behind any view, if it widens them.
Operation *findWidening(Value tensor) {
  ReadOp view = getViewRead(tensor.getDefiningOp());
  auto map = (view ? view.getTensor() : tensor).getDefiningOp<MapOp>();
  Operation *last = map ? map.getYielded().getDefiningOp() : nullptr;
  return isWidening(last) ? last : nullptr;
}

std::optional<Storage> storeUnwidened(Operation *op, const Machine &machine, Constants &constants) {
  Value weights = op->getOperand(1);
  Operation *widening = findWidening(weights);
  auto read = widening ? widening->getOperand(0).getDefiningOp<ReadOp>() : nullptr;
  if (!read || !isUnconditional(read) || !constants.contains(read.getTensor()))
    return std::nullopt;
  ReadOp view = getViewRead(weights.getDefiningOp());
  Value source = Builder(op).view(read.getTensor(), getShape(weights), [&](const Exprs &position) {
    return compose(read.getPosition(), view ? view.getPosition() : position);
  });
  constants.update(source.getDefiningOp());

  auto widensBFloat = [](Operation *cast) {
    return cast && cast->getOperand(0).getType().isBF16() && cast->getResult(0).getType().isF32();
  };
  const MatrixInstruction *instruction = chooseInstruction(op, machine, ElementType::BFloat16);
  bool takesPairs = instruction && widensBFloat(widening) &&
                    widensBFloat(findWidening(op->getOperand(0))) && rewrite(op, "pair-bfloats");
  if (takesPairs)
    narrowLhs<arith::ExtFOp>(op, read.getType());
  return storeWidened(source, widening->getName(), getElementType(weights),
                      takesPairs ? instruction : nullptr);
}

} // namespace

void narrowDepthwiseInput(Operation *conv, const SizeEstimator &likely) {
  auto input = conv->getOperand(0).getDefiningOp<MapOp>();
  if (ReadOp view = getViewRead(input); view && canInline(view)) {
    input = cast<MapOp>(Builder(conv).clone(*input));
    inlineRead(getViewRead(input));
  }
  auto converted = input ? input.getYielded().getDefiningOp<arith::SIToFPOp>() : nullptr;
  if (!converted || !converted.getIn().getType().isInteger(32) ||
      likely(input.getType().getByteSize()) <= maxWideInputBytes)
    return;
  Interval range = getScalarRange(converted.getIn());
  if (!fitsSigned(range, 16) || !rewrite(conv, "narrow-input"))
    return;
  Builder builder(conv);
  bool isByte = fitsUnsigned(range, 8);
  Value stored = storeNarrow(builder, extractScalar(converted.getIn(), conv),
                             builder.getIntegerType(isByte ? 8 : 16));
  conv->setOperand(0, builder.map(input.getShape(), [&](Body &body) {
    auto extend = isByte ? widen<arith::ExtUIOp> : widen<arith::ExtSIOp>;
    return body.op<arith::SIToFPOp>(converted.getType(),
                                    extend(body, body.readBroadcast(stored), body.getI32Type()));
  }));
}

Storage chooseStorage(Operation *contraction, const Machine &machine, Constants &constants) {
  Value operand = contraction->getOperand(1);
  std::optional<Storage> storage = storeSmallIntegers(contraction, machine, constants);
  storage = storage ? storage : storeUnwidened(contraction, machine, constants);
  storage = storage ? storage : storeQuantized(contraction, constants);
  return storage.value_or(
      Storage{{{operand}},
              [](Body &, ValueRange elements) { return elements[0]; },
              {constants.contains(operand), 8 * getByteWidth(getElementType(operand))}});
}

} // namespace tencast::cpu
