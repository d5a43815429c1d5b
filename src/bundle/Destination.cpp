// Knows a bundle's files by the hashes in its table, and without one by their content.
#include "bundle/Destination.h"

#include "bundle/Glow.h"
#include "bundle/Manifest.h"
#include "bundle/Runtime.h"
#include "object/Coff.h"
#include "object/ObjectFormat.h"
#include "support/Digest.h"
#include "support/Overwrites.h"

#include "tencast.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Object/Archive.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SHA256.h"

namespace tencast::bundle {
namespace {

using llvm::StringRef;
using object::ObjectFormat;

/// What an object and its listings call their source.
constexpr StringRef ourSourceName = "tencast";

/// The SHA-256 of tencast.h, tencast_pool.h and tencast_pool.c, as they lie beside the tables that
/// have no `hashes.runtime`.
constexpr auto unlistedRuntime = std::to_array<llvm::StringLiteral>({
    "160da141206d740421cf6a99e36dc26f3f8ce95c37bdea4014b48c041bb4d6b8",
    "e5fca84b8361d270d733d5ef92dbe6287551f2413d3c6c5d83071005fdd06b53",
    "6b2b8316438e895ca200cfcda7c7633e41b75da8f946cc9f94e27a125f8683b6",
});

Error makeNoBundleError(StringRef path) {
  return makeForeignFileError(path, "a file of an earlier bundle");
}

/// Null unless there is a regular file that can be read.
std::shared_ptr<llvm::MemoryBuffer> mapIfPresent(StringRef folder, const llvm::Twine &file) {
  auto content = llvm::expectedToOptional(mapFile(resolvePath(joinPath(folder, file))));
  return content ? std::move(*content) : nullptr;
}

std::optional<FileDigests> readEarlierTable(StringRef folder, StringRef name) {
  auto text = mapIfPresent(folder, name + ".json");
  return text ? readFileDigests(text->getBuffer()) : std::nullopt;
}

/// The size of the constants, if `bytes` are an object or a library with nothing but our code.
std::optional<int64_t> readSizeFromCode(StringRef bytes) {
  namespace object = llvm::object;
  std::unique_ptr<llvm::MemoryBuffer> aligned;
  if (bytes.starts_with(object::ArchiveMagic)) {
    auto archive = llvm::expectedToOptional(object::Archive::create({bytes, ""}));
    if (!archive)
      return std::nullopt;
    std::vector<StringRef> members;
    Error error = Error::success();
    for (const object::Archive::Child &member : (*archive)->children(error))
      members.push_back(llvm::expectedToOptional(member.getBuffer()).value_or(""));
    if (llvm::errorToBool(std::move(error)) || members.size() != 1)
      return std::nullopt;
    aligned = llvm::MemoryBuffer::getMemBufferCopy(members.front());
    bytes = aligned->getBuffer();
  }
  auto file = llvm::expectedToOptional(object::ObjectFile::createObjectFile({bytes, ""}));
  for (const ObjectFormat *format : ObjectFormat::getAll()) {
    if (!file || !format->comesOnlyFrom(**file, ourSourceName))
      continue;
    StringRef field = format->findData(**file, "_descriptor")
                          .substr(offsetof(tencast_descriptor, constants_size));
    if (field.size() >= sizeof(uint64_t))
      return llvm::support::endian::read64le(field.data());
  }
  return std::nullopt;
}

class EarlierBundle {
public:
  EarlierBundle(StringRef folder, StringRef name)
      : folder(folder), name(name), table(readEarlierTable(folder, name)) {}

  bool wrote(StringRef file, StringRef content) const {
    if (content.empty() || isListed(file, content))
      return true;
    if (file == "tencast.h" || file == "tencast_pool.h" || file == "tencast_pool.c")
      return llvm::is_contained({abiHeader, poolHeader, poolSource}, content) ||
             llvm::is_contained(
                 unlistedRuntime,
                 llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(content)),
                             /*LowerCase=*/true));
    if (file.ends_with(".weights.bin"))
      return llvm::is_contained(listWeightsSizes(), std::ssize(content));
    if (file.ends_with(".weights.txt"))
      return llvm::is_contained(llvm::map_range(listWeightsSizes(), getGlowWeightsSize),
                                std::ssize(content));
    if (file.ends_with(".json"))
      return table || isCutTable(content);
    if (file.ends_with(".h") || file.ends_with(".hpp") || file.ends_with(".ptx") ||
        file.ends_with(".mjs") || file.ends_with(".d.mts"))
      return hasBanner(content);
    if (file.ends_with(".ll"))
      return content.starts_with(("; ModuleID = '" + ourSourceName + "'").str());
    if (file.ends_with(".s")) // Some targets' attributes come first.
      return content.take_front(2048).contains(("\t.file\t\"" + ourSourceName + "\"").str());
    return readSizeFromCode(content).has_value() || isImportLibrary(content);
  }

private:
  /// It holds only names, so one that offers just a bundle's is as good as ours.
  bool isImportLibrary(StringRef content) const {
    std::vector<std::string> imports = object::coff::listImports(content);
    return llvm::is_contained(imports, name + "_check") &&
           llvm::is_contained(imports, name + "_reset") &&
           llvm::all_of(imports, [&](StringRef symbol) { return symbol.contains(name); });
  }

