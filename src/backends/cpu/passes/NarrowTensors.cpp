// Finds the narrow tensor that a wide one was made from.
#include "backends/cpu/passes/NarrowTensors.h"

#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "passes/Bodies.h"

namespace tencast::cpu {

using namespace graph;
using namespace passes;

namespace {

/// Widening a number and taking its zero point off costs no more than this.
constexpr int64_t maxCenteringCost = 3;
/// Converting and scaling it as well.
constexpr int64_t maxDequantizingCost = maxCenteringCost + 2;

/// Has the map compute what it reads, as long as that is one tensor wider than `bytes`, and cheap.
void inlineWideSources(MapOp map, int64_t bytes, int64_t maxCost) {
  auto isCheap = [&](ReadOp read) {
    return canInline(read) && getCost(read.getTensor().getDefiningOp()) <= maxCost &&
           getByteWidth(read.getType()) > bytes;
  };
  for (auto reads = getReads(map); reads.size() == 1 && isCheap(reads[0]); reads = getReads(map)) {
    inlineRead(reads[0]);
    simplifyBody(map);
  }
}

/// Whether the map and those before it take at most `cost` to compute it from 8 or 16 bits.
bool widensCodes(MapOp map, int64_t cost) {
  SmallVector<ReadOp> reads = getReads(map);
  cost -= getCost(map) - 1;
  if (reads.size() != 1 || !isUnconditional(reads[0]) || map.getPinned() || cost < 1)
    return false;
  Type source = reads[0].getType();
  return source.isInteger(8) || source.isInteger(16) ||
         (canInline(reads[0]) && widensCodes(reads[0].getTensor().getDefiningOp<MapOp>(), cost));
}

} // namespace

MapOp narrow(Builder &builder, Value tensor, Type type) {
  auto compute = [&](Body &body) {
    Value wide = body.readBroadcast(tensor);
    return type.isInteger() ? body.op<arith::TruncIOp>(type, wide)
                            : body.op<arith::TruncFOp>(type, wide);
  };
  return builder.map(getShape(tensor), compute).getDefiningOp<MapOp>();
}

MapOp narrowFromSource(Builder &builder, Value wide, Type type) {
  MapOp map = narrow(builder, wide, type);
  // One more step may shift the centred numbers into other bytes.
  inlineWideSources(map, getByteWidth(type), maxCenteringCost + 1);
  return map;
}

Value storeNarrow(Builder &builder, Value wide, Type type) {
  MapOp map = narrowFromSource(builder, wide, type);
  if (auto source = collapseViews(map).getDefiningOp<MapOp>())
    map = source;
  map.setPinned(true);
  return map;
}

Value widenInteger(Body &body, Value number, bool isUnsigned) {
  return isUnsigned ? body.op<arith::ExtUIOp>(body.getI32Type(), number)
                    : body.op<arith::ExtSIOp>(body.getI32Type(), number);
}

void recomputeWidenings(mlir::Block &block, const Constants &constants) {
  for (MapOp map : getAllOps<MapOp>(block)) {
    if (map->use_empty() || getOnlyConsumer(map) || constants.isFixed(map) ||
        getByteWidth(getElementType(map)) < int64_t(sizeof(int32_t)) ||
        !widensCodes(map, maxDequantizingCost) || !rewrite(map, "recompute-widening"))
      continue;
    inlineWideSources(map, sizeof(int16_t), maxDequantizingCost);
    for (Operation *user : llvm::to_vector(map->getUsers()))
      if (auto read = dyn_cast<ReadOp>(user);
          read && !getViewRead(read->getParentOp()) && canInline(read))
        inlineRead(read);
  }
}

void pinRequantizedResults(mlir::Block &block) {
  /// What a tensor is computed from, by maps that nothing else needs.
  struct Chain {
    Operation *contraction;
    MapOp codes; ///< The last of those maps that is narrow, if any.
  };
  llvm::DenseMap<Value, Chain> chains;
  auto pin = [](MapOp codes) {
    if (codes && !codes.getPinned() && rewrite(codes, "pin-codes"))
      codes.setPinned(true);
  };
  for (Operation *op : getAllOps(block)) {
    if (isContraction(op) && getElementType(op->getResult(0)).isInteger(32))
      chains[op->getResult(0)] = {op, nullptr};
    if (!isa<MapOp, ReduceOp>(op))
      continue;
    std::optional<Chain> latest;
    for (Value operand : getTensorOperands(op)) {
      Chain chain = chains.lookup(operand);
      if (!chain.contraction || chain.contraction->getBlock() != op->getBlock() ||
          getOnlyConsumer(operand) != op)
        continue;
      if (latest && latest->contraction->isBeforeInBlock(chain.contraction))
        std::swap(*latest, chain);
      if (latest && latest->contraction != chain.contraction)
        pin(chain.codes);
      latest = latest.value_or(chain);
    }
    auto map = dyn_cast<MapOp>(op);
    if (!latest || (map && map.getPinned()))
      continue;
    if (map) {
      Type type = getElementType(map);
      chains[map] = {latest->contraction,
                     type.isInteger(8) || type.isInteger(16) ? map : latest->codes};
    } else if (latest->codes && getTensorType(op->getOperand(0)).getElementCount() ==
                                    latest->codes.getType().getElementCount()) {
      // Overlapping windows would widen each number several times.
      pin(latest->codes);
    }
  }
}

} // namespace tencast::cpu
