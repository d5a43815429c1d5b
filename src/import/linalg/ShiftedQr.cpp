// The matrices of a batch take each step together. Where one has nothing to do, its reflector is
// the identity, so no position in a step depends on data.
#include "import/linalg/ShiftedQr.h"

#include "import/linalg/Diagonalization.h"
#include "import/linalg/Reflector.h"

namespace tencast::linalg {
namespace {

// These are LAPACK's.
constexpr int64_t qrSweepsPerEigenvalue = 30;
constexpr int64_t leastCountedEigenvalues = 10;
/// After this many sweeps with no deflation, the shifts are made up, to break a cycle.
constexpr int sweepsPerExceptionalShift = 10;
constexpr double exceptionalDiagonal = 0.75;
constexpr double exceptionalCoupling = -0.4375;

/// After this many sweeps with no deflation, four made-up shifts among them, the bulge is taken to
/// underflow on its way. What is below the whole matrix's rounding error then counts as zero.
constexpr int sweepsUntilStalled = 45;

/// One sweep over `work`, which holds H, a row and a column of zeros for a bulge that passes its
/// end, and then perhaps the adjoint of the vectors, which is reflected as the rows of H are.
class QrSweep {
public:
  QrSweep(TensorBuilder &e, const Matrices &work)
      : e(e), work(work), size(work.getExtent(1) - 1), reach(work.isComplex() ? 2 : 3),
        single{work.getExtent(0), 1, 1}, perRow(importer::replace(single, 1, size)),
        epsilon(getEpsilon(work.getType())) {}

  /// Zeroes what is negligible below the diagonal, and finds the last block that needs work.
  /// `largest` is the matrix's largest element, and the other two are from the sweep before.
  void deflate(const Tensor &largest, const Tensor &oldHigh, const Tensor &ages) {
    Tensor splits = e.map(perRow, [&](Point &at) {
      Scalar isStalled =
          (at.read(ages) >= sweepsUntilStalled) & (at.index(at[1]) <= at.read(oldHigh));
      Scalar isNoise = getSize(at, at[1], at[1] - 1) <= epsilon * at.read(largest);
      return isNegligible(at, at[1]) | (isStalled & isNoise);
    });
    work = mapComplex(e, work.getShape(), [&](Point &at) {
      Scalar isSplit = at.read(splits, {at[0], at[1], 0}, size - 1 - at[1]);
      return select(at.within({at[1] - at[2] - 1, at[2] + 1 - at[1]}) & isSplit, 0, read(at, work));
    });
    high = findLast([&](Point &at) {
      Scalar isJoined = ~at.read(splits);
      return reach == 2 ? isJoined : isJoined & ~at.read(splits, {at[0], at[1] - 1, 0}, at[1] - 1);
    });
    low = findLast([&](Point &at) { return at.read(splits) & (at.index(at[1]) <= at.read(high)); });
  }

  /// `ages` counts the sweeps since the last deflation, with this one.
  Error chaseBulge(const Tensor &ages) {
    Matrices shifts = reach == 2 ? chooseSingleShift(ages) : chooseDoubleShift(ages);
    Matrices bulges = mapFields(e, importer::replace(perRow, 2, reach),
                                [&](Point &at) { return makeBulge(at, shifts, at[1]); });
    Tensor start = findLast([&](Point &at) { return mayStart(at, bulges, at[1]); });
    auto advance = [&](const Expr &k, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
      Tensor goesOn = e.map(single, [&](Point &at) { return at.index(k + 1) < at.read(high); });
      return ComplexTensors{reflect(old[0], bulges, start, k), goesOn};
    };
    TENCAST_TRY(ComplexTensors last, repeatWhileAny(e, size - 1, work, advance));
    work = last[0];
    return Error::success();
  }

