// The part of the ZIP format that .npz files use: stored or deflated members, and ZIP64.
#pragma once

#include "support/Files.h"

namespace tencast {

struct ZipMember {
  std::string name;
  llvm::StringRef packed; ///< Points into the archive.
  bool isDeflated = false;
  uint64_t size = 0;
  uint32_t checksum = 0;

  /// The content, with its checksum verified. It may point into the archive.
  Expected<std::unique_ptr<llvm::MemoryBuffer>> extract() const;
};

inline bool isZip(llvm::StringRef bytes) { return bytes.starts_with("PK"); }
Expected<std::vector<ZipMember>> listZip(llvm::StringRef archive);

/// Writes an uncompressed archive into an empty file.
class ZipWriter {
public:
  explicit ZipWriter(StagedFile &file) : file(file) {}

  /// Adds a member whose content is `parts`, end to end.
  Error add(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> parts);
  Error finish();

  /// Whether an archive starts as this class starts one, and other writers do not.
  static bool wrote(llvm::StringRef archive);

private:
  StagedFile &file;
  std::string directory;
  uint64_t count = 0;
  uint64_t offset = 0;
};

} // namespace tencast
