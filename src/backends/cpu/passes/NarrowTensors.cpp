// Finds the narrow tensor that a wide one was made from.
#include "backends/cpu/passes/NarrowTensors.h"

#include "graph/Action.h"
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

} // namespace tencast::cpu
