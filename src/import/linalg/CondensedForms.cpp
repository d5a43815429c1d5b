// Reduces matrices to tridiagonal, bidiagonal and Hessenberg form. Each step must read all that is
// left of the matrix, so the time goes to the passes over it, and each form makes the fewest.
#include "import/linalg/Reflector.h"

namespace tencast::linalg {
namespace {

/// The real part of one element of each `[1, length]`.
Tensor pickReal(TensorBuilder &e, const Matrices &x, const Expr &index) {
  return getBlock(e, x.real, 0, index, 1, 1).real;
}

/// `A v` for a Hermitian A, as `[batch, 1, n]`.
Matrices multiplyHermitian(TensorBuilder &e, const Matrices &columns, const Matrices &vector) {
  return transpose(e, sumAlong(e, columns.getShape(), 2, [&](Point &at) {
                     return conj(read(at, columns)) * read(at, vector);
                   }));
}

/// The `w` for which `H^H A H = A - v w^H - w v^H`, from the elements of `A v`.
Matrices makeRankTwoPartner(TensorBuilder &e, const Reflector &h, const Expr &pivot,
                            ComplexFormula product) {
  ArrayRef<Expr> shape = h.vector.getShape();
  Matrices p = mapComplex(e, shape, [&](Point &at) {
    return select(at.within(at[2] - pivot), read(at, h.tau) * product(at), 0);
  });
  Matrices overlap =
      sumAlong(e, shape, 2, [&](Point &at) { return conj(read(at, p)) * read(at, h.vector); });
  return mapComplex(e, shape, [&](Point &at) {
    return read(at, p) - 0.5 * read(at, h.tau) * read(at, overlap) * read(at, h.vector);
  });
}

/// Both sweeps give the vectors, the taus, the off-diagonal and the diagonal.
Expected<Swept> tridiagonalizeSingly(TensorBuilder &e, const Matrices &columns) {
  const Expr &size = columns.getExtent(1);
  return sweep(e, size, columns, [&](const Expr &step, ArrayRef<Matrices> old) -> Expected<Swept> {
    Matrices column = getBlock(e, old[0], step, 0, 1, size);
    Reflector h = makeReflector(e, column, step + 1);
    Tensor diagonal = pickReal(e, column, step);
    Matrices product = multiplyHermitian(e, old[0], h.vector);
    Matrices w = makeRankTwoPartner(e, h, step + 1, [&](Point &at) { return read(at, product); });
    Matrices next = mapComplex(e, columns.getShape(), [&](Point &at) {
      Exprs across{at[0], 0, at[1]};
      Complex element = read(at, old[0]) - read(at, h.vector) * conj(read(at, w, across));
      return element - read(at, w) * conj(read(at, h.vector, across));
    });
    return Swept{{next}, {h.vector, h.tau, h.beta, diagonal}};
  });
}

/// As `latrd`: the steps of a block only read the matrix, and correct what they read by the `v` and
/// `w` so far, which are the even and the odd rows of `pairs`. One product then updates it.
Expected<Swept> tridiagonalizeByBlocks(TensorBuilder &e, const Matrices &columns,
                                       const Blocking &blocks) {
  const Expr &batch = columns.getExtent(0);
  auto getPartner = [](const Expr &row) { return row + 1 - 2 * mod(row, 2); };
  auto reduceBlock = [&](const Expr &block, ArrayRef<Matrices> whole) -> Expected<Swept> {
    Expr first = block * blocks.width;
    Matrices rest = getTrailing(e, whole[0], first, first);
    const Expr &size = rest.getExtent(1);
    auto reduceColumn = [&](const Expr &step, ArrayRef<Matrices> old) -> Expected<Swept> {
      const Matrices &pairs = old[0];
      Exprs earlier{batch, 2 * step, size};
      Matrices owed = sumAlong(e, earlier, 1, [&](Point &at) {
        return read(at, pairs, at.getPosition()) *
               conj(read(at, pairs, {at[0], getPartner(at[1]), step}));
      });
      Matrices column = mapComplex(e, owed.getShape(), [&](Point &at) {
        return read(at, rest, {at[0], step, at[2]}) - read(at, owed);
      });
      Reflector h = makeReflector(e, column, step + 1);
      Matrices product = multiplyHermitian(e, rest, h.vector);
      Matrices overlaps = multiplyHermitian(e, getBlock(e, pairs, 0, 0, 2 * step, size), h.vector);
      Matrices excess = sumAlong(e, earlier, 1, [&](Point &at) {
        return read(at, pairs, at.getPosition()) *
               read(at, overlaps, {at[0], 0, getPartner(at[1])});
      });
      Matrices w = makeRankTwoPartner(
          e, h, step + 1, [&](Point &at) { return read(at, product) - read(at, excess); });
      Matrices pair = mapComplex(e, {batch, 2, size}, [&](Point &at) {
        return select(at.within(-at[1]), read(at, h.vector), read(at, w));
      });
      return Swept{{setBlock(e, pairs, 2 * step, 0, pair)},
                   {h.vector, h.tau, h.beta, pickReal(e, column, step)}};
    };
    TENCAST_TRY(Swept swept,
                sweep(e, blocks.width, makeZeros(e, rest, 2 * blocks.width, size), reduceColumn));
    Matrices pairs = getTrailing(e, swept.carried[0], 0, blocks.width);
    Matrices partners = mapComplex(e, pairs.getShape(), [&](Point &at) {
      return conj(read(at, pairs, {at[0], getPartner(at[1]), at[2]}));
    });
    Expr next = first + blocks.width;
    Matrices updated = subtractProduct(e, getTrailing(e, whole[0], next, next),
                                       transpose(e, store(e, partners)), pairs);
    return Swept{{setBlock(e, whole[0], next, next, updated)}, swept.rows};
  };
  return sweep(e, blocks.count, columns, reduceBlock);
}

/// A matrix that is reflected from both sides. The last reflection from the right is still owed:
/// the matrix is `stored - x v^H`. It is paid in the pass of the next one from the left.
class TwoSided {
public:
  /// What a sweep carries at first.
  static SmallVector<Shrinking> start(TensorBuilder &e, const Matrices &columns, bool losesRows) {
    return {{columns, true, losesRows},
            {makeZeros(e, columns, 1, columns.getExtent(2)), false, losesRows},
            {makeZeros(e, columns, 1, columns.getExtent(1)), false, true}};
  }

