// Starts from blocks of one place, and merges neighbours level by level, as a merge sort does.
//
//     for each level, in all blocks at once:
//       solve the secular equation, for which the first and last element of each vector suffice
//     for each level:
//       for each half of a block: multiply its vectors by its columns of the merge's vectors
//
// A tridiagonal block is its two halves plus a matrix of rank one (Cuppen). A bidiagonal block has
// one row fewer than columns, unless it is the last, and is its halves and the row between them (Gu
// and Eisenstat). Its last place then holds its null vector, with the value 0 and no left vector.
// In a merge, the two null vectors turn into a new one, and a pole at zero in the *middle*, which
// is the last place of the first half.
//
// Nothing is sorted or moved: each root takes the place of its pole.
#include "import/linalg/DivideAndConquer.h"

#include "import/Pinning.h"
#include "import/linalg/SecularEquation.h"

namespace tencast::linalg {
namespace {

/// Each merge is scaled to about this. It keeps the squares of the largest and the least numbers
/// in range, the least being products of a nudge and a `z` that was nearly deflated.
constexpr double mergeScale = 0x1p20;

/// The vectors of a merge, in terms of its halves' vectors, as lists. Element `k` of vector `i` is
/// `factors[i] * numerators[k] / (pole[k] - root[i])`, plus `diagonal[i]` if `k` is `i`, plus
/// `middle[i]` if `k` is the middle.
struct MergeVectors {
  Tensor numerators;
  Tensor factors;
  Tensor diagonal;
  Tensor middle; ///< Null for eigenvalues.

  Scalar getElement(const PlacePair &pair, const SecularRoots &roots, const Expr &half) const {
    Scalar distance = roots.getDistance(pair);
    // A distance is zero only where a place is deflated, and so the numerator or factor is too.
    Scalar element =
        pair.other(numerators) * (pair.own(factors) / select(distance == 0, 1, distance));
    element = element + select(pair.isSame(), pair.own(diagonal), 0);
    return middle ? element + select(pair.isOtherAt(half - 1), pair.own(middle), 0) : element;
  }
};

/// All that the second loop needs of a level.
struct Merge {
  SecularRoots roots;
  MergeVectors right;
  MergeVectors left; ///< Null for eigenvalues.

  SmallVector<Tensor *> getLists() {
    SmallVector<Tensor *> lists{&roots.poles.values, &roots.poles.nudges, &roots.origins.values,
                                &roots.origins.nudges, &roots.shifts};
    for (MergeVectors *side : {&right, &left})
      lists.append({&side->numerators, &side->factors, &side->diagonal, &side->middle});
    llvm::erase_if(lists, [](const Tensor *list) { return !*list; });
    return lists;
  }
};

/// The solved blocks, as lists: the values, and the first and last element of each right vector.
struct SolvedBlocks {
  Tensor values;
  Tensor firsts;
  Tensor lasts;
};

/// Where a place lies in its block.
struct BlockPlace {
  BlockPlace(Point &at, const MergeLevel &level)
      : at(at), place(at.index(at[1], ElementType::Int32)),
        mask(at.index(2 * level.half - 1, ElementType::Int32)),
        half(at.index(level.half, ElementType::Int32)),
        last(at.index(level.n - 1, ElementType::Int32)) {}

  Scalar getMiddle() const { return getEnd() - half; }
  Scalar getEnd() const { return place | mask; }
  Scalar isInFirstHalf() const { return (place & half) == 0; }
  Scalar hasSecondHalf() const { return getMiddle() < last; }
  // These three are for bidiagonal blocks.
  Scalar hasNullVector() const { return getEnd() < last; }
  Scalar isNull() const { return hasNullVector() & (place == getEnd()); }
  Scalar isZeroPole() const { return hasSecondHalf() & (place == getMiddle()); }

  /// Zero unless the place `exists`.
  Scalar read(const Tensor &list, const Scalar &where, const Scalar &exists) const {
    return select(exists, at.gather(list, at.getPosition(), 1, where), 0);
  }

