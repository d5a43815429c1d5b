// Spectra: DFT, STFT and MelWeightMatrix.
#include "import/Fourier.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

/// Keeps the squares of a transform's indices within 64 bits.
constexpr int64_t maxLength = Expr::unboundedDim;

/// `size`, in a form that may be divided by.
Expected<Expr> requirePositive(Node &node, const Expr &size, StringRef what) {
  TENCAST_CHECK(node.require({size - 1, maxLength - size},
                             what + " must be between 1 and " + llvm::Twine(maxLength)));
  return maximum(size, 1);
}

/// Whether the last axis holds one part of each number, or two, must be known.
Error checkSignal(const Tensor &x) {
  const Expr &parts = x.getShape().back();
  if (!parts.isConstant())
    return needsFixedDims("the last extent must be constant, to tell real from complex");
  if (parts != 1 && parts != 2)
    return makeError("the input has the shape {0}, but its last extent must be 1 or 2",
                     describe(x.getShape()));
  return Error::success();
}

Expected<int64_t> getSignalAxis(Node &node, int64_t rank) {
  int64_t given = node.getInt("axis", node.getOpset() < 20 ? 1 : -2);
  if (node.getInput(2)) {
    TENCAST_TRY(Ints axes, node.getInts(node.getInput(2), "axis"));
    if (axes.size() != 1)
      return makeError("'axis' must have one element, but has {0}", axes.size());
    given = axes.front();
  }
  TENCAST_TRY(int64_t axis, normalizeAxis(given, rank));
  if (axis == rank - 1)
    return makeError("the last axis holds the parts of a number, and cannot be transformed");
  return axis;
}

/// Reads a number whose one or two parts lie along the last axis.
Complex readNumber(Point &point, const Tensor &x, ArrayRef<Expr> at, ArrayRef<Expr> guards = {}) {
  Scalar real = point.read(x, join({at, Expr(0)}), guards);
  return x.getShape().back() == 1 ? real
                                  : Complex(real, point.read(x, join({at, Expr(1)}), guards));
}

Expected<Tensor> lowerDFT(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 2));
  TENCAST_CHECK(checkSignal(x));
  TENCAST_TRY(int64_t axis, getSignalAxis(node, x.getRank()));
  bool isInverse = node.getFlag("inverse");
  bool isOnesided = node.getFlag("onesided");
  bool takesHalf = isOnesided && isInverse;
  if (isOnesided && x.getShape().back() != (isInverse ? 2 : 1))
    return makeError("a one-sided transform takes real numbers, and its inverse complex ones");
  Expr given = x.getExtent(axis);
  TENCAST_TRY(Expr length, node.getInput(1) ? node.getSize(node.getInput(1), "dft_length")
                           : takesHalf      ? 2 * given - 2
                                            : given);
  TENCAST_TRY(length, requirePositive(node, length, "the length"));

  Exprs shape = replace(x.getShape().drop_back(), axis, length);
  TENCAST_CHECK(checkShape(join({shape, Expr(2)})));
  if (takesHalf)
    shape[axis] = floorDiv(length, 2) + 1;
  ComplexTensor y = mapComplex(node, shape, [&](Point &at) {
    return readNumber(at, x, at.getPosition(), given - 1 - at[axis]).to(getComputeType(x.type));
  });

  if (takesHalf) {
    TENCAST_TRY(y, invertReal(node, y, axis, length));
  } else {
    TENCAST_TRY(y, isOnesided ? transformReal(node, y.real, axis)
                              : transformFourier(node, y, axis, isInverse));
  }
  if (isInverse)
    y = mapComplex(node, y.getShape(), [&](Point &at) {
      Complex element = read(at, y);
      return element / at.index(length, y.getType());
    });
  return node.cast(takesHalf ? node.alignTo(y.real, 0, x.getRank()) : interleave(node, y), x.type);
}

