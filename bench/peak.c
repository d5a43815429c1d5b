/* Prints this machine's float32 FMA peak in GFLOP/s, or the rate at which it reads memory in GB/s.
 * Usage: peak fma|memory THREADS
 * Compile with -O2 -march=native -mprefer-vector-width=512 -ffp-contract=fast. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* The widest vector, and enough independent sums to hide the latency of an FMA with no spills. */
#if defined(__AVX512F__)
enum { LANES = 16, SUMS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, SUMS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, SUMS = 24 };
#else
enum { LANES = 4, SUMS = 12 };
#endif
/* An attempt takes some 20 ms. */
enum { STEPS = 5000000, ATTEMPTS = 5, MAX_THREADS = 256 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

static void *multiply_and_add(void *unused) {
  volatile float opaque = 0.5F;
  vector factor = (vector){0} + opaque, term = (vector){0} + opaque, sums[SUMS];
  for (int i = 0; i < SUMS; ++i)
    sums[i] = (vector){0} + opaque;
  for (int step = 0; step < STEPS; ++step)
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; ++i)
      sums[i] = sums[i] * factor + term;
  for (int i = 0; i < SUMS; ++i) {
    volatile vector kept = sums[i];
    (void)kept;
  }
  return unused;
}

/* Far more than any cache holds, in huge pages. Several streams at once are faster than one. */
enum { MEMORY_BYTES = 1 << 30, HUGE_PAGE = 2 << 20, STREAMS = 4 };
static long share; /* The vectors in one stream. */

static void *read_memory(void *start) {
  vector sums[STREAMS] = {{0}};
  for (long step = 0; step < share; ++step)
#pragma GCC unroll 4
    for (int i = 0; i < STREAMS; ++i)
      sums[i] += ((const vector *)start)[i * share + step];
  for (int i = 0; i < STREAMS; ++i) {
    volatile vector kept = sums[i];
    (void)kept;
  }
  return start;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv) {
  long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
  if (count < 1 || count > MAX_THREADS) {
    fprintf(stderr, "usage: peak fma|memory THREADS, from 1 to %d\n", MAX_THREADS);
    return 2;
  }
  int reads = strcmp(argv[1], "memory") == 0;
  void *memory = NULL;
  if (posix_memalign(&memory, HUGE_PAGE, MEMORY_BYTES) != 0)
    return 1;
  madvise(memory, MEMORY_BYTES, MADV_HUGEPAGE);
  memset(memory, 1, reads ? MEMORY_BYTES : 0);
  /* The streams must not meet in one set of a cache. */
  share = MEMORY_BYTES / (long)sizeof(vector) / STREAMS / count - 72;
  void *(*work)(void *) = reads ? read_memory : multiply_and_add;
  double amount =
      reads ? (double)sizeof(vector) * STREAMS * (double)share : 2.0 * LANES * SUMS * STEPS;

  double best = 0;
  for (int attempt = 0; attempt < ATTEMPTS; ++attempt) {
    pthread_t threads[MAX_THREADS];
    double start = now();
    for (long i = 1; i < count; ++i)
      if (pthread_create(&threads[i], NULL, work, (vector *)memory + i * STREAMS * share) != 0)
        return 1;
    work(memory);
    for (long i = 1; i < count; ++i)
      pthread_join(threads[i], NULL);
    double rate = 1e-9 * amount * (double)count / (now() - start);
    best = rate > best ? rate : best;
  }
  printf("%.1f\n", best);
  free(memory);
  return 0;
}
