// The bytes of large constants, which the IR only names.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>
#include <mutex>

namespace tencast::graph {

/// Read-only bytes, perhaps unaligned, that `data` keeps alive.
struct Blob {
  std::shared_ptr<const char> data;
  int64_t size = 0;
};

class WeightStore {
public:
  /// `name`, made unique.
  std::string makeKey(llvm::StringRef name);
  /// Keeps bytes under the name of their place, which a parsed module spells the same way.
  void add(llvm::StringRef place, Blob blob);
  std::optional<Blob> find(llvm::StringRef place);
  /// The content of a file that is open already.
  void addFile(llvm::StringRef path, std::shared_ptr<llvm::MemoryBuffer> bytes);
  /// A range of a file. One that has not been added is read, once.
  Expected<Blob> map(llvm::StringRef path, int64_t offset, int64_t size);

private:
  std::mutex mutex;
  llvm::StringSet<> keys;
  llvm::StringMap<Blob> blobs;
  llvm::StringMap<std::shared_ptr<llvm::MemoryBuffer>> files;
};

} // namespace tencast::graph
