// Starts and joins the thread. `std::thread` would end the process where it cannot have one.
#include "support/SideTask.h"

#include "support/Interruption.h"
#include "tencast_pool.h"

#include <csignal>

namespace tencast {

std::optional<pthread_t> startThread(void *(*run)(void *), void *argument) {
  // A main thread's usual size, which LLVM counts on.
  constexpr size_t stackBytes = size_t(8) << 20;
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0)
    return std::nullopt;
  pthread_attr_setstacksize(&attributes, stackBytes);
  // The host's signals belong to its own threads, but a fault must still reach its handler.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGXFSZ})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  std::optional<pthread_t> thread;
  if (pthread_t made{}; pthread_create(&made, &attributes, run, argument) == 0)
    thread = made;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  return thread;
}

void *SideTask::run(void *self) {
  auto &task = *static_cast<SideTask *>(self);
  Interruption interruption(task.interruptionFlag);
  task.result.emplace(task.work());
  return nullptr;
}

Error SideTask::start(bool mayOverlap, llvm::unique_function<Error()> task) {
  work = std::move(task);
  if (const Interruption *interruption = Interruption::getCurrent())
    interruptionFlag = interruption->getFlag();
  if (mayOverlap && tencast_available_threads() > 1)
    thread = startThread(run, this);
  return thread ? Error::success() : work();
}

Error SideTask::wait() {
  if (thread)
    pthread_join(*thread, nullptr);
  thread.reset();
  std::optional<Error> error = std::exchange(result, std::nullopt);
  return error ? std::move(*error) : Error::success();
}

} // namespace tencast
