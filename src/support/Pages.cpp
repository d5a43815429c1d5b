// Anonymous mappings, aligned for huge pages.
#include "support/Pages.h"

#include "llvm/Support/Alignment.h"
#include "llvm/Support/MathExtras.h"

#include <sys/mman.h>

namespace tencast {

Expected<Pages> Pages::allocate(int64_t size) {
  // A block of under 64 small pages fits the first-level TLB, so a huge page would be waste.
  bool isHuge = size >= hugePageSize / 8;
  uint64_t capacity = isHuge ? llvm::alignTo(size, hugePageSize) : std::max<int64_t>(size, 1);
  uint64_t slack = isHuge ? hugePageSize : 0;
  void *mapping =
      mmap(nullptr, capacity + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return makeError("out of memory: cannot allocate {0} bytes", size);

  Pages pages;
  pages.data = static_cast<char *>(mapping);
  pages.capacity = static_cast<int64_t>(capacity);
  if (isHuge) {
    uint64_t head = llvm::offsetToAlignedAddr(mapping, llvm::Align(hugePageSize));
    if (head > 0)
      munmap(mapping, head);
    pages.data += head;
    munmap(pages.data + capacity, slack - head);
    madvise(pages.data, capacity, MADV_HUGEPAGE);
  }
  return pages;
}

Pages::~Pages() {
  if (data)
    munmap(data, capacity);
}

} // namespace tencast
