// A fixed length is one `graph.fourier`. A free one is always a complex transform.
#include "import/Fourier.h"

#include "graph/Fourier.h"
#include "import/FourierOfFreeLength.h"

namespace tencast::importer {
namespace {

ComplexTensor createTransform(TensorBuilder &e, const ComplexTensor &x, int64_t axis,
                              const Expr &length, size_t results) {
  Values parts = llvm::map_to_vector<4>(x.getParts(), std::mem_fn(&Tensor::value));
  auto op = graph::createFourier(e.getBuilder(), parts, axis, length.getConstantTerm(), results);
  return {{op.getResult(0), x.getType()}, {results > 1 ? op.getResult(1) : Value(), x.getType()}};
}

/// The bins at `at`, of all those of a real signal of this length.
Complex readMirroredBin(Point &at, const ComplexTensor &bins, int64_t axis, const Expr &length) {
  Expr index = minimum(at[axis], length - at[axis]);
  Complex bin = read(at, bins, replace(at.getPosition(), axis, index));
  Scalar imag = select(at.within({index - 1, length - 1 - 2 * index}), bin.getImag(), 0);
  Scalar opposite = -imag;
  return {bin.real, select(at.within(length - 2 * at[axis]), imag, opposite)};
}

} // namespace

Expected<ComplexTensor> transformFourier(TensorBuilder &e, const ComplexTensor &signal,
                                         int64_t axis, bool isInverse) {
  if (isInverse) {
    ComplexTensor x = makeComplex(e, signal);
    TENCAST_TRY(ComplexTensor swapped, transformFourier(e, {x.imag, x.real}, axis));
    return ComplexTensor(swapped.imag, swapped.real);
  }
  const Expr &length = signal.getExtent(axis);
  return length.isConstant() ? createTransform(e, makeComplex(e, signal), axis, length, 2)
                             : transformFreeLength(e, signal, axis, length);
}

Expected<ComplexTensor> transformReal(TensorBuilder &e, const Tensor &signal, int64_t axis) {
  const Expr &length = signal.getExtent(axis);
  return length.isConstant() ? createTransform(e, signal, axis, length, 2)
                             : transformFreeLength(e, signal, axis, floorDiv(length, 2) + 1);
}

Expected<Tensor> invertReal(TensorBuilder &e, const ComplexTensor &bins, int64_t axis,
                            const Expr &length) {
  if (length.isConstant())
    return createTransform(e, makeComplex(e, bins), axis, length, 1).real;
  ComplexTensor all = mapComplex(e, replace(bins.getShape(), axis, length), [&](Point &at) {
    return readMirroredBin(at, bins, axis, length);
  });
  TENCAST_TRY(ComplexTensor signal, transformFourier(e, all, axis, /*isInverse=*/true));
  return signal.real;
}

} // namespace tencast::importer
