// Chooses how a contraction is cut up, from its shape and the machine alone.
#include "backends/cpu/schedule/Tiling.h"

#include "backends/cpu/schedule/Algorithm.h"
#include "backends/cpu/schedule/QuantizedMarks.h"
#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"
#include "graph/Attention.h"

namespace tencast::cpu {
namespace {

using llvm::divideCeilSigned;

/// Wider tiles leave too few rows to pay for streaming the panel from L2.
constexpr int64_t maxTileVectors = 4;
/// Each row of a tile may need a pointer, and x86-64 has about this many registers to spare.
constexpr int64_t maxTileRows = 10;
/// A task that shares its panel with others still covers this many tiles.
constexpr int64_t minTilesPerTask = 4;
/// A block of a panel is loaded again for each task, so blocked tasks have more tiles.
constexpr int64_t minTilesPerBlockedTask = 10;

/// A sum longer than this is cut into multiples of `evenBlockSteps`. Where its terms are equal, as
/// in a count, the blocks' sums then end in zero bits, and adding them up does not round.
constexpr int64_t maxUnevenLength = 1 << 20;
constexpr int64_t evenBlockSteps = 64;

/// Decoding a block takes as long as two tiles take to use it.
constexpr int64_t maxTilesPerDecodedTask = 64;

/// Free rows may be few. Even this many tiles can then prefetch a whole panel between them.
constexpr int64_t fewestSharers = 2;

/// One core reads memory a quarter faster in this many streams than in one: measured on Ice Lake.
constexpr int64_t streamsAtOnce = 8;
constexpr int64_t minStreamedBytes = 256 << 10;
constexpr int64_t maxCachedBytes = 8 << 20;

/// Each block of keys rescales a panel's results, and its scores take room in L1.
constexpr int64_t keysPerBlock = 64;
/// A query outside any panel needs a load from L2 for each FMA, which takes as long as this many.
constexpr double singleQueryCost = 3;

/// The time of one step of the sum, in FMAs. Loads overlap with them, but are not quite free.
double getStepCost(int64_t rows, int64_t vectors) {
  if (rows == 0 || vectors == 0)
    return 0;
  int64_t loads = rows + 2 * vectors;
  return double(std::max({rows * vectors, loads, sumsInFlight})) + 0.2 * double(loads);
}

int64_t getResultLanes(Operation *contraction, const Machine &machine) {
  int64_t bytes = graph::getByteWidth(graph::getElementType(contraction->getResult(0)));
  return std::max<int64_t>(machine.vectorBytes / bytes, 1);
}

/// `onlyWidth`, unless it is 0, is the number of vectors.
TileShape chooseTile(int64_t lanes, int64_t rows, int64_t columns, const Machine &machine,
                     int64_t onlyWidth, bool isNarrow = false) {
  TileShape tile{.lanes = lanes};
  int64_t vectors = divideCeilSigned(columns, lanes);
  // For the broadcast, and the product if it is separate. With an instruction for bytes, a CPU also
  // adds its other narrow products in place.
  int64_t spare =
      machine.hasFma && (!isNarrow || machine.findInstruction(ElementType::Int8)) ? 1 : 2;
  double best = std::numeric_limits<double>::infinity();
  int64_t widest = onlyWidth ? onlyWidth : std::min(maxTileVectors, vectors);
  for (int64_t width = widest; width >= std::max<int64_t>(onlyWidth, 1); --width) {
    int64_t tallest =
        std::min({(machine.vectorRegisters - width - spare) / width, maxTileRows, rows});
    for (int64_t height = tallest; height >= 1; --height) {
      auto getPanelCost = [&](int64_t panel) {
        int64_t tiles = rows / height;
        return double(tiles) * getStepCost(height, panel) + getStepCost(rows % height, panel);
      };
      int64_t panels = vectors / width;
      double cost = double(panels) * getPanelCost(width) + getPanelCost(vectors % width);
      if (cost < best)
        std::tie(best, tile.rows, tile.vectors) = std::tuple(cost, height, width);
    }
  }
  return tile;
}

/// The length of each of the fewest equal pieces of `total` that are no longer than `limit`.
int64_t balance(int64_t total, int64_t limit) {
  return divideCeilSigned(total, divideCeilSigned(total, std::max<int64_t>(limit, 1)));
}

/// Lets the emitter decode runs of quantised weights, and sizes its work on a few rows.
void chooseDecoding(TileSchedule &tiling, const graph::Contraction &shape, const RhsFormat &rhs,
                    const Machine &machine, const SizeEstimator &likely) {
  if (rhs.scaleBlock % codesPerRun != 0 || mod(shape.depth, codesPerRun) != 0)
    return;
  tiling.weightBits = rhs.elementBits;
  tiling.scaleBlock = rhs.scaleBlock;
  tiling.hasWholeZeroPoints = rhs.hasWholeZeroPoints;
  // Several panels at once give enough independent sums, and several streams from memory. Words
  // and their masks take registers too.
  tiling.fewRowsPanels = std::max<int64_t>(machine.vectorRegisters / 4 / tiling.tileVectors, 1);
  int64_t width = tiling.fewRowsPanels * tiling.getPanelWidth();
  tiling.fewRowsGroups =
      getItemsPerTask(likely(product(shape.batch) * ceilDiv(shape.columns, width)),
                      likely(shape.depth) * width / tiling.lanes);
}

} // namespace

DepthwiseSchedule chooseDepthwiseTiles(Operation *conv, const Machine &machine,
                                       const SizeEstimator &likely) {
  graph::Contraction shape(conv);
  int64_t width = likely(shape.rows.back());
  DepthwiseSchedule tiling{.lanes = getResultLanes(conv, machine),
                           .tilePixels = balance(width, sumsInFlight)};
  int64_t lineWork = width * likely(product(shape.getSummedExtents())) *
                     divideCeilSigned(likely(shape.columns), tiling.lanes);
  tiling.taskLines = getItemsPerTask(likely(product(ArrayRef(shape.rows).drop_back())), lineWork);
  note({conv}, "depthwise tile of {0} pixels: a line in equal parts of up to {1} sums",
       tiling.tilePixels, sumsInFlight);
  return tiling;
}

TileSchedule chooseTiles(Operation *contraction, const RhsFormat &rhs, const Machine &machine,
                         const SizeEstimator &likely, int64_t tileVectors) {
  graph::Contraction shape(contraction);
  int64_t elementBytes = graph::getByteWidth(graph::getElementType(contraction->getResult(0)));
  TileSchedule tiling{.lanes = getResultLanes(contraction, machine),
                      .instruction = rhs.instruction ? rhs.instruction->name.str() : ""};

  // Free rows that are likely few are a batch, which may well be larger.
  Expr rowCount = product(shape.rows);
  bool isDecoded = rhs.scaleBlock && product(shape.taps) == 1;
  int64_t rows = std::max<int64_t>(likely(rowCount), rowCount.isConstant() && !isDecoded ? 1 : 24);
  int64_t columns = likely(shape.columns);
  int64_t steps = likely(product(shape.getSummedExtents()));
  // Two such panels fill the registers of a few rows' kernel.
  int64_t halfWidth =
      std::min(machine.vectorRegisters / 8, divideCeilSigned(columns, tiling.lanes));
  TileShape tile = chooseTile(tiling.lanes, rows, columns, machine,
                              isDecoded && !tileVectors ? halfWidth : tileVectors, rhs.instruction);
  tiling.tileRows = tile.rows;
  tiling.tileVectors = tile.vectors;
  note({contraction},
       "tile of {0} rows by {1} vectors of {2}: of those that fit {3} registers, the cheapest for "
       "{4} rows and {5} columns{6}",
       tiling.tileRows, tiling.tileVectors, tiling.lanes, machine.vectorRegisters, rows, columns,
       tileVectors ? ", at the width that the weights are already packed in" : "");

  int64_t tiles = divideCeilSigned(rows, tiling.tileRows);
  int64_t panels = divideCeilSigned(columns, tiling.getPanelWidth());
  int64_t batch = likely(product(shape.batch));
  int64_t tileWork = tiling.tileRows * tiling.tileVectors * steps / rhs.getDepthGroup();
  int64_t stepBytes = divideCeilSigned(tiling.getPanelWidth() * rhs.elementBits, 8);
  int64_t cacheBudget = machine.l2Bytes / 2;

  // The hardware cannot foresee a panel's short runs, which matters once they miss L2.
  tiling.prefetchResult = panels > 1 && batch * rows * columns * elementBytes > cacheBudget;

  // Weights in a loop, and small ones, are likely in cache.
  int64_t weightBytes = panels * steps * stepBytes;
  if (rhs.isConstant && (tiles == 1 || !rowCount.isConstant() || isDecoded) &&
      weightBytes >
          (contraction->getParentOfType<graph::LoopOp>() ? maxCachedBytes : minStreamedBytes))
    tiling.prefetchStreams = streamsAtOnce;

  if (isDecoded) {
    chooseDecoding(tiling, shape, rhs, machine, likely);
    int64_t runs = maxDecodedBytes / (tiling.getPanelWidth() * elementBytes * codesPerRun);
    tiling.blockLength = balance(divideCeilSigned(steps, codesPerRun), runs) * codesPerRun;
    tiling.taskRows = balance(tiles, maxTilesPerDecodedTask) * tiling.tileRows;
    note({contraction}, "tasks of {0} rows, which share weights decoded in blocks of {1}",
         tiling.taskRows, tiling.blockLength);
    return tiling;
  }

  // Small weights stay in L2 while the rows stream past, in the order that they lie in memory.
  if (rhs.isConstant ? weightBytes * batch <= cacheBudget && rows > columns
                     : weightBytes <= cacheBudget) {
    tiling.rowsOutermost = true;
    tiling.taskPanels = panels;
    int64_t tilesInL1 = machine.l1Bytes / (tiling.tileRows * likely(shape.depth) * elementBytes);
    int64_t taskTiles = std::min(getItemsPerTask(tiles * batch, tileWork * panels),
                                 std::max(tilesInL1, minTilesPerTask));
    tiling.taskRows = balance(tiles, taskTiles) * tiling.tileRows;
    note({contraction}, "tasks of {0} rows and all panels: {1} bytes of weights stay in half of L2",
         tiling.taskRows, weightBytes);
    return tiling;
  }

  // Large weights are read once, a panel at a time, while the next panel is prefetched.
  int64_t taskTiles = getItemsPerTask(tiles * panels * batch, tileWork);
  tiling.taskPanels = std::max<int64_t>(taskTiles / tiles, 1);
  taskTiles = std::max(taskTiles, minTilesPerTask);
  if (steps * stepBytes > cacheBudget) {
    Exprs summed = shape.getSummedExtents();
    int64_t length = likely(*llvm::find_if(summed, [](const Expr &extent) { return extent != 1; }));
    tiling.blockLength = balance(length, cacheBudget / 2 / (steps / length * stepBytes + 1) + 1);
    tiling.blockLength = int64_t(llvm::alignTo(
        tiling.blockLength, length > maxUnevenLength ? evenBlockSteps : rhs.getDepthGroup()));
    taskTiles = std::max(taskTiles, minTilesPerBlockedTask);
  }
  taskTiles = balance(tiles, taskTiles);
  tiling.taskRows = taskTiles * tiling.tileRows;
  int64_t sharers = tiling.blockLength ? taskTiles : rows / tiling.tileRows;
  if (!rowCount.isConstant())
    sharers = std::min(sharers, fewestSharers);
  if (rhs.isConstant && tiles > 1)
    tiling.prefetchBytes = divideCeilSigned(stepBytes, sharers);
  note({contraction}, "tasks of {0} rows and {1} of {2} panels: {3} bytes of weights are read once",
       tiling.taskRows, std::min(tiling.taskPanels, panels), panels, weightBytes * batch);
  if (tiling.blockLength)
    note({contraction}, "sums in blocks of {0}: a panel of {1} bytes is past half of L2",
         tiling.blockLength, steps * stepBytes);
  return tiling;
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
    int64_t panels = queries / candidate.getPanelWidth();
    int64_t singles = queries % candidate.getPanelWidth();
    double cost = double(panels) * panelCost +
                  singleQueryCost * double(singles * (keySize + valueSize)) / double(tiling.lanes);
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
  tiling.taskTiles = getItemsPerTask(likely(product(shape.slice(1, 3))), vectors * transformCost);
  return tiling;
}

} // namespace tencast::cpu
