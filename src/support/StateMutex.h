// The lock on the state that the process's threads share.
#pragma once

#include <mutex>

#include <pthread.h>

namespace tencast {

/// Guards all such state, and is held only to move a few pointers. There is one, so that
/// `fork` can wait for it: a child must not inherit a lock from a thread that it does not have.
inline std::mutex &getStateMutex() {
  static std::mutex mutex;
  [[maybe_unused]] static int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

} // namespace tencast
