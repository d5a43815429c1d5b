// A bundle's files: writing them, finding them and loading them into this process.
#pragma once

#include "bundle/Destination.h"
#include "bundle/Exports.h"
#include "bundle/Manifest.h"
#include "object/SharedLibrary.h"
#include "support/Pages.h"
#include "support/ThreadPool.h"

namespace tencast::object {
class ObjectFormat;
} // namespace tencast::object

namespace tencast::bundle {

/// What the compiler makes.
struct Parts {
  SymbolTable symbols;
  native::Module code;
  /// Computes the constants region into `symbols.constantsSize` zeroed bytes that are aligned to
  /// 64, such as a mapping of the new weights file. Keeps the models alive.
  std::function<Error(char *region)> writeConstants;
};

struct WriteOptions {
  Api api = Api::Tencast;
  bool embedsWeights = false;
  bool isContiguous = false;
  bool flushesDenormals = false;
  bool withPool = false;   ///< The thread pool's source.
  bool withShared = false; ///< A shared library.
  bool withStatic = false; ///< A static library.
  bool withPtx = false;    ///< The text of a GPU's kernels.
  native::Listings listings;
  /// Paths with their content, which are written together with the bundle.
  std::map<std::string, std::string> otherFiles;
};

/// The names of the files that `write` writes for a bundle called `name`.
std::vector<std::string> listFileNames(llvm::StringRef name, const object::ObjectFormat &format,
                                       const WriteOptions &options);

/// Writes a bundle's files, and returns their paths. The folder is made if need be. Every size must
/// be bounded. A failure leaves nothing behind.
Expected<std::vector<std::string>> write(const Destination &destination, Parts parts,
                                         const WriteOptions &options);

/// Whether `path` stands for a bundle rather than a model: it is a folder or a .json file.
bool isBundlePath(llvm::StringRef path);

/// Whether `path` is named as a bundle's object or its weights are.
bool isPartOfBundle(llvm::StringRef path);

/// The paths of the files of the bundle at `path`, as far as they can be found.
std::vector<std::string> listFiles(llvm::StringRef path);

/// Reads the symbol table alone, so the bundle may be for any CPU.
Expected<SymbolTable> readSymbols(llvm::StringRef path);

/// An entry of a bundle that is ready to be called.
struct Loaded {
  using Function = int32_t (*)(const tencast_call *);

  /// Loads linked code, and checks the entry's descriptor against `symbols`.
  static Expected<Loaded> create(SymbolTable symbols, llvm::StringRef library, Pages constants,
                                 size_t entryIndex = 0);

  const Entry &getEntry() const { return symbols.entries[entryIndex]; }

  SymbolTable symbols;
  size_t entryIndex = 0;
  Pages constants; ///< Empty if they are embedded.
  std::shared_ptr<object::SharedLibrary> library;
  Function function = nullptr;
};

/// Loads the best variant of an entry point, which needs a name only if there are several. Fails
/// unless the files belong together and this CPU can run them.
Expected<Loaded> load(llvm::StringRef path, llvm::StringRef entryName, const ThreadPool &threads);

} // namespace tencast::bundle