  const Matrices &getWork() const { return work; }
  /// The last row of the block that needs work, or 0 if none does.
  const Tensor &getHigh() const { return high; }

private:
  Complex get(Point &at, const Expr &row, const Expr &column) const {
    return readOrZero(at, work, row, column);
  }
  Scalar getSize(Point &at, const Expr &row, const Expr &column) const {
    return sumOfAbs(get(at, row, column));
  }
  /// At that distance from a place on the diagonal.
  Complex getNear(Point &at, const Tensor &place, int down, int across) const {
    return gather(at, work, {at[0], 0, 0}, {1, 2},
                  {at.read(place) + down, at.read(place) + across});
  }

  /// The last row of which the test holds, or 0.
  Tensor findLast(llvm::function_ref<Scalar(Point &)> holds) const {
    Tensor rows = e.map(perRow, [&](Point &at) { return select(holds(at), at.index(at[1]), 0); });
    return e.reduce(rows, 1, Reduction::Max);
  }

  /// Ahues and Tisseur's test of `H[k, k - 1]`, which keeps a graded matrix's small eigenvalues.
  Scalar isNegligible(Point &at, const Expr &k) const {
    Scalar below = getSize(at, k, k - 1);
    Scalar above = getSize(at, k - 1, k);
    Scalar own = getSize(at, k, k);
    Scalar beside = getSize(at, k - 1, k - 1) + own;
    beside = select(beside == 0, getSize(at, k - 1, k - 2) + getSize(at, k + 1, k), beside);
    Scalar gap = sumOfAbs(get(at, k - 1, k - 1) - get(at, k, k));
    Scalar total = max(own, gap) + max(below, above);
    Scalar coupling = min(below, above) * (max(below, above) / total);
    Scalar allowed = epsilon * (min(own, gap) * (max(own, gap) / total));
    double least = getNegligibleSize(work.getType());
    return (below <= least) | ((below <= epsilon * beside) & (coupling <= max(allowed, least)));
  }

  /// Exceptional shifts take turns between the block's ends.
  static Scalar isExceptional(const Scalar &age, int turns) {
    return age % (turns * sweepsPerExceptionalShift) == 0;
  }

  /// The eigenvalue of the last 2 by 2 that is nearer to the last element.
  Matrices chooseSingleShift(const Tensor &ages) const {
    return mapComplex(e, single, [&](Point &at) {
      Complex last = getNear(at, high, 0, 0);
      Complex root = sqrt(getNear(at, high, -1, 0)) * sqrt(getNear(at, high, 0, -1));
      Complex half = 0.5 * (getNear(at, high, -1, -1) - last);
      Scalar scale = getUnitScale(max(maxOfAbs(root), maxOfAbs(half)));
      Complex u = root * scale;
      Complex x = half * scale;
      Complex y = sqrt(x * x + u * u);
      Complex sum = x + select((x * conj(y)).real < 0, -y, y);
      Complex usual = select(u == 0, last, last - root * (u * conj(sum) / squaredNorm(sum)));
      Complex bottom = last + exceptionalDiagonal * abs(getNear(at, high, 0, -1));
      Complex top = getNear(at, low, 0, 0) + exceptionalDiagonal * abs(getNear(at, low, 1, 0));
      Scalar age = at.read(ages);
      return select(isExceptional(age, 2), bottom, select(isExceptional(age, 1), top, usual));
    });
  }

  /// The real and the imaginary part of the last 2 by 2's eigenvalues. Of two real ones, the nearer
  /// to the last element is taken twice.
  Matrices chooseDoubleShift(const Tensor &ages) const {
    return mapFields(e, importer::replace(single, 2, 2), [&](Point &at) -> SmallVector<Complex> {
      auto near = [&](const Tensor &place, int down, int across) {
        return getNear(at, place, down, across).real;
      };
      Scalar isMadeUp = isExceptional(at.read(ages), 1);
      Scalar isBottom = isExceptional(at.read(ages), 2);
      Scalar spread = select(isBottom, abs(near(high, 0, -1)) + abs(near(high, -1, -2)),
                             abs(near(low, 1, 0)) + abs(near(low, 2, 1)));
      Scalar centre =
          select(isBottom, near(high, 0, 0), near(low, 0, 0)) + exceptionalDiagonal * spread;
      Scalar a = select(isMadeUp, centre, near(high, -1, -1));
      Scalar b = select(isMadeUp, exceptionalCoupling * spread, near(high, -1, 0));
      Scalar c = select(isMadeUp, spread, near(high, 0, -1));
      Scalar d = select(isMadeUp, centre, near(high, 0, 0));
      Scalar scale = getUnitScale(abs(a) + abs(b) + abs(c) + abs(d));
      Scalar half = 0.5 * (a - d) * scale;
      Scalar discriminant = half * half + (b * scale) * (c * scale);
      Scalar root = sqrt(abs(discriminant)) / scale;
      Scalar isReal = discriminant > 0;
      Scalar mean = 0.5 * (a + d);
      return {select(isReal, mean + select(half > 0, -root, root), mean), select(isReal, 0, root)};
    });
  }

