// Cooley and Tukey's algorithm for lengths with small factors, and Bluestein's for the others.
#include "import/onnx/Fourier.h"

#include <numbers>

namespace tencast::onnx {
namespace {

/// Up to here, a pass over the data costs more than the products that a further split saves.
constexpr int64_t preferredRadix = 32;
/// The largest whose matrix is small enough to be folded into the weights.
constexpr int64_t maxRadix = 127;

/// Factors whose product is `length`; none if it is free, or has a large prime factor.
Exprs findRadices(const Expr &length) {
  Exprs radices;
  int64_t rest = length.asConstant().value_or(0);
  while (rest > maxRadix) {
    // Aim at equal factors, and as few as can be.
    double stages = std::ceil(std::log2(rest) / std::log2(preferredRadix));
    double aim = std::pow(static_cast<double>(rest), 1 / stages);
    auto miss = [&](int64_t radix) { return std::abs(std::log(static_cast<double>(radix) / aim)); };
    int64_t best = 0;
    for (int64_t radix = 2; radix <= maxRadix; ++radix)
      if (rest % radix == 0 && (best == 0 || miss(radix) < miss(best)))
        best = radix;
    if (best == 0)
      return {};
    radices.push_back(best);
    rest /= best;
  }
  if (rest != 0)
    radices.push_back(rest);
  return radices;
}

class Fourier {
public:
  Fourier(TensorBuilder &emitter, ElementType type, bool isInverse)
      : emitter(emitter), type(type), isInverse(isInverse) {}

  /// `radices` is empty if the length has none.
  Tensor transform(const Tensor &signal, ArrayRef<Expr> radices, const Expr &count) {
    return radices.empty() ? convolveWithChirp(signal, count)
                           : transformInStages(signal, radices, count, isInverse);
  }

private:
  /// Gives the real or the imaginary part of a complex number, for 0 or 1.
  using Complex = llvm::function_ref<Scalar(const Expr &part)>;

  static const Expr &getLength(const Tensor &x) { return x.getExtent(x.getRank() - 2); }

  /// Reads a part of an element of a real or complex tensor; zero past the length.
  static Scalar readPart(Point &point, const Tensor &x, const Expr &index, const Expr &part) {
    Exprs at = join({ArrayRef(point.getPosition()).take_front(x.getRank() - 2), {index, part}});
    return point.read(x, at, {getLength(x) - 1 - index, x.getShape().back() - 1 - part});
  }

  static Scalar multiply(Point &point, Complex lhs, Complex rhs, const Expr &part) {
    Scalar straight = lhs(part) * rhs(0);
    Scalar crossed = lhs(1 - part) * rhs(1);
    return straight + select(point.within(part - 1), crossed, -crossed);
  }

  /// A part of `exp(2 pi i * turns / period)`; part -1 is minus the imaginary one. The angle is
  /// reduced in integers, so the roots on the axes are exact.
  Scalar getRoot(Point &point, const Scalar &turns, const Expr &period, const Expr &part) const {
    Scalar quarter = point.index(period);
    Scalar whole = quarter * 4;
    Scalar phase = abs(turns * 4 - point.index(part * period)) % whole;
    Scalar rest = (quarter - min(phase, whole - phase)).to(ElementType::Float64);
    Scalar angle = rest / quarter.to(ElementType::Float64) * (std::numbers::pi / 2);
    return angle.apply<math::SinOp>().to(type);
  }

  /// Takes pairs of `[j, part]` to pairs of `[k, part]`, for `k` below `count`.
  Tensor makeMatrix(const Expr &radix, const Expr &parts, const Expr &count, int64_t sign) {
    return emitter.map({radix * parts, count * 2}, [&](Point &at) {
      Scalar turns = at.index(floorDiv(at[0], parts) * sign) * at.index(floorDiv(at[1], 2));
      return getRoot(at, turns, radix, mod(at[1], 2) - mod(at[0], parts));
    });
  }

  /// The index of an element has a digit for each radix. A stage turns the most significant one
  /// that is left into the next digit of the bin, from the least. Before each product the tensor is
  /// `[..., bin's digits, later digits of the index, this digit and the part]`. The signal is
  /// padded to the product of the radices.
  Tensor transformInStages(const Tensor &signal, ArrayRef<Expr> radices, const Expr &count,
                           bool backwards) {
    int64_t sign = backwards ? 1 : -1;
    ArrayRef<Expr> batch = signal.getShape().drop_back(2);
    Expr parts = signal.getShape().back();
    auto getDigits = [&](Point &at) {
      return ArrayRef(at.getPosition()).drop_front(batch.size()).drop_back();
    };
    // A product needs an axis of rows.
    Exprs rows = radices.size() == 1 ? Exprs{1} : Exprs(radices.drop_front());
    Tensor x = emitter.map(join({batch, rows, radices.front() * parts}), [&](Point &at) {
      Expr column = at.getPosition().back();
      Expr index =
          floorDiv(column, parts) * product(rows) + getOffset(getDigits(at), getDenseStrides(rows));
      return readPart(at, signal, index, mod(column, parts));
    });

    for (size_t stage = 0;; ++stage) {
      const Expr &radix = radices[stage];
      ArrayRef<Expr> later = radices.drop_front(stage + 1);
      Expr kept = later.empty() && count.isConstant() && product(radices).isConstant()
                      ? ceilDiv(count, product(radices.drop_back()))
                      : radix;
      Tensor matrix = makeMatrix(radix, stage == 0 ? parts : 2, kept, sign);
      x = {emitter.getBuilder().dot(x.value, matrix.value), type};
      if (later.empty())
        break;
      x = twiddle(x, radices.take_front(stage + 1), later, sign);
    }

    return emitter.map(join({batch, {count, 2}}), [&](Point &at) {
      ArrayRef<Expr> position = at.getPosition();
      Exprs digits;
      Expr bin = position[batch.size()];
      for (const Expr &radix : rows.size() < radices.size() ? radices.drop_back() : rows) {
        digits.push_back(mod(bin, radix));
        bin = floorDiv(bin, radix);
      }
      return at.read(x, join({position.drop_back(2), digits, bin * 2 + position.back()}));
    });
  }

