// LU with partial pivoting, in Crout's order, which writes each block once.
//
//     for block on the diagonal:
//       panel = a[below, block] - l[below, earlier] u[earlier, block]      one matrix product
//       eliminate the panel's columns one by one, and swap the rows of `a` as that did
//       rest = a[block, right] - l[block, earlier] u[earlier, right]       another
//       u[block, right] = solve(l[block, block], rest)
#include "import/linalg/Layout.h"
#include "import/linalg/Solvers.h"

namespace tencast::linalg {
namespace {

/// Measured for one matrix, and for several, whose steps pass over all of each.
constexpr int64_t maxUnblockedLu = 72;
constexpr int64_t maxUnblockedLuInBatch = 32;
/// Choosing among this many rows is faster than a gather, and leaves a tiny matrix in registers.
constexpr int64_t maxSelectedRows = 12;
/// Up to here, one pass over a whole matrix takes less time than three over its parts.
constexpr int64_t maxWholePassRows = 24;
/// The swaps in straight code grow with the cube of this.
constexpr int64_t maxStraightLu = 5;

/// A column with a pivot of zero is all zeros, and stays so.
Complex divideByPivot(const Complex &element, const Complex &pivot) {
  return element / select(pivot == 0, 1, pivot);
}

/// The whole factorisation of one tiny matrix, as straight code in a map's body.
struct StraightLu {
  StraightLu(Point &at, const Matrices &a)
      : rows(a.getExtent(1).getConstantTerm()), columns(a.getExtent(2).getConstantTerm()) {
    for (int64_t index = 0; index < rows * columns; ++index)
      elements.push_back(read(at, a, {at[0], index / columns, index % columns}));
    for (int64_t j = 0; j < std::min(rows, columns); ++j) {
      swapPivotUp(at, j);
      for (int64_t row = j + 1; row < rows; ++row) {
        get(row, j) = divideByPivot(get(row, j), get(j, j));
        for (int64_t column = j + 1; column < columns; ++column)
          get(row, column) = get(row, column) - get(row, j) * get(j, column);
      }
    }
  }

  Complex &get(int64_t row, int64_t column) { return elements[row * columns + column]; }

  void swapPivotUp(Point &at, int64_t j) {
    Scalar greatest = sumOfAbs(get(j, j));
    Scalar pivot = at.constant(ElementType::Int32, double(j));
    for (int64_t row = j + 1; row < rows; ++row) {
      Scalar size = sumOfAbs(get(row, j));
      Scalar beats = size > greatest;
      greatest = select(beats, size, greatest);
      pivot = select(beats, double(row), pivot);
    }
    pivots.emplace_back(pivot);
    for (int64_t column = 0; column < columns; ++column) {
      Complex displaced = get(j, column);
      for (int64_t row = j + 1; row < rows; ++row) {
        Scalar isPivot = pivot == double(row);
        get(j, column) = select(isPivot, get(row, column), get(j, column));
        get(row, column) = select(isPivot, displaced, get(row, column));
      }
    }
  }

  int64_t rows;
  int64_t columns;
  SmallVector<Complex> elements;
  SmallVector<Complex> pivots;
};

/// Only the choice of an element differs along the maps' last axis, so all else is done once.
Lu factorStraight(TensorBuilder &e, const Matrices &a) {
  auto list = [&](SmallVector<Complex> StraightLu::*member, const Expr &rows, const Expr &columns) {
    ComplexTensor all = mapComplex(e, {a.getExtent(0), rows * columns}, [&](Point &at) {
      SmallVector<Complex> choices = StraightLu(at, a).*member;
      Complex chosen = choices[0];
      for (int64_t index = 1; index < std::ssize(choices); ++index)
        chosen = select(at.within(at[1] - index), choices[index], chosen);
      return chosen;
    });
    return all.mapParts(
        [&](const Tensor &part) { return e.reshape(part, {a.getExtent(0), rows, columns}); });
  };
  Matrices factors = list(&StraightLu::elements, a.getExtent(1), a.getExtent(2));
  return {factors, list(&StraightLu::pivots, minimum(a.getExtent(1), a.getExtent(2)), 1).real};
}

/// The element of a `row` that only a run can tell.
Complex readRow(Point &at, const Matrices &a, const Place &p, const Scalar &row) {
  int64_t rows = a.getExtent(1).asConstant().value_or(INT64_MAX);
  if (rows > maxSelectedRows)
    return gather(at, a, {p.item, 0, p.column}, 1, row);
  Complex element = read(at, a, {p.item, 0, p.column});
  for (int64_t other = 1; other < rows; ++other) {
    Scalar isChosen = row == double(other);
    element = select(isChosen, read(at, a, {p.item, other, p.column}), element);
  }
  return element;
}

/// What a step on column `j` starts from. With copies of the two rows that it swaps, each element
/// can be replaced where it lies. Rows up to `j` are read no more, so they may come to hold
/// anything.
struct PivotStep {
  const Layout &layout;
  Expr j;
  Tensor pivots;
  Matrices chosen;    ///< The pivots' rows.
  Matrices displaced; ///< Row `j`.

