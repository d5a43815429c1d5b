// Tensors of strings, as files and options give them, and as indices into a table.
#pragma once

#include "support/HostTensor.h"

#include <string>
#include <vector>

namespace tencast {

/// *Text* is a tensor of bytes with one more axis, along which lies each string's UTF-8 and then
/// zeros. This is NumPy's name for those bytes.
inline constexpr std::string_view textType = "bytes8";

/// Whether a tensor that stands for strings is text, and not their indices.
inline bool isText(const HostTensor &tensor) {
  return tensor.type == ElementType::UInt8 && !tensor.shape.empty();
}

Expected<HostTensor> makeText(llvm::ArrayRef<llvm::StringRef> strings,
                              llvm::ArrayRef<int64_t> shape);
/// They point into the tensor.
std::vector<llvm::StringRef> listStrings(const HostTensor &text);

/// For a terminal: in quotes, and with escapes for control characters.
std::string quoteString(llvm::StringRef string);

/// The int32 index of each string in `table`, to which those that it lacks are appended.
Expected<HostTensor> indexText(const HostTensor &text, std::vector<std::string> &table);
/// The other way.
Expected<HostTensor> spellIndices(const HostTensor &indices, llvm::ArrayRef<std::string> table);

} // namespace tencast
