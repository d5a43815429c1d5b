// Packs strings, and looks them up.
#include "support/Text.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"

namespace tencast {

Expected<HostTensor> makeText(llvm::ArrayRef<llvm::StringRef> strings,
                              llvm::ArrayRef<int64_t> shape) {
  size_t width = 1;
  for (llvm::StringRef string : strings)
    width = std::max(width, string.size());
  llvm::SmallVector<int64_t> extents(shape);
  extents.push_back(int64_t(width));
  TENCAST_TRY(HostTensor text, HostTensor::allocate(ElementType::UInt8, extents));
  std::fill_n(text.data.get(), text.getByteSize(), 0);
  for (auto [index, string] : llvm::enumerate(strings))
    llvm::copy(string, text.data.get() + index * width);
  return text;
}

std::vector<llvm::StringRef> listStrings(const HostTensor &text) {
  int64_t width = text.shape.back();
  std::vector<llvm::StringRef> strings;
  for (int64_t at = 0, size = text.getByteSize(); at < size; at += width)
    strings.push_back(llvm::StringRef(text.data.get() + at, width).rtrim('\0'));
  return strings;
}

std::string quoteString(llvm::StringRef string) {
  return llvm::formatv(
      "{0}",
      llvm::json::Value(llvm::json::isUTF8(string) ? string.str() : llvm::json::fixUTF8(string)));
}

Expected<HostTensor> indexText(const HostTensor &text, std::vector<std::string> &table) {
  if (text.shape.back() == 0)
    return makeError("strings need room for at least one byte");
  llvm::StringMap<int32_t> known;
  for (auto [index, string] : llvm::enumerate(table))
    known.try_emplace(string, int32_t(index));
  TENCAST_TRY(HostTensor indices,
              HostTensor::allocate(ElementType::Int32, llvm::ArrayRef(text.shape).drop_back()));
  auto *next = reinterpret_cast<int32_t *>(indices.data.get());
  for (llvm::StringRef string : listStrings(text)) {
    auto [entry, isNew] = known.try_emplace(string, int32_t(table.size()));
    if (isNew)
      table.push_back(string.str());
    *next++ = entry->second;
  }
  return indices;
}

Expected<HostTensor> spellIndices(const HostTensor &indices, llvm::ArrayRef<std::string> table) {
  std::vector<llvm::StringRef> strings;
  for (int32_t index : llvm::ArrayRef(reinterpret_cast<const int32_t *>(indices.data.get()),
                                      indices.getElementCount())) {
    if (index < 0 || index >= std::ssize(table))
      return makeError("no string has the index {0}", index);
    strings.emplace_back(table[index]);
  }
  return makeText(strings, indices.shape);
}

} // namespace tencast
