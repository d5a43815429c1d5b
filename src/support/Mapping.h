// Mapped files that another process may truncate.
#pragma once

#include "llvm/Support/MemoryBuffer.h"

namespace tencast {

/// Maps the first `size` bytes of an open file, or gives null. The mapping needs no descriptor, and
/// outlives the file's name. Where a truncated file would raise SIGBUS, it reads as zeros.
std::unique_ptr<llvm::MemoryBuffer> createMapping(int descriptor, int64_t size,
                                                  llvm::StringRef path);

/// Whether `buffer` is such a mapping, and has given zeros for bytes that its file had lost.
bool hasLostBytes(const llvm::MemoryBuffer &buffer);

/// Call it before going back to an old mapping: the host may have taken over SIGBUS since.
void guardMappings();

} // namespace tencast
