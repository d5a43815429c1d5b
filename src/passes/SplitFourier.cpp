// The algorithms that make one Fourier transform of others. Their tables are computed here, from
// exact angles, and all transforms of a function share them.
#include "passes/SplitFourier.h"

#include "expr/SizeEstimator.h"
#include "graph/Action.h"
#include "graph/Control.h"
#include "graph/Maps.h"
#include "graph/Parts.h"
#include "import/Complex.h"
#include "import/Pinning.h"
#include "interpreter/LikelySizes.h"

#include <map>

namespace tencast::passes {
namespace {

using graph::FourierShape;
using importer::Complex;
using importer::ComplexTensor;
using importer::Point;
using importer::Scalar;

/// A prime's butterfly takes as many instructions for each point. Bluestein's algorithm takes about
/// this many, in full vectors, but its further kernels do not pay for a prime below the second.
constexpr double chirpWork = 300;
constexpr int64_t minChirpPrime = 32;
/// A larger table of twiddles would crowd the data out of L2, so it is the product of two.
constexpr int64_t maxTwiddles = 16 << 10;
/// One vector of a shorter line takes no longer than the call of a second kernel.
constexpr int64_t minSplitLength = 32;
/// Two steps that fill their vectors take this many times as long as one, and a real transform's
/// further passes as much again.
constexpr double splitPenalty = 1.5;

/// The least length from `least` on whose steps are cheap and fill their vectors.
int64_t findConvolutionLength(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t odd : {1, 3, 5, 7, 9})
    best = std::min(best, odd * int64_t(llvm::PowerOf2Ceil(llvm::divideCeil(least, odd))));
  return best;
}

ComplexTensor swapParts(const ComplexTensor &x) { return {x.imag, x.real}; }

/// The roots of unity in tables, by their names.
using RootTables = std::map<std::string, ComplexTensor>;

class FourierSplitter {
public:
  FourierSplitter(graph::FourierOp op, const FourierRules &rules, const SizeEstimator &likely,
                  RootTables &tables)
      : op(op), builder(op), rules(rules), likely(likely), tables(tables) {}

  void run() {
    FourierShape shape(op);
    ComplexTensor x = wrap(op.getInputs());
    if ((shape.kind == FourierShape::Complex || rules.takesReal) &&
        !needsChirp(x, shape.axis, shape.getComplexLength()) &&
        !chooseLastStep(x, shape.axis, shape.getComplexLength(), shape.kind))
      return;
    ComplexTensor y = shape.kind == FourierShape::Complex ? transform(x, shape.axis)
                      : shape.kind == FourierShape::FromReal
                          ? transformReal(x, shape.axis)
                          : invertReal(x, shape.axis, shape.length);
    graph::replace(op, unwrap(y));
  }

private:
  static ComplexTensor wrap(ValueRange parts) {
    ElementType type = graph::getStorageType(graph::getElementType(parts[0]));
    return {{parts[0], type}, {parts.size() > 1 ? parts[1] : Value(), type}};
  }

  static Values unwrap(const ComplexTensor &x) {
    return llvm::map_to_vector<4>(x.getParts(), std::mem_fn(&importer::Tensor::value));
  }

  static int64_t getLength(const ComplexTensor &x, int64_t axis) {
    return x.getExtent(axis).getConstantTerm();
  }

  /// `exprs`, with others in the place of `count` of them.
  static Exprs splice(ArrayRef<Expr> exprs, int64_t axis, ArrayRef<Expr> others,
                      int64_t count = 1) {
    return importer::join({exprs.take_front(axis), others, exprs.drop_front(axis + count)});
  }

  ComplexTensor map(ArrayRef<Expr> shape, llvm::function_ref<Complex(Point &)> compute) {
    Value imag;
    Values parts{builder.map(shape, [&](graph::Body &body) {
      Point point(body);
      Complex element = compute(point);
      imag = element.imag ? element.imag->getValue() : Value();
      return element.real.getValue();
    })};
    auto real = parts[0].getDefiningOp<graph::MapOp>();
    if (imag) {
      graph::mark(real, graph::partAttribute);
      parts.push_back(graph::extractScalar(imag, real));
    }
    graph::eraseDeadOps(*real.getBody());
    return wrap(parts);
  }

  ComplexTensor reshape(const ComplexTensor &x, ArrayRef<Expr> shape) {
    return wrap({builder.reshape(x.real.value, shape), builder.reshape(x.imag.value, shape)});
  }

