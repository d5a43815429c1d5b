// Scales matrices for the solvers, and sorts what they find.
#include "import/linalg/Diagonalization.h"

namespace tencast::linalg {

using enum ElementType;

/// `int32[batch, n, 1]`: where each of the sorted keys was. Counting takes n^2 steps, which is
/// nothing beside a solver's, and less code than a sort. It also vectorises across a batch.
static Tensor orderByCounting(TensorBuilder &e, const Tensor &keys) {
  Exprs pairs = join({keys.getShape(), keys.getExtent(1)});
  Tensor precede = e.map(pairs, [&](Point &at) {
    Scalar own = at.read(keys, {at[0], at[1]});
    Scalar other = at.read(keys, {at[0], at[2]});
    Scalar winsTie = at.within(at[1] - at[2] - 1) & (other == own);
    return ((other < own) | winsTie).to(Int32);
  });
  Tensor ranks = e.reduce(precede, 2, Reduction::Sum);
  Tensor places = e.map(pairs, [&](Point &at) {
    Scalar isThere = at.read(ranks, {at[0], at[2], 0}) == at.index(at[1], Int32);
    return select(isThere, at.index(at[2], Int32), 0);
  });
  return e.reduce(places, 2, Reduction::Sum);
}

Diagonalization sortValues(TensorBuilder &e, const Diagonalization &found, Spectrum spectrum) {
  bool isSingular = spectrum == Spectrum::SingularValues;
  Tensor order = orderByCounting(e, e.unary(found.values, [&](const Scalar &value) {
    return isSingular ? -abs(value) : value;
  }));
  auto readSorted = [&](Point &at, const Tensor &x) {
    ArrayRef<Expr> position = ArrayRef(at.getPosition()).take_front(x.getRank());
    return at.gather(x, position, 1, at.read(order, {at[0], at[1], 0}));
  };
  Tensor totals = e.reduce(found.values, 1, Reduction::Sum);
  Tensor values = e.map(found.values.getShape(), [&](Point &at) {
    Scalar value = readSorted(at, found.values);
    return select(isNaN(at.read(totals)), at.read(totals), isSingular ? abs(value) : value);
  });
  if (!found.left)
    return {values};
  auto sortVectors = [&](const Tensor &vectors, bool takesSigns) {
    return e.map(vectors.getShape(), [&](Point &at) {
      Scalar element = readSorted(at, vectors);
      return takesSigns ? select(readSorted(at, found.values) < 0, -element, element) : element;
    });
  };
  // As in LAPACK, the right vector takes the sign of a singular value, unless that is the only one.
  bool isSingle = values.getExtent(1) == 1;
  Tensor left = sortVectors(found.left, isSingular && isSingle);
  return {values, left, isSingular ? sortVectors(found.right, !isSingle) : left};
}

Tensor isAnyPositive(TensorBuilder &e, const Tensor &flags) {
  Tensor total = e.reduce(flags, getAxisRange(0, flags.getRank()), Reduction::Sum);
  return e.map({}, [&](Point &at) { return at.readOnly(total) > 0; });
}

double getLeastNormal(ElementType type) { return type == Float64 ? 0x1p-1022 : 0x1p-126; }

Scalar roundDownToPowerOfTwo(const Scalar &x) {
  ElementType bits = x.getType() == Float64 ? Int64 : Int32;
  Scalar exponentMask = x.constant(infinity).bitcast(bits);
  return (x.bitcast(bits) & exponentMask).bitcast(x.getType());
}

Normalization::Normalization(TensorBuilder &e, const Matrices &a) : e(e) {
  ElementType type = a.getType();
  roots = e.unary(findLargest(e, a, {1, 2}), [&](const Scalar &largest) {
    Scalar root = std::sqrt(getTarget(type)) / sqrt(max(largest, getLeastNormal(type)));
    return select(largest < infinity, roundDownToPowerOfTwo(root), 0);
  });
  scaled = a.mapParts([&](const Tensor &part) {
    return e.binary(part, roots, [](const Scalar &element, const Scalar &root) {
      return select(root == 0, 0, element * root * root);
    });
  });
}

Tensor Normalization::restore(const Tensor &values) const {
  return e.map(values.getShape(), [&](Point &at) {
    Scalar inverse = 1 / at.read(roots, {at[0], 0, 0});
    return at.read(values) * inverse * inverse;
  });
}

Tensor Normalization::getInfo(const Tensor &values) const {
  return e.map(roots.getExtent(0), [&](Point &at) {
    Scalar hasFailed = isNaN(at.readPadded(values, {at[0], 0}, 0));
    return (hasFailed | (at.read(roots, {at[0], 0, 0}) == 0)).to(Int32);
  });
}

} // namespace tencast::linalg
