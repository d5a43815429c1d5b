// Matrix products and convolutions. Floats are summed in double precision; integers wrap.
#include "interpreter/Ops.h"
#include "interpreter/Pieces.h"

#include <cmath>
#include <cstring>

namespace tencast::interpreter {
namespace {

/// Sums that fit in the first cache.
constexpr int64_t rowsAtOnce = 8;
constexpr int64_t columnsAtOnce = 384;

template <typename Element>
using Sum = std::conditional_t<std::is_floating_point_v<Element>, double, uint64_t>;

template <typename Element>
Sum<Element> load(const char *data, int64_t offset) {
  Element element;
  std::memcpy(&element, data + (offset * sizeof(Element)), sizeof(Element));
  return element;
}

/// Adds `factor` times the `count` elements from `offset` on to `sums`.
template <typename Element>
void addScaled(Sum<Element> *sums, Sum<Element> factor, const char *data, int64_t offset,
               int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sums[i] += factor * load<Element>(data, offset + i);
}

/// The same for float32, which is most of the work on a real model. Wider vectors give equal bits.
#if defined(__x86_64__)
[[gnu::target_clones("avx2", "default")]]
#endif
void addScaledFloats(double *__restrict sums, double factor, const char *data, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sums[i] += factor * load<float>(data, i);
}

template <>
void addScaled<float>(double *sums, double factor, const char *data, int64_t offset,
                      int64_t count) {
  addScaledFloats(sums, factor, data + (offset * sizeof(float)), count);
}

/// Rounds `sums` into a row of `result`, and clears them.
template <typename Element>
void finishRow(std::vector<Sum<Element>> &sums, const HostTensor &result, int64_t row) {
  auto *elements = reinterpret_cast<Element *>(result.data.get()) + (row * sums.size());
  for (Sum<Element> &sum : sums)
    *elements++ = static_cast<Element>(std::exchange(sum, 0));
}

template <typename Element>
void multiply(const HostTensor &lhs, const HostTensor &rhs, const HostTensor &result) {
  int64_t depth = lhs.shape.back();
  int64_t columns = rhs.shape.back();
  int64_t rows = countElements(ArrayRef(lhs.shape).drop_back());
  int64_t rowsPerBatch = rows / countElements(ArrayRef(rhs.shape).drop_back(2));
  Pieces(rows, depth * columns / 4).forEach([&](int32_t, int64_t first, int64_t end) {
    // A few rows at once share each row of `rhs` while it is in cache.
    for (int64_t row = first, count = 0; row < end; row += count) {
      int64_t batch = row / rowsPerBatch;
      count = std::min({rowsAtOnce, end - row, (batch + 1) * rowsPerBatch - row});
      std::vector sums(count, std::vector<Sum<Element>>(columns));
      for (int64_t column = 0; column < columns; column += columnsAtOnce)
        for (int64_t k = 0; k < depth; ++k)
          for (int64_t i = 0; i < count; ++i)
            addScaled<Element>(sums[i].data() + column,
                               load<Element>(lhs.data.get(), ((row + i) * depth) + k),
                               rhs.data.get(), (((batch * depth) + k) * columns) + column,
                               std::min(columnsAtOnce, columns - column));
      for (int64_t i = 0; i < count; ++i)
        finishRow<Element>(sums[i], result, row + i);
    }
  });
}

struct Convolution {
  HostTensor input;
  HostTensor filter;
  ArrayRef<int64_t> strides;
  ArrayRef<int64_t> dilations;
  SmallVector<int64_t> padding;
  int64_t groups;

