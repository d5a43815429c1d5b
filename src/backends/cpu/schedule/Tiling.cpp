// Chooses how a dot, a convolution or an attention is cut up, from its shape and the machine alone.
#include "backends/cpu/schedule/Tiling.h"

#include "backends/cpu/schedule/Algorithm.h"
#include "backends/cpu/schedule/Layers.h"
#include "backends/cpu/schedule/Narrow.h"
#include "backends/cpu/schedule/QuantizedMarks.h"
#include "backends/cpu/schedule/RegisterTile.h"
#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"
#include "graph/Attention.h"

namespace tencast::cpu {
namespace {

using llvm::divideCeilSigned;

/// Tiles of every height up to `maxTileRows` divide this many rows.
constexpr int64_t anyTileRows = 2520;
/// A task whose weights stay in L2 may cover this many tiles, though their rows outgrow L1.
constexpr int64_t tilesPastL1 = 4;
/// A block of a panel is loaded again for each task, so blocked tasks have at least this many
/// tiles.
constexpr int64_t minTilesPerBlockedTask = 8;
/// Going through the weights once more pays if it lets this many rows stay in L2.
constexpr int64_t minRowsPerBlock = 96;

/// A sum longer than this is cut into multiples of `evenBlockSteps`. Where its terms are equal, as
/// in a count, the blocks' sums then end in zero bits, and adding them up does not round.
constexpr int64_t maxUnevenLength = 1 << 20;
constexpr int64_t evenBlockSteps = 64;

/// One row times a computed matrix goes down that matrix's columns. A tile this wide takes enough
/// of each row for the prefetchers, and has a sum for each FMA in flight.
constexpr int64_t streamedVectors = 8;

/// Decoding a block takes as long as two tiles take to use it.
constexpr int64_t maxTilesPerDecodedTask = 64;

/// Rows that come from memory are prefetched this far ahead.
constexpr int64_t prefetchedRowBytes = 4096;

/// Free rows may be few. Even this many tiles can then prefetch a whole panel between them.
constexpr int64_t fewestSharers = 2;
/// Free rows that are likely this many are a picture's pixels, and never few.
constexpr int64_t manyRows = 192;

/// Weights are streamed from memory from this size on, or in a loop from the next.
constexpr int64_t minStreamedBytes = 256 << 10;
constexpr int64_t maxCachedBytes = 8 << 20;

/// A run of this many bytes spreads the stores that are under way over enough sets of L1.
constexpr int64_t gatheredBytes = 512;
/// With narrower vectors, several stores already go to each line.
constexpr int64_t minGatheredVectorBytes = 32;

/// Each block of keys rescales a panel's results, and its scores take room in L1.
constexpr int64_t keysPerBlock = 64;
/// A query outside any panel needs a load from L2 for each FMA, which takes as long as this many.
constexpr double singleQueryCost = 3.5;
/// So does a narrow panel from L1, which takes as long as this many.
constexpr double narrowPanelCost = 1.4;

/// Chooses the tile, and then the tasks by one of four plans.
class TileChooser {
public:
  TileChooser(Operation *contraction, const RhsFormat &rhs, const Machine &machine,
              const SizeEstimator &likely)
      : contraction(contraction), rhs(rhs), machine(machine), likely(likely), shape(contraction),
        tiling{.lanes = rhs.instruction ? rhs.instruction->columns
                                        : getResultLanes(contraction, machine),
               .instruction = rhs.instruction ? rhs.instruction->name.str() : "",
               .runSteps = countRunSteps(contraction, rhs.instruction, machine),
               .staysRolled = machine.loadsFirst},
        hasFixedRows(product(shape.rows).isConstant()),
        isDecoded(rhs.scaleBlock && product(shape.taps) == 1),
        // Free rows that are likely few are a batch, which may well be larger.
        rows(std::max<int64_t>(likely(product(shape.rows)), hasFixedRows && !isDecoded ? 1 : 24)),
        columns(likely(shape.columns)), batch(likely(product(shape.batch))),
        steps(likely(product(shape.getSummedExtents()))),
        elementBytes(graph::getByteWidth(graph::getElementType(contraction->getResult(0)))),
        cacheBudget(machine.l2Bytes / 2) {}

