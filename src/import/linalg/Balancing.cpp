// Both searches only read the matrix, and keep what they have found in a vector.
#include "import/linalg/Balancing.h"

#include "import/linalg/Reflector.h"

namespace tencast::linalg {
namespace {

/// A scale changes only if the norms of its row and column then shrink to this share, as in LAPACK.
constexpr double worthwhileBalance = 0.95;
/// A few passes are usual. A chain may need one for each link and each power of two.
constexpr int64_t maxBalancingPasses = 256;

/// Gives the places, and the first and the last place of what could not be isolated.
Expected<ComplexTensors> isolateEigenvalues(TensorBuilder &e, const Matrices &a) {
  const Expr &size = a.getExtent(1);
  Exprs line = importer::replace(a.getShape(), 1, 1);
  Exprs single = importer::replace(line, 2, 1);
  auto isolateOne = [&](const Expr &, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    const Tensor &places = old[0].real;
    const Tensor &low = old[1].real;
    const Tensor &high = old[2].real;
    auto isLeft = [&](Point &at, const Expr &index) {
      Scalar place = at.read(places, {at[0], 0, index});
      return (place >= at.read(low)) & (place <= at.read(high));
    };
    auto findLinks = [&](int64_t along) {
      Tensor links = e.map(a.getShape(), [&](Point &at) {
        Scalar isOff = ~at.within({at[1] - at[2], at[2] - at[1]});
        return (read(at, a) != 0) & isOff & isLeft(at, at[along]);
      });
      return e.reshape(e.reduce(links, along, Reduction::Max), line);
    };
    // The last empty row goes to the end. If there is none, the first empty column goes in front.
    Tensor inRow = findLinks(2);
    Tensor inColumn = findLinks(1);
    Tensor merits = e.map(line, [&](Point &at) {
      Scalar asColumn = select(at.read(inColumn) == 0, at.index(size - 1) - at.read(places), -1);
      Scalar merit = select(at.read(inRow) == 0, at.index(size) + at.read(places), asColumn);
      return select(isLeft(at, at[2]), merit, -1);
    });
    Tensor best = e.reduce(merits, 2, Reduction::Max);
    auto isRow = [&](Point &at) { return at.read(best) >= at.index(size); };
    auto isAny = [&](Point &at) { return at.read(best) >= 0; };
    Tensor moved = e.map(line, [&](Point &at) {
      Scalar past = at.read(best) - at.index(size);
      Scalar place = exchangeIndices(at.read(places), select(isRow(at), past, -1 - past),
                                     select(isRow(at), at.read(high), at.read(low)));
      return select(isAny(at), place, at.read(places));
    });
    Tensor nextLow = e.map(single, [&](Point &at) {
      return select(isAny(at) & ~isRow(at), at.read(low) + 1, at.read(low));
    });
    Tensor nextHigh = e.map(
        single, [&](Point &at) { return select(isRow(at), at.read(high) - 1, at.read(high)); });
    return ComplexTensors{moved, nextLow, nextHigh, e.map(single, isAny)};
  };
  return repeatWhileAny(e, size,
                        {e.map(line, [](Point &at) { return at.index(at[2]); }),
                         e.fill(single, ElementType::Int64, 0),
                         e.map(single, [&](Point &at) { return at.index(size - 1); })},
                        isolateOne);
}

Complex readScaled(Point &at, const Matrices &a, const Tensor &scales, const Expr &row,
                   const Expr &column) {
  Scalar ratio = at.read(scales, {at[0], 0, column}) / at.read(scales, {at[0], 0, row});
  return read(at, a, {at[0], row, column}) * ratio;
}

/// Osborne's iteration, on the indices from `low` to `high`.
Expected<Tensor> findBalancingScales(TensorBuilder &e, const Matrices &a, const Tensor &ones,
                                     const Tensor &low, const Tensor &high) {
  // The ratio of any two scales is then a normal number.
  int maxExponent = a.getType() == ElementType::Float32 ? 60 : 500;
  auto isInside = [&](Point &at, const Expr &index) {
    return (at.index(index) >= at.read(low)) & (at.index(index) <= at.read(high));
  };
  auto balanceOne = [&](const Expr &own, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    const Tensor &scales = old[0].real;
    Matrices both = mapComplex(e, importer::replace(a.getShape(), 1, 2), [&](Point &at) {
      Complex element = select(at.within(-at[1]), readScaled(at, a, scales, own, at[2]),
                               readScaled(at, a, scales, at[2], own));
      return select(isInside(at, at[2]), element, 0);
    });
    Tensor norms = getRowNorms(e, both, 0);
    Tensor factors = e.map(low.getShape(), [&](Point &at) {
      Scalar row = at.read(norms, {at[0], 0, 0});
      Scalar column = at.read(norms, {at[0], 1, 0});
      Scalar exponent = ceil((log(row) - log(column)) * (0.5 / std::log(2.0)) - 0.5);
      exponent = clamp(exponent, -maxExponent, maxExponent).to(ElementType::Int32);
      Scalar factor = makePowerOfTwo(exponent, a.getType());
      Scalar helps = column * factor + row / factor < worthwhileBalance * (column + row);
      return select(helps & (min(row, column) > 0) & isInside(at, own), factor, 1);
    });
    return ComplexTensors{e.map(scales.getShape(), [&](Point &at) {
      Scalar changed = clamp(at.read(scales) * at.read(factors), std::ldexp(1, -maxExponent),
                             std::ldexp(1, maxExponent));
      return select(at.within({at[2] - own, own - at[2]}), changed, at.read(scales));
    })};
  };
  auto balanceAll = [&](const Expr &, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    TENCAST_TRY(ComplexTensors next, repeat(e, a.getExtent(1), old, balanceOne));
    next.push_back(e.map(ones.getShape(),
                         [&](Point &at) { return at.read(next[0].real) != at.read(old[0].real); }));
    return next;
  };
  TENCAST_TRY(ComplexTensors last,
              repeatWhileAny(e, maxBalancingPasses, ComplexTensor(ones), balanceAll));
  return last[0].real;
}

} // namespace

Expected<Balanced> balanceMatrices(TensorBuilder &e, const Matrices &a, bool mayScale) {
  TENCAST_TRY(ComplexTensors isolated, isolateEigenvalues(e, a));
  const Tensor &places = isolated[0].real;
  Tensor matches = e.map(a.getShape(), [&](Point &at) {
    return select(at.read(places) == at.index(at[1]), at.index(at[2]), 0);
  });
  Tensor sources = e.reduce(matches, 2, Reduction::Max);
  Matrices moved = mapComplex(e, a.getShape(), [&](Point &at) {
    return gather(at, a, at.getPosition(), {1, 2},
                  {at.read(sources), at.read(sources, {at[0], at[2], 0})});
  });
  Tensor ones = e.fill(places.getShape(), a.getType(), 1);
  if (!mayScale)
    return Balanced{moved, places, ones};
  moved = store(e, moved);
  TENCAST_TRY(Tensor scales,
              findBalancingScales(e, moved, ones, isolated[1].real, isolated[2].real));
  return Balanced{
      mapComplex(e, a.getShape(),
                 [&](Point &at) { return readScaled(at, moved, scales, at[1], at[2]); }),
      places, scales};
}

} // namespace tencast::linalg