  /// The first column of the shifts' polynomial in the block that starts at `m`, scaled to about 1.
  SmallVector<Complex> makeBulge(Point &at, const Matrices &shifts, const Expr &m) const {
    Complex shift = read(at, shifts, {at[0], 0, 0});
    Complex lead = get(at, m, m) - shift;
    SmallVector<Complex> bulge{lead, get(at, m + 1, m)};
    if (reach == 3) {
      Scalar imag = at.read(shifts.real, {at[0], 0, 1});
      Scalar scale = getUnitScale(abs(lead.real) + imag + abs(bulge[1].real));
      Complex below = bulge[1] * scale;
      bulge = {below * get(at, m, m + 1) + lead * (lead * scale) + imag * (imag * scale),
               below * (lead + (get(at, m + 1, m + 1) - shift)), below * get(at, m + 2, m + 1)};
    }
    Scalar scale = getUnitScale(findLargestOf(bulge));
    for (Complex &element : bulge)
      element = element * scale;
    return bulge;
  }

  static Scalar findLargestOf(ArrayRef<Complex> numbers) {
    Scalar largest = maxOfAbs(numbers[0]);
    for (const Complex &number : numbers.drop_front())
      largest = max(largest, maxOfAbs(number));
    return largest;
  }

  /// A sweep may start below two small elements in a row, through which a bulge would fade.
  Scalar mayStart(Point &at, const Matrices &bulges, const Expr &m) const {
    auto getBulge = [&](int64_t index) { return sumOfAbs(read(at, bulges, {at[0], m, index})); };
    Scalar spill = getSize(at, m, m - 1) * (reach == 2 ? getBulge(1) : getBulge(1) + getBulge(2));
    Scalar beside = getSize(at, m - 1, m - 1) + getSize(at, m, m) + getSize(at, m + 1, m + 1);
    Scalar isInside = (at.index(m) >= at.read(low)) & (at.index(m + reach - 1) <= at.read(high));
    return isInside & (spill <= epsilon * getBulge(0) * beside);
  }

  /// The reflector that moves the bulge to the rows from `k` on: beta, tau, and `v` but for its 1.
  Matrices makeBulgeReflector(const Matrices &h, const Matrices &bulges, const Tensor &start,
                              const Expr &k) const {
    return mapFields(e, importer::replace(single, 2, reach + 1), [&](Point &at) {
      SmallVector<Complex> x;
      for (int64_t index = 0; index < reach; ++index) {
        Complex element = select(at.index(k) == at.read(start), read(at, bulges, {at[0], k, index}),
                                 readOrZero(at, h, k + index, k - 1));
        x.push_back(select(isActive(at, start, k), element, 0));
      }
      Scalar largest = findLargestOf(ArrayRef(x).drop_front());
      Scalar scale = ReflectorScalars::getScale(x[0], largest);
      Scalar squares = squaredNorm(x[0] * scale);
      for (const Complex &element : llvm::drop_begin(x))
        squares = squares + squaredNorm(element * scale);
      ReflectorScalars scalars(x[0], largest, scale, squares);
      SmallVector<Complex> fields{scalars.getBeta(), scalars.getTau()};
      for (const Complex &element : llvm::drop_begin(x))
        fields.push_back(scalars.getElement(element));
      return fields;
    });
  }

