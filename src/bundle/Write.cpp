// Writes a bundle's files, all or none.
#include "bundle/Bundle.h"
#include "bundle/Glow.h"
#include "bundle/Runtime.h"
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
  const std::string &triple = symbols.entries.front().target.triple;
  int64_t size = symbols.constantsSize + symbols.placeholdersSize.value_or(0) +
                 symbols.getActivationsSize().value_or(0);
  if (llvm::Triple(triple).isArch32Bit() && !llvm::isInt<32>(size))
    return makeError("the model needs {0} bytes, and a program for {1} can use at most 2 GB", size,
                     triple);
  return Error::success();
}

class Writer {
public:
  Writer(StringRef folder, Parts parts, const WriteOptions &options)
      : folder(folder), code(std::move(parts.code)),
        writeConstants(std::move(parts.writeConstants)), manifest{std::move(parts.symbols)},
        name(manifest.symbols.name), options(options) {}

  Expected<std::vector<std::string>> write() {
    const SymbolTable &symbols = manifest.symbols;
    if (options.withPool) {
      TENCAST_CHECK(stageShared("tencast.h", abiHeader));
      TENCAST_CHECK(stageShared("tencast_pool.h", poolHeader));
      TENCAST_CHECK(stageShared("tencast_pool.c", poolSource));
    }
    TENCAST_CHECK(stageWeightsAndCode());
    if (options.api == Api::Tencast) {
      TENCAST_CHECK(stage(name + ".h", formatHeader(symbols)));
      TENCAST_CHECK(stage(name + ".hpp", formatClassHeader(symbols)));
    } else {
      TENCAST_CHECK(stage(name + ".h", formatGlowHeader(symbols, options.api)));
    }
    std::vector<std::string> outdated = findOutdated();
    // The table goes last. If the process dies in between, the old one no longer matches the rest.
    TENCAST_CHECK(stageShared(name + ".json", formatManifest(manifest)));
    for (StagedFile &file : files)
      TENCAST_CHECK(file.commit());
    for (const std::string &path : outdated)
      unlink(path.c_str());
    return paths;
  }

private:
  /// A file that the table does not list.
  Error stageShared(const std::string &file, StringRef content) {
    paths.push_back(joinPath(folder, file));
    TENCAST_TRY(StagedFile staged, StagedFile::create(paths.back()));
    return files.emplace_back(std::move(staged)).append(content);
  }

  Error stage(const std::string &file, StringRef content) {
    manifest.files[file] = getDigest(content);
    return stageShared(file, content);
  }

  Error stageWeightsAndCode() {
    int64_t size = manifest.symbols.constantsSize;
    if (options.embedsWeights) {
      TENCAST_TRY(Pages region, Pages::allocate(size));
      return stageFrom(region.getData());
    }
    TENCAST_CHECK(stageShared(name + ".weights.bin", ""));
    TENCAST_CHECK(files.back().fill(size, [&](char *region) { return stageFrom(region); }));
    manifest.files[name + ".weights.bin"] = manifest.weightsDigest;
    return Error::success();
  }

  /// Five times their size, so it is written in place.
  Error stageGlowWeights(StringRef weights) {
    std::string file = name + ".weights.txt";
    int64_t size = getGlowWeightsSize(std::ssize(weights));
    TENCAST_CHECK(stageShared(file, ""));
    return files.back().fill(size, [&](char *text) {
      formatGlowWeights(weights, text);
      manifest.files[file] = getDigest(StringRef(text, size));
      return Error::success();
    });
  }

  /// Computes the weights in `region`, and stages all that depends on them.
  Error stageFrom(char *region) {
    TENCAST_CHECK(writeConstants(region));
    StringRef weights(region, manifest.symbols.constantsSize);
    manifest.weightsDigest = getDigest(weights);
    if (options.api != Api::Tencast && !options.embedsWeights)
      TENCAST_CHECK(stageGlowWeights(weights));

    TENCAST_TRY(backend::Object object,
                emitObject(std::move(code), manifest.symbols,
                           {weights, options.api, options.listings, options.flushesDenormals}));
    TENCAST_CHECK(stage(name + ".o", object.bytes));
    manifest.objectDigest = manifest.files[name + ".o"];
    if (options.withShared) {
      std::string file = "lib" + name + ".so";
      const std::string &triple = manifest.symbols.entries.front().target.triple;
      TENCAST_TRY(std::string library, backend::linkSharedLibrary(object.bytes, file, triple));
      TENCAST_CHECK(stage(file, library));
    }
    if (options.withStatic) {
      TENCAST_TRY(std::string library, backend::archive(object.bytes, name + ".o"));
      TENCAST_CHECK(stage("lib" + name + ".a", library));
    }
    if (options.listings.llvm)
      TENCAST_CHECK(stage(name + ".ll", object.llvm));
    return options.listings.assembly ? stage(name + ".s", object.assembly) : Error::success();
  }

  /// What the bundle that this one replaces had besides, if nobody has changed it. An old library
  /// beside new weights would give wrong answers.
  std::vector<std::string> findOutdated() const {
    auto text = llvm::expectedToOptional(mapFile(joinPath(folder, name + ".json")));
    auto old = text ? llvm::expectedToOptional(parseManifest((*text)->getBuffer())) : std::nullopt;
    if (!old)
      return {};
    std::vector<std::string> outdated;
    for (const auto &[file, digest] : old->files) {
      if (manifest.files.contains(file) || file != llvm::sys::path::filename(file))
        continue;
      auto content = llvm::expectedToOptional(mapFile(joinPath(folder, file)));
      if (content && getDigest((*content)->getBuffer()) == digest)
        outdated.push_back(joinPath(folder, file));
    }
    return outdated;
  }

  StringRef folder;
  backend::Module code;
  std::function<Error(char *region)> writeConstants;
  Manifest manifest;
  std::string name;
  const WriteOptions &options;
  std::vector<std::string> paths;
  std::deque<StagedFile> files; ///< One is being filled while others are added.
};

} // namespace

Expected<std::vector<std::string>> write(StringRef folder, Parts parts,
                                         const WriteOptions &options) {
  parts.symbols.embedsWeights = options.embedsWeights;
  parts.symbols.isContiguous = options.isContiguous;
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
  return Writer(folder, std::move(parts), options).write();
}

} // namespace tencast::bundle
