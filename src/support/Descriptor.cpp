// Files in memory, and the paths of descriptors.
#include "support/Descriptor.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tencast {

Error getSystemError(llvm::StringRef action) {
  return makeError("cannot {0}: {1}", action, llvm::sys::StrError());
}

Descriptor::~Descriptor() {
  if (number >= 0)
    close(number);
}

Expected<std::string> Descriptor::getPath() const {
  // With the process's number in place of "self".
  llvm::SmallString<32> folder;
  if (std::error_code code = llvm::sys::fs::real_path("/proc/self/fd", folder))
    return makeError("files in memory are opened through /proc/self/fd: {0}", code.message());
  return (folder + "/" + llvm::Twine(number)).str();
}

std::error_code writeAll(int descriptor, llvm::StringRef bytes) {
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
  stream << bytes;
  std::error_code code = stream.error();
  stream.clear_error(); // Its destructor would end the process.
  return code;
}

Expected<Descriptor> createMemoryFile(llvm::StringRef bytes) {
  Descriptor file(memfd_create("tencast", MFD_CLOEXEC));
  if (file.get() < 0)
    return getSystemError("create a file in memory");
  if (std::error_code code = writeAll(file.get(), bytes))
    return makeError("cannot write a file in memory: {0}", code.message());
  return file;
}

} // namespace tencast
