// A free length is split into three small factors while the model runs. One that has none goes by
// Bluestein's algorithm: since `2jk = j^2 + k^2 - (k - j)^2`, the transform is a convolution with a
// chirp, and that may be padded to a length that has them.
//
//     rows = signals * chirp, and one more row for the filter     the chirp is 1 if there is none
//     rows = transform(rows)
//     if there is a chirp:
//       rows = transform(conjugate(rows * filter))                the conjugate of going backwards
//       rows = conjugate(rows) * chirp / padded length
//
// A loop runs the transform once or twice, so that its code exists once.
// The rows are `[part, element, row]`. Whatever the radices, a stage is then one product with many
// columns. Maps are pinned, since inlined into another shape they would divide to find their place.
#include "import/FourierOfFreeLength.h"

#include "import/Pinning.h"

#include <cmath>
#include <numbers>

namespace tencast::importer {
namespace {

/// A part of `exp(2 pi i * turns / period)` in float64: 0 is the real one, 1 the imaginary one, and
/// -1 minus that. The angle is reduced in integers, so the roots on the axes are exact.
Scalar getUnitRoot(Point &point, const Scalar &turns, const Expr &period, const Expr &part) {
  Scalar quarter = point.index(period);
  Scalar whole = quarter * 4;
  Scalar phase = abs(turns * 4 - point.index(part * period)) % whole;
  Scalar rest = (quarter - min(phase, whole - phase)).to(ElementType::Float64);
  Scalar angle = rest / quarter.to(ElementType::Float64) * (std::numbers::pi / 2);
  return angle.apply<math::SinOp>();
}

class FreeLengthTransform {
public:
  FreeLengthTransform(TensorBuilder &emitter, const Expr &length)
      : emitter(emitter), length(length) {
    chooseRadices();
    padded = product(radices);
  }

  /// `signals` is `[signal, length, 1 or 2]`.
  Expected<Tensor> transform(const Tensor &signals, const Expr &count) {
    const Expr &batch = signals.getExtent(0);
    Tensor chirp = emitter.map({2, length * hasChirp}, [&](Point &at) {
      Scalar index = at.index(at[1]);
      Scalar turns = index * index % at.index(length * 2);
      return getUnitRoot(at, -turns, length * 2, at[0]);
    });
    Tensors matrices;
    Tensors twiddles;
    for (size_t stage = 0; stage < radices.size(); ++stage) {
      matrices.push_back(makeMatrix(radices[stage]));
      twiddles.push_back(
          makeTwiddles(radices[stage], product(ArrayRef(radices).drop_front(stage + 1))));
    }
    auto runPass = [&](const Expr &pass, ArrayRef<Tensor> carried) -> Expected<Iteration> {
      Tensor bins = runStages(carried[0], matrices, twiddles);
      Tensor factors = pin(emitter.map({2, padded * hasChirp}, [&](Point &at) {
        Scalar last = conjugate(at, at[0], readChirp(at, chirp, at[0], at[1]));
        last = last * (1 / at.index(padded, real));
        return select(at.within(-pass), at.read(bins, {at[0], at[1], batch}), last);
      }));
      return Iteration{{emitter.map(bins.getShape(), [&](Point &at) {
        Scalar product = multiply(
            at, at[0], [&](const Expr &part) { return at.read(bins, {part, at[1], at[2]}); },
            [&](const Expr &part) { return at.read(factors, {part, at[1]}, hasChirp - 1); });
        return select(at.within(hasChirp - 1), conjugate(at, at[0], product), at.read(bins));
      })}};
    };
    TENCAST_TRY(Tensors results, emitter.loop(hasChirp + 1, {}, layOut(signals, chirp), runPass));
    return emitter.map({batch, count, 2}, [&](Point &at) {
      return at.read(results[0], {at[2], at[1], at[0]}).to(signals.type);
    });
  }

private:
  /// Bluestein's three transforms would spread float32's rounding over bins that should be zero.
  static constexpr ElementType real = ElementType::Float64;
  /// A free length's work then grows as its 4/3rd power, which is as fast as more stages would be
  /// up to some millions.
  static constexpr int64_t freeStages = 3;

  /// Gives the real or the imaginary part of a complex number, for 0 or 1.
  using Parts = llvm::function_ref<Scalar(const Expr &part)>;

  static Scalar conjugate(Point &at, const Expr &part, const Scalar &x) {
    return select(at.within(part - 1), -x, x);
  }

  static Scalar multiply(Point &at, const Expr &part, Parts lhs, Parts rhs) {
    Scalar left = lhs(part);
    Scalar straight = left * rhs(0);
    Scalar other = lhs(1 - part);
    return straight - other * conjugate(at, part, rhs(1));
  }

  /// Zero past its end.
  static Scalar readChirp(Point &at, const Tensor &chirp, const Expr &part, const Expr &index) {
    return at.read(chirp, {part, index}, chirp.getExtent(1) - 1 - index);
  }

