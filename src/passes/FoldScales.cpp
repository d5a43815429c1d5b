// The pass `fold-scales`.
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "passes/Bodies.h"
#include "passes/Passes.h"
#include "support/Action.h"
#include "support/IndexSpace.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A map that adds to its input, or multiplies it by, a constant for each output channel.
struct Step {
  MapOp map;
  bool isScale;
  Value constant;
  Exprs constantPosition; ///< Over one index: the channel.
  Exprs position;         ///< Of the map's element, over the indices of the contraction's result.
};

/// Matches the only consumer of `tensor`, whose elements lie at `position`.
std::optional<Step> matchStep(Value tensor, ArrayRef<Expr> position, ArrayRef<Expr> resultShape,
                              const Constants &constants) {
  auto map = dyn_cast_or_null<MapOp>(getOnlyConsumer(tensor));
  bool isBeside = map && map->getBlock() == tensor.getParentBlock();
  Operation *op = isBeside ? map.getYielded().getDefiningOp() : nullptr;
  if (!llvm::isa_and_present<arith::AddFOp, arith::MulFOp>(op))
    return std::nullopt;
  auto data = op->getOperand(0).getDefiningOp<ReadOp>();
  auto factor = op->getOperand(1).getDefiningOp<ReadOp>();
  if (!data || !factor || !isUnconditional(data) || !isUnconditional(factor))
    return std::nullopt;
  if (factor.getTensor() == tensor)
    std::swap(data, factor);
  std::optional<Exprs> inverse =
      invertOffset(getDenseOffset(data), map.getShape(), getShape(tensor));
  if (data.getTensor() != tensor || !constants.contains(factor.getTensor()) || !inverse)
    return std::nullopt;

  Step step{map, isa<arith::MulFOp>(op), factor.getTensor(), {}, compose(*inverse, position)};
  Exprs at = compose(factor.getPosition(), step.position);
  Exprs channelOnly(resultShape.size());
  channelOnly.back() = getIndices(resultShape).back();
  if (compose(at, channelOnly) != at)
    return std::nullopt;
  channelOnly.back() = Expr::index(0, resultShape.back());
  step.constantPosition = compose(at, channelOnly);
  return step;
}

/// The scale, or the shift, that the steps come to for each channel.
Value combine(Builder &builder, ArrayRef<Step> steps, const Expr &channels, bool wantScale) {
  return builder.map(channels, [&](Body &body) {
    Type type = getElementType(steps[0].constant);
    Value total = body.floatConstant(type, wantScale ? 1.0 : -0.0);
    for (const Step &step : steps) {
      Value constant = body.read(step.constant, step.constantPosition);
      if (step.isScale)
        total = body.op<arith::MulFOp>(total, constant);
      else if (!wantScale)
        total = body.op<arith::AddFOp>(total, constant);
    }
    return total;
  });
}

void foldSteps(Operation *contraction, ArrayRef<Step> steps, ArrayRef<Expr> sourcePosition) {
  MapOp last = steps.back().map;
  SmallVector<mlir::Location> locations{contraction->getLoc()};
  for (MapOp map : llvm::map_range(steps, std::mem_fn(&Step::map)))
    locations.push_back(map.getLoc());
  Builder builder(last);
  builder.setLoc(builder.getFusedLoc(locations));

  Value weights = contraction->getOperand(1);
  Expr channels = getShape(weights).back();
  Value scale = combine(builder, steps, channels, /*wantScale=*/true);
  Value shift = combine(builder, steps, channels, /*wantScale=*/false);
  contraction->setOperand(1, builder.map(getShape(weights), [&](Body &body) {
    return body.op<arith::MulFOp>(body.readBroadcast(weights), body.readBroadcast(scale));
  }));
  contraction->moveBefore(last);
  last.replaceAllUsesWith(builder.map(last.getShape(), [&](Body &body) {
    return body.op<arith::AddFOp>(body.read(contraction->getResult(0), sourcePosition),
                                  body.read(shift, sourcePosition.back()));
  }));
  for (Step step : llvm::reverse(steps))
    step.map.erase();
}

void foldScales(Operation *contraction, const Constants &constants) {
  Value result = contraction->getResult(0);
  if (!constants.contains(contraction->getOperand(1)))
    return note({contraction}, "no scale folded: its right operand is not constant");
  SmallVector<Step> steps;
  Value tensor = result;
  Exprs position = getIndices(getShape(result));
  while (std::optional<Step> step = matchStep(tensor, position, getShape(result), constants)) {
    steps.push_back(*step);
    tensor = step->map;
    position = step->position;
  }
  if (llvm::none_of(steps, std::mem_fn(&Step::isScale)))
    return note({contraction}, "no scale folded: no constant factor for each channel follows it");
  std::optional<Exprs> source = invertOffset(getOffset(position, getDenseStrides(getShape(tensor))),
                                             getShape(result), getShape(tensor));
  if (source)
    rewrite(contraction, "fold-scales", [&] { foldSteps(contraction, steps, *source); });
}

class FoldScalesPass : public Pass<FoldScalesPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FoldScalesPass)
  static constexpr llvm::StringLiteral name = "fold-scales";
  static constexpr llvm::StringLiteral summary = "Fold batch norms and other scales into weights";

  void runOnOperation() override {
    mlir::Block &block = getOperation().front();
    Constants constants(block);
    SmallVector<Operation *> contractions;
    for (Operation *op : getAllOps(block))
      if (isContraction(op) && !constants.contains(op->getResult(0)))
        contractions.push_back(op);
    for (Operation *contraction : contractions)
      foldScales(contraction, constants);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createFoldScalesPass() { return std::make_unique<FoldScalesPass>(); }

} // namespace tencast::passes
