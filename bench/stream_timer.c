/* Times each call of the WaveNet, which is a bundle named `amp` with embedded weights.
 *
 * The arguments are the block's size, and 1 for rings or 0 for plain order. It prints each call's
 * nanoseconds, and then the last sample. */
#define _POSIX_C_SOURCE 200112L
#include "amp.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* The first calls fill the longest history, and are not printed. */
enum { WARM_UP_CALLS = 1024, CALLS = 4096 };

static long read_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv) {
  static long times[WARM_UP_CALLS + CALLS];
  void *placeholders[AMP_PLACEHOLDER_COUNT], *arrays = NULL, *activations = NULL;
  if (argc != 3 || posix_memalign(&arrays, TENCAST_ALIGNMENT, AMP_PLACEHOLDERS_SIZE) ||
      posix_memalign(&activations, TENCAST_ALIGNMENT, AMP_ACTIVATIONS_SIZE))
    return 1;
  int64_t block = strtol(argv[1], NULL, 10), starts[AMP_WINDOW_COUNT + 1] = {0};
  tencast_call call = {.size = sizeof call,
                       .activations = activations,
                       .placeholders = placeholders,
                       .dims = &block,
                       .window_starts = *argv[2] == '1' ? starts : NULL};
  amp_place(placeholders, arrays);
  amp_reset(&call);

  float *x = placeholders[AMP_INPUT_X_INDEX], *y = placeholders[AMP_OUTPUT_Y_INDEX];
  for (int index = 0; index < WARM_UP_CALLS + CALLS; ++index) {
    for (int64_t at = 0; at < block; ++at)
      x[at] = (float)((index * block + at) % 109) / 109 - 0.5F; /* a sawtooth */
    long start = read_clock();
    if (amp_run(&call) != TENCAST_OK)
      return 1;
    times[index] = read_clock() - start;
  }
  for (int index = 0; index < CALLS; ++index)
    printf("%ld\n", times[WARM_UP_CALLS + index]);
  printf("%.9g\n", y[block - 1]);
  return 0;
}
