// Loads with dlopen. It takes only paths, so it gets paths to descriptors.
#include "object/SharedLibrary.h"

#include "object/Elf.h"
#include "support/Descriptor.h"
#include "support/Digest.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <atomic>
#include <dlfcn.h>

namespace tencast::object {
namespace {

/// A profiler reads symbols after the process has gone, so it needs a file that stays. `perf` sets
/// its variable for what it starts.
void *loadForProfiler(llvm::StringRef bytes) {
  std::string folder;
  if (const char *chosen = std::getenv("TENCAST_CODE_DIR"))
    folder = chosen;
  else if (const char *cache = std::getenv("PERF_BUILDID_DIR"))
    folder = joinPath(cache, "tencast");
  if (folder.empty() ||
      llvm::sys::fs::create_directories(folder, /*IgnoreExisting=*/true, llvm::sys::fs::owner_all))
    return nullptr;
  std::string path = joinPath(folder, "tencast-" + getDigest(bytes) + ".so");
  auto old = llvm::expectedToOptional(mapFile(path));
  if (!old || (*old)->getBuffer() != bytes) {
    // Small weights are part of the code.
    auto file = llvm::expectedToOptional(StagedFile::create(path, StagedFile::Access::Private));
    if (!file || llvm::errorToBool(file->append(bytes)) || llvm::errorToBool(file->commit()))
      return nullptr;
  }
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}

/// dlopen knows a library by its path, and a closed descriptor's path soon names another file. So
/// each load spells its path in a way of its own: a count, in the binary digits "/" and "./".
std::string respell(llvm::StringRef path) {
  static std::atomic<uint64_t> loads = 0;
  std::string spelling = llvm::sys::path::parent_path(path).str() + "/";
  for (uint64_t rest = ++loads; rest > 0; rest /= 2)
    spelling += rest % 2 == 1 ? "./" : "/";
  return spelling + llvm::sys::path::filename(path).str();
}

} // namespace

Expected<std::string> linkSharedLibrary(llvm::StringRef object) {
  return elf::linkWith(object, {});
}

Expected<std::shared_ptr<SharedLibrary>> SharedLibrary::load(llvm::StringRef bytes) {
  TENCAST_CHECK(
      withContext("cannot load the library", elf::checkWellFormed(bytes, llvm::ELF::ET_DYN)));
  if (void *handle = loadForProfiler(bytes))
    return std::shared_ptr<SharedLibrary>(new SharedLibrary(handle));
  TENCAST_TRY(Descriptor file, createMemoryFile(bytes));
  TENCAST_TRY(std::string path, file.getPath());
  void *handle = dlopen(respell(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return makeError("cannot load the library: {0}", dlerror());
  return std::shared_ptr<SharedLibrary>(new SharedLibrary(handle));
}

SharedLibrary::~SharedLibrary() { dlclose(handle); }

Expected<void *> SharedLibrary::lookup(llvm::StringRef symbol) const {
  if (void *address = dlsym(handle, symbol.str().c_str()))
    return address;
  return makeError("the compiled code has no symbol '{0}'", symbol);
}

} // namespace tencast::object