  TileSchedule choose(int64_t tileVectors) {
    chooseShape(tileVectors);
    // The hardware cannot foresee a panel's short runs, which matters once they miss L2.
    tiling.prefetchResult = panels > 1 && batch * rows * columns * elementBytes > cacheBudget;

    // Weights in a loop, and small ones, are likely in cache.
    if (rhs.isConstant && (tiles == 1 || mayHaveFewRows() || isDecoded) &&
        weightBytes >
            (contraction->getParentOfType<graph::LoopOp>() ? maxCachedBytes : minStreamedBytes))
      tiling.prefetchStreams = machine.memoryStreams;

    if (isDecoded)
      decodeBlocks();
    else if (hasShortTaps(contraction, rhs) && shape.lhsGuards.empty() && !rhs.scaleBlock &&
             weightBytes * batch <= cacheBudget && likely(shape.rows.back()) >= maxLineTileRows)
      cutLines();
    else if (rhs.isConstant ? weightBytes * batch <= cacheBudget && rows > columns
                            : weightBytes <= cacheBudget)
      streamRows();
    else
      streamWeights();

    // Hardware prefetches the short rows of a tile late, one after the other.
    int64_t rowBytes = likely(shape.depth) * elementBytes;
    if (product(shape.taps) == 1 && !tiling.blockLength && !tiling.stripTiles && !rhs.instruction &&
        getReach(contraction, 1).isPointwise() && rows * rowBytes * batch > 2 * machine.l2Bytes &&
        (tiling.rowsOutermost || tiling.blockTasks || panels == 1 || batch > 1))
      tiling.prefetchTiles = divideCeilSigned(prefetchedRowBytes, tiling.tileRows * rowBytes);
    return tiling;
  }

private:
  bool mayHaveFewRows() const { return !hasFixedRows && rows < manyRows; }

  int64_t getStepBytes(TileShape tile) const {
    return divideCeilSigned(tile.getPanelWidth() * rhs.elementBits, 8);
  }

  void chooseShape(int64_t tileVectors) {
    // Two such panels fill the registers of a few rows' kernel.
    int64_t halfWidth =
        std::min(machine.vectorRegisters / 8, divideCeilSigned(columns, tiling.lanes));
    double depth = double(steps) / double(rhs.getDepthGroup());
    auto rate = [&](TileShape tile, double stepCost) {
      int64_t count = divideCeilSigned(rows, tile.rows);
      int64_t across = divideCeilSigned(columns, tile.getPanelWidth());
      // Many Arm cores run in order, and hide little of their work while they wait for memory.
      if (double waiting = double(machine.memoryCost * columns) / double(tile.lanes); rhs.isCold)
        stepCost = machine.multipliesByElement ? stepCost + waiting : std::max(stepCost, waiting);
      double work = stepCost * depth * double(batch);
      // Arm's narrow products lose more in a smaller tile than more tasks would gain.
      if (!hasFixedRows || work < 2 * minTaskWork || (count == 1 && !rhs.isCold) ||
          (rhs.instruction && tiling.runSteps > 1))
        return work;
      // The smallest tasks that it allows.
      int64_t together =
          steps * getStepBytes(tile) > cacheBudget ? std::min(count, minTilesPerBlockedTask) : 1;
      double share = double(together * tile.rows * tile.getPanelWidth()) /
                     double(rows * int64_t(llvm::alignTo(columns, tile.lanes)) * batch);
      int64_t tasks = batch * across * (count / together);
      return tasks > wantedTasks * 2 ? work * (1 + parallelWeight)
                                     : rateTasks(work, tasks, work * share);
    };
    if (rows == 1 && !rhs.isConstant && !rhs.instruction && !machine.isSmall() &&
        machine.vectorRegisters >= 4 * streamedVectors &&
        columns >= 2 * streamedVectors * tiling.lanes)
      tileVectors = streamedVectors;
    // Only a sentence's length is likely enough to fit the tile to.
    int64_t fitted = hasFixedRows || shape.batch.empty() ? rows : anyTileRows;
    TileShape tile = chooseTile(tiling.lanes, rows < maxTileRows ? rows : fitted, columns, machine,
                                isDecoded && !tileVectors ? halfWidth : tileVectors,
                                {rhs.instruction, tiling.runSteps}, rate);
    tiling.tileRows = tile.rows;
    tiling.tileVectors = tile.vectors;
    note(
        {contraction},
        "tile of {0} rows by {1} vectors of {2}: of those that fit {3} registers, the cheapest for "
        "{4} rows and {5} columns{6}",
        tiling.tileRows, tiling.tileVectors, tiling.lanes, machine.vectorRegisters, rows, columns,
        tileVectors ? ", at the width that the weights are already packed in" : "");
    tiles = divideCeilSigned(rows, tile.rows);
    panels = divideCeilSigned(columns, tile.getPanelWidth());
    stepBytes = getStepBytes(tile);
    weightBytes = panels * steps * stepBytes;
    tileWork = int64_t(
        depth * std::max(double(tile.rows * tile.vectors),
                         rhs.isCold && tiles == 1 ? double(machine.memoryCost * tile.vectors) : 0));
  }

