// A model that may be compiled long after it was opened.
#pragma once

#include "driver/Source.h"
#include "support/Digest.h"

namespace tencast::driver {

/// A file is held open but not mapped, so it may be removed, and takes no memory.
class Model {
public:
  /// A dump can name any file and hold any code, so it is taken only where that is asked for.
  static Expected<Model> open(llvm::StringRef path, bool acceptsDump = false);
  /// Copies the bytes.
  static Expected<Model> fromBytes(llvm::StringRef bytes);

  /// The content as it is now.
  Expected<Source> getSource() const;
  Expected<importer::Summary> summarize(const ShapeOptions &shapes) const;
  /// Of the content as it is now, and that of the external files.
  Expected<std::string> getDigest(const importer::Summary &summary,
                                  const ThreadPool &threads) const;

  /// Makes an error start with the model's path, if it has one.
  Error explain(Error error) const;

private:
  /// Finds the format, and converts StableHLO that is not in the generic form.
  Error identify(llvm::StringRef content, bool acceptsDump, bool isNamedMlir = false);

  std::optional<File> file;
  std::string absolutePath;
  Source::Format format = Source::Onnx;
  std::shared_ptr<llvm::MemoryBuffer> bytes; ///< If there are any, they stand for the file.
};

} // namespace tencast::driver
