/* The Tencast bundle net, for x86-64 on x86_64-unknown-linux-gnu. Generated: do not edit. */
#ifndef TENCAST_BUNDLE_net_H
#define TENCAST_BUNDLE_net_H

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
#define NET_CONSTANTS_SIZE 2112
#define NET_ACTIVATIONS_SIZE 524288
#define NET_PLACEHOLDERS_SIZE 213312
#define NET_PLACEHOLDER_COUNT 7
#define NET_STACK_SIZE 4912

/* What net_layers_run takes and gives */
#define NET_LAYERS_INPUT_COUNT 1
#define NET_LAYERS_OUTPUT_COUNT 1
#define NET_LAYERS_DIM_COUNT 1

/* The dimension "rows" */
#define NET_LAYERS_DIM_ROWS_INDEX 0
#define NET_LAYERS_DIM_ROWS_MIN 1
#define NET_LAYERS_DIM_ROWS_MAX 4096

/* The input "x": float32 [rows, 8] */
#define NET_LAYERS_INPUT_X_INDEX 0
#define NET_LAYERS_INPUT_X_OFFSET 0
#define NET_LAYERS_INPUT_X_SIZE 131072
#define NET_LAYERS_INPUT_X_ELEMENTS 32768
#define NET_LAYERS_INPUT_X_TYPE float
#define NET_LAYERS_INPUT_X_RANK 2
#define NET_LAYERS_INPUT_X_DIM0 4096
#define NET_LAYERS_INPUT_X_DIM1 8

/* The output "y": float32 [rows, 5] */
#define NET_LAYERS_OUTPUT_Y_INDEX 5
#define NET_LAYERS_OUTPUT_Y_OFFSET 131328
#define NET_LAYERS_OUTPUT_Y_SIZE 81920
#define NET_LAYERS_OUTPUT_Y_ELEMENTS 20480
#define NET_LAYERS_OUTPUT_Y_TYPE float
#define NET_LAYERS_OUTPUT_Y_RANK 2
#define NET_LAYERS_OUTPUT_Y_DIM0 4096
#define NET_LAYERS_OUTPUT_Y_DIM1 5
#define NET_LAYERS_OUTPUT_Y_SHAPE 0

/* The elements of tencast_call.output_shapes */
#define NET_LAYERS_SHAPES_COUNT 2

/* What net_step_run takes and gives */
#define NET_STEP_INPUT_COUNT 3
#define NET_STEP_OUTPUT_COUNT 2
#define NET_STEP_DIM_COUNT 1

/* The dimension "length" */
#define NET_STEP_DIM_LENGTH_INDEX 0
#define NET_STEP_DIM_LENGTH_MIN 0
#define NET_STEP_DIM_LENGTH_MAX 7

/* The input "row": float32 [1, 2] */
#define NET_STEP_INPUT_ROW_INDEX 1
#define NET_STEP_INPUT_ROW_OFFSET 131072
#define NET_STEP_INPUT_ROW_SIZE 8
#define NET_STEP_INPUT_ROW_ELEMENTS 2
#define NET_STEP_INPUT_ROW_TYPE float
#define NET_STEP_INPUT_ROW_RANK 2
#define NET_STEP_INPUT_ROW_DIM0 1
#define NET_STEP_INPUT_ROW_DIM1 2

/* The input "past": float32 [length, 2] */
#define NET_STEP_INPUT_PAST_INDEX 2
#define NET_STEP_INPUT_PAST_OFFSET 131200
#define NET_STEP_INPUT_PAST_SIZE 64
#define NET_STEP_INPUT_PAST_ELEMENTS 16
#define NET_STEP_INPUT_PAST_TYPE float
#define NET_STEP_INPUT_PAST_RANK 2
#define NET_STEP_INPUT_PAST_DIM0 7
#define NET_STEP_INPUT_PAST_DIM1 2
#define NET_STEP_INPUT_PAST_CAPACITY0 8
#define NET_STEP_INPUT_PAST_CAPACITY1 2
#define NET_STEP_INPUT_PAST_STATE 1

/* The input "total": float32 [1, 2] */
#define NET_STEP_INPUT_TOTAL_INDEX 3
#define NET_STEP_INPUT_TOTAL_OFFSET 131264
#define NET_STEP_INPUT_TOTAL_SIZE 8
#define NET_STEP_INPUT_TOTAL_ELEMENTS 2
#define NET_STEP_INPUT_TOTAL_TYPE float
#define NET_STEP_INPUT_TOTAL_RANK 2
#define NET_STEP_INPUT_TOTAL_DIM0 1
#define NET_STEP_INPUT_TOTAL_DIM1 2
#define NET_STEP_INPUT_TOTAL_STATE 1

