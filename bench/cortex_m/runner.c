/* Calls a bundle named `model`, whose weights are embedded, on a machine with no memory protection.
 *
 * The file `in` holds the dimensions, and then each placeholder's size and content. The file `out`
 * gets the stack that the call used, its instructions, and then each placeholder. Numbers are 64
 * bits wide. Instructions are counted by the clock, which qemu must advance equally for each. */
#include "tencast.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int32_t model_run(const tencast_call *call);
int32_t model_check(const void *constants, uint64_t size);
extern const tencast_descriptor model_descriptor;

enum { MAX_COUNT = 64, STACK_WATCHED = 1 << 16, POISON = 0xFF, BROKEN = 99 };

enum { TICK_MASK = 0xFFFFFF, TICKS_RAN_OUT = 1 << 16, CALIBRATION_STEPS = 1 << 18 };

static volatile struct {
  uint32_t control, reload, value;
} *const systick = (void *)0xE000E010;

static void start_clock(void) {
  systick->reload = TICK_MASK;
  systick->value = 0;
  systick->control = 5; /* on, at the processor's rate */
}

static int64_t read_clock(void) { return -systick->value & TICK_MASK; }

static int64_t to_instructions(int64_t ticks) {
  uint32_t steps = CALIBRATION_STEPS;
  start_clock();
  __asm__ volatile(".syntax unified\n1: subs %0, #1\n bne 1b" : "+l"(steps) : : "cc");
  return ticks * 2 * CALIBRATION_STEPS / read_clock();
}

static void take(FILE *file, void *bytes, size_t size) {
  if (fread(bytes, 1, size, file) != size)
    exit(BROKEN);
}

int main(void) {
  const tencast_descriptor *model = &model_descriptor;
  static int64_t dims[MAX_COUNT], sizes[MAX_COUNT];
  static void *placeholders[MAX_COUNT];
  FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
  if (!in || !out)
    return BROKEN;
  take(in, dims, model->dim_count * sizeof *dims);
  for (size_t i = 0; i < model->placeholder_count; ++i) {
    take(in, &sizes[i], sizeof *sizes);
    placeholders[i] = malloc(sizes[i] + 1);
    take(in, placeholders[i], sizes[i]);
  }
  void *activations = memalign(TENCAST_ALIGNMENT, model->activations_size + 1);
  tencast_call call = {.size = sizeof call,
                       .activations = memset(activations, POISON, model->activations_size),
                       .placeholders = placeholders,
                       .dims = dims};

  /* Nothing else uses the memory below this function's frame: there are no interrupts. */
  volatile unsigned char *top = NULL;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int depth = 1; depth <= STACK_WATCHED; ++depth)
    top[-depth] = POISON;
  start_clock();
  int32_t status = model_run(&call);
  int64_t ticks = read_clock();
  int64_t used = STACK_WATCHED;
  while (top[-used] == POISON)
    --used;
  int64_t instructions = systick->control & TICKS_RAN_OUT ? -1 : to_instructions(ticks);

  fwrite(&used, sizeof used, 1, out);
  fwrite(&instructions, sizeof instructions, 1, out);
  for (size_t i = 0; i < model->placeholder_count; ++i)
    fwrite(placeholders[i], 1, sizes[i], out);
  return fclose(out) != 0 ? BROKEN : status != TENCAST_OK ? status : model_check(NULL, 0);
}
