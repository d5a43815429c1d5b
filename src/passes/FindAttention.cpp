// The pass `find-attention`. It goes by what maps compute, not by how many of them a model spends
// on it, so a Softmax node and its five steps are alike.
#include "graph/Action.h"
#include "graph/Attention.h"
#include "graph/Builder.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "passes/Bodies.h"
#include "passes/Passes.h"
#include "passes/RowMatcher.h"

#include "mlir/IR/Matchers.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// How many maps may lie between the product and the softmax.
constexpr int maxScoreSteps = 8;

/// Finds the scores of which a tensor is the softmax along its last axis.
class SoftmaxMatcher : public RowMatcher {
public:
  explicit SoftmaxMatcher(Value weights)
      : RowMatcher({getShape(weights), getTensorType(weights).getRank() - 1}) {
    auto map = weights.getDefiningOp<MapOp>();
    if (map && weights.hasOneUse())
      scores = matchWeight(map.getYielded());
  }

  Value scores;
  bool nanToZero = false;

private:
  Value matchWeight(Value weight) {
    // PyTorch writes where(isnan(p), 0, p) for a row that may be masked whole.
    if (auto select = find<arith::SelectOp>(weight)) {
      auto test = find<arith::CmpFOp>(select.getCondition());
      auto zero = find<arith::ConstantOp>(select.getTrueValue());
      weight = select.getFalseValue();
      auto isWeight = [&](Value scalar) {
        return getTensor(weight) && getTensor(scalar) == getTensor(weight);
      };
      nanToZero = test && zero && mlir::matchPattern(zero.getValue(), mlir::m_PosZeroFloat()) &&
                  llvm::all_of(test->getOperands(), isWeight) &&
                  (test.getPredicate() == arith::CmpFPredicate::UNO ||
                   test.getPredicate() == arith::CmpFPredicate::UNE);
      if (!nanToZero)
        return nullptr;
    }
    return findSoftmaxInput(weight);
  }
};

/// Adds the tensors from `tensor` back to a dot, if it comes from one through a few maps, element
/// by element, and nothing else needs those in between.
bool findSteps(Value tensor, const RowFrame &frame, Values &steps) {
  if (!frame.isPerPoint(tensor) || std::ssize(steps) > maxScoreSteps)
    return false;
  steps.push_back(tensor);
  auto leadsToDot = [&](ReadOp read) {
    return frame.isAligned(read) && getOnlyConsumer(read.getTensor()) &&
           findSteps(read.getTensor(), frame, steps);
  };
  auto dot = tensor.getDefiningOp<DotOp>();
  auto map = tensor.getDefiningOp<MapOp>();
  if (dot ? getShape(dot) == frame.getShape() && canGiveScores(dot)
          : map && llvm::any_of(getReads(map), leadsToDot))
    return true;
  steps.pop_back();
  return false;
}

/// PyTorch scales the keys, which would copy a whole cache at each step. This scales the queries,
/// which leaves each product as large as it was. A scale above 1 might make a query overflow.
void moveScaleOffKeys(DotOp dot) {
  ReadOp view = getViewRead(dot.getRhs().getDefiningOp());
  auto keys = (view ? view.getTensor() : dot.getRhs()).getDefiningOp<MapOp>();
  auto scaled = keys ? keys.getYielded().getDefiningOp<arith::MulFOp>() : nullptr;
  llvm::APFloat scale(0.0F);
  if (!scaled || !keys->hasOneUse() || !dot.getRhs().hasOneUse() ||
      !mlir::matchPattern(scaled.getRhs(), mlir::m_ConstantFloat(&scale)) ||
      !(std::abs(scale.convertToFloat()) <= 1) || !rewrite(dot, "scale-queries"))
    return;
  replace(scaled, scaled.getLhs());
  simplifyBody(keys);
  dot.getRhsMutable().assign(collapseViews(dot.getRhs()));
  Value queries = dot.getLhs();
  dot.getLhsMutable().assign(Builder(dot).map(getShape(queries), [&](Body &body) {
    return body.op<arith::MulFOp>(body.readBroadcast(queries),
                                  body.floatConstant(body.getF32Type(), scale.convertToFloat()));
  }));
}

/// The steps after the dot, as one map in the frame's shape.
Value joinSteps(Builder &builder, ArrayRef<Value> steps, const RowFrame &frame) {
  auto locate = [&](const Exprs &) { return frame.getPosition(steps.front()); };
  auto map = builder.view(steps.front(), frame.getShape(), locate).getDefiningOp<MapOp>();
  for (Value step : steps.drop_back()) {
    for (ReadOp read : getReads(map))
      if (read.getTensor() == step && canInline(read))
        inlineRead(read);
    simplifyBody(map);
  }
  return collapseViews(map);
}

class FindAttentionPass : public Pass<FindAttentionPass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FindAttentionPass)
  static constexpr llvm::StringLiteral name = "find-attention";
  static constexpr llvm::StringLiteral summary = "Join a softmax to the product that it weighs";

  void runOnOperation() override {
    mlir::Block &block = getOperation().front();
    for (DotOp dot : getAllOps<DotOp>(block))
      visit(dot);
    eraseDeadOps(block);
  }

private:
  static void visit(DotOp dot) {
    SoftmaxMatcher softmax(dot.getLhs());
    Values steps;
    // The softmax itself uses its scores twice.
    if (!softmax.scores || !softmax.scores.hasNUses(2) ||
        !findSteps(softmax.scores, softmax.frame, steps))
      return;
    if (!getElementType(dot).isF32())
      return note({dot}, "no attention kernel: its softmax is not in float32");
    if (!getShape(dot).back().isConstant() || provablyLess(maxHeadSize, getShape(dot).back()))
      return note({dot}, "no attention kernel: a value has no fixed size of at most {0}",
                  maxHeadSize);
    rewrite(dot, "find-attention", [&] {
      moveScaleOffKeys(steps.back().getDefiningOp<DotOp>());
      Builder builder(dot);
      Value scores = joinSteps(builder, steps, softmax.frame);
      builder.setLoc(builder.getFusedLoc({dot.getLhs().getLoc(), dot.getLoc()}));
      replace(dot, AttendOp::create(builder, dot.getType(), scores, dot.getRhs(), softmax.nanToZero)
                       .getResult());
    });
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createFindAttentionPass() {
  return std::make_unique<FindAttentionPass>();
}

} // namespace tencast::passes
