"""Runs a program on leaves that JAX has on the GPU, and leaves its results there."""

from typing import Any

import jax
import numpy as np
from jax._src.array import ArrayImpl

from tencast import _native
from tencast._placement import Placement, is_packed
from tencast._program import Input, Program
from tencast._runner import Runner


def _is_on_gpu(given: Input, leaves: list[Any]) -> bool:
    leaf = leaves[given.leaf] if given.fixed is None else None
    return (
        type(leaf) is ArrayImpl
        and leaf.dtype == given.dtype
        and _native.find_gpu_index(leaf) is not None
    )


def find_gpu(program: Program, leaves: list[Any]) -> Any:
    """JAX's device, if the program runs on a GPU, some leaves are there, and DLPack suits all."""
    if program.session is None or program.session.gpu() is None:
        return None
    dtypes = [given.dtype for given in program.inputs] + [aval.dtype for aval in program.outputs]
    if any(map(is_packed, dtypes)):
        return None
    return next((leaves[i.leaf].device for i in program.inputs if _is_on_gpu(i, leaves)), None)


def make_gpu_runner(
    program: Program, placement: Placement, examples: list[Any], donates: bool
) -> Runner:
    """As `make_runner`."""
    session = program.session
    assert session is not None
    sources = [
        (name, given, _is_on_gpu(given, examples))
        for (name, *_), given in zip(session.inputs(), program.inputs, strict=True)
    ]
    donors = [given.leaf for given in program.inputs if donates and given.is_donated]
    readers = {p: placement.make_reinterpreter(aval) for p, aval in program.own_types.items()}

    def read(given: Input, is_on_gpu: bool, leaves: list[Any]) -> Any:
        if given.fixed is not None:
            return given.fixed
        return leaves[given.leaf] if is_on_gpu else np.asarray(leaves[given.leaf], given.dtype)

    def run(leaves: list[Any]) -> list[Any]:
        outputs = session.run({name: read(given, there, leaves) for name, given, there in sources})
        assert outputs is not None
        for leaf in donors:
            if type(leaves[leaf]) is ArrayImpl:
                leaves[leaf].delete()
        results = [
            placement.adopt(aval, jax.dlpack.from_dlpack(output))
            for aval, output in zip(program.outputs, outputs, strict=True)
        ]
        return [readers[p]([one]) if p in readers else one for p, one in enumerate(results)]

    return run
