// QR, in blocks, and with column pivoting.
#include "import/Branches.h"
#include "import/linalg/Diagonalization.h"
#include "import/linalg/Reflector.h"

namespace tencast::linalg {
namespace {

Qr makeEmptyQr(TensorBuilder &e, const Matrices &a) {
  return {trimReflectors(e, makeZeros(e, a, 0, a.getExtent(1)), makeZeros(e, a, 0, 1), 0,
                         a.getExtent(1)),
          makeZeros(e, a, 0, a.getExtent(2))};
}

Matrices getPaddedColumns(TensorBuilder &e, const Matrices &a, const Blocking &blocks) {
  Matrices columns = transpose(e, a);
  return getPaddedBlock(e, columns, 0, 0, maximum(a.getExtent(2), blocks.count * blocks.width),
                        blocks.padLength(columns));
}

/// From a sweep whose first rows are the vectors, the taus and the betas, and from what R holds
/// above its diagonal.
Qr assembleQr(TensorBuilder &e, const Matrices &a, const Swept &swept, ComplexFormula above) {
  Expr steps = minimum(a.getExtent(1), a.getExtent(2));
  Matrices r = mapComplex(e, replace(a.getShape(), 1, steps), [&](Point &at) {
    Complex diagonal =
        select(at.within(at[2] - at[1]), read(at, swept.rows[2], {at[0], at[1], 0}), 0);
    return select(at.within(at[2] - at[1] - 1), above(at), diagonal);
  });
  return {trimReflectors(e, swept.rows[0], swept.rows[1], steps, a.getExtent(1)), r};
}

Expected<Swept> factorQrPanel(TensorBuilder &e, const Matrices &panel, const Expr &steps) {
  return sweep(e, steps, panel, [&](const Expr &step, ArrayRef<Matrices> old) -> Expected<Swept> {
    Reflector h = makeReflector(e, getBlock(e, old[0], step, 0, 1, panel.getExtent(2)), step);
    return Swept{{reflectColumns(e, old[0], h.vector, conj(e, h.tau), step + 1)},
                 {h.vector, h.tau, h.beta}};
  });
}

/// What is left of the columns' norms after `step`, and what those were when last computed in full.
/// Taking a row out of a norm cancels, so all are computed anew once one has lost half its digits.
Expected<Tensors> downdateNorms(TensorBuilder &e, const Matrices &columns, const Expr &step,
                                const Tensor &norms, const Tensor &lastFull) {
  Tensor shorter = e.map(norms.getShape(), [&](Point &at) {
    Scalar share = abs(read(at, columns, {at[0], at[1], step})) / at.read(norms);
    return select(at.read(norms) == 0, 0, at.read(norms) * sqrt(max(1 - share * share, 0)));
  });
  double leastShare = std::pow(getEpsilon(norms.type), 0.25);
  Tensor areStale = e.map(norms.getShape(), [&](Point &at) {
    return at.within(at[1] - step - 1) & (at.read(shorter) < leastShare * at.read(lastFull));
  });
  auto computeAnew = [&]() -> Expected<Tensors> {
    return Tensors(2, getRowNorms(e, columns, step + 1));
  };
  return branch(e, isAnyPositive(e, areStale), computeAnew,
                [&]() -> Expected<Tensors> { return Tensors{shorter, lastFull}; });
}

} // namespace

Expected<Qr> factorQr(TensorBuilder &e, const Matrices &a) {
  Expr steps = minimum(a.getExtent(1), a.getExtent(2));
  if (steps == 0)
    return makeEmptyQr(e, a);
  Blocking blocks(steps);
  auto factorBlock = [&](const Expr &block, ArrayRef<Matrices> old) -> Expected<Swept> {
    const Expr &width = blocks.width;
    Expr first = block * width;
    Expr length = getTrailing(e, old[0], first, first).getExtent(2);
    TENCAST_TRY(Swept panel,
                factorQrPanel(e, getBlock(e, old[0], first, first, width, length), width));
    Matrices corner = getBlock(e, panel.carried[0], 0, 0, width, width);
    Matrices next = setBlock(e, old[0], first, first, corner);
    TENCAST_TRY(Matrices rest,
                reflectColumnsByBlock(e, getTrailing(e, next, first + width, first), panel.rows[0],
                                      panel.rows[1], /*isAdjoint=*/true));
    return Swept{{setBlock(e, next, first + width, first, rest)}, panel.rows};
  };
  Matrices columns = getPaddedColumns(e, a, blocks);
  TENCAST_TRY(Swept swept, blocks.isBlocked() ? sweep(e, blocks.count, columns, factorBlock)
                                              : factorQrPanel(e, columns, steps));
  return assembleQr(e, a, swept,
                    [&](Point &at) { return read(at, swept.carried[0], {at[0], at[2], at[1]}); });
}

Expected<PivotedQr> factorPivotedQr(TensorBuilder &e, const Matrices &a, const Tensor &isLeading) {
  using enum ElementType;
  const Expr &count = a.getExtent(2);
  auto countUp = [&](ArrayRef<Expr> shape) {
    return e.map(shape, [](Point &at) { return at.index(at[1], Int32); });
  };
  Expr steps = minimum(a.getExtent(1), count);
  if (steps == 0)
    return PivotedQr{makeEmptyQr(e, a), countUp(isLeading.getShape())};
  Blocking blocks(steps);
  Matrices padded = getPaddedColumns(e, a, blocks);
  Tensor unmoved = countUp(importer::replace(padded.getShape(), 2, 1));

  // `sources` says which column of `a` stands in each place, and `places` is its inverse.
  auto pivot = [&](const Expr &first, const Expr &step, ArrayRef<Matrices> old) -> Expected<Swept> {
    const Matrices &columns = old[0];
    const Tensor &norms = old[1].real;
    const Tensor &sources = old[2].real;
    const Tensor &places = old[3].real;
    Tensor merits = e.map(norms.getShape(), [&](Point &at) {
      Scalar source = at.read(sources, {at[0], first + at[1], 0}).to(Int64);
      Scalar merit = select(at.gather(isLeading, {at[0], 0}, 1, source), infinity, at.read(norms));
      merit = select(at.within(count - 1 - first - at[1]), merit, -1);
      return select(at.within(at[1] - step), merit, -2);
    });
    Tensor best =
        e.reduceWithIndex(merits, countUp(norms.getShape()), 1, Reduction::Max, false).second;
    Matrices displaced = store(e, getBlock(e, columns, step, 0, 1, columns.getExtent(2)));
    Matrices chosen =
        store(e, mapComplex(e, displaced.getShape(), [&](Point &at) {
                return gather(at, columns, at.getPosition(), 1, at.read(best).to(Int64));
              }));
    Reflector h = makeReflector(e, chosen, step);
    auto readSwapped = [&](Point &at) {
      return select(at.index(at[1], Int32) == at.read(best), read(at, displaced),
                    read(at, columns));
    };
    Matrices next =
        reflectColumns(e, columns.getShape(), readSwapped, h.vector, conj(e, h.tau), step + 1);
    auto swapNorms = [&](const Tensor &all) {
      return e.map(all.getShape(), [&](Point &at) {
        return select(at.index(at[1], Int32) == at.read(best), at.read(all, {at[0], step, 0}),
                      at.read(all));
      });
    };
    Tensors nextNorms{norms, old[4].real};
    if (blocks.isBlocked()) {
      TENCAST_TRY(nextNorms,
                  downdateNorms(e, next, step, swapNorms(norms), swapNorms(old[4].real)));
    } else {
      nextNorms[0] = getRowNorms(e, next, step + 1);
    }

    auto exchange = [&](Point &at, const Scalar &place) {
      return exchangeIndices(place, at.index(first + step, Int32),
                             at.read(best) + at.index(first, Int32));
    };
    Tensor nextSources = e.map(sources.getShape(), [&](Point &at) {
      return at.gather(sources, at.getPosition(), 1,
                       exchange(at, at.index(at[1], Int32)).to(Int64));
    });
    Tensor nextPlaces =
        e.map(places.getShape(), [&](Point &at) { return exchange(at, at.read(places)); });
    // Later steps no longer move this row of R, so it is given in the order of `a`.
    Matrices row = mapComplex(e, {a.getExtent(0), 1, count}, [&](Point &at) {
      Scalar place = at.read(nextPlaces, {at[0], at[2], 0}).to(Int64) - at.index(first);
      return gather(at, next, {at[0], 0, step}, 1, place);
    });
    return Swept{{next, nextNorms[0], nextSources, nextPlaces, nextNorms[1]},
                 {h.vector, h.tau, h.beta, row}};
  };
  Shrinking norms{getRowNorms(e, padded, 0), /*losesRows=*/true};
  TENCAST_TRY(
      Swept swept,
      sweepShrinking(e, blocks, {{padded, true, true}, norms, {unmoved}, {unmoved}, norms}, pivot));
  Tensor order = getFirstScalars(e, swept.carried[2], count).real;
  Qr factors = assembleQr(e, a, swept, [&](Point &at) {
    return gather(at, swept.rows[3], at.getPosition(), 2, at.read(order, {at[0], at[2]}).to(Int64));
  });
  return PivotedQr{factors, order};
}

} // namespace tencast::linalg