  Point &at;
  Scalar place, mask, half, last;
};

class Merger {
public:
  /// `diagonal` and `offDiagonal` are the whole matrix's, as lists.
  Merger(const MergeLevel &level, Spectrum spectrum, const Tensor &diagonal,
         const Tensor &offDiagonal, const SolvedBlocks &halves)
      : level(level), spectrum(spectrum), halves(halves), type(diagonal.type),
        tolerance(mergeScale * getEpsilon(type) / 2) {
    auto readMiddle = [&](const Tensor &list) {
      return mapPlaces([&](Point &, const BlockPlace &where) {
        return where.read(list, where.getMiddle(), where.hasSecondHalf());
      });
    };
    afterMiddle = readMiddle(offDiagonal);
    atMiddle = isSingular() ? readMiddle(diagonal) : afterMiddle;
  }

  Expected<std::pair<Merge, SolvedBlocks>> run() {
    findPoles();
    isSingular() ? joinByRow() : joinByRankOne();
    TENCAST_TRY(SecularRoots roots, solveSecularEquation(level, spectrum, poles, weights));
    Tensor exact = level.e.binary(recomputeWeights(level, roots), z,
                                  [](const Scalar &weight, const Scalar &rounded) {
                                    return select(rounded < 0, -sqrt(weight), sqrt(weight));
                                  });
    Merge merge{roots, makeRightVectors(roots, exact)};
    SolvedBlocks solved;
    std::tie(solved.firsts, solved.lasts) = normalizeRight(merge);
    if (isSingular())
      merge.left = makeLeftVectors(roots, exact);
    solved.values = findValues(merge);
    return std::pair(merge, solved);
  }

private:
  bool isSingular() const { return spectrum == Spectrum::SingularValues; }

  Tensor mapPlaces(llvm::function_ref<Scalar(Point &, const BlockPlace &)> compute) const {
    return level.mapPlaces([&](Point &at) { return compute(at, BlockPlace(at, level)); });
  }

  void findPoles() {
    // The pole at zero must come first among its equals, so that it has no nudge.
    Tensor keys =
        !isSingular() ? halves.values : mapPlaces([&](Point &at, const BlockPlace &where) {
          return select(where.isZeroPole(), -1, at.read(halves.values));
        });
    auto compare = [&](const PlacePair &pair) -> MergeLevel::Terms {
      Scalar own = pair.own(keys);
      Scalar other = pair.other(keys);
      Scalar precedes =
          (pair.hasOther() & (other < own)) | (pair.isOtherEarlier() & (other == own));
      return {precedes.to(type), isSingular() ? other : abs(other)};
    };
    Tensors found = level.reducePairs({Reduction::Sum, Reduction::Max}, compare);
    scales = level.mapPlaces([&](Point &at) {
      Scalar largest = max(abs(at.read(atMiddle)), abs(at.read(afterMiddle)));
      largest = max(max(largest, at.read(found[1])), 4 * mergeScale * getLeastNormal(type));
      return mergeScale / roundDownToPowerOfTwo(largest);
    });
    poles.values = level.e.binary(halves.values, scales, std::multiplies());
    poles.nudges = mapPlaces([&](Point &at, const BlockPlace &where) {
      Scalar nudge = at.read(found[0]) * (tolerance / 2 / at.index(level.n, type));
      return isSingular() ? select(where.isNull(), 0, nudge) : nudge;
    });
  }

  /// The block is `diag(values) + strength z z^T`, in terms of its halves' vectors.
  void joinByRankOne() {
    z = mapPlaces([&](Point &at, const BlockPlace &where) {
      Scalar first = at.read(halves.firsts);
      first = select(at.read(afterMiddle) < 0, -first, first);
      return select(where.isInFirstHalf(), at.read(halves.lasts), first);
    });
    weights = level.mapPlaces([&](Point &at) {
      Scalar size = abs(at.read(z));
      Scalar coupling = abs(at.read(afterMiddle)) * at.read(scales) * size;
      return select(coupling > tolerance, coupling * size, 0);
    });
  }

