"""Plans how the leaves of one signature get into a program and out of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax._src.array import ArrayImpl
from jaxlib._jax import batched_device_put

from tencast import _native
from tencast._arrays import Array
from tencast._placement import Placement
from tencast._program import Input, Program

# To wrap an output's memory as a `jax.Array` takes 4 µs. To have XLA reserve arrays takes 5 µs and
# 1.5 for each, and an output must then be copied. That pays for several small ones.
_MAX_COPIED_BYTES = 512  # XLA fills larger arrays on its own threads, which is slow.
_MIN_COPIED_OUTPUTS = 4

Runner = Callable[[list[Any]], list[Any]]


class _Source(NamedTuple):
    """Where an input comes from. A target is an array that XLA reserves, and -1 is none."""

    leaf: int
    fixed: Array | None  # In place of the leaf.
    target: int  # That holds its value, in place of the leaf.
    dtype: np.dtype[Any]
    has_buffer: bool  # Of that type, unless its layout is unusual.
    view: Callable[[Any], Array] | None  # A way to read it that is quicker than NumPy's.
    is_deleted: bool  # After the call.


class _Sink(NamedTuple):
    """Where an output goes: into a target, or else into an array that shares its memory."""

    target: int
    aval: Any
    size: int  # In bytes.
    reinterpret: Callable[[list[Any]], Any] | None


def _count_bytes(aval: Any) -> int:
    return int(aval.size * aval.dtype.itemsize)


def _is_on_one_device(leaf: Any, dtype: np.dtype[Any]) -> bool:
    return type(leaf) is ArrayImpl and leaf.dtype == dtype and leaf.sharding.num_devices == 1


def _choose_targets(outputs: list[Any], in_place: list[int], placement: Placement) -> list[int]:
    """The outputs that go in arrays which XLA reserves."""
    small = [
        place
        for place in sorted({*range(len(outputs))} - {*in_place})
        if _count_bytes(outputs[place]) <= _MAX_COPIED_BYTES
        and placement.can_reserve(outputs[place])
    ]
    return in_place + small if in_place or len(small) >= _MIN_COPIED_OUTPUTS else []


class _Reserver:
    """Turns the leaves of a call into arrays for `avals`. The first take the leaves in `donors`."""

    def __init__(
        self, placement: Placement, avals: list[Any], donors: list[int], examples: list[Any]
    ) -> None:
        self._put, self._donors = placement.put, donors
        self._avals = dict(zip(donors, avals, strict=False))
        self._reserve = placement.make_reserver(avals, len(donors))
        self._local = [
            leaf
            for leaf, aval in self._avals.items()
            if _is_on_one_device(examples[leaf], aval.dtype)
            and examples[leaf].sharding == placement.sharding
        ]
        self._foreign = list({*donors} - {*self._local})
        self._layouts = [
            (leaf, placement.get_layout(self._avals[leaf]))
            for leaf in self._local
            if self._avals[leaf].ndim > 1
        ]

    def _can_take(self, local: list[Any], leaves: list[Any]) -> bool:
        """Checks what the signature does not tell."""
        return (
            len(set(map(id, local))) == len(local)
            and not any(map(ArrayImpl.is_deleted, local))
            and all(leaves[leaf]._pjrt_layout == usual for leaf, usual in self._layouts)
        )

    def reserve(self, leaves: list[Any]) -> list[Any]:
        if not self._donors:
            return self._reserve([])
        local = [leaves[leaf] for leaf in self._local]
        copied = self._foreign if self._can_take(local, leaves) else self._donors
        if not copied:
            return self._reserve(local)
        given = leaves.copy()
        for leaf in copied:  # XLA copies memory that is not its own.
            aval = self._avals[leaf]
            given[leaf] = self._put(aval, np.asarray(leaves[leaf], aval.dtype))
        reserved = self._reserve([given[leaf] for leaf in self._donors])
        for leaf in copied:
            if type(leaves[leaf]) is ArrayImpl:
                leaves[leaf].delete()
        return reserved


def _view(array: Any) -> Any:
    return array._single_device_array_to_np_array_did_copy()[0]


def _plan_source(given: Input, examples: list[Any], target: int, donates: bool) -> _Source:
    example = examples[given.leaf] if given.fixed is None else given.fixed
    is_local = _is_on_one_device(example, given.dtype)
    has_buffer = is_local and given.dtype.isbuiltin == 1  # Not bfloat16, for one.
    view = _view if is_local and not has_buffer else None
    is_deleted = donates and given.is_donated and target < 0 and type(example) is ArrayImpl
    return _Source(given.leaf, given.fixed, target, given.dtype, has_buffer, view, is_deleted)


def make_runner(
    program: Program, placement: Placement, examples: list[Any], donates: bool = True
) -> Runner:
    """Gives a function from leaves that are like the examples to the leaves of the results."""
    if program.session is None:
        return lambda _: []
    outputs = program.outputs
    donors = {
        given.output: given.leaf
        for given in program.inputs
        if donates and given.output is not None and placement.can_reserve(outputs[given.output])
    }
    chosen = _choose_targets(outputs, list(donors), placement)
    targets: dict[int | None, int] = {output: target for target, output in enumerate(chosen)}
    sources = [
        _plan_source(
            given, examples, targets[given.output] if given.output in donors else -1, donates
        )
        for given in program.inputs
    ]
    readers = {p: placement.make_reinterpreter(aval) for p, aval in program.own_types.items()}
    sinks = [
        _Sink(targets.get(place, -1), aval, _count_bytes(aval), readers.get(place))
        for place, aval in enumerate(outputs)
    ]
    avals = [outputs[place] for place in chosen]
    reserve = _Reserver(placement, avals, [*donors.values()], examples).reserve if avals else None
    return _native.LeafRunner(
        program.session, sources, sinks, reserve, batched_device_put, placement
    ).run