  /// Sets the tasks' rows and panels. A task has between `least` and `most` tiles.
  void chooseTasks(int64_t least, int64_t most) {
    double work = double(batch * tiles * panels) * double(tileWork);
    double best = std::numeric_limits<double>::infinity();
    auto consider = [&](int64_t taskTiles, int64_t taskPanels) {
      int64_t tasks =
          batch * divideCeilSigned(tiles, taskTiles) * divideCeilSigned(panels, taskPanels);
      double taskWork = double(taskTiles * taskPanels) * double(tileWork);
      double rating = work < 2 * minTaskWork ? double(tasks) : rateTasks(work, tasks, taskWork);
      if (taskWork > usualTaskWork)
        rating += work * taskWork / usualTaskWork;
      if (rating < best)
        std::tie(best, tiling.taskRows, tiling.taskPanels) =
            std::tuple(rating, taskTiles * tiling.tileRows, taskPanels);
    };
    least = std::min(least, tiles);
    most = std::min({most, tiles, std::max(least, usualTaskWork / (tileWork + 1))});
    for (int64_t taskTiles = most; taskTiles >= least; --taskTiles) {
      // Otherwise the tasks would go through the weights in another order.
      bool mayTakePanels = tiling.rowsOutermost || taskTiles == tiles;
      for (int64_t groups = 1; mayTakePanels && groups < std::min(panels, 2 * wantedTasks);
           ++groups)
        consider(taskTiles, divideCeilSigned(panels, groups));
      consider(taskTiles, 1);
    }
  }

  void decodeBlocks() {
    chooseDecoding(tiling, shape, rhs, machine, likely);
    int64_t runs = maxDecodedBytes / (tiling.getPanelWidth() * elementBytes * codesPerRun);
    tiling.blockLength = balance(divideCeilSigned(steps, codesPerRun), runs) * codesPerRun;
    tiling.taskRows = balance(tiles, maxTilesPerDecodedTask) * tiling.tileRows;
    note({contraction}, "tasks of {0} rows, which share weights decoded in blocks of {1}",
         tiling.taskRows, tiling.blockLength);
  }

  /// A first layer's sum is so short that finding each row's pixel would take as long.
  void cutLines() {
    int64_t width = likely(shape.rows.back());
    double lineWork = fitTileToLine(tiling, width, machine) * double(steps * panels * batch) /
                      double(rhs.getDepthGroup());
    int64_t lineTiles = divideCeilSigned(width, tiling.tileRows);
    int64_t lines = likely(product(ArrayRef(shape.rows).drop_back()));
    tiling.stripTiles = std::max<int64_t>(
        std::min(lineTiles, getItemsPerTask(lines * lineTiles, int64_t(lineWork) / lineTiles)), 2);
    int64_t strips = divideCeilSigned(lineTiles, tiling.stripTiles);
    tiling.taskStrips = getItemsPerTask(lines * strips, int64_t(lineWork) / strips);
    tiling.prefetchResult = false;
    note({contraction}, "tiles of {0} pixels within a line, in strips of {1}: the sum is short",
         tiling.tileRows, tiling.stripTiles);
  }