Expected<Tensor> lowerSTFT(Node &node) {
  Tensor x = node.getInput(0);
  Tensor window = node.getInput(2);
  // PyTorch's exporter leaves out the axis of a real signal's one part.
  TENCAST_CHECK(checkRank(x, 2, 3, "the signal"));
  x = node.alignTo(x, 0, 3);
  TENCAST_CHECK(checkSignal(x));
  if (window)
    TENCAST_CHECK(checkRank(window, 1, 1, "the window"));
  TENCAST_TRY(Expr step, node.getSize(node.getInput(1), "frame_step"));
  TENCAST_TRY(step, requirePositive(node, step, "'frame_step'"));
  TENCAST_TRY(Expr length, node.getInput(3) ? node.getSize(node.getInput(3), "frame_length")
                           : window         ? window.getExtent(0)
                                            : x.getExtent(1));
  TENCAST_TRY(length, requirePositive(node, length, "a frame's length"));
  TENCAST_CHECK(node.require(x.getExtent(1) - length, "the signal is shorter than a frame"));
  if (window) {
    TENCAST_TRY(window, node.conform(window, length, "the window"));
  }

  // Vocoders take a phase as atan(imaginary / real). In float32 a quiet bin cancels to exactly 0 /
  // 0 often enough to turn most of their outputs into NaN.
  constexpr ElementType type = ElementType::Float64;
  Exprs shape = {x.getExtent(0), floorDiv(x.getExtent(1) - length, step) + 1, length};
  TENCAST_CHECK(checkShape(join({shape, Expr(2)})));
  ComplexTensor frames = mapComplex(node, shape, [&](Point &at) {
    Complex element = readNumber(at, x, {at[0], at[1] * step + at[2]}).to(type);
    return window ? element * at.read(window, at[2]).to(type) : element;
  });
  bool isOnesided = node.getFlag("onesided", true);
  TENCAST_TRY(ComplexTensor bins, isOnesided && !frames.imag ? transformReal(node, frames.real, 2)
                                                             : transformFourier(node, frames, 2));
  Expr count = isOnesided ? floorDiv(length, 2) + 1 : length;
  return node.cast(node.sliceAxis(interleave(node, bins), 2, 0, count), x.type);
}

/// Each band is a triangle whose corners lie on whole bins, evenly spaced in `log(1 + f / 700)`.
Expected<Tensor> lowerMelWeightMatrix(Node &node) {
  TENCAST_TRY(Expr bands, node.getSize(node.getInput(0), "num_mel_bins"));
  TENCAST_TRY(Expr length, node.getSize(node.getInput(1), "dft_length"));
  TENCAST_CHECK(checkShape({length, bands}));
  TENCAST_CHECK(node.require({length, bands}, "a size is negative"));
  TENCAST_TRY(ElementType type, node.getType("output_datatype", ElementType::Float32));
  for (const Tensor &operand : node.getInputs().drop_front(2))
    if (operand.getElementCount() != 1)
      return makeError("the sample rate and the edges must each have one element");

  constexpr ElementType real = ElementType::Float64;
  constexpr double cornerHertz = 700;
  Tensor corners = node.map(bands + 2, [&](Point &at) {
    auto read = [&](size_t i) { return at.readOnly(node.getInput(i)).to(real); };
    Scalar low = (read(3) / cornerHertz).apply<math::Log1pOp>();
    Scalar high = (read(4) / cornerHertz).apply<math::Log1pOp>();
    Scalar pitch = low + (high - low) * at.index(at[0], real) / at.index(bands + 2, real);
    Scalar hertz = pitch.apply<math::ExpM1Op>() * cornerHertz;
    return floor(hertz * at.index(length + 1, real) / read(2));
  });
  return node.map({floorDiv(length, 2) + 1, bands}, [&](Point &at) {
    Scalar bin = at.index(at[0], real);
    Scalar peak = at.read(corners, at[1] + 1);
    Scalar start = at.read(corners, at[1]);
    Scalar foot = select(bin < peak, start, at.read(corners, at[1] + 2));
    Scalar height = select(foot == peak, 0, max((bin - foot) / (peak - foot), 0));
    return select(bin == peak, 1, height).to(type);
  });
}

} // namespace

Operators getSignalOperators() {
  return {
      {"DFT", "f|xx", lowerDFT},
      {"MelWeightMatrix", "x==f<", lowerMelWeightMatrix},
      {"STFT", "fx|=x", lowerSTFT},
  };
}

} // namespace tencast::onnx
