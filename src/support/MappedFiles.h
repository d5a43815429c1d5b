// The files of one model, as they were when it was opened.
#pragma once

#include "support/Files.h"
#include "support/ThreadPool.h"

#include <map>
#include <optional>

namespace tencast {

/// Each file is opened once, and stays readable if its path is removed or given to another file.
/// Only writing into a file changes what is read, and `checkUnchanged` tells. Not thread-safe; a
/// copy shares the bytes.
class MappedFiles {
public:
  Expected<std::shared_ptr<llvm::MemoryBuffer>> get(llvm::StringRef path);
  bool contains(llvm::StringRef absolutePath) const { return files.contains(absolutePath); }
  int64_t getSize() const;

  /// Fails if a file has been written since it was opened. Call it after reading.
  Error checkUnchanged() const;
  /// Makes `checkUnchanged` look back only to now, for a caller that compares the content itself.
  void forgetChanges();
  /// After this, nothing that happens to the files matters.
  Error copyIntoMemory(const ThreadPool &threads);
  /// Gives up the pages that have been read, until they are needed again.
  void releasePages() const;

private:
  struct Entry {
    std::shared_ptr<llvm::MemoryBuffer> bytes;
    std::optional<FileStamp> stamp; ///< Absent once the bytes are a copy.
  };

  std::map<std::string, Entry, std::less<>> files; ///< By their absolute paths.
};

} // namespace tencast