  /// Small weights stay in L2 while the rows stream past, in the order that they lie in memory.
  void streamRows() {
    tiling.rowsOutermost = true;
    int64_t tilesInL1 = machine.l1Bytes / (tiling.tileRows * likely(shape.depth) * elementBytes);
    chooseTasks(1, std::max(tilesInL1, tilesPastL1));
    note({contraction},
         "tasks of {0} rows and {1} of {2} panels: {3} bytes of weights stay in half of L2",
         tiling.taskRows, tiling.taskPanels, panels, weightBytes);
  }

  /// Large weights are read a panel at a time, while the next panel is prefetched.
  void streamWeights() {
    // Where it leaves enough tasks, a block is small enough for a core that shares its L2.
    bool hasManyTasks = batch * panels * tiles >= 2 * wantedTasks * minTilesPerBlockedTask;
    int64_t panelBudget = hasManyTasks ? cacheBudget / 2 : cacheBudget;
    if (steps * stepBytes > panelBudget) {
      Exprs summed = shape.getSummedExtents();
      const Expr *cut = llvm::find_if(summed, [](const Expr &extent) { return extent != 1; });
      int64_t length = likely(*cut);
      int64_t multiple = rhs.getDepthGroup() * (cut == &summed.back() ? tiling.runSteps : 1);
      tiling.blockLength = balance(length, cacheBudget / 2 / (steps / length * stepBytes + 1) + 1);
      tiling.blockLength = int64_t(
          llvm::alignTo(tiling.blockLength, length > maxUnevenLength ? evenBlockSteps : multiple));
      note({contraction}, "sums in blocks of {0}: a panel of {1} bytes would crowd L2",
           tiling.blockLength, steps * stepBytes);
    }
    int64_t least = tiling.blockLength ? balance(tiles, minTilesPerBlockedTask + 2) : 1;
    chooseTasks(least, tiles);

    int64_t blockRows = cacheBudget / (likely(shape.depth) * elementBytes);
    if (panels > 1 && blockRows >= minRowsPerBlock && (!hasFixedRows || 2 * rows > 3 * blockRows))
      tiling.blockTasks = divideCeilSigned(blockRows, tiling.taskRows);
    int64_t sharing = tiling.blockLength  ? tiling.taskRows
                      : tiling.blockTasks ? balance(rows, tiling.blockTasks * tiling.taskRows)
                                          : rows;
    int64_t sharers = std::max<int64_t>(sharing / tiling.tileRows, 1);
    if (!hasFixedRows)
      sharers = std::min(sharers, mayHaveFewRows() ? fewestSharers : minTilesPerBlockedTask);
    if (rhs.isConstant && tiles > 1)
      tiling.prefetchBytes = divideCeilSigned(stepBytes, sharers);
    tiling.spreadsPrefetch = tiling.prefetchBytes && mayHaveFewRows();
    note({contraction},
         "tasks of {0} rows and {1} of {2} panels: {3} bytes of weights are read once{4}",
         tiling.taskRows, tiling.taskPanels, panels, weightBytes * batch,
         tiling.blockTasks ? " for each block of rows that fits L2" : "");
  }

