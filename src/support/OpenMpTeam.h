// Runs tasks on the threads of another library's OpenMP runtime. This header needs no LLVM.
#pragma once

#include <cstdint>

namespace tencast {

/// Those threads spin for milliseconds after that library's last loop. A pool of our own would
/// have to share the CPUs with them.
struct OpenMpTeam {
  using Task = void (*)(void *data, int32_t index, int32_t worker);
  /// A `tencast_parallel_for`, whose `team` is one of these.
  static void parallelFor(void *team, Task task, void *data, int32_t count);

  /// `GOMP_parallel`, which LLVM's and Intel's runtimes have too.
  void (*runRegion)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
  /// `omp_get_thread_num`
  int (*getThreadNumber)();
  int32_t size;
};

} // namespace tencast
