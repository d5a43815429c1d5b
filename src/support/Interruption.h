// Asking long work to stop.
#pragma once

#include "support/Error.h"

#include <atomic>

namespace tencast {

/// While one lives, the work on its thread may be asked to stop.
class Interruption {
public:
  /// Any thread may set `flag`. `ask` is called on this thread a few times a second, and returns
  /// true to stop. Either may be null, and if both are, the work cannot be interrupted.
  explicit Interruption(const std::atomic<bool> *flag, bool (*ask)() = nullptr);
  Interruption(const Interruption &) = delete;
  Interruption &operator=(const Interruption &) = delete;
  ~Interruption();

  /// This thread's, or null.
  static Interruption *getCurrent();

  const std::atomic<bool> *getFlag() const { return flag; }
  /// Takes a few nanoseconds. Once it is true it stays so.
  bool isRequested();

private:
  const std::atomic<bool> *flag;
  bool (*ask)();
  Interruption *outer;
  int64_t nextAsking = 0; ///< In nanoseconds. The clock is first read when the work first looks.
  bool wasRequested = false;
};

/// Whether the work on this thread has been asked to stop.
bool isInterrupted();
/// Fails if so.
Error checkInterruption();

} // namespace tencast
