// Keeps each thread's interruption, and decides when to ask.
#include "support/Interruption.h"

#include "support/FloatMode.h"

#include <ctime>

namespace tencast {
namespace {

/// Asking Python may wait 5 ms for its lock.
constexpr int64_t nanosecondsBetweenAskings = 200'000'000;

thread_local Interruption *currentInterruption = nullptr;

} // namespace

Interruption::Interruption(const std::atomic<bool> *flag, bool (*ask)())
    : flag(flag), ask(ask), outer(currentInterruption) {
  currentInterruption = flag || ask ? this : nullptr;
}

Interruption::~Interruption() { currentInterruption = outer; }

Interruption *Interruption::getCurrent() { return currentInterruption; }

bool Interruption::isRequested() {
  wasRequested |= flag && flag->load(std::memory_order_relaxed);
  if (wasRequested || !ask)
    return wasRequested;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  int64_t now = int64_t(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
  if (now >= nextAsking) {
    if (nextAsking != 0) {
      DefaultFloatMode mode;
      wasRequested = ask();
    }
    nextAsking = now + nanosecondsBetweenAskings;
  }
  return wasRequested;
}

bool isInterrupted() { return currentInterruption && currentInterruption->isRequested(); }

Error checkInterruption() {
  return isInterrupted() ? makeError("the work was interrupted") : Error::success();
}

} // namespace tencast
