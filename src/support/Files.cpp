// Files, on POSIX's calls.
#include "support/Files.h"

#include "support/Descriptor.h"
#include "support/Mapping.h"
#include "support/Permissions.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tencast {
namespace {

namespace fs = llvm::sys::fs;

constexpr llvm::StringLiteral temporaryPrefix = ".tencast-";
constexpr llvm::StringLiteral temporarySuffix = ".tmp";

Error makeReadError(llvm::StringRef path, llvm::StringRef reason) {
  return makeError("cannot read '{0}': {1}", path, reason);
}

Error makeWriteError(llvm::StringRef path, int code) {
  return makeError("cannot write '{0}': {1}", path, llvm::sys::StrError(code));
}

/// A smaller file is read, which takes no longer.
constexpr int64_t minMappedBytes = 256 << 10;

FileStamp toStamp(const struct stat &status) {
  return {status.st_dev,
          status.st_ino,
          status.st_nlink,
          status.st_size,
          {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
          {status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

/// Where writing to `path` would put the bytes, though no file may be there yet.
Expected<std::string> followLinks(llvm::StringRef path) {
  // This also finds cycles, and the links that the system forbids us to follow.
  if (struct stat status{}; stat(path.str().c_str(), &status) != 0 && errno != ENOENT)
    return makeWriteError(path, errno);
  std::filesystem::path target(path.str());
  std::error_code code;
  for (int step = 0; step < MAXSYMLINKS && std::filesystem::is_symlink(target, code); ++step)
    target = target.parent_path() / std::filesystem::read_symlink(target, code);
  return target.string();
}

std::string makeTemporaryPath(llvm::StringRef sibling) {
  llvm::SmallString<64> name;
  fs::createUniquePath(temporaryPrefix + "%%%%%%%%%%%%%%%%" + temporarySuffix, name,
                       /*MakeAbsolute=*/false);
  return joinPath(llvm::sys::path::parent_path(sibling), name);
}

} // namespace

std::optional<FileStamp> FileStamp::find(llvm::StringRef path) {
  struct stat status{};
  return stat(path.str().c_str(), &status) == 0 ? std::optional(toStamp(status)) : std::nullopt;
}

bool FileStamp::showsWriteSince(const FileStamp &earlier) const {
  // A writer can set the time of modification back, and not that of change. But that one also moves
  // when the file gains or loses a name.
  return isOfSameFile(earlier) && (size != earlier.size || modified != earlier.modified ||
                                   (links == earlier.links && changed != earlier.changed));
}

Error makeChangedError(llvm::StringRef path) {
  return makeError("'{0}' has changed on disk since it was opened; open it again", path);
}

Expected<File> File::open(llvm::StringRef path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int descriptor = ::open(path.str().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return makeReadError(path, llvm::sys::StrError());
  File file(descriptor, path.str());
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    return makeReadError(path, S_ISDIR(status.st_mode) ? "it is a folder" : "not a regular file");
  return file;
}

File::~File() {
  if (descriptor >= 0)
    close(descriptor);
}

FileStamp File::getStamp() const {
  struct stat status{};
  fstat(descriptor, &status);
  return toStamp(status);
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> File::readAll() const {
  FileStamp stamp = getStamp();
  auto buffer = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(stamp.size, path);
  if (!buffer)
    return makeReadError(path, "out of memory");
  TENCAST_CHECK(read(0, stamp.size, buffer->getBufferStart()));
  if (getStamp().showsWriteSince(stamp))
    return makeChangedError(path);
  return buffer;
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> File::map() const {
  // Some file systems cannot map.
  if (int64_t size = getSize(); size >= minMappedBytes)
    if (std::unique_ptr<llvm::MemoryBuffer> mapping = createMapping(descriptor, size, path))
      return mapping;
  return readAll();
}

Error File::read(int64_t offset, int64_t size, char *destination) const {
  for (int64_t done = 0; done < size;) {
    ssize_t count = llvm::sys::RetryAfterSignal(-1, pread, descriptor, destination + done,
                                                size - done, offset + done);
    if (count <= 0)
      return makeReadError(path, count == 0 ? "it is truncated" : llvm::sys::StrError());
    done += count;
  }
  return Error::success();
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> mapFile(llvm::StringRef path) {
  TENCAST_TRY(File file, File::open(path));
  return file.map();
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> readFile(llvm::StringRef path) {
  TENCAST_TRY(File file, File::open(path));
  return file.readAll();
}

Expected<StagedFile> StagedFile::create(llvm::StringRef destination, Access access) {
  // A rename would replace a device such as /dev/null, and would fail late on a folder.
  if (fs::exists(destination) && !fs::is_regular_file(destination))
    return makeError("cannot write '{0}': it is not a regular file", destination);
  std::string target = destination.str();
  if (access == Access::Usual) {
    TENCAST_TRY(target, followLinks(destination));
  }

  std::string temporary = makeTemporaryPath(target);
  int descriptor = ::open(temporary.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0)
    return makeWriteError(destination, errno);
  // The lock dies with the process, which is how removeAbandoned tells. It is taken before the
  // first byte is written.
  flock(descriptor, LOCK_EX);
  return StagedFile(File(descriptor, destination.str()), std::move(temporary), std::move(target),
                    access);
}

StagedFile::~StagedFile() {
  if (!temporary.empty())
    unlink(temporary.c_str());
}

Error StagedFile::append(llvm::StringRef bytes) {
  if (std::error_code code = writeAll(file.descriptor, bytes))
    return makeWriteError(file.path, code.value());
  return Error::success();
}

Error StagedFile::seek(int64_t offset) {
  return lseek(file.descriptor, offset, SEEK_SET) < 0 ? makeWriteError(file.path, errno)
                                                      : Error::success();
}

Error StagedFile::fill(int64_t size, llvm::function_ref<Error(char *bytes)> write) {
  if (size > 0)
    if (int code = posix_fallocate(file.descriptor, 0, size))
      return makeWriteError(file.path, code);
  size_t length = std::max<int64_t>(size, 1); // A mapping cannot be empty.
  void *bytes = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0);
  if (bytes == MAP_FAILED)
    return makeWriteError(file.path, errno);
  llvm::scope_exit unmap([&] { munmap(bytes, length); });
  return write(static_cast<char *>(bytes));
}

Error StagedFile::commit() {
  if (access == Access::Usual && !inheritPermissions(file.descriptor, target))
    setUsualPermissions(file.descriptor, makeTemporaryPath(target));
  if (rename(temporary.c_str(), target.c_str()) != 0)
    return makeWriteError(file.path, errno);
  temporary.clear();
  return Error::success();
}

void StagedFile::removeAbandoned(llvm::StringRef folder) {
  // An empty file may be one that its writer is about to lock, unless it is this old.
  constexpr time_t graceSeconds = 60;
  for (const std::string &path : listFolder(folder)) {
    llvm::StringRef name = llvm::sys::path::filename(path);
    if (!name.starts_with(temporaryPrefix) || !name.ends_with(temporarySuffix))
      continue;
    std::optional<File> file = llvm::expectedToOptional(File::open(path));
    struct stat status{};
    if (file && fstat(file->descriptor, &status) == 0 &&
        (status.st_size > 0 || time(nullptr) - status.st_mtime > graceSeconds) &&
        flock(file->descriptor, LOCK_EX | LOCK_NB) == 0)
      unlink(path.c_str());
  }
}

Error writeFile(llvm::StringRef path, llvm::ArrayRef<llvm::StringRef> parts) {
  TENCAST_TRY(StagedFile file, StagedFile::create(path));
  for (llvm::StringRef part : parts)
    TENCAST_CHECK(file.append(part));
  return file.commit();
}

Error checkReplaceable(llvm::StringRef path, llvm::StringRef extension) {
  uint64_t size = 0;
  if (path.ends_with(extension) || !fs::is_regular_file(path) || fs::file_size(path, size) ||
      size == 0)
    return Error::success();
  return makeError("'{0}' exists and is no {1} file, so it is not replaced", path, extension);
}

std::vector<std::string> listFolder(llvm::StringRef folder) {
  std::vector<std::string> paths;
  std::error_code code;
  for (fs::directory_iterator entry(folder, code), end; !code && entry != end;
       entry.increment(code))
    paths.push_back(entry->path());
  llvm::sort(paths);
  return paths;
}

std::string joinPath(llvm::StringRef folder, const llvm::Twine &name) {
  llvm::SmallString<256> path(folder);
  llvm::sys::path::append(path, name);
  return std::string(path);
}

} // namespace tencast
