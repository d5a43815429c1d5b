/* A work-stealing thread pool for tasks of a few microseconds.
 *
 * A call deals its tasks out in contiguous shares. Each worker takes tasks from the front of its
 * own share, then from the back of the others'. The call ends when its tasks are counted as done,
 * so it never waits for a worker that is asleep or has no CPU, unless that worker holds a task.
 * A worker that has to share its CPU would lose it while holding one, so it steps back for a while.
 *
 * It is one file, so that a program needs only this. What differs between systems comes first.
 * Define TENCAST_POOL_PORTABLE to use nothing but POSIX on Linux; it then needs -lm. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "tencast_pool.h"

#ifdef __wasm__
/* A WebAssembly bundle's memory is not shared between threads, so every pool is just the caller. */

struct tencast_pool {
  int32_t size;
};

int32_t tencast_available_threads(void) { return 1; }

tencast_pool *tencast_pool_create(int32_t threads) {
  static tencast_pool only = {1};
  return threads < 0 ? 0 : &only;
}

void tencast_pool_destroy(tencast_pool *pool) { (void)pool; }

int32_t tencast_pool_size(const tencast_pool *pool) { return pool->size; }

void tencast_pool_parallel_for(void *pool, tencast_task task, void *data, int32_t count) {
  (void)pool;
  for (int32_t i = 0; i < count; ++i)
    task(data, i, 0);
}

#else /* to the end of the file */

#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <malloc.h>
#include <process.h>
#include <windows.h>
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#endif

#if defined(__linux__) && !defined(TENCAST_POOL_PORTABLE)
#define ON_LINUX
#include <linux/futex.h>
#include <sys/syscall.h>
#endif

/* Where /proc and /sys are. */
#ifndef TENCAST_POOL_ROOT
#define TENCAST_POOL_ROOT ""
#endif

/* Two cache lines, because CPUs fetch them in pairs. MSVC takes no enumerator for an alignment. */
#define SHARING_DISTANCE 128

enum {
  /* A kernel may need more than the 128 KB that musl gives a thread. */
  MIN_STACK_SIZE = 1024 * 1024,
  /* Longer than a serial kernel or the gap between two calls from Python, and some twenty times
   * the cost of waking a thread. */
  SPIN_NANOSECONDS = 1000 * 1000,
  /* With more threads than a CPU quota pays for, spinning would have them all paused. */
  CROWDED_SPIN_NANOSECONDS = 2 * 1000,
  /* After this long, the awaited thread may well be waiting for this one's CPU. */
  YIELD_NANOSECONDS = 30 * 1000,
  SPINS_PER_CLOCK_READ = 32,
  /* A worker judges whether it has a CPU to itself over a few of the scheduler's time slices. */
  TRIAL_NANOSECONDS = 8 * 1000 * 1000,
  /* It then rests for up to 2^this trials, so that trying again costs a few percent. */
  MAX_REST_DOUBLINGS = 5
};

/* Alignment, and atomic operations with C11's orders. C99 has neither, nor has MSVC by default. */

#ifdef _MSC_VER
#include <intrin.h>
/* A flexible array member, padding for alignment, and the deprecation of _ReadWriteBarrier. */
#pragma warning(disable : 4200 4324 4996)
#define UNSHARED __declspec(align(SHARING_DISTANCE))

