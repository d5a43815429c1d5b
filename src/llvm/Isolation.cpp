// The lock on LLVM's options, and the way back from its fatal errors.
#include "llvm/Isolation.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <csetjmp>
#include <memory>
#include <mutex>
#include <pthread.h>

namespace tencast::native {
namespace {

// LLVM is built without exceptions, and CrashRecoveryContext would install signal handlers.
thread_local std::jmp_buf *recovery = nullptr;
thread_local std::string fatalMessage;

void handleFatalError(void *, const char *message, bool) {
  if (!recovery) {
    // LLVM exits when this returns, and leaves the explanation to the handler.
    llvm::errs() << "LLVM ERROR: " << message << "\n";
    return;
  }
  fatalMessage = message;
  std::longjmp(*recovery, 1);
}

} // namespace

std::shared_mutex &getLLVMOptionsMutex() {
  static std::shared_mutex mutex;
  // A fork waits for other threads to leave LLVM, or the child would inherit a lock that nobody
  // releases. The child's thread is not the lock's owner, so it gets a new lock.
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { mutex.lock(); }, [] { mutex.unlock(); }, [] { std::construct_at(&mutex); });
  return mutex;
}

Error catchFatalErrors(llvm::function_ref<Error()> work) {
  static std::once_flag installed;
  std::call_once(installed, llvm::install_fatal_error_handler, handleFatalError, nullptr);

  const void *const prettyStack = llvm::SavePrettyStackState();
  std::jmp_buf *const outer = recovery;
  std::jmp_buf here;
  if (setjmp(here) != 0) {
    recovery = outer;
    llvm::RestorePrettyStackState(prettyStack);
    return makeError("LLVM failed: {0}", fatalMessage);
  }
  recovery = &here;
  Error result = work();
  recovery = outer;
  return result;
}

} // namespace tencast::native
