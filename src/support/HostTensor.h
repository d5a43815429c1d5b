// Dense row-major tensors in this process's memory.
#pragma once

#include "support/ElementType.h"
#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <memory>

namespace tencast {

/// A handle: copies share the data.
struct HostTensor {
  ElementType type = ElementType::Float32;
  llvm::SmallVector<int64_t, 6> shape;
  /// May point into memory that something else owns, such as a mapped file or a NumPy array. It
  /// is then read-only and need not be aligned.
  std::shared_ptr<char> data;

  /// Fails if the size is negative or too large.
  static Expected<int64_t> countBytes(ElementType type, llvm::ArrayRef<int64_t> shape);
  /// Uninitialised, and aligned to 64 bytes.
  static Expected<HostTensor> allocate(ElementType type, llvm::ArrayRef<int64_t> shape);

  /// A dense copy of the elements that lie `strides` elements apart.
  static Expected<HostTensor> gather(ElementType type, llvm::ArrayRef<int64_t> shape,
                                     llvm::ArrayRef<int64_t> strides, const char *source);
  /// One that owns its data, which is aligned.
  Expected<HostTensor> copy() const;

  int64_t getElementCount() const;
  int64_t getByteSize() const { return getElementCount() * getInfo(type).bytes; }
};

} // namespace tencast
