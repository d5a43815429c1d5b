// The meaning of `graph.fourier`. It computes in float64, and rounds once. The plain sums would
// take hours for a long line, so it uses the two textbook algorithms.
#include "graph/Fourier.h"

#include "interpreter/DecodedBody.h"
#include "interpreter/Ops.h"
#include "support/Interruption.h"

#include <bit>

namespace tencast::interpreter {
namespace {

using Line = std::vector<std::complex<double>>;

class LineTransform {
public:
  explicit LineTransform(int64_t length) : length(length) {
    bool isShort = length <= maxPlainLength;
    bool convolves = !isShort && !llvm::isPowerOf2_64(length);
    int64_t period = convolves ? int64_t(llvm::PowerOf2Ceil(2 * length)) : length;
    for (int64_t turns : llvm::seq(isShort ? period : period / 2))
      roots.push_back(graph::getUnitRoot(turns, period));
    if (!convolves)
      return;
    filter.resize(period);
    for (int64_t j : llvm::seq(length)) {
      chirp.push_back(graph::getUnitRoot(j * j, 2 * length));
      filter[j] = filter[(period - j) % period] = std::conj(chirp[j]) / double(period);
    }
    halve(filter);
  }

  void operator()(Line &x) const {
    if (length <= maxPlainLength)
      sum(x);
    else if (chirp.empty())
      halve(x);
    else
      convolve(x);
  }

private:
  static constexpr int64_t maxPlainLength = 64;

  /// The terms `j` and `length - j` go together, so that what is symmetric cancels exactly.
  void sum(Line &x) const {
    Line bins(length);
    for (int64_t k : llvm::seq(length))
      for (int64_t j : llvm::seq((length / 2) + 1)) {
        std::complex<double> root = roots[j * k % length];
        bins[k] += x[j] * root + (2 * j % length ? x[length - j] * std::conj(root) : 0);
      }
    x = std::move(bins);
  }

  /// Cooley and Tukey's, for a power of two.
  void halve(Line &x) const {
    size_t size = x.size();
    for (size_t j = 0; j < size; ++j)
      if (size_t mirror = llvm::reverseBits(uint64_t(j)) >> (std::countl_zero(uint64_t(size)) + 1);
          mirror > j)
        std::swap(x[j], x[mirror]);
    for (size_t half = 1; half < size; half *= 2)
      for (size_t first = 0; first < size; first += 2 * half)
        for (size_t k = 0; k < half; ++k) {
          std::complex<double> odd = x[first + half + k] * roots[k * (size / 2 / half)];
          x[first + half + k] = x[first + k] - odd;
          x[first + k] += odd;
        }
  }

  /// Bluestein's.
  void convolve(Line &x) const {
    std::ranges::transform(x, chirp, x.begin(), std::multiplies());
    x.resize(filter.size());
    halve(x);
    for (auto [bin, factor] : llvm::zip_equal(x, filter))
      bin = std::conj(bin * factor);
    halve(x);
    x.resize(length);
    for (auto [bin, factor] : llvm::zip_equal(x, chirp))
      bin = std::conj(bin) * factor;
  }

  int64_t length;
  Line roots;
  Line chirp;
  Line filter;
};

} // namespace

Error evaluateFourier(graph::FourierOp op, TensorLookup lookup, ArrayRef<HostTensor> results) {
  graph::FourierShape shape(op);
  auto inputs = llvm::map_to_vector(op.getInputs(), lookup);
  int64_t given = inputs[0].shape[shape.axis];
  int64_t wanted = results[0].shape[shape.axis];
  int64_t inner = countElements(ArrayRef(inputs[0].shape).drop_front(shape.axis + 1));
  LineTransform transform(shape.length);
  Line x(shape.length);
  for (int64_t line : llvm::seq(inputs[0].getElementCount() / given)) {
    TENCAST_CHECK(checkInterruption());
    auto locate = [&](int64_t j, int64_t extent) {
      return (((line / inner * extent) + j) * inner) + (line % inner);
    };
    for (int64_t j : llvm::seq(given)) {
      bool isReal = inputs.size() == 1 || (results.size() == 1 && 2 * j % shape.length == 0);
      x[j] = {loadFloat(inputs[0], locate(j, given)),
              isReal ? 0 : loadFloat(inputs[1], locate(j, given))};
    }
    if (shape.kind == graph::FourierShape::ToReal)
      for (int64_t j : llvm::seq(given)) {
        x[(shape.length - j) % shape.length] = x[j];
        x[j] = std::conj(x[j]);
      }
    transform(x);
    for (int64_t k : llvm::seq(wanted))
      for (auto [result, part] : llvm::zip(results, std::array{x[k].real(), x[k].imag()}))
        storeFloat(result, locate(k, wanted), part);
  }
  return Error::success();
}

} // namespace tencast::interpreter
