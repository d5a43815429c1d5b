// Work that may run on a second thread while the first goes on.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/FunctionExtras.h"

#include <atomic>
#include <optional>
#include <pthread.h>

namespace tencast {

/// Starts a thread that can run LLVM and takes none of the host's signals, if the system allows.
std::optional<pthread_t> startThread(void *(*run)(void *), void *argument);

/// It is interrupted with the thread that starts it. Its destructor waits for the work, so declare
/// it after all that the work uses.
class SideTask {
public:
  SideTask() = default;
  SideTask(const SideTask &) = delete;
  SideTask &operator=(const SideTask &) = delete;
  ~SideTask() { llvm::consumeError(wait()); }

  /// Call it once. Unless `mayOverlap` holds and a second CPU and a thread can be had, the work is
  /// done at once, and this returns its error.
  Error start(bool mayOverlap, llvm::unique_function<Error()> task);
  /// The error of work that overlapped.
  Error wait();

private:
  static void *run(void *self);

  llvm::unique_function<Error()> work;
  const std::atomic<bool> *interruptionFlag = nullptr;
  std::optional<pthread_t> thread;
  std::optional<Error> result;
};

} // namespace tencast
