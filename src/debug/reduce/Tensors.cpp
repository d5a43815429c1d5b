// Crops and refills tensors.
#include "debug/reduce/Tensors.h"

#include "support/Literal.h"
#include "support/Samples.h"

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

} // namespace

Expected<HostTensor> crop(const HostTensor &tensor, llvm::ArrayRef<int64_t> shape) {
  if (shape == llvm::ArrayRef(tensor.shape))
    return tensor;
  llvm::SmallVector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * tensor.shape[axis];
  return HostTensor::gather(tensor.type, shape, strides, tensor.data.get());
}

Expected<std::optional<HostTensor>> makePlain(const HostTensor &tensor, Fill fill) {
  const ElementInfo &info = getInfo(tensor.type);
  if (tensor.getElementCount() <= (info.kind == ElementKind::Float ? 1 : maxSettingElements) ||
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
