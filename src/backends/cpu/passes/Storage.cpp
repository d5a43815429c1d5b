// Finds the narrow numbers behind a contraction's operands.
#include "backends/cpu/passes/Storage.h"

#include "backends/cpu/passes/HalfProducts.h"
#include "backends/cpu/passes/NarrowTensors.h"
#include "backends/cpu/passes/Regroup.h"
#include "backends/cpu/schedule/Algorithm.h"
#include "backends/cpu/schedule/IntegerWinograd.h"
#include "backends/cpu/schedule/Narrow.h"
#include "graph/Action.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "graph/Sources.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;
using namespace passes;

namespace {

template <typename Widen>
void narrowLhs(Operation *op, Type type) {
  Builder builder(op);
  Value wide = op->getOperand(0);
  Value stored = storeNarrow(builder, wide, type);
  op->setOperand(0, builder.map(getShape(wide), [&](Body &body) {
    return body.op<Widen>(getElementType(wide), body.readBroadcast(stored));
  }));
}

Storage storePlainly(Value tensor, bool isConstant) {
  return {{{tensor}},
          [](Body &, ValueRange elements) { return elements[0]; },
          {isConstant, 8 * getByteWidth(getElementType(tensor))}};
}

Storage storeWidened(Value tensor, mlir::OperationName widening, Type type,
                     const MatrixInstruction *instruction) {
  auto decode = [=](Body &body, ValueRange elements) {
    return body.create(body.getLoc(), widening.getIdentifier(), elements, type)->getResult(0);
  };
  return {{{tensor}}, decode, {true, 8 * getByteWidth(getElementType(tensor)), instruction}};
}

/// Stores an integer contraction's left operand as `type`. With a `group`, it may also rearrange
/// both operands, so that their depth is a multiple of that.
void narrowIntegerLhs(Operation *op, ElementType type, int64_t group = 0) {
  bool isUnsigned = getInfo(type).kind == ElementKind::Unsigned;
  Type stored = getScalarType(op->getContext(), type);
  if (!group || !canRegroup(op) || !needsRegrouping(op, group))
    return (isUnsigned ? narrowLhs<arith::ExtUIOp> : narrowLhs<arith::ExtSIOp>)(op, stored);
  Builder builder(op);
  regroup(
      op, group, [&](Value numbers) { return storeNarrow(builder, numbers, stored); },
      [&](Body &body, Value number) { return widenInteger(body, number, isUnsigned); });
}

std::optional<IntegerWinogradSchedule> considerIntegerWinograd(Operation *op,
                                                               const MatrixInstruction &direct,
                                                               const Machine &machine,
                                                               const SizeEstimator &likely) {
  std::optional<IntegerWinogradChoice> choice = chooseIntegerWinograd(op, direct, machine, likely);
  bool isUsed = choice && agreeOnPacking(op->getOperand(1), "winograd", choice->isFaster) &&
                rewrite(op, "use-integer-winograd");
  return isUsed ? std::optional(choice->schedule) : std::nullopt;
}

std::optional<Storage> storeSmallIntegers(Operation *op, const Machine &machine,
                                          const SizeEstimator &likely, Constants &constants) {
  Value weights = op->getOperand(1);
  if (!getElementType(weights).isInteger(32))
    return std::nullopt;
  bool isFixed = constants.isFixed(weights);
  Interval rhs = getValueRange(weights);
  const MatrixInstruction *instruction = chooseIntegerInstruction(op, machine);
  if (!fitsSigned(rhs, 16) || !(isFixed || (instruction && paysToPackGroups(op))) ||
      !rewrite(op, "narrow-integers"))
    return std::nullopt;

  bool isWide = !fitsSigned(rhs, 8);
  std::optional<IntegerWinogradSchedule> winograd =
      instruction && isFixed ? considerIntegerWinograd(op, *instruction, machine, likely)
                             : std::nullopt;
  if (winograd) {
    instruction = getInstruction(winograd->instruction);
    bool isByte = fitsUnsigned(getValueRange(op->getOperand(0)), 8);
    narrowIntegerLhs(op, isByte ? ElementType::UInt8 : ElementType::Int16);
  } else if (instruction) {
    narrowIntegerLhs(op, instruction->lhs, instruction->depth);
    isWide |= instruction->rhs == ElementType::Int16 &&
              (!isFixed ||
               agreeOnPacking(weights, "wide", storesWide(op, sizeof(int16_t), machine, likely)));
  }

  Builder builder(op);
  Type type = builder.getIntegerType(isWide ? 16 : 8);
  Value operand = op->getOperand(1);
  MapOp codes = (isFixed ? narrow : narrowFromSource)(builder, operand, type);
  if (operand != weights)
    constants.update(operand.getDefiningOp());
  constants.inlineWideReads(codes);
  // Weights that have grown would otherwise not count as a constant.
  codes.setPinned(isFixed && (operand != weights || (isWide && fitsSigned(rhs, 8))));
  Storage storage = storeWidened(codes, {arith::ExtSIOp::getOperationName(), op->getContext()},
                                 builder.getI32Type(), instruction);
  storage.rhs.isConstant = isFixed;
  storage.winograd = winograd;
  return storage;
}

std::optional<Storage> storeUnwidened(Operation *op, const Machine &machine,
                                      const SizeEstimator &likely, Constants &constants) {
  Value weights = op->getOperand(1);
  Value source = getUnwidenedWeights(op, constants);
  if (!source)
    return std::nullopt;
  Operation *widening = findWidening(weights);

  if (const MatrixInstruction *forHalves = findHalfInstruction(op, machine);
      forHalves && rewrite(op, "multiply-halves")) {
    narrowLhs<arith::ExtFOp>(op, getElementType(source));
    return storeWidened(scaleUpHalves(op, source, constants), widening->getName(),
                        getElementType(weights), forHalves);
  }

  auto widensBFloat = [](Operation *cast) {
    return cast && cast->getOperand(0).getType().isBF16() && cast->getResult(0).getType().isF32();
  };
  const MatrixInstruction *instruction = chooseInstruction(op, machine, ElementType::BFloat16);
  bool takesPairs = instruction && widensBFloat(widening) &&
                    widensBFloat(findWidening(op->getOperand(0))) && rewrite(op, "pair-bfloats");
  if (takesPairs)
    narrowLhs<arith::ExtFOp>(op, getElementType(source));
  if (!takesPairs && widensBFloat(widening) &&
      agreeOnPacking(source, "wide", storesWide(op, sizeof(float), machine, likely)) &&
      rewrite(op, "store-wide")) {
    Value wide = Builder(op).map(getShape(source), [&](Body &body) {
      return body.op<arith::ExtFOp>(body.getF32Type(), body.readBroadcast(source));
    });
    wide.getDefiningOp<MapOp>().setPinned(true);
    inlineViews(wide.getDefiningOp<MapOp>());
    return storePlainly(wide, /*isConstant=*/true);
  }
  return storeWidened(source, widening->getName(), getElementType(weights),
                      takesPairs ? instruction : nullptr);
}

} // namespace

Storage chooseStorage(Operation *contraction, const Machine &machine, const SizeEstimator &likely,
                      Constants &constants) {
  Value operand = contraction->getOperand(1);
  std::optional<Storage> storage = storeSmallIntegers(contraction, machine, likely, constants);
  storage = storage ? storage : storeUnwidened(contraction, machine, likely, constants);
  storage = storage ? storage : storeQuantized(contraction, constants);
  return storage.value_or(storePlainly(operand, constants.contains(operand)));
}

} // namespace tencast::cpu
