// The pass `schedule`.
#include "graph/Attention.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "graph/Sources.h"
#include "passes/AttentionOperands.h"
#include "passes/Bodies.h"
#include "passes/Passes.h"
#include "schedule/Tiling.h"
#include "support/Action.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A computed operand is used in place if no more tiles than this would share a packed copy.
constexpr int64_t maxTilesWithoutPacking = 4;

/// A constant operand as it is stored, and the conversion that widens it to the contraction's type.
struct Stored {
  Value tensor;
  Operation *widening = nullptr;
};

/// Looks through a widening cast of a constant, and the view around it, so that 16-bit weights are
/// packed in 16 bits.
Stored findStored(Builder &builder, Value operand, Constants &constants) {
  ReadOp view = getViewRead(operand.getDefiningOp());
  auto map = (view ? view.getTensor() : operand).getDefiningOp<MapOp>();
  Operation *widening = map ? map.getYielded().getDefiningOp() : nullptr;
  if (!llvm::isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(widening))
    return {operand};
  auto read = widening->getOperand(0).getDefiningOp<ReadOp>();
  if (!read || !isUnconditional(read) || !constants.contains(read.getTensor()))
    return {operand};
  Value narrow = builder.view(read.getTensor(), getShape(operand), [&](const Exprs &position) {
    return compose(read.getPosition(), view ? view.getPosition() : position);
  });
  constants.update(narrow.getDefiningOp());
  return {narrow, widening};
}

/// Lays the operand out as [batch..., panel, taps..., depth, column in panel], the order in which
/// the tiles read it, and gives the contraction a view of that.
void pack(Operation *op, const Contraction &shape, const Expr &width, Stored stored) {
  Builder builder(op);
  Exprs packedShape = shape.batch;
  packedShape.push_back(ceilDiv(shape.columns, width));
  llvm::append_range(packedShape, shape.getSummedExtents());
  packedShape.push_back(width);
  size_t panelAxis = shape.batch.size();

  Value packed = builder.map(packedShape, [&](Body &body) {
    ArrayRef<Expr> at = body.getPosition();
    Exprs indices(at.take_front(panelAxis));
    indices.append(shape.rows.size(), 0);
    llvm::append_range(indices, at.drop_front(panelAxis + 1));
    indices.back() += at[panelAxis] * width;
    return body.read(stored.tensor, compose(shape.rhsPosition, indices),
                     shape.columns - 1 - indices.back());
  });
  packed.getDefiningOp<MapOp>().setPinned(true);
  inlineViews(packed.getDefiningOp<MapOp>());

  op->setOperand(1, builder.map(getShape(stored.tensor), [&](Body &body) {
    Exprs at = body.getPosition();
    Expr column = at.back();
    if (isa<ConvOp>(op) && !shape.isDepthwise) {
      at.insert(at.begin(), floorDiv(column, shape.columns));
      column = mod(column, shape.columns);
    }
    at.back() = mod(column, width);
    at.insert(at.begin() + panelAxis, floorDiv(column, width));
    Value element = body.read(packed, at);
    if (!stored.widening)
      return element;
    Operation *widened = body.clone(*stored.widening);
    widened->setOperand(0, element);
    return Value(widened->getResult(0));
  }));
}

/// Whether tiles can read a computed operand where it lies at no great loss.
bool isUsableInPlace(Value operand, const Contraction &shape, const schedule::Tiling &tiling,
                     const schedule::Estimator &likely) {
  ReadOp view = getViewRead(operand.getDefiningOp());
  int64_t columnAxis = getTensorType(operand).getRank() - 1;
  if (view && shape.columns != 1 && getDenseOffset(view).getStride(columnAxis) != Expr(1))
    return false;
  return shape.isDepthwise || likely(shape.columns) <= 2 * tiling.getPanelWidth() ||
         likely(product(shape.rows)) <= maxTilesWithoutPacking * tiling.tileRows;
}

class SchedulePass : public TargetedPass<SchedulePass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)
  static constexpr llvm::StringLiteral name = "schedule";
  static constexpr llvm::StringLiteral summary = "Tile each contraction, and pack its weights";

  void runOnOperation() override {
    std::optional<Target> target = getTarget();
    if (!target)
      return;
    mlir::Block &block = getOperation().front();
    schedule::Estimator likely(getSignature(getOperation()));
    llvm::DenseSet<Operation *> scoreDots;
    for (AttendOp attend : getAllOps<AttendOp>(block)) {
      schedule::Tiling tiling = schedule::chooseAttentionTiling(attend, *target, likely);
      tiling.attachTo(attend);
      arrangeAttentionOperands(attend, tiling.getPanelWidth());
      scoreDots.insert(getScoresDot(attend));
    }
    Constants constants(block);
    SmallVector<Operation *> ops = getAllOps(block);
    for (Operation &op : llvm::make_pointee_range(ops)) {
      if (isa<WinogradInputOp, WinogradOutputOp>(op)) {
        Value squares = isa<WinogradInputOp>(op) ? Value(op.getResult(0)) : op.getOperand(0);
        schedule::chooseTransformTiling(getTensorType(squares), *target, likely).attachTo(&op);
      }
      if (!isContraction(&op) || scoreDots.contains(&op))
        continue;
      Builder builder(&op);
      Stored stored = findStored(builder, op.getOperand(1), constants);
      bool isConstant = constants.contains(stored.tensor);
      schedule::Tiling tiling = schedule::chooseTiling(&op, isConstant, *target, likely);
      if (isConstant)
        if (int64_t agreed = agreeOnPacking(stored.tensor, "panel", tiling.tileVectors);
            agreed != tiling.tileVectors)
          tiling = schedule::chooseTiling(&op, isConstant, *target, likely, agreed);
      tiling.attachTo(&op);

      Contraction shape(&op);
      if (isConstant || !isUsableInPlace(op.getOperand(1), shape, tiling, likely))
        rewrite(&op, "pack", [&] { pack(&op, shape, tiling.getPanelWidth(), stored); });
      else
        note({&op}, "not packed: too few tiles would share a copy of the right operand");
    }
    eraseDeadOps(block);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createSchedulePass(const Target &target) {
  return SchedulePass::create(target);
}

} // namespace tencast::passes