  Operation *contraction;
  const RhsFormat &rhs;
  const Machine &machine;
  const SizeEstimator &likely;
  graph::Contraction shape;
  TileSchedule tiling;
  bool hasFixedRows;
  bool isDecoded;
  int64_t rows;
  int64_t columns;
  int64_t batch;
  int64_t steps;
  int64_t elementBytes;
  int64_t cacheBudget;
  // These follow from the tile.
  int64_t tiles = 0;
  int64_t panels = 0;
  int64_t stepBytes = 0;
  int64_t weightBytes = 0;
  int64_t tileWork = 0;
};

} // namespace

TileSchedule chooseTiles(Operation *contraction, const RhsFormat &rhs, const Machine &machine,
                         const SizeEstimator &likely, int64_t tileVectors) {
  return TileChooser(contraction, rhs, machine, likely).choose(tileVectors);
}

AttentionSchedule chooseAttentionTiles(graph::AttendOp attend, const Machine &machine,
                                       const SizeEstimator &likely) {
  ArrayRef<Expr> shape = graph::getShape(attend.getScores());
  int64_t queries = likely(shape.end()[-2]);
  int64_t keys = likely(shape.back());
  int64_t valueSize = likely(graph::getShape(attend).back());
  graph::DotOp dot = graph::getScoresDot(attend);
  int64_t keySize = dot ? likely(graph::getShape(dot.getLhs()).back()) : 0;
  AttentionSchedule tiling{.lanes = machine.vectorBytes / int64_t(sizeof(float))};
  if (tiling.lanes > 1)
    tiling.leastNarrowQueries =
        std::lround(double(tiling.lanes) * narrowPanelCost / singleQueryCost);

  // A panel's queries and results stay in L1.
  int64_t widest = std::clamp<int64_t>(
      machine.l1Bytes / 2 / ((keySize + valueSize + 1) * machine.vectorBytes), 2, maxTileVectors);
  double best = std::numeric_limits<double>::infinity();
  for (int64_t width = widest; width >= (shape.end()[-2].isConstant() ? 1 : 2); --width) {
    TileShape candidate = chooseTile(tiling.lanes, std::max<int64_t>(valueSize, 1),
                                     width * tiling.lanes, machine, width);
    int64_t height = candidate.rows;
    int64_t tiles = (keySize + valueSize) / height;
    double panelCost = double(tiles) * getStepCost(height, width) +
                       getStepCost((keySize + valueSize) % height, width);
    AttentionSchedule trial = tiling;
    trial.tileVectors = width;
    auto [panels, narrow, singles] = trial.divide(queries);
    double cost = double(panels.getConstantTerm()) * panelCost +
                  double(keySize + valueSize) *
                      (narrowPanelCost * double(narrow.getConstantTerm()) +
                       singleQueryCost * double(singles.getConstantTerm()) / double(tiling.lanes));
    if (cost < best)
      std::tie(best, tiling.tileRows, tiling.tileVectors) = std::tuple(cost, height, width);
  }
  tiling.blockKeys = int64_t(llvm::alignTo(keysPerBlock, tiling.tileRows * tiling.lanes));
  int64_t panelQueries = std::min(queries, tiling.getPanelWidth());
  tiling.taskPanels =
      getItemsPerTask(likely(product(shape.drop_back(2))) * divideCeilSigned(queries, panelQueries),
                      panelQueries * keys * (keySize + valueSize) / tiling.lanes);
  note({attend}, "attention on panels of {0} queries and blocks of {1} keys, in tiles of {2} rows",
       tiling.getPanelWidth(), tiling.blockKeys, tiling.tileRows);
  return tiling;
}

WinogradSchedule chooseWinogradTasks(graph::TensorType transformed, const Machine &machine,
                                     const SizeEstimator &likely) {
  ArrayRef<Expr> shape = transformed.getShape();
  WinogradSchedule tiling{.lanes = machine.vectorBytes / int64_t(sizeof(float))};
  int64_t vectors = likely(shape.front() * ceilDiv(shape.back(), tiling.lanes));
  if (machine.vectorBytes >= minGatheredVectorBytes)
    tiling.gatheredVectors = gatheredBytes / machine.vectorBytes;
  if (likely(transformed.getByteSize()) > 2 * machine.l2Bytes)
    tiling.prefetchSquares = 2;
  tiling.taskTiles =
      getItemsPerTask(likely(product(shape.drop_front().drop_back())), vectors * transformCost);
  return tiling;
}

} // namespace tencast::cpu
