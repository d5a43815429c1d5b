// The runtime's thread pool, owned from C++.
#pragma once

#include "tencast_pool.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <memory>

namespace tencast {

class ThreadPool {
public:
  /// 0 is every CPU that this process may use. One thread needs no pool, and gives a null hook.
  explicit ThreadPool(int32_t threads = 1) {
    if (threads == 0)
      threads = tencast_available_threads();
    if (threads > 1)
      pool.reset(tencast_pool_create(threads));
  }

  /// Hands the tasks of compiled code to `hook`. Other work runs on the calling thread.
  ThreadPool(tencast_parallel_for hook, void *hookData) : hook(hook), hookData(hookData) {}

  int32_t getSize() const { return pool ? tencast_pool_size(pool.get()) : 1; }

  void attachTo(tencast_call &call) const {
    call.parallel_for = pool ? tencast_pool_parallel_for : hook;
    call.pool = pool ? pool.get() : hookData;
  }

  using Task = llvm::function_ref<void(int32_t index)>;
  void forEach(int32_t count, Task task) const {
    if (pool)
      return tencast_pool_parallel_for(pool.get(), runTask, &task, count);
    for (int32_t index = 0; index < count; ++index)
      task(index);
  }

private:
  static void runTask(void *task, int32_t index, int32_t) { (*static_cast<Task *>(task))(index); }

  std::unique_ptr<tencast_pool, void (*)(tencast_pool *)> pool{nullptr, tencast_pool_destroy};
  tencast_parallel_for hook = nullptr;
  void *hookData = nullptr;
};

} // namespace tencast