  /// One pass over all of `a`, whose shape is the same in every step.
  Matrices applyToAll(const Matrices &a) const {
    auto readSwapped = [&](Point &at, const Place &p) {
      Scalar index = at.index(p.row, pivots.type);
      Scalar isSwapped = index == at.read(pivots, {p.item, 0, 0});
      Complex other = read(at, displaced, {p.item, 0, p.column});
      return select(isSwapped, other, read(at, a, {p.item, p.row, p.column}));
    };
    Matrices factors =
        layout.map({a.getExtent(0), a.getExtent(1), 1}, [&](Point &at, const Place &p) {
          Complex element = readSwapped(at, {p.item, p.row, j});
          return divideByPivot(element, read(at, chosen, {p.item, 0, j}));
        });
    return layout.map(a.getShape(), [&](Point &at, const Place &p) {
      Complex element = readSwapped(at, p);
      Complex factor = read(at, factors, {p.item, p.row, 0});
      Complex rest = element - factor * read(at, chosen, {p.item, 0, p.column});
      Complex kept = select(at.within(p.column - j), factor, element);
      return select(at.within(p.column - j - 1), rest, kept);
    });
  }

  /// The same for a batch of one, which touches only the elements that change.
  Matrices applyToChanged(Matrices a) const {
    TensorBuilder &e = layout.getBuilder();
    Expr rows = a.getExtent(1);
    Tensor pivot = e.cast(e.reshape(pivots, {}), ElementType::Int64);
    a = layout.setBlock(a, Expr::operand(0, rows), 0, displaced, pivot);
    a = layout.setBlock(a, 0, j, layout.map({1, rows, 1}, [&](Point &at, const Place &p) {
      Complex element = read(at, a, {0, p.row, j});
      return divideByPivot(element, read(at, chosen, {0, 0, j}));
    }));
    Matrices rest = layout.map({1, rows, a.getExtent(2) - 1 - j}, [&](Point &at, const Place &p) {
      Complex factor = read(at, a, {0, p.row, j});
      Complex term = factor * read(at, chosen, {0, 0, j + 1 + p.column});
      return read(at, a, {0, p.row, j + 1 + p.column}) - term;
    });
    return layout.setBlock(a, 0, j + 1, rest);
  }
};

/// The first `count` steps on `a`, whose rows from `height` on are padding. The factors are whole
/// if there are no more steps to take.
Expected<Lu> eliminatePanel(const Layout &layout, const Matrices &a, const Expr &height,
                            const Expr &count) {
  TensorBuilder &e = layout.getBuilder();
  bool isLarge = a.getExtent(0) == 1 && !provablyLess(a.getExtent(1), maxWholePassRows + 1);
  auto step = [&](const Expr &j, const Matrices &old) {
    Tensor pivots = layout.findGreatestRows(getBlock(e, old, 0, j, a.getExtent(1), 1), j, height);
    Matrices displaced = layout.store(getBlock(e, old, j, 0, 1, a.getExtent(2)));
    Matrices chosen = layout.map(displaced.getShape(), [&](Point &at, const Place &p) {
      return readRow(at, old, p, at.read(pivots, {p.item, 0, 0}));
    });
    chosen = isLarge ? layout.store(chosen) : chosen;
    PivotStep pivoting{layout, j, pivots, chosen, displaced};
    return Layout::Step{isLarge ? pivoting.applyToChanged(old) : pivoting.applyToAll(old),
                        {chosen, pivots}};
  };
  TENCAST_TRY(ComplexTensors results, layout.repeat(count, a, step));
  bool isAllChosen = count == a.getExtent(1);
  return Lu{isAllChosen ? results[1] : layout.setBlock(results[0], 0, 0, results[1]),
            results[2].real};
}

/// Swaps the rows of `a`, from row `first` on, as a panel's steps did.
Expected<Matrices> swapRows(TensorBuilder &e, const Matrices &a, const Expr &first,
                            const Tensor &pivots) {
  const Expr &batch = a.getExtent(0);
  const Expr &count = pivots.getExtent(1);
  // Only the rows that the steps name can move. Undoing the swaps finds where each comes from.
  Tensor targets = e.map({batch, 2, count}, [&](Point &at) {
    Scalar pivot = at.read(pivots, {at[0], at[2], 0});
    return select(at.within(-at[1]), at.index(at[2], pivots.type), pivot);
  });
  auto undo = [&](const Expr &counter, ArrayRef<ComplexTensor> rows) -> Expected<ComplexTensors> {
    return ComplexTensors{e.map(targets.getShape(), [&](Point &at) {
      Scalar row = at.read(rows[0].real);
      Scalar step = at.index(count - 1 - counter, row.getType());
      Scalar pivot = at.read(pivots, {at[0], count - 1 - counter, 0});
      Scalar other = select(row == pivot, step, row);
      return select(row == step, pivot, other);
    })};
  };
  TENCAST_TRY(ComplexTensors sources, repeat(e, count, ComplexTensor(targets), undo));

  auto locate = [&](Point &at, const Tensor &rows) {
    Scalar row = at.read(rows, {at[0], at[1], at[2]}).to(ElementType::Int64);
    return row + at.index(at[0] * a.getExtent(1) + first);
  };
  Expr moves = targets.getElementCount();
  Tensor places =
      e.reshape(e.map(targets.getShape(), [&](Point &at) { return locate(at, targets); }), moves);
  return a.mapParts([&](const Tensor &part) {
    Tensor rows = e.reshape(part, {batch * a.getExtent(1), a.getExtent(2)});
    Tensor moved = e.map({batch, 2, count, a.getExtent(2)}, [&](Point &at) {
      return at.gather(rows, {0, at[3]}, 0, locate(at, sources[0].real));
    });
    moved = store(e, e.reshape(moved, {moves, a.getExtent(2)})).real;
    Value swapped = e.getBuilder().scatter(
        rows.value, places.value, moved.value,
        [](graph::Body &, ValueRange, ValueRange row) { return Values(row); });
    return e.reshape({swapped, part.type}, a.getShape());
  });
}

Expected<Lu> factorPanels(TensorBuilder &e, const Matrices &a) {
  int64_t width = chooseBlockWidth(a);
  Expr steps = minimum(a.getExtent(1), a.getExtent(2));
  // With zeros up to whole blocks, every product is whole tiles.
  Expr rows = ceilDiv(a.getExtent(1), width) * width;
  Expr columns = ceilDiv(a.getExtent(2), width) * width;
  auto step = [&](const Expr &counter, ArrayRef<ComplexTensor> old) -> Expected<ComplexTensors> {
    Expr first = counter * width;
    Expr end = first + width;
    Expr count = minimum(width, steps - first);
    Matrices lu = old[0];
    auto getRest = [&](const Expr &column, const Expr &height, const Expr &length) {
      return subtractProduct(e, getBlock(e, lu, first, column, height, length),
                             getBlock(e, lu, first, 0, height, first),
                             getBlock(e, lu, 0, column, first, length));
    };
    TENCAST_TRY(Lu panel,
                eliminatePanel(Layout::byColumns(e), store(e, getRest(first, rows - first, width)),
                               a.getExtent(1) - first, count));
    TENCAST_TRY(lu, swapRows(e, lu, first, panel.pivots));
    lu = setBlock(e, lu, first, first, panel.factors);
    TENCAST_TRY(Matrices right, solveBlock(e, getBlock(e, panel.factors, 0, 0, width, width),
                                           getRest(end, width, columns - end),
                                           {.isLower = true, .hasUnitDiagonal = true}, count));
    Tensor pivots = e.map(panel.pivots.getShape(), [&](Point &at) {
      Scalar pivot = at.read(panel.pivots);
      return pivot + at.index(first, pivot.getType());
    });
    return ComplexTensors{setBlock(e, lu, first, end, right),
                          setBlock(e, old[1], first, 0, pivots)};
  };
  Matrices padded = makeWorkMatrix(e, a, rows, columns);
  Tensor noPivots = e.fill({a.getExtent(0), steps, 1}, ElementType::Int32, 0);
  TENCAST_TRY(ComplexTensors last, repeat(e, ceilDiv(steps, width), {padded, noPivots}, step));
  return Lu{getBlock(e, last[0], 0, 0, a.getExtent(1), a.getExtent(2)), last[1].real};
}

Expected<Lu> factorLuChunk(TensorBuilder &e, const Matrices &a) {
  const Expr &rows = a.getExtent(1);
  Expr steps = minimum(rows, a.getExtent(2));
  if (suitsLanes(a))
    return eliminatePanel(Layout::byItems(e), a, rows, steps);
  Expr side = maximum(rows, a.getExtent(2));
  if (rows.isConstant() && a.getExtent(2).isConstant() && provablyLess(side, maxStraightLu + 1))
    return factorStraight(e, a);
  int64_t most = a.getExtent(0) == 1 ? maxUnblockedLu : maxUnblockedLuInBatch;
  if (!provablyLess(steps, most + 1))
    return factorPanels(e, a);
  return eliminatePanel(provablyLess(rows, a.getExtent(2)) ? Layout::byRows(e)
                                                           : Layout::byColumns(e),
                        a, rows, steps);
}

} // namespace

Expected<Lu> factorLu(TensorBuilder &e, const Matrices &a) {
  Tensor noPivots =
      e.fill({a.getExtent(0), minimum(a.getExtent(1), a.getExtent(2)), 1}, ElementType::Int32, 0);
  if (a.real.getElementCount() == 0)
    return Lu{a, noPivots};
  auto factor = [&](ArrayRef<Matrices> chunk) -> Expected<ComplexTensors> {
    TENCAST_TRY(Lu lu, factorLuChunk(e, chunk[0]));
    return ComplexTensors{lu.factors, lu.pivots};
  };
  Matrices zeros = makeZeros(e, a, a.getExtent(1), a.getExtent(2));
  TENCAST_TRY(ComplexTensors results, computeInChunks(e, a, {zeros, noPivots}, factor));
  return Lu{results[0], results[1].real};
}

} // namespace tencast::linalg
