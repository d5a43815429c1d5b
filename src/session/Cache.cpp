// An entry is one file, renamed into place whole: the weights, the symbol table, the linked library
// and a trailer. The trailer has the table's digest, and the table has those of the rest. The
// weights come first so that they can be written while the code is still being generated.
#include "session/Cache.h"

#include "options/Values.h"
#include "support/Digest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <atomic>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tencast::session {
namespace {

namespace fs = llvm::sys::fs;
using llvm::StringRef;

constexpr int64_t defaultCapacity = int64_t(8) << 30;
constexpr StringRef entrySuffix = ".tencast";

using Digits = std::array<char, digestLength>;

struct Trailer {
  uint64_t version = 1;
  /// Of the key and the table, so an entry under another's name is not taken for it.
  Digits seal{};
  uint64_t tableSize = 0;
  uint64_t librarySize = 0;
};

Digits getSeal(StringRef key, StringRef table) {
  Digits seal;
  llvm::copy(getDigest((key + table).str()), seal.begin());
  return seal;
}

/// The GNU build ID among a segment's notes, or nothing.
StringRef findBuildIdNote(const char *note, const char *end) {
  while (note + sizeof(ElfW(Nhdr)) <= end) {
    const auto *header = reinterpret_cast<const ElfW(Nhdr) *>(note);
    const char *name = note + sizeof(*header);
    const char *content = name + llvm::alignTo(header->n_namesz, 4);
    if (header->n_type == NT_GNU_BUILD_ID && StringRef(name, header->n_namesz).starts_with("GNU"))
      return {content, header->n_descsz};
    note = content + llvm::alignTo(header->n_descsz, 4);
  }
  return {};
}

/// The linker's hash of the library that holds this code, and LLVM's. Empty if it has none.
StringRef getBuildId() {
  StringRef result;
  auto visit = [](dl_phdr_info *image, size_t, void *result) -> int {
    auto self = reinterpret_cast<uintptr_t>(&getBuildId);
    bool holdsSelf = false;
    StringRef buildId;
    for (const ElfW(Phdr) &segment : llvm::ArrayRef(image->dlpi_phdr, image->dlpi_phnum)) {
      uintptr_t start = image->dlpi_addr + segment.p_vaddr;
      holdsSelf |= segment.p_type == PT_LOAD && self - start < segment.p_memsz;
      if (const auto *notes = reinterpret_cast<const char *>(start);
          segment.p_type == PT_NOTE && buildId.empty())
        buildId = findBuildIdNote(notes, notes + segment.p_memsz);
    }
    if (holdsSelf)
      *static_cast<StringRef *>(result) = buildId;
    return holdsSelf;
  };
  dl_iterate_phdr(visit, &result);
  return result;
}

StringRef getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

Expected<int64_t> getCapacity() {
  StringRef text = getVariable("TENCAST_CACHE_SIZE");
  if (text.empty())
    return defaultCapacity;
  // No unit gives npos, and so a shift of 0.
  size_t shift = 10 * (StringRef("KMG").find(llvm::toUpper(text.back())) + 1);
  int64_t count = 0;
  if (text.drop_back(shift ? 1 : 0).getAsInteger(10, count) || count < 0 ||
      count > (INT64_MAX >> shift))
    return makeError("TENCAST_CACHE_SIZE is '{0}'; give a size such as 500M or 8G, or 0 to turn "
                     "the cache off",
                     text);
  return count << shift;
}

bool isEntry(StringRef path) {
  StringRef name = llvm::sys::path::filename(path);
  return name.consume_back(entrySuffix) && name.size() == digestLength &&
         llvm::all_of(name, llvm::isHexDigit);
}

/// Marks an entry as just used. The kernel's own clock for files is too coarse to order them.
void touch(const std::string &path) {
  timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {}};
  clock_gettime(CLOCK_REALTIME, &times[1]);
  utimensat(AT_FDCWD, path.c_str(), times, 0);
}

