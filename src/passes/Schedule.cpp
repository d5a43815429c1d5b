// The pass `schedule`.
#include "graph/Action.h"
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
#include "passes/Storage.h"
#include "schedule/Tiling.h"

namespace tencast::passes {

using namespace graph;

namespace {

/// A computed operand is used in place if no more tiles than this would share a packed copy.
constexpr int64_t maxTilesWithoutPacking = 4;

/// Lays a part out as [batch..., panel, taps..., depth, column in panel], the order in which the
/// tiles read it. A group of neighbours along the depth lies side by side in each column.
Value packPart(Builder &builder, const Contraction &shape, const schedule::Tiling &tiling,
               Value part) {
  int64_t width = tiling.getPanelWidth();
  int64_t group = tiling.depthGroup;
  Exprs packedShape = shape.batch;
  packedShape.push_back(ceilDiv(shape.columns, width));
  llvm::append_range(packedShape, shape.taps);
  packedShape.append({floorDiv(getShape(part).end()[-2], group), width * group});
  size_t panelAxis = shape.batch.size();

  Value packed = builder.map(packedShape, [&](Body &body) {
    ArrayRef<Expr> at = body.getPosition();
    Exprs indices(at.take_front(panelAxis));
    indices.append(shape.rows.size(), 0);
    llvm::append_range(indices, at.drop_front(panelAxis + 1));
    indices.end()[-2] = indices.end()[-2] * group + mod(at.back(), group);
    indices.back() = floorDiv(at.back(), group) + at[panelAxis] * width;
    return body.read(part, compose(shape.rhsPosition, indices), shape.columns - 1 - indices.back());
  });
  packed.getDefiningOp<MapOp>().setPinned(true);
  inlineViews(packed.getDefiningOp<MapOp>());
  return packed;
}

/// Gives the contraction a map that decodes its right operand from packed parts.
void pack(Operation *op, const Contraction &shape, const schedule::Tiling &tiling,
          const Storage &storage) {
  Builder builder(op);
  int64_t width = tiling.getPanelWidth();
  int64_t group = tiling.depthGroup;
  Values packed = llvm::map_to_vector<4>(storage.parts, [&](Storage::Part part) {
    return packPart(builder, shape, tiling, part.tensor);
  });
  op->setOperand(1, builder.map(getShape(op->getOperand(1)), [&](Body &body) {
    Values elements;
    for (auto [part, panels] : llvm::zip_equal(storage.parts, packed)) {
      Exprs at = body.getPosition();
      Expr column = at.back();
      if (isa<ConvOp>(op) && !shape.isDepthwise) {
        at.insert(at.begin(), floorDiv(column, shape.columns));
        column = mod(column, shape.columns);
      }
      at.back() = mod(column, width) * group + mod(at.end()[-2], group);
      at.end()[-2] = floorDiv(at.end()[-2], group * part.span);
      at.insert(at.begin() + shape.batch.size(), floorDiv(column, width));
      elements.push_back(body.read(panels, at));
    }
    return storage.decode(body, elements);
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
      if (Contraction(&op).isDepthwise)
        narrowDepthwiseInput(&op, likely);
      Storage storage = chooseStorage(&op, *target, constants);
      bool isConstant = storage.rhs.isConstant;
      schedule::Tiling tiling = schedule::chooseTiling(&op, storage.rhs, *target, likely);
      if (isConstant)
        if (int64_t agreed = agreeOnPacking(storage.parts[0].tensor, "panel", tiling.tileVectors);
            agreed != tiling.tileVectors)
          tiling = schedule::chooseTiling(&op, storage.rhs, *target, likely, agreed);
      tiling.attachTo(&op);

      Contraction shape(&op);
      if (isConstant || !isUsableInPlace(op.getOperand(1), shape, tiling, likely))
        rewrite(&op, "pack", [&] { pack(&op, shape, tiling, storage); });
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
