// The pass `fuse`: what this back end's emitters can do in one kernel.
#include "backends/cpu/passes/Passes.h"
#include "backends/cpu/schedule/QuantizedMarks.h"
#include "backends/cpu/schedule/Schedules.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"
#include "graph/Pass.h"
#include "passes/Fuse.h"

namespace tencast::cpu {

using namespace graph;

namespace {

bool takesEpilogue(Operation *op) {
  return isa<DotOp, ConvOp, AttendOp, WinogradOutputOp, LookupOp>(op);
}

/// Of the vectors in which the op's results come.
int64_t getResultLanes(Operation *op) {
  if (isa<AttendOp>(op))
    return getSchedule<AttentionSchedule>(op).lanes;
  if (isa<WinogradOutputOp>(op))
    return getSchedule<WinogradSchedule>(op).lanes;
  if (hasSchedule<IntegerWinogradSchedule>(op))
    return getSchedule<IntegerWinogradSchedule>(op).lanes;
  if (hasSchedule<Im2colSchedule>(op))
    return getSchedule<Im2colSchedule>(op).epilogueLanes;
  return Contraction(op).isDepthwise ? getSchedule<DepthwiseSchedule>(op).lanes
                                     : getSchedule<TileSchedule>(op).lanes;
}

/// Whether each aligned vector along the last axis of `shape` has consecutive offsets.
bool keepsVectorsWhole(const Expr &offset, ArrayRef<Expr> shape, int64_t lanes) {
  if (shape.empty())
    return true;
  Exprs indices = getIndices(shape);
  int64_t laneId = std::ssize(shape);
  if (divideExactly(shape.back(), lanes))
    indices.back() =
        Expr::index(laneId + 1, floorDiv(shape.back(), lanes)) * lanes + Expr::index(laneId, lanes);
  else
    indices.back() = Expr::index(laneId, shape.back());
  return indices.back() == 0 || lanes == 1 || offset.compose(indices).getStride(laneId) == Expr(1);
}

bool canStoreAt(Operation *op, ArrayRef<Expr> shape, const Expr &offset) {
  // A lookup's vectors start anywhere in a row.
  if (isa<LookupOp>(op))
    return !shape.empty() &&
           (shape.back() == 1 || offset.getStride(std::ssize(shape) - 1) == Expr(1));
  return keepsVectorsWhole(offset, shape, getResultLanes(op));
}

/// Whether the map widens the numbers that it reads, and takes one zero point off them all.
bool centers(MapOp map) {
  auto difference = map.getYielded().getDefiningOp<arith::SubIOp>();
  Operation *widening = difference ? difference.getLhs().getDefiningOp() : nullptr;
  if (!isWidening(widening) || !widening->getOperand(0).getDefiningOp<ReadOp>())
    return false;
  auto zeroPoint = difference.getRhs().getDefiningOp<ReadOp>();
  return zeroPoint ? zeroPoint.getPosition().empty()
                   : bool(difference.getRhs().getDefiningOp<arith::ConstantOp>());
}

bool readsInPlace(MapOp view, mlir::OpOperand &operand) {
  Operation *op = operand.getOwner();
  ReadOp read = getViewRead(view);
  if (!isContraction(op))
    return read && (isa<ReduceOp>(op) || operand.getOperandNumber() == 1);
  if (hasSchedule<Im2colSchedule>(op))
    return true;
  // `schedule` leaves views of what it has laid out, which may widen or decode. On the right, it
  // leaves no bad one.
  SmallVector<ReadOp> reads = getReads(view);
  bool isDecoded = view.getYielded().getDefiningOp()->hasAttr(scalesMark);
  bool isLaidOut = llvm::all_of(reads, [&](ReadOp stored) {
    auto source = stored.getTensor().getDefiningOp<MapOp>();
    bool isCodebook = isDecoded && !stored.getDynamic().empty();
    return isCodebook || (source && source.getPinned() && isUnconditional(stored));
  });
  bool isRhs = operand.getOperandNumber() == 1;
  bool widens =
      reads.size() == 1 && llvm::all_of(view.getBody()->without_terminator(), [](auto &x) {
        return isWidening(&x) || isa<ReadOp, arith::SIToFPOp>(x);
      });
  Contraction shape(op);
  if (read ? isRhs
           : isLaidOut && (isRhs ? !reads.empty() : widens || (shape.isDepthwise && centers(view))))
    return true;
  if (!read)
    return false;
  std::optional<Expr> stride = getDenseOffset(read).getStride(view.getType().getRank() - 1);
  bool needsContiguous = shape.isDepthwise || !shape.lhsGuards.empty();
  return stride && (!needsContiguous || *stride == 1 || view.getShape().back() == 1);
}

constexpr passes::FusionRules fusionRules{.storeAndLoadCost = 4,
                                          .maxSingleRow = 32 << 10,
                                          .maxStridedRow = 4,
                                          .minScanLines = 4,
                                          .takesEpilogue = takesEpilogue,
                                          .canStoreAt = canStoreAt,
                                          .readsInPlace = readsInPlace};

class FusePass : public Pass<FusePass> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FusePass)
  static constexpr llvm::StringLiteral name = "fuse";
  static constexpr llvm::StringLiteral summary = "Group operations into kernels";

  void runOnOperation() override { passes::fuse(getOperation(), fusionRules); }
};

} // namespace

std::unique_ptr<mlir::Pass> createFusePass() { return std::make_unique<FusePass>(); }

} // namespace tencast::cpu