  /// `[rows, columns]` of the roots `getTurns(row, column) / period`.
  ComplexTensor getRoots(StringRef what, ElementType type, int64_t period, int64_t rows,
                         int64_t columns, llvm::function_ref<int64_t(int64_t, int64_t)> getTurns) {
    std::string name = llvm::formatv("fourier {0} {1}x{2}/{3} {4}", what, rows, columns, period,
                                     getInfo(type).name);
    ComplexTensor &table = tables[name];
    if (table)
      return table;
    graph::Builder first(&op->getParentOfType<mlir::func::FuncOp>().front().front());
    first.setLoc(op.getLoc());
    auto tabulate = [&]<typename Number>(Number) {
      auto numbers = std::make_shared<std::vector<Number>>(2 * rows * columns);
      for (int64_t index : llvm::seq(rows * columns)) {
        std::complex<double> root =
            graph::getUnitRoot(getTurns(index / columns, index % columns), period);
        (*numbers)[index] = Number(root.real());
        (*numbers)[(rows * columns) + index] = Number(root.imag());
      }
      auto tensor =
          graph::TensorType::get({rows, columns}, graph::getScalarType(op.getContext(), type));
      return llvm::map_to_vector<4>(llvm::seq(2), [&](int64_t part) {
        const auto *data = reinterpret_cast<const char *>(&(*numbers)[part * rows * columns]);
        return first.constant(tensor, {{numbers, data}, rows * columns * getInfo(type).bytes},
                              name);
      });
    };
    return table = wrap(type == ElementType::Float32 ? tabulate(0.0F) : tabulate(0.0));
  }

  /// The share of the lanes that lines along an axis of this extent use.
  double getFill(const ComplexTensor &x, const Expr &extent) const {
    int64_t lanes = std::max<int64_t>(rules.vectorBytes / getInfo(x.getType()).bytes, 1);
    int64_t count = estimateLines(extent, likely);
    return double(count) / double(llvm::alignTo(count, lanes));
  }

  /// That of the best axis but the transform's.
  double getBestFill(const ComplexTensor &x, int64_t axis) const {
    double fill = getFill(x, 1);
    for (const Expr &extent : splice(x.getShape(), axis, {}))
      fill = std::max(fill, getFill(x, extent));
    return fill;
  }

  bool needsChirp(const ComplexTensor &x, int64_t axis, int64_t length) const {
    int64_t prime = length == 1 ? 1 : graph::getPrimeFactors(length).back();
    double fill = std::max(getBestFill(x, axis), getFill(x, length / prime));
    return prime > rules.maxPrime || (prime >= minChirpPrime && double(prime) > chirpWork * fill);
  }

  /// The length of the last of several steps, or 0 if one kernel should do it all.
  int64_t chooseLastStep(const ComplexTensor &x, int64_t axis, int64_t length,
                         FourierShape::Kind kind = FourierShape::Complex) const {
    // Lanes lie along the last axis that is not the transform's, or along an earlier one.
    double innerFill = getFill(x, axis + 1 < x.getRank() ? x.getShape().back() : 1);
    auto getWaste = [&](int64_t extent) { return 1 / std::max(getFill(x, extent), innerFill); };

    int64_t best = 0;
    double leastCost = HUGE_VAL;
    for (int64_t last = 2; last <= std::max(rules.maxLength, rules.maxPrime); ++last) {
      if (length % last || last == length ||
          (last > rules.maxLength && graph::getPrimeFactors(last).size() > 1))
        continue;
      int64_t rest = length / last;
      double earlier = std::ceil(std::log2(rest) / std::log2(rules.maxLength));
      // Among equals, steps of one length win.
      double imbalance = std::abs(std::log2(last) - (std::log2(length) / (earlier + 1))) / 16;
      if (double cost = (earlier * getWaste(last)) + getWaste(rest) + imbalance; cost < leastCost)
        std::tie(best, leastCost) = std::pair(last, cost);
    }
    if (length > rules.maxLength)
      return best;
    int64_t passes = kind == FourierShape::Complex ? 1 : 2;
    bool fillsVectors = length >= minSplitLength * passes &&
                        leastCost / 2 * std::pow(splitPenalty, passes) < 1 / getBestFill(x, axis);
    return fillsVectors && rewrite(op, "fill-fourier-lanes") ? best : 0;
  }