  /// The block is `diag(values)` with `z` as its middle row.
  void joinByRow() {
    Tensor row = mapPlaces([&](Point &at, const BlockPlace &where) {
      Scalar inFirst = at.read(atMiddle) * at.read(scales) * at.read(halves.lasts);
      Scalar inSecond = at.read(afterMiddle) * at.read(scales) * at.read(halves.firsts);
      return select(where.isInFirstHalf(), inFirst, inSecond);
    });
    // A rotation of the two null vectors leaves all of the row's part in them with the first.
    enum Part : uint8_t { Cosine, Sine, Length };
    auto findRotation = [&](Part part) {
      return mapPlaces([&](Point &at, const BlockPlace &where) {
        Scalar x = where.read(row, where.getMiddle(), where.hasSecondHalf());
        Scalar y = where.read(row, where.getEnd(), where.hasNullVector());
        Scalar length = sqrt(x * x + y * y);
        Scalar turns = length > tolerance;
        if (part == Length)
          return select(where.isZeroPole(), select(turns, length, abs(x)),
                        select(where.isNull(), 0, at.read(row)));
        return part == Sine ? select(turns, y / length, 0)
                            : select(turns, x / length, select(x < 0, x.constant(-1), 1));
      });
    };
    cosines = findRotation(Cosine);
    sines = findRotation(Sine);
    z = findRotation(Length);
    weights =
        level.e.unary(z, [&](const Scalar &x) { return select(abs(x) > tolerance, x * x, 0); });
  }

  /// The factor keeps each element within the magnitude of its numerator.
  MergeVectors makeRightVectors(const SecularRoots &roots, const Tensor &exact) {
    TensorBuilder &e = level.e;
    Tensor factors = e.unary(roots.shifts, [](const Scalar &shift) { return -abs(shift); });
    Tensor diagonal =
        e.unary(weights, [&](const Scalar &weight) { return (weight == 0).to(type); });
    if (!isSingular())
      return {exact, factors, diagonal};
    // These also do the rotation, for which the null vector's place has the pole zero too.
    Tensor numerators = mapPlaces([&](Point &at, const BlockPlace &where) {
      Scalar shared = where.read(exact, where.getMiddle(), where.hasSecondHalf());
      Scalar own = select(where.isNull(), shared * at.read(sines), at.read(exact));
      return select(where.isZeroPole(), shared * at.read(cosines), own);
    });
    Tensor turned = mapPlaces([&](Point &at, const BlockPlace &where) {
      return at.read(diagonal) * select(where.isNull() | where.isZeroPole(), at.read(cosines), 1);
    });
    return {numerators, factors, turned, mapPlaces([&](Point &at, const BlockPlace &where) {
              return select(where.isNull(), -at.read(sines), 0);
            })};
  }

  /// The pole at zero has such a vector even if it is deflated. The factor is what keeps the
  /// squares of the elements in range.
  MergeVectors makeLeftVectors(const SecularRoots &roots, const Tensor &exact) {
    Tensor numerators = level.mapPlaces([&](Point &at) {
      Pole pole = poles.read(at);
      return -(pole.value + pole.nudge) * at.read(exact);
    });
    Tensor factors = mapPlaces([&](Point &at, const BlockPlace &where) {
      Pole origin = roots.origins.read(at);
      Scalar shift = abs(at.read(roots.shifts));
      Scalar factor = shift / (shift + (origin.value + origin.nudge) * mergeScale);
      return select(shift == 0, where.isZeroPole().to(type), factor);
    });
    Tensor diagonal = level.e.unary(factors, [&](const Scalar &x) { return (x == 0).to(type); });
    MergeVectors left{numerators, factors, diagonal, factors};
    Tensor squares = level.reducePairs(Reduction::Sum, [&](const PlacePair &pair) {
      return MergeLevel::Terms{power(left.getElement(pair, roots, level.half), 2)};
    })[0];
    left.middle = left.factors =
        level.e.binary(factors, getInverseRoots(squares), std::multiplies());
    return left;
  }

  Tensor getInverseRoots(const Tensor &squares) {
    return level.e.unary(squares, [](const Scalar &square) { return 1 / sqrt(square); });
  }

