// Work that may run on a second thread while the first goes on.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/FunctionExtras.h"

#include <optional>
#include <pthread.h>

namespace tencast {

/// Its destructor waits for the work, so declare it after all that the work uses.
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
  bool spawn();

  llvm::unique_function<Error()> work;
  std::optional<pthread_t> thread;
  std::optional<Error> result;
};

} // namespace tencast
