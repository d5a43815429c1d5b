// What comes before and after the QR iteration: scaling, the blocks of 2 by 2, and eigenvectors.
#include "import/linalg/Schur.h"

#include "import/linalg/Balancing.h"
#include "import/linalg/Diagonalization.h"
#include "import/linalg/Reflector.h"
#include "import/linalg/ShiftedQr.h"

namespace tencast::linalg {
namespace {

Scalar takeSignOf(const Scalar &x, const Scalar &sign) { return x.apply<math::CopySignOp>(sign); }

/// `m G`, where G rotates pairs of neighbours that do not overlap. Row `j` of `rotations` starts
/// with the cosine and the sine for `j` and `j + 1`, which are 1 and 0 if those are no pair.
Matrices rotatePairs(TensorBuilder &e, const Matrices &m, const Matrices &rotations) {
  return mapComplex(e, m.getShape(), [&](Point &at) {
    const Expr &j = at[2];
    Scalar before = select(at.within(j - 1), readOrZero(at, rotations, j - 1, 0).real, 1);
    Complex element = read(at, m) * (before * readOrZero(at, rotations, j, 0).real);
    element = element + readOrZero(at, m, at[1], j + 1) * readOrZero(at, rotations, j, 1);
    return element - readOrZero(at, m, at[1], j - 1) * conj(readOrZero(at, rotations, j - 1, 1));
  });
}

/// `G^H m G`.
Matrices rotatePairsOnBothSides(TensorBuilder &e, const Matrices &m, const Matrices &rotations) {
  Matrices half = store(e, adjoint(e, rotatePairs(e, m, rotations)));
  return adjoint(e, rotatePairs(e, half, rotations));
}

/// A rotation, and the block `[[a, b], [c, d]]` after it.
struct RotatedPair {
  Scalar cosine, sine, a, b, c, d;

