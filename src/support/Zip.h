// The ZIP archives that .npz files are: stored or deflated members, of any size.
#pragma once

#include "support/Files.h"

#include <vector>

namespace tencast {

inline bool isZip(llvm::StringRef bytes) { return bytes.starts_with("PK"); }

/// Calls `visit` on each member in turn, once its checksum is verified.
Error readZip(llvm::StringRef archive,
              llvm::function_ref<Error(llvm::StringRef name, llvm::StringRef content)> visit);

struct ZipMember {
  std::string name;
  std::vector<llvm::StringRef> parts; ///< Its content is these, end to end.
};

/// Writes an uncompressed archive into an empty file. Equal members give equal bytes.
Error writeZip(StagedFile &file, llvm::ArrayRef<ZipMember> members);

/// Whether an archive has the mark that `writeZip` leaves, or has no member to lose.
bool isOwnZip(llvm::StringRef archive);

} // namespace tencast
