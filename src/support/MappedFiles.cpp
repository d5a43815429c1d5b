// Opens a model's files, and watches them.
#include "support/MappedFiles.h"

#include "support/Mapping.h"
#include "support/Pages.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

namespace tencast {
namespace {

class CopiedFile final : public llvm::MemoryBuffer {
public:
  CopiedFile(Pages pages, size_t size) : pages(std::move(pages)) {
    init(this->pages.getData(), this->pages.getData() + size, /*RequiresNullTerminator=*/false);
  }
  BufferKind getBufferKind() const override { return MemoryBuffer_Malloc; }

private:
  Pages pages;
};

bool isMapped(const llvm::MemoryBuffer &bytes) {
  return bytes.getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap;
}

} // namespace

Expected<std::shared_ptr<llvm::MemoryBuffer>> MappedFiles::get(llvm::StringRef path) {
  llvm::SmallString<256> absolute(path);
  if (llvm::sys::fs::make_absolute(absolute))
    absolute = path;
  if (auto found = files.find(absolute.str()); found != files.end())
    return found->second.bytes;

  TENCAST_TRY(File file, File::open(path));
  FileStamp stamp = file.getStamp();
  TENCAST_TRY(std::shared_ptr<llvm::MemoryBuffer> bytes, file.map());
  // This file may belong to the model that has taken the place of the others.
  for (const auto &[otherPath, other] : files)
    if (std::optional<FileStamp> now = FileStamp::find(otherPath);
        now && other.stamp && !now->isOfSameFile(*other.stamp))
      return makeChangedError(otherPath);
  files.try_emplace(std::string(absolute), bytes, stamp);
  return bytes;
}

int64_t MappedFiles::getSize() const {
  int64_t size = 0;
  for (const auto &[path, file] : files)
    size += int64_t(file.bytes->getBufferSize());
  return size;
}

Error MappedFiles::checkUnchanged() const {
  for (const auto &[path, file] : files) {
    if (!file.stamp)
      continue;
    std::optional<FileStamp> now = FileStamp::find(path);
    if (hasLostBytes(*file.bytes) || (now && now->showsWriteSince(*file.stamp)))
      return makeChangedError(path);
  }
  return Error::success();
}

void MappedFiles::forgetChanges() {
  for (auto &[path, file] : files) {
    if (!isMapped(*file.bytes)) {
      file.stamp.reset();
      continue;
    }
    guardMappings();
    if (std::optional<FileStamp> now = FileStamp::find(path);
        now && file.stamp && now->isOfSameFile(*file.stamp))
      file.stamp = now;
  }
}

Error MappedFiles::copyIntoMemory(const ThreadPool &threads) {
  MappedFiles copies = *this;
  for (auto &[path, file] : copies.files) {
    file.stamp.reset();
    if (!isMapped(*file.bytes))
      continue;
    llvm::StringRef bytes = file.bytes->getBuffer();
    TENCAST_TRY(Pages pages, Pages::allocate(std::ssize(bytes)));
    threads.forEach(int32_t(llvm::divideCeil(bytes.size(), Pages::hugePageSize)),
                    [&](int32_t task) {
                      int64_t start = task * Pages::hugePageSize;
                      llvm::copy(bytes.substr(start, Pages::hugePageSize), pages.getData() + start);
                    });
    file.bytes = std::make_shared<CopiedFile>(std::move(pages), bytes.size());
  }
  TENCAST_CHECK(checkUnchanged());
  *this = std::move(copies);
  return Error::success();
}

void MappedFiles::releasePages() const {
  for (const auto &[path, file] : files)
    file.bytes->dontNeedIfMmap();
}

} // namespace tencast
