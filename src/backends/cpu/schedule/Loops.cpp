// Lists the ways to go through a loop nest, takes the cheapest, and sizes its vectors and tasks.
#include "backends/cpu/schedule/Loops.h"

#include "backends/cpu/schedule/LoopCost.h"
#include "backends/cpu/schedule/Tasks.h"

#include "llvm/Support/MathExtras.h"

#include <bit>
#include <numeric>

namespace tencast::cpu {
namespace {

constexpr auto permutes = std::to_array<PermuteInstruction>({
    {"vpermd.256", "+avx2", 8, "llvm.x86.avx2.permd"},
    {"vpermd.512", "+avx512f", 16, "llvm.x86.avx512.permvar.si.512"},
});

/// Above this cost a body has so many live values that four registers' worth would spill.
constexpr int64_t lightBodyCost = 12;
/// Past this a reduction, such as an arg-max, spends wider vectors on joining and parting masks.
constexpr int64_t lightCombineCost = 4;
/// Up to here, a core runs the scalar instructions side by side about as fast as one vector's.
constexpr int64_t maxScalarPoints = 4;
constexpr int64_t maxScalarCost = 48;
/// A nest of up to this many points is not worth more code than the plainest loops.
constexpr int64_t maxPlainPoints = 256;

/// Tasks take whole blocks, and are even if each has a few. Finding one is a few dozen
/// instructions.
constexpr int64_t wantedBlocks = 8 * plannedThreads;
constexpr int64_t minBlockWork = 1000;
/// Enough lines to make up for finding a block's place.
constexpr int64_t plainBlockLines = 64;
/// Going by columns, many lines share an edge's work. But a long line is a stream of its own for
/// the prefetchers, which follow only a few.
constexpr int64_t columnBlockLines = 32;
constexpr int64_t streamedLines = 8;
constexpr int64_t streamedLength = 64;
/// A transposed block reads and writes four cache lines of floats at a stretch, and takes half of
/// L1.
constexpr int64_t transposedSide = 64;
constexpr int64_t transposedBytes = 16 << 10;
constexpr int64_t maxSquareSide = 16;
constexpr int64_t narrowSide = 4;
/// A block of such rows stays in L1 from one stage to the next.
constexpr int64_t shortRowPoints = 256;
constexpr int64_t minShortRows = 8;
/// Enough for a window of 3 by 3, or one line of the largest that is common.
constexpr int64_t maxUnrolledSteps = 13;
/// Each is a copy of the body.
constexpr int64_t maxUnrolledEdges = 6;

/// On Zen 5, 2 KiB and 8 KiB do equally well.
constexpr int64_t edgePrefetchBytes = 4096;

int64_t roundUpToPowerOfTwo(int64_t x) { return int64_t(std::bit_ceil(uint64_t(x))); }

class LoopChooser {
public:
  LoopChooser(const LoopNest &nest, const Machine &machine, const SizeEstimator &likely,
              bool staysPlain)
      : nest(nest), machine(machine), likely(likely),
        lanes(std::max<int64_t>(machine.vectorBytes / nest.elementBytes, 1)),
        cost(nest, lanes, likely), staysPlain(staysPlain) {}

  LoopSchedule choose() {
    for (int64_t axis = nest.getRank() - 1; axis >= 0; --axis) {
      LoopSchedule plan{.vectorAxis = axis};
      chooseWidth(plan);
      if (nest.reduced[axis])
        considerRows(plan);
      else
        considerLines(plan);
      if (cost.isContiguous(axis) && cost.getSize(axis) >= lanes && axis == nest.getRank() - 1)
        break;
      considerPacking(axis);
    }
    considerScalars();
    unrollWrappingEdges();
    chooseTasks();
    best.inlinesAsScalars = prefersScalars();
    best.expectsUnitLines = mayHaveUnitLines();
    // With AVX2, a masked store takes AMD's cores a dozen cycles.
    best.avoidsMaskedStores = machine.vectorBytes < 64;
    if (machine.hasMaskedMemory && !staysPlain && (nest.reduced.none() || best.shortRowPoints))
      best.prefetchBytes = edgePrefetchBytes;
    if (nest.reduced.any() && nest.cost <= lightBodyCost)
      best.unrolledSteps = maxUnrolledSteps;
    return best;
  }

private:
  void consider(const LoopSchedule &plan) {
    if (double own = cost(plan); own < leastCost)
      std::tie(leastCost, best) = std::pair(own, plan);
  }

