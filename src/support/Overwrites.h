// Keeps a command from writing over what it reads, or has just written.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"

#include <string>

namespace tencast {

/// Where `path` leads, or will lead once its missing folders are made.
std::string resolvePath(llvm::StringRef path);

/// The first of `files` that is the same regular file as `path`, by any link or spelling; or null.
const std::string *findSameFile(llvm::StringRef path, llvm::ArrayRef<std::string> files);

/// Fails if an output is one of the inputs, or another output.
Error checkOverwrites(llvm::ArrayRef<std::string> inputs, llvm::ArrayRef<std::string> outputs);

/// For a file whose name we chose, and whose content is not ours. `ours` is as in "a dump".
Error makeForeignFileError(llvm::StringRef path, llvm::StringRef ours);

} // namespace tencast
