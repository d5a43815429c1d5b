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

/* The alignment, in bytes, of each input and output on a GPU. */
#define TENCAST_DEVICE_ALIGNMENT 16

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
  TENCAST_BAD_CPU = 7,          /* this CPU cannot run the bundle */
  TENCAST_DRIVER_ERROR = 8,     /* the GPU's driver failed; `failed_check` gets its CUresult */
  TENCAST_CHECK_FAILED = 9,     /* a check that the model's author wrote has failed */
  TENCAST_CALLBACK_FAILED = 10  /* only in the JIT: a callback has failed */
};

typedef void (*tencast_task)(void *data, int32_t task, int32_t worker);

/* The thread hook. Calls task(data, i, worker) once for each i in [0, count), and returns when all
 * are done. Tasks that run at the same time need different workers. Tasks never wait for each
 * other, so any order is right; neighbouring tasks share data, so runs of them are fastest. */
typedef void (*tencast_parallel_for)(void *pool, tencast_task task, void *data, int32_t count);

/* How code that the JIT compiled calls Python. `arrays` are the operands and then the results, and
 * `sizes` their bytes. Anything but 0 ends the call. */
typedef int32_t (*tencast_callback)(void *context, int32_t index, void *const *arrays,
                                    const int64_t *sizes, int32_t operand_count,
                                    int32_t result_count);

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
  void (*checkpoint)(void *pool); /* reserved for the JIT, which can stop a call: leave null */
  void *stream;                   /* on a GPU, the CUstream of the call; null is the default one */
  /* On a GPU, if not null: a word on the device, which the caller has zeroed. A check of the data
   * then does not wait for the GPU, unless the model has to wait anyway. The first that fails
   * leaves its status in the word's low byte, and its index in the other bits. */
  int32_t *device_status;
  /* If not null, each state that is a sliding window is kept as a ring, and this array says where
   * each ring starts. Calls advance it. Where it holds 0, the state lies in its plain order. */
  int64_t *window_starts;
  tencast_callback callback; /* reserved for the JIT: leave null */
  void *callback_context;    /* handed to callback */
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
