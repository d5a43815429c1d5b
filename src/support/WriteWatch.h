// Learns from the kernel whether pages have been written, by whatever code of this process.
#pragma once

#include "support/Descriptor.h"

namespace tencast {

/// It needs Linux 6.7, and a sandbox that allows `userfaultfd`. The first write to a watched page
/// takes a minor fault, and nothing else changes for the writer, even if that is a system call.
/// It serves only the process that made it. Each range is of whole pages.
class WriteWatch {
public:
  enum class Memory : uint8_t { Anonymous, OfFile };

  WriteWatch();

  bool isAvailable() const { return isReady; }
  /// Forgets earlier writes. Absent for memory that may change without a write by this process: a
  /// shared mapping, or any at all while the kernel has pinned some for a device. The pages of a
  /// private mapping of a file are copied, so that they no longer follow the file.
  std::optional<Memory> start(llvm::StringRef pages) const;
  void stop(llvm::StringRef pages) const;
  /// Whether every page has been watched, in memory and unwritten, since the last `start` on it.
  bool isUntouched(llvm::StringRef pages, Memory memory) const;

private:
  Descriptor faults;
  Descriptor pageMap;
  bool isReady = false;
};

} // namespace tencast
