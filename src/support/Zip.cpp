// Reads and writes ZIP's records, which PKWARE's APPNOTE specifies. zlib does the inflating.
#include "support/Zip.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"

#define ZLIB_CONST
#include <zlib.h>

namespace tencast {
namespace {

using llvm::StringRef;

constexpr StringRef memberMark = "PK\3\4";
constexpr StringRef entryMark = "PK\1\2";
constexpr StringRef endMark = "PK\5\6";
constexpr StringRef end64Mark = "PK\6\6";
constexpr StringRef locatorMark = "PK\6\7";
constexpr uint64_t endSize = 22;
constexpr uint64_t locatorSize = 20;
/// What a 32-bit field holds when its value is in a ZIP64 record.
constexpr uint64_t seeZip64 = 0xffffffff;
constexpr uint64_t zip64Tag = 1;
constexpr uint64_t zip64Version = 45;
constexpr uint64_t encryptedFlag = 1;
constexpr uint64_t utf8Flag = 1 << 11;
constexpr uint64_t stored = 0;
constexpr uint64_t deflated = 8;

Error makeDamageError() { return makeError("the archive is truncated or damaged"); }

/// Reads little-endian fields. Past the end it gives zeros, and remembers.
class Reader {
public:
  Reader(StringRef bytes, uint64_t offset) : rest(bytes.substr(offset)) {}

