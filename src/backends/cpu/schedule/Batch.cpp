// Weighs activations that stay in cache against weights that are read again.
#include "backends/cpu/schedule/Batch.h"

#include "graph/Contraction.h"

namespace tencast::cpu {
namespace {

/// A core's share of the last cache, on the small side.
constexpr double cacheBytes = 2 << 20;
/// A free batch runs no slower item by item if it is 1, so it is planned for this many.
constexpr int64_t plannedBatch = 16;
/// A small kernel shares out badly among threads. Starting one takes as long as this many bytes.
constexpr double kernelBytes = 32 << 10;
/// From this many rows on, a product hides the time in which its weights arrive.
constexpr double rowsToHideWeights = 48;

double getLeastBytes(graph::TensorType type) { return double(type.getByteSize().getRange().min); }

} // namespace

bool outgrowsCache(graph::TensorType item, const Expr &batch) {
  int64_t items = batch.asConstant().value_or(std::min(plannedBatch, batch.getRange().max));
  return getLeastBytes(item) * double(items) > cacheBytes;
}

double estimateSplitGain(Operation *op, graph::TensorType item, const Expr &batch) {
  // Maps and concatenations mostly become part of another kernel.
  if (isa<graph::MapOp, graph::ConcatOp>(op))
    return 0;
  double gain = (outgrowsCache(item, batch) ? 2 * getLeastBytes(item) : 0) - kernelBytes;
  if (!graph::isContraction(op) ||
      (isa<graph::DotOp>(op) && graph::getShape(op->getOperand(1)).size() > 2))
    return gain;
  auto rows = double(product(item.getShape().drop_back()).getRange().min);
  return gain - getLeastBytes(graph::getTensorType(op->getOperand(1))) *
                    std::max(1 - rows / rowsToHideWeights, 0.0);
}

} // namespace tencast::cpu
