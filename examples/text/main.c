/* Continues a list of token ids with a language model's likeliest ones. The key-value cache stays
 * where it is, and each call adds its own tokens' rows. README.md has the commands. */
#define _POSIX_C_SOURCE 200112L
#include "lm.h"
#include "tencast_pool.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

static void fail(const char *what, const char *detail) {
  fprintf(stderr, "error: %s%s\n", what, detail);
  exit(1);
}

static int64_t parse(const char *text) {
  char *end = NULL;
  int64_t number = strtoll(text, &end, 10);
  if (end == text || *end || number < 0)
    fail("this is no count or token id: ", text);
  return number;
}

static void *allocate(size_t size) {
  void *memory = NULL;
  if (posix_memalign(&memory, TENCAST_ALIGNMENT, size))
    fail("out of memory", "");
  return memory;
}

static const void *map_weights(const char *path) {
  struct stat about;
  int file = open(path, O_RDONLY);
  if (file < 0 || fstat(file, &about))
    fail("cannot open ", path);
  const void *weights = mmap(NULL, about.st_size, PROT_READ, MAP_SHARED, file, 0);
  if (weights == MAP_FAILED || lm_check(weights, about.st_size) != TENCAST_OK)
    fail("these are not the model's weights, or it needs another CPU: ", path);
  return weights;
}

/* Runs the `count` tokens in `input_ids` after `past` others, and returns the likeliest next. */
static int64_t predict(tencast_call call, int64_t past, int64_t count) {
  int64_t dims[LM_DIM_COUNT];
  dims[LM_DIM_SEQ_INDEX] = count;
  dims[LM_DIM_PAST_INDEX] = past;
#ifdef LM_INPUT_ATTENTION_MASK_INDEX
  int64_t *mask = call.placeholders[LM_INPUT_ATTENTION_MASK_INDEX];
  dims[LM_DIM_TOTAL_INDEX] = past + count;
  for (int64_t i = past; i < past + count && i < LM_DIM_TOTAL_MAX; ++i)
    mask[i] = 1;
#endif
#ifdef LM_INPUT_POSITION_IDS_INDEX
  int64_t *positions = call.placeholders[LM_INPUT_POSITION_IDS_INDEX];
  for (int64_t i = 0; i < count; ++i)
    positions[i] = past + i;
#endif
  call.dims = dims;
  int32_t status = lm_run(&call);
  if (status != TENCAST_OK)
    fail(status == TENCAST_BAD_INDEX ? "there is no such token" : "the cache is full", "");

  const float *logits = call.placeholders[LM_OUTPUT_LOGITS_INDEX];
  logits += (count - 1) * LM_OUTPUT_LOGITS_DIM2;
  int64_t best = 0;
  for (int64_t token = 1; token < LM_OUTPUT_LOGITS_DIM2; ++token)
    best = logits[token] > logits[best] ? token : best;
  return best;
}

int main(int argc, char **argv) {
  if (argc < 4)
    fail("usage: generate WEIGHTS COUNT TOKEN...", "");
  int64_t wanted = parse(argv[2]);
  int64_t length = argc - 3;
  void *memory = allocate(LM_PLACEHOLDERS_SIZE);
  void *placeholders[LM_PLACEHOLDER_COUNT];
  lm_place(placeholders, memory);
  int64_t *ids = placeholders[LM_INPUT_INPUT_IDS_INDEX];
  tencast_call call = {.size = sizeof call,
                       .constants = map_weights(argv[1]),
                       .activations = allocate(LM_ACTIVATIONS_SIZE),
                       .placeholders = placeholders,
                       .parallel_for = tencast_pool_parallel_for,
                       .pool = tencast_pool_create(0)};

  /* A long prompt goes in pieces. */
  int64_t past = 0;
  int64_t token = 0;
  while (past < length) {
    int64_t count = length - past < LM_DIM_SEQ_MAX ? length - past : LM_DIM_SEQ_MAX;
    for (int64_t i = 0; i < count; ++i)
      ids[i] = parse(argv[3 + past + i]);
    token = predict(call, past, count);
    past += count;
  }
  for (int64_t made = 1; made <= wanted; ++made) {
    printf("%lld\n", (long long)token);
    ids[0] = token;
    if (made < wanted)
      token = predict(call, past++, 1);
  }
  tencast_pool_destroy(call.pool);
  free(call.activations);
  free(memory);
  return 0;
}
