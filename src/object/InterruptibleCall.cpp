// Stands between compiled code and its threads. That code owns nothing, so it is left by a jump:
// from a task to where the task began, and from the steps to where the call began.
#include "object/InterruptibleCall.h"

#include "support/Interruption.h"

#include "llvm/Support/SaveAndRestore.h"

#include <cfenv>
#include <csetjmp>

namespace tencast::object {
namespace {

/// Of the task that this thread is running, if it runs one through the hook.
thread_local std::jmp_buf *taskExit = nullptr;

struct CallGuard {
  Interruption &interruption;
  tencast_parallel_for hook;
  void *pool;
  std::jmp_buf &exit;
  std::atomic<bool> isStopped = false;

  /// Only the calling thread may ask the interruption, and it tells the others.
  bool shouldStop() {
    const std::atomic<bool> *flag = interruption.getFlag();
    if (Interruption::getCurrent() == &interruption ? interruption.isRequested() : flag && *flag)
      isStopped = true;
    return isStopped;
  }

  static void checkpoint(void *self) {
    auto &guard = *static_cast<CallGuard *>(self);
    if (guard.shouldStop())
      std::longjmp(taskExit ? *taskExit : guard.exit, 1);
  }

  struct Tasks {
    CallGuard &guard;
    tencast_task task;
    void *data;

    static void run(void *self, int32_t index, int32_t worker) {
      auto &tasks = *static_cast<Tasks *>(self);
      if (tasks.guard.shouldStop())
        return;
      std::jmp_buf exit;
      taskExit = &exit;
      if (setjmp(exit) == 0)
        tasks.task(tasks.data, index, worker);
      taskExit = nullptr;
    }
  };

  static void parallelFor(void *self, tencast_task task, void *data, int32_t count) {
    auto &guard = *static_cast<CallGuard *>(self);
    Tasks tasks{guard, task, data};
    guard.hook(guard.pool, Tasks::run, &tasks, count);
    if (guard.isStopped)
      checkpoint(self);
  }
};

} // namespace

const void *getKernelData(tencast_task task, const void *data) {
  return task == CallGuard::Tasks::run ? static_cast<const CallGuard::Tasks *>(data)->data : data;
}

Expected<int32_t> callInterruptibly(int32_t (*entry)(const tencast_call *), tencast_call &call,
                                    const ThreadPool &threads) {
  threads.attachTo(call);
  Interruption *interruption = Interruption::getCurrent();
  if (!interruption)
    return entry(&call);

  std::jmp_buf exit;
  // With no pool, the pool's hook runs the tasks in turn.
  CallGuard guard{*interruption, call.parallel_for ? call.parallel_for : tencast_pool_parallel_for,
                  call.pool, exit};
  call.parallel_for = CallGuard::parallelFor;
  call.checkpoint = CallGuard::checkpoint;
  call.pool = &guard;
  // A signal's handler may make this call from a checkpoint in another call's task.
  llvm::SaveAndRestore<std::jmp_buf *> outsideTasks(taskExit, nullptr);
  // A bundle that flushes denormals restores the mode only when it returns.
  femode_t mode;
  fegetmode(&mode);
  if (setjmp(exit) == 0)
    return entry(&call);
  fesetmode(&mode);
  return makeError("the call was interrupted");
}

} // namespace tencast::object