  /// Also gives the first and the last elements of the block's vectors.
  std::pair<Tensor, Tensor> normalizeRight(Merge &merge) {
    auto keepHalf = [&](const Tensor &list, bool isFirst) {
      return pin(mapPlaces([&](Point &at, const BlockPlace &where) {
        return select(isFirst ? where.isInFirstHalf() : ~where.isInFirstHalf(), at.read(list), 0);
      }));
    };
    Tensor firsts = keepHalf(halves.firsts, true);
    Tensor lasts = keepHalf(halves.lasts, false);
    MergeVectors &right = merge.right;
    Tensors sums = level.reducePairs(
        SmallVector<Reduction>(3, Reduction::Sum), [&](const PlacePair &pair) -> MergeLevel::Terms {
          Scalar element = right.getElement(pair, merge.roots, level.half);
          return {element * element, element * pair.other(firsts), element * pair.other(lasts)};
        });
    Tensor inverses = getInverseRoots(sums[0]);
    auto scale = [&](const Tensor &list) {
      return level.e.binary(list, inverses, std::multiplies());
    };
    // The vectors that have the other two parts are of length 1 already.
    right.factors = scale(right.factors);
    Tensor newFirsts = scale(sums[1]);
    return {newFirsts, scale(sums[2])};
  }

  /// A deflated value gets the first-order effect of its `z`, which matters if the value is tiny.
  Tensor findValues(const Merge &merge) {
    return mapPlaces([&](Point &at, const BlockPlace &where) {
      Pole origin = merge.roots.origins.read(at);
      Scalar shift = at.read(merge.roots.shifts);
      Scalar old = at.read(halves.values);
      Scalar unit = 1 / at.read(scales);
      if (!isSingular())
        return select(shift == 0, old + abs(at.read(afterMiddle)) * power(at.read(z), 2),
                      (origin.value + shift) * unit);
      Scalar root = sqrt(power(origin.value + origin.nudge, 2) + shift);
      Scalar least = at.read(z) * at.read(merge.left.middle) * unit;
      return select(shift == 0, select(where.isZeroPole(), least, old), root * unit);
    });
  }

  const MergeLevel &level;
  Spectrum spectrum;
  SolvedBlocks halves;
  ElementType type;
  double tolerance; ///< A `z` that changes the scaled block by no more than this is deflated.

  // Lists, of which each place has its block's.
  Tensor atMiddle;    ///< The diagonal's element in the middle row. For eigenvalues, the next.
  Tensor afterMiddle; ///< The element to the right of that.
  Tensor scales;
  Tensor cosines;
  Tensor sines;

