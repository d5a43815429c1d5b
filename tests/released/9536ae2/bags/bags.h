/* The Tencast bundle bags, for x86-64 on x86_64-unknown-linux-gnu. Generated: do not edit. */
#ifndef TENCAST_BUNDLE_bags_H
#define TENCAST_BUNDLE_bags_H

/* The C ABI of a Tencast bundle. Names and values here never change; structs only grow. */
#ifndef TENCAST_H
#define TENCAST_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENCAST_ABI_VERSION 1

/* The alignment, in bytes, of the constants and activations regions. */
#define TENCAST_ALIGNMENT 64

/* A hook passes worker indices below this. */
#define TENCAST_MAX_WORKERS 256

/* What a bundle's functions return. After a failure the outputs hold no result. */
enum {
  TENCAST_OK = 0,
  TENCAST_BAD_CALL = 1,         /* `size` is too small, or a needed pointer is null or misaligned */
  TENCAST_BAD_DIMENSION = 2,    /* a dimension is outside its range, or the model cannot take it */
  TENCAST_BAD_INDEX = 3,        /* an index in the data is out of range */
  TENCAST_DIVISION_BY_ZERO = 4, /* an integer in the data is divided by zero */
  TENCAST_TOO_LARGE = 5,        /* a size that the model computes has outgrown its bound */
  TENCAST_BAD_WEIGHTS = 6,      /* the weights are damaged, or another bundle's */
  TENCAST_BAD_CPU = 7           /* this CPU cannot run the bundle */
};

typedef void (*tencast_task)(void *data, int32_t task, int32_t worker);

/* The thread hook. Calls task(data, i, worker) once for each i in [0, count), and returns when all
 * are done. Tasks that run at the same time need different workers. Tasks never wait for each
 * other, so any order is right; neighbouring tasks share data, so runs of them are fastest. */
typedef void (*tencast_parallel_for)(void *pool, tencast_task task, void *data, int32_t count);

/* The argument of NAME_run. Zero it, set `size`, then set what the bundle needs. */
typedef struct tencast_call {
  uint64_t size;                     /* sizeof(tencast_call) */
  uint64_t seed;                     /* for random operators */
  const void *constants;             /* the content of NAME.weights.bin; never written */
  void *activations;                 /* working memory; keeps nothing between calls */
  void *const *placeholders;         /* the array of each input and output, by its index */
  const int64_t *dims;               /* the inputs' free dimensions, in the symbol table's order */
  tencast_parallel_for parallel_for; /* null runs everything on the calling thread */
  void *pool;                        /* handed to parallel_for */
  int32_t *failed_check;  /* if not null, gets the failed check's index in the symbol table */
  const int64_t *plan;    /* reserved for the JIT, which places activations per size: leave null */
  int64_t *output_shapes; /* if not null, gets the extents of each output, one after the other */
  int64_t *needed_size;   /* if not null, gets the size that was too large */
  const int64_t *lengths; /* if not null, the length of each partial or padded placeholder */
} tencast_call;

/* What each bundle exports as NAME_descriptor. */
typedef struct tencast_descriptor {
  uint64_t size; /* sizeof(tencast_descriptor) when the bundle was compiled */
  uint64_t abi_version;
  uint64_t constants_size;
  uint64_t activations_size;
  uint64_t input_count;
  uint64_t output_count;
  uint64_t dim_count;
  uint64_t placeholder_count; /* the length of tencast_call.placeholders */
} tencast_descriptor;

#ifdef __cplusplus
}
#endif

#endif

/* Sizes and offsets are in bytes, and hold for the largest dimensions. */
#define BAGS_CONSTANTS_SIZE 192
#define BAGS_ACTIVATIONS_SIZE 192
#define BAGS_PLACEHOLDERS_SIZE 192
#define BAGS_PLACEHOLDER_COUNT 3
#define BAGS_STACK_SIZE 4976

/* The regions as one block, from whose start every offset counts. */
#define BAGS_BLOCK_SIZE 384
#define BAGS_PLACEHOLDERS_OFFSET 0
#define BAGS_ACTIVATIONS_OFFSET 192

/* What bags_run takes and gives */
#define BAGS_INPUT_COUNT 2
#define BAGS_OUTPUT_COUNT 1
#define BAGS_DIM_COUNT 0

/* The input "indices": int64 [6] */
#define BAGS_INPUT_INDICES_INDEX 0
#define BAGS_INPUT_INDICES_OFFSET 0
#define BAGS_INPUT_INDICES_SIZE 48
#define BAGS_INPUT_INDICES_ELEMENTS 6
#define BAGS_INPUT_INDICES_TYPE int64_t
#define BAGS_INPUT_INDICES_RANK 1
#define BAGS_INPUT_INDICES_DIM0 6
#define BAGS_INPUT_INDICES_PARTIAL 1

/* The input "offsets": int64 [4] */
#define BAGS_INPUT_OFFSETS_INDEX 1
#define BAGS_INPUT_OFFSETS_OFFSET 64
#define BAGS_INPUT_OFFSETS_SIZE 32
#define BAGS_INPUT_OFFSETS_ELEMENTS 4
#define BAGS_INPUT_OFFSETS_TYPE int64_t
#define BAGS_INPUT_OFFSETS_RANK 1
#define BAGS_INPUT_OFFSETS_DIM0 4
#define BAGS_INPUT_OFFSETS_PADDED 1

/* The output "sums": float32 [3, 4] */
#define BAGS_OUTPUT_SUMS_INDEX 2
#define BAGS_OUTPUT_SUMS_OFFSET 128
#define BAGS_OUTPUT_SUMS_SIZE 48
#define BAGS_OUTPUT_SUMS_ELEMENTS 12
#define BAGS_OUTPUT_SUMS_TYPE float
#define BAGS_OUTPUT_SUMS_RANK 2
#define BAGS_OUTPUT_SUMS_DIM0 3
#define BAGS_OUTPUT_SUMS_DIM1 4
#define BAGS_OUTPUT_SUMS_SHAPE 0

/* The elements of tencast_call.output_shapes */
#define BAGS_SHAPES_COUNT 2

/* Points each of the placeholders at its offset from `base`. */
static inline void bags_place(void **placeholders, void *base) {
  placeholders[0] = (char *)base + 0;
  placeholders[1] = (char *)base + 64;
  placeholders[2] = (char *)base + 128;
}

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the model. Returns TENCAST_OK, or what went wrong. */
int32_t bags_run(const tencast_call *call);
extern const tencast_descriptor bags_descriptor;

/* Whether this CPU can run the bundle, and these are its weights. */
int32_t bags_check(const void *constants, uint64_t size);

/* Sets all state among call->placeholders to zero. */
int32_t bags_reset(const tencast_call *call);

/* The constants region. Calls use it, whatever call->constants is. */
extern const unsigned char bags_weights[];

#ifdef __cplusplus
}
#endif

#endif
