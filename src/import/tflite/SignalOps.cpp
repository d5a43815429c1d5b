// Spectra. A complex64 is held as a uint64 with the real part in its lower half, so that operators
// which only move elements need no case for it.
#include "import/Bits.h"
#include "import/Fourier.h"
#include "import/tflite/Node.h"

namespace tencast::tflite {
namespace {

constexpr int partBits = 32;

Scalar getComplexPart(const Scalar &number, int part) {
  return (part == 0 ? number : number >> partBits)
      .to(ElementType::UInt32)
      .bitcast(ElementType::Float32);
}

/// The last two axes are cut, or padded with zeros, to the transform's lengths.
Expected<Tensor> lowerRealFourier(Node &node) {
  Tensor x = node.cast(node.getInput(0), ElementType::Float32);
  TENCAST_CHECK(checkMinRank(x, 2));
  if (!node.getOutputInfo().isComplex())
    return makeError("the output must be complex64");
  TENCAST_TRY(Tensor given, node.conform(node.getInput(1), Expr(2), "'fft_length'"));
  TENCAST_TRY(Exprs lengths, node.getShape(given, "fft_length"));
  for (Expr &length : lengths) {
    TENCAST_CHECK(node.require(length - 1, "a length must be positive"));
    length = maximum(length, 1);
  }
  Exprs shape = join({x.getShape().drop_back(2), lengths});
  TENCAST_CHECK(checkShape(shape));
  Tensor signal = node.map(shape, [&](Point &at) { return at.readPadded(x, at.getPosition(), 0); });
  TENCAST_TRY(ComplexTensor bins, transformReal(node, signal, x.getRank() - 1));
  if (lengths[0] != 1) {
    TENCAST_TRY(bins, transformFourier(node, bins, x.getRank() - 2));
  }
  return node.map(bins.getShape(), [&](Point &at) {
    auto readBits = [&](const Tensor &part) {
      return at.read(part).bitcast(ElementType::UInt32).to(ElementType::UInt64);
    };
    Scalar low = readBits(bins.real);
    return low | (readBits(bins.imag) << partBits);
  });
}

decltype(Operator::lower) ofComplex(Scalar (*compute)(Scalar real, Scalar imaginary)) {
  return [=](Node &node) -> Expected<Tensor> {
    Tensor x = node.getInput(0);
    if (!node.getInputInfo(0).isComplex())
      return makeError("the input must be complex64");
    return node.map(x.getShape(), [&](Point &at) {
      Scalar number = at.read(x);
      Scalar real = getComplexPart(number, 0);
      return compute(real, getComplexPart(number, 1));
    });
  };
}

} // namespace

Operators getSignalOperators() {
  return {
      {"COMPLEX_ABS", "a",
       ofComplex([](Scalar real, Scalar imaginary) { return hypot(real, imaginary); })},
      {"IMAG", "a", ofComplex([](Scalar, Scalar imaginary) { return imaginary; })},
      {"REAL", "a", ofComplex([](Scalar real, Scalar) { return real; })},
      {"RFFT2D", "fx", lowerRealFourier},
  };
}

} // namespace tencast::tflite
