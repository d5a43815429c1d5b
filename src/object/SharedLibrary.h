// Linking objects, and loading them into this process.
#pragma once

#include "support/Error.h"

#include <memory>
#include <string>

namespace tencast::object {

/// Links one object into a shared library, in this process. Thread-safe.
Expected<std::string> linkSharedLibrary(llvm::StringRef object);
/// The same, as a file called `name` that programs for `triple` can load.
Expected<std::string> linkSharedLibrary(llvm::StringRef object, llvm::StringRef name,
                                        llvm::StringRef triple);
/// A static library whose one member is called `name`.
Expected<std::string> archive(llvm::StringRef object, llvm::StringRef name);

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
