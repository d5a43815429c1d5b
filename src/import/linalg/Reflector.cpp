// Makes reflectors, and applies them one by one or in blocks.
#include "import/linalg/Reflector.h"

#include "import/Bits.h"

namespace tencast::linalg {
namespace {

/// For this few columns, a block's triangle costs more than its products save.
constexpr int64_t maxColumnsReflectedSingly = 8;

struct FloatLayout {
  explicit FloatLayout(ElementType type) {
    if (type == ElementType::Float64)
      std::tie(bits, fractionBits, bias) = std::tuple(ElementType::Int64, 52, 1023);
  }

  ElementType bits = ElementType::Int32;
  int fractionBits = 23;
  int bias = 127;
};

Tensor findLargestFrom(TensorBuilder &e, const Matrices &x, const Expr &first) {
  Tensor sizes = e.map(x.getShape(), [&](Point &at) {
    return select(at.within(at[2] - first), maxOfAbs(read(at, x)), 0);
  });
  return e.reduce(sizes, 2, Reduction::Max);
}

Tensor sumScaledSquaresFrom(TensorBuilder &e, const Matrices &x, const Expr &first,
                            const Tensor &scales) {
  Tensor squares = e.map(x.getShape(), [&](Point &at) {
    return select(at.within(at[2] - first), squaredNorm(read(at, x) * at.read(scales)), 0);
  });
  return e.reduce(squares, 2, Reduction::Sum);
}

/// The triangle S of the compact WY form: a block subtracts `V S^T V^H c` from a column `c`.
/// `gram[i, j]` is `v(j)^H v(i)`. It is a substitution, in the order in which the reflectors act.
Expected<Matrices> makeBlockTriangle(TensorBuilder &e, const Matrices &gram, const Matrices &taus,
                                     bool isAdjoint) {
  const Expr &width = gram.getExtent(1);
  auto getActing = [&](const Expr &step) { return isAdjoint ? step : width - 1 - step; };
  auto substitute = [&](const Expr &step, ArrayRef<Matrices> rest) -> Expected<Swept> {
    Expr own = getActing(step);
    Matrices row = mapComplex(e, importer::replace(gram.getShape(), 1, 1), [&](Point &at) {
      Complex tau = read(at, taus, {at[0], own, 0});
      return (isAdjoint ? conj(tau) : tau) * read(at, rest[0], {at[0], own, at[2]});
    });
    Matrices next = mapComplex(e, gram.getShape(), [&](Point &at) {
      Complex term = read(at, gram, {at[0], own, at[1]}) * read(at, row);
      return read(at, rest[0]) - term;
    });
    return Swept{{next}, {row}};
  };
  TENCAST_TRY(Swept swept, sweep(e, width, makeIdentity(e, gram, width, width), substitute));
  return mapComplex(e, gram.getShape(), [&](Point &at) {
    return read(at, swept.rows[0], {at[0], getActing(at[2]), at[1]});
  });
}

/// With `startsAsIdentity`, the columns before a block are known to be zero where it acts.
Expected<Matrices> reflectByAll(TensorBuilder &e, const Reflectors &q, const Matrices &columns,
                                bool isAdjoint, bool startsAsIdentity) {
  if (q.getCount() == 0 || product(columns.getShape()) == 0)
    return columns;
  Matrices taus = q.taus.mapParts([&](const Tensor &part) { return e.alignTo(part, 0, 3); });
  Blocking blocks(q.getCount());
  auto reflectSingly = [&](const Expr &step, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    Expr own = isAdjoint ? step : q.getCount() - 1 - step;
    Matrices tau = getBlock(e, taus, own, 0, 1, 1);
    return ComplexTensors{
        reflectColumns(e, old[0], getPaddedBlock(e, q.vectors, own, 0, 1, old[0].getExtent(2)),
                       isAdjoint ? conj(e, tau) : tau)};
  };
  auto reflectBlock = [&](const Expr &step, ArrayRef<Matrices> old) -> Expected<ComplexTensors> {
    Expr first = (isAdjoint ? step : blocks.count - 1 - step) * blocks.width;
    Expr firstColumn = first * startsAsIdentity;
    Matrices part = getTrailing(e, old[0], firstColumn, first);
    Matrices vectors = getPaddedBlock(e, q.vectors, first, first, blocks.width, part.getExtent(2));
    Matrices ownTaus = getPaddedBlock(e, taus, first, 0, blocks.width, 1);
    TENCAST_TRY(part,
                reflectColumnsByBlock(e, part, store(e, vectors), store(e, ownTaus), isAdjoint));
    return ComplexTensors{setBlock(e, old[0], firstColumn, first, part)};
  };
  Matrices padded =
      getPaddedBlock(e, columns, 0, 0, columns.getExtent(1), blocks.padLength(columns));
  bool goesSingly =
      !blocks.isBlocked() || provablyLess(columns.getExtent(1), maxColumnsReflectedSingly + 1);
  TENCAST_TRY(ComplexTensors last, goesSingly ? repeat(e, q.getCount(), padded, reflectSingly)
                                              : repeat(e, blocks.count, padded, reflectBlock));
  return getBlock(e, last[0], 0, 0, columns.getExtent(1), q.getOrder());
}

} // namespace

ComplexTensor sumAlong(TensorBuilder &e, ArrayRef<Expr> shape, int64_t axis, ComplexFormula term) {
  return sum(e, mapComplex(e, shape, term), axis);
}

Scalar makePowerOfTwo(const Scalar &exponent, ElementType type) {
  FloatLayout layout(type);
  return ((exponent.to(layout.bits) + layout.bias) << layout.fractionBits).bitcast(type);
}

Scalar getUnitScale(const Scalar &size) {
  FloatLayout layout(size.getType());
  Scalar biased = abs(size).bitcast(layout.bits) >> layout.fractionBits;
  return makePowerOfTwo(layout.bias - clamp(biased, 1, 2 * layout.bias - 1), size.getType());
}

Tensor getRowNorms(TensorBuilder &e, const Matrices &x, const Expr &first) {
  Tensor scales = e.unary(findLargestFrom(e, x, first), getUnitScale);
  return e.binary(sumScaledSquaresFrom(e, x, first, scales), scales,
                  [](const Scalar &sum, const Scalar &scale) { return sqrt(sum) / scale; });
}

ReflectorScalars::ReflectorScalars(const Complex &alpha, const Scalar &largest, const Scalar &scale,
                                   const Scalar &squares)
    : alpha(alpha), scale(scale), beta(-sqrt(squares).apply<math::CopySignOp>(alpha.real)),
      isIdentity(largest == 0) {
  if (alpha.isComplex())
    isIdentity = isIdentity & (*alpha.imag == 0);
  // On ARMv7, vectors flush the denormals that a scalar comparison still sees.
  isIdentity = isIdentity | (squares == 0);
}

Complex ReflectorScalars::getElement(const Complex &x) const {
  Complex lead = alpha * scale - beta;
  Complex inverse = lead.isComplex() ? conj(lead) / squaredNorm(lead) : Complex(1 / lead.real);
  return x * scale * select(isIdentity, 0, inverse);
}

Reflector makeReflector(TensorBuilder &e, const Matrices &x, const Expr &pivot) {
  Exprs single = importer::replace(x.getShape(), 2, 1);
  auto readAlpha = [&](Point &at) { return readOrZero(at, x, 0, pivot); };
  Tensor largest = findLargestFrom(e, x, pivot + 1);
  Tensor scale = e.map(single, [&](Point &at) {
    return ReflectorScalars::getScale(readAlpha(at), at.read(largest));
  });
  Tensor squares = sumScaledSquaresFrom(e, x, pivot, scale);
  auto getScalars = [&](Point &at) {
    return ReflectorScalars(readAlpha(at), at.read(largest), at.read(scale), at.read(squares));
  };
  Reflector made;
  made.tau = mapComplex(e, single, [&](Point &at) { return getScalars(at).getTau(); });
  made.beta = e.map(single, [&](Point &at) { return getScalars(at).getBeta(); });
  made.vector = mapComplex(e, x.getShape(), [&](Point &at) {
    Scalar head = select(at.within(at[2] - pivot), at.constant(x.getType(), 1), 0);
    return select(at.within(at[2] - pivot - 1), getScalars(at).getElement(read(at, x)),
                  Complex(head));
  });
  return made;
}

Matrices reflectColumns(TensorBuilder &e, ArrayRef<Expr> shape, ComplexFormula element,
                        const Matrices &vector, const Matrices &tau, const Expr &firstColumn) {
  Matrices products =
      sumAlong(e, shape, 2, [&](Point &at) { return element(at) * conj(read(at, vector)); });
  return mapComplex(e, shape, [&](Point &at) {
    Complex factor = select(at.within(at[1] - firstColumn), read(at, tau) * read(at, products), 0);
    return element(at) - factor * read(at, vector);
  });
}

Matrices reflectColumns(TensorBuilder &e, const Matrices &columns, const Matrices &vector,
                        const Matrices &tau, const Expr &firstColumn) {
  return reflectColumns(
      e, columns.getShape(), [&](Point &at) { return read(at, columns); }, vector, tau,
      firstColumn);
}

Expected<Matrices> reflectColumnsByBlock(TensorBuilder &e, const Matrices &columns,
                                         const Matrices &vectors, const Matrices &taus,
                                         bool isAdjoint) {
  Matrices across = conj(e, store(e, transpose(e, vectors)));
  TENCAST_TRY(Matrices triangle,
              makeBlockTriangle(e, multiply(e, vectors, across), taus, isAdjoint));
  Matrices weighted = multiply(e, triangle, vectors);
  return subtractProduct(e, columns, multiply(e, columns, across), weighted);
}

Reflectors trimReflectors(TensorBuilder &e, const Matrices &vectors, const Matrices &taus,
                          const Expr &count, const Expr &order) {
  return {getBlock(e, vectors, 0, 0, count, order), getFirstScalars(e, taus, count)};
}

Expected<Matrices> applyReflectors(TensorBuilder &e, const Reflectors &q, const Matrices &c,
                                   bool isAdjoint) {
  Matrices columns = makeComplex(e, transpose(e, c), q.vectors.isComplex());
  TENCAST_TRY(columns, reflectByAll(e, q, columns, isAdjoint, /*startsAsIdentity=*/false));
  return transpose(e, columns);
}

Expected<Matrices> multiplyReflectors(TensorBuilder &e, const Reflectors &q, const Expr &columns) {
  TENCAST_TRY(Matrices result, reflectByAll(e, q, makeIdentity(e, q.vectors, columns, q.getOrder()),
                                            /*isAdjoint=*/false, /*startsAsIdentity=*/true));
  return transpose(e, result);
}

} // namespace tencast::linalg
