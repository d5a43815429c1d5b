// The pass `use-integers`. Exporters write a quantised product in floats or in integers; this moves
// it to integers, whose sums are exact.
#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/passes/SmallWeights.h"
#include "backends/cpu/passes/ZeroPoints.h"
#include "backends/cpu/schedule/MachinePass.h"
#include "backends/cpu/schedule/Narrow.h"
#include "graph/Action.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Ranges.h"
#include "interpreter/ConstantFloats.h"
#include "mlir/IR/Matchers.h"

namespace tencast::cpu {

using namespace graph;

namespace {

/// From a product through its bias, a residual and an activation, each quantised in between.
constexpr int maxRequantizationSteps = 12;

/// An operand that is `float(codes) * scale`. Positions are over the operand's indices.
struct Dequantized {
  Value codes;
  Exprs codesPosition;
  Operation *scale; ///< A constant or a read.
  Exprs scalePosition;

  Value viewCodes(Builder &builder, Value operand) const {
    return builder.view(codes, getShape(operand), [&](const Exprs &) { return codesPosition; });
  }

  /// `position` is one in the operand.
  Value readScale(Body &body, ArrayRef<Expr> position) const {
    auto read = dyn_cast<ReadOp>(scale);
    return read ? body.read(read.getTensor(), compose(scalePosition, position))
                : Value(body.clone(*scale)->getResult(0));
  }

  /// The largest float, unless the scale is a constant.
  double getLargestScale() const {
    if (auto constant = dyn_cast<arith::ConstantFloatOp>(scale))
      return std::abs(constant.value().convertToDouble());
    return std::fmin(interpreter::findLargestMagnitude(cast<ReadOp>(scale).getTensor()),
                     std::numeric_limits<float>::max());
  }
};

/// The scale may vary along the last axis if it is `perColumn`, and along no other.
std::optional<Dequantized> matchDequantized(Value operand, bool perColumn) {
  ReadOp view = getViewRead(operand.getDefiningOp());
  Exprs position = view ? Exprs(view.getPosition()) : getIndices(getShape(operand));
  auto map = (view ? view.getTensor() : operand).getDefiningOp<MapOp>();
  auto scaled = map ? map.getYielded().getDefiningOp<arith::MulFOp>() : nullptr;
  auto converted = scaled ? scaled.getLhs().getDefiningOp<arith::SIToFPOp>() : nullptr;
  auto codes = converted ? converted.getIn().getDefiningOp<ReadOp>() : nullptr;
  if (!codes || !isUnconditional(codes) || !codes.getType().isInteger(32) ||
      !fitsSigned(getValueRange(codes.getTensor()), 16))
    return std::nullopt;

  Dequantized found{codes.getTensor(), compose(codes.getPosition(), position),
                    scaled.getRhs().getDefiningOp()};
  auto scale = dyn_cast<ReadOp>(found.scale);
  if (scale ? !isUnconditional(scale) : !isa<arith::ConstantOp>(found.scale))
    return std::nullopt;
  if (scale)
    found.scalePosition = compose(scale.getPosition(), position);
  Exprs kept(getShape(operand).size());
  if (perColumn)
    kept.back() = getIndices(getShape(operand)).back();
  return compose(found.scalePosition, kept) == found.scalePosition ? std::optional(found)
                                                                   : std::nullopt;
}

/// A bound on every partial sum of the contraction, given integer operands.
double getLargestSum(Operation *contraction, Value lhs, Value rhs) {
  auto getLargest = [](Interval range) { return double(std::max(-range.min, range.max)); };
  return getLargest(getValueRange(lhs)) * getLargest(getValueRange(rhs)) *
         double(product(Contraction(contraction).getSummedExtents()).getRange().max);
}

/// Gives the contraction that there is afterwards.
Operation *moveToIntegers(Operation *contraction) {
  Value input = contraction->getOperand(0);
  Value weights = contraction->getOperand(1);
  std::optional<Dequantized> lhs = matchDequantized(input, /*perColumn=*/false);
  std::optional<Dequantized> rhs = matchDequantized(weights, /*perColumn=*/true);
  if (!lhs || !rhs || getLargestSum(contraction, lhs->codes, rhs->codes) > INT32_MAX)
    return contraction;
  // If the joined scale overflowed, a sum of zero would give NaN.
  if (!(lhs->getLargestScale() * rhs->getLargestScale() <= std::numeric_limits<float>::max()) ||
      !rewrite(contraction, "use-integers"))
    return contraction;
  Builder builder(contraction);
  Exprs column(getShape(weights).size());
  Value scales = builder.map(getShape(weights).back(), [&](Body &body) {
    column.back() = body.getPosition()[0];
    Value lhsScale = lhs->readScale(body, {});
    return body.op<arith::MulFOp>(lhsScale, rhs->readScale(body, column));
  });
  return retype(contraction, {lhs->viewCodes(builder, input), rhs->viewCodes(builder, weights)},
                [&](Body &body, Value sum) {
                  Value converted = body.op<arith::SIToFPOp>(body.getF32Type(), sum);
                  return body.op<arith::MulFOp>(converted, body.readBroadcast(scales),
                                                arith::FastMathFlags::contract);
                });
}

/// Gives a depthwise convolution of float weights its input's codes, as floats, and moves their
/// scale to the weights. `schedule` can then keep the input narrow.
void moveScaleToWeights(Operation *conv, Constants &constants) {
  Value input = conv->getOperand(0);
  Value weights = conv->getOperand(1);
  std::optional<Dequantized> lhs = matchDequantized(input, /*perColumn=*/false);
  // A scale above 1 might make a weight overflow.
  if (!lhs || !isa<arith::ConstantOp>(lhs->scale) || !(lhs->getLargestScale() <= 1) ||
      !rewrite(conv, "scale-weights"))
    return;
  Builder builder(conv);
  Value codes = lhs->viewCodes(builder, input);
  conv->setOperand(0, builder.map(getShape(input), [&](Body &body) {
    return body.op<arith::SIToFPOp>(body.getF32Type(), body.readBroadcast(codes));
  }));
  conv->setOperand(1, builder.map(getShape(weights), [&](Body &body) {
    Value weight = body.readBroadcast(weights);
    return body.op<arith::MulFOp>(weight, lhs->readScale(body, {}));
  }));
  constants.update(conv->getOperand(1).getDefiningOp());
}

/// In the maps that follow a quantised product, multiplies by the inverse of each constant scale,
/// and lets products and sums fuse. A value within rounding of a tie may then take the other step.
void loosenRequantization(Value tensor, int depth, llvm::DenseSet<Operation *> &seen) {
  for (Operation *user : tensor.getUsers()) {
    auto map = dyn_cast<MapOp>(getConsumer(user));
    if (!map || depth == 0 || !seen.insert(map).second)
      continue;
    Body body(map.getLoc(), map.getBody(), map.getShape());
    for (auto division : llvm::make_early_inc_range(map.getOps<arith::DivFOp>())) {
      llvm::APFloat scale(0.0F);
      if (!division.getType().isF32() ||
          !llvm::all_of(division->getUsers(), llvm::IsaPred<math::RoundEvenOp>) ||
          !mlir::matchPattern(division.getRhs(), mlir::m_ConstantFloat(&scale)) ||
          !std::isnormal(1 / scale.convertToFloat()) || !rewrite(division, "invert-scale"))
        continue;
      body.setInsertionPoint(division);
      Value inverse = body.floatConstant(division.getType(), 1 / scale.convertToFloat());
      replace(division, body.op<arith::MulFOp>(division.getLhs(), inverse));
    }
    for (Operation &op : *map.getBody())
      if (isa<arith::MulFOp, arith::AddFOp>(op))
        op.setAttr("fastmath",
                   arith::FastMathFlagsAttr::get(op.getContext(), arith::FastMathFlags::contract));
    loosenRequantization(map, depth - 1, seen);
  }
}

class UseIntegersPass : public MachinePass<UseIntegersPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UseIntegersPass)
  static constexpr llvm::StringLiteral name = "use-integers";
  static constexpr llvm::StringLiteral summary = "Sum quantised products in integers";

