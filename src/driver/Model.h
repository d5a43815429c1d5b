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
  Expected<onnx::Summary> summarize(const ShapeOptions &shapes) const;
  /// Of the content as it is now, and that of the external files.
  Expected<std::string> getDigest(const onnx::Summary &summary, const ThreadPool &threads) const;

  /// Makes an error start with the model's path, if it has one.
  Error explain(Error error) const;

private:
  std::optional<File> file;
  std::string absolutePath;
  bool isDump = false;
  std::shared_ptr<llvm::MemoryBuffer> bytes;
};

} // namespace tencast::driver
