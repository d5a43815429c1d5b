// Chooses which lines of a Fourier transform share a vector, from the strides of its loads and
// stores, and declares its use of memory.
#include "backends/cpu/kernels/FourierStages.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/FourierMaps.h"

namespace tencast::cpu {
namespace {

/// Lines that need more go into planned memory.
constexpr int64_t maxFourierStackBytes = 72 << 10;
constexpr int64_t maxSmallFourierStackBytes = 1 << 10;
/// The butterflies repeat a map that they evaluate themselves, once for each of their elements.
constexpr int64_t maxUnstagedCost = 8;

/// Where a formula loads or stores.
struct FourierAccess {
  const Formula::Node *node;
  /// The elements that it takes at each position.
  int64_t elements = 1;
};

SmallVector<FourierAccess> getOperandAccesses(codegen::FourierMaps &maps) {
  SmallVector<FourierAccess> accesses;
  for (const Formula::Node &node : maps.before.getNodes())
    if (node.kind == Formula::Node::Load)
      accesses.push_back({&node});
  return accesses;
}

SmallVector<FourierAccess> getResultAccesses(codegen::FourierMaps &maps) {
  SmallVector<FourierAccess> accesses;
  for (auto [id, node] : llvm::enumerate(maps.after.getNodes()))
    if (node.kind == Formula::Node::Load)
      accesses.push_back({&node, 1 + llvm::count_if(maps.outputs, [id](const auto &output) {
                                   return output.place == id && output.isPaired;
                                 })});
  return accesses;
}

/// The instructions for a vector along an axis: a few contiguous loads and shuffles, or a gather.
double rateFourierAccesses(ArrayRef<FourierAccess> accesses, int64_t axis, int64_t lanes) {
  int64_t cost = 0;
  for (const auto &[node, elements] : accesses) {
    std::optional<Expr> stride = node->exprs[0].getStride(axis);
    int64_t step = stride && stride->isConstant() ? std::abs(stride->getConstantTerm()) : lanes;
    cost += step <= elements ? elements : 2 * std::min(step, lanes) * elements;
  }
  return double(cost);
}

/// Says whether a side is better transposed, and gives its cost for each of its vectors.
double chooseSide(FourierSchedule::Side &side, ArrayRef<FourierAccess> accesses, ValueRange parts,
                  int64_t axis, const FourierSchedule &schedule) {
  int64_t lanes = schedule.lanes;
  int64_t elements = graph::getShape(parts[0])[axis].getConstantTerm();
  double across = lanes == 1 ? 0 : rateFourierAccesses(accesses, schedule.laneAxis, lanes);
  double along = (rateFourierAccesses(accesses, axis, lanes) +
                  double(parts.size() * (1 + llvm::Log2_64(lanes)))) *
                 double(llvm::alignTo(elements, lanes)) / double(elements);
  side.isTransposed = along < across;
  return std::min(along, across) * double(elements);
}

int64_t countSlotBytes(const graph::FourierShape &shape, const FourierSchedule &schedule) {
  return FourierStages::countSlots(shape) * schedule.lanes * schedule.blockVectors *
         graph::getByteWidth(shape.element);
}

} // namespace

void scheduleFourier(const Kernel &kernel, Operation *fourier, const Machine &machine,
                     const SizeEstimator &likely) {
  auto op = cast<graph::FourierOp>(fourier);
  graph::FourierShape shape(op);
  codegen::FourierMaps maps(kernel, op);
  int64_t elementBytes = graph::getByteWidth(shape.element);
  int64_t length = shape.getComplexLength();
  // Three or four instructions for each halving, and the loads and stores of a stage.
  double butterflyWork = double(length) * ((4 * std::log2(length)) + 4);

  FourierSchedule best;
  double leastWork = HUGE_VAL;
  int64_t bestVectors = 1;
  for (auto [axis, extent] : llvm::enumerate(shape.lines)) {
    int64_t lines = likely(extent);
    FourierSchedule schedule{.laneAxis = int64_t(axis)};
    if (!machine.isSmall())
      schedule.lanes =
          std::min<int64_t>(machine.vectorBytes / elementBytes, int64_t(llvm::PowerOf2Ceil(lines)));
    int64_t vectors =
        likely(product(shape.lines)) / lines * llvm::divideCeilSigned(lines, schedule.lanes);
    double work =
        butterflyWork +
        chooseSide(schedule.input, getOperandAccesses(maps), op.getInputs(), shape.axis, schedule) +
        chooseSide(schedule.output, getResultAccesses(maps), op.getResults(), shape.axis, schedule);
    if (work *= double(std::max<int64_t>(vectors, 1)); work <= leastWork)
      std::tie(best, leastWork, bestVectors) =
          std::tuple(schedule, work, std::max<int64_t>(vectors, 1));
  }

  // A butterfly's elements fill the registers.
  best.maxRadix = machine.isSmall() ? 4 : machine.vectorRegisters / 2;
  best.input.isStaged = machine.isSmall() || maps.before.getCost() > maxUnstagedCost;
  best.output.isStaged = machine.isSmall() || maps.after.getCost() > maxUnstagedCost;
  best.usesScratch = countSlotBytes(shape, best) >
                     (machine.isSmall() ? maxSmallFourierStackBytes : maxFourierStackBytes);
  if (best.usesScratch)
    best.maxTasks = machine.isSmall() ? 1 : plannedThreads;
  best.taskItems = getItemsPerTask(llvm::divideCeilSigned(bestVectors, best.blockVectors),
                                   int64_t(leastWork) / bestVectors * best.blockVectors);
  setSchedule(op, best);
}

/// An item reads all of its lines before it writes any. But two items may share lines.
bool fourierMayOverwrite(const Kernel &kernel, Operation *fourier, Value argument, Value result) {
  auto op = cast<graph::FourierOp>(fourier);
  graph::FourierShape shape(op);
  auto schedule = getSchedule<FourierSchedule>(op);
  if (shape.kind != graph::FourierShape::Complex ||
      graph::getTensorType(argument).getElementCount() !=
          graph::getTensorType(result).getElementCount() ||
      !divideExactly(shape.lines[schedule.laneAxis], schedule.lanes * schedule.blockVectors))
    return false;
  codegen::FourierMaps maps(kernel, op);
  const auto &output =
      *std::ranges::find(maps.outputs, result, &codegen::FourierMaps::Output::tensor);
  auto isElsewhere = [&](const FourierAccess &access) {
    return access.node->buffer == &kernel.buffers.at(argument) &&
           access.node->exprs[0] != maps.after[output.place].exprs[0];
  };
  // A transposed store may compute an element twice, so the epilogue must not read the argument.
  return llvm::none_of(getOperandAccesses(maps), isElsewhere) &&
         llvm::none_of(getResultAccesses(maps), [&](const FourierAccess &access) {
           return access.node->buffer == &kernel.buffers.at(argument);
         });
}

Scratch getFourierScratch(Operation *op) {
  auto schedule = getSchedule<FourierSchedule>(op);
  if (!schedule.usesScratch)
    return {};
  return {countSlotBytes(graph::FourierShape(cast<graph::FourierOp>(op)), schedule),
          schedule.maxTasks};
}

} // namespace tencast::cpu
