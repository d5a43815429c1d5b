// The JIT's compiled models on disk. Whatever goes wrong here is a miss, never a failure.
#pragma once

#include "bundle/Bundle.h"
#include "options/ImportOptions.h"
#include "options/Options.h"
#include "support/Files.h"

namespace tencast::session {

class Cache {
public:
  /// Empty if there is none.
  static std::string getFolder();
  /// Reads TENCAST_CACHE_DIR and TENCAST_CACHE_SIZE. Fails only if the size is not one.
  static Expected<Cache> fromEnvironment();

  /// Loading and storing make private any entry of ours that is not. This does so for a process
  /// that does neither, once for each folder.
  static void tidyOnce();

  /// A digest of all that decides the code: the model, the options, the CPU and this compiler.
  /// `variant` is as for `getFingerprint`.
  static std::string getKey(llvm::StringRef modelDigest, const Options &options,
                            const ImportOptions &variant);

  /// Every byte is verified before any is used.
  std::optional<bundle::Loaded> load(llvm::StringRef key, const ThreadPool &threads) const;

  /// An entry that holds only its weights so far. Nothing is left of it unless it is stored.
  struct Draft {
    std::unique_ptr<StagedFile> file; ///< Null if there will be no entry.
    std::string weightsDigest;
  };
  Draft storeWeights(llvm::StringRef key, llvm::StringRef weights, const ThreadPool &threads) const;
  /// `library` is the linked code.
  void store(llvm::StringRef key, Draft draft, const bundle::SymbolTable &symbols,
             llvm::StringRef library) const;

private:
  std::string getPath(llvm::StringRef key) const;
  /// Removes what killed processes left, then the least recently used entries beyond `size`.
  void trim(int64_t size) const;

  std::string folder; ///< Empty if there is no cache.
  int64_t capacity = 0;
};

} // namespace tencast::session
