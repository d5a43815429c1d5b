// The store of large constants.
#include "graph/WeightStore.h"

#include "support/Files.h"

namespace tencast::graph {

std::string WeightStore::makeKey(llvm::StringRef name) {
  std::scoped_lock lock(mutex);
  std::string key = name.str();
  for (size_t suffix = keys.size(); !keys.insert(key).second; ++suffix)
    key = llvm::formatv("{0}.{1}", name, suffix);
  return key;
}

void WeightStore::add(llvm::StringRef place, Blob blob) {
  std::scoped_lock lock(mutex);
  blobs[place] = std::move(blob);
}

std::optional<Blob> WeightStore::find(llvm::StringRef place) {
  std::scoped_lock lock(mutex);
  auto found = blobs.find(place);
  return found == blobs.end() ? std::nullopt : std::optional(found->second);
}

void WeightStore::addFile(llvm::StringRef path, std::shared_ptr<llvm::MemoryBuffer> bytes) {
  std::scoped_lock lock(mutex);
  files[path] = std::move(bytes);
}

Expected<Blob> WeightStore::map(llvm::StringRef path, int64_t offset, int64_t size) {
  std::scoped_lock lock(mutex);
  std::shared_ptr<llvm::MemoryBuffer> &file = files[path];
  if (!file) {
    TENCAST_TRY(file, readFile(path));
  }
  auto available = static_cast<int64_t>(file->getBufferSize());
  if (offset < 0 || size < 0 || offset > available || size > available - offset)
    return makeError("'{0}' is too short: it has {1} bytes, and a weight needs {2} at offset {3}",
                     path, available, size, offset);
  return Blob{{file, file->getBufferStart() + offset}, size};
}

} // namespace tencast::graph
