// The threads that sessions have in common.
#pragma once

#include "support/ThreadPool.h"

#include <atomic>
#include <optional>
#include <vector>

#include <sched.h>

namespace tencast::session {

/// Pools of one size: one at first, and more as calls overlap, for as long as the CPUs have room.
class SharedThreads {
  struct Slot {
    std::atomic<bool> isTaken = false;
    std::optional<ThreadPool> pool; ///< Made by the first call that takes the slot.
  };

public:
  /// Those who ask for the same size on the same CPUs get the same threads, which end with their
  /// last user. A size of 0 is every CPU that this process may use.
  static std::shared_ptr<SharedThreads> get(int32_t size);

  int32_t getSize() const { return slots.front().pool->getSize(); }

  /// A pool for one call. If all are taken it is the first, which serves whoever finds it idle.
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