/// Removes what killed processes left, and makes private any entry of ours that is not.
void tidy(StringRef folder) {
  StagedFile::removeAbandoned(folder);
  for (const std::string &path : listFolder(folder)) {
    struct stat status{};
    if (isEntry(path) && lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
      chmod(path.c_str(), status.st_mode & S_IRWXU);
  }
}

Expected<bundle::Loaded> readEntry(StringRef path, StringRef key, const ThreadPool &threads) {
  TENCAST_TRY(File file, File::open(path));
  // An entry is code: in a folder that others can write, run only our own or the administrator's.
  struct stat status{};
  if (fstat(file.getDescriptor(), &status) != 0 ||
      (status.st_uid != geteuid() && status.st_uid != 0))
    return makeError("another user's entry");

  Trailer trailer;
  int64_t end = status.st_size - int64_t(sizeof(trailer));
  if (end < 0)
    return makeError("no trailer");
  TENCAST_CHECK(file.read(end, sizeof(trailer), reinterpret_cast<char *>(&trailer)));
  uint64_t codeSize = llvm::SaturatingAdd(trailer.tableSize, trailer.librarySize);
  if (trailer.version != Trailer().version || std::cmp_greater(codeSize, end))
    return makeError("a damaged trailer");
  std::string code(codeSize, '\0');
  TENCAST_CHECK(file.read(end - int64_t(codeSize), codeSize, code.data()));
  StringRef table = StringRef(code).take_front(trailer.tableSize);
  StringRef library = StringRef(code).drop_front(trailer.tableSize);
  if (getSeal(key, table) != trailer.seal)
    return makeError("a damaged table");

  TENCAST_TRY(bundle::Manifest manifest, bundle::parseManifest(table));
  int64_t size = manifest.symbols.constantsSize;
  TENCAST_TRY(Pages constants, Pages::allocate(size));
  TENCAST_TRY(std::string weightsDigest,
              readAndDigest(file, 0, size, constants.getData(), threads));
  if (getDigest(library) != manifest.objectDigest || weightsDigest != manifest.weightsDigest)
    return makeError("damaged code or weights");
  return bundle::Loaded::create(std::move(manifest.symbols), library, std::move(constants));
}

} // namespace

std::string Cache::getFolder() {
  llvm::SmallString<256> folder(getVariable("TENCAST_CACHE_DIR"));
  if (!folder.empty())
    return fs::make_absolute(folder) ? "" : std::string(folder);
  // The XDG specification says to ignore a relative path.
  if (StringRef base = getVariable("XDG_CACHE_HOME"); base.starts_with("/"))
    return joinPath(base, "tencast");
  return llvm::sys::path::home_directory(folder) ? joinPath(folder, ".cache/tencast") : "";
}

Expected<Cache> Cache::fromEnvironment() {
  Cache cache;
  TENCAST_TRY(cache.capacity, getCapacity());
  if (cache.capacity > 0 && !getBuildId().empty())
    cache.folder = getFolder();
  return cache;
}

std::string Cache::getKey(StringRef modelDigest, const Options &options,
                          const ImportOptions &variant) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  const Target &target = Target::getHost();
  stream << llvm::toHex(getBuildId()) << ' ' << modelDigest << ' ' << target.triple << ' '
         << target.cpu << ' ' << target.features;
  stream << getFingerprint(options, variant);
  return getDigest(text);
}

std::string Cache::getPath(StringRef key) const { return joinPath(folder, key + entrySuffix); }

std::optional<bundle::Loaded> Cache::load(StringRef key, const ThreadPool &threads) const {
  if (folder.empty())
    return std::nullopt;
  std::optional<bundle::Loaded> loaded =
      llvm::expectedToOptional(readEntry(getPath(key), key, threads));
  if (loaded) {
    touch(getPath(key));
    tidy(folder);
  }
  return loaded;
}

Cache::Draft Cache::storeWeights(StringRef key, StringRef weights,
                                 const ThreadPool &threads) const {
  if (folder.empty() || fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all))
    return {};
  if (std::ssize(weights) > capacity) {
    trim(capacity);
    return {};
  }
  trim(capacity - std::ssize(weights));
  std::optional<StagedFile> file =
      llvm::expectedToOptional(StagedFile::create(getPath(key), StagedFile::Access::Private));
  if (!file || llvm::errorToBool(file->append(weights)))
    return {};
  return {std::make_unique<StagedFile>(std::move(*file)), getDigest(weights, threads)};
}

void Cache::store(StringRef key, Draft draft, const bundle::SymbolTable &symbols,
                  StringRef library) const {
  if (!draft.file)
    return;
  std::string table = bundle::formatManifest({symbols, getDigest(library), draft.weightsDigest});
  Trailer trailer{
      .seal = getSeal(key, table), .tableSize = table.size(), .librarySize = library.size()};
  std::string rest =
      (table + library + StringRef(reinterpret_cast<const char *>(&trailer), sizeof(trailer)))
          .str();
  if (symbols.constantsSize + std::ssize(rest) <= capacity &&
      !llvm::errorToBool(draft.file->append(rest)) && !llvm::errorToBool(draft.file->commit()))
    touch(getPath(key));
  trim(capacity);
}

void Cache::tidyOnce() {
  static std::atomic<size_t> lastFolder = 0;
  std::string folder = getFolder();
  size_t hash = std::hash<std::string>()(folder);
  if (!folder.empty() && lastFolder.exchange(hash) != hash)
    tidy(folder);
}

void Cache::trim(int64_t size) const {
  tidy(folder);
  std::vector<std::tuple<llvm::sys::TimePoint<>, std::string, int64_t>> entries;
  for (const std::string &path : listFolder(folder))
    if (fs::file_status status; isEntry(path) && !fs::status(path, status))
      entries.emplace_back(status.getLastModificationTime(), path, status.getSize());
  llvm::sort(entries, std::greater<>());
  for (const auto &[time, path, entrySize] : entries) {
    size -= entrySize;
    if (size < 0)
      unlink(path.c_str());
  }
}

} // namespace tencast::session
