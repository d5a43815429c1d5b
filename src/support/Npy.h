// NumPy's .npy and .npz files.
#pragma once

#include "support/HostTensor.h"

#include <string>
#include <vector>

namespace tencast {

struct NamedTensor {
  std::string name;
  HostTensor tensor;
  /// Its elements are bytes of some narrow type, which the file does not record.
  bool isRaw = false;
  bool isText = false; ///< The file holds strings: see Text.h.
  /// The file holds complex numbers, and the tensor has a further last axis for their parts.
  bool isComplex = false;
};

/// Whether NumPy lacks the type, and so saves the arrays of ml_dtypes as plain bytes.
inline bool isSavedRaw(ElementType type) {
  return type == ElementType::BFloat16 || type > ElementType::Float64;
}

/// The arrays of a .npz file, or the one array of a .npy file, whose name is then empty. Either
/// order of axes and of bytes is read.
Expected<std::vector<NamedTensor>> parseArrays(llvm::StringRef bytes);
Expected<std::vector<NamedTensor>> readArrays(llvm::StringRef path);

/// Writes a .npz file, or one array's .npy file if the path ends so. A failure changes nothing.
Error writeArrays(llvm::StringRef path, llvm::ArrayRef<NamedTensor> given);

} // namespace tencast
