// Counts the vector instructions of each way to cut up an integer Winograd convolution.
#include "backends/cpu/schedule/IntegerWinograd.h"

#include "graph/Action.h"
#include "graph/Ranges.h"

namespace tencast::cpu {
namespace {

constexpr int64_t squarePoints =
    IntegerWinogradSchedule::pointsSide * IntegerWinogradSchedule::pointsSide;
constexpr int64_t squarePixels =
    IntegerWinogradSchedule::squareSide * IntegerWinogradSchedule::squareSide;
constexpr int64_t filterTaps = 9;

/// The transforms multiply the largest magnitude of the input, and of the filter, by at most these.
constexpr int64_t inputGrowth = 100;
constexpr int64_t filterGrowth = 49;
/// The last transform gives 576 times each sum, modulo 2^32. The factor 64 in that takes six bits.
constexpr int64_t maxBlockSum = (int64_t(1) << 25) - 1;
/// With fewer channels in a block, or in a vector, the transforms would take most of the time.
constexpr int64_t minBlockChannels = 8;

/// The instructions to transform a vector of one square of the input, of one filter, and of one
/// square of products, with its loads and stores.
constexpr double inputTransformCost = 240;
constexpr double filterTransformCost = 130;
constexpr double outputTransformCost = 300;
/// Its data passes through L2, so Winograd's algorithm must win clearly.
constexpr double maxShareOfDirectWork = 0.8;
/// Each worker has scratch memory, and the plan needs room for as many as there are tasks.
constexpr int64_t maxWinogradTasks = 64;
constexpr int64_t maxItemSquares = 40;
constexpr int64_t maxItemVectors = 32;

int64_t getLargestMagnitude(Value tensor) {
  Interval range = graph::getValueRange(tensor);
  return std::max<int64_t>({-range.min, range.max, 1});
}

} // namespace

IntegerWinogradScratch::IntegerWinogradScratch(const IntegerWinogradSchedule &schedule) {
  int64_t squares = schedule.itemTiles * schedule.tileRows;
  int64_t columns = schedule.tileVectors * schedule.lanes;
  auto getPointBytes = [&](int64_t count) {
    return int64_t(
               llvm::alignTo(count * schedule.blockLength * sizeof(int16_t), 2 * cacheLineBytes)) +
           cacheLineBytes;
  };
  inputsOfPoint = getPointBytes(squares);
  weightsOfPoint = getPointBytes(columns);
  products = squares * columns * squarePoints * int64_t(sizeof(int32_t));
  totals = schedule.itemPanels * squares * columns * squarePixels * int64_t(sizeof(int32_t));
}

int64_t IntegerWinogradScratch::getSize() const {
  return squarePoints * (inputsOfPoint + weightsOfPoint) + products + totals;
}

std::optional<IntegerWinogradChoice> chooseIntegerWinograd(Operation *contraction,
                                                           const MatrixInstruction &direct,
                                                           const Machine &machine,
                                                           const SizeEstimator &likely) {
  using llvm::divideCeilSigned;
  auto conv = dyn_cast<graph::ConvOp>(contraction);
  const MatrixInstruction *instruction = machine.findInstruction(ElementType::Int16);
  graph::Contraction shape(contraction);
  ArrayRef<int64_t> strides = conv ? conv.getStrides() : ArrayRef<int64_t>();
  if (!instruction || instruction->depth != 2 || shape.taps != Exprs{3, 3} ||
      strides != ArrayRef<int64_t>{1, 1} || conv.getDilations() != strides ||
      conv.getGroups() != 1 || !shape.depth.isConstant() || !shape.columns.isConstant() ||
      !provablyLess(1, shape.columns))
    return std::nullopt;
  int64_t input = getLargestMagnitude(conv.getInput());
  int64_t weight = getLargestMagnitude(conv.getFilter());
  int64_t depth = shape.depth.getConstantTerm();
  if (input * inputGrowth > INT16_MAX || weight * filterGrowth > INT16_MAX || depth == 0 ||
      depth % minBlockChannels != 0)
    return std::nullopt;

  IntegerWinogradSchedule tried{.lanes = instruction->columns,
                                .maxTasks = maxWinogradTasks,
                                .instruction = instruction->name.str()};
  int64_t longest = maxBlockSum / (filterTaps * input * weight);
  if (longest < minBlockChannels)
    return std::nullopt;
  tried.inputLanes = std::gcd(
      std::min<int64_t>(2 * tried.lanes, int64_t(llvm::bit_floor(uint64_t(longest)))), depth);
  int64_t blocks = divideCeilSigned(depth, longest / tried.inputLanes * tried.inputLanes);
  tried.blockLength = divideCeilSigned(depth, blocks * tried.inputLanes) * tried.inputLanes;

  // A CPU with an instruction for bytes adds its products in place.
  bool addsInPlace = machine.findInstruction(ElementType::Int8);
  int64_t pairCost = addsInPlace ? 1 : 2;
  // Products that are added in place leave any spare units idle, and the transforms use those too.
  double transformShare = addsInPlace && machine.hasSpareVectorUnits ? 0.5 : 1;
  int64_t side = IntegerWinogradSchedule::squareSide;
  int64_t squares = std::max<int64_t>(
      likely(shape.rows[0] * ceilDiv(shape.rows[1], side) * ceilDiv(shape.rows[2], side)), 1);
  int64_t vectors = likely(ceilDiv(shape.columns, tried.lanes));
  double pairs = double(depth) / 2;

  IntegerWinogradChoice choice;
  double best = std::numeric_limits<double>::infinity();
  double bestWork = best;
  int64_t bestItems = 1;
  auto consider = [&] {
    int64_t tiles = divideCeilSigned(squares, tried.tileRows);
    int64_t down = divideCeilSigned(tiles, tried.itemTiles);
    int64_t across = divideCeilSigned(vectors / tried.tileVectors, tried.itemPanels);
    int64_t sums = tried.tileRows * tried.tileVectors;
    int64_t loads = tried.tileRows + tried.tileVectors;
    double step =
        double(std::max({sums * pairCost, loads, sumsInFlight})) + 0.2 * double(loads + 4);
    double transforms =
        double(squares * vectors * blocks) * outputTransformCost +
        double(down * vectors) * pairs * filterTransformCost +
        double(across * squares * depth) / double(tried.inputLanes) * inputTransformCost;
    double work =
        double(squarePoints * tiles * vectors) / double(tried.tileVectors) * pairs * step +
        transformShare * transforms;
    // Few items leave threads idle, and scratch beyond L2 slows everything down.
    double spill = std::max(
        double(IntegerWinogradScratch(tried).getSize()) / double(machine.l2Bytes) - 1, 0.0);
    double cost = work * (1 + 1 / double(down * across)) * (1 + spill / 8);
    if (cost < best)
      std::tie(best, bestWork, bestItems, choice.schedule) =
          std::tuple(cost, work, down * across, tried);
  };
  for (tried.tileVectors = 1; tried.tileVectors <= 4; ++tried.tileVectors) {
    int64_t tallest = (machine.vectorRegisters - tried.tileVectors - pairCost) / tried.tileVectors;
    for (tried.tileRows = vectors % tried.tileVectors ? 0 : tallest; tried.tileRows > 0;
         --tried.tileRows)
      for (tried.itemTiles = 1; tried.itemTiles * tried.tileRows <= maxItemSquares;
           ++tried.itemTiles)
        for (tried.itemPanels = 1;
             tried.itemPanels * tried.tileVectors <= std::min(vectors, maxItemVectors);
             ++tried.itemPanels)
          consider();
  }

  if (product(shape.rows).isConstant())
    choice.schedule.maxTasks = std::min(maxWinogradTasks, bestItems);

  int64_t directCost = direct.rhs == ElementType::Int16 ? pairCost : 1;
  double directWork = double(likely(product(shape.rows))) *
                      double(vectors * filterTaps * depth * directCost) / double(direct.depth);
  note({conv},
       "Winograd's algorithm would cost {0:P0} of the direct sum, and must stay under {1:P0}",
       bestWork / directWork, maxShareOfDirectWork);
  choice.isFaster = bestWork < maxShareOfDirectWork * directWork;
  return choice;
}

} // namespace tencast::cpu
