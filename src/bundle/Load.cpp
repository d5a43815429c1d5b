// Finds a bundle's files, checks that they belong together, and loads them.
#include "bundle/Bundle.h"
#include "object/ObjectFormat.h"
#include "support/Digest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace tencast::bundle {
namespace {

namespace fs = llvm::sys::fs;
using llvm::StringRef;

constexpr StringRef tableSuffix = ".json";

std::string getSibling(StringRef table, StringRef suffix) {
  return (table.drop_back(tableSuffix.size()) + suffix).str();
}

/// How the names end of the files that show a table to be a bundle's: its weights, and its object
/// in any format.
std::vector<std::string> listPartSuffixes() {
  std::vector<std::string> suffixes = {".weights.bin"};
  for (const object::ObjectFormat *format : object::ObjectFormat::getAll())
    suffixes.push_back(format->getFileNames("").object);
  return suffixes;
}

Expected<std::string> findTable(StringRef path) {
  if (!fs::is_directory(path))
    return path.str();
  std::vector<std::string> tables = listFolder(path);
  llvm::erase_if(tables, [](StringRef file) {
    return !file.ends_with(tableSuffix) || llvm::none_of(listPartSuffixes(), [&](StringRef suffix) {
      return fs::exists(getSibling(file, suffix));
    });
  });
  if (tables.empty())
    return makeError("the folder '{0}' holds no bundle; give a model's file, or the folder that "
                     "`tencast compile` wrote",
                     path);
  if (tables.size() > 1)
    return makeError("the folder '{0}' holds several bundles; give one of {1}", path,
                     llvm::join(tables, ", "));
  return tables.front();
}

Expected<Manifest> readManifest(StringRef table) {
  TENCAST_TRY(auto text, readFile(table));
  Expected<Manifest> manifest = parseManifest(text->getBuffer());
  if (!manifest)
    return withContext(table, manifest.takeError());
  return manifest;
}

Error makeMismatchError(StringRef file, StringRef table) {
  return makeError("'{0}' does not match '{1}': it is damaged, or from another compilation; "
                   "remove it, and compile the model again",
                   file, table);
}

Expected<size_t> chooseEntry(const SymbolTable &symbols, StringRef name) {
  std::vector<llvm::ArrayRef<Entry>> points = symbols.getEntryPoints();
  auto getName = [](llvm::ArrayRef<Entry> variants) { return variants.front().name; };
  auto found = std::ranges::find(points, name, getName);
  if (name.empty() && points.size() == 1)
    found = points.begin();
  if (found == points.end() && getName(points.front()).empty())
    return makeError("the bundle has no entry point '{0}'; its only one has no name", name);
  if (found == points.end())
    return makeError("the bundle has {0}; choose one of '{1}' with --entry, or entry= in Python",
                     name.empty() ? "several entry points"
                                  : ("no entry point '" + name + "'").str(),
                     llvm::join(llvm::map_range(points, getName), "', '"));
  const Entry *best = llvm::find_if(found->drop_back(), [](const Entry &variant) {
    return !llvm::errorToBool(variant.target.checkRunsOnHost());
  });
  TENCAST_CHECK(best->target.checkRunsOnHost());
  return best - symbols.entries.data();
}

/// The code has the last word on the CPU: of AArch64's features, LLVM detects only a few.
Error passUnfitVariants(Loaded &loaded) {
  while (loaded.function(nullptr) == TENCAST_BAD_CPU) {
    const Entry &unfit = loaded.getEntry();
    if (++loaded.entryIndex == loaded.symbols.entries.size() ||
        loaded.getEntry().name != unfit.name)
      return makeError("it was compiled for the CPU {0}, and this machine lacks some of its "
                       "instructions; compile it again with another --cpu",
                       unfit.target.cpu);
    TENCAST_TRY(void *function, loaded.library->lookup(loaded.getEntry().prefix + "_run"));
    loaded.function = reinterpret_cast<Loaded::Function>(function);
  }
  return Error::success();
}

Expected<Pages> readWeights(StringRef table, const Manifest &manifest, const ThreadPool &threads) {
  int64_t size = manifest.symbols.constantsSize;
  TENCAST_TRY(File weights, File::open(getSibling(table, ".weights.bin")));
  if (weights.getSize() != size)
    return makeMismatchError(weights.getPath(), table);
  TENCAST_TRY(Pages constants, Pages::allocate(size));
  TENCAST_TRY(std::string digest, readAndDigest(weights, 0, size, constants.getData(), threads));
  if (digest != manifest.weightsDigest)
    return makeMismatchError(weights.getPath(), table);
  return constants;
}

/// A GPU's code never uses its embedded weights, so they are handed over as if a file had held
/// them.
Error takeEmbeddedWeights(Loaded &loaded) {
  TENCAST_TRY(void *weights, loaded.library->lookup(loaded.symbols.name + "_weights"));
  TENCAST_TRY(loaded.constants, Pages::allocate(loaded.symbols.constantsSize));
  std::copy_n(static_cast<const char *>(weights), loaded.symbols.constantsSize,
              loaded.constants.getData());
  loaded.symbols.embedsWeights = false;
  return Error::success();
}

} // namespace

