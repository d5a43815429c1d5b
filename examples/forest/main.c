/* Classifies rows of comma-separated numbers with a random forest, which is linked in as an object.
 * All memory is static. README.md has the commands. */
#include "forest.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEATURES = FOREST_INPUT_X_ELEMENTS, CLASSES = FOREST_OUTPUT_PROBABILITIES_ELEMENTS };

static char memory[FOREST_BLOCK_SIZE] __attribute__((aligned(TENCAST_ALIGNMENT)));
static char line[64 * FEATURES];

/* An empty field is a missing value. Returns whether the line has just the right fields. */
static int parse_row(const char *text, float *row) {
  for (int i = 0; i < FEATURES; ++i) {
    char *end = NULL;
    row[i] = strtof(text, &end);
    if (end == text)
      row[i] = NAN;
    if (i + 1 < FEATURES ? *end != ',' : *end != '\n' && *end != '\r' && *end != '\0')
      return 0;
    text = end + 1;
  }
  return 1;
}

int main(void) {
  void *placeholders[FOREST_PLACEHOLDER_COUNT];
  forest_place(placeholders, memory);
  const int64_t *label = placeholders[FOREST_OUTPUT_LABEL_INDEX];
  const float *probabilities = placeholders[FOREST_OUTPUT_PROBABILITIES_INDEX];
  tencast_call call = {.size = sizeof call,
                       .activations = memory + FOREST_ACTIVATIONS_OFFSET,
                       .placeholders = placeholders};

  while (fgets(line, sizeof line, stdin)) {
    if (!parse_row(line, placeholders[FOREST_INPUT_X_INDEX])) {
      fprintf(stderr, "error: each line needs %d numbers, with commas between them\n", FEATURES);
      return 1;
    }
    int32_t status = forest_run(&call);
    if (status != TENCAST_OK) {
      fprintf(stderr, "error: the model failed with status %d\n", (int)status);
      return status;
    }
    printf("%ld", (long)*label);
    for (int i = 0; i < CLASSES; ++i)
      printf(" %.3f", probabilities[i]);
    printf("\n");
  }
  return 0;
}
