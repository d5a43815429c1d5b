"""Plans how the leaves of one signature get into a program and out of it."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax._src.array import ArrayImpl
from jaxlib._jax import batched_device_put

from tencast import _native
from tencast._arrays import Array
from tencast._native import Access
from tencast._placement import Placement, is_packed
from tencast._program import Input, Program

# To hold a `jax.Array`'s memory takes 0.35 µs, which is more than to copy this much.
_MAX_COPIED_BYTES = 4096
# To wrap an output's memory as a `jax.Array` takes 4 µs. To have XLA reserve arrays takes 5 µs, and
# 1 for each. So that pays for several, which may be those of several calls.
_MIN_RESERVED_ARRAYS = 4
_BATCH_ARRAYS, _BATCH_BYTES = 16, 16 << 10
# From this size on, a session reuses its outputs' memory, while XLA's would fault in anew.
_MAX_RESERVED_BYTES = 128 << 10

Runner = Callable[[list[Any]], list[Any]]


class _Source(NamedTuple):
    """Where an input comes from."""

    leaf: int
    fixed: Array | None  # In place of the leaf.
    dtype: np.dtype[Any]
    size: int  # In bytes.
    access: Access
    layout: Any  # That a `jax.Array` must have to be copied or donated. None if any will do.
    is_deleted: bool  # After the call.


class _Sink(NamedTuple):
    """Where an output goes: into a target that XLA reserves, or else, with -1, into new memory."""

    target: int
    aval: Any
    size: int  # In bytes.
    reinterpret: Callable[[list[Any]], Any] | None


def count_bytes(aval: Any) -> int:
    return int(math.prod(aval.shape) * aval.dtype.itemsize)


def _is_on_one_device(leaf: Any, dtype: np.dtype[Any]) -> bool:
    return type(leaf) is ArrayImpl and leaf.dtype == dtype and leaf.sharding.num_devices == 1


def _choose_access(example: Any, dtype: np.dtype[Any]) -> Access:
    if not _is_on_one_device(example, dtype):
        return Access.CONVERTED
    (device,) = example.sharding.device_set
    is_small = 0 < count_bytes(example) <= _MAX_COPIED_BYTES
    if device.platform == "cpu" and is_small and not is_packed(dtype):
        return Access.COPIED
    return Access.BUFFERED if dtype.isbuiltin == 1 else Access.VIEWED  # As for bfloat16.


def _plan_source(given: Input, examples: list[Any], is_taken: bool, donates: bool) -> _Source:
    example: Any = examples[given.leaf] if given.fixed is None else given.fixed
    access = Access.DONATED if is_taken else _choose_access(example, given.dtype)
    shape, layout = np.shape(example), None
    if access in (Access.COPIED, Access.DONATED) and sum(extent > 1 for extent in shape) > 1:
        (device,) = example.sharding.device_set
        layout = device.client.get_default_layout(given.dtype, shape, device)
    is_deleted = donates and given.is_donated and not is_taken and type(example) is ArrayImpl
    size = math.prod(shape) * given.dtype.itemsize
    return _Source(given.leaf, given.fixed, given.dtype, size, access, layout, is_deleted)


def _choose_targets(
    program: Program, placement: Placement, in_place: list[int]
) -> tuple[list[int], int]:
    """The outputs that go in arrays which XLA reserves, and for how many calls it does at once."""
    outputs = program.outputs
    # A later call can update these in place only if the memory is XLA's own.
    states = {given.output for given in program.inputs if given.output is not None}
    chosen = in_place + [
        place
        for place in sorted({*range(len(outputs))} - {*in_place})
        if (place in states or count_bytes(outputs[place]) < _MAX_RESERVED_BYTES)
        and placement.can_reserve(outputs[place])
    ]
    if in_place or not chosen:
        return chosen, 1
    size = sum(count_bytes(outputs[place]) for place in chosen)
    calls = max(1, min(_BATCH_ARRAYS // len(chosen), _BATCH_BYTES // size))
    pays = len(chosen) * calls >= _MIN_RESERVED_ARRAYS or not states.isdisjoint(chosen)
    return chosen if pays else [], calls


def make_runner(
    program: Program,
    placement: Placement,
    examples: list[Any],
    donates: bool = True,
    works_in_place: bool = True,
) -> Runner:
    """Gives a function from leaves that are like the examples to the leaves of the results."""
    if program.session is None:
        return lambda _: []
    outputs = program.outputs
    in_place = [
        given.output
        for given in program.inputs
        if donates
        and works_in_place
        and given.output is not None
        and placement.can_reserve(outputs[given.output])
        and _is_on_one_device(examples[given.leaf], given.dtype)
        and examples[given.leaf].sharding == placement.sharding
    ]
    taken = {*in_place}
    sources = [
        _plan_source(given, examples, given.output in taken, donates) for given in program.inputs
    ]
    chosen, calls = _choose_targets(program, placement, in_place)
    targets = {output: target for target, output in enumerate(chosen)}
    readers = {p: placement.make_reinterpreter(aval) for p, aval in program.own_types.items()}
    sinks = [
        _Sink(targets.get(place, -1), aval, count_bytes(aval), readers.get(place))
        for place, aval in enumerate(outputs)
    ]
    avals = [outputs[place] for place in chosen]
    reserver = placement.make_reserver(avals, len(in_place), calls) if avals else None
    run_on_copies = functools.partial(_run_on_copies, program, placement, [])
    return _native.LeafRunner(
        program.session, sources, sinks, reserver, run_on_copies, batched_device_put, placement
    ).run


def _run_on_copies(
    program: Program, placement: Placement, planned: list[Runner], leaves: list[Any]
) -> list[Any]:
    if not planned:
        planned.append(make_runner(program, placement, leaves, works_in_place=False))
    return planned[0](leaves)