  ComplexTensor transform(const ComplexTensor &x, int64_t axis) {
    int64_t length = getLength(x, axis);
    if (length == 1)
      return x;
    if (needsChirp(x, axis, length))
      return convolveWithChirp(x, axis);
    if (int64_t last = chooseLastStep(x, axis, length))
      return transformInSteps(x, axis, last);
    return wrap(graph::createFourier(builder, unwrap(x), axis, length, 2).getResults());
  }

  /// Cooley and Tukey's algorithm, on the line as a matrix of so many columns.
  ComplexTensor transformInSteps(const ComplexTensor &x, int64_t axis, int64_t columns) {
    int64_t length = getLength(x, axis);
    int64_t rows = length / columns;
    ComplexTensor first = transform(reshape(x, splice(x.getShape(), axis, {rows, columns})), axis);

    int64_t fineRows = length <= maxTwiddles ? rows : int64_t(llvm::NextPowerOf2(std::sqrt(rows)));
    ComplexTensor fine =
        getRoots("twiddles", x.getType(), length, fineRows, columns, std::multiplies());
    ComplexTensor coarse;
    if (fineRows < rows)
      coarse = getRoots(llvm::formatv("twiddles by {0}", fineRows).str(), x.getType(), length,
                        llvm::divideCeilSigned(rows, fineRows), columns,
                        [&](int64_t row, int64_t column) { return row * fineRows * column; });
    ComplexTensor turned = map(splice(x.getShape(), axis, {columns, rows}), [&](Point &at) {
      const Expr &column = at[axis];
      const Expr &row = at[axis + 1];
      Complex twiddle = read(at, fine, {mod(row, fineRows), column});
      if (coarse)
        twiddle = twiddle * read(at, coarse, {floorDiv(row, fineRows), column});
      return read(at, first, splice(at.getPosition(), axis, {row, column}, 2)) * twiddle;
    });
    ComplexTensor second =
        wrap(graph::createFourier(builder, unwrap(turned), axis, columns, 2).getResults());
    return reshape(second, x.getShape());
  }

  /// Since `2jk = j^2 + k^2 - (k - j)^2`, the transform is a convolution, which may be padded.
  ComplexTensor convolveWithChirp(const ComplexTensor &x, int64_t axis) {
    int64_t length = getLength(x, axis);
    int64_t padded = findConvolutionLength((2 * length) - 1);
    auto getChirp = [&](ElementType type) {
      return getRoots("chirp", type, 2 * length, 1, length,
                      [](int64_t, int64_t j) { return j * j; });
    };
    auto store = [](const ComplexTensor &table) { return table.mapParts(importer::pin); };

    // The weights' program transforms the filter, in float64.
    ComplexTensor exact = getChirp(ElementType::Float64);
    ComplexTensor filter = store(map(Expr(padded), [&](Point &at) {
      Expr distance = minimum(at[0], padded - at[0]);
      return conj(read(at, exact, {0, distance}, length - 1 - distance));
    }));
    filter = transform(filter, 0);
    filter = store(map(Expr(padded), [&](Point &at) {
      return (read(at, filter) / double(padded)).to(x.getType());
    }));
    ComplexTensor chirp = store(
        map(Expr(length), [&](Point &at) { return read(at, exact, {0, at[0]}).to(x.getType()); }));

    Exprs shape = splice(x.getShape(), axis, Expr(padded));
    ComplexTensor bins = map(shape, [&](Point &at) {
      Complex element = read(at, x, at.getPosition(), length - 1 - at[axis]);
      return element * read(at, chirp, at[axis], length - 1 - at[axis]);
    });
    bins = transform(bins, axis);
    ComplexTensor products = map(shape, [&](Point &at) {
      Complex bin = read(at, bins);
      return bin * read(at, filter, at[axis]);
    });
    ComplexTensor sums = swapParts(transform(swapParts(products), axis));
    return map(x.getShape(), [&](Point &at) {
      Complex sum = read(at, sums, at.getPosition());
      return sum * read(at, chirp, at[axis]);
    });
  }

  /// `-i * exp(-2 pi i * k / length)` for each bin `k`. With that, a real line's bins follow from
  /// those of the complex one that pairs its elements, and the other way round.
  ComplexTensor getPairingRoots(ElementType type, int64_t length) {
    return getRoots("pairing", type, 4 * length, 1, (length / 2) + 1,
                    [&](int64_t, int64_t k) { return (4 * k) + length; });
  }

