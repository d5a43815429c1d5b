// Fourier transforms over the last one to three axes, which take one axis at a time.
#include "import/Fourier.h"
#include "import/stablehlo/Node.h"

namespace tencast::stablehlo {
namespace {

Expected<Exprs> getFourierLengths(Node &node) {
  constexpr int64_t maxAxes = 3;
  Exprs lengths(ArrayRef<int64_t>(readInts(node.op, "fft_length")));
  TENCAST_CHECK(expect(!lengths.empty() && std::ssize(lengths) <= maxAxes &&
                           std::ssize(lengths) <= node.inputs[0].getRank(),
                       "'fft_length' has one to three lengths, and no more than there are axes"));
  return lengths;
}

Expected<ComplexTensor> lowerFourier(Node &node) {
  StringRef kind = readEnum(node.op, "fft_type");
  bool fromReal = kind == "RFFT";
  bool toReal = kind == "IRFFT";
  ComplexTensor x = node.getComplexInput(0);
  TENCAST_CHECK(expect(x.isComplex() != fromReal && isFloat(x.getType()) &&
                           x.getType() == getComputeType(x.getType()),
                       "RFFT takes f32 or f64, and the other types complex numbers"));
  TENCAST_TRY(Exprs lengths, getFourierLengths(node));
  int64_t last = x.getRank() - 1;
  Exprs shape = join({x.getShape().drop_back(lengths.size()), lengths});
  TENCAST_CHECK(
      expect(llvm::all_of(lengths, std::mem_fn(&Expr::isNonNegative)), "no length is negative"));
  TENCAST_CHECK(checkShape(shape));
  Exprs bins = shape;
  if ((fromReal || toReal) && shape[last] != 0)
    bins[last] = floorDiv(shape[last], 2) + 1;
  if (product(lengths) == 0)
    return ComplexTensor(node.fill(toReal ? shape : bins, x.getType(), 0));
  TENCAST_TRY(x, x.mapParts([&](const Tensor &part) {
    return node.conform(part, toReal ? bins : shape, "the operand");
  }));

  bool isInverse = toReal || kind == "IFFT";
  if (fromReal) {
    TENCAST_TRY(x, transformReal(node, x.real, last));
  }
  for (int64_t axis = last - (fromReal || toReal); axis > last - std::ssize(lengths); --axis) {
    TENCAST_TRY(x, transformFourier(node, x, axis, isInverse));
  }
  if (toReal) {
    TENCAST_TRY(x, invertReal(node, x, last, shape[last]));
  }
  if (!isInverse)
    return x;
  return mapComplex(node, shape, [&](Point &at) {
    Scalar scale = 1 / at.index(product(lengths), ElementType::Float64);
    return read(at, x) * scale.to(x.getType());
  });
}

} // namespace

Operators getFourierOperators() { return withComplex({{"fft", 1, single(lowerFourier)}}); }

} // namespace tencast::stablehlo