  TwoSided(TensorBuilder &e, ArrayRef<Matrices> carried)
      : e(e), stored(carried[0]), x(carried[1]), v(carried[2]) {}

  Matrices getColumn(const Expr &index) const {
    return mapComplex(e, x.getShape(), [&](Point &at) { return readElement(at, index); });
  }

  /// Gives the columns of `H^H A`.
  const Matrices &reflectFromLeft(const Reflector &h) {
    return stored = reflectColumns(
               e, stored.getShape(), [&](Point &at) { return readElement(at, at[1]); }, h.vector,
               conj(e, h.tau));
  }

  /// Follows `reflectFromLeft`, and gives what the sweep carries on.
  ComplexTensors reflectFromRight(const Matrices &vector, const Matrices &tau) const {
    Matrices product = sumAlong(e, stored.getShape(), 1, [&](Point &at) {
      return read(at, stored) * read(at, vector, {at[0], 0, at[1]});
    });
    return {
        stored,
        mapComplex(e, x.getShape(), [&](Point &at) { return read(at, tau) * read(at, product); }),
        vector};
  }

private:
  Complex readElement(Point &at, const Expr &column) const {
    return read(at, stored, {at[0], column, at[2]}) -
           read(at, x) * conj(read(at, v, {at[0], 0, column}));
  }

