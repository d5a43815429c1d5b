// Reduces each problem to a real square one, and takes its vectors back through the reflectors.
#include "import/linalg/Spectral.h"

#include "import/linalg/DivideAndConquer.h"
#include "import/linalg/Householder.h"
#include "import/linalg/Jacobi.h"

namespace tencast::linalg {

static bool goesStraightToJacobi(const Matrices &a) {
  return !a.isComplex() && suitsJacobi(a.getExtent(2));
}

static Expected<Diagonalization> solveDense(TensorBuilder &e, const Tensor &a, Spectrum spectrum,
                                            bool wantsVectors) {
  TENCAST_TRY(Diagonalization found, solveByJacobi(e, a, spectrum, wantsVectors));
  return sortValues(e, found, spectrum);
}

/// For a tridiagonal or a bidiagonal matrix.
static Expected<Diagonalization> solveBanded(TensorBuilder &e, const Tensor &diagonal,
                                             const Tensor &offDiagonal, Spectrum spectrum,
                                             bool wantsVectors) {
  const Expr &n = diagonal.getExtent(1);
  if (!suitsJacobi(n)) {
    TENCAST_TRY(Diagonalization found,
                divideAndConquer(e, diagonal, offDiagonal, spectrum, wantsVectors));
    return sortValues(e, found, spectrum);
  }
  Tensor dense = e.map(join({diagonal.getShape(), n}), [&](Point &at) {
    auto readBand = [&](const Tensor &band, const Expr &row, const Expr &offset) {
      return select(at.within({offset, -offset}), at.readPadded(band, {at[0], row}, 0), 0);
    };
    Scalar element = readBand(diagonal, at[1], at[2] - at[1]);
    element = element + readBand(offDiagonal, at[1], at[2] - at[1] - 1);
    return spectrum == Spectrum::Eigenvalues
               ? element + readBand(offDiagonal, at[2], at[1] - at[2] - 1)
               : element;
  });
  return solveDense(e, dense, spectrum, wantsVectors);
}

/// The Hermitian matrices with that triangle.
static Matrices mirrorTriangle(TensorBuilder &e, const Matrices &a, bool isLower) {
  return mapComplex(e, a.getShape(), [&](Point &at) {
    Expr depth = isLower ? at[1] - at[2] : at[2] - at[1];
    Complex own = read(at, a);
    Complex across = conj(read(at, a, {at[0], at[2], at[1]}));
    Complex element = select(at.within(depth), own, across);
    return a.isComplex() ? select(at.within({depth, -depth}), Complex(own.real), element) : element;
  });
}

Expected<HermitianEigen> decomposeHermitian(TensorBuilder &e, const Matrices &a, bool isLower) {
  if (a.real.getElementCount() == 0)
    return HermitianEigen{e.fill(a.getShape().drop_back(), a.getType(), 0), a,
                          e.fill(a.getExtent(0), ElementType::Int32, 0)};
  Normalization normal(e, mirrorTriangle(e, a, isLower));
  Diagonalization found;
  Matrices vectors;
  if (goesStraightToJacobi(a)) {
    TENCAST_TRY(found, solveDense(e, normal.getMatrices().real, Spectrum::Eigenvalues, true));
    vectors = transpose(e, found.right);
  } else {
    TENCAST_TRY(Tridiagonal reduced, reduceToTridiagonal(e, normal.getMatrices()));
    TENCAST_TRY(found,
                solveBanded(e, reduced.diagonal, reduced.offDiagonal, Spectrum::Eigenvalues, true));
    TENCAST_TRY(vectors, applyReflectors(e, reduced.q, transpose(e, found.right)));
  }
  Tensor values = normal.restore(found.values);
  return HermitianEigen{values, vectors, normal.getInfo(found.values)};
}

/// `Q [square 0; 0 I]`, or its first `columns`.
static Expected<Matrices> extendVectors(TensorBuilder &e, const Reflectors &q,
                                        const Matrices &square, const Expr &columns) {
  const Expr &n = square.getExtent(1);
  Matrices byColumns = mapComplex(e, {square.getExtent(0), columns, q.getOrder()}, [&](Point &at) {
    Exprs position{at[0], at[2], at[1]};
    Complex element =
        read(at, square, position, graph::getBoundsGuards(position, square.getShape()));
    return element + at.within({at[1] - n, at[1] - at[2], at[2] - at[1]}).to(square.getType());
  });
  return applyReflectors(e, q, transpose(e, byColumns));
}

/// For a scaled `a` with no more columns than rows. It leaves `info` out.
static Expected<Svd> decomposeTall(TensorBuilder &e, const Matrices &a, SingularVectors wanted) {
  const Expr &rows = a.getExtent(1);
  const Expr &n = a.getExtent(2);
  bool wantsVectors = wanted != SingularVectors::None;
  const Expr &columns = wanted == SingularVectors::Full ? rows : n;
  if (rows != n && (goesStraightToJacobi(a) || (2 * rows - 3 * n).isNonNegative())) {
    TENCAST_TRY(Qr qr, factorQr(e, a));
    TENCAST_TRY(Svd svd, decomposeTall(e, getBlock(e, qr.r, 0, 0, n, n), wanted));
    if (wantsVectors) {
      TENCAST_TRY(svd.left, extendVectors(e, qr.q, svd.left, columns));
    }
    return svd;
  }
  if (goesStraightToJacobi(a)) {
    TENCAST_TRY(Diagonalization found,
                solveDense(e, a.real, Spectrum::SingularValues, wantsVectors));
    return wantsVectors ? Svd{found.values, transpose(e, found.left), transpose(e, found.right)}
                        : Svd{found.values};
  }
  TENCAST_TRY(Bidiagonal reduced, reduceToBidiagonal(e, a));
  TENCAST_TRY(Diagonalization found, solveBanded(e, reduced.diagonal, reduced.offDiagonal,
                                                 Spectrum::SingularValues, wantsVectors));
  Svd svd{found.values};
  if (wantsVectors) {
    TENCAST_TRY(svd.left, extendVectors(e, reduced.q, transpose(e, found.left), columns));
    TENCAST_TRY(svd.right, applyReflectors(e, reduced.p, transpose(e, found.right)));
  }
  return svd;
}

/// `tall` where `excess` is not negative, and else `wide`. The one that is chosen has that shape.
static Matrices chooseBySize(TensorBuilder &e, const Expr &excess, const Matrices &tall,
                             const Matrices &wide, const Expr &rows, const Expr &columns) {
  bool isKnown = excess.isNonNegative() || (-excess).isNonNegative();
  return mapComplex(e, {tall.getExtent(0), rows, columns}, [&](Point &at) {
    if (isKnown)
      return read(at, excess.isNonNegative() ? tall : wide, at.getPosition());
    Complex ifTall = read(at, tall, at.getPosition(), excess);
    return ifTall + read(at, wide, at.getPosition(), -excess - 1);
  });
}

Expected<Svd> decomposeSingular(TensorBuilder &e, const Matrices &a, SingularVectors wanted) {
  const Expr &rows = a.getExtent(1);
  const Expr &columns = a.getExtent(2);
  Expr count = minimum(rows, columns);
  Expr lefts = wanted == SingularVectors::Full ? rows : count;
  Expr rights = wanted == SingularVectors::Full ? columns : count;
  if (a.real.getElementCount() == 0)
    return Svd{e.fill({a.getExtent(0), count}, a.getType(), 0), makeIdentity(e, a, rows, lefts),
               makeIdentity(e, a, columns, rights), e.fill(a.getExtent(0), ElementType::Int32, 0)};

  // A wide matrix is solved as its adjoint. With a free size, only a run can tell which it is.
  Expr excess = rows - columns;
  Normalization normal(e, chooseBySize(e, excess, a, adjoint(e, a), maximum(rows, columns), count));
  TENCAST_TRY(Svd tall, decomposeTall(e, normal.getMatrices(), wanted));
  Svd svd{normal.restore(tall.values), {}, {}, normal.getInfo(tall.values)};
  if (wanted != SingularVectors::None) {
    svd.left = chooseBySize(e, excess, tall.left, tall.right, rows, lefts);
    svd.right = chooseBySize(e, excess, tall.right, tall.left, columns, rights);
  }
  return svd;
}

} // namespace tencast::linalg
