// Builds the sweeps from `TensorBuilder::loop`.
#include "import/linalg/Sweeps.h"

#include "import/linalg/Diagonalization.h"
#include "import/linalg/Layout.h"

#include <bit>

namespace tencast::linalg {
namespace {

/// A wider block makes better use of the tile routine, but leaves more work to single reflectors.
/// These are the fastest on Zen 5.
struct SweepWidth {
  int64_t maxSteps;
  int64_t width;
};
constexpr auto sweepWidths =
    std::to_array<SweepWidth>({{20, 4}, {64, 8}, {640, 16}, {Expr::unboundedDim, 32}});

/// Up to here a loop of single steps is faster, and may be a small loop.
constexpr int64_t maxUnblockedSteps = 16;

/// Shorter rows do not evict each other, whatever their distance.
constexpr int64_t minAliasingLength = 200;

/// The widest vector. A row that is shorter is padded only by a few, since on a CPU with no vectors
/// that is all loss.
constexpr int64_t paddedVectorBytes = 64;
constexpr int64_t maxShortPadding = 4;

/// With the length that its rows have in the first step.
Matrices padToFirstLength(TensorBuilder &e, const Matrices &rows, const Expr &counter) {
  const Expr &length = rows.getExtent(2);
  Expr first = length.bind({{counter.asAtom()->name, 0}});
  if (first == length)
    return rows;
  return mapComplex(e, replace(rows.getShape(), 2, first), [&](Point &at) {
    Expr place = at[2] - (first - length);
    return read(at, rows, {at[0], at[1], place}, place);
  });
}

/// From `[steps, batch, rows, columns]`.
Matrices joinSteps(TensorBuilder &e, const ComplexTensor &stack) {
  ArrayRef<Expr> shape = stack.getShape();
  return mapComplex(e, {shape[1], shape[0] * shape[2], shape[3]}, [&](Point &at) {
    return read(at, stack, {floorDiv(at[1], shape[2]), at[0], mod(at[1], shape[2]), at[2]});
  });
}

} // namespace

Blocking::Blocking(const Expr &steps) : width(steps) {
  int64_t most = std::min(steps.getRange().max, Expr::unboundedDim);
  if (most <= maxUnblockedSteps)
    return;
  width = std::ranges::lower_bound(sweepWidths, most, {}, &SweepWidth::maxSteps)->width;
  count = ceilDiv(steps, width);
}

Expr Blocking::padLength(const Matrices &columns) const {
  const Expr &length = columns.getExtent(2);
  if (isBlocked())
    return provablyLess(length, minAliasingLength)
               ? roundUp(length)
               : padForCache(roundUp(length), columns.getType());
  if (!length.isConstant() || suitsLanes(columns))
    return length;
  // A load must wait for a masked store to the same cache line.
  int64_t line = paddedVectorBytes / getInfo(columns.getType()).bytes;
  auto given = uint64_t(length.getConstantTerm());
  auto whole = int64_t(std::min(std::bit_ceil(given), llvm::alignTo(given, line)));
  return length.getConstantTerm() > line || whole - length.getConstantTerm() <= maxShortPadding
             ? whole
             : length;
}

Matrices getPaddedBlock(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column,
                        const Expr &rows, const Expr &columns) {
  return mapComplex(e, {a.getExtent(0), rows, columns},
                    [&](Point &at) { return readOrZero(at, a, row + at[1], column + at[2]); });
}

Matrices getTrailing(TensorBuilder &e, const Matrices &a, const Expr &row, const Expr &column) {
  return getBlock(e, a, row, column, maximum(a.getExtent(1) - row, 0),
                  maximum(a.getExtent(2) - column, 0));
}

ComplexTensor getFirstScalars(TensorBuilder &e, const Matrices &column, const Expr &count) {
  return mapComplex(e, {column.getExtent(0), count},
                    [&](Point &at) { return read(at, column, {at[0], at[1], 0}); });
}

Matrices mapFields(TensorBuilder &e, ArrayRef<Expr> shape,
                   llvm::function_ref<SmallVector<Complex>(Point &)> compute) {
  return mapComplex(e, shape, [&](Point &at) {
    SmallVector<Complex> fields = compute(at);
    Complex chosen = fields[0];
    for (int64_t index = 1; index < std::ssize(fields); ++index)
      chosen = select(at.within(at[2] - index), fields[index], chosen);
    return chosen;
  });
}

Complex readOrZero(Point &at, const Matrices &a, const Expr &row, const Expr &column) {
  return read(at, a, {at[0], row, column},
              graph::getBoundsGuards({row, column}, a.getShape().drop_front()));
}

Expected<Swept> sweep(TensorBuilder &e, const Expr &count, ArrayRef<ComplexTensor> initial,
                      SweepStep step) {
  if (count == 1)
    return step(0, initial);
  ComplexTensors rows;
  auto body = [&](const Expr &counter, ArrayRef<Tensor> parts) -> Expected<Iteration> {
    TENCAST_TRY(Swept next, step(counter, unflatten(parts, initial)));
    rows = llvm::map_to_vector<4>(
        next.rows, [&](const Matrices &own) { return padToFirstLength(e, own, counter); });
    return Iteration{flatten(next.carried), flatten(rows)};
  };
  Tensors parts = flatten(initial);
  TENCAST_TRY(Tensors results, e.loop(count, {}, parts, body));
  Swept all{unflatten(results, initial)};
  for (const ComplexTensor &stack : unflatten(ArrayRef(results).drop_front(parts.size()), rows))
    all.rows.push_back(joinSteps(e, stack));
  return all;
}

Expected<ComplexTensors> repeatWhileAny(TensorBuilder &e, const Expr &limit,
                                        ArrayRef<ComplexTensor> initial, RepeatedStep step) {
  if (limit == 0)
    return ComplexTensors(initial);
  auto body = [&](const Expr &counter, ArrayRef<Tensor> parts) -> Expected<Iteration> {
    TENCAST_TRY(ComplexTensors next, step(counter, unflatten(parts, initial)));
    Tensor goesOn = isAnyPositive(e, next.pop_back_val().real);
    return Iteration{flatten(next), {}, goesOn};
  };
  TENCAST_TRY(Tensors last,
              e.loop(limit, e.fill({}, ElementType::Bool, 1), flatten(initial), body));
  return unflatten(last, initial);
}

Expected<Swept> sweepShrinking(TensorBuilder &e, const Blocking &blocks,
                               ArrayRef<Shrinking> initial, ShrinkingStep step) {
  auto sweepBlock = [&](const Expr &block, ArrayRef<ComplexTensor> wholes) -> Expected<Swept> {
    Expr first = block * blocks.width;
    ComplexTensors parts;
    for (auto [whole, how] : llvm::zip_equal(wholes, initial))
      parts.push_back(getTrailing(e, whole, first * how.losesRows, first * how.losesColumns));
    TENCAST_TRY(Swept swept,
                sweep(e, blocks.width, parts, [&](const Expr &index, ArrayRef<Matrices> carried) {
                  return step(first, index, carried);
                }));
    for (auto [part, whole, how] : llvm::zip_equal(swept.carried, wholes, initial))
      if (part.getShape() != whole.getShape())
        part = setBlock(e, whole, first * how.losesRows, first * how.losesColumns, part);
    return swept;
  };
  return sweep(e, blocks.count, llvm::map_to_vector(initial, std::mem_fn(&Shrinking::matrix)),
               sweepBlock);
}

} // namespace tencast::linalg