  Scalar isActive(Point &at, const Tensor &start, const Expr &k) const {
    return (at.index(k) >= at.read(start)) & (at.index(k) < at.read(high));
  }

  Matrices reflect(const Matrices &h, const Matrices &bulges, const Tensor &start,
                   const Expr &k) const {
    Matrices reflector = store(e, makeBulgeReflector(h, bulges, start, k));
    auto getField = [&](Point &at, const Expr &index) {
      return read(at, reflector, {at[0], 0, index});
    };
    // Element `own` of `H^H x`, for the column `x` whose elements are given.
    auto apply = [&](Point &at, const Expr &own, llvm::function_ref<Complex(const Expr &)> x) {
      Complex sum = x(0);
      for (int64_t index = 1; index < reach; ++index)
        sum = sum + conj(getField(at, index + 1)) * x(index);
      Complex weight = select(at.within(own - 1), getField(at, own + 1), 1);
      return x(own) - conj(getField(at, 1)) * weight * sum;
    };
    Matrices rows = mapComplex(e, importer::replace(h.getShape(), 1, reach), [&](Point &at) {
      Complex element =
          apply(at, at[1], [&](const Expr &row) { return read(at, h, {at[0], k + row, at[2]}); });
      Complex head = select(at.index(k) == at.read(start), element, getField(at, 0));
      Scalar isCleared = at.within({at[2] - k + 1, k - 1 - at[2]}) & isActive(at, start, k);
      return select(isCleared, select(at.within(-at[1]), head, 0), element);
    });
    Matrices half = setBlock(e, h, k, 0, rows);
    Matrices columns = mapComplex(e, {h.getExtent(0), size, reach}, [&](Point &at) {
      return conj(apply(at, at[2], [&](const Expr &column) {
        return conj(read(at, half, {at[0], at[1], k + column}));
      }));
    });
    return setBlock(e, half, 0, k, columns);
  }

  TensorBuilder &e;
  Matrices work;
  Expr size;
  int64_t reach; ///< The length of a reflector.
  Exprs single;
  Exprs perRow;
  double epsilon;
  Tensor low;
  Tensor high;
};

} // namespace

double getNegligibleSize(ElementType type) { return getLeastNormal(type) / getEpsilon(type); }

Expected<Deflated> iterateShiftedQr(TensorBuilder &e, const Matrices &h, const Matrices &vectors) {
  const Expr &size = h.getExtent(1);
  Exprs single{h.getExtent(0), 1, 1};
  Exprs shape{h.getExtent(0), size + 1, vectors ? 2 * size + 1 : size + 1};
  Matrices work = mapComplex(e, shape, [&](Point &at) {
    Complex element = readOrZero(at, h, at[1], at[2]);
    return vectors ? element + conj(readOrZero(at, vectors, at[2] - size - 1, at[1])) : element;
  });
  Tensor largest = findLargest(e, h, {1, 2});
  auto iterate = [&](const Expr &, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    QrSweep sweep(e, old[0]);
    sweep.deflate(largest, old[1].real, old[2].real);
    const Tensor &high = sweep.getHigh();
    Tensor ages = e.map(single, [&](Point &at) {
      return select(at.read(high) == at.read(old[1].real), at.read(old[2].real) + 1, 1);
    });
    TENCAST_CHECK(sweep.chaseBulge(ages));
    return ComplexTensors{sweep.getWork(), high, ages, e.cast(high, ElementType::Bool)};
  };
  TENCAST_TRY(ComplexTensors last,
              repeatWhileAny(e, qrSweepsPerEigenvalue * maximum(size, leastCountedEigenvalues),
                             {work, e.fill(single, ElementType::Int64, 0),
                              e.fill(single, ElementType::Int32, 0)},
                             iterate));
  return Deflated{getBlock(e, last[0], 0, 0, size, size),
                  vectors ? adjoint(e, getBlock(e, last[0], 0, size + 1, size, size)) : Matrices(),
                  e.cast(last[1].real, ElementType::Bool)};
}

} // namespace tencast::linalg
