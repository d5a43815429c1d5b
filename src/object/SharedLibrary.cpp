// Links with LLD and loads with dlopen. Both take only paths, so both get paths to descriptors.
#include "object/SharedLibrary.h"

#include "llvm/Isolation.h"

#include "lld/Common/Driver.h"
#include "support/Descriptor.h"
#include "support/Digest.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <atomic>
#include <dlfcn.h>
#include <fcntl.h>
#include <mutex>
#include <poll.h>
#include <sys/eventfd.h>
#include <thread>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

namespace tencast::object {
namespace {

/// Gives `produce` the path of a pipe, and returns what it writes there. LLD would replace a
/// regular file by a new one in the same folder, which a file in memory does not have.
Expected<std::string> captureOutput(llvm::function_ref<Error(const std::string &)> produce) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return getSystemError("create a pipe");
  Descriptor readEnd(ends[0]);
  Descriptor writeEnd(ends[1]);
  // Closing the pipe cannot signal the end, since a process that forks meanwhile holds it open.
  Descriptor finished(eventfd(0, EFD_CLOEXEC));
  if (finished.get() < 0)
    return getSystemError("create an event");
  TENCAST_TRY(std::string path, writeEnd.getPath());

  std::string output;
  std::thread reader([&] {
    std::array<char, 16384> chunk{};
    // The event is polled first: if it is set, all output was in the pipe when that was polled.
    std::array<pollfd, 2> sources = {{{finished.get(), POLLIN, 0}, {readEnd.get(), POLLIN, 0}}};
    while (llvm::sys::RetryAfterSignal(-1, poll, sources.data(), sources.size(), -1) > 0 &&
           sources[1].revents != 0)
      if (ssize_t count = read(readEnd.get(), chunk.data(), chunk.size()); count > 0)
        output.append(chunk.data(), count);
  });
  Error outcome = produce(path);
  eventfd_write(finished.get(), 1);
  reader.join();
  if (outcome)
    return outcome;
  return output;
}

Error runLinker(llvm::ArrayRef<std::string> arguments, const std::string &output) {
  std::vector<const char *> words = {"ld.lld", "-shared",     "-Bsymbolic", "-znoexecstack",
                                     "-znow",  "--threads=1", "-o",         output.c_str()};
  for (const std::string &argument : arguments)
    words.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  std::unique_lock lock(native::getLLVMOptionsMutex());
  lld::Result result = lld::lldMain(words, stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return makeError("cannot link the object: {0}", llvm::StringRef(messages).trim());
  return Error::success();
}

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

/// LLD exits when an object's tables are malformed, and dlopen faults on a truncated library, so
/// both are read here first.
Error checkWellFormed(llvm::StringRef bytes, unsigned expectedType) {
  std::unique_ptr<llvm::MemoryBuffer> aligned = llvm::MemoryBuffer::getMemBufferCopy(bytes);
  if (!bytes.starts_with(llvm::ELF::ElfMagic))
    return makeError("it is not an ELF file");
  TENCAST_TRY(auto file, llvm::object::ObjectFile::createELFObjectFile(*aligned));
  if (llvm::cast<llvm::object::ELFObjectFileBase>(*file).getEType() != expectedType)
    return makeError("it is another kind of ELF file");
  for (const llvm::object::SectionRef &section : file->sections()) {
    TENCAST_CHECK(section.getName().takeError());
    TENCAST_CHECK(section.getContents().takeError());
    TENCAST_CHECK(section.getRelocatedSection().takeError());
  }
  for (const llvm::object::SymbolRef &symbol : file->symbols()) {
    TENCAST_CHECK(symbol.getName().takeError());
    TENCAST_CHECK(symbol.getSection().takeError());
  }
  return Error::success();
}

Expected<std::string> link(llvm::StringRef object, std::vector<std::string> arguments) {
  TENCAST_CHECK(withContext("cannot link the object", checkWellFormed(object, llvm::ELF::ET_REL)));
  TENCAST_TRY(Descriptor file, createMemoryFile(object));
  TENCAST_TRY(std::string input, file.getPath());
  arguments.insert(arguments.begin(), input);
  return captureOutput([&](const std::string &output) { return runLinker(arguments, output); });
}

} // namespace

Expected<std::string> linkSharedLibrary(llvm::StringRef object) { return link(object, {}); }

Expected<std::string> linkSharedLibrary(llvm::StringRef object, llvm::StringRef name,
                                        llvm::StringRef triple) {
  std::string soname = "--soname=" + name.str();
  if (llvm::Triple(triple).isOSUnknown())
    return makeError("{0} has no operating system to load a shared library; use --static", triple);
  if (!llvm::Triple(triple).isAndroid())
    return link(object, {soname});
  // Android's loader looks for memcpy only in the libraries that ours names. To name libc, any
  // library with that name will do.
  TENCAST_TRY(std::string standIn, link(object, {"--soname=libc.so"}));
  TENCAST_TRY(Descriptor file, createMemoryFile(standIn));
  TENCAST_TRY(std::string libc, file.getPath());
  return link(object, {soname, libc, "-zmax-page-size=16384"});
}

Expected<std::string> archive(llvm::StringRef object, llvm::StringRef name) {
  llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, name));
  TENCAST_TRY(auto bytes, llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                                     llvm::object::Archive::K_GNU,
                                                     /*Deterministic=*/true, /*Thin=*/false));
  return bytes->getBuffer().str();
}

Expected<std::shared_ptr<SharedLibrary>> SharedLibrary::load(llvm::StringRef bytes) {
  TENCAST_CHECK(withContext("cannot load the library", checkWellFormed(bytes, llvm::ELF::ET_DYN)));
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
