// The two transforms of Winograd's convolution, summed in double precision.
#include "graph/Winograd.h"

#include "interpreter/Ops.h"

#include <cmath>
#include <cstring>

namespace tencast::interpreter {
namespace {

/// Zero outside the tensor.
double load(const HostTensor &tensor, ArrayRef<int64_t> position) {
  int64_t offset = 0;
  for (auto [index, extent] : llvm::zip_equal(position, tensor.shape)) {
    if (index < 0 || index >= extent)
      return 0;
    offset = offset * extent + index;
  }
  float element = 0;
  std::memcpy(&element, tensor.data.get() + offset * sizeof(float), sizeof(float));
  return element;
}

using Pixels = llvm::function_ref<double(int64_t, int64_t)>;

/// Of a square of `size` pixels. NaN if there is one.
double findLargestMagnitude(int64_t size, Pixels pixel) {
  double largest = 0;
  for (int64_t index = 0; index < size * size; ++index)
    if (double next = std::abs(pixel(index / size, index % size));
        next > largest || std::isnan(next))
      largest = next;
  return largest;
}

/// The least sum of magnitudes under the windows of `down` by `across` outputs. It goes column by
/// column as the kernel does, so that both keep the same NaNs.
double findLightestWindow(int64_t down, int64_t across, Pixels pixel) {
  double least = 0;
  for (int64_t j = 0; j < across; ++j) {
    double column = 0;
    for (int64_t i = 0; i < down; ++i) {
      double sum = 0;
      for (int64_t tap = 0; tap < 9; ++tap)
        sum += std::abs(pixel(i + tap / 3, j + tap % 3));
      column = i == 0 ? sum : std::min(column, sum);
    }
    least = j == 0 ? column : std::min(least, column);
  }
  return least;
}

/// The sum of `down[i] * across[j] * element(i, j)`. A weight of zero leaves its term out.
double weigh(ArrayRef<double> down, ArrayRef<double> across, Pixels element) {
  double sum = 0;
  for (int64_t i = 0; i < std::ssize(down); ++i)
    for (int64_t j = 0; j < std::ssize(across); ++j)
      if (down[i] != 0 && across[j] != 0)
        sum += down[i] * across[j] * element(i, j);
  return sum;
}

void fill(const HostTensor &result, llvm::function_ref<double(ArrayRef<int64_t>)> compute) {
  SmallVector<int64_t> position(result.shape.size());
  for (float &element : llvm::MutableArrayRef(reinterpret_cast<float *>(result.data.get()),
                                              result.getElementCount())) {
    element = float(compute(position));
    advance(position, result.shape);
  }
}

} // namespace

Error evaluateWinogradInput(graph::WinogradInputOp op, const HostTensor &image,
                            const DimValues &dims, const HostTensor &squares) {
  TENCAST_TRY(SmallVector<int64_t> padding, evaluateAll(op.getPadding(), dims));
  TENCAST_TRY(SmallVector<int64_t> outputs, evaluateAll(op.getOutputs(), dims));
  auto tile = int64_t(op.getTile());
  graph::WinogradMatrices::Matrix matrix = graph::WinogradMatrices(tile).input;
  graph::WinogradPoints points(tile);
  fill(squares, [&](ArrayRef<int64_t> at) {
    auto pixel = [&](int64_t i, int64_t j) {
      return load(image,
                  {at[1], at[2] * tile + i - padding[0], at[3] * tile + j - padding[1], at[4]});
    };
    if (at[0] == points.ceiling) {
      double size = findLargestMagnitude(tile + 2, pixel);
      size = size > 0 ? std::fmax(size, graph::WinogradPoints::leastPixel) : size;
      return size * size;
    }
    if (at[0] == points.floor)
      return findLightestWindow(std::min(tile, outputs[0] - at[2] * tile),
                                std::min(tile, outputs[1] - at[3] * tile), pixel);
    return weigh(matrix[at[0] / (tile + 2)], matrix[at[0] % (tile + 2)], pixel);
  });
  return Error::success();
}

Error evaluateWinogradOutput(graph::WinogradOutputOp op, TensorLookup lookup, const DimValues &dims,
                             const HostTensor &result) {
  TENCAST_TRY(SmallVector<int64_t> padding, evaluateAll(op.getPadding(), dims));
  HostTensor squares = lookup(op.getInput());
  HostTensor image = lookup(op.getImage());
  HostTensor filter = lookup(op.getFilter());
  auto tile = int64_t(op.getTile());
  graph::WinogradMatrices::Matrix matrix = graph::WinogradMatrices(tile).output;
  graph::WinogradPoints points(tile);
  fill(result, [&](ArrayRef<int64_t> at) {
    auto point = [&](int64_t index) {
      return load(squares, {index, at[0], at[1] / tile, at[2] / tile, at[3]});
    };
    auto floor = float(point(points.floor));
    if (floor * floor - float(point(points.ceiling)) >= 0)
      return weigh(matrix[at[1] % tile], matrix[at[2] % tile],
                   [&](int64_t i, int64_t j) { return point(i * (tile + 2) + j); });
    double sum = 0;
    for (int64_t channel = 0; channel < image.shape.back(); ++channel)
      for (int64_t tap = 0; tap < 9; ++tap)
        sum += load(image,
                    {at[0], at[1] + tap / 3 - padding[0], at[2] + tap % 3 - padding[1], channel}) *
               load(filter, {at[3] / graph::winogradPanelWidth, tap / 3, channel, tap % 3,
                             at[3] % graph::winogradPanelWidth});
    return sum;
  });
  return Error::success();
}

} // namespace tencast::interpreter
