// Crops and refills tensors.
#include "debug/reduce/Tensors.h"

#include "support/Literal.h"
#include "support/Samples.h"

#include "llvm/Support/xxhash.h"

#include <cmath>

namespace tencast::debug {
namespace {

/// Scales, bounds and the pads of an image have no more elements than this.
constexpr int64_t maxSettingElements = 8;

/// Its period is a prime, so that rows differ. Positive, as a variance must be.
double getPatternValue(int64_t index) { return double(1 + index * 3 % 7) / 4; }

bool isAll(const HostTensor &tensor, llvm::function_ref<double(int64_t)> getValue) {
  return llvm::all_of(llvm::seq(tensor.getElementCount()),
                      [&](int64_t index) { return loadNumber(tensor, index) == getValue(index); });
}

/// Whether each element is a mask's, a sign or an axis, which any model could have.
bool tellsNothing(const HostTensor &tensor) {
  double limit = isIndexType(tensor.type) ? maxSettingElements : 1;
  return llvm::all_of(llvm::seq(tensor.getElementCount()), [&](int64_t index) {
    double value = loadNumber(tensor, index);
    return !std::isfinite(value) || (value == std::trunc(value) && std::abs(value) <= limit);
  });
}

/// Absent for indices and booleans, which cannot be just anything.
Expected<std::optional<HostTensor>> makeNoise(const HostTensor &like, size_t seed) {
  const ElementInfo &info = getInfo(like.type);
  if (info.kind == ElementKind::Bool || (info.kind != ElementKind::Float && info.bytes > 1))
    return std::nullopt;
  TENCAST_TRY(HostTensor noise, HostTensor::allocate(like.type, like.shape));
  for (int64_t index = 0, count = noise.getElementCount(); index < count; ++index) {
    auto key = std::bit_cast<std::array<uint8_t, 16>>(std::array<uint64_t, 2>{seed, size_t(index)});
    auto bits = uint8_t(llvm::xxh3_64bits(key));
    if (info.kind == ElementKind::Float)
      storeFloat(noise, index, (bits - 127.5) / 128);
    else
      noise.data.get()[index] = char(bits & ((1 << info.bits) - 1));
  }
  return noise;
}

} // namespace

Expected<HostTensor> crop(const HostTensor &tensor, llvm::ArrayRef<int64_t> shape) {
  if (shape == llvm::ArrayRef(tensor.shape))
    return tensor;
  llvm::SmallVector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * tensor.shape[axis];
  return HostTensor::gather(tensor.type, shape, strides, tensor.data.get());
}

Expected<std::optional<HostTensor>> makePlain(const HostTensor &tensor, Fill fill, size_t seed) {
  const ElementInfo &info = getInfo(tensor.type);
  if (fill >= Fill::Remaining) {
    if (tellsNothing(tensor) || isAll(tensor, getPatternValue))
      return std::nullopt;
    if (fill == Fill::Remaining)
      return makeFilled(tensor.type, tensor.shape, 1);
    TENCAST_TRY(std::optional<HostTensor> noise, makeNoise(tensor, seed));
    bool isNew =
        noise && std::memcmp(noise->data.get(), tensor.data.get(), tensor.getByteSize()) != 0;
    return isNew ? noise : std::nullopt;
  }
  if (fill == Fill::Computed ||
      tensor.getElementCount() <= (info.kind == ElementKind::Float ? 1 : maxSettingElements) ||
      isAll(tensor, [](int64_t) { return 1; }))
    return std::nullopt;
  if (fill == Fill::Ones)
    return makeFilled(tensor.type, tensor.shape, 1);
  if (info.kind != ElementKind::Float || info.bytes == 1 || isAll(tensor, getPatternValue))
    return std::nullopt;
  TENCAST_TRY(HostTensor plain, HostTensor::allocate(tensor.type, tensor.shape));
  for (int64_t index = 0, count = plain.getElementCount(); index < count; ++index)
    storeFloat(plain, index, getPatternValue(index));
  return plain;
}

} // namespace tencast::debug
