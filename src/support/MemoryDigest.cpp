// Remembers the digests of ranges of memory, and watches those that have stopped changing.
#include "support/MemoryDigest.h"

#include "support/Digest.h"
#include "support/StateMutex.h"
#include "support/WriteWatch.h"

#include <map>
#include <shared_mutex>

#include <unistd.h>

namespace tencast {
namespace {

using llvm::StringRef;

/// Hashing less takes no longer than a system call.
constexpr size_t minWatchedPages = 8;
/// Each splits a mapping in three, and Linux allows a process 65,530 by default.
constexpr size_t maxKnownRanges = 8192;

/// Only whole pages can be watched. The ends share theirs with other data.
struct PagedRange {
  explicit PagedRange(StringRef bytes) {
    auto start = reinterpret_cast<uintptr_t>(bytes.data());
    head = bytes.take_front(-start % getpagesize());
    tail = bytes.take_back((start + bytes.size()) % getpagesize());
    pages = bytes.drop_front(head.size()).drop_back(tail.size());
  }

  StringRef head;
  StringRef pages;
  StringRef tail;
};

class KnownRanges {
public:
  /// The child of a fork has no watch, and perhaps a lock of a thread that it lacks.
  static KnownRanges &get() {
    static KnownRanges *current = nullptr;
    std::scoped_lock lock(getStateMutex());
    if (!current || current->process != getpid())
      current = new KnownRanges;
    return *current;
  }

  std::string digest(StringRef bytes) {
    if (!watch.isAvailable())
      return getDigest(bytes);
    PagedRange parts(bytes);
    {
      std::shared_lock lock(mutex);
      const Range *known = find(bytes);
      if (known && known->watched && parts.head == known->head && parts.tail == known->tail &&
          watch.isUntouched(parts.pages, *known->watched))
        return known->digest;
    }

    std::string digest = getDigest(bytes);
    std::scoped_lock lock(mutex);
    Range &known = findOrAdd(bytes);
    if (known.isUnwatchable)
      return digest;
    // Watching memory that keeps changing would cost its writer a fault for each page.
    if (std::exchange(known.digest, digest) != digest) {
      known.watched.reset();
      return digest;
    }
    known.watched = watch.start(parts.pages);
    known.isUnwatchable = !known.watched;
    // Another thread may have written before the watch began.
    known.head = parts.head;
    known.tail = parts.tail;
    return known.digest = getDigest(bytes);
  }

private:
  /// Its memory may have been freed since.
  struct Range {
    StringRef bytes;
    std::optional<WriteWatch::Memory> watched;
    bool isUnwatchable = false;
    std::string digest;
    std::string head; ///< A copy, as is the next.
    std::string tail;
  };

  Range *find(StringRef bytes) {
    auto found = ranges.find(bytes.end());
    return found != ranges.end() && found->second.bytes.size() == bytes.size() ? &found->second
                                                                               : nullptr;
  }

  Range &findOrAdd(StringRef bytes) {
    if (Range *known = find(bytes))
      return *known;
    // To watch a page for one range would hide its earlier writes from another, so none overlap.
    bool isFull = ranges.size() == maxKnownRanges;
    auto other = isFull ? ranges.begin() : ranges.upper_bound(bytes.begin());
    while (other != ranges.end() && (isFull || other->second.bytes.begin() < bytes.end())) {
      watch.stop(PagedRange(other->second.bytes).pages);
      other = ranges.erase(other);
    }
    return ranges[bytes.end()] = {bytes};
  }

  pid_t process = getpid();
  WriteWatch watch;
  std::shared_mutex mutex;
  std::map<const char *, Range> ranges; ///< By their ends.
};

} // namespace

std::string getDigestOfLiveMemory(StringRef bytes) {
  return bytes.size() < minWatchedPages * getpagesize() ? getDigest(bytes)
                                                        : KnownRanges::get().digest(bytes);
}

} // namespace tencast
