// Cholesky's factorisation, a block of rows at a time. Each row is written once.
//
//     for block of rows, from the diagonal on:
//       rest = a[block] - adjoint(u[earlier, block]) u[earlier]      one matrix product
//       for row in block:  the same within the block, and a division by the root of the diagonal
#include "import/linalg/Layout.h"
#include "import/linalg/Solvers.h"

namespace tencast::linalg {
namespace {

/// Up to here, blocks gain less than their padding and their copies cost.
constexpr int64_t maxUnblockedCholesky = 48;
/// Up to here, a step over the whole matrix takes less time than a sum's chain.
constexpr int64_t maxTinyCholesky = 12;

/// Row `step` of U from that of what is left of the matrix. As in LAPACK, a diagonal element that
/// has no root stays. What lies before the diagonal is never read.
Complex scaleByRoot(Point &at, const Matrices &rest, const Place &p, const Expr &step) {
  Scalar square = at.read(rest.real, {p.item, p.row, step});
  Scalar root = sqrt(square);
  Complex scaled = read(at, rest, {p.item, p.row, p.column}) * (1 / root);
  return select(at.within(p.column - step - 1), scaled, select(square < 0, square, root));
}

/// Factors the first `count` rows of `a`, which may be wider than tall.
Expected<Matrices> factorRows(const Layout &layout, const Matrices &a, const Expr &count) {
  auto step = [&](const Expr &row, const Matrices &u) {
    // The guard becomes the bound of the sum's loop.
    Matrices sums = layout.addRows(layout.map(a.getShape(), [&](Point &at, const Place &p) {
      Complex factor = conj(read(at, u, {p.item, p.row, row}));
      Complex term = factor * read(at, u, {p.item, p.row, p.column});
      return select(at.within(row - 1 - p.row), term, 0);
    }));
    Matrices rest = layout.map(sums.getShape(), [&](Point &at, const Place &p) {
      Complex given = read(at, u, {p.item, row, p.column});
      return given - read(at, sums, {p.item, 0, p.column});
    });
    // The next map then reads nothing of U, and can write straight into it.
    rest = layout.store(rest);
    Matrices scaled = layout.map(
        sums.getShape(), [&](Point &at, const Place &p) { return scaleByRoot(at, rest, p, row); });
    return Layout::Step{layout.setBlock(u, row, 0, scaled)};
  };
  TENCAST_TRY(ComplexTensors results, layout.repeat(count, a, step));
  return results[0];
}

/// Each step takes its row off all the others.
Expected<Matrices> factorTiny(const Layout &layout, const Matrices &a) {
  auto step = [&](const Expr &row, const Matrices &rest) {
    Matrices scaled =
        layout.map(importer::replace(a.getShape(), 1, 1), [&](Point &at, const Place &p) {
          return scaleByRoot(at, rest, {p.item, row, p.column}, row);
        });
    Matrices next = layout.map(a.getShape(), [&](Point &at, const Place &p) {
      Complex factor = conj(read(at, scaled, {p.item, 0, p.row}));
      Complex term = factor * read(at, scaled, {p.item, 0, p.column});
      return read(at, rest, {p.item, p.row, p.column}) - term;
    });
    return Layout::Step{next, {scaled}};
  };
  TENCAST_TRY(ComplexTensors results, layout.repeat(a.getExtent(1), a, step));
  return results[1];
}

Expected<Matrices> factorBlocksOfRows(TensorBuilder &e, const Matrices &a) {
  const Expr &size = a.getExtent(1);
  int64_t height = chooseBlockWidth(a);
  // With zeros up to whole blocks, every product is whole tiles.
  Expr blocks = ceilDiv(size, height);
  Expr side = blocks * height;
  auto step = [&](const Expr &counter, ArrayRef<Matrices> u) -> Expected<ComplexTensors> {
    Expr first = counter * height;
    Matrices rest = subtractProduct(e, getBlock(e, u[0], first, first, height, side - first),
                                    adjoint(e, getBlock(e, u[0], 0, first, first, height)),
                                    getBlock(e, u[0], 0, first, first, side - first));
    TENCAST_TRY(Matrices block, factorRows(Layout::byRows(e), rest, minimum(height, size - first)));
    return ComplexTensors{setBlock(e, u[0], first, first, block)};
  };
  TENCAST_TRY(ComplexTensors u, repeat(e, blocks, makeWorkMatrix(e, a, side, side), step));
  return getBlock(e, u[0], 0, 0, size, size);
}

Expected<Matrices> factorCholeskyChunk(TensorBuilder &e, const Matrices &a) {
  const Expr &size = a.getExtent(1);
  if (suitsLanes(a))
    return factorRows(Layout::byItems(e), a, size);
  if (provablyLess(size, maxTinyCholesky + 1))
    return factorTiny(Layout::byRows(e), a);
  if (provablyLess(size, maxUnblockedCholesky + 1))
    return factorRows(Layout::byRows(e), a, size);
  return factorBlocksOfRows(e, a);
}

} // namespace

Expected<Matrices> factorCholesky(TensorBuilder &e, const Matrices &a) {
  if (a.real.getElementCount() == 0)
    return a;
  auto factor = [&](ArrayRef<Matrices> chunk) -> Expected<ComplexTensors> {
    TENCAST_TRY(Matrices u, factorCholeskyChunk(e, chunk[0]));
    return ComplexTensors{u};
  };
  TENCAST_TRY(ComplexTensors u,
              computeInChunks(e, a, makeZeros(e, a, a.getExtent(1), a.getExtent(2)), factor));
  return u[0];
}

} // namespace tencast::linalg
