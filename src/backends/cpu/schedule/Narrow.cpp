// Chooses instructions and tasks for products of narrow numbers.
#include "backends/cpu/schedule/Narrow.h"

#include "backends/cpu/schedule/Im2col.h"
#include "backends/cpu/schedule/QuantizedMarks.h"
#include "backends/cpu/schedule/Tasks.h"
#include "graph/Action.h"
#include "graph/Ranges.h"

namespace tencast::cpu {
namespace {

/// Sorting a vector's steps takes as long as five rows take to go through them.
constexpr int64_t minRowsForSorting = 40;
/// The lists of steps lie on the stack, and each entry has 16 bits.
constexpr int64_t maxSortedDepth = 16 << 10;
/// Eight rows hide the latency of the sums. Their inputs stay in L1 for this many columns.
constexpr int64_t sortedTileRows = 8;
constexpr int64_t sortedTaskColumns = 32;
/// Three short taps, which `regroup` has joined into one.
constexpr int64_t maxStepsOfShortLine = 24;
/// Laying out an element takes about as long as this many rows take to multiply it in 32 bits.
constexpr int64_t minRowsForGroups = 16;
/// Widening a vector onto the stack takes as long as four rows take to use it. With fewer rows than
/// the first of these it gains nothing, and with the second its cost is lost in theirs.
constexpr int64_t minRowsForWidening = 40;
constexpr int64_t rowsPerWidening = 192;
/// Each task cuts the row into digits again, which takes as long as one vector of columns. Beyond
/// this many vectors, a task's weights would not stay in L2 for the next row.
constexpr int64_t maxVectorsPerDigitsTask = 32;
constexpr int64_t wantedDigitsTasks = 16;

/// How many tiles make a task that first does some work on their weights.
int64_t countSharingTiles(int64_t rows, int64_t tileRows) {
  int64_t tasks = std::max<int64_t>((rows + rowsPerWidening / 2) / rowsPerWidening, 1);
  return llvm::divideCeilSigned(rows, tasks * tileRows);
}

bool holdsRange(ElementType integer, Interval range) {
  bool isUnsigned = getInfo(integer).kind == ElementKind::Unsigned;
  return (isUnsigned ? graph::fitsUnsigned : graph::fitsSigned)(range, 8 * getInfo(integer).bytes);
}

bool suitsIntegers(const MatrixInstruction &instruction, Operation *contraction) {
  graph::Contraction shape(contraction);
  bool fillsGroups = mod(shape.depth, instruction.depth) == 0;
  if (shape.isDepthwise || !(fillsGroups || canRegroup(contraction)))
    return false;
  if (instruction.form == MatrixInstruction::LongProductPairs)
    return graph::getValueRange(contraction->getOperand(1)).min > INT8_MIN;
  // Its groups are long, and those of half the length may need no copy of the input.
  return instruction.form != MatrixInstruction::RowPairs || fillsGroups ||
         (!graph::isShallowConv(contraction) && mod(shape.depth, instruction.depth / 2) != 0);
}

/// The instruction for the digits of a few rows, or null if they stay floats.
const MatrixInstruction *findDigitsInstruction(const graph::Contraction &shape,
                                               const RhsFormat &rhs, const Machine &machine) {
  const MatrixInstruction *instruction =
      machine.findInstruction(ElementType::Int8, /*maySaturate=*/rhs.elementBits == 4);
  int64_t depth = shape.depth.getConstantTerm();
  // The digits take as much room as the floats, and each block's header an eighth more.
  bool suits = instruction && instruction->lhs == ElementType::UInt8 && rhs.hasByteZeroPoints &&
               rhs.scaleBlock >= digitsBlockLength &&
               depth * int64_t(sizeof(float)) * 9 / 8 <= maxWidenedBytes;
  return suits ? instruction : nullptr;
}

StringRef findCodebookInstruction(const Machine &machine, int64_t lanes) {
  llvm::Triple triple(machine.triple);
  if (triple.isX86() && lanes >= 8 && machine.has("+avx2"))
    return "vpermps";
  return triple.isAArch64() && lanes == 4 ? "tbl" : "";
}

} // namespace

bool canSortSteps(Operation *contraction, const SizeEstimator &likely) {
  graph::Contraction shape(contraction);
  return product(shape.taps) == 1 && shape.lhsGuards.empty() &&
         !graph::isShallowConv(contraction) && shape.depth.isConstant() &&
         shape.depth.getConstantTerm() <= maxSortedDepth &&
         likely(product(shape.rows)) >= minRowsForSorting;
}

bool sortsSteps(Operation *contraction) {
  const MatrixInstruction *instruction =
      getInstruction(getSchedule<TileSchedule>(contraction).instruction);
  return instruction && instruction->maySaturate();
}

TileSchedule chooseSortedSteps(Operation *contraction, const MatrixInstruction &instruction,
                               const SizeEstimator &likely) {
  graph::Contraction shape(contraction);
  int64_t rows = likely(product(shape.rows));
  note({contraction}, "steps sorted by their weights, most of which are too small to saturate");
  return {.lanes = instruction.columns,
          .tileRows = sortedTileRows,
          .taskRows = countSharingTiles(rows, sortedTileRows) * sortedTileRows,
          .taskPanels = sortedTaskColumns / instruction.columns,
          .rowsOutermost = rows > likely(shape.columns),
          .instruction = instruction.name.str()};
}

bool canRegroup(Operation *contraction) {
  graph::Contraction shape(contraction);
  return !isa<graph::ConvOp>(contraction) ||
         (!shape.isDepthwise && product(shape.getSummedExtents()).isConstant());
}

const MatrixInstruction *findIntegerInstruction(Operation *contraction, const Machine &machine,
                                                ElementType rhs, bool maySaturate) {
  if (machine.isSmall())
    return suitsIm2col(contraction, machine) ? machine.findInstruction(rhs) : nullptr;
  for (const MatrixInstruction *instruction : llvm::reverse(machine.instructions))
    if (instruction->rhs == rhs && (maySaturate || !instruction->maySaturate()) &&
        suitsIntegers(*instruction, contraction))
      return instruction;
  return nullptr;
}

const MatrixInstruction *findByteInstruction(Operation *contraction, const Machine &machine) {
  Interval weights = graph::getValueRange(contraction->getOperand(1));
  return graph::fitsSigned(weights, 8)
             ? findIntegerInstruction(contraction, machine, ElementType::Int8,
                                      contraction->hasAttr(smallWeightsMark))
             : nullptr;
}

const MatrixInstruction *chooseIntegerInstruction(Operation *contraction, const Machine &machine) {
  // Those instructions are for `scheduleIm2col` alone.
  if (machine.isSmall())
    return nullptr;
  Interval lhs = graph::getValueRange(contraction->getOperand(0));
  if (const MatrixInstruction *forBytes = findByteInstruction(contraction, machine);
      forBytes && holdsRange(forBytes->lhs, lhs))
    return forBytes;
  return graph::fitsSigned(lhs, 16) &&
                 graph::fitsSigned(graph::getValueRange(contraction->getOperand(1)), 16)
             ? findIntegerInstruction(contraction, machine, ElementType::Int16)
             : nullptr;
}

bool hasShortTaps(Operation *contraction, const RhsFormat &rhs) {
  graph::Contraction shape(contraction);
  return graph::isShallowConv(contraction) ||
         (rhs.instruction && product(shape.taps) != 1 &&
          provablyLess(shape.depth, maxStepsOfShortLine * rhs.getDepthGroup() + 1));
}

bool paysToPackGroups(Operation *contraction) {
  return product(graph::Contraction(contraction).rows).getRange().max >= minRowsForGroups;
}

bool storesWide(Operation *contraction, int64_t wideBytes, const Machine &machine,
                const SizeEstimator &likely) {
  int64_t weights = likely(graph::getTensorType(contraction->getOperand(1)).getElementCount());
  return !machine.isSmall() &&
         likely(product(graph::Contraction(contraction).rows)) > rowsPerWidening &&
         weights * wideBytes <= machine.l2Bytes / 2;
}

void chooseWidening(TileSchedule &tiling, Operation *contraction, const RhsFormat &rhs,
                    const Machine &machine, const SizeEstimator &likely) {
  graph::Contraction shape(contraction);
  Type element = graph::getElementType(contraction->getResult(0));
  int64_t wideBytes =
      rhs.instruction ? getInfo(rhs.instruction->rhs).bytes : graph::getByteWidth(element);
  int64_t rows = likely(product(shape.rows));
  if (!rhs.isConstant || rhs.scaleBlock || tiling.stripTiles || rhs.elementBits >= 8 * wideBytes ||
      rows < minRowsForWidening || machine.isSmall())
    return;

  // Only floats can be counted on to leave their partial sums in the result.
  Exprs summed = shape.getSummedExtents();
  int64_t steps = likely(product(summed));
  int64_t stepBytes = tiling.getPanelWidth() * wideBytes;
  int64_t blockLength = 0;
  if (steps * stepBytes > maxWidenedBytes) {
    int64_t length = likely(*llvm::find_if(summed, [](const Expr &extent) { return extent != 1; }));
    int64_t longest = maxWidenedBytes / (steps / length * stepBytes);
    if (!element.isF32() || longest == 0)
      return;
    blockLength = balance(length, longest);
    if (int64_t whole = longest / tiling.runSteps; length == steps && whole > 0)
      blockLength =
          balance(llvm::divideCeilSigned(length, tiling.runSteps), whole) * tiling.runSteps;
  }

  int64_t taskTiles = countSharingTiles(rows, tiling.tileRows);
  bool rowsOutermost = rows * wideBytes > likely(shape.columns) * rhs.elementBits;
  int64_t sharers = !product(shape.rows).isConstant() ? 2
                    : blockLength                     ? taskTiles
                                                      : rows / tiling.tileRows;
  tiling = {.lanes = tiling.lanes,
            .tileRows = tiling.tileRows,
            .tileVectors = tiling.tileVectors,
            .taskRows = taskTiles * tiling.tileRows,
            .rowsOutermost = rowsOutermost,
            .blockLength = blockLength,
            .prefetchBytes =
                rowsOutermost
                    ? 0
                    : llvm::divideCeilSigned(tiling.getPanelWidth() * rhs.elementBits, 8 * sharers),
            .prefetchStreams = tiling.prefetchStreams,
            .prefetchResult = tiling.prefetchResult,
            .instruction = tiling.instruction,
            .runSteps = tiling.runSteps,
            .widensWeights = true};
  note({contraction}, "tasks of {0} rows instead, which share weights that are widened once",
       tiling.taskRows);
}

void chooseDecoding(TileSchedule &tiling, const graph::Contraction &shape, const RhsFormat &rhs,
                    const Machine &machine, const SizeEstimator &likely) {
  if (rhs.scaleBlock % codesPerRun != 0 || mod(shape.depth, codesPerRun) != 0)
    return;
  tiling.weightBits = rhs.elementBits;
  tiling.scaleBlock = rhs.scaleBlock;
  tiling.hasWholeZeroPoints = rhs.hasWholeZeroPoints;
  if (rhs.hasCodebook)
    tiling.codebookInstruction = findCodebookInstruction(machine, tiling.lanes);
  if (const MatrixInstruction *instruction = findDigitsInstruction(shape, rhs, machine)) {
    tiling.digitsInstruction = instruction->name.str();
    int64_t panels = likely(ceilDiv(shape.columns, tiling.getPanelWidth()));
    int64_t vectorWork = likely(shape.depth) * 2;
    int64_t fewest = llvm::divideCeilSigned(minTaskWork, vectorWork * tiling.tileVectors);
    tiling.fewRowsGroups = std::max(std::min(llvm::divideCeilSigned(panels, wantedDigitsTasks),
                                             maxVectorsPerDigitsTask / tiling.tileVectors),
                                    fewest);
    return;
  }
  // Several panels at once give enough independent sums, and several streams from memory. Words
  // and their masks take registers too.
  tiling.fewRowsPanels = std::max<int64_t>(machine.vectorRegisters / 4 / tiling.tileVectors, 1);
  int64_t width = tiling.fewRowsPanels * tiling.getPanelWidth();
  tiling.fewRowsGroups =
      getItemsPerTask(likely(product(shape.batch) * ceilDiv(shape.columns, width)),
                      likely(shape.depth) * width / tiling.lanes);
}

} // namespace tencast::cpu
