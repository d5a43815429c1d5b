// Allocation of host tensors.
#include "support/HostTensor.h"

#include "llvm/Support/Alignment.h"
#include "llvm/Support/MathExtras.h"

#include <cstdlib>

namespace tencast {

Expected<int64_t> HostTensor::countBytes(ElementType type, llvm::ArrayRef<int64_t> shape) {
  int64_t bytes = getInfo(type).bytes;
  for (int64_t extent : shape)
    if (extent < 0 || llvm::MulOverflow(bytes, extent, bytes))
      return makeError("no tensor can have the shape [{0}]", llvm::iterator_range(shape));
  return bytes;
}

Expected<HostTensor> HostTensor::allocate(ElementType type, llvm::ArrayRef<int64_t> shape) {
  constexpr int64_t alignment = 64;
  TENCAST_TRY(int64_t bytes, countBytes(type, shape));
  // aligned_alloc bypasses the thread's cache of blocks, which shows in a small model's call.
  void *memory = std::malloc(llvm::alignTo(uint64_t(bytes) + 1, alignment) + alignment);
  if (!memory)
    return makeError("out of memory: a tensor needs {0} bytes", bytes);
  char *data =
      static_cast<char *>(memory) + llvm::offsetToAlignedAddr(memory, llvm::Align(alignment));
  return HostTensor{
      type, llvm::to_vector<6>(shape), {data, [memory](char *) { std::free(memory); }}};
}

int64_t HostTensor::getElementCount() const { return llvm::product_of(shape); }

static void copyRows(const char *source, llvm::ArrayRef<int64_t> shape,
                     llvm::ArrayRef<int64_t> strides, int64_t width, char *&target) {
  if (shape.empty() || (shape.size() == 1 && strides[0] == 1)) {
    target = std::copy_n(source, width * (shape.empty() ? 1 : shape[0]), target);
    return;
  }
  for (int64_t i = 0; i < shape[0]; ++i)
    copyRows(source + i * strides[0] * width, shape.drop_front(), strides.drop_front(), width,
             target);
}

Expected<HostTensor> HostTensor::gather(ElementType type, llvm::ArrayRef<int64_t> shape,
                                        llvm::ArrayRef<int64_t> strides, const char *source) {
  TENCAST_TRY(HostTensor tensor, allocate(type, shape));
  char *target = tensor.data.get();
  if (tensor.getElementCount() > 0)
    copyRows(source, shape, strides, getInfo(type).bytes, target);
  return tensor;
}

Expected<HostTensor> HostTensor::copy() const {
  TENCAST_TRY(HostTensor own, allocate(type, shape));
  std::copy_n(data.get(), getByteSize(), own.data.get());
  return own;
}

} // namespace tencast