  StringRef take(uint64_t size) {
    failed |= size > rest.size();
    StringRef taken = rest.take_front(size);
    rest = rest.substr(size);
    return taken;
  }
  uint64_t read(uint64_t size) {
    uint64_t value = 0;
    for (char byte : llvm::reverse(take(size)))
      value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }
  void expect(StringRef mark) { failed |= take(mark.size()) != mark; }
  bool hasFailed() const { return failed; }

private:
  StringRef rest;
  bool failed = false;
};

struct Field {
  int size;
  uint64_t value;
};

std::string encode(std::initializer_list<Field> fields) {
  std::string bytes;
  for (Field field : fields)
    for (int i = 0; i < field.size; ++i)
      bytes += static_cast<char>(field.value >> (8 * i));
  return bytes;
}

uint32_t updateChecksum(uint32_t checksum, StringRef bytes) {
  // A null pointer would reset it.
  return bytes.empty() ? checksum : crc32_z(checksum, bytes.bytes_begin(), bytes.size());
}

/// Replaces the fields that overflowed 32 bits by their values from the ZIP64 extra field.
void readZip64Fields(StringRef extra, std::initializer_list<uint64_t *> fields) {
  for (Reader reader(extra, 0); !reader.hasFailed();) {
    uint64_t tag = reader.read(2);
    Reader values(reader.take(reader.read(2)), 0);
    for (uint64_t *field : fields)
      if (tag == zip64Tag && *field == seeZip64)
        *field = values.read(8);
  }
}

Expected<ZipMember> readEntry(StringRef archive, Reader &entry) {
  ZipMember member;
  entry.expect(entryMark);
  entry.take(4); // Versions.
  uint64_t flags = entry.read(2);
  uint64_t method = entry.read(2);
  entry.take(4); // Time and date.
  member.checksum = entry.read(4);
  uint64_t packedSize = entry.read(4);
  member.size = entry.read(4);
  uint64_t nameSize = entry.read(2);
  uint64_t extraSize = entry.read(2);
  uint64_t commentSize = entry.read(2);
  entry.take(8); // Disk and attributes.
  uint64_t offset = entry.read(4);
  member.name = entry.take(nameSize);
  readZip64Fields(entry.take(extraSize), {&member.size, &packedSize, &offset});
  entry.take(commentSize);

  Reader local(archive, offset);
  local.expect(memberMark);
  local.take(22); // What the entry has already said.
  uint64_t localNameSize = local.read(2);
  local.take(localNameSize + local.read(2));
  member.packed = local.take(packedSize);
  if (entry.hasFailed() || local.hasFailed())
    return makeDamageError();
  if ((flags & encryptedFlag) || (method != stored && method != deflated))
    return makeError("'{0}' is encrypted, or compressed in a way that NumPy does not use",
                     member.name);
  member.isDeflated = method == deflated;
  return member;
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> inflateAll(StringRef packed, uint64_t size) {
  constexpr uint64_t bestRatio = 1032; // No deflated stream grows by more.
  if (size / bestRatio > packed.size())
    return makeDamageError();
  auto buffer = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(size);
  z_stream stream{};
  if (!buffer || inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    return makeError("out of memory: unpacking needs {0} bytes", size);
  llvm::scope_exit end([&] { inflateEnd(&stream); });

  stream.next_in = packed.bytes_begin();
  stream.next_out = reinterpret_cast<Bytef *>(buffer->getBufferStart());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, UINT32_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  if (status != Z_STREAM_END || stream.total_out != size)
    return makeDamageError();
  return buffer;
}

} // namespace

Expected<std::unique_ptr<llvm::MemoryBuffer>> ZipMember::extract() const {
  auto content = llvm::MemoryBuffer::getMemBuffer(packed, name, /*RequiresNullTerminator=*/false);
  if (isDeflated) {
    TENCAST_TRY(content, inflateAll(packed, size));
  }
  if (updateChecksum(0, content->getBuffer()) != checksum)
    return makeDamageError();
  return content;
}

Expected<std::vector<ZipMember>> listZip(StringRef archive) {
  if (archive.size() < endSize)
    return makeDamageError();
  uint64_t endOffset = archive.drop_back(endSize - endMark.size()).rfind(endMark);
  Reader end(archive, endOffset);
  end.take(10); // Mark and disks.
  uint64_t count = end.read(2);
  end.take(4); // The directory's size.
  uint64_t directoryOffset = end.read(4);

  Reader locator(archive, endOffset - locatorSize);
  if (!end.hasFailed() && locator.take(4) == locatorMark) {
    locator.take(4); // Disk.
    end = Reader(archive, locator.read(8));
    end.expect(end64Mark);
    end.take(28); // Size, versions and disks.
    count = end.read(8);
    end.take(8); // The directory's size.
    directoryOffset = end.read(8);
  }
  if (end.hasFailed())
    return makeDamageError();

  std::vector<ZipMember> members;
  for (Reader directory(archive, directoryOffset); members.size() < count;) {
    TENCAST_TRY(ZipMember member, readEntry(archive, directory));
    members.push_back(std::move(member));
  }
  return members;
}

// Every size and offset goes in ZIP64's form, so small archives take the same path as huge ones.
Error ZipWriter::add(StringRef name, llvm::ArrayRef<StringRef> parts) {
  if (name.size() > UINT16_MAX)
    return makeError("the name '{0}...' is too long for an archive", name.take_front(40));
  uint64_t size = 0;
  uint32_t checksum = 0;
  for (StringRef part : parts) {
    size += part.size();
    checksum = updateChecksum(checksum, part);
  }

  constexpr uint64_t firstDate = 1 << 5 | 1; // 1980-01-01, so that equal data gives equal files.
  std::string common =
      encode({{2, zip64Version}, {2, utf8Flag}, {2, stored}, {2, 0}, {2, firstDate}}) +
      encode({{4, checksum}, {4, seeZip64}, {4, seeZip64}, {2, name.size()}});
  std::string header = memberMark.str() + common + encode({{2, 20}}) + name.str() +
                       encode({{2, zip64Tag}, {2, 16}, {8, size}, {8, size}});
  directory += entryMark.str() + encode({{2, zip64Version}}) + common +
               encode({{2, 28}, {2, 0}, {8, 0}, {4, seeZip64}}) + name.str() +
               encode({{2, zip64Tag}, {2, 24}, {8, size}, {8, size}, {8, offset}});
  ++count;
  offset += header.size() + size;

  TENCAST_CHECK(file.append(header));
  for (StringRef part : parts)
    TENCAST_CHECK(file.append(part));
  return Error::success();
}

bool ZipWriter::wrote(StringRef archive) {
  return archive.starts_with(endMark) ||
         archive.starts_with(memberMark.str() +
                             encode({{2, zip64Version}, {2, utf8Flag}, {2, stored}, {2, 0}}));
}

Error ZipWriter::finish() {
  // NumPy knows an empty archive only if it starts with the plain end record.
  if (count == 0)
    return file.append(endMark.str() + std::string(18, '\0'));
  uint64_t size = directory.size();
  uint64_t shortCount = std::min<uint64_t>(count, UINT16_MAX);
  return file.append(
      directory + end64Mark.str() + encode({{8, 44}, {2, zip64Version}, {2, zip64Version}}) +
      encode({{8, 0}, {8, count}, {8, count}, {8, size}, {8, offset}}) + locatorMark.str() +
      encode({{4, 0}, {8, offset + size}, {4, 1}}) + endMark.str() +
      encode({{4, 0}, {2, shortCount}, {2, shortCount}, {4, std::min(size, seeZip64)}}) +
      encode({{4, std::min(offset, seeZip64)}, {2, 0}}));
}

} // namespace tencast