  int64_t getRegisterLimit() const {
    return nest.combineCost > lightCombineCost ? 1 : nest.cost <= lightBodyCost ? 4 : 2;
  }

  void chooseWidth(LoopSchedule &plan) const {
    const Expr &extent = nest.extents[plan.vectorAxis];
    plan.width = plan.edgeWidth = fitLanes(lanes, extent);
    if (!cost.isContiguous(plan.vectorAxis))
      return;
    int64_t size = cost.getSize(plan.vectorAxis);
    // Widen while the masked tail wastes under an eighth, or is the only copy of the body. Without
    // masks it is done lane by lane.
    for (int64_t width = 2 * lanes; width <= getRegisterLimit() * lanes; width *= 2) {
      bool isOnlyCopy = extent.isConstant() && roundUpToPowerOfTwo(size) == width;
      if (machine.hasMaskedMemory
              ? isOnlyCopy || int64_t(llvm::alignTo(size, width)) * 7 <= size * 8
              : extent.isConstant() && size % width < lanes && size >= width)
        plan.width = width;
    }
  }

  /// Takes the innermost kept axis that is left, so that blocks go through the results in order.
  void chooseBlocks(LoopSchedule &plan) const {
    AxisSet others = ~(nest.reduced | nest.getVectorAxes(plan));
    plan.blockAxis = others.any() ? others.find_last() : plan.vectorAxis;
    plan.blockLines = others.any() ? plainBlockLines : 1;
  }

  /// For a vector axis that is reduced.
  void considerRows(LoopSchedule plan) {
    chooseBlocks(plan);
    Interval points = nest.getRowPoints().getRange();
    bool hasRows = nest.hasBlocks(plan) && cost.getSize(plan.blockAxis) >= minShortRows;
    if (hasRows && !staysPlain && plan.edgeWidth > 1 && points.min <= shortRowPoints) {
      plan.shortRowPoints = shortRowPoints;
      plan.blockLines = plan.edgeWidth;
    }
    consider(plan);
  }

  /// For a vector axis that is kept.
  void considerLines(LoopSchedule plan) {
    chooseBlocks(plan);
    consider(plan);
    if (staysPlain || lanes == 1 || (!plan.packedRows && cost.isContiguous(plan.vectorAxis)))
      return;

    LoopSchedule edges = plan;
    edges.blockLines = std::min(plan.blockLines, columnBlockLines);
    for (const PermuteInstruction &permute : permutes)
      if (permute.lanes == plan.edgeWidth && !plan.packedRows && permute.isOn(machine))
        edges.permute = permute.name;
    edges.peelsBorders = true;
    consider(edges);
    edges.peelsBorders = false;
    edges.goesByColumns = true;
    edges.blockLines = columnBlockLines;
    for (int64_t axis = nest.getRank() - 1; axis >= 0; --axis) {
      plan.blockAxis = edges.blockAxis = axis;
      if (!nest.hasBlocks(plan))
        continue;
      if (machine.hasMaskedMemory)
        consider(edges);
      if (nest.reduced.none() && !plan.packedRows)
        considerTransposing(plan);
    }
  }