/* The output "present": float32 [length + 1, 2] */
#define NET_STEP_OUTPUT_PRESENT_INDEX 2
#define NET_STEP_OUTPUT_PRESENT_OFFSET 131200
#define NET_STEP_OUTPUT_PRESENT_SIZE 64
#define NET_STEP_OUTPUT_PRESENT_ELEMENTS 16
#define NET_STEP_OUTPUT_PRESENT_TYPE float
#define NET_STEP_OUTPUT_PRESENT_RANK 2
#define NET_STEP_OUTPUT_PRESENT_DIM0 8
#define NET_STEP_OUTPUT_PRESENT_DIM1 2
#define NET_STEP_OUTPUT_PRESENT_CAPACITY0 8
#define NET_STEP_OUTPUT_PRESENT_CAPACITY1 2
#define NET_STEP_OUTPUT_PRESENT_STATE 1
#define NET_STEP_OUTPUT_PRESENT_SHAPE 0

/* The output "next_total": float32 [1, 2] */
#define NET_STEP_OUTPUT_NEXT_TOTAL_INDEX 3
#define NET_STEP_OUTPUT_NEXT_TOTAL_OFFSET 131264
#define NET_STEP_OUTPUT_NEXT_TOTAL_SIZE 8
#define NET_STEP_OUTPUT_NEXT_TOTAL_ELEMENTS 2
#define NET_STEP_OUTPUT_NEXT_TOTAL_TYPE float
#define NET_STEP_OUTPUT_NEXT_TOTAL_RANK 2
#define NET_STEP_OUTPUT_NEXT_TOTAL_DIM0 1
#define NET_STEP_OUTPUT_NEXT_TOTAL_DIM1 2
#define NET_STEP_OUTPUT_NEXT_TOTAL_STATE 1
#define NET_STEP_OUTPUT_NEXT_TOTAL_SHAPE 2

/* The elements of tencast_call.output_shapes */
#define NET_STEP_SHAPES_COUNT 4

/* What net_find_run takes and gives */
#define NET_FIND_INPUT_COUNT 1
#define NET_FIND_OUTPUT_COUNT 1
#define NET_FIND_DIM_COUNT 0

/* The input "values": float32 [6] */
#define NET_FIND_INPUT_VALUES_INDEX 4
#define NET_FIND_INPUT_VALUES_OFFSET 131136
#define NET_FIND_INPUT_VALUES_SIZE 24
#define NET_FIND_INPUT_VALUES_ELEMENTS 6
#define NET_FIND_INPUT_VALUES_TYPE float
#define NET_FIND_INPUT_VALUES_RANK 1
#define NET_FIND_INPUT_VALUES_DIM0 6

/* The output "places": int64 [1, places:count] */
#define NET_FIND_OUTPUT_PLACES_INDEX 6
#define NET_FIND_OUTPUT_PLACES_OFFSET 213248
#define NET_FIND_OUTPUT_PLACES_SIZE 48
#define NET_FIND_OUTPUT_PLACES_ELEMENTS 6
#define NET_FIND_OUTPUT_PLACES_TYPE int64_t
#define NET_FIND_OUTPUT_PLACES_RANK 2
#define NET_FIND_OUTPUT_PLACES_DIM0 1
#define NET_FIND_OUTPUT_PLACES_DIM1 6
#define NET_FIND_OUTPUT_PLACES_SHAPE 0

/* The elements of tencast_call.output_shapes */
#define NET_FIND_SHAPES_COUNT 2

/* Points each of the placeholders at its offset from `base`. */
static inline void net_place(void **placeholders, void *base) {
  placeholders[0] = (char *)base + 0;
  placeholders[1] = (char *)base + 131072;
  placeholders[2] = (char *)base + 131200;
  placeholders[3] = (char *)base + 131264;
  placeholders[4] = (char *)base + 131136;
  placeholders[5] = (char *)base + 131328;
  placeholders[6] = (char *)base + 213248;
}

#ifdef __cplusplus
extern "C" {
#endif

/* Runs the model. Returns TENCAST_OK, or what went wrong. */
int32_t net_layers_run(const tencast_call *call);
extern const tencast_descriptor net_layers_descriptor;

/* Runs the model. Returns TENCAST_OK, or what went wrong. */
int32_t net_step_run(const tencast_call *call);
extern const tencast_descriptor net_step_descriptor;

/* Runs the model. Returns TENCAST_OK, or what went wrong. */
int32_t net_find_run(const tencast_call *call);
extern const tencast_descriptor net_find_descriptor;

/* Whether this CPU can run the bundle, and these are its weights. */
int32_t net_check(const void *constants, uint64_t size);

/* Sets all state among call->placeholders to zero. */
int32_t net_reset(const tencast_call *call);

#ifdef __cplusplus
}
#endif

#endif
