// Writes a bundle's files, all or none.
#include "bundle/Bundle.h"
#include "bundle/EsModule.h"
#include "bundle/Glow.h"
#include "bundle/Ptx.h"
#include "bundle/Runtime.h"
#include "object/ObjectFormat.h"
#include "object/Wasm.h"
#include "support/Digest.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Triple.h"

#include <deque>
#include <unistd.h>

namespace tencast::bundle {
namespace {

namespace fs = llvm::sys::fs;
using llvm::StringRef;

Error checkFitsAddresses(const SymbolTable &symbols) {
  const std::string &triple = symbols.getTriple();
  int64_t size = symbols.constantsSize + symbols.placeholdersSize.value_or(0) +
                 symbols.getActivationsSize().value_or(0);
  if (llvm::Triple(triple).isArch32Bit() && !llvm::isInt<32>(size))
    return makeError("the model needs {0} bytes, and a program for {1} can use at most 2 GB", size,
                     triple);
  return Error::success();
}

bool hasEsModule(const object::ObjectFormat &format, const WriteOptions &options) {
  return options.withShared && &format == &object::wasm::getFormat();
}

class Writer {
public:
  Writer(const Destination &destination, Parts parts, const object::ObjectFormat &format,
         const WriteOptions &options)
      : destination(destination), code(std::move(parts.code)),
        writeConstants(std::move(parts.writeConstants)), manifest{std::move(parts.symbols)},
        name(manifest.symbols.name), format(format), options(options) {}

  Expected<std::vector<std::string>> write() {
    const SymbolTable &symbols = manifest.symbols;
    if (options.withPool) {
      TENCAST_CHECK(stageRuntime("tencast.h", abiHeader));
      TENCAST_CHECK(stageRuntime("tencast_pool.h", poolHeader));
      TENCAST_CHECK(stageRuntime("tencast_pool.c", poolSource));
    }
    if (options.withPtx)
      TENCAST_CHECK(stage(name + ".ptx", formatPtx(code.get(), symbols)));
    TENCAST_CHECK(stageWeightsAndCode());
    if (options.api == Api::Tencast) {
      TENCAST_CHECK(stage(name + ".h", formatHeader(symbols)));
      TENCAST_CHECK(stage(name + ".hpp", formatClassHeader(symbols)));
    } else {
      TENCAST_CHECK(stage(name + ".h", formatGlowHeader(symbols, options.api)));
    }
    if (hasEsModule(format, options)) {
      TENCAST_CHECK(stage(name + ".mjs", formatEsModule(symbols)));
      TENCAST_CHECK(stage(name + ".d.mts", formatEsTypes(symbols)));
    }
    for (const auto &[path, content] : options.otherFiles)
      TENCAST_CHECK(stagePath(path, content, files));
    std::vector<std::string> outdated = destination.findOutdated();
    // The process may die between two files. Weights carry no mark, so the object that vouches for
    // them goes first. The table goes last: until then, the old one does not match the rest.
    TENCAST_CHECK(stageUnlisted(name + ".json", formatManifest(manifest), lastFiles));
    for (StagedFile &file : llvm::concat<StagedFile>(files, lastFiles))
      TENCAST_CHECK(file.commit());
    for (const std::string &path : outdated)
      unlink(path.c_str());
    return paths;
  }

private:
  using Queue = std::deque<StagedFile>; ///< One is being filled while others are added.

  static Error stagePath(StringRef path, StringRef content, Queue &queue) {
    TENCAST_TRY(StagedFile staged, StagedFile::create(path));
    return queue.emplace_back(std::move(staged)).append(content);
  }

  Error stageUnlisted(const std::string &file, StringRef content, Queue &queue) {
    return stagePath(paths.emplace_back(joinPath(destination.getFolder(), file)), content, queue);
  }

  Error stage(const std::string &file, StringRef content) {
    manifest.files.own[file] = getDigest(content);
    return stageUnlisted(file, content, files);
  }

  Error stageRuntime(const std::string &file, StringRef content) {
    manifest.files.runtime[file] = getDigest(content);
    return stageUnlisted(file, content, files);
  }

  Error stageWeightsAndCode() {
    int64_t size = manifest.symbols.constantsSize;
    if (options.embedsWeights) {
      TENCAST_TRY(Pages region, Pages::allocate(size));
      return stageFrom(region.getData());
    }
    TENCAST_CHECK(stageUnlisted(name + ".weights.bin", "", lastFiles));
    TENCAST_CHECK(lastFiles.back().fill(size, [&](char *region) { return stageFrom(region); }));
    manifest.files.own[name + ".weights.bin"] = manifest.weightsDigest;
    return Error::success();
  }

