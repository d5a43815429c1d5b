// The thread pools that sessions share.
#pragma once

#include "support/ThreadPool.h"

#include <atomic>
#include <optional>
#include <vector>

#include <sched.h>

namespace tencast::session {

/// Thread pools of one size. There is one at first, and calls that overlap get more, up to as many
/// as the CPUs can run at once.
class SharedThreads {
  struct Slot {
    std::atomic<bool> isTaken = false;
    std::optional<ThreadPool> pool; ///< Made by the first call that takes the slot.
  };

public:
  /// Callers that ask for the same size, with the same CPU affinity, share one object. Its threads
  /// end with its last user. A size of 0 is every CPU that this process may use.
  static std::shared_ptr<SharedThreads> get(int32_t size);

  int32_t getSize() const { return slots.front().pool->getSize(); }

  /// Reserves a pool for one call. If all are reserved it gives the first, and the call runs its
  /// tasks on its own thread whenever that pool is busy.
  class Lease {
  public:
    explicit Lease(SharedThreads &threads);
    Lease(const Lease &) = delete;
    Lease &operator=(const Lease &) = delete;
    ~Lease() {
      if (taken)
        taken->isTaken.store(false, std::memory_order_release);
    }

    const ThreadPool &operator*() const { return *pool; }

  private:
    Slot *taken = nullptr;
    const ThreadPool *pool;
  };

private:
  SharedThreads(int32_t size, const cpu_set_t &cpus);

  int32_t size;
  cpu_set_t cpus; ///< A pool's threads inherit them from the thread that makes it.
  std::vector<Slot> slots;
};

} // namespace tencast::session
