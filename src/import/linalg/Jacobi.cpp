// Rotates rows and columns until the matrix is diagonal. Both sets of vectors are products of
// rotations, so they are orthogonal whatever the rank.
//
//     while some matrix of the batch has a large element off its diagonal:
//       for round in a sweep, in which each two rows meet once:
//         rotate row i with row n - 1 - i, for all i at once, and then the columns
//         move the rows and columns on by one place, as in a round-robin tournament
//
// Every round is the same code. The batch is the last axis, so that its matrices can be the lanes.
// A matrix that is done no longer changes, so its results do not depend on the rest of its batch.
#include "import/linalg/Jacobi.h"

#include "import/Pinning.h"

namespace tencast::linalg {
namespace {

/// Where divide and conquer takes about as long, with AVX2 and with AVX-512. The batch plays no
/// part, so that `vmap` does not change the method, and with it the signs of the vectors.
constexpr int64_t maxJacobiOrder = 12;
/// Convergence is quadratic. Random matrices take up to 8 sweeps, and clustered ones twice that.
constexpr int64_t maxJacobiSweeps = 64;

/// The rotations of one round, by the place that a row moves to. With the versine
/// `1 - cos` in place of a cosine, which rounds to 1, the many small rotations do not add length.
struct Rotations {
  Tensor versines;
  Tensor sines;
};

/// The 2 by 2 block `[a b; c d]` of two rows.
struct Crossing {
  Scalar a, b, c, d;

  /// Whether `b + c` or `b - c` is worth a rotation. The test is relative to the diagonal, which
  /// keeps the small values of a graded matrix accurate.
  Scalar isLarge(const Scalar &sum) const {
    double epsilon = getEpsilon(a.getType());
    double floor = epsilon * epsilon * Normalization::getTarget(a.getType());
    return sum * sum > abs(a * d) * (16 * epsilon * epsilon) + floor * floor;
  }
};

/// The tangent of half the angle whose tangent is `y / x`.
Scalar halveAngle(const Scalar &y, const Scalar &x, const Scalar &isNegative) {
  Scalar tangent = y / (abs(x) + sqrt(x * x + y * y));
  return select(isNegative, -tangent, tangent);
}

/// An element of `[n, n, batch]`, or of a list of rotations, which is `[n, 1, batch]`.
struct Cell {
  explicit Cell(Point &at) : at(at), row(at[0]), column(at[1]) {}

  /// From the same item of the batch.
  Scalar read(const Tensor &x, const Expr &i, const Expr &j = 0) const {
    return at.read(x, {i, j, at[2]});
  }
  Scalar read(const Tensor &x) const { return read(x, row, column); }
  Crossing readCrossing(const Tensor &x, const Expr &p, const Expr &q) const {
    return {read(x, p, p), read(x, p, q), read(x, q, p), read(x, q, q)};
  }
  Scalar areEqual(const Expr &i, const Expr &j) const { return at.within({i - j, j - i}); }

  Point &at;
  Expr row, column;
};

class JacobiSolver {
public:
  JacobiSolver(TensorBuilder &e, const Tensor &a, Spectrum spectrum)
      : e(e), isSymmetric(spectrum == Spectrum::Eigenvalues), batch(a.getExtent(0)),
        n(a.getExtent(1).getConstantTerm()), rounds(n - 1 + n % 2), type(a.type) {}

  Expected<Diagonalization> solve(const Tensor &a, bool wantsVectors) {
    // The matrix, then the left vectors, then the right ones.
    Tensors state{e.transpose(a, {1, 2, 0})};
    if (wantsVectors)
      state.append(isSymmetric ? 1 : 2, mapCells(n, [&](const Cell &cell) {
                     return cell.areEqual(cell.row, cell.column).to(type);
                   }));
    TENCAST_TRY(state, e.loop(maxJacobiSweeps, hasWorkLeft(state[0]), state,
                              [&](const Expr &, ArrayRef<Tensor> old) { return sweep(old); }));
    Diagonalization found{takeDiagonal(state[0])};
    if (wantsVectors) {
      found.left = e.transpose(state[1], {2, 0, 1});
      found.right = e.transpose(state.back(), {2, 0, 1});
    }
    return found;
  }

private:
  Tensor mapCells(const Expr &columns, llvm::function_ref<Scalar(const Cell &)> compute) {
    return e.map({n, columns, batch}, [&](Point &at) { return compute(Cell(at)); });
  }

  /// The row that moves to `place`. Of an even number, the last one stays.
  Expr getSource(const Expr &place) const {
    return mod(place + 1, rounds) + floorDiv(place, rounds) * (rounds - 1 % rounds);
  }
  Expr getPartner(const Expr &row) const { return n - 1 - row; }

  /// The sizes of the elements that are worth a rotation, and zero for the others.
  Tensor findRemains(const Tensor &a) {
    return mapCells(n, [&](const Cell &cell) {
      Crossing block = cell.readCrossing(a, cell.row, cell.column);
      Scalar size = abs(block.b) + abs(isSymmetric ? block.b : block.c);
      return select(block.isLarge(size) & ~cell.areEqual(cell.row, cell.column), size, 0);
    });
  }
  Tensor hasWorkLeft(const Tensor &a) { return isAnyPositive(e, findRemains(a)); }