  SmallVector<Complex> getFields() const { return {cosine, sine, a, b, c, d}; }
  RotatedPair unless(const Scalar &condition, const RotatedPair &other) const {
    return {select(condition, other.cosine, cosine), select(condition, other.sine, sine),
            select(condition, other.a, a),           select(condition, other.b, b),
            select(condition, other.c, c),           select(condition, other.d, d)};
  }
  /// For a block that is lower triangular.
  RotatedPair exchange() const { return {-sine, cosine, d, -c, -b, a}; }
};

/// Makes the diagonal equal, and then the block triangular if its eigenvalues turn out real.
RotatedPair equalizePair(const RotatedPair &given) {
  const auto &[one, zero, a, b, c, d] = given;
  Scalar scale = getUnitScale(max(abs(b + c), abs(a - d)));
  Scalar sum = (b + c) * scale;
  Scalar difference = (a - d) * scale;
  Scalar length = sqrt(sum * sum + difference * difference);
  Scalar cs = sqrt(0.5 * (1 + abs(sum) / length));
  Scalar sn = -0.5 * difference / (length * cs) * takeSignOf(one, sum);
  Scalar aa = a * cs + b * sn;
  Scalar bb = b * cs - a * sn;
  Scalar cc = c * cs + d * sn;
  Scalar dd = d * cs - c * sn;
  Scalar mean = 0.5 * (a + d);
  RotatedPair even{cs, sn, mean, bb * cs + dd * sn, cc * cs - aa * sn, mean};
  even = even.unless(length == 0, given);

  Scalar up = sqrt(abs(even.b));
  Scalar down = sqrt(abs(even.c));
  Scalar offset = takeSignOf(up * down, even.c);
  Scalar norm = hypot(up, down);
  RotatedPair split{(even.cosine * up - even.sine * down) / norm,
                    (even.cosine * down + even.sine * up) / norm,
                    mean + offset,
                    even.b - even.c,
                    zero,
                    mean - offset};
  return even.unless(takeSignOf(one, even.b) == takeSignOf(one, even.c), split)
      .unless(even.b == 0, even.exchange())
      .unless(even.c == 0, even);
}

/// The real Schur form of a block, as `lanv2`.
RotatedPair standardizePair(const RotatedPair &given) {
  const auto &[one, zero, a, b, c, d] = given;
  Scalar half = 0.5 * (a - d);
  Scalar larger = max(abs(b), abs(c));
  Scalar smaller = takeSignOf(min(abs(b), abs(c)), b) * takeSignOf(one, c);
  Scalar scale = max(abs(half), larger);
  Scalar discriminant = half / scale * half + larger / scale * smaller;
  Scalar z = half + takeSignOf(sqrt(scale) * sqrt(discriminant), half);
  Scalar length = hypot(c, z);
  RotatedPair apart{z / length, c / length, d + z, b - c, zero, d - larger / z * smaller};
  return equalizePair(given)
      .unless(discriminant > 0, apart)
      .unless((a == d) & (smaller < 0), given)
      .unless(b == 0, given.exchange())
      .unless(c == 0, given);
}

void standardizePairs(TensorBuilder &e, Deflated &schur) {
  const Matrices &t = schur.form;
  Matrices pairs = mapFields(e, importer::replace(t.getShape(), 2, 6), [&](Point &at) {
    auto get = [&](int down, int across) {
      return readOrZero(at, t, at[1] + down, at[1] + across).real;
    };
    Scalar one = at.constant(t.getType(), 1);
    return standardizePair({one, one.constant(0), get(0, 0), get(0, 1), get(1, 0), get(1, 1)})
        .getFields();
  });
  pairs = store(e, pairs);
  Matrices rotated = rotatePairsOnBothSides(e, t, pairs);
  schur.form = mapComplex(e, t.getShape(), [&](Point &at) {
    Complex element = read(at, rotated);
    for (int64_t down : {0, 1}) {
      Expr first = at[1] - down;
      Scalar isPair = readOrZero(at, t, first + 1, first) != 0;
      for (int64_t across : {0, 1})
        element = select(isPair & at.within({at[2] - first - across, first + across - at[2]}),
                         readOrZero(at, pairs, first, 2 + 2 * down + across), element);
    }
    return element;
  });
  if (schur.vectors)
    schur.vectors = rotatePairs(e, schur.vectors, pairs);
}

/// The Schur form of a matrix that was scaled and balanced.
struct BalancedSchur {
  Deflated schur;
  Balanced balance;
  Tensor scale;    ///< `[batch, 1, 1]`.
  Matrices values; ///< `[batch, n, 1]`, still scaled.
};

Matrices readEigenvalues(TensorBuilder &e, const Matrices &t) {
  return mapComplex(e, importer::replace(t.getShape(), 2, 1), [&](Point &at) {
    Complex diagonal = read(at, t, {at[0], at[1], at[1]});
    if (t.isComplex())
      return diagonal;
    auto getImag = [&](const Expr &first) {
      return sqrt(abs(readOrZero(at, t, first, first + 1))) *
             sqrt(abs(readOrZero(at, t, first + 1, first)));
    };
    return Complex(diagonal.real, getImag(at[1]) - getImag(at[1] - 1));
  });
}

Expected<BalancedSchur> findBalancedSchur(TensorBuilder &e, const Matrices &a, bool mayScale,
                                          bool wantsVectors) {
  // As in LAPACK, scale no further than to where a product of two elements is safe.
  double least = std::sqrt(getNegligibleSize(a.getType()) / getEpsilon(a.getType()));
  Tensor largest = findLargest(e, a, {1, 2});
  Tensor scale = e.unary(largest, [&](const Scalar &size) {
    return getUnitScale(size) / getUnitScale(clamp(size, least, 1 / least));
  });
  Matrices scaled = mapComplex(e, a.getShape(), [&](Point &at) {
    return select(at.read(largest) < infinity, read(at, a) * at.read(scale), 0);
  });
  TENCAST_TRY(Balanced balance, balanceMatrices(e, scaled, mayScale));
  TENCAST_TRY(Hessenberg start, reduceToHessenberg(e, balance.matrix));
  Matrices vectors;
  if (wantsVectors) {
    TENCAST_TRY(vectors, multiplyReflectors(e, start.q, a.getExtent(1)));
  }
  TENCAST_TRY(Deflated schur, iterateShiftedQr(e, start.h, vectors));
  if (!a.isComplex())
    standardizePairs(e, schur);
  schur.hasFailed = e.map(a.getExtent(0), [&](Point &at) {
    return at.read(schur.hasFailed, {at[0], 0, 0}) | ~(at.read(largest, {at[0], 0, 0}) < infinity);
  });
  return BalancedSchur{schur, balance, scale, readEigenvalues(e, schur.form)};
}

Matrices undoScale(TensorBuilder &e, const Matrices &x, const Tensor &scale) {
  return mapComplex(e, x.getShape(), [&](Point &at) { return read(at, x) / at.read(scale); });
}

/// The rotations that make the blocks of a real Schur form triangular.
Matrices findComplexRotations(TensorBuilder &e, const Matrices &t) {
  return store(e, mapFields(e, importer::replace(t.getShape(), 2, 2),
                            [&](Point &at) -> SmallVector<Complex> {
                              Scalar b = readOrZero(at, t, at[1], at[1] + 1).real;
                              Scalar c = readOrZero(at, t, at[1] + 1, at[1]).real;
                              Scalar sum = abs(b) + abs(c);
                              Scalar cosine = takeSignOf(sqrt(abs(b) / sum), b);
                              // This sign gives the eigenvectors LAPACK's.
                              Scalar sign =
                                  select(abs(b) >= abs(c), takeSignOf(b.constant(1), b), 1);
                              return {select(c == 0, 1, sign * cosine),
                                      Complex(0, select(c == 0, 0, sign * sqrt(abs(c) / sum)))};
                            }));
}

/// The eigenvectors, as rows, of the triangle with `values` on its diagonal and `t` above it. All
/// are substituted for at once. One shrinks whenever an element would exceed 1, so none overflows.
Expected<Matrices> findTriangleVectors(TensorBuilder &e, const Matrices &t,
                                       const Matrices &values) {
  const Expr &size = t.getExtent(1);
  auto substitute = [&](const Expr &step, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    Expr own = size - 2 - step;
    Matrices sums = sumAlong(e, t.getShape(), 2, [&](Point &at) {
      return select(at.within(at[2] - own - 1), read(at, t, {at[0], own, at[2]}), 0) *
             read(at, old[0]);
    });
    return ComplexTensors{mapComplex(e, t.getShape(), [&](Point &at) {
      Complex gap = read(at, values) - read(at, values, {at[0], own, 0});
      Scalar least =
          max(getEpsilon(t.getType()) * sumOfAbs(read(at, values)), getNegligibleSize(t.getType()));
      gap = select(sumOfAbs(gap) < least, Complex(least), gap);
      Scalar bound = max(abs(gap), maxOfAbs(read(at, sums)));
      Complex found = read(at, sums) / bound * conj(getPhase(gap));
      Complex next = select(at.within({at[2] - own, own - at[2]}), found,
                            read(at, old[0]) * (abs(gap) / bound));
      return select(at.within(at[1] - own - 1), next, read(at, old[0]));
    })};
  };
  TENCAST_TRY(ComplexTensors last, repeat(e, size - 1, makeIdentity(e, t, size, size), substitute));
  return last[0];
}

Matrices reverseBoth(TensorBuilder &e, const Matrices &m) {
  return m.mapParts([&](const Tensor &part) { return e.reverse(e.reverse(part, 1), 2); });
}

/// Gives each row the length 1 and a real largest element. Of a real matrix, it also makes the
/// vectors exactly as real or as conjugate as their `values`.
Matrices normalizeEigenvectors(TensorBuilder &e, const Matrices &rows, const Matrices &values,
                               bool isReal) {
  Tensor sizes = e.map(rows.getShape(), [&](Point &at) { return abs(read(at, rows)); });
  Tensor places = e.map(rows.getShape(), [](Point &at) { return at.index(at[2]); });
  Tensor largest = e.reduceWithIndex(sizes, places, 2, Reduction::Max, false).second;
  Matrices phases = mapComplex(e, largest.getShape(), [&](Point &at) {
    Complex phase = conj(getPhase(gather(at, rows, at.getPosition(), 2, at.read(largest))));
    return isReal ? select(phase.real < 0, -phase, phase) : phase;
  });
  Matrices turned = mapComplex(e, rows.getShape(), [&](Point &at) {
    Complex element = read(at, rows) * read(at, phases);
    Scalar losesImag = at.index(at[2]) == at.read(largest);
    if (isReal)
      losesImag = losesImag | (at.read(values.imag) == 0);
    return select(losesImag, Complex(element.real), element);
  });
  Matrices unit = undoScale(e, turned, getRowNorms(e, turned, 0));
  if (!isReal)
    return unit;
  return mapComplex(e, rows.getShape(), [&](Point &at) {
    return select(at.read(values.imag) < 0, conj(readOrZero(at, unit, at[1] - 1, at[2])),
                  read(at, unit));
  });
}

Expected<Matrices> findEigenvectors(TensorBuilder &e, const BalancedSchur &found, bool isLeft) {
  Matrices t = found.schur.form;
  Matrices z = found.schur.vectors;
  bool isReal = !t.isComplex();
  if (isReal) {
    Matrices rotations = findComplexRotations(e, t);
    t = rotatePairsOnBothSides(e, t, rotations);
    z = rotatePairs(e, z, rotations);
  }
  // Those on the left are the adjoint's on the right, and from its other end that is upper too.
  auto orient = [&](const Matrices &m) { return isLeft ? reverseBoth(e, m) : m; };
  TENCAST_TRY(Matrices rows,
              findTriangleVectors(e, store(e, orient(isLeft ? adjoint(e, t) : t)),
                                  orient(isLeft ? conj(e, found.values) : found.values)));
  rows = multiply(e, orient(rows), transpose(e, z));
  Matrices restored = mapComplex(e, t.getShape(), [&](Point &at) {
    Scalar place = at.read(found.balance.places);
    Scalar scale = at.gather(found.balance.scales, {at[0], 0, 0}, 2, place);
    return gather(at, rows, at.getPosition(), 2, place) * (isLeft ? 1 / scale : scale);
  });
  return transpose(e, normalizeEigenvectors(e, store(e, restored), found.values, isReal));
}

ComplexTensor listEigenvalues(TensorBuilder &e, const BalancedSchur &found) {
  return getFirstScalars(e, undoScale(e, found.values, found.scale), found.values.getExtent(1));
}

Schur makeEmptySchur(TensorBuilder &e, const Matrices &a) {
  return {a, a, makeComplex(e, e.fill({a.getExtent(0), 0}, a.getType(), 0)),
          e.fill(a.getExtent(0), ElementType::Bool, 0)};
}

} // namespace

Expected<Schur> factorSchur(TensorBuilder &e, const Matrices &a, bool wantsVectors) {
  const Expr &size = a.getExtent(1);
  if (size == 0)
    return makeEmptySchur(e, a);
  TENCAST_TRY(BalancedSchur found, findBalancedSchur(e, a, /*mayScale=*/false, wantsVectors));
  Matrices vectors = makeZeros(e, a, size, size);
  if (wantsVectors)
    vectors = mapComplex(e, a.getShape(), [&](Point &at) {
      return gather(at, found.schur.vectors, at.getPosition(), 1,
                    at.read(found.balance.places, {at[0], 0, at[1]}));
    });
  return Schur{undoScale(e, found.schur.form, found.scale), vectors, listEigenvalues(e, found),
               found.schur.hasFailed};
}

Expected<GeneralEigensystem> findGeneralEigensystem(TensorBuilder &e, const Matrices &a,
                                                    bool wantsLeft, bool wantsRight) {
  const Expr &size = a.getExtent(1);
  Matrices zeros = makeZeros(e, a, size, size);
  if (size == 0) {
    Schur empty = makeEmptySchur(e, a);
    return GeneralEigensystem{empty.values, zeros, zeros, empty.hasFailed};
  }
  TENCAST_TRY(BalancedSchur found,
              findBalancedSchur(e, a, /*mayScale=*/true, wantsLeft || wantsRight));
  GeneralEigensystem system{listEigenvalues(e, found), zeros, zeros, found.schur.hasFailed};
  if (wantsLeft) {
    TENCAST_TRY(system.left, findEigenvectors(e, found, /*isLeft=*/true));
  }
  if (wantsRight) {
    TENCAST_TRY(system.right, findEigenvectors(e, found, /*isLeft=*/false));
  }
  return system;
}

} // namespace tencast::linalg