  Poles poles;
  Tensor z;
  Tensor weights;
};

/// Applies a level's merges to `vectors`, which is `[batch, n, n]` with a square for each half.
Expected<Tensor> mergeVectors(const MergeLevel &level, const SecularRoots &roots,
                              const MergeVectors &merged, const Tensor &vectors) {
  TensorBuilder &e = level.e;
  const Expr &half = level.half;
  auto mergeHalf = [&](const Expr &index, ArrayRef<Tensor> old) -> Expected<Iteration> {
    Expr start = floorDiv(index, 2) * 2 * half;
    Expr first = index * half;
    Expr rows = maximum(minimum(2 * half, level.n - start), 1);
    Expr columns = maximum(minimum(half, level.n - first), 1);
    Tensor mixing = pin(e.map({level.batch, rows, columns}, [&](Point &at) {
      return merged.getElement(PlacePair(at, start + at[1], first + at[2], start), roots, half);
    }));
    Matrices own = store(e, getBlock(e, old[0], first, first, columns, columns));
    return Iteration{{setBlock(e, old[0], start, first, multiply(e, mixing, own)).real}};
  };
  Expr merges = floorDiv(level.n + half - 1, 2 * half);
  TENCAST_TRY(Tensors last, e.loop(2 * merges, {}, vectors, mergeHalf));
  return last[0];
}

/// `stacked` has the lists of all levels. The blocks of one place have the vectors `signs`.
Expected<Tensor> buildVectors(TensorBuilder &e, const Merge &stacked, MergeVectors Merge::*side,
                              const Tensor &signs) {
  const Expr &batch = signs.getExtent(0);
  const Expr &n = signs.getExtent(1);
  auto applyLevel = [&](const Expr &number, ArrayRef<Tensor> old) -> Expected<Iteration> {
    Merge merge = stacked;
    for (Tensor *list : merge.getLists())
      *list = e.squeeze(e.sliceAxis(*list, 0, number, 1), 0);
    TENCAST_TRY(Tensor next,
                mergeVectors(MergeLevel(e, batch, n, number), merge.roots, merge.*side, old[0]));
    return Iteration{{next}};
  };
  Tensor initial = e.map({batch, n, n}, [&](Point &at) {
    return select(at.within({at[1] - at[2], at[2] - at[1]}), at.read(signs), 0);
  });
  TENCAST_TRY(Tensors last, e.loop(stacked.roots.shifts.getExtent(0), {}, initial, applyLevel));
  return last[0];
}

/// The blocks of one place. Of a bidiagonal matrix, all but the last are just null vectors.
SolvedBlocks solveSinglePlaces(TensorBuilder &e, const Tensor &diagonal, const Tensor &offDiagonal,
                               Spectrum spectrum) {
  ArrayRef<Expr> shape = diagonal.getShape();
  if (spectrum == Spectrum::Eigenvalues) {
    Tensor ones = e.fill(shape, diagonal.type, 1);
    Tensor values = e.map(shape, [&](Point &at) {
      Scalar before = at.read(offDiagonal, {at[0], at[1] - 1, 0}, at[1] - 1);
      return at.read(diagonal) - abs(before) - abs(at.read(offDiagonal));
    });
    return {values, ones, ones};
  }
  Tensor corner = e.map(shape, [&](Point &at) {
    return select(at.within(at[1] + 1 - shape[1]), at.read(diagonal), 0);
  });
  Tensor signs = e.unary(corner, [](const Scalar &x) { return select(x < 0, x.constant(-1), 1); });
  return {e.binary(corner, signs, std::multiplies()), signs, signs};
}

} // namespace

Expected<Diagonalization> divideAndConquer(TensorBuilder &e, const Tensor &diagonal,
                                           const Tensor &offDiagonal, Spectrum spectrum,
                                           bool wantsVectors) {
  Expr batch = diagonal.getExtent(0);
  Expr n = diagonal.getExtent(1);
  auto toList = [&](const Tensor &x) {
    return e.map({batch, n, 1}, [&](Point &at) { return at.readPadded(x, {at[0], at[1]}, 0); });
  };
  Tensor main = toList(diagonal);
  Tensor off = toList(offDiagonal);
  SolvedBlocks singles = solveSinglePlaces(e, main, off, spectrum);

  Merge merge;
  auto solveLevel = [&](const Expr &number, ArrayRef<Tensor> old) -> Expected<Iteration> {
    MergeLevel level(e, batch, n, number);
    SolvedBlocks solved;
    TENCAST_TRY(std::tie(merge, solved),
                Merger(level, spectrum, main, off, {old[0], old[1], old[2]}).run());
    Iteration next{{solved.values, solved.firsts, solved.lasts}};
    if (wantsVectors)
      llvm::append_range(next.slices, llvm::make_pointee_range(merge.getLists()));
    return next;
  };
  TENCAST_TRY(Tensors last, e.loop(MergeLevel::count(e, n), {},
                                   {singles.values, singles.firsts, singles.lasts}, solveLevel));
  Diagonalization found{e.reshape(last[0], {batch, n})};
  if (!wantsVectors)
    return found;
  for (auto [list, stack] : llvm::zip_equal(merge.getLists(), llvm::drop_begin(last, 3)))
    *list = stack;
  TENCAST_TRY(found.right, buildVectors(e, merge, &Merge::right, singles.firsts));
  found.left = found.right;
  if (spectrum == Spectrum::SingularValues) {
    TENCAST_TRY(found.left,
                buildVectors(e, merge, &Merge::left, e.fill(main.getShape(), main.type, 1)));
  }
  return found;
}

} // namespace tencast::linalg