  /// Turns what one stage's product gave, and lays it out for the next.
  Tensor twiddle(const Tensor &x, ArrayRef<Expr> done, ArrayRef<Expr> later, int64_t sign) {
    Tensor roots = emitter.map(join({done.back(), later, Expr(2)}), [&](Point &at) {
      ArrayRef<Expr> position = at.getPosition();
      Expr index = getOffset(position.slice(1, later.size()), getDenseStrides(later));
      return getRoot(at, at.index(position.front() * sign) * at.index(index),
                     done.back() * product(later), position.back());
    });
    ArrayRef<Expr> batch = x.getShape().drop_back(done.size() + later.size());
    return emitter.map(join({batch, done, later.drop_front(), later.front() * 2}), [&](Point &at) {
      ArrayRef<Expr> position = at.getPosition();
      ArrayRef<Expr> outer = position.drop_back(later.size() + 1);
      Expr bin = position[outer.size()];
      Exprs index =
          join({floorDiv(position.back(), 2), position.take_back(later.size()).drop_back()});
      return multiply(
          at, [&](const Expr &part) { return at.read(x, join({outer, index, bin * 2 + part})); },
          [&](const Expr &part) { return at.read(roots, join({bin, index, part})); },
          mod(position.back(), 2));
    });
  }

  /// Radices whose product is at least `length`. A free one gets three of a size that follows it.
  Exprs chooseRadices(const Expr &length) {
    if (length.isConstant()) {
      auto least = static_cast<double>(length.getConstantTerm());
      double stages = std::ceil(std::log2(least) / std::log2(preferredRadix));
      return Exprs(std::lround(stages), std::lround(std::pow(least, 1 / stages)) + 1);
    }
    Tensor root = emitter.map({}, [&](Point &point) {
      return power(point.index(length, ElementType::Float64), 1.0 / 3).to(ElementType::Int64);
    });
    int64_t most = std::lround(std::cbrt(static_cast<double>(length.getRange().max)));
    // One more than the root, and one for its rounding.
    return Exprs(3, emitter.defineSize(root, "radix", most + 1) + 2);
  }

  /// Multiplies `count` elements by those of a list, and divides them by `divisor`.
  Tensor multiplyEach(const Tensor &x, const Tensor &list, const Expr &count,
                      const Expr &divisor = 1) {
    return emitter.map(join({x.getShape().drop_back(2), {count, 2}}), [&](Point &at) {
      Expr index = at[x.getRank() - 2];
      Scalar product = multiply(
          at, [&](const Expr &part) { return readPart(at, x, index, part); },
          [&](const Expr &part) { return at.read(list, {index, part}); }, at.getPosition().back());
      return product / at.index(divisor, type);
    });
  }

  /// Since `2jk = j^2 + k^2 - (k - j)^2`, the transform is a convolution, and that may be padded.
  Tensor convolveWithChirp(const Tensor &signal, const Expr &count) {
    Expr length = getLength(signal);
    Exprs radices = chooseRadices(length * 2 - 1);
    Expr padded = product(radices);
    auto getChirp = [&](Point &point, const Scalar &index, bool isConjugate) {
      Scalar turns = index * index % point.index(length * 2);
      return getRoot(point, isInverse != isConjugate ? turns : -turns, length * 2, point[1]);
    };
    Tensor chirp =
        emitter.map({length, 2}, [&](Point &at) { return getChirp(at, at.index(at[0]), false); });
    Tensor filter = emitter.map({padded, 2}, [&](Point &at) {
      Scalar distance = at.index(minimum(at[0], padded - at[0]));
      return select(distance < at.index(length), getChirp(at, distance, true), 0);
    });
    Tensor response = transformInStages(filter, radices, padded, false);
    Tensor x = transformInStages(multiplyEach(signal, chirp, length), radices, padded, false);
    x = transformInStages(multiplyEach(x, response, padded), radices, count, true);
    return multiplyEach(x, chirp, count, padded);
  }

  TensorBuilder &emitter;
  ElementType type;
  bool isInverse;
};

} // namespace

Tensor transformFourier(TensorBuilder &emitter, const Tensor &signal, const Expr &count,
                        bool isInverse) {
  Exprs radices = findRadices(signal.getExtent(signal.getRank() - 2));
  // Bluestein's three transforms would spread float32's rounding over bins that should be zero.
  ElementType type = radices.empty() ? ElementType::Float64 : signal.type;
  Tensor bins =
      Fourier(emitter, type, isInverse).transform(emitter.cast(signal, type), radices, count);
  return emitter.cast(bins, signal.type);
}

} // namespace tencast::onnx