  /// No radix is above twice the cube root of the length, plus one. Any power of two has three such
  /// factors.
  void chooseRadices() {
    auto getRoot = [&](Point &at, const Expr &x, double scale) {
      return (power(at.index(x, real), 1.0 / freeStages) * scale + 1).to(ElementType::Int64);
    };
    int64_t most = std::lround(2 * std::cbrt(double(length.getRange().max))) + 2;
    Expr largest = emitter.defineSize(
        emitter.map({}, [&](Point &at) { return getRoot(at, length, 2); }), "largest radix", most);

    Tensors factors;
    Tensor rest = emitter.map(Expr(1), [&](Point &at) { return at.index(length); });
    for (int64_t stage = 0; stage < freeStages; ++stage) {
      Tensor divisors = emitter.map(largest, [&](Point &at) {
        Scalar candidate = at.index(at[0] + 1);
        return select(at.read(rest) % candidate == 0, candidate, 1);
      });
      factors.push_back(emitter.reduce(divisors, 0, Reduction::Max));
      rest = emitter.binary(rest, factors.back(), std::divides());
    }
    hasChirp = emitter.defineSize(emitter.unary(rest, [](Scalar x) { return x != 1; }), "chirp", 1);
    for (const Tensor &factor : factors) {
      Tensor radix = emitter.map({}, [&](Point &at) {
        Scalar even = getRoot(at, length * 2, 1);
        return select(at.within(hasChirp - 1), even, at.readOnly(factor)) - 1;
      });
      radices.push_back(emitter.defineSize(radix, "radix", most) + 1);
    }
  }

  /// The first pass's rows.
  Tensor layOut(const Tensor &signals, const Tensor &chirp) {
    const Expr &batch = signals.getExtent(0);
    Tensor filter = pin(emitter.map({2, padded * hasChirp}, [&](Point &at) {
      return conjugate(at, at[0], readChirp(at, chirp, at[0], minimum(at[1], padded - at[1])));
    }));
    Tensor columns = pin(emitter.transpose(signals, {1, 2, 0}));
    return pin(emitter.map({2, padded, batch + hasChirp}, [&](Point &at) {
      auto readSignal = [&](const Expr &part) {
        Exprs position{at[1], part, at[2]};
        return at.read(columns, position, graph::getBoundsGuards(position, columns.getShape()))
            .to(real);
      };
      Scalar chirped = multiply(at, at[0], readSignal, [&](const Expr &part) {
        return readChirp(at, chirp, part, at[1]);
      });
      Scalar last = at.read(filter, {at[0], at[1]}, hasChirp - 1);
      Scalar convolved = select(at.within(at[2] - batch), last, chirped);
      return select(at.within(hasChirp - 1), convolved, readSignal(at[0]));
    }));
  }

  /// `[part and bin, part and element]`.
  Tensor makeMatrix(const Expr &radix) {
    Tensor roots = emitter.map({2, radix, 2, radix}, [&](Point &at) {
      Scalar bin = at.index(-at[1]);
      return getUnitRoot(at, bin * at.index(at[3]), radix, at[0] - at[2]);
    });
    return emitter.reshape(pin(roots), {radix * 2, radix * 2});
  }

  /// `[part, later element, bin]`.
  Tensor makeTwiddles(const Expr &radix, const Expr &later) {
    return emitter.map({2, later, radix}, [&](Point &at) {
      Scalar element = at.index(-at[1]);
      return getUnitRoot(at, element * at.index(at[2]), radix * later, at[0]);
    });
  }

  /// Stockham's order: a stage turns the most significant digit of an element's index into the next
  /// digit of its bin, from the least, and moves that digit behind those that are left.
  Tensor runStages(const Tensor &rows, ArrayRef<Tensor> matrices, ArrayRef<Tensor> twiddles) {
    Tensor x = rows;
    Expr done = rows.getExtent(2);
    for (auto [radix, matrix, roots] : llvm::zip_equal(radices, matrices, twiddles)) {
      const Expr &later = roots.getExtent(1);
      x = emitter.reshape(x, {radix * 2, later * done});
      x = {emitter.getBuilder().dot(matrix.value, x.value), real};
      if (later == 1)
        break;
      Tensor sums = emitter.reshape(x, {2, radix, later, done});
      x = pin(emitter.map({2, later, radix, done}, [&](Point &at) {
        return multiply(
            at, at[0], [&](const Expr &part) { return at.read(sums, {part, at[2], at[1], at[3]}); },
            [&](const Expr &part) { return at.read(roots, {part, at[1], at[2]}); });
      }));
      done *= radix;
    }
    return emitter.reshape(x, rows.getShape());
  }

  TensorBuilder &emitter;
  Expr length;
  Expr hasChirp; ///< 0 or 1.
  Exprs radices;
  Expr padded; ///< The product of the radices.
};

} // namespace

Expected<ComplexTensor> transformFreeLength(TensorBuilder &e, const ComplexTensor &signal,
                                            int64_t axis, const Expr &count) {
  Ints order = getAxisRange(0, signal.getRank());
  std::swap(order[axis], order.back());
  Exprs shape = graph::permute(signal.getShape(), order);
  Exprs rows{product(ArrayRef(shape).drop_back()), shape.back()};
  ComplexTensor lines = signal.mapParts(
      [&](const Tensor &part) { return e.reshape(e.transpose(part, order), rows); });
  Tensor signals = lines.imag ? interleave(e, lines) : e.alignTo(lines.real, 0, 3);
  TENCAST_TRY(Tensor bins, FreeLengthTransform(e, shape.back()).transform(signals, count));
  shape.back() = count;
  return deinterleave(e, bins).mapParts(
      [&](const Tensor &part) { return e.transpose(e.reshape(part, shape), order); });
}

} // namespace tencast::importer