  bool isListed(StringRef file, StringRef content) const {
    if (!table)
      return false;
    const auto &digests = table->own.contains(file.str()) ? table->own : table->runtime;
    auto found = digests.find(file.str());
    return found != digests.end() && found->second == getDigest(content);
  }

  bool hasBanner(StringRef header) const { return header.starts_with(getBannerStart(name)); }

  /// Whether it is the start of a table, whose keys are sorted.
  static bool isCutTable(StringRef text) {
    return (text.starts_with("{\n  \"checks\": ") || text.starts_with("{\n  \"device\": ") ||
            text.starts_with("{\n  \"embedded_weights\": ")) &&
           !text.rtrim().ends_with("\n}");
  }

  /// The sizes of the constants by those files that the table does not list. They come from a
  /// compilation whose own table was removed or never written, and so may the weights.
  std::vector<int64_t> listWeightsSizes() const {
    std::vector<std::string> files = {name + ".h", name + ".hpp"};
    for (const ObjectFormat *format : ObjectFormat::getAll()) {
      object::FileNames code = format->getFileNames(name);
      llvm::append_values(files, code.object, code.sharedLibrary, code.staticLibrary);
    }
    std::vector<int64_t> sizes;
    for (const std::string &file : files) {
      auto content = mapIfPresent(folder, file);
      if (!content || isListed(file, content->getBuffer()))
        continue;
      StringRef bytes = content->getBuffer();
      if (std::optional<int64_t> size = readSizeFromCode(bytes))
        sizes.push_back(*size);
      for (StringRef before : {"_CONSTANTS_SIZE ", "_CONSTANT_MEM_SIZE ", " room = size_t("}) {
        StringRef number = hasBanner(bytes) ? bytes.split(before).second : "";
        if (int64_t size = 0; !number.consumeInteger(10, size))
          sizes.push_back(size);
      }
    }
    return sizes;
  }

  StringRef folder;
  std::string name;
  std::optional<FileDigests> table;
};

} // namespace

Expected<Destination> Destination::claim(StringRef folder, StringRef name,
                                         llvm::ArrayRef<std::string> files,
                                         std::vector<std::string> inputs) {
  Destination destination;
  destination.folder = folder;
  destination.name = name;
  destination.files = files;
  destination.inputs = std::move(inputs);
  EarlierBundle earlier(folder, name);
  for (const std::string &file : files) {
    std::string path = joinPath(folder, file);
    auto content = mapIfPresent(folder, file);
    if (content ? earlier.wrote(file, content->getBuffer())
                : !llvm::sys::fs::exists(resolvePath(path)))
      continue;
    if (!content || !StringRef(file).contains(".weights."))
      return makeNoBundleError(path);
    destination.doubtfulWeights.push_back(file);
  }
  return destination;
}

Error Destination::checkWeights(StringRef file, StringRef content) const {
  auto old = llvm::is_contained(doubtfulWeights, file) ? mapIfPresent(folder, file) : nullptr;
  if (old && !content.starts_with(old->getBuffer()))
    return makeNoBundleError(joinPath(folder, file));
  return Error::success();
}

std::vector<std::string> Destination::findOutdated() const {
  std::vector<std::string> outdated;
  FileDigests table = readEarlierTable(folder, name).value_or(FileDigests());
  for (const auto &[file, digest] : table.own) {
    std::string path = joinPath(folder, file);
    if (llvm::is_contained(files, file) || file != llvm::sys::path::filename(file) ||
        findSameFile(path, inputs))
      continue;
    if (auto content = mapIfPresent(folder, file);
        content && getDigest(content->getBuffer()) == digest)
      outdated.push_back(path);
  }
  return outdated;
}

} // namespace tencast::bundle