  void considerTransposing(LoopSchedule plan) {
    int64_t bytes = 0;
    plan.squareSide = fitLanes(fitLanes(maxSquareSide, nest.extents[plan.vectorAxis]),
                               nest.extents[plan.blockAxis]);
    for (const LoopAccess &access : nest.accesses) {
      if (!nest.isTransposed(access, plan))
        continue;
      bytes += access.bytes;
      plan.squareSide = std::min(plan.squareSide, machine.vectorBytes / access.bytes);
    }
    if (bytes == 0 || plan.squareSide < 2)
      return;
    plan.pieceLength = std::max(transposedSide, transposedSide * int64_t(sizeof(float)) / bytes);
    plan.pieceLength = int64_t(std::bit_floor(uint64_t(plan.pieceLength)));
    plan.blockLines =
        std::min(transposedSide,
                 int64_t(std::bit_floor(uint64_t(transposedBytes / (plan.pieceLength * bytes)))));
    plan.leastLines = plan.blockLines;
    // A free extent beside a fixed one is most likely a length, and not a count of colours.
    if (!nest.extents[plan.vectorAxis].isConstant() && !nest.extents[plan.blockAxis].isConstant() &&
        plan.squareSide > narrowSide)
      plan.narrowSide = narrowSide;
    if (plan.blockLines >= plan.squareSide)
      consider(plan);
  }

  /// A short axis fills vectors together with the one before it.
  void considerPacking(int64_t axis) {
    if (staysPlain || axis + 1 == nest.getRank() || nest.reduced[axis] || nest.reduced[axis + 1])
      return;
    int64_t packed = nest.extents[axis + 1].asConstant().value_or(lanes);
    if (packed < 2 || packed >= lanes)
      return;
    // Whole registers need no masks.
    int64_t room = (nest.cost <= lightBodyCost || lanes % packed != 0 ? 4 : 1) * lanes;
    int64_t count = std::lcm(packed, lanes) <= room ? std::lcm(packed, lanes) : 2 * lanes;
    int64_t width = roundUpToPowerOfTwo(count);
    considerLines({.vectorAxis = axis,
                   .width = width,
                   .edgeWidth = width,
                   .packedAxis = axis + 1,
                   .packedRows = count / packed});
  }

  /// Whether the nest reduces nothing, and every access steps evenly along `axis`.
  bool isLinearMap(int64_t axis) const {
    return nest.reduced.none() && llvm::all_of(nest.accesses, [&](const LoopAccess &access) {
             return access.offset.getStride(axis) && access.guards.empty() &&
                    access.operands.empty();
           });
  }

  /// A free last axis is often 1, as when columns are joined. A light body then costs far less than
  /// a line's masks.
  bool mayHaveUnitLines() const {
    const Expr &length = nest.extents[best.vectorAxis];
    return !staysPlain && best.width > 1 && !best.packedRows && !best.squareSide &&
           nest.hasBlocks(best) && !length.isConstant() && length.getRange().min <= 1 &&
           nest.cost <= lightBodyCost && isLinearMap(best.vectorAxis);
  }

  /// A strided copy is faster in scalars than by scatters.
  void considerScalars() {
    LoopSchedule plan{.vectorAxis = best.vectorAxis};
    chooseBlocks(plan);
    if (staysPlain || !isLinearMap(plan.vectorAxis))
      return;
    if (double own = LoopCost(nest, 1, likely)(plan); own < leastCost)
      std::tie(leastCost, best) = std::pair(own, plan);
  }

