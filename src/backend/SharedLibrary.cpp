// Links with LLD and loads with dlopen. Both take only paths, so both get paths to descriptors.
#include "backend/SharedLibrary.h"

#include "backend/Isolation.h"

#include "lld/Common/Driver.h"
#include "support/Digest.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <mutex>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

namespace tencast::backend {
namespace {

Error getSystemError(llvm::StringRef action) {
  return makeError("cannot {0}: {1}", action, llvm::sys::StrError());
}

/// Owns a file descriptor, which is negative if opening it failed.
class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {}
  Descriptor(Descriptor &&other) noexcept : number(other.release()) {}
  Descriptor &operator=(Descriptor &&other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }

  int get() const { return number; }
  int release() { return std::exchange(number, -1); }

  Expected<std::string> getPath() const {
    if (number < 0)
      return getSystemError("open a file in memory");
    // With the process's number in place of "self", a debugger can open the path too.
    llvm::SmallString<32> folder;
    if (std::error_code code = llvm::sys::fs::real_path("/proc/self/fd", folder))
      return makeError("compiled code is loaded through /proc/self/fd: {0}", code.message());
    return (folder + "/" + llvm::Twine(number)).str();
  }

private:
  int number;
};

/// A file that is in no folder.
Expected<Descriptor> createMemoryFile(llvm::StringRef bytes) {
  Descriptor file(memfd_create("tencast", MFD_CLOEXEC));
  if (file.get() < 0)
    return getSystemError("create a file in memory");
  while (!bytes.empty()) {
    ssize_t count = llvm::sys::RetryAfterSignal(-1, write, file.get(), bytes.data(), bytes.size());
    if (count < 0)
      return getSystemError("write a file in memory");
    bytes = bytes.drop_front(count);
  }
  return file;
}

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
  std::unique_lock lock(getLLVMOptionsMutex());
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
  if (folder.empty() || llvm::sys::fs::create_directories(folder))
    return nullptr;
  std::string path = joinPath(folder, "tencast-" + getDigest(bytes) + ".so");
  auto old = llvm::expectedToOptional(mapFile(path));
  if ((!old || (*old)->getBuffer() != bytes) && llvm::errorToBool(writeFile(path, {bytes})))
    return nullptr;
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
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
    return std::shared_ptr<SharedLibrary>(new SharedLibrary(handle, -1));
  TENCAST_TRY(Descriptor file, createMemoryFile(bytes));
  TENCAST_TRY(std::string path, file.getPath());
  // dlopen knows libraries by path. Ours keep their descriptors, and so their paths, but another
  // part of the process may have loaded from this descriptor and closed it.
  while (void *other = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(other);
    file = Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, file.get() + 1));
    TENCAST_TRY(path, file.getPath());
  }
  void *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return makeError("cannot load the library: {0}", dlerror());
  return std::shared_ptr<SharedLibrary>(new SharedLibrary(handle, file.release()));
}

SharedLibrary::~SharedLibrary() {
  dlclose(handle);
  if (descriptor >= 0)
    close(descriptor);
}

Expected<void *> SharedLibrary::lookup(llvm::StringRef symbol) const {
  if (void *address = dlsym(handle, symbol.str().c_str()))
    return address;
  return makeError("the compiled code has no symbol '{0}'", symbol);
}

} // namespace tencast::backend
