// The digest of memory that others may write at any time, cheap enough to take at every call.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace tencast {

/// The same as `getDigest`, but it does not read pages that the kernel shows to be unwritten since
/// it last did. So no device may write `bytes` behind the kernel's back, as a GPU can where its
/// driver has pinned them. Thread-safe.
std::string getDigestOfLiveMemory(llvm::StringRef bytes);

} // namespace tencast
