// Fills new tensors.
#include "support/Samples.h"

#include "support/Literal.h"

#include <random>

namespace tencast {

Expected<HostTensor> makeSample(ElementType type, llvm::ArrayRef<int64_t> shape, uint32_t seed) {
  if (getInfo(type).kind != ElementKind::Float)
    return makeFilled(type, shape, 1);
  TENCAST_TRY(HostTensor tensor, HostTensor::allocate(type, shape));
  std::mt19937 random(seed);
  for (int64_t i = 0, count = tensor.getElementCount(); i < count; ++i)
    storeFloat(tensor, i, (double(random() >> 9) + 0.5) * 0x1p-23);
  return tensor;
}

Expected<HostTensor> makeFilled(ElementType type, llvm::ArrayRef<int64_t> shape, int value) {
  TENCAST_TRY(HostTensor tensor, HostTensor::allocate(type, shape));
  TENCAST_TRY(HostTensor element, parseLiteral(std::to_string(value), type));
  int64_t width = getInfo(type).bytes;
  for (int64_t at = 0, size = tensor.getByteSize(); at < size; at += width)
    std::copy_n(element.data.get(), width, tensor.data.get() + at);
  return tensor;
}

} // namespace tencast