  /// Where a line wraps around, as a roll's does, a vector at a known place is a few loads and a
  /// shuffle. In a loop it would be a gather.
  void unrollWrappingEdges() {
    int64_t axis = nest.getRank() - 1;
    int64_t length = nest.extents[axis].asConstant().value_or(0);
    auto wraps = [&](const LoopAccess &access) {
      return llvm::any_of(access.offset.getTerms(), [&](const Term &term) {
        const Atom *atom = Expr::fromTerm(term).asAtom() ? term.factors[0].get() : nullptr;
        return atom && atom->kind == Atom::Mod && atom->rhs == length &&
               (atom->lhs - Expr::index(axis, length)).isConstant();
      });
    };
    if (nest.reduced.any() || lanes == 1 || length <= lanes || best.squareSide ||
        best.vectorAxis != axis || llvm::none_of(nest.accesses, wraps))
      return;
    bool isShort = length <= maxUnrolledEdges * lanes;
    best = {.vectorAxis = axis, .width = lanes, .edgeWidth = lanes};
    chooseBlocks(best);
    best.blockLines = std::min(best.blockLines, streamedLines);
    best.peelsBorders = !isShort;
    best.goesByColumns = isShort;
    best.unrolledSteps = maxUnrolledEdges;
    // The cost model would count gathers.
    leastCost = double(nest.cost + 2 * std::ssize(nest.accesses)) / double(lanes);
  }

  void chooseTasks() {
    auto getPoints = [&](int64_t work) { return int64_t(double(work) / leastCost) + 1; };
    best.splitPoints = getPoints(2 * minTaskWork);
    best.taskMultiple = plannedThreads;
    best.taskPoints = getPoints(usualTaskWork);
    best.blockPoints = std::clamp(likely(product(nest.extents)) / wantedBlocks,
                                  getPoints(minBlockWork), getPoints(minTaskWork));
    if (nest.reduced[best.vectorAxis] || best.squareSide)
      return;
    int64_t points = likely(nest.getRowPoints());
    if (best.goesByColumns) {
      best.leastLines = nest.cost > 4 * lightBodyCost ? columnBlockLines : streamedLines;
      best.blockPoints = std::max(best.blockPoints, points * columnBlockLines * streamedLength);
    }
    if (best.packedRows)
      points *= cost.getSize(best.packedAxis);
    // A block's lines may share cache lines, or indices.
    if (nest.hasBlocks(best) && !best.peelsBorders && !cost.isContiguous(best.vectorAxis))
      points *= std::min(streamedLines, likely(nest.extents[best.blockAxis]));
    int64_t step = best.packedRows ? best.packedRows : best.width;
    int64_t length = int64_t(llvm::alignTo(std::max<int64_t>(best.blockPoints / points, 1), step));
    if (length < nest.extents[best.vectorAxis].getRange().max &&
        best.splitPoints <= product(nest.extents).getRange().max)
      best.pieceLength = length;
  }

  /// For a nest whose operands and results may stay in registers. In a vector, each of a few
  /// elements would wait for the slowest, and be moved in and out.
  bool prefersScalars() const {
    Expr points = product(nest.extents);
    return points.isConstant() && points != 0 && points.getConstantTerm() <= maxScalarPoints &&
           points.getConstantTerm() * nest.cost <= maxScalarCost;
  }

  const LoopNest &nest;
  const Machine &machine;
  const SizeEstimator &likely;
  int64_t lanes;
  LoopCost cost;
  bool staysPlain;
  LoopSchedule best;
  double leastCost = std::numeric_limits<double>::infinity();
};

} // namespace

bool PermuteInstruction::isOn(const Machine &machine) const {
  return llvm::Triple(machine.triple).isX86() && machine.has(x86Feature);
}

const PermuteInstruction *getPermute(StringRef name) {
  const auto *found = std::ranges::find(permutes, name, &PermuteInstruction::name);
  return found == permutes.end() ? nullptr : found;
}

LoopSchedule chooseLoops(const LoopNest &nest, const Machine &machine,
                         const SizeEstimator &likely) {
  bool isTiny = product(nest.extents).getRange().max <= maxPlainPoints;
  return LoopChooser(nest, machine, likely, isTiny).choose();
}

LoopSchedule chooseVectors(const LoopNest &nest, const Machine &machine,
                           const SizeEstimator &likely) {
  return LoopChooser(nest, machine, likely, /*staysPlain=*/true).choose();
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
