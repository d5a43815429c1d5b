/* An optional thread pool for bundles. Compile tencast_pool.c with -pthread, and set a call's
 * `parallel_for` to tencast_pool_parallel_for and its `pool` to a tencast_pool. */
#ifndef TENCAST_POOL_H
#define TENCAST_POOL_H

#include "tencast.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tencast_pool tencast_pool;

/* How many threads this process may keep busy, by its affinity mask and its cgroups' CPU quotas.
 * At least 1. */
int32_t tencast_available_threads(void);

/* Makes a pool of `threads` workers, the calling thread among them: 0 means
 * tencast_available_threads(), and TENCAST_MAX_WORKERS is the most. No more threads start than
 * the affinity mask has CPUs. If the system refuses a thread, or other programs need its CPU, the
 * others do its work. Returns null if `threads` is negative or memory runs out.
 * The child of a fork may go on using the pool, or destroy it. */
tencast_pool *tencast_pool_create(int32_t threads);

/* Ends the threads and frees the pool, which must be idle. Null is ignored. */
void tencast_pool_destroy(tencast_pool *pool);

/* The number of workers. Tasks get worker indices below it. */
int32_t tencast_pool_size(const tencast_pool *pool);

/* A tencast_parallel_for. The caller is worker 0, and every task runs in its floating-point mode.
 * If `pool` is null or busy with another call, the caller runs all of its tasks itself. */
void tencast_pool_parallel_for(void *pool, tencast_task task, void *data, int32_t count);

#ifdef __cplusplus
}
#endif

#endif