  ComplexTensor transformReal(const ComplexTensor &x, int64_t axis) {
    int64_t length = getLength(x, axis);
    int64_t half = length / 2;
    Exprs shape = splice(x.getShape(), axis, Expr(half + 1));
    auto readAt = [&](Point &at, const ComplexTensor &tensor, const Expr &index,
                      ArrayRef<Expr> guards = {}) {
      return read(at, tensor, splice(at.getPosition(), axis, index), guards);
    };
    if (length % 2) {
      ComplexTensor bins = transform(
          map(x.getShape(), [&](Point &at) { return Complex(at.read(x.real), 0); }), axis);
      return map(shape, [&](Point &at) {
        Complex bin = readAt(at, bins, at[axis]);
        return Complex(bin.real, select(at.within(at[axis] - 1), bin.getImag(), 0));
      });
    }
    ComplexTensor pairs = map(splice(shape, axis, Expr(half)), [&](Point &at) {
      Complex even = readAt(at, x, at[axis] * 2);
      return Complex(even.real, readAt(at, x, at[axis] * 2 + 1).real);
    });
    ComplexTensor bins = transform(pairs, axis);
    ComplexTensor roots = getPairingRoots(x.getType(), length);
    return map(shape, [&](Point &at) {
      Exprs inside{at[axis] - 1, half - 1 - at[axis]};
      Complex own = readAt(at, bins, at[axis], inside);
      Complex mirrored = conj(readAt(at, bins, half - at[axis], inside));
      Complex root = read(at, roots, {0, at[axis]});
      Complex odd = (own - mirrored) * root;
      Complex bin = (own + mirrored + odd) * 0.5;
      Complex sums = readAt(at, bins, 0);
      Scalar opposite = -sums.getImag();
      Scalar end = sums.real + select(at.within(-at[axis]), sums.getImag(), opposite);
      return select(at.within(inside), bin, end);
    });
  }

  ComplexTensor invertReal(const ComplexTensor &bins, int64_t axis, int64_t length) {
    int64_t half = length / 2;
    // For the position 0, this reads the bins that must be real.
    auto readBin = [&](Point &at, const Expr &index) {
      Complex bin = read(at, bins, splice(at.getPosition(), axis, index));
      return Complex(bin.real, select(at.within(at[axis] - 1), bin.getImag(), 0));
    };
    if (length % 2) {
      ComplexTensor whole = map(splice(bins.getShape(), axis, Expr(length)), [&](Point &at) {
        Complex bin = readBin(at, minimum(at[axis], length - at[axis]));
        Complex conjugate = conj(bin);
        return select(at.within(half - at[axis]), conjugate, bin);
      });
      return transform(whole, axis).real;
    }
    ComplexTensor roots = getPairingRoots(bins.getType(), length);
    ComplexTensor paired = map(splice(bins.getShape(), axis, Expr(half)), [&](Point &at) {
      Complex own = readBin(at, at[axis]);
      Complex mirrored = conj(readBin(at, half - at[axis]));
      Complex root = conj(read(at, roots, {0, at[axis]}));
      Complex odd = (own - mirrored) * root;
      return own + mirrored + odd;
    });
    ComplexTensor pairs = swapParts(transform(swapParts(paired), axis));
    return map(splice(bins.getShape(), axis, Expr(length)), [&](Point &at) {
      Complex pair = read(at, pairs, splice(at.getPosition(), axis, floorDiv(at[axis], 2)));
      return select(at.within(-mod(at[axis], 2)), pair.real, pair.getImag());
    });
  }

  graph::FourierOp op;
  graph::Builder builder;
  const FourierRules &rules;
  const SizeEstimator &likely;
  RootTables &tables;
};

} // namespace

int64_t estimateLines(const Expr &extent, const SizeEstimator &likely) {
  // The likely length of a signal is too short to say how many frames it has.
  constexpr int64_t likelyFrames = 128;
  const Atom *dim = extent.asAtom();
  return dim && dim->isVariable()
             ? likely(extent)
             : std::max(likely(extent), std::min(extent.getRange().max, likelyFrames));
}

void splitFourier(mlir::func::FuncOp function, const FourierRules &rules) {
  auto ops = graph::getAllOps<graph::FourierOp>(function.front());
  if (ops.empty())
    return;
  SizeEstimator likely = interpreter::estimateSizes(function);
  RootTables tables;
  for (graph::FourierOp op : ops)
    FourierSplitter(op, rules, likely, tables).run();
}

} // namespace tencast::passes
