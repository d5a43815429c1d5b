"""Builds examples/vad as its README says. As a script, it does so in a folder for the linters."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from helpers.readme_commands import build_example

RATE, STEP = 16000, 512

# Silero's inputs and outputs. Its chance of speech follows the loudness, a step behind.
STAND_IN = """<ir_version: 8, opset_import: ["" : 16]>
g (float[b,n] input, float[2,b,128] state, int64 sr) => (float[b,1] output, float[2,b,128] stateN) {
    magnitude = Abs(input)
    peak = ReduceMax<axes = [1]>(magnitude)
    before = ReduceMean<axes = [0, 2], keepdims = 0>(state)
    one = Constant<value_ints = [1]>()
    output = Unsqueeze(before, one)
    quarter = Constant<value_float = 0.25>()
    change = Sub(state, peak)
    kept = Mul(change, quarter)
    stateN = Add(peak, kept)
}"""

# Linked statically, these also serve the C library.
NO_HEAP = """
#include <stdlib.h>
static int has_started;
int __real_main(void);
int __wrap_main(void) { has_started = 1; return __real_main(); }
void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
void *__wrap_malloc(size_t n) { if (has_started) abort(); return __real_malloc(n); }
void *__wrap_calloc(size_t n, size_t m) { if (has_started) abort(); return __real_calloc(n, m); }
"""


def build(tencast, folder, model=None):
    """Gives a function from samples to the times and words that the program prints.

    The program aborts if it allocates.
    """
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(
        onnx.load(model) if model else onnx.parser.parse_model(STAND_IN), folder / "silero_vad.onnx"
    )
    (folder / "no_heap.c").write_text(NO_HEAP)
    flags = "-static -Wl,--wrap=main,--wrap=malloc,--wrap=calloc no_heap.c"
    build_example("vad", tencast, folder, flags)

    def detect(samples):
        raw = np.round(np.asarray(samples) * 32767).astype("<i2").tobytes()
        lines = subprocess.check_output([folder / "vad"], input=raw).decode().splitlines()
        return [(float(line.split()[0]), line.split()[1]) for line in lines]

    return detect


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