  TensorBuilder &e;
  Matrices stored;
  Matrices x;
  Matrices v;
};

Matrices padToBlocks(TensorBuilder &e, const Matrices &a, const Blocking &blocks) {
  return getPaddedBlock(e, a, 0, 0, blocks.roundUp(a.getExtent(1)), blocks.roundUp(a.getExtent(2)));
}

} // namespace

Expected<Tridiagonal> reduceToTridiagonal(TensorBuilder &e, const Matrices &a) {
  const Expr &size = a.getExtent(1);
  Blocking blocks(size);
  Matrices columns = mapComplex(e, a.getShape(), [&](Point &at) {
    Complex below = read(at, a, {at[0], at[2], at[1]});
    Complex other = select(at.within(at[1] - at[2] - 1), conj(read(at, a)), Complex(below.real));
    return select(at.within(at[2] - at[1] - 1), below, other);
  });
  TENCAST_TRY(Swept swept, blocks.isBlocked()
                               ? tridiagonalizeByBlocks(e, padToBlocks(e, columns, blocks), blocks)
                               : tridiagonalizeSingly(e, columns));
  return Tridiagonal{trimReflectors(e, swept.rows[0], swept.rows[1], size - 1, size),
                     getFirstScalars(e, swept.rows[3], size).real,
                     getFirstScalars(e, swept.rows[2], size - 1).real};
}

Expected<Bidiagonal> reduceToBidiagonal(TensorBuilder &e, const Matrices &a) {
  const Expr &size = a.getExtent(2);
  Blocking blocks(size);
  auto reduce = [&](const Expr &, const Expr &step, ArrayRef<Matrices> old) -> Expected<Swept> {
    TwoSided matrix(e, old);
    Reflector left = makeReflector(e, matrix.getColumn(step), step);
    Matrices columns = matrix.reflectFromLeft(left);
    Matrices row = store(e, adjoint(e, getBlock(e, columns, 0, step, columns.getExtent(1), 1)));
    Reflector right = makeReflector(e, row, step + 1);
    return Swept{matrix.reflectFromRight(right.vector, right.tau),
                 {left.vector, left.tau, left.beta, right.vector, right.tau, right.beta}};
  };
  Matrices columns = padToBlocks(e, transpose(e, a), blocks);
  TENCAST_TRY(Swept swept,
              sweepShrinking(e, blocks, TwoSided::start(e, columns, /*losesRows=*/true), reduce));
  return Bidiagonal{trimReflectors(e, swept.rows[0], swept.rows[1], size, a.getExtent(1)),
                    trimReflectors(e, swept.rows[3], swept.rows[4], size - 1, size),
                    getFirstScalars(e, swept.rows[2], size).real,
                    getFirstScalars(e, swept.rows[5], size - 1).real};
}

Expected<Hessenberg> reduceToHessenberg(TensorBuilder &e, const Matrices &a) {
  const Expr &size = a.getExtent(1);
  Blocking blocks(size);
  auto reduce = [&](const Expr &first, const Expr &step,
                    ArrayRef<Matrices> old) -> Expected<Swept> {
    TwoSided matrix(e, old);
    Expr pivot = first + step + 1;
    Matrices column = matrix.getColumn(step);
    Reflector h = makeReflector(e, column, pivot);
    Matrices finished = mapComplex(e, column.getShape(), [&](Point &at) {
      Scalar last = select(at.within(pivot - at[2]), at.read(h.beta), 0);
      return select(at.within(pivot - 1 - at[2]), read(at, column), Complex(last));
    });
    const Expr &left = matrix.reflectFromLeft(h).getExtent(1);
    return Swept{matrix.reflectFromRight(getBlock(e, h.vector, 0, first, 1, left), h.tau),
                 {h.vector, h.tau, finished}};
  };
  Matrices columns = padToBlocks(e, transpose(e, a), blocks);
  TENCAST_TRY(Swept swept,
              sweepShrinking(e, blocks, TwoSided::start(e, columns, /*losesRows=*/false), reduce));
  return Hessenberg{trimReflectors(e, swept.rows[0], swept.rows[1], size - 1, size),
                    transpose(e, getBlock(e, swept.rows[2], 0, 0, size, size))};
}

} // namespace tencast::linalg
