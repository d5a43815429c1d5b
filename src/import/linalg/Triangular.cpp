// Triangular systems, by substitution. No diagonal block is inverted, so the result is backward
// stable however ill-conditioned the triangle is.
//
//     for block of rows:
//       rest = b[block] - a[block, solved] x[solved]      one matrix product
//       for row in block:  x[row] = (rest[row] - a[row, earlier] x[earlier]) / a[row, row]
#include "import/linalg/Layout.h"
#include "import/linalg/Solvers.h"

namespace tencast::linalg {
namespace {

/// Up to these sizes, a step over the whole right side takes less time than a sum's chain.
constexpr int64_t maxTinyTriangle = 12;
constexpr int64_t maxTinySides = 64;
/// With fewer right sides than this, the vectors lie along the rows of the triangle.
constexpr int64_t minSidesInLanes = 4;
/// Up to this many unknowns, gathering a column takes less time than adding up the lanes of a row.
constexpr int64_t maxGatheredTriangle = 64;
/// Up to here, blocks gain less than their copies cost.
constexpr int64_t maxUnblockedTriangle = 48;

/// The row that a step solves.
Expr getSolvedRow(Triangle triangle, const Expr &size, const Expr &step) {
  return triangle.isLower ? step : size - 1 - step;
}

Complex divideByDiagonal(Point &at, const Complex &rest, const Matrices &a, Triangle triangle,
                         const Expr &item, const Expr &row) {
  return triangle.hasUnitDiagonal ? rest : rest / read(at, a, {item, row, row});
}

/// Each step adds up the rows that are solved, and so goes along a row of `a`.
Expected<Matrices> substituteRows(const Layout &layout, const Matrices &a, const Matrices &b,
                                  Triangle triangle, const Expr &count) {
  auto step = [&](const Expr &counter, const Matrices &x) {
    Expr row = getSolvedRow(triangle, b.getExtent(1), counter);
    // The guard becomes the bound of the sum's loop.
    Matrices sums = layout.addRows(layout.map(b.getShape(), [&](Point &at, const Place &p) {
      Complex factor = read(at, a, {p.item, row, p.row});
      Complex term = factor * read(at, x, {p.item, p.row, p.column});
      return select(at.within(triangle.isLower ? row - 1 - p.row : p.row - 1 - row), term, 0);
    }));
    Matrices solved = layout.map(sums.getShape(), [&](Point &at, const Place &p) {
      Complex given = read(at, x, {p.item, row, p.column});
      Complex rest = given - read(at, sums, {p.item, 0, p.column});
      return divideByDiagonal(at, rest, a, triangle, p.item, row);
    });
    return Layout::Step{layout.setBlock(x, row, 0, solved)};
  };
  TENCAST_TRY(ComplexTensors results, layout.repeat(count, b, step));
  return results[0];
}

/// Each step takes its row off all the others, and so goes along a column of `a`.
Expected<Matrices> eliminateColumns(const Layout &layout, const Matrices &a, const Matrices &b,
                                    Triangle triangle) {
  const Expr &size = b.getExtent(1);
  auto step = [&](const Expr &counter, const Matrices &rest) {
    Expr row = getSolvedRow(triangle, size, counter);
    Matrices solved =
        layout.map(importer::replace(b.getShape(), 1, 1), [&](Point &at, const Place &p) {
          return divideByDiagonal(at, read(at, rest, {p.item, row, p.column}), a, triangle, p.item,
                                  row);
        });
    // Were it only a view of `rest`, that could not be replaced where it lies.
    solved = triangle.hasUnitDiagonal ? layout.store(solved) : solved;
    // The other triangle reaches only rows that are done with.
    Matrices next = layout.map(b.getShape(), [&](Point &at, const Place &p) {
      Complex factor = read(at, a, {p.item, p.row, row});
      Complex term = factor * read(at, solved, {p.item, 0, p.column});
      return read(at, rest, {p.item, p.row, p.column}) - term;
    });
    return Layout::Step{next, {solved}};
  };
  TENCAST_TRY(ComplexTensors results, layout.repeat(size, b, step));
  return results[1].mapParts([&](const Tensor &rows) {
    return triangle.isLower ? rows : layout.getBuilder().reverse(rows, 1);
  });
}

Expected<Matrices> substituteBlocks(TensorBuilder &e, const Matrices &a, const Matrices &b,
                                    Triangle triangle) {
  const Expr &size = b.getExtent(1);
  const Expr &sides = b.getExtent(2);
  // A row costs less here than in a factorisation.
  int64_t most = chooseBlockWidth(b) * 3 / 2;
  Expr blocks = ceilDiv(size, most);
  Expr height = size.isConstant() ? ceilDiv(size, blocks) : minimum(size, most);
  auto step = [&](const Expr &counter, ArrayRef<Matrices> x) -> Expected<ComplexTensors> {
    // All blocks have one height. The second, whose product is short, may overlap the first.
    Expr solved = maximum(size - (blocks - counter) * height, 0);
    Expr first = triangle.isLower ? solved : size - solved - height;
    Expr firstSolved = triangle.isLower ? 0 : size - solved;
    Matrices rest = subtractProduct(e, getBlock(e, b, first, 0, height, sides),
                                    getBlock(e, a, first, firstSolved, height, solved),
                                    getBlock(e, x[0], firstSolved, 0, solved, sides));
    TENCAST_TRY(Matrices block, solveBlock(e, getBlock(e, a, first, first, height, height), rest,
                                           triangle, height));
    return ComplexTensors{setBlock(e, x[0], first, 0, block)};
  };
  TENCAST_TRY(ComplexTensors x, repeat(e, blocks, makeWorkMatrix(e, b, size, sides), step));
  return getBlock(e, x[0], 0, 0, size, sides);
}

/// The vectors lie along the triangle.
Expected<Matrices> solveFewSides(TensorBuilder &e, const Matrices &a, const Matrices &b,
                                 Triangle triangle) {
  Layout layout = Layout::byColumns(e);
  if (!hasContiguousRows(a) ||
      provablyLess(b.getExtent(1) * b.getExtent(2), maxGatheredTriangle + 1))
    return eliminateColumns(layout, a, b, triangle);
  return substituteRows(layout, a, b, triangle, b.getExtent(1));
}

Expected<Matrices> solveChunk(TensorBuilder &e, const Matrices &a, const Matrices &b,
                              Triangle triangle) {
  const Expr &size = b.getExtent(1);
  if (suitsLanes(a)) {
    Layout layout = Layout::byItems(e);
    return substituteRows(layout, layout.store(a), b, triangle, size);
  }
  if (provablyLess(size, maxTinyTriangle + 1) && provablyLess(b.getExtent(2), maxTinySides + 1))
    return eliminateColumns(Layout::byRows(e), a, b, triangle);
  if (provablyLess(b.getExtent(2), minSidesInLanes))
    return solveFewSides(e, a, b, triangle);
  if (provablyLess(size, maxUnblockedTriangle + 1))
    return solveBlock(e, a, b, triangle, size);
  return substituteBlocks(e, a, b, triangle);
}

} // namespace

Expected<Matrices> solveBlock(TensorBuilder &e, const Matrices &a, const Matrices &b,
                              Triangle triangle, const Expr &count) {
  return substituteRows(Layout::byRows(e), a, b, triangle, count);
}

Expected<Matrices> solveTriangular(TensorBuilder &e, const Matrices &a, const Matrices &b,
                                   Triangle triangle) {
  if (b.real.getElementCount() == 0)
    return b;
  Matrices sides = makeComplex(e, b, a.isComplex());
  auto solve = [&](ArrayRef<Matrices> chunk) -> Expected<ComplexTensors> {
    TENCAST_TRY(Matrices x, solveChunk(e, chunk[0], chunk[1], triangle));
    return ComplexTensors{x};
  };
  TENCAST_TRY(
      ComplexTensors x,
      computeInChunks(e, {a, sides}, makeZeros(e, sides, b.getExtent(1), b.getExtent(2)), solve));
  return x[0];
}

} // namespace tencast::linalg
