// Private copies of the two functions that would tie the library to Debian 12's C and C++
// libraries. LLVM's archives call both. With these, it also loads on RHEL 9 and Ubuntu 22.04, and
// scripts/check-wheel.sh fails if a third appears.
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <pthread.h>
#include <tuple>
#include <unistd.h>

// New in glibc 2.36. LLVM names temporary files by it, and creates them exclusively.
extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  std::ignore = getentropy(&value, sizeof(value));
  return value;
}

// GCC 12 gave it a new symbol version, only to drop its `noexcept`.
#if _GLIBCXX_RELEASE >= 12
void std::condition_variable::wait(std::unique_lock<std::mutex> &lock) {
  pthread_cond_wait(native_handle(), lock.mutex()->native_handle());
}
#endif
