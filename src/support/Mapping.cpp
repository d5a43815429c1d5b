// The handler of SIGBUS. It takes only faults in our own mappings, and passes on any other.
#include "support/Mapping.h"

#include "support/StateMutex.h"

#include <atomic>
#include <csignal>
#include <sys/mman.h>
#include <unistd.h>

namespace tencast {
namespace {

/// A node of a list that the handler walks without a lock. Nodes are reused, and never freed.
struct GuardedRange {
  std::atomic<char *> start = nullptr; ///< Null while the node is free.
  std::atomic<size_t> size = 0;
  std::atomic<bool> hasLostBytes = false;
  GuardedRange *next = nullptr;
};

std::atomic<GuardedRange *> guardedRanges = nullptr;
struct sigaction hostsAction;
size_t pageSize = 0;

GuardedRange *findRange(const void *address) {
  for (GuardedRange *range = guardedRanges; range; range = range->next)
    if (char *start = range->start;
        start && uintptr_t(address) - uintptr_t(start) < range->size && start == range->start)
      return range;
  return nullptr;
}

void handleBusError(int, siginfo_t *fault, void *) {
  int savedErrno = errno;
  bool isFault = fault->si_code > 0;
  GuardedRange *range = isFault ? findRange(fault->si_addr) : nullptr;
  bool isMended = false;
  if (range) {
    range->hasLostBytes = true;
    size_t kept = (static_cast<char *>(fault->si_addr) - range->start) / pageSize * pageSize;
    isMended = mmap(range->start + kept, range->size - kept, PROT_READ,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  if (!isMended) {
    // A fault comes again by itself. If the host's handler hands it back, the default follows.
    sigaction(SIGBUS, &hostsAction, nullptr);
    hostsAction = {};
    if (!isFault)
      raise(SIGBUS);
  }
  errno = savedErrno;
}

class Mapping final : public llvm::MemoryBuffer {
public:
  Mapping(char *start, size_t size, llvm::StringRef path) : path(path) {
    init(start, start + size, /*RequiresNullTerminator=*/false);
    std::scoped_lock lock(getStateMutex());
    while (range && range->start)
      range = range->next;
    if (!range)
      guardedRanges = range = new GuardedRange{.next = guardedRanges};
    range->hasLostBytes = false;
    range->size = size;
    range->start = start;
  }
  Mapping(const Mapping &) = delete;
  Mapping &operator=(const Mapping &) = delete;
  ~Mapping() override { munmap(range->start.exchange(nullptr), getBufferSize()); }

  llvm::StringRef getBufferIdentifier() const override { return path; }
  BufferKind getBufferKind() const override { return MemoryBuffer_MMap; }
  void dontNeedIfMmap() override { madvise(range->start, getBufferSize(), MADV_DONTNEED); }

private:
  std::string path;
  GuardedRange *range = guardedRanges;
};

} // namespace

std::unique_ptr<llvm::MemoryBuffer> createMapping(int descriptor, int64_t size,
                                                  llvm::StringRef path) {
  void *start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED)
    return nullptr;
  guardMappings();
  return std::make_unique<Mapping>(static_cast<char *>(start), size, path);
}

bool hasLostBytes(const llvm::MemoryBuffer &buffer) {
  const GuardedRange *range = findRange(buffer.getBufferStart());
  return range && range->hasLostBytes;
}

void guardMappings() {
  std::scoped_lock lock(getStateMutex());
  struct sigaction action{};
  sigaction(SIGBUS, nullptr, &action);
  if (action.sa_sigaction == handleBusError)
    return;
  hostsAction = action;
  pageSize = sysconf(_SC_PAGESIZE);
  action = {};
  action.sa_sigaction = handleBusError;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, nullptr);
}

} // namespace tencast