  /// The input pixel where `output`, as [n, spatial...], meets `tap`; none if that is padding.
  std::optional<int64_t> findPixel(ArrayRef<int64_t> output, ArrayRef<int64_t> tap) const {
    int64_t pixel = output.front();
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      int64_t extent = input.shape[axis + 1];
      int64_t at =
          (output[axis + 1] * strides[axis]) + (tap[axis] * dilations[axis]) - padding[axis];
      if (at < 0 || at >= extent)
        return std::nullopt;
      pixel = (pixel * extent) + at;
    }
    return pixel;
  }
};

template <typename Element>
void convolve(const Convolution &conv, const HostTensor &result) {
  ArrayRef<int64_t> outputs = ArrayRef(result.shape).drop_back();
  ArrayRef<int64_t> window = ArrayRef(conv.filter.shape).drop_back(2);
  int64_t channels = conv.input.shape.back();
  int64_t features = result.shape.back();
  int64_t groupChannels = channels / conv.groups;
  int64_t groupFeatures = features / conv.groups;
  const char *input = conv.input.data.get();
  const char *filter = conv.filter.data.get();

  int64_t taps = countElements(window);
  Pieces pieces(countElements(outputs), taps * groupChannels * features / 4);
  pieces.forEach([&](int32_t, int64_t firstRow, int64_t endRow) {
    std::vector<Sum<Element>> sums(features);
    SmallVector<int64_t> output = getPosition(firstRow, outputs);
    SmallVector<int64_t> tap(window.size());
    for (int64_t row = firstRow; row < endRow; ++row) {
      for (int64_t t = 0; t < taps; ++t) {
        std::optional<int64_t> pixel = conv.findPixel(output, tap);
        for (int64_t group = 0; group < conv.groups; ++group) {
          int64_t first = group * groupFeatures;
          for (int64_t c = 0; c < groupChannels; ++c) {
            int64_t channel = (group * groupChannels) + c;
            Sum<Element> factor = pixel ? load<Element>(input, (*pixel * channels) + channel) : 0;
            addScaled<Element>(sums.data() + first, factor, filter,
                               (((t * groupChannels) + c) * features) + first, groupFeatures);
          }
        }
        advance(tap, window);
      }
      finishRow<Element>(sums, result, row);
      advance(output, outputs);
    }
  });
}

/// Unless the result is empty, calls `compute` with a zero of the C++ type of its elements.
template <typename Function>
Error withElementType(const HostTensor &result, Function compute) {
  if (result.getElementCount() == 0)
    return Error::success();
  switch (result.type) {
  case ElementType::Float32:
    compute(float());
    break;
  case ElementType::Float64:
    compute(double());
    break;
  case ElementType::Int32:
    compute(uint32_t());
    break;
  case ElementType::Int64:
    compute(uint64_t());
    break;
  default:
    return makeError("products cannot be summed in {0}", getInfo(result.type).name);
  }
  return Error::success();
}

} // namespace

Error evaluateDot(const HostTensor &lhs, const HostTensor &rhs, const HostTensor &result) {
  return withElementType(result, [&](auto zero) { multiply<decltype(zero)>(lhs, rhs, result); });
}

Error evaluateAttend(graph::AttendOp op, TensorLookup lookup, const HostTensor &result) {
  HostTensor scores = lookup(op.getScores());
  TENCAST_TRY(HostTensor weights, HostTensor::allocate(scores.type, scores.shape));
  int64_t keys = scores.shape.back();
  bool nanToZero = op.getNanToZero();
  for (int64_t row = 0; row < scores.getElementCount(); row += keys) {
    auto getScore = [&](int64_t key) { return load<float>(scores.data.get(), row + key); };
    double largest = -std::numeric_limits<double>::infinity();
    for (int64_t key = 0; key < keys; ++key)
      largest = std::fmax(largest, getScore(key));
    double total = 0;
    for (int64_t key = 0; key < keys; ++key)
      total += std::exp(getScore(key) - largest);
    for (int64_t key = 0; key < keys; ++key)
      reinterpret_cast<float *>(weights.data.get())[row + key] =
          nanToZero && std::isnan(total) ? 0 : float(std::exp(getScore(key) - largest) / total);
  }
  return evaluateDot(weights, lookup(op.getValues()), result);
}

Error evaluateConv(graph::ConvOp op, TensorLookup lookup, const DimValues &dims,
                   const HostTensor &result) {
  TENCAST_TRY(SmallVector<int64_t> padding, evaluateAll(op.getPadding(), dims));
  Convolution conv{.input = lookup(op.getInput()),
                   .filter = lookup(op.getFilter()),
                   .strides = op.getStrides(),
                   .dilations = op.getDilations(),
                   .padding = padding,
                   .groups = static_cast<int64_t>(op.getGroups())};
  return withElementType(result, [&](auto zero) { convolve<decltype(zero)>(conv, result); });
}

} // namespace tencast::interpreter