  void runFor(const Machine &machine) {
    mlir::Block &block = getOperation().front();
    Constants constants(block);
    SizeEstimator likely(getSignature(getOperation()));
    llvm::DenseSet<Operation *> loosened;
    // Replaced ops stay behind, dead, so that `constants` never sees a reused address.
    for (Operation *op : llvm::filter_to_vector(getAllOps(block), isContraction)) {
      bool isFixed = constants.isFixed(op->getOperand(1));
      if (isFixed && matchDequantized(op->getOperand(0), /*perColumn=*/false))
        loosenRequantization(op->getResult(0), maxRequantizationSteps, loosened);
      bool takesBytes = findIntegerInstruction(op, machine, ElementType::Int8);
      if (isFixed && getElementType(op->getResult(0)).isF32() &&
          (takesBytes || findIntegerInstruction(op, machine, ElementType::Int16) ||
           Contraction(op).isDepthwise)) {
        op = moveToIntegers(op);
        constants.update(op->getOperand(1).getDefiningOp());
      }
      if (isFixed && getElementType(op->getResult(0)).isF32() && Contraction(op).isDepthwise)
        moveScaleToWeights(op, constants);
      if (!getElementType(op->getResult(0)).isInteger(32))
        continue;
      if (const MatrixInstruction *saturating =
              findIntegerInstruction(op, machine, ElementType::Int8, /*maySaturate=*/true);
          isFixed && !takesBytes && saturating && canSortSteps(op, likely) &&
          hasSmallWeights(op, *saturating))
        rewrite(op, "sort-steps", [&] {
          op->setDiscardableAttr(smallWeightsMark, mlir::UnitAttr::get(&getContext()));
        });
      bool usesGroups = isFixed || paysToPackGroups(op);
      if (usesGroups && takesBytes)
        op = shiftWeightsIntoBytes(op, constants, likely);
      if (const MatrixInstruction *forBytes =
              usesGroups ? findByteInstruction(op, machine) : nullptr)
        op = shiftIntoBytes(op, *forBytes, constants);
    }
    eraseDeadOps(block);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createUseIntegersPass(const Target &target) {
  return UseIntegersPass::create(target);
}

} // namespace tencast::cpu
