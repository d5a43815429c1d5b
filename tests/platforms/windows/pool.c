/* Gives the pool tasks that need all its threads at once, both while they spin and after they have
 * gone to sleep, and then many short ones. Prints how many threads the process may use. */
#include "tencast_pool.h"

#include <stdio.h>
#include <windows.h>
#include <xmmintrin.h>

enum { THREADS = 4, TASKS = 100, ROUNDS = 2000, FLUSH_BITS = 0x8040 };

static volatile LONG arrived, workers_seen, in_other_mode;

static void meet(void *data, int32_t task, int32_t worker) {
  (void)task;
  InterlockedOr(&workers_seen, 1 << worker);
  InterlockedOr(&in_other_mode, (_mm_getcsr() & FLUSH_BITS) != *(unsigned *)data);
  InterlockedIncrement(&arrived);
  while (arrived < THREADS)
    Sleep(1);
  Sleep(5 * worker); /* The caller falls asleep too. */
}

static void count(void *data, int32_t task, int32_t worker) {
  (void)worker;
  ++((int *)data)[task];
}

int main(void) {
  static int runs[TASKS];
  tencast_pool *pool = tencast_pool_create(THREADS);
  for (unsigned round = 0; round < 4; ++round) {
    unsigned mode = round % 2 ? FLUSH_BITS : 0;
    _mm_setcsr((_mm_getcsr() & ~FLUSH_BITS) | mode);
    arrived = workers_seen = 0;
    Sleep(round < 2 ? 0 : 50);
    tencast_pool_parallel_for(pool, meet, &mode, THREADS);
    if (workers_seen != (1 << THREADS) - 1 || in_other_mode)
      return 1;
  }
  for (int round = 0; round < ROUNDS; ++round)
    tencast_pool_parallel_for(pool, count, runs, TASKS);
  tencast_pool_destroy(pool);
  for (int task = 0; task < TASKS; ++task)
    if (runs[task] != ROUNDS)
      return 2;
  printf("%d\n", (int)tencast_available_threads());
  return 0;
}
