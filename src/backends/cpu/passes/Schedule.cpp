// The pass `schedule`.
#include "backends/cpu/passes/AttentionOperands.h"
#include "backends/cpu/passes/DepthwiseStorage.h"
#include "backends/cpu/passes/Forests.h"
#include "backends/cpu/passes/Im2col.h"
#include "backends/cpu/passes/NarrowTensors.h"
#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/passes/Storage.h"
#include "backends/cpu/passes/ThinConvolutions.h"
#include "backends/cpu/passes/ThinProducts.h"
#include "backends/cpu/schedule/Depthwise.h"
#include "backends/cpu/schedule/MachinePass.h"
#include "backends/cpu/schedule/Narrow.h"
#include "backends/cpu/schedule/Tiling.h"
#include "graph/Action.h"
#include "graph/Attention.h"
#include "graph/Builder.h"
#include "graph/Constants.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Sources.h"
#include "interpreter/LikelySizes.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;
using namespace passes;

namespace {

/// A computed operand is used in place if no more tiles than this would share a packed copy.
constexpr int64_t maxTilesWithoutPacking = 4;
constexpr int64_t maxTilesOnSpreadRows = 16;

/// Lays a part out as [batch..., panel, taps..., depth, column in panel], the order in which the
/// tiles read it. A group of neighbours along the depth lies side by side in each column.
Value packPart(Builder &builder, const Contraction &shape, int64_t width, int64_t group,
               Value part) {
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
void pack(Operation *op, const Contraction &shape, int64_t width, const Storage &storage) {
  Builder builder(op);
  int64_t group = storage.rhs.getDepthGroup();
  Values packed = llvm::map_to_vector<4>(storage.parts, [&](WeightPart part) {
    return packPart(builder, shape, width, group, part.tensor);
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
bool isUsableInPlace(Value operand, const Contraction &shape, TileShape tile,
                     const SizeEstimator &likely) {
  ReadOp view = getViewRead(operand.getDefiningOp());
  int64_t columnAxis = getTensorType(operand).getRank() - 1;
  if (view && shape.columns != 1 && getDenseOffset(view).getStride(columnAxis) != Expr(1))
    return false;
  if (shape.isDepthwise || likely(shape.columns) <= 2 * tile.getPanelWidth())
    return true;
  // Rows of an odd number of cache lines are aligned, and a panel of them fills all sets evenly.
  Expr rowBytes = getStoredStride(operand, columnAxis - 1) * getByteWidth(getElementType(operand));
  bool isSpread = mod(rowBytes, 2 * cacheLineBytes) == cacheLineBytes;
  return likely(product(shape.rows)) <=
         (isSpread ? maxTilesOnSpreadRows : maxTilesWithoutPacking) * tile.rows;
}

/// Attaches a contraction's schedule, and returns its tile.
TileShape scheduleContraction(Operation *op, const Storage &storage, const Machine &machine,
                              const SizeEstimator &likely) {
  // Entry points that share a weight must pack it alike.
  auto agreeOnWidth = [&](int64_t vectors) {
    return storage.rhs.isConstant ? agreeOnPacking(storage.parts[0].tensor, "panel", vectors)
                                  : vectors;
  };
  if (Contraction(op).isDepthwise) {
    DepthwiseSchedule tiling = chooseDepthwiseTiles(op, storage.rhs.instruction, machine, likely);
    agreeOnWidth(1);
    setSchedule(op, tiling);
    return tiling.getTile();
  }
  if (storage.winograd) {
    setSchedule(op, *storage.winograd);
    return {.lanes = storage.winograd->lanes};
  }
  if (storage.rhs.instruction && storage.rhs.instruction->maySaturate()) {
    TileSchedule tiling = chooseSortedSteps(op, *storage.rhs.instruction, likely);
    setSchedule(op, tiling);
    return tiling.getTile();
  }
  TileSchedule tiling = chooseTiles(op, storage.rhs, machine, likely);
  if (int64_t agreed = agreeOnWidth(tiling.tileVectors); agreed != tiling.tileVectors)
    tiling = chooseTiles(op, storage.rhs, machine, likely, agreed);
  chooseWidening(tiling, op, storage.rhs, machine, likely);
  setSchedule(op, tiling);
  return tiling.getTile();
}

int64_t countWeightBytes(mlir::Block &block) {
  int64_t bytes = 0;
  for (WeightOp weight : getAllOps<WeightOp>(block))
    bytes += weight.getType().getByteSize().getConstantTerm();
  return bytes;
}

class SchedulePass : public MachinePass<SchedulePass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)
  static constexpr llvm::StringLiteral name = "schedule";
  static constexpr llvm::StringLiteral summary = "Tile each contraction, and pack its weights";

  void runFor(const Machine &machine) {
    mlir::Block &block = getOperation().front();
    SizeEstimator likely = interpreter::estimateSizes(getOperation());
    llvm::DenseSet<Operation *> scoreDots;
    for (AttendOp attend : getAllOps<AttendOp>(block)) {
      AttentionSchedule tiling = chooseAttentionTiles(attend, machine, likely);
      setSchedule(attend, tiling);
      arrangeAttentionOperands(attend, tiling.leastNarrowQueries ? tiling.leastNarrowQueries
                                                                 : tiling.getPanelWidth());
      scoreDots.insert(getScoresDot(attend));
    }
    for (ForestOp forest : getAllOps<ForestOp>(block))
      if (fails(scheduleForest(forest, machine)))
        return;
    Constants constants(block);
    recomputeWidenings(block, constants);
    bool areWeightsCold = countWeightBytes(block) > 2 * machine.l2Bytes;
    SmallVector<Operation *> ops = getAllOps(block);
    for (Operation &op : llvm::make_pointee_range(ops)) {
      if (isa<WinogradInputOp, WinogradOutputOp>(op)) {
        Value transformed = isa<WinogradInputOp>(op) ? Value(op.getResult(0)) : op.getOperand(0);
        setSchedule(&op, chooseWinogradTasks(getTensorType(transformed), machine, likely));
      }
      if (!isContraction(&op) || scoreDots.contains(&op) ||
          scheduleIm2col(&op, machine, likely, constants))
        continue;
      if (auto dot = dyn_cast<DotOp>(op);
          dot && !constants.isFixed(dot.getRhs()) && reduceThinProduct(dot, likely))
        continue;
      if (auto conv = dyn_cast<ConvOp>(op); conv && reduceThinConvolution(conv, machine, likely))
        continue;
      const MatrixInstruction *forTaps = Contraction(&op).isDepthwise
                                             ? storeDepthwiseInput(&op, machine, likely, constants)
                                             : nullptr;
      Storage storage = chooseStorage(&op, machine, likely, constants);
      if (forTaps)
        storage.rhs.instruction = forTaps;
      storage.rhs.isCold =
          storage.rhs.isConstant && areWeightsCold && !op.getParentOfType<LoopOp>();
      TileShape tile = scheduleContraction(&op, storage, machine, likely);

      Contraction shape(&op);
      if (forTaps)
        rewrite(&op, "pack", [&] { packTapGroups(&op, storage); });
      else if (storage.rhs.isConstant || storage.rhs.instruction ||
               !isUsableInPlace(op.getOperand(1), shape, tile, likely))
        rewrite(&op, "pack", [&] { pack(&op, shape, tile.getPanelWidth(), storage); });
      else
        note({&op}, "not packed: too few tiles would share a copy of the right operand");
    }
    eraseDeadOps(block);
    pinRequantizedResults(block);
  }
};

} // namespace

std::unique_ptr<mlir::Pass> createSchedulePass(const Target &target) {
  return SchedulePass::create(target);
}

} // namespace tencast::cpu
