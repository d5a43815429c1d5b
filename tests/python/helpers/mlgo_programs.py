"""C that runs out of registers, and policies with known weights, for `tencast mlgo`'s tests."""

import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tencast.mlgo._common import find_tool

SHIPPED = Path(__file__).parents[3] / "src" / "llvm" / "regalloc" / "policies"
TARGETS = {
    "x86-64": ["--target=x86_64-linux-gnu"],
    "aarch64": ["--target=aarch64-linux-gnu", "-mcpu=cortex-a55"],
}

MAIN = """
#include <stdio.h>
unsigned long first(unsigned long, int), second(unsigned long, int);
int main(int count, char **words) { printf("%lu\\n", first(count, 5) ^ second(count, 9)); }
"""


def make_function(name, seed=0, live=40):
    """Mixes more numbers than there are registers, in loops and across branches and calls."""
    pick = random.Random(f"{name} {seed}")

    def mix(count):
        rows = (pick.sample(range(live), 3) for _ in range(count))
        return "".join(f"v{a} = v{a} * 31 + (v{b} ^ v{c} >> 7);\n" for a, b, c in rows)

    return f"""
        __attribute__((noinline)) static unsigned long {name}_step(unsigned long x) {{
          return x * x + 1;
        }}
        unsigned long {name}(unsigned long x, int n) {{
          unsigned long {", ".join(f"v{i} = x + {i}" for i in range(live))};
          for (int i = 0; i < n; ++i) {{
            {mix(live)}
            if (v0 & 4) {{ v1 = {name}_step(v2); {mix(6)} }}
            for (int j = 0; j < i; ++j) {{ {mix(10)} }}
          }}
          return {" ^ ".join(f"v{i}" for i in range(live))};
        }}"""


def run_tool(name, *arguments, folder, status=0):
    """One of LLVM's programs. Gives what it printed."""
    result = subprocess.run(
        [find_tool(name), *arguments], cwd=folder, capture_output=True, text=True
    )
    assert (result.returncode == 0) == (status == 0), result.stderr
    return result.stdout + result.stderr


def run_program(path, architecture):
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] * (architecture == "aarch64")
    return subprocess.check_output([*emulator, path], text=True)


def change_policy(source, path, weights=None, **properties):
    """Copies a policy. `weights` maps its weights to others."""
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if weights and tensor.name == "weights":
            values = np.asarray(weights(numpy_helper.to_array(tensor)), np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, "weights"))
    for entry in model.metadata_props:
        entry.value = properties.get(entry.key.removeprefix("tencast."), entry.value)
    onnx.save(model, path)
    return path


def make_random(seed):
    return lambda weights: np.random.default_rng(seed).normal(size=weights.shape)
