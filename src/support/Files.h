// Reading files, and writing them so that no one ever sees half of one.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <string>
#include <utility>

namespace tencast {

constexpr llvm::StringLiteral byteOrderMark = "\xEF\xBB\xBF";

/// An open regular file. It stays readable if its path is removed.
class File {
public:
  static Expected<File> open(llvm::StringRef path);
  File(File &&other) noexcept
      : descriptor(std::exchange(other.descriptor, -1)), path(std::move(other.path)) {}
  File &operator=(File &&) = delete;
  ~File();

  int getDescriptor() const { return descriptor; }
  const std::string &getPath() const { return path; }
  int64_t getSize() const;

  /// The whole file as it is now, mapped unless it is small.
  Expected<std::unique_ptr<llvm::MemoryBuffer>> map() const;
  /// Reads exactly `size` bytes. Several threads may call it.
  Error read(int64_t offset, int64_t size, char *destination) const;

private:
  friend class StagedFile;
  File(int descriptor, std::string path) : descriptor(descriptor), path(std::move(path)) {}

  int descriptor;
  std::string path;
};

Expected<std::unique_ptr<llvm::MemoryBuffer>> mapFile(llvm::StringRef path);

/// A file written under a temporary name beside its destination. It is removed unless committed.
class StagedFile {
public:
  static Expected<StagedFile> create(llvm::StringRef destination);
  StagedFile(StagedFile &&other) noexcept
      : file(std::move(other.file)), temporary(std::exchange(other.temporary, {})) {}
  StagedFile &operator=(StagedFile &&) = delete;
  ~StagedFile();

  Error append(llvm::StringRef bytes);
  /// Makes an empty file `size` zeroed bytes long, and lets `write` fill a mapping of them. The
  /// space is reserved first, so a full disk is an error and not a signal.
  Error fill(int64_t size, llvm::function_ref<Error(char *bytes)> write);
  /// Replaces the destination, atomically.
  Error commit();

  /// Removes from `folder` the temporary files of processes that were killed while writing.
  static void removeAbandoned(llvm::StringRef folder);

private:
  StagedFile(File file, std::string temporary)
      : file(std::move(file)), temporary(std::move(temporary)) {}

  File file; ///< Its path is the destination.
  std::string temporary;
};

/// Replaces `path`, atomically, by `parts` one after another.
Error writeFile(llvm::StringRef path, llvm::ArrayRef<llvm::StringRef> parts);

/// Fails if `path` is a file with content, and has another `extension`. A slip of the hand then
/// cannot replace a model by a report.
Error checkReplaceable(llvm::StringRef path, llvm::StringRef extension);

/// The paths of what is in `folder`, sorted. Empty if it cannot be read.
std::vector<std::string> listFolder(llvm::StringRef folder);
std::string joinPath(llvm::StringRef folder, const llvm::Twine &name);

} // namespace tencast