  /// Five times their size, so it is written in place.
  Error stageGlowWeights(StringRef weights) {
    std::string file = name + ".weights.txt";
    int64_t size = getGlowWeightsSize(std::ssize(weights));
    TENCAST_CHECK(stageUnlisted(file, "", lastFiles));
    return lastFiles.back().fill(size, [&](char *text) {
      formatGlowWeights(weights, text);
      manifest.files.own[file] = getDigest(StringRef(text, size));
      return destination.checkWeights(file, StringRef(text, size));
    });
  }

  /// Computes the weights in `region`, and stages all that depends on them.
  Error stageFrom(char *region) {
    TENCAST_CHECK(writeConstants(region));
    StringRef weights(region, manifest.symbols.constantsSize);
    TENCAST_CHECK(destination.checkWeights(name + ".weights.bin", weights));
    manifest.weightsDigest = getDigest(weights);
    if (options.api != Api::Tencast && !options.embedsWeights)
      TENCAST_CHECK(stageGlowWeights(weights));

    TENCAST_TRY(native::Object object,
                emitObject(std::move(code), manifest.symbols,
                           {weights, options.api, options.listings, options.flushesDenormals}));
    object::FileNames names = format.getFileNames(name);
    TENCAST_CHECK(stage(names.object, object.bytes));
    manifest.objectDigest = manifest.files.own[names.object];
    if (options.withShared) {
      llvm::Triple triple(manifest.symbols.getTriple());
      TENCAST_TRY(object::LinkedFiles linked,
                  format.link(object.bytes, names.sharedLibrary, triple, object.stackSize));
      TENCAST_CHECK(stage(names.sharedLibrary, linked.sharedLibrary));
      if (!names.importLibrary.empty())
        TENCAST_CHECK(stage(names.importLibrary, linked.importLibrary));
    }
    if (options.withStatic) {
      TENCAST_TRY(std::string library, format.archive(object.bytes, names.object));
      TENCAST_CHECK(stage(names.staticLibrary, library));
    }
    if (options.listings.llvm)
      TENCAST_CHECK(stage(name + ".ll", object.llvm));
    return options.listings.assembly ? stage(name + ".s", object.assembly) : Error::success();
  }

  const Destination &destination;
  native::Module code;
  std::function<Error(char *region)> writeConstants;
  Manifest manifest;
  std::string name;
  const object::ObjectFormat &format;
  const WriteOptions &options;
  std::vector<std::string> paths;
  Queue files;
  Queue lastFiles;
};

} // namespace

std::vector<std::string> listFileNames(StringRef name, const object::ObjectFormat &format,
                                       const WriteOptions &options) {
  std::vector<std::string> files;
  auto add = [&](bool isWanted, const llvm::Twine &file) {
    if (isWanted)
      files.push_back(file.str());
  };
  object::FileNames code = format.getFileNames(name);
  add(true, name + ".h");
  add(true, code.object);
  add(true, name + ".json");
  add(options.api == Api::Tencast, name + ".hpp");
  add(!options.embedsWeights, name + ".weights.bin");
  add(!options.embedsWeights && options.api != Api::Tencast, name + ".weights.txt");
  add(options.withShared, code.sharedLibrary);
  add(options.withShared && !code.importLibrary.empty(), code.importLibrary);
  add(hasEsModule(format, options), name + ".mjs");
  add(hasEsModule(format, options), name + ".d.mts");
  add(options.withStatic, code.staticLibrary);
  add(options.listings.llvm, name + ".ll");
  add(options.listings.assembly, name + ".s");
  add(options.withPtx, name + ".ptx");
  for (StringRef file : {"tencast.h", "tencast_pool.h", "tencast_pool.c"})
    add(options.withPool, file);
  return files;
}

Expected<std::vector<std::string>> write(const Destination &destination, Parts parts,
                                         const WriteOptions &options) {
  StringRef folder = destination.getFolder();
  parts.symbols.embedsWeights = options.embedsWeights;
  parts.symbols.isContiguous = options.isContiguous;
  parts.symbols.hasSharedLibrary = options.withShared;
  TENCAST_TRY(const auto &format, object::ObjectFormat::get(parts.symbols.getTriple()));
  TENCAST_CHECK(checkFitsAddresses(parts.symbols));
  if (options.api != Api::Tencast)
    TENCAST_CHECK(checkFitsGlow(parts.symbols));

  // The folders made here go again if they end up empty, which is after a failure.
  std::vector<std::string> newFolders;
  for (StringRef path = folder; !path.empty() && !fs::exists(path);
       path = llvm::sys::path::parent_path(path))
    newFolders.push_back(path.str());
  llvm::scope_exit removeEmptyFolders([&] {
    for (const std::string &path : newFolders)
      rmdir(path.c_str());
  });
  if (std::error_code code = fs::create_directories(folder, /*IgnoreExisting=*/true, fs::all_all))
    return makeError("cannot create the folder '{0}': {1}", folder, code.message());
  StagedFile::removeAbandoned(folder);
  return Writer(destination, std::move(parts), format, options).write();
}

} // namespace tencast::bundle
