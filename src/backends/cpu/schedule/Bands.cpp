// Weighs the traffic that bands save against the work that they repeat where they overlap.
#include "backends/cpu/schedule/Bands.h"

#include "backends/cpu/schedule/Depthwise.h"
#include "backends/cpu/schedule/RegisterTile.h"
#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Maps.h"

namespace tencast::cpu {
namespace {

using llvm::divideCeilSigned;

/// A larger tensor goes through memory.
constexpr double lastCacheBytes = 6 << 20;
/// Wider strips gain nothing more.
constexpr int64_t maxStripTiles = 12;
/// Starting a layer on a line costs about this many FMAs.
constexpr double lineOverhead = 100;
/// A vector that comes from L2 and not from L1 costs this many more.
constexpr double l2VectorCost = 4;
/// With free sizes, a task of a chain whose layers overlap gets at least this many lines.
constexpr int64_t overlappingTaskLines = 8;

/// Where Winograd's weights stay in L2, the bands are small enough to leave them there.
constexpr int64_t cachedBandTiles = 2;
/// Larger weights come from the last cache for each band, and this many squares hide that.
constexpr int64_t streamedBandSquares = 48;
/// So bands pay only if there are this many.
constexpr int64_t minStreamedBands = 8;

/// Weights, and what the layers pass on, may fill this much of L2.
int64_t getBudget(const Machine &machine) { return machine.l2Bytes * 5 / 8; }

class ChainPlanner {
public:
  ChainPlanner(ArrayRef<Layer> chain, const Machine &machine, const SizeEstimator &likely)
      : chain(chain), machine(machine), likely(likely) {}

  std::optional<BandPlan> plan() const {
    double apart = 0;
    double traffic = 0;
    for (const Layer &layer : chain) {
      auto pixels = double(likely(product(layer.shape.drop_back())));
      int64_t tile = layer.getTilePixels();
      apart += pixels / double(tile) * getLineCost(layer, tile, nullptr);
      double bytes = pixels * double(layer.getPixelBytes());
      if (&layer != &chain.back() && bytes > double(getBudget(machine)))
        traffic += bytes / double(machine.vectorBytes) *
                   double(bytes > lastCacheBytes ? machine.memoryCost : machine.lastCacheCost);
    }
    std::optional<BandPlan> best;
    if (traffic == 0)
      return best;
    int64_t lineTiles =
        divideCeilSigned(likely(chain.back().getWidth()), chain.back().getTilePixels());
    for (int64_t tiles = 2; tiles <= std::clamp<int64_t>(lineTiles, 2, maxStripTiles); ++tiles)
      if (std::optional<BandPlan> plan = planStrips(tiles, apart + traffic);
          plan && plan->gain > (best ? best->gain : 0))
        best = plan;
    return best;
  }

private:
  int64_t countVectors(const Layer &layer) const {
    return divideCeilSigned(layer.getChannels() *
                                graph::getByteWidth(graph::getElementType(layer.op->getResult(0))),
                            machine.vectorBytes);
  }

  /// Of that many pixels of a line. With a `plan`, the layer's tile is fitted to them.
  double getLineCost(const Layer &layer, int64_t pixels, BandPlan *plan) const {
    graph::Contraction shape(layer.op);
    auto steps = double(likely(product(shape.getSummedExtents())));
    auto epilogue =
        layer.kernel->getRegion(0).front().back().getOperand(0).getDefiningOp<graph::MapOp>();
    double vectorCost = epilogue ? double(graph::getCost(epilogue)) : 0;
    auto vectors = double(countVectors(layer));
    if (layer.isDepthwise) {
      // Outside a chain, the lines that its window holds always fit L1.
      int64_t held = layer.down.extent * layer.across.cover(pixels) * layer.getPixelBytes();
      if (plan && held > machine.l1Bytes * 3 / 4)
        vectorCost +=
            l2VectorCost * double((layer.down.extent - layer.down.stride) * layer.across.stride);
      return double(llvm::alignTo(pixels, layer.getTilePixels())) * vectors *
             (steps + depthwiseOverhead + vectorCost);
    }
    auto tiling = getSchedule<TileSchedule>(layer.op);
    const MatrixInstruction *instruction = getInstruction(tiling.instruction);
    if (instruction)
      steps /= double(instruction->depth);
    double stepCost = getStepCost(tiling.tileRows, tiling.tileVectors, instruction);
    if (plan) {
      TileSchedule fitted = tiling.withoutTasks();
      // The last layer's strips are whole tiles, and a guarded row needs a pointer of its own.
      if (&layer != &chain.back() && shape.lhsGuards.empty())
        fitTileToLine(fitted, pixels, machine);
      plan->tilings.emplace_back(layer.op, fitted);
      pixels = int64_t(llvm::alignTo(pixels, fitted.tileRows));
      stepCost = getStepCost(fitted.tileRows, fitted.tileVectors, instruction) * double(pixels) /
                 double(fitted.tileRows);
    }
    return vectors * (stepCost * steps / double(tiling.tileVectors) + double(pixels) * vectorCost);
  }

