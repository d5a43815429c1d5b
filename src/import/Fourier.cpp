// Cooley and Tukey's algorithm, for a fixed length with small factors.
#include "import/Fourier.h"

#include "import/FourierOfAnyLength.h"
#include "import/UnitRoots.h"

namespace tencast::importer {
namespace {

/// The largest whose matrix is small enough to be folded into the weights.
constexpr int64_t maxRadix = 127;

/// Factors whose product is `length`; none if it is free, or has a large prime factor.
Exprs findRadices(const Expr &length) {
  Exprs radices;
  int64_t rest = length.asConstant().value_or(0);
  while (rest > maxRadix) {
    // Aim at equal factors, and as few as can be.
    double aim = std::pow(static_cast<double>(rest), 1.0 / double(countFourierStages(rest)));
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

  /// The index of an element has a digit for each radix. A stage turns the most significant one
  /// that is left into the next digit of the bin, from the least. Before each product the tensor is
  /// `[..., bin's digits, later digits of the index, this digit and the part]`.
  Tensor transform(const Tensor &signal, ArrayRef<Expr> radices, const Expr &count) {
    int64_t sign = isInverse ? 1 : -1;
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
      return at.read(signal, join({ArrayRef(at.getPosition()).take_front(batch.size()),
                                   {index, mod(column, parts)}}));
    });

    for (size_t stage = 0;; ++stage) {
      const Expr &radix = radices[stage];
      ArrayRef<Expr> later = radices.drop_front(stage + 1);
      Expr kept = later.empty() ? ceilDiv(count, product(radices.drop_back())) : radix;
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

private:
  /// Gives the real or the imaginary part of a complex number, for 0 or 1.
  using Complex = llvm::function_ref<Scalar(const Expr &part)>;

  static Scalar multiply(Point &point, Complex lhs, Complex rhs, const Expr &part) {
    Scalar straight = lhs(part) * rhs(0);
    Scalar crossed = lhs(1 - part) * rhs(1);
    return straight + select(point.within(part - 1), crossed, -crossed);
  }

  /// Takes pairs of `[j, part]` to pairs of `[k, part]`, for `k` below `count`.
  Tensor makeMatrix(const Expr &radix, const Expr &parts, const Expr &count, int64_t sign) {
    return emitter.map({radix * parts, count * 2}, [&](Point &at) {
      Scalar turns = at.index(floorDiv(at[0], parts) * sign) * at.index(floorDiv(at[1], 2));
      return getUnitRoot(at, turns, radix, mod(at[1], 2) - mod(at[0], parts)).to(type);
    });
  }

  /// Turns what one stage's product gave, and lays it out for the next.
  Tensor twiddle(const Tensor &x, ArrayRef<Expr> done, ArrayRef<Expr> later, int64_t sign) {
    Tensor roots = emitter.map(join({done.back(), later, Expr(2)}), [&](Point &at) {
      ArrayRef<Expr> position = at.getPosition();
      Expr index = getOffset(position.slice(1, later.size()), getDenseStrides(later));
      return getUnitRoot(at, at.index(position.front() * sign) * at.index(index),
                         done.back() * product(later), position.back())
          .to(type);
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

  TensorBuilder &emitter;
  ElementType type;
  bool isInverse;
};

} // namespace

Expected<Tensor> transformFourier(TensorBuilder &emitter, const Tensor &signal, const Expr &count,
                                  bool isInverse) {
  Exprs radices = findRadices(signal.getExtent(signal.getRank() - 2));
  return radices.empty()
             ? transformAnyLength(emitter, signal, count, isInverse)
             : Fourier(emitter, signal.type, isInverse).transform(signal, radices, count);
}

} // namespace tencast::importer
