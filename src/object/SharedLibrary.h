// The loader: brings compiled code into this process.
#pragma once

#include "support/Error.h"

#include <memory>
#include <string>

namespace tencast::object {

/// Links one object into a shared library for `SharedLibrary::load`. Thread-safe.
Expected<std::string> linkSharedLibrary(llvm::StringRef object);

/// A loaded library. It needs no writable folder, holds no descriptor, and is unloaded with the
/// last reference.
class SharedLibrary {
public:
  static Expected<std::shared_ptr<SharedLibrary>> load(llvm::StringRef bytes);
  SharedLibrary(const SharedLibrary &) = delete;
  SharedLibrary &operator=(const SharedLibrary &) = delete;
  ~SharedLibrary();

  Expected<void *> lookup(llvm::StringRef symbol) const;

private:
  explicit SharedLibrary(void *handle) : handle(handle) {}

  void *handle;
};

} // namespace tencast::object
