// Chooses which lines of a Fourier transform share a vector, from the strides of its loads and
// stores, and declares its use of memory.
#include "backends/cpu/kernels/FourierStages.h"
#include "backends/cpu/schedule/Tasks.h"
#include "codegen/FourierMaps.h"
#include "passes/SplitFourier.h"

namespace tencast::cpu {
namespace {

/// Lines that need more go into planned memory.
constexpr int64_t maxFourierStackBytes = 72 << 10;
constexpr int64_t maxSmallFourierStackBytes = 1 << 10;
/// The butterflies repeat a map that they evaluate themselves, once for each of their elements.
constexpr int64_t maxUnstagedCost = 8;

/// Elements that lie a multiple of this apart compete for a few sets of each cache, and defeat the
/// prefetchers. Runs of four cache lines then go twice as fast as single ones: measured on Zen 5.
constexpr int64_t farStrideBytes = 1024;
constexpr int64_t farRunBytes = 4 * cacheLineBytes;
/// If a line spans a multiple of this, all the stores of its last butterfly fall in one set of L1.
constexpr int64_t aliasedLineBytes = 32 << 10;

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

/// From one element of a line to the next.
int64_t getStrideBytes(const FourierAccess &access, const graph::FourierShape &shape,
                       const SizeEstimator &likely) {
  return likely(access.node->exprs[0].getStride(shape.axis).value_or(0)) *
         graph::getByteWidth(shape.element);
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

struct FourierLanes {
  FourierSchedule schedule;
  int64_t vectors = 1;
  double vectorWork = HUGE_VAL;

  double getWork() const { return double(vectors) * vectorWork; }
};

/// Tries each axis. The transform's own has a single line.
FourierLanes chooseFourierLanes(graph::FourierOp op, codegen::FourierMaps &maps,
                                const Machine &machine, const SizeEstimator &likely) {
  graph::FourierShape shape(op);
  int64_t mostLanes =
      machine.isSmall() ? 1 : machine.vectorBytes / graph::getByteWidth(shape.element);
  auto length = double(shape.getComplexLength());
  // For each point: a few instructions for each halving, and as many as each odd prime factor.
  double butterflyWork = length * ((4 * std::log2(length)) + 4);
  for (int64_t prime : graph::getPrimeFactors(shape.getComplexLength()))
    butterflyWork += prime > 2 ? length * double(prime) : 0;
  FourierLanes best;
  auto lines = llvm::map_to_vector(
      shape.lines, [&](const Expr &extent) { return passes::estimateLines(extent, likely); });
  for (auto [axis, extent] : llvm::enumerate(lines)) {
    FourierSchedule schedule{.lanes = std::min(mostLanes, int64_t(llvm::PowerOf2Ceil(extent))),
                             .laneAxis = int64_t(axis)};
    double work =
        butterflyWork +
        chooseSide(schedule.input, getOperandAccesses(maps), op.getInputs(), shape.axis, schedule) +
        chooseSide(schedule.output, getResultAccesses(maps), op.getResults(), shape.axis, schedule);
    Exprs vectors(lines.begin(), lines.end());
    vectors[axis] = ceilDiv(extent, schedule.lanes);
    if (FourierLanes choice{schedule, likely(product(vectors)), work};
        choice.getWork() <= best.getWork())
      best = choice;
  }
  return best;
}

int64_t chooseBlockVectors(const graph::FourierShape &shape, codegen::FourierMaps &maps,
                           const FourierSchedule &schedule, const Machine &machine,
                           const SizeEstimator &likely) {
  int64_t elementBytes = graph::getByteWidth(shape.element);
  int64_t bytes = likely(product(shape.lines)) * shape.getComplexLength() * 2 * elementBytes;
  auto isFar = [&](const FourierAccess &access) {
    int64_t stride = getStrideBytes(access, shape, likely);
    return stride >= farStrideBytes &&
           bytes > (stride % farStrideBytes ? 2 * machine.l2Bytes : 2 * machine.l1Bytes);
  };
  bool needsRuns =
      (!schedule.input.isTransposed && llvm::any_of(getOperandAccesses(maps), isFar)) ||
      (!schedule.output.isTransposed && llvm::any_of(getResultAccesses(maps), isFar));
  std::optional<int64_t> lines = shape.lines[schedule.laneAxis].asConstant();
  if (!needsRuns || !lines)
    return 1;
  // The last item overlaps the one before it, which may repeat an eighth of the work.
  int64_t run = farRunBytes / elementBytes;
  while (run > schedule.lanes && int64_t(llvm::alignTo(*lines, run)) > *lines + (*lines / 8))
    run /= 2;
  return run / schedule.lanes;
}

} // namespace

void scheduleFourier(const Kernel &kernel, Operation *fourier, const Machine &machine,
                     const SizeEstimator &likely) {
  auto op = cast<graph::FourierOp>(fourier);
  graph::FourierShape shape(op);
  codegen::FourierMaps maps(kernel, op);
  auto [schedule, vectors, vectorWork] = chooseFourierLanes(op, maps, machine, likely);
  // A butterfly's elements fill the registers.
  schedule.maxRadix = machine.isSmall() ? 4 : machine.vectorRegisters / 2;
  schedule.input.isStaged = machine.isSmall() || maps.before.getCost() > maxUnstagedCost;
  schedule.output.isStaged =
      machine.isSmall() || maps.after.getCost() > maxUnstagedCost ||
      llvm::any_of(getResultAccesses(maps), [&](const FourierAccess &access) {
        return getStrideBytes(access, shape, likely) * shape.length % aliasedLineBytes == 0;
      });
  if (!machine.isSmall())
    schedule.blockVectors = chooseBlockVectors(shape, maps, schedule, machine, likely);
  int64_t items = llvm::divideCeilSigned(vectors, schedule.blockVectors);
  schedule.taskItems = getItemsPerTask(items, int64_t(vectorWork) * schedule.blockVectors);
  schedule.usesScratch = countSlotBytes(shape, schedule) >
                         (machine.isSmall() ? maxSmallFourierStackBytes : maxFourierStackBytes);
  if (schedule.usesScratch && !machine.isSmall())
    schedule.maxTasks =
        product(shape.lines).isConstant() ? std::min(items, plannedThreads) : plannedThreads;
  setSchedule(op, schedule);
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
