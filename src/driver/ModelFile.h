// A model that may be compiled long after it was opened.
#pragma once

#include "driver/Import.h"
#include "support/Digest.h"
#include "support/MappedFiles.h"

namespace tencast::driver {

/// It holds no descriptor, and outlives the removal or replacement of its files. Only `renew` may
/// be called by several threads at once.
class ModelFile {
public:
  /// See `findFrontend` for `acceptsDump`.
  static Expected<ModelFile> open(llvm::StringRef path, bool acceptsDump = false);
  /// Copies the bytes.
  static Expected<ModelFile> fromBytes(llvm::StringRef bytes);

  /// The functions of a file that may hold several, such as TFLite's signatures.
  Expected<std::vector<std::string>> listEntries() const;
  /// Makes the model stand for one of those. An empty name leaves the file's default.
  Error selectEntry(llvm::StringRef name);

  Expected<Source> getSource() const;
  Expected<importer::Summary> summarize(const ImportOptions &importOptions) const;
  /// Of the content as it is now, and that of the external files.
  Expected<std::string> getDigest(const importer::Summary &summary,
                                  const ThreadPool &threads) const;

  /// Fails if one of its files has been written since it was opened or renewed.
  Error checkUnchanged() const;
  /// The same model for a later compilation, whose caller compares the digest.
  ModelFile renew() const;
  /// Copies the files into memory, where writing them does no harm, unless they are large.
  Error copyIfSmall(const importer::Summary &summary, const ThreadPool &threads);
  /// Until the next compilation, mapped files take no memory.
  void releasePages() const;

  /// Makes an error start with the model's path, if it has one. If a file has been written
  /// meanwhile, that is the likely cause, and the error says so instead.
  Error explain(Error error) const;

private:
  /// Finds the front end, and lets it convert the file if it must.
  Error identify(const std::shared_ptr<llvm::MemoryBuffer> &content, bool acceptsDump);

  std::string path; ///< As the user spelt it. Empty for bytes.
  std::string absolutePath;
  std::string entry;
  const importer::Frontend *frontend = nullptr;
  std::shared_ptr<MappedFiles> files = std::make_shared<MappedFiles>();
  std::shared_ptr<llvm::MemoryBuffer> bytes; ///< If there are any, they stand for the file.
};

} // namespace tencast::driver
