// Descriptors that are handed on by their paths, such as those of files in memory.
#pragma once

#include "support/Error.h"

#include <utility>

namespace tencast {

/// Owns a file descriptor, which is negative if opening it failed.
class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {}
  Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {}
  Descriptor &operator=(Descriptor &&) = delete;
  ~Descriptor();

  int get() const { return number; }
  /// By which this user's other processes can open it too.
  Expected<std::string> getPath() const;

private:
  int number;
};

/// Writes all of `bytes`, however many calls that takes.
std::error_code writeAll(int descriptor, llvm::StringRef bytes);

/// A file that is in no folder, and never on a disk.
Expected<Descriptor> createMemoryFile(llvm::StringRef bytes);

/// "cannot `action`", for the reason in `errno`.
Error getSystemError(llvm::StringRef action);

} // namespace tencast