bool isBundlePath(StringRef path) { return path.ends_with(tableSuffix) || fs::is_directory(path); }

bool isPartOfBundle(StringRef path) {
  return llvm::any_of(listPartSuffixes(), [&](StringRef suffix) { return path.ends_with(suffix); });
}

std::vector<std::string> listFiles(StringRef path) {
  std::optional<std::string> table = llvm::expectedToOptional(findTable(path));
  auto manifest = table ? llvm::expectedToOptional(readManifest(*table)) : std::nullopt;
  if (!manifest)
    return {};
  std::vector<std::string> files{*table};
  for (const auto &[file, digest] : manifest->files.own)
    files.push_back(joinPath(llvm::sys::path::parent_path(*table), file));
  return files;
}

Expected<SymbolTable> readSymbols(StringRef path) {
  TENCAST_TRY(std::string table, findTable(path));
  TENCAST_TRY(Manifest manifest, readManifest(table));
  return std::move(manifest.symbols);
}

Expected<Loaded> Loaded::create(SymbolTable symbols, StringRef library, Pages constants,
                                size_t entryIndex) {
  const Entry &entry = symbols.entries[entryIndex];
  TENCAST_TRY(auto loaded, object::SharedLibrary::load(library));
  TENCAST_TRY(void *function, loaded->lookup(entry.prefix + "_run"));
  TENCAST_TRY(void *address, loaded->lookup(entry.prefix + "_descriptor"));
  const auto *descriptor = static_cast<const tencast_descriptor *>(address);
  if (descriptor->abi_version > TENCAST_ABI_VERSION)
    return makeError("the bundle has ABI version {0}, and this Tencast calls up to version {1}; "
                     "upgrade Tencast",
                     descriptor->abi_version, TENCAST_ABI_VERSION);
  if (std::cmp_not_equal(descriptor->constants_size, symbols.constantsSize) ||
      descriptor->input_count != entry.signature.inputs.size() ||
      descriptor->output_count != entry.signature.outputs.size() ||
      descriptor->dim_count != entry.signature.dims.size())
    return makeError("the code of '{0}' does not match its symbol table", symbols.name);
  return Loaded{std::move(symbols), entryIndex, std::move(constants), std::move(loaded),
                reinterpret_cast<Function>(function)};
}

Expected<Loaded> load(StringRef path, StringRef entryName, const ThreadPool &threads) {
  TENCAST_TRY(std::string table, findTable(path));
  TENCAST_TRY(Manifest manifest, readManifest(table));
  Expected<size_t> entry = chooseEntry(manifest.symbols, entryName);
  if (!entry)
    return withContext(table, entry.takeError());

  auto format = object::ObjectFormat::get(manifest.symbols.getTriple());
  if (!format)
    return withContext(table, format.takeError());
  TENCAST_TRY(auto object, readFile(getSibling(table, format->getFileNames("").object)));
  if (getDigest(object->getBuffer()) != manifest.objectDigest)
    return makeMismatchError(object->getBufferIdentifier(), table);

  Pages constants;
  if (!manifest.symbols.embedsWeights) {
    TENCAST_TRY(constants, readWeights(table, manifest, threads));
  }
  TENCAST_TRY(std::string library, object::linkSharedLibrary(object->getBuffer()));
  TENCAST_TRY(Loaded loaded,
              Loaded::create(std::move(manifest.symbols), library, std::move(constants), *entry));
  TENCAST_CHECK(withContext(table, passUnfitVariants(loaded)));
  if (loaded.symbols.embedsWeights && loaded.symbols.isForGpu())
    TENCAST_CHECK(takeEmbeddedWeights(loaded));
  return loaded;
}

} // namespace tencast::bundle
