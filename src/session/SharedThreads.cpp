// Finds a session's threads, and lends them to its calls.
#include "session/SharedThreads.h"

#include "support/StateMutex.h"

namespace tencast::session {

SharedThreads::SharedThreads(int32_t size, const cpu_set_t &cpus)
    : size(size), cpus(cpus),
      slots(size == 1 ? 1 : std::max(1, tencast_available_threads() / size)) {
  slots.front().pool.emplace(size);
}

std::shared_ptr<SharedThreads> SharedThreads::get(int32_t size) {
  static auto &all = *new std::vector<std::weak_ptr<SharedThreads>>;
  if (size == 0)
    size = tencast_available_threads();
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof(cpus), &cpus);

  // Whichever of these is the last reference joins its threads after unlocking.
  std::vector<std::shared_ptr<SharedThreads>> seen;
  std::unique_lock lock(getStateMutex());
  std::erase_if(all, [](const auto &threads) { return threads.expired(); });
  for (const std::weak_ptr<SharedThreads> &known : all)
    if (const auto &threads = seen.emplace_back(known.lock());
        threads && threads->size == size && CPU_EQUAL(&threads->cpus, &cpus))
      return threads;
  lock.unlock();
  std::shared_ptr<SharedThreads> made(new SharedThreads(size, cpus));
  lock.lock();
  all.push_back(made);
  return made;
}

SharedThreads::Lease::Lease(SharedThreads &threads) : pool(&*threads.slots.front().pool) {
  if (threads.slots.size() == 1)
    return;
  for (Slot &slot : threads.slots) {
    if (slot.isTaken.exchange(true, std::memory_order_acquire))
      continue;
    taken = &slot;
    pool = slot.pool ? &*slot.pool : &slot.pool.emplace(threads.size);
    return;
  }
}

} // namespace tencast::session
