// Chooses the vector axis, the width and the tasks of a loop nest.
#include "backends/cpu/schedule/Loops.h"

#include "backends/cpu/schedule/Tasks.h"

#include "llvm/Support/MathExtras.h"

#include <bit>

namespace tencast::cpu {
namespace {

using llvm::divideCeilSigned;

/// Above this cost a body has so many live values that four registers' worth would spill.
constexpr int64_t lightBodyCost = 12;
/// Up to here, a core runs the scalar instructions side by side about as fast as one vector's.
constexpr int64_t maxScalarPoints = 4;
constexpr int64_t maxScalarCost = 48;

/// The instructions for one vector of points along `axis`. Unless an access is contiguous or the
/// same for all lanes, it is done lane by lane.
int64_t getVectorCost(const LoopNest &nest, int64_t axis, int64_t lanes) {
  int64_t cost = nest.cost + 1;
  for (const Expr &offset : nest.accesses) {
    std::optional<Expr> stride = offset.getStride(axis);
    if (stride != Expr(0) && stride != Expr(1))
      cost += stride ? lanes : 3 * lanes;
  }
  for (const Expr &offset : nest.stores)
    if (offset.usesIndex(axis) && offset.getStride(axis) != Expr(1))
      cost += lanes;
  return cost;
}

/// For a nest whose operands and results may stay in registers. In a vector, each of a few elements
/// would wait for the slowest, and be moved in and out.
bool prefersScalars(const LoopNest &nest) {
  Expr points = product(nest.extents);
  return points.isConstant() && points != 0 && points.getConstantTerm() <= maxScalarPoints &&
         points.getConstantTerm() * nest.cost <= maxScalarCost;
}

} // namespace

LoopSchedule chooseLoops(const LoopNest &nest, const Machine &machine,
                         const SizeEstimator &likely) {
  int64_t lanes = std::max<int64_t>(machine.vectorBytes / nest.elementBytes, 1);
  LoopSchedule schedule{.inlinesAsScalars = prefersScalars(nest)};
  double best = std::numeric_limits<double>::infinity();
  for (int64_t axis = std::ssize(nest.extents) - 1; axis >= 0; --axis) {
    int64_t extent = likely(nest.extents[axis]);
    int64_t work =
        getVectorCost(nest, axis, std::min(lanes, extent)) * divideCeilSigned(extent, lanes);
    if (double cost = double(work) / double(extent); cost < best)
      std::tie(best, schedule.vectorAxis) = std::pair(cost, axis);
  }

  int64_t axis = schedule.vectorAxis;
  int64_t extent = likely(nest.extents[axis]);
  int64_t vectorCost = getVectorCost(nest, axis, lanes);
  schedule.width = lanes;
  if (nest.extents[axis].isConstant() && extent < lanes)
    schedule.width = int64_t(std::bit_ceil(uint64_t(extent)));
  // Widen while the masked tail wastes under an eighth. Without masks it is done lane by lane.
  bool isContiguous = vectorCost == nest.cost + 1;
  int64_t registers = !isContiguous ? 1 : nest.cost <= lightBodyCost ? 4 : 2;
  for (int64_t width = 2 * lanes; width <= registers * lanes; width *= 2)
    if (machine.hasMaskedMemory
            ? int64_t(llvm::alignTo(extent, width)) * 7 <= extent * 8
            : nest.extents[axis].isConstant() && extent % width < lanes && extent >= width)
      schedule.width = width;

  int64_t rows = 1;
  int64_t vectorWork = vectorCost;
  for (int64_t other = 0; other < std::ssize(nest.extents); ++other)
    if (other != axis)
      (nest.reduced[other] ? vectorWork : rows) *= likely(nest.extents[other]);
  int64_t vectors = divideCeilSigned(extent, lanes);
  int64_t taskVectors = getItemsPerTask(rows * vectors, vectorWork);
  // A free extent may be far longer than is likely.
  if (!nest.reduced[axis] && (taskVectors < vectors || !nest.extents[axis].isConstant())) {
    schedule.pieceLength = int64_t(llvm::alignTo(taskVectors * lanes, schedule.width));
    vectors = std::min(vectors, taskVectors);
  }
  schedule.taskRows = std::max<int64_t>(taskVectors / vectors, 1);
  return schedule;
}

int64_t getLanes(const Machine &machine, ValueRange tensors) {
  int64_t bytes = 4;
  for (Value tensor : tensors)
    bytes = std::max(bytes, graph::getByteWidth(graph::getElementType(tensor)));
  return std::max<int64_t>(machine.vectorBytes / bytes, 1);
}

int64_t fitLanes(int64_t lanes, const Expr &extent) {
  return int64_t(std::bit_ceil(uint64_t(std::clamp<int64_t>(extent.getRange().max, 1, lanes))));
}

} // namespace tencast::cpu
