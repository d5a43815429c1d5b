// Reads and writes archives with libzip.
#include "support/Zip.h"

#include <zip.h>

namespace tencast {
namespace {

using llvm::StringRef;

template <typename T, auto Release>
struct ZipReleaser {
  void operator()(T *handle) const { Release(handle); }
};
template <typename T, auto Release>
using ZipHandle = std::unique_ptr<T, ZipReleaser<T, Release>>;
using ZipArchive = ZipHandle<zip_t, zip_discard>;
using ZipSource = ZipHandle<zip_source_t, zip_source_free>;

/// The record that ends an archive, when it has no members. libzip never writes one.
constexpr std::array<char, 22> emptyArchive = {'P', 'K', 5, 6};
/// The comment of an archive is its last bytes.
constexpr StringRef ownComment = "Written by Tencast";
/// How much one call to libzip moves. It miscounts an inflation of over 4 GB.
constexpr uint64_t zipChunkBytes = 1 << 20;

Error makeDamageError() { return makeError("the archive is truncated or damaged"); }

Error makePackingError(zip_error_t *error) {
  return makeError("cannot make the archive: {0}", zip_error_strerror(error));
}

/// Null if it fails. The caller keeps its reference to `source`.
ZipArchive openArchive(const ZipSource &source, int flags) {
  ZipArchive archive(source ? zip_open_from_source(source.get(), flags, nullptr) : nullptr);
  if (archive)
    zip_source_keep(source.get());
  return archive;
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> extract(zip_t *archive, const zip_stat_t &member) {
  auto buffer = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(member.size);
  if (!buffer)
    return makeError("out of memory: unpacking needs {0} bytes", member.size);
  ZipHandle<zip_file_t, zip_fclose> file(zip_fopen_index(archive, member.index, 0));
  if (!file)
    return makeDamageError();
  for (uint64_t done = 0; done < member.size;) {
    int64_t count = zip_fread(file.get(), buffer->getBufferStart() + done,
                              std::min(member.size - done, zipChunkBytes));
    if (count <= 0)
      return makeDamageError();
    done += count;
  }
  // The read that finds the end verifies the checksum.
  if (char beyond = 0; zip_fread(file.get(), &beyond, 1) != 0)
    return makeDamageError();
  return buffer;
}

Error addMember(zip_t *archive, const ZipMember &member) {
  if (member.name.size() > UINT16_MAX)
    return makeError("the name '{0}...' is too long for an archive", member.name.substr(0, 40));
  std::vector<zip_buffer_fragment_t> fragments;
  for (StringRef part : member.parts)
    if (!part.empty())
      fragments.push_back({const_cast<uint8_t *>(part.bytes_begin()), part.size()});
  ZipSource content(
      zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), /*freep=*/0));
  int64_t index =
      content ? zip_file_add(archive, member.name.c_str(), content.get(), ZIP_FL_ENC_GUESS) : -1;
  if (index < 0)
    return makePackingError(zip_get_error(archive));
  zip_source_keep(content.get());

  constexpr uint16_t firstDate = 1 << 5 | 1; // 1980-01-01, so that equal data gives equal files.
  if (zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(archive, index, 0, firstDate, 0) != 0)
    return makePackingError(zip_get_error(archive));
  return Error::success();
}

/// A staged file as libzip's destination, so that no archive is ever whole in memory.
struct ZipSink {
  static zip_int64_t handle(void *self, void *data, zip_uint64_t length, zip_source_cmd_t command) {
    auto &sink = *static_cast<ZipSink *>(self);
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE:
      sink.position += length;
      sink.size = std::max(sink.size, sink.position);
      return sink.fails(sink.file.append({static_cast<char *>(data), length})) ? -1 : length;
    case ZIP_SOURCE_SEEK_WRITE:
      sink.position =
          zip_source_seek_compute_offset(sink.position, sink.size, data, length, nullptr);
      return sink.fails(sink.file.seek(sink.position)) ? -1 : 0;
    case ZIP_SOURCE_TELL_WRITE:
      return sink.position;
    case ZIP_SOURCE_ERROR: {
      zip_error_t error{.zip_err = ZIP_ER_WRITE};
      return zip_error_to_data(&error, data, length);
    }
    default: // The file starts empty, and its owner commits or removes it.
      return 0;
    }
  }

  bool fails(Error error) {
    if (error)
      problem = llvm::toString(std::move(error));
    return !problem.empty();
  }

  StagedFile &file;
  zip_int64_t position = 0;
  zip_int64_t size = 0;
  std::string problem;
};

} // namespace

Error readZip(StringRef bytes, llvm::function_ref<Error(StringRef, StringRef)> visit) {
  ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), /*freep=*/0, nullptr));
  ZipArchive archive = openArchive(source, ZIP_RDONLY);
  if (!archive)
    return makeDamageError();
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0)
      return makeDamageError();
    if (member.encryption_method != ZIP_EM_NONE ||
        (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE))
      return makeError("'{0}' is encrypted, or compressed in a way that NumPy does not use",
                       member.name);
    // A small file must not be able to ask for much memory. No deflated stream grows by more.
    constexpr uint64_t bestRatio = 1032;
    if (member.comp_size > bytes.size() || member.size / bestRatio > member.comp_size)
      return makeDamageError();
    TENCAST_TRY(auto content, extract(archive.get(), member));
    TENCAST_CHECK(visit(member.name, content->getBuffer()));
  }
  return Error::success();
}

Error writeZip(StagedFile &file, llvm::ArrayRef<ZipMember> members) {
  if (members.empty())
    return file.append({emptyArchive.data(), emptyArchive.size()});
  ZipSink sink{file};
  ZipSource destination(zip_source_function_create(ZipSink::handle, &sink, nullptr));
  ZipArchive archive = openArchive(destination, ZIP_TRUNCATE);
  if (!archive)
    return makeError("out of memory: cannot start an archive");
  for (const ZipMember &member : members)
    TENCAST_CHECK(addMember(archive.get(), member));
  if (zip_set_archive_comment(archive.get(), ownComment.data(), ownComment.size()) != 0 ||
      zip_close(archive.get()) != 0)
    return sink.problem.empty() ? makePackingError(zip_get_error(archive.get()))
                                : llvm::createStringError(sink.problem);
  std::ignore = archive.release(); // Closing it has freed it.
  return Error::success();
}

bool isOwnZip(StringRef archive) {
  return isZip(archive) && (archive.ends_with(ownComment) ||
                            archive == StringRef(emptyArchive.data(), emptyArchive.size()));
}

} // namespace tencast
