// Asynchronous write protection by userfaultfd, and the PAGEMAP_SCAN that reads its marks.
#include "support/WriteWatch.h"

#include <cinttypes>
#include <fstream>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tencast {
namespace {

// The headers of Linux before 6.7 lack these.

constexpr uint64_t protectsUnpopulated = 1 << 13;    // UFFD_FEATURE_WP_UNPOPULATED
constexpr uint64_t protectsAsynchronously = 1 << 15; // UFFD_FEATURE_WP_ASYNC

enum PageCategory : uint8_t { IsWatched = 1, IsWritten = 2, IsOfFile = 4, IsPresent = 8 };

/// `page_region`
struct PageRun {
  uint64_t start;
  uint64_t end;
  uint64_t categories;
};

/// `pm_scan_arg`
struct PageScan {
  uint64_t size = sizeof(PageScan);
  uint64_t flags;
  uint64_t start;
  uint64_t end;
  uint64_t walkEnd;
  uint64_t runs;
  uint64_t runCount;
  uint64_t maxPages;
  uint64_t inverted;
  uint64_t required;
  uint64_t anyOf;
  uint64_t reported;
};

constexpr auto scanPages = _IOWR('f', 16, PageScan);

uffdio_range toFaultRange(llvm::StringRef pages) {
  return {reinterpret_cast<uintptr_t>(pages.data()), pages.size()};
}

/// RDMA and io_uring write to pinned pages without the page table. True if it cannot tell.
bool hasPinnedPages() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);)
    if (line.starts_with("VmPin:"))
      return line.find_first_of("123456789") != std::string::npos;
  return true;
}

/// Gives the process pages of its own where they still are a file's. Absent if some are shared.
std::optional<WriteWatch::Memory> makePagesPrivate(uffdio_range range) {
  auto memory = WriteWatch::Memory::Anonymous;
  std::ifstream maps("/proc/self/maps");
  uint64_t next = range.start;
  uint64_t last = range.start + range.len;
  for (std::string line; next < last && std::getline(maps, line);) {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t inode = 0;
    char sharing = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote them.
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*3c%c %*s %*s %" SCNu64, &start, &end,
                    &sharing, &inode) != 4)
      return std::nullopt;
    if (end <= next)
      continue;
    end = std::min(end, last);
    if (start > next || sharing != 'p' ||
        (inode != 0 && madvise(reinterpret_cast<void *>(next), end - next, MADV_POPULATE_WRITE)))
      return std::nullopt;
    if (inode != 0)
      memory = WriteWatch::Memory::OfFile;
    next = end;
  }
  return next == last ? std::optional(memory) : std::nullopt;
}

} // namespace

WriteWatch::WriteWatch()
    : faults(int(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY))),
      pageMap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) {
  uffdio_api request{.api = UFFD_API, .features = protectsUnpopulated | protectsAsynchronously};
  isReady = pageMap.get() >= 0 && ioctl(faults.get(), UFFDIO_API, &request) == 0;
}

std::optional<WriteWatch::Memory> WriteWatch::start(llvm::StringRef pages) const {
  uffdio_range range = toFaultRange(pages);
  uffdio_register registration{.range = range, .mode = UFFDIO_REGISTER_MODE_WP};
  uffdio_writeprotect protection{.range = range, .mode = UFFDIO_WRITEPROTECT_MODE_WP};
  std::optional<Memory> memory = makePagesPrivate(range);
  // Pinning a page counts as a write, so only the pins from before the protection could hide one.
  bool isWatched = memory && ioctl(faults.get(), UFFDIO_REGISTER, &registration) == 0 &&
                   ioctl(faults.get(), UFFDIO_WRITEPROTECT, &protection) == 0 && !hasPinnedPages();
  return isWatched ? memory : std::nullopt;
}

void WriteWatch::stop(llvm::StringRef pages) const {
  uffdio_range range = toFaultRange(pages);
  ioctl(faults.get(), UFFDIO_UNREGISTER, &range);
}

bool WriteWatch::isUntouched(llvm::StringRef pages, Memory memory) const {
  // A private page that is discarded follows its file again. Looking for that is the slow part.
  uint64_t unwanted = memory == Memory::OfFile ? IsWritten | IsOfFile : IsWritten;
  // Asking for the untouched pages, and not for the others, also finds those that are gone.
  uffdio_range range = toFaultRange(pages);
  PageRun run{};
  PageScan scan{.start = range.start,
                .end = range.start + range.len,
                .runs = reinterpret_cast<uintptr_t>(&run),
                .runCount = 1,
                .inverted = unwanted,
                .required = IsWatched | IsPresent | unwanted,
                .reported = IsPresent};
  return ioctl(pageMap.get(), scanPages, &scan) == 1 && run.start == scan.start &&
         run.end == scan.end;
}

} // namespace tencast