/* Makes the load before it an acquire, and the store after it a release. */
static void order_accesses(void) {
#if defined(_M_ARM64) || defined(_M_ARM64EC)
  __dmb(_ARM64_BARRIER_ISH);
#else
  _ReadWriteBarrier();
#endif
}
static int32_t load_32(const int32_t *place) {
  int32_t value = __iso_volatile_load32(place);
  order_accesses();
  return value;
}
static uint64_t load_64(const uint64_t *place) {
  int64_t value = __iso_volatile_load64((const int64_t *)place);
  order_accesses();
  return (uint64_t)value;
}
static int compare_exchange_64(uint64_t *place, uint64_t *expected, uint64_t value) {
  uint64_t old = *expected;
  *expected =
      (uint64_t)_InterlockedCompareExchange64((int64_t *)place, (int64_t)value, (int64_t)old);
  return *expected == old;
}
#define AFTER_RELAXED_STORE() (void)0
#define AFTER_RELEASE_STORE() (void)0
#define AFTER_SEQ_CST_STORE() MemoryBarrier()
#define LOAD_32(place, order) load_32(place)
#define LOAD_64(place, order) load_64(place)
#define STORE_32(place, value, order)                                                              \
  (order_accesses(), __iso_volatile_store32(place, value), AFTER_##order##_STORE())
#define STORE_64(place, value, order)                                                              \
  (order_accesses(), __iso_volatile_store64((int64_t *)(place), (int64_t)(value)),                 \
   AFTER_##order##_STORE())
#define EXCHANGE_32(place, value, order) _InterlockedExchange((long *)(place), value)
#define SUBTRACT_32(place, value, order)                                                           \
  (_InterlockedExchangeAdd((long *)(place), -(value)) - (value))
#define COMPARE_EXCHANGE_64(place, expected, value, order)                                         \
  compare_exchange_64(place, expected, value)
#define FULL_FENCE() MemoryBarrier()
#else
#define UNSHARED __attribute__((aligned(SHARING_DISTANCE)))
#define LOAD_32(place, order) __atomic_load_n(place, __ATOMIC_##order)
#define LOAD_64 LOAD_32
#define STORE_32(place, value, order) __atomic_store_n(place, value, __ATOMIC_##order)
#define STORE_64 STORE_32
#define EXCHANGE_32(place, value, order) __atomic_exchange_n(place, value, __ATOMIC_##order)
#define SUBTRACT_32(place, value, order) __atomic_sub_fetch(place, value, __ATOMIC_##order)
#define COMPARE_EXCHANGE_64(place, expected, value, order)                                         \
  __atomic_compare_exchange_n(place, expected, value, 1, __ATOMIC_##order, __ATOMIC_RELAXED)
#define FULL_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

/* The floating-point mode: rounding, denormals and traps. */

#if (defined(__x86_64__) || defined(_M_X64)) && !defined(TENCAST_POOL_PORTABLE)
#include <xmmintrin.h>
typedef uint32_t float_mode;
static float_mode get_float_mode(void) { return _mm_getcsr() & ~(uint32_t)_MM_EXCEPT_MASK; }
static void set_float_mode(float_mode mode) {
  if (mode != get_float_mode())
    _mm_setcsr(mode);
}
static void relax(void) { _mm_pause(); }
#elif defined(__aarch64__) && !defined(TENCAST_POOL_PORTABLE)
typedef uint64_t float_mode;
static float_mode get_float_mode(void) {
  float_mode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(float_mode mode) {
  if (mode != get_float_mode())
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
static void relax(void) { __asm__ volatile("yield"); }
#elif defined(__arm__) && defined(__ARM_FP) && __ARM_ARCH >= 7 && !defined(TENCAST_POOL_PORTABLE)
typedef uint32_t float_mode;
enum { FPSCR_CONTROL_BITS = 0x07C89F00 }; /* The others are flags that results set. */
static float_mode get_float_mode(void) {
  float_mode mode;
  __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
  return mode & FPSCR_CONTROL_BITS;
}
static void set_float_mode(float_mode mode) {
  if (mode != get_float_mode())
    __asm__ volatile("vmsr fpscr, %0" : : "r"(mode));
}
static void relax(void) { __asm__ volatile("yield"); }
#else
#include <fenv.h>
typedef fenv_t float_mode;
static float_mode get_float_mode(void) {
  float_mode mode;
  fegetenv(&mode);
  return mode;
}
static void set_float_mode(float_mode mode) { fesetenv(&mode); }
static void relax(void) {}
#endif

/* A place for one thread to sleep. It sets `asleep`, checks once more for its event and then sleeps
 * until `asleep` is cleared. The waker causes the event and then reads `asleep`. Both are
 * sequentially consistent, so at least one of them sees the other. */

typedef struct {
  int32_t asleep;
#if defined(_WIN32)
  SRWLOCK lock;
  CONDITION_VARIABLE condition;
#elif !defined(ON_LINUX)
  pthread_mutex_t mutex;
  pthread_cond_t condition;
#endif
} sleeper;

#ifdef ON_LINUX
static void init_sleeper(sleeper *self) { self->asleep = 0; }
static void destroy_sleeper(sleeper *self) { (void)self; }
static void block(sleeper *self) {
  while (LOAD_32(&self->asleep, SEQ_CST))
    syscall(SYS_futex, &self->asleep, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
}
static void unblock(sleeper *self) {
  syscall(SYS_futex, &self->asleep, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}
#elif defined(_WIN32)
/* WaitOnAddress would make every program link one more library. */
static void init_sleeper(sleeper *self) {
  self->asleep = 0;
  InitializeSRWLock(&self->lock);
  InitializeConditionVariable(&self->condition);
}
static void destroy_sleeper(sleeper *self) { (void)self; }
static void block(sleeper *self) {
  AcquireSRWLockExclusive(&self->lock);
  while (LOAD_32(&self->asleep, SEQ_CST))
    SleepConditionVariableSRW(&self->condition, &self->lock, INFINITE, 0);
  ReleaseSRWLockExclusive(&self->lock);
}
static void unblock(sleeper *self) {
  AcquireSRWLockExclusive(&self->lock);
  WakeConditionVariable(&self->condition);
  ReleaseSRWLockExclusive(&self->lock);
}
#else
static void init_sleeper(sleeper *self) {
  self->asleep = 0;
  pthread_mutex_init(&self->mutex, NULL);
  pthread_cond_init(&self->condition, NULL);
}
static void destroy_sleeper(sleeper *self) {
  pthread_cond_destroy(&self->condition);
  pthread_mutex_destroy(&self->mutex);
}
static void block(sleeper *self) {
  pthread_mutex_lock(&self->mutex);
  while (LOAD_32(&self->asleep, SEQ_CST))
    pthread_cond_wait(&self->condition, &self->mutex);
  pthread_mutex_unlock(&self->mutex);
}
static void unblock(sleeper *self) {
  pthread_mutex_lock(&self->mutex);
  pthread_cond_signal(&self->condition);
  pthread_mutex_unlock(&self->mutex);
}
#endif

static void wake(sleeper *self) {
  if (LOAD_32(&self->asleep, SEQ_CST) && EXCHANGE_32(&self->asleep, 0, SEQ_CST))
    unblock(self);
}

/* Clocks, threads and memory. */

static void run_worker(void *argument);

/* Grows in the child of each fork. Cheaper to read than the process id. */
static int32_t process_generation = 1;

#ifdef _WIN32
static int64_t now_in_nanoseconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * 1000000000 +
         ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}
/* 0 is for unknown. Windows counts a thread's time in steps of 16 ms, longer than a trial. */
static int64_t get_thread_nanoseconds(void) { return 0; }
static void yield_cpu(void) { SwitchToThread(); }
static void nap(void) { Sleep(TRIAL_NANOSECONDS / 1000000); }

typedef HANDLE thread_handle;
static unsigned __stdcall enter_thread(void *worker) {
  run_worker(worker);
  return 0;
}
static int start_thread(thread_handle *thread, void *worker) {
  *thread = (HANDLE)_beginthreadex(NULL, MIN_STACK_SIZE, enter_thread, worker,
                                   STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return *thread != NULL;
}
static void join_thread(thread_handle thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}
static void watch_forks(void) {}

static void *allocate_unshared(size_t bytes) { return _aligned_malloc(bytes, SHARING_DISTANCE); }
static void free_unshared(void *memory) { _aligned_free(memory); }
#else
static int64_t read_nanoseconds(clockid_t clock) {
  struct timespec time = {0, 0};
  clock_gettime(clock, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}
static int64_t now_in_nanoseconds(void) { return read_nanoseconds(CLOCK_MONOTONIC); }
static int64_t get_thread_nanoseconds(void) { return read_nanoseconds(CLOCK_THREAD_CPUTIME_ID); }
static void yield_cpu(void) { sched_yield(); }
static void nap(void) {
  const struct timespec length = {0, TRIAL_NANOSECONDS};
  nanosleep(&length, NULL);
}

typedef pthread_t thread_handle;
static void *enter_thread(void *worker) {
  run_worker(worker);
  return NULL;
}
static int start_thread(thread_handle *thread, void *worker) {
  /* Signals are for the application's threads. Faults stay open: a blocked one kills the process
   * without running its crash handler. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; ++i)
    sigdelset(&blocked, faults[i]);

  pthread_attr_t attributes;
  size_t stack_size = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &stack_size);
  if (stack_size < MIN_STACK_SIZE)
    pthread_attr_setstacksize(&attributes, MIN_STACK_SIZE);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  int failure = pthread_create(thread, &attributes, enter_thread, worker);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
  return !failure;
}
static void join_thread(thread_handle thread) { pthread_join(thread, NULL); }
static void count_fork(void) { ++process_generation; }
static void add_fork_handler(void) { pthread_atfork(NULL, NULL, count_fork); }
static void watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, add_fork_handler);
}

static void *allocate_unshared(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, SHARING_DISTANCE, bytes) == 0 ? memory : NULL;
}
static void free_unshared(void *memory) { free(memory); }
#endif

/* Spins and then sleeps until `happened(subject)`. Each wake-up earns another spin: a worker that
 * woke too late for one call is then in time for the next. Returns the time asleep. */
static int64_t wait_until(int (*happened)(const void *), const void *subject, sleeper *self,
                          int64_t spin_nanoseconds) {
  int64_t deadline = 0, slept = 0;
  for (;;) {
    for (int spin = 0; spin < SPINS_PER_CLOCK_READ; ++spin) {
      if (happened(subject))
        return slept;
      relax();
    }
    int64_t now = now_in_nanoseconds();
    if (deadline == 0) {
      deadline = now + spin_nanoseconds;
    } else if (now > deadline) {
      STORE_32(&self->asleep, 1, SEQ_CST);
      if (!happened(subject))
        block(self);
      STORE_32(&self->asleep, 0, SEQ_CST);
      slept += now_in_nanoseconds() - now;
      deadline = 0;
    } else if (now > deadline - spin_nanoseconds + YIELD_NANOSECONDS) {
      yield_cpu();
    }
  }
}

/* Linux often wakes a thread on its waker's CPU though another is idle, above all in a virtual
 * machine, and takes many milliseconds to part them. */

#ifdef ON_LINUX
typedef cpu_set_t cpu_mask[8]; /* 8192 CPUs, the most that Linux can be built for */

static int32_t get_cpu(void) { return sched_getcpu(); }

/* If the thread is on `cpu`, moves it to any other that it may use. Its mask stays as it was. */
static void leave_cpu(int32_t cpu) {
  cpu_mask mask;
  if (cpu < 0 || cpu != get_cpu() || sched_getaffinity(0, sizeof mask, mask) != 0)
    return;
  CPU_CLR_S((size_t)cpu, sizeof mask, mask);
  if (sched_setaffinity(0, sizeof mask, mask) != 0)
    return;
  CPU_SET_S((size_t)cpu, sizeof mask, mask);
  sched_setaffinity(0, sizeof mask, mask);
}
#else
static int32_t get_cpu(void) { return -1; }
static void leave_cpu(int32_t cpu) { (void)cpu; }
#endif

/* The pool. */

/* All that a worker needs to start is here, so that starting costs it one cache miss. */
typedef struct {
  /* The untaken tasks of this worker's share: the first in the low half, the end in the high. */
  UNSHARED uint64_t share;
  /* These three may be read only by a thread that holds an uncounted task of the share. */
  tencast_task task;
  void *data;
  float_mode mode;
  int32_t caller_cpu; /* at the last call */
  sleeper sleeper;
  tencast_pool *pool;
  thread_handle thread;
} worker_state;

struct tencast_pool {
  int32_t size;
  int32_t active;     /* workers 0 to active - 1 get shares */
  int32_t started;    /* workers 1 to started - 1 have a thread */
  int32_t generation; /* of the process that has those threads */
  int32_t stopping;
  int64_t spin_nanoseconds;
  /* 0, or the generation of the process in which a call is running: a fork frees the pool. */
  UNSHARED int32_t busy;
  UNSHARED int32_t unfinished;
  worker_state workers[];
};

static uint64_t make_share(uint32_t first, uint32_t end) { return (uint64_t)end << 32 | first; }
static int32_t share_first(uint64_t share) { return (int32_t)(share & UINT32_MAX); }
static int32_t share_end(uint64_t share) { return (int32_t)(share >> 32); }

static int has_tasks(const worker_state *worker) {
  uint64_t share = LOAD_64(&worker->share, SEQ_CST);
  return share_first(share) < share_end(share);
}

/* Takes the first or the last task of a worker's share. Returns -1 if it is empty. */
static int32_t take_task(worker_state *owner, int from_back) {
  uint64_t share = LOAD_64(&owner->share, RELAXED);
  while (share_first(share) < share_end(share)) {
    uint64_t rest = from_back ? share - make_share(0, 1) : share + make_share(1, 0);
    if (COMPARE_EXCHANGE_64(&owner->share, &share, rest, ACQUIRE))
      return from_back ? share_end(rest) : share_first(share);
  }
  return -1;
}

/* Runs, as worker `index`, what is left of the share of `owner`. The call cannot end before these
 * tasks are counted, so they all belong to one call. */
static void run_share(tencast_pool *pool, worker_state *owner, int32_t index) {
  int stealing = owner != &pool->workers[index];
  int32_t done = 0;
  for (int32_t task; (task = take_task(owner, stealing)) >= 0; ++done) {
    if (done == 0 && index != 0)
      set_float_mode(owner->mode);
    owner->task(owner->data, task, index);
  }
  if (done > 0 && SUBTRACT_32(&pool->unfinished, done, SEQ_CST) == 0 && index != 0)
    wake(&pool->workers[0].sleeper);
}

static void run_all_shares(tencast_pool *pool, int32_t index) {
  worker_state *self = &pool->workers[index];
  run_share(pool, self, index);
  /* Tasks of its own mean that the next call has begun. */
  for (int32_t step = 1; step < pool->active && !has_tasks(self); ++step)
    run_share(pool, &pool->workers[(index + step) % pool->active], index);
}

static int is_stopping(const tencast_pool *pool) { return LOAD_32(&pool->stopping, SEQ_CST) != 0; }

static int is_needed(const void *subject) {
  const worker_state *worker = subject;
  return has_tasks(worker) || is_stopping(worker->pool);
}

static int is_finished(const void *subject) {
  const tencast_pool *pool = subject;
  return LOAD_32(&pool->unfinished, SEQ_CST) == 0;
}

/* A stretch of time in which a worker wanted a CPU. */
typedef struct {
  int64_t start; /* moved on by the time asleep */
  int64_t cpu_start;
  int failures; /* in a row */
} trial;

static void start_trial(trial *self) {
  self->start = now_in_nanoseconds();
  self->cpu_start = get_thread_nanoseconds();
}

/* Rests after the second trial in a row with under three quarters of a CPU. Nobody wakes a resting
 * worker, and the others take its share. */
static void rest_if_crowded(const tencast_pool *pool, trial *self) {
  int64_t wanted = now_in_nanoseconds() - self->start;
  if (wanted < TRIAL_NANOSECONDS)
    return;
  int64_t cpu = get_thread_nanoseconds();
  if (cpu == 0 || 4 * (cpu - self->cpu_start) >= 3 * wanted)
    self->failures = 0;
  else if (self->failures < MAX_REST_DOUBLINGS + 2)
    ++self->failures;
  for (int naps = (1 << self->failures) / 4; naps > 0 && !is_stopping(pool); --naps)
    nap();
  start_trial(self);
}

static void run_worker(void *argument) {
  worker_state *self = argument;
  tencast_pool *pool = self->pool;
  trial current = {0, 0, 0};
  start_trial(&current);
  while (!is_stopping(pool)) {
    current.start += wait_until(is_needed, self, &self->sleeper, pool->spin_nanoseconds);
    leave_cpu(LOAD_32(&self->caller_cpu, RELAXED));
    run_all_shares(pool, (int32_t)(self - pool->workers));
    rest_if_crowded(pool, &current);
  }
}

static long long count_allowed_cpus(void);

/* Starts the threads of a new pool, or of one that a fork left without any and in any state. */
static void start_workers(tencast_pool *pool) {
  pool->generation = process_generation;
  /* Threads beyond the CPUs could only take turns. */
  long long cpus = count_allowed_cpus();
  pool->active = cpus >= 1 && cpus < pool->size ? (int32_t)cpus : pool->size;
  pool->spin_nanoseconds = pool->active > 1 && pool->active > tencast_available_threads()
                               ? CROWDED_SPIN_NANOSECONDS
                               : SPIN_NANOSECONDS;
  for (int32_t i = 0; i < pool->size; ++i) {
    pool->workers[i].share = 0;
    pool->workers[i].pool = pool;
    init_sleeper(&pool->workers[i].sleeper);
  }
  for (pool->started = 1; pool->started < pool->active; ++pool->started) {
    worker_state *worker = &pool->workers[pool->started];
    if (!start_thread(&worker->thread, worker))
      break;
  }
}

tencast_pool *tencast_pool_create(int32_t threads) {
  if (threads < 0)
    return NULL;
  if (threads == 0)
    threads = tencast_available_threads();
  if (threads > TENCAST_MAX_WORKERS)
    threads = TENCAST_MAX_WORKERS;

  size_t bytes = sizeof(tencast_pool) + (size_t)threads * sizeof(worker_state);
  void *memory = allocate_unshared(bytes);
  if (!memory)
    return NULL;
  tencast_pool *pool = memset(memory, 0, bytes);
  pool->size = threads;
  watch_forks();
  start_workers(pool);
  return pool;
}

void tencast_pool_destroy(tencast_pool *pool) {
  if (pool && pool->generation == process_generation) {
    STORE_32(&pool->stopping, 1, SEQ_CST);
    for (int32_t i = 1; i < pool->started; ++i)
      wake(&pool->workers[i].sleeper);
    for (int32_t i = 1; i < pool->started; ++i)
      join_thread(pool->workers[i].thread);
    for (int32_t i = 0; i < pool->size; ++i)
      destroy_sleeper(&pool->workers[i].sleeper);
  }
  free_unshared(pool);
}

int32_t tencast_pool_size(const tencast_pool *pool) { return pool->size; }

/* The same count always gives the same shares, so a worker finds its data in its own cache. */
static void deal_shares(tencast_pool *pool, tencast_task task, void *data, int32_t count) {
  float_mode mode = get_float_mode();
  int32_t cpu = get_cpu();
  int32_t workers = count < pool->active ? count : pool->active;
  int32_t least = count / workers, longer = count % workers;
  STORE_32(&pool->unfinished, count, RELAXED);
  for (int32_t i = workers - 1, end = count; i >= 0; --i) {
    worker_state *worker = &pool->workers[i];
    int32_t first = end - least - (i < longer);
    worker->task = task;
    worker->data = data;
    worker->mode = mode;
    STORE_32(&worker->caller_cpu, cpu, RELAXED);
    STORE_64(&worker->share, make_share((uint32_t)first, (uint32_t)end), RELEASE);
    end = first;
  }
  /* One fence for all the shares lets their cache misses overlap. */
  FULL_FENCE();
  for (int32_t i = 1; i < workers; ++i)
    wake(&pool->workers[i].sleeper);
}

void tencast_pool_parallel_for(void *opaque, tencast_task task, void *data, int32_t count) {
  tencast_pool *pool = opaque;
  if (!pool || count <= 1 || pool->size == 1 ||
      EXCHANGE_32(&pool->busy, process_generation, ACQUIRE) == process_generation) {
    for (int32_t i = 0; i < count; ++i)
      task(data, i, 0);
    return;
  }
  if (pool->generation != process_generation)
    start_workers(pool);
  deal_shares(pool, task, data, count);
  run_all_shares(pool, 0);
  wait_until(is_finished, pool, &pool->workers[0].sleeper, pool->spin_nanoseconds);
  STORE_32(&pool->busy, 0, RELEASE);
}

/* How many CPUs this process may use. */

#ifdef ON_LINUX
enum { PATH_SIZE = 4096 };

/* The process's place in a hierarchy of cgroups that can limit CPU time. */
typedef struct {
  int unified; /* version 2 */
  const char *controllers;
  const char *path;
} cgroup;

/* Reads the word at `position` (0 or 1) in a cgroup's file. Returns 0 if that is not a number. */
static long long read_setting(const char *mount, const char *group, const char *name,
                              int position) {
  char path[PATH_SIZE], words[2][32];
  int length = snprintf(path, sizeof path, TENCAST_POOL_ROOT "%s%s/%s", mount, group, name);
  FILE *file = length < PATH_SIZE ? fopen(path, "re") : NULL;
  if (!file)
    return 0;
  int found = fscanf(file, "%31s %31s", words[0], words[1]);
  fclose(file);
  return found > position ? strtoll(words[position], NULL, 10) : 0;
}

/* Lowers `cpus` to the quota of the group at `path` in `mount`, and of each group above it. */
static long long apply_quotas(long long cpus, int unified, const char *mount, const char *path) {
  char group[PATH_SIZE];
  snprintf(group, sizeof group, "%s", path);
  for (;;) {
    long long quota = read_setting(mount, group, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota > 0) {
      long long period = unified ? read_setting(mount, group, "cpu.max", 1)
                                 : read_setting(mount, group, "cpu.cfs_period_us", 0);
      /* Rounded down: threads that spin past the quota would have the whole group paused. */
      if (period > 0 && quota / period < cpus)
        cpus = quota / period;
    }
    char *slash = strrchr(group, '/');
    if (!slash)
      return cpus;
    *slash = '\0';
  }
}

static int lists_cpu(const char *controllers) {
  char list[PATH_SIZE + 2];
  snprintf(list, sizeof list, ",%s,", controllers);
  return strstr(list, ",cpu,") != NULL;
}

/* Splits the next field off a line of mountinfo, in which a space is written \040. */
static char *take_field(char **line) {
  char *field = *line ? strsep(line, " \n") : NULL, *to = field;
  for (const char *from = field; from; ++from, ++to) {
    *to = *from;
    if (*from == '\0')
      break;
    if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
      *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
      from += 3;
    }
  }
  return field;
}

/* Applies the quotas in each mount that shows the group. Returns whether there is one. */
static int apply_mounted_quotas(long long *cpus, const cgroup *group) {
  FILE *mounts = fopen(TENCAST_POOL_ROOT "/proc/self/mountinfo", "re");
  if (!mounts)
    return 0;
  int found = 0;
  char *line = NULL;
  /* Each line is ID PARENT DEVICE ROOT MOUNT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS. */
  for (size_t room = 0; getline(&line, &room, mounts) > 0;) {
    char *front = line, *back = strstr(line, group->unified ? " - cgroup2 " : " - cgroup ");
    char *root = NULL, *controllers = NULL;
    if (!back)
      continue;
    *back++ = '\0';
    for (int field = 0; field < 4; ++field) {
      root = take_field(&front);
      controllers = take_field(&back);
    }
    char *mount = take_field(&front);
    if (!mount || !controllers || (!group->unified && !lists_cpu(controllers)))
      continue;
    /* A container's mount may start at the container's own group. */
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group->path, root, length) != 0 ||
        (group->path[length] != '/' && group->path[length] != '\0'))
      continue;
    *cpus = apply_quotas(*cpus, group->unified, mount, group->path + length);
    found = 1;
  }
  free(line);
  fclose(mounts);
  return found;
}

/* For a process that cannot see its mounts. In a container the group's own folder may be missing,
 * and the top one stands for it. */
static long long apply_usual_quotas(long long cpus, const cgroup *group) {
  const char *names[] = {group->controllers, group->unified ? "unified" : "cpu", "cpu,cpuacct",
                         "cpuacct,cpu"};
  for (int i = 0; i < (group->unified ? 2 : 4); ++i) {
    char mount[256];
    snprintf(mount, sizeof mount, "/sys/fs/cgroup/%.200s", names[i]);
    cpus = apply_quotas(cpus, group->unified, mount, group->path);
  }
  return cpus;
}

static long long count_allowed_cpus(void) {
  cpu_mask mask;
  return sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                      : sysconf(_SC_NPROCESSORS_ONLN);
}

static long long count_usable_cpus(void) {
  long long cpus = count_allowed_cpus();
  FILE *groups = fopen(TENCAST_POOL_ROOT "/proc/self/cgroup", "re");
  if (!groups)
    return cpus;
  /* Each line is NUMBER:CONTROLLERS:GROUP. */
  for (char line[PATH_SIZE]; fgets(line, sizeof line, groups);) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':');
    char *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path)
      continue;
    *path++ = '\0';
    cgroup group = {controllers[0] == '\0', controllers, path};
    if ((group.unified || lists_cpu(controllers)) && !apply_mounted_quotas(&cpus, &group))
      cpus = apply_usual_quotas(cpus, &group);
  }
  fclose(groups);
  return cpus;
}
#elif defined(_WIN32)
/* The mask covers one group of up to 64 CPUs, and is empty if the process has threads in several.
 */
static long long count_allowed_cpus(void) {
  DWORD_PTR mask = 0, system_mask = 0;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &mask, &system_mask) || mask == 0)
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  long long cpus = 0;
  for (; mask != 0; mask &= mask - 1)
    ++cpus;
  return cpus;
}
static long long count_usable_cpus(void) { return count_allowed_cpus(); }
#else
static long long count_allowed_cpus(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
static long long count_usable_cpus(void) { return count_allowed_cpus(); }
#endif

int32_t tencast_available_threads(void) {
  long long cpus = count_usable_cpus();
  return cpus < 1 ? 1 : (int32_t)cpus;
}

#endif
