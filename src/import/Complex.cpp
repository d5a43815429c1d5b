// Arithmetic on pairs. Where a square or a sum could leave the range, the operands are first scaled
// by a power of two, which is exact.
#include "import/Complex.h"

#include "graph/Maps.h"
#include "graph/Parts.h"

#include "mlir/IR/Matchers.h"

namespace tencast::importer {
namespace {

/// A power of two, and its inverse.
struct Scale {
  Scalar factor;
  Scalar inverse;
};

/// `2^-down` if `size` is above `2^high`, `2^up` if it is below `2^low`, and else 1.
Scale chooseScale(const Scalar &size, int low, int up, int high, int down) {
  Scalar isSmall = size < std::ldexp(1, low);
  Scalar isLarge = size > std::ldexp(1, high);
  auto choose = [&](int sign) {
    Scalar usual = select(isSmall, std::ldexp(1, sign * up), size.constant(1));
    return select(isLarge, std::ldexp(1, -sign * down), usual);
  };
  return {choose(1), choose(-1)};
}

/// Makes the square of the larger part a normal number. The power is even.
Scale scaleForSquares(const Complex &z) {
  return z.getType() == ElementType::Float64 ? chooseScale(sumOfAbs(z), -450, 700, 450, 600)
                                             : chooseScale(sumOfAbs(z), -40, 100, 50, 70);
}

/// Keeps the sum of the parts finite, and whatever matters beside the larger one a normal number.
Scale scaleForSums(const Complex &z) {
  return z.getType() == ElementType::Float64 ? chooseScale(sumOfAbs(z), -960, 110, 1023, 1)
                                             : chooseScale(sumOfAbs(z), -100, 50, 127, 1);
}

Scalar hasInfinity(const Scalar &x, const Scalar &y) {
  Scalar isFirst = abs(x) == infinity;
  return isFirst | (abs(y) == infinity);
}

/// Whether the tensor is made from the constant 0 by moving elements.
bool holdsOnlyZeros(Value tensor) {
  while (auto map = tensor.getDefiningOp<graph::MapOp>()) {
    auto read = map.getYielded().getDefiningOp<graph::ReadOp>();
    if (!read)
      return mlir::matchPattern(map.getYielded(), mlir::m_AnyZeroFloat());
    tensor = read.getTensor();
  }
  return false;
}

} // namespace

Complex operator+(const Complex &lhs, const Complex &rhs) {
  Complex result = lhs.real + rhs.real;
  result.imag = lhs.imag && rhs.imag ? *lhs.imag + *rhs.imag : lhs.imag ? lhs.imag : rhs.imag;
  return result;
}

Complex operator-(const Complex &lhs, const Complex &rhs) {
  Complex result = lhs.real - rhs.real;
  result.imag = !rhs.imag ? lhs.imag : lhs.imag ? *lhs.imag - *rhs.imag : -*rhs.imag;
  return result;
}

Complex operator*(const Complex &lhs, const Complex &rhs) {
  if (!rhs.imag)
    return lhs.mapParts([&](const Scalar &part) { return part * rhs.real; });
  Complex first = rhs.mapParts([&](const Scalar &part) { return lhs.real * part; });
  if (!lhs.imag)
    return first;
  Scalar real = first.real - *lhs.imag * *rhs.imag;
  return {real, first.getImag() + *lhs.imag * rhs.real};
}

Complex operator/(const Complex &lhs, const Complex &rhs) {
  if (!rhs.imag)
    return lhs.mapParts([&](const Scalar &part) { return part / rhs.real; });
  Complex top(rhs.real.adopt(lhs.real), lhs.getImag());
  Scale above = scaleForSums(top);
  Scale below = scaleForSums(rhs);
  top = top * above.factor;
  Complex bottom = rhs * below.factor;

  // Smith's method, in which the divisor's parts swap roles where the imaginary one is larger.
  Scalar across = abs(bottom.real);
  Scalar swaps = across < abs(bottom.getImag());
  auto order = [&](const Complex &z) { return select(swaps, Complex(z.getImag(), z.real), z); };
  bottom = order(bottom);
  Scalar larger = bottom.real;
  Scalar smaller = bottom.getImag();
  Complex ordered = order(top);
  Scalar isZero = larger == 0;
  Scalar ratio = select(isZero, 0, smaller / larger);
  Scalar divisor = select(isZero, larger, larger + smaller * ratio);
  Scalar real = ordered.real + ordered.getImag() * ratio;
  Scalar product = ordered.real * ratio;
  Scalar swapped = product - ordered.getImag();
  Scalar imag = select(swaps, swapped, ordered.getImag() - product);
  Complex quotient = Complex(real, imag) / divisor;
  return quotient * (above.inverse * below.factor);
}

Scalar Complex::operator==(const Complex &rhs) const {
  Scalar isEqual = rhs.real.adopt(real) == rhs.real;
  if (!imag && !rhs.imag)
    return isEqual;
  return isEqual & (imag ? *imag == rhs.getImag() : rhs.getImag() == 0);
}

Complex select(const Scalar &condition, const Complex &yes, const Complex &no) {
  Scalar real = select(condition, yes.real, no.real);
  if (!yes.imag && !no.imag)
    return real;
  return {real, select(condition, yes.imag.value_or(0), no.imag.value_or(0))};
}

Scalar hypot(const Scalar &x, const Scalar &y) {
  Complex z(x, y);
  Scale scale = scaleForSquares(z);
  Scalar length = sqrt(squaredNorm(z * scale.factor)) * scale.inverse;
  return select(hasInfinity(z.real, z.getImag()), infinity, length);
}

Scalar abs(const Complex &z) { return z.imag ? hypot(z.real, *z.imag) : abs(z.real); }

Complex sqrt(const Complex &z) {
  if (!z.imag)
    return sqrt(z.real);
  // Kahan's method: the larger part is a sum of magnitudes, and the other follows from it.
  Scale scale = scaleForSquares(z);
  Complex scaled = z * scale.factor;
  Scalar length = sqrt(squaredNorm(scaled));
  Scalar larger = sqrt((length + abs(scaled.real)) * 0.5);
  larger = larger * sqrt(scale.inverse);
  larger = select(hasInfinity(z.real, *z.imag), infinity, larger);
  Scalar up = abs(*z.imag);
  Scalar smaller = up / (2 * larger);
  smaller = select(larger == 0, 0, smaller);
  smaller = select(up == infinity, infinity, smaller);
  Scalar isRight = z.real >= 0;
  Scalar real = select(isRight, larger, smaller);
  return {real, select(isRight, smaller, larger).apply<math::CopySignOp>(*z.imag)};
}

Scalar squaredNorm(const Complex &z) {
  Scalar first = z.real * z.real;
  return z.imag ? first + *z.imag * *z.imag : first;
}

Scalar sumOfAbs(const Complex &z) {
  Scalar first = abs(z.real);
  return z.imag ? first + abs(*z.imag) : first;
}

Scalar maxOfAbs(const Complex &z) {
  Scalar first = abs(z.real);
  return z.imag ? max(first, abs(*z.imag)) : first;
}

Complex getPhase(const Complex &z) {
  if (!z.imag)
    return select(z.real < 0, -1, z.real.constant(1));
  Complex scaled = z * scaleForSquares(z).factor;
  Scalar length = sqrt(squaredNorm(scaled));
  Complex phase = scaled / length;
  return select(length == 0, 1, phase);
}

Expected<ComplexTensor>
ComplexTensor::mapPartsOrFail(llvm::function_ref<Expected<Tensor>(const Tensor &)> compute) const {
  ComplexTensor result;
  TENCAST_TRY(result.real, compute(real));
  if (imag) {
    TENCAST_TRY(result.imag, compute(imag));
  }
  return result;
}

Tensors flatten(ArrayRef<ComplexTensor> tensors) {
  Tensors parts;
  for (const ComplexTensor &tensor : tensors)
    llvm::append_range(parts, tensor.getParts());
  return parts;
}

ComplexTensors unflatten(ArrayRef<Tensor> parts, ArrayRef<ComplexTensor> models) {
  ComplexTensors tensors;
  for (const ComplexTensor &model : models) {
    Tensor real = parts.consume_front();
    tensors.emplace_back(real, model.imag ? parts.consume_front() : Tensor());
  }
  return tensors;
}

static Complex readParts(const ComplexTensor &tensor,
                         llvm::function_ref<Scalar(const Tensor &)> readPart) {
  Scalar real = readPart(tensor.real);
  return tensor.imag ? Complex(real, readPart(tensor.imag)) : Complex(real);
}

Complex read(Point &point, const ComplexTensor &tensor) {
  return readParts(tensor, [&](const Tensor &part) { return point.read(part); });
}

Complex read(Point &point, const ComplexTensor &tensor, ArrayRef<Expr> at, ArrayRef<Expr> guards) {
  return readParts(tensor, [&](const Tensor &part) { return point.read(part, at, guards); });
}

Complex gather(Point &point, const ComplexTensor &tensor, ArrayRef<Expr> at, ArrayRef<int64_t> axes,
               ArrayRef<Scalar> indices) {
  return readParts(tensor,
                   [&](const Tensor &part) { return point.gather(part, at, axes, indices); });
}

ComplexTensor mapComplex(TensorBuilder &e, ArrayRef<Expr> shape,
                         llvm::function_ref<Complex(Point &)> compute) {
  std::optional<Scalar> imag;
  ComplexTensor result = e.map(shape, [&](Point &point) {
    Complex element = compute(point);
    imag = element.imag;
    return element.real;
  });
  auto map = result.real.value.getDefiningOp<graph::MapOp>();
  if (imag) {
    graph::mark(map, graph::partAttribute);
    result.imag = {graph::extractScalar(imag->getValue(), map), imag->getType()};
  }
  graph::eraseDeadOps(*map.getBody());
  return result;
}

ComplexTensor makeComplex(TensorBuilder &e, const ComplexTensor &tensor, bool isWanted) {
  if (tensor.imag || !isWanted)
    return tensor;
  return {tensor.real, e.fill(tensor.getShape(), tensor.getType(), 0)};
}

ComplexTensor dropZeroImag(const ComplexTensor &tensor) {
  return tensor.imag && holdsOnlyZeros(tensor.imag.value) ? tensor.real : tensor;
}

ComplexTensor conj(TensorBuilder &e, const ComplexTensor &tensor) {
  return {tensor.real, tensor.imag ? e.unary(tensor.imag, std::negate()) : Tensor()};
}

ComplexTensor sum(TensorBuilder &e, const ComplexTensor &tensor, ArrayRef<int64_t> axes) {
  if (!tensor.imag || axes.empty())
    return tensor.mapParts(
        [&](const Tensor &part) { return e.reduce(part, axes, Reduction::Sum); });
  // One reduction, so that the terms are computed once.
  ElementType type = tensor.getType();
  auto add = [&](graph::Body &body, ValueRange lhs, ValueRange rhs) {
    Value real = body.op<arith::AddFOp>(lhs[0], rhs[0]);
    return Values{real, body.op<arith::AddFOp>(lhs[1], rhs[1])};
  };
  mlir::Attribute zero = e.getIdentity(Reduction::Sum, type, type);
  Values sums =
      e.getBuilder().reduce({tensor.real.value, tensor.imag.value}, axes, {zero, zero}, add);
  return {{sums[0], type}, {sums[1], type}};
}

Expected<ComplexTensor> concat(TensorBuilder &e, ArrayRef<ComplexTensor> tensors, int64_t axis) {
  bool isComplex = llvm::any_of(tensors, std::mem_fn(&ComplexTensor::isComplex));
  Tensors reals;
  Tensors imags;
  for (const ComplexTensor &tensor : tensors) {
    reals.push_back(tensor.real);
    imags.push_back(makeComplex(e, tensor, isComplex).imag);
  }
  ComplexTensor result;
  TENCAST_TRY(result.real, e.concat(reals, axis));
  if (isComplex) {
    TENCAST_TRY(result.imag, e.concat(imags, axis));
  }
  return result;
}

Expected<ComplexTensor>
multiplyByParts(TensorBuilder &e, const ComplexTensor &lhs, const ComplexTensor &rhs,
                llvm::function_ref<Expected<Tensor>(const Tensor &, const Tensor &)> multiply) {
  if (!rhs.imag)
    return lhs.mapParts([&](const Tensor &part) { return multiply(part, rhs.real); });
  auto timesRight = [&](const Tensor &left) {
    return rhs.mapParts([&](const Tensor &part) { return multiply(left, part); });
  };
  TENCAST_TRY(ComplexTensor first, timesRight(lhs.real));
  if (!lhs.imag)
    return first;
  // Three products would do, but a small part would then have the error of a large one.
  TENCAST_TRY(ComplexTensor second, timesRight(lhs.imag));
  Tensor real = e.binary(first.real, second.imag, std::minus());
  return ComplexTensor(real, e.binary(first.imag, second.real, std::plus()));
}

Expected<ComplexTensor> matmul(TensorBuilder &e, const ComplexTensor &lhs,
                               const ComplexTensor &rhs) {
  return multiplyByParts(e, lhs, rhs,
                         [&](const Tensor &a, const Tensor &b) { return e.matmul(a, b); });
}

Tensor interleave(TensorBuilder &e, const ComplexTensor &tensor) {
  // The pieces of a concatenation can then be written where they belong.
  auto reals = tensor.real.value.getDefiningOp<graph::ConcatOp>();
  auto imags = tensor.imag ? tensor.imag.value.getDefiningOp<graph::ConcatOp>() : nullptr;
  if (reals && imags && reals->getOperandTypes() == imags->getOperandTypes() &&
      reals.getAxis() == imags.getAxis()) {
    Values pieces;
    for (auto [real, imag] : llvm::zip_equal(reals.getInputs(), imags.getInputs()))
      pieces.push_back(interleave(e, {{real, tensor.getType()}, {imag, tensor.getType()}}).value);
    return {e.getBuilder().concat(pieces, int64_t(reals.getAxis())), tensor.getType()};
  }
  Tensor pairs = e.map(join({tensor.getShape(), Expr(2)}), [&](Point &point) {
    Complex element = read(point, tensor, ArrayRef(point.getPosition()).drop_back());
    Scalar isReal = point.within(-point.getPosition().back());
    return select(isReal, element.real, element.imag.value_or(0));
  });
  graph::mark(pairs.value, graph::pairsAttribute);
  return pairs;
}

ComplexTensor deinterleave(TensorBuilder &e, const Tensor &pairs) {
  return mapComplex(e, pairs.getShape().drop_back(), [&](Point &point) {
    Scalar real = point.read(pairs, join({point.getPosition(), Expr(0)}));
    return Complex(real, point.read(pairs, join({point.getPosition(), Expr(1)})));
  });
}

} // namespace tencast::importer