  /// NaN where the sweeps ran out with more left in a row than the matrix's rounding error.
  Tensor takeDiagonal(const Tensor &a) {
    Tensor remains = e.reduce(findRemains(a), 1, Reduction::Sum);
    return e.map({batch, n}, [&](Point &at) {
      Scalar isDone =
          at.read(remains, {at[1], 0, at[0]}) <= getEpsilon(type) * Normalization::getTarget(type);
      return select(isDone, at.read(a, {at[1], at[1], at[0]}), std::nan(""));
    });
  }

  Expected<Iteration> sweep(ArrayRef<Tensor> old) {
    auto playRound = [&](const Expr &, ArrayRef<Tensor> state) -> Expected<Iteration> {
      auto [left, right] = findRotations(state[0]);
      Tensors next{rotate(pin(rotate(state[0], left)), right, /*takesColumns=*/true)};
      for (auto [vectors, rotations] : llvm::zip(state.drop_front(), std::array{left, right}))
        next.push_back(rotate(vectors, rotations));
      return Iteration{next};
    };
    TENCAST_TRY(Tensors state, e.loop(rounds, {}, old, playRound));
    // Rounding leaves a skew part, which no later rotation would remove.
    if (isSymmetric)
      state[0] = mapCells(n, [&](const Cell &cell) {
        return (cell.read(state[0]) + cell.read(state[0], cell.column, cell.row)) * 0.5;
      });
    return Iteration{state, {}, hasWorkLeft(state[0])};
  }

  /// A block is a scaled reflection plus a scaled rotation. The angle that makes the first diagonal
  /// is applied to both sides alike, and that for the second to the two sides with opposite signs.
  std::pair<Rotations, Rotations> findRotations(const Tensor &a) {
    auto findTangents = [&](bool areAlike) {
      return mapCells(1, [&](const Cell &cell) {
        Expr p = getSource(cell.row);
        Expr q = getPartner(p);
        Crossing block = cell.readCrossing(a, p, q);
        Scalar y = areAlike ? block.c + block.b : block.c - block.b;
        Scalar x = areAlike ? block.a - block.d : block.a + block.d;
        Scalar isNegative = x < 0;
        Scalar turns = block.isLarge(y);
        if (areAlike) {
          isNegative = isNegative | ((x == 0) & cell.at.within(q - p));
          turns = n % 2 ? turns & ~cell.areEqual(p, q) : turns;
        }
        return select(turns, halveAngle(y, x, isNegative), 0);
      });
    };
    Tensor alike = findTangents(true);
    Tensor opposite = isSymmetric ? Tensor() : findTangents(false);
    // One minus the product of the two angles' cosines.
    Tensor shortfall = mapCells(1, [&](const Cell &cell) {
      Scalar excess = power(cell.read(alike), 2);
      if (opposite)
        excess = excess + power(cell.read(opposite), 2) * (1 + excess);
      return excess / (1 + excess + sqrt(1 + excess));
    });
    auto addAngles = [&](double sign) -> Rotations {
      Tensor sines = mapCells(1, [&](const Cell &cell) {
        Scalar sum = opposite ? cell.read(alike) + cell.read(opposite) * sign : cell.read(alike);
        return sum - sum * cell.read(shortfall);
      });
      if (!opposite)
        return {shortfall, sines};
      Tensor versines = mapCells(1, [&](const Cell &cell) {
        Scalar both = cell.read(alike) * cell.read(opposite) * sign;
        return cell.read(shortfall) + (both - both * cell.read(shortfall));
      });
      return {versines, sines};
    };
    Rotations left = addAngles(1);
    return {left, isSymmetric ? left : addAngles(-1)};
  }

  /// Rotates and moves the rows, or the columns.
  Tensor rotate(const Tensor &x, const Rotations &rotations, bool takesColumns = false) {
    return mapCells(n, [&](const Cell &cell) {
      const Expr &place = takesColumns ? cell.column : cell.row;
      auto readLine = [&](const Expr &line) {
        return takesColumns ? cell.read(x, cell.row, line) : cell.read(x, line, cell.column);
      };
      Scalar own = readLine(getSource(place));
      Scalar gain = readLine(getPartner(getSource(place))) * cell.read(rotations.sines, place);
      return own + (gain - own * cell.read(rotations.versines, place));
    });
  }

  TensorBuilder &e;
  bool isSymmetric;
  Expr batch;
  int64_t n;
  int64_t rounds; ///< Of a sweep. After these, each row is back in its place.
  ElementType type;
};

} // namespace

bool suitsJacobi(const Expr &order) {
  return order.isConstant() && order.getConstantTerm() <= maxJacobiOrder;
}

Expected<Diagonalization> solveByJacobi(TensorBuilder &e, const Tensor &a, Spectrum spectrum,
                                        bool wantsVectors) {
  return JacobiSolver(e, a, spectrum).solve(a, wantsVectors);
}

} // namespace tencast::linalg
