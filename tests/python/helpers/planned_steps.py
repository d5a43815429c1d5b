"""Reads the steps of a JAX function's program, to tell how much they write without timing them."""

import math
import re
from typing import NamedTuple

import jax


class Write(NamedTuple):
    loops: int  # How many are around it.
    elements: int
    line: str


def save_stablehlo(shell, function, *arguments):
    lowered = jax.jit(function, keep_unused=True).lower(*arguments).compiler_ir()
    (shell.folder / "f.mlir").write_text(lowered.operation.get_asm(print_generic_op_form=True))


def list_writes(shell, function, *arguments, flags=()):
    """One for each buffer that a step writes. A scatter in place does not count."""
    save_stablehlo(shell, function, *arguments)
    command = "compile", "f.mlir", "-o", "out", "--mlir-print-ir-after=plan-memory", *flags
    dump = shell(*command).stderr
    pattern = r"^( *)program\.kernel (@\w+) (.*?)^\1}"
    kernels = re.findall(pattern, dump, re.M | re.S)
    in_place = {name for _, name, body in kernels if "graph.overwrites_base" in body}
    entry = re.search(r"^( *)program\.entry @f .*?^\1}", dump, re.M | re.S)[0]
    writes, loops = [], []
    for line in entry.splitlines():
        indent = len(line) - len(line.lstrip())
        loops = [outer for outer in loops if outer < indent]
        if "program.loop" in line:
            loops.append(indent)
        if re.search(r"program\.(call|move)", line) and in_place.isdisjoint(line.split()):
            written = re.split(r" out |> to ", line)[-1]
            for shape in re.findall(r"buffer<\w+\[(.*?)\]", written):
                count = math.prod(int(extent) for extent in shape.split(",") if extent)
                writes.append(Write(len(loops), count, line.strip()))
    return writes
