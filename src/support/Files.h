// Reading files, and writing them so that no one ever sees half of one.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <optional>
#include <string>
#include <utility>

namespace tencast {

constexpr llvm::StringLiteral byteOrderMark = "\xEF\xBB\xBF";

/// What the file system records of a file, by which a later write shows.
struct FileStamp {
  /// Of the file that has this path now, if any does.
  static std::optional<FileStamp> find(llvm::StringRef path);

  bool isOfSameFile(const FileStamp &other) const {
    return device == other.device && inode == other.inode;
  }
  bool showsWriteSince(const FileStamp &earlier) const;

  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t links = 0;
  int64_t size = 0;
  std::pair<int64_t, int64_t> modified; ///< Seconds and nanoseconds, as is the next.
  std::pair<int64_t, int64_t> changed;
};

Error makeChangedError(llvm::StringRef path);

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
  FileStamp getStamp() const;
  int64_t getSize() const { return getStamp().size; }

  /// A copy of the whole file. Fails if it is written meanwhile.
  Expected<std::unique_ptr<llvm::MemoryBuffer>> readAll() const;
  /// The whole file, mapped unless it is small. A mapping follows later writes, and has zeros for
  /// what is cut off: `MappedFiles` notices both.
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
Expected<std::unique_ptr<llvm::MemoryBuffer>> readFile(llvm::StringRef path);

/// A file written under a temporary name beside its destination. Until it is committed only its
/// owner can read it, and it is removed unless it is.
class StagedFile {
public:
  enum class Access : uint8_t {
    /// As if the destination were written in place: a symbolic link is followed, a file that is
    /// replaced keeps its permissions, and a new one gets the umask's.
    Usual,
    Private
  };
  static Expected<StagedFile> create(llvm::StringRef destination, Access access = Access::Usual);
  StagedFile(StagedFile &&other) noexcept
      : file(std::move(other.file)), temporary(std::exchange(other.temporary, {})),
        target(std::move(other.target)), access(other.access) {}
  StagedFile &operator=(StagedFile &&) = delete;
  ~StagedFile();

  Error append(llvm::StringRef bytes);
  /// Makes the next `append` write from `offset` on, over what is there.
  Error seek(int64_t offset);
  /// Makes an empty file `size` zeroed bytes long, and lets `write` fill a mapping of them. The
  /// space is reserved first, so a full disk is an error and not a signal.
  Error fill(int64_t size, llvm::function_ref<Error(char *bytes)> write);
  /// Replaces the destination, atomically.
  Error commit();

  /// Removes from `folder` the temporary files of processes that were killed while writing.
  static void removeAbandoned(llvm::StringRef folder);

private:
  StagedFile(File file, std::string temporary, std::string target, Access access)
      : file(std::move(file)), temporary(std::move(temporary)), target(std::move(target)),
        access(access) {}

  File file; ///< Its path is the destination.
  std::string temporary;
  std::string target; ///< The destination, or where its link leads.
  Access access;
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