  std::optional<BandPlan> planStrips(int64_t tiles, double apart) const {
    const Layer &last = chain.back();
    int64_t tile = last.getTilePixels();
    int64_t lineTiles = divideCeilSigned(likely(last.getWidth()), tile);
    int64_t strips = divideCeilSigned(lineTiles, tiles);
    int64_t columns = strips * likely(product(last.shape.drop_back(3)));
    int64_t lines = columns * likely(last.getHeight());
    SmallVector<int64_t> widths = getStripWidths(chain, tiles * tile);

    BandPlan plan{{.bandTiles = tiles, .taskMultiple = plannedThreads}};
    double fill = double(lineTiles) / double(strips * divideCeilSigned(widths.back(), tile));
    double lineCost = 0;  // For one line of the last layer.
    double startCost = 0; // To fill the rings.
    int64_t bytes = 0;
    int64_t scale = 1;
    int64_t height = 1;
    for (size_t index = chain.size(); index-- > 0;) {
      const Layer &layer = chain[index];
      double cost = getLineCost(layer, widths[index], &plan) * fill + lineOverhead;
      lineCost += double(scale) * cost;
      startCost += double(height - scale) * cost;
      scale *= layer.down.stride;
      height = layer.down.cover(height);
      bytes += likely(graph::getTensorType(layer.op->getOperand(1)).getByteSize());
      if (index > 0)
        bytes += layer.down.extent * widths[index - 1] * chain[index - 1].getPixelBytes();
    }
    if (bytes > getBudget(machine))
      return std::nullopt;

    // More tasks balance better, and each starts anew.
    double work = lineCost * double(lines);
    int64_t tasks = plannedThreads;
    while (tasks < wantedTasks && double(2 * tasks) * startCost < work / 64)
      tasks *= 2;
    plan.bands.maxTasks = std::min(tasks, lines);
    if (!product(last.shape).isConstant()) {
      plan.bands.maxTasks = wantedTasks;
      plan.bands.taskItems =
          std::max<int64_t>(startCost > 0 ? overlappingTaskLines * height / scale : 1,
                            int64_t(minTaskWork / lineCost) + 1);
    }
    plan.gain = apart - work - startCost * (double(tasks) + double(columns) / 2);
    return plan;
  }

  ArrayRef<Layer> chain;
  const Machine &machine;
  const SizeEstimator &likely;
};

} // namespace

std::optional<BandPlan> planChain(ArrayRef<Layer> chain, const Machine &machine,
                                  const SizeEstimator &likely) {
  return ChainPlanner(chain, machine, likely).plan();
}

std::optional<BandPlan> planWinogradBands(graph::DotOp dot, const Machine &machine,
                                          const SizeEstimator &likely) {
  graph::Contraction shape(dot);
  auto apart = getSchedule<TileSchedule>(dot);
  int64_t squares = likely(product(shape.rows));
  int64_t weightBytes = likely(graph::getTensorType(dot.getRhs()).getByteSize());
  int64_t passedBytes =
      likely(graph::getTensorType(dot.getLhs()).getByteSize() + dot.getType().getByteSize());
  bool areCached = weightBytes <= getBudget(machine);
  // A free batch of items that fill two bands each may well be large.
  Interval range = product(shape.rows).getRange();
  bool hasEnough = squares >= minStreamedBands * streamedBandSquares ||
                   (range.min >= 2 * streamedBandSquares && range.max > range.min);
  if (passedBytes <= getBudget(machine) || (!areCached && !hasEnough)) {
    note({dot}, "not in bands: {0} squares are too few for {1} bytes of weights", squares,
         weightBytes);
    return std::nullopt;
  }

  TileSchedule tiling = apart.withoutTasks();
  BandSchedule bands{
      .bandTiles = cachedBandTiles, .taskMultiple = plannedThreads, .maxTasks = wantedTasks};
  if (!areCached) {
    bands.bandTiles = divideCeilSigned(streamedBandSquares, tiling.tileRows);
    bands.taskItems = divideCeilSigned(bands.bandTiles, 2);
  }
  if (weightBytes > machine.l2Bytes / 2)
    tiling.prefetchBytes = divideCeilSigned(tiling.getPanelWidth() * int64_t(sizeof(float)),
                                            std::max(bands.taskItems, cachedBandTiles));
  // Where the sizes are known, the plan needs room only for tasks that fill their bands.
  if (Expr tiles = ceilDiv(product(shape.rows), tiling.tileRows); tiles.isConstant()) {
    int64_t full =
        std::max(tiles.getConstantTerm() / bands.bandTiles / plannedThreads, int64_t(1)) *
        plannedThreads;
    bands.maxTasks = std::min(full, bands.countTasks(tiles).getConstantTerm());
  }
  return BandPlan{bands, {{dot, tiling}}};
}

} // namespace tencast::cpu
