"""Gets StableHLO from JAX, which is imported only when a function is traced."""

import contextlib
import functools
import importlib
import math
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tencast import _native
from tencast._arrays import Array
from tencast._native import Error

# A larger constant goes to the compiler as an array, since text is slow to write and to read.
MAX_PRINTED_ELEMENTS = 1024
ELIDED = re.compile(r"dense_resource<__elided__>")
HEXADECIMAL = re.compile(r'dense<"0x([^"]*)"')
COMPLEX_TYPES = {"complex<f32>": np.complex64, "complex<f64>": np.complex128}

Function = Callable[..., Any]
Numbers = int | Sequence[int] | None
Names = str | Iterable[str] | None


@functools.cache
def _hide_own_frames() -> None:
    """JAX then leaves them out of tracebacks and source locations, as it does its own."""
    from jax._src import source_info_util, traceback_util

    for module in source_info_util, traceback_util:
        module.register_exclusion(os.path.dirname(__file__) + os.sep)


def import_jax() -> Any:
    try:
        jax = importlib.import_module("jax")
    except ImportError:
        raise Error("this needs JAX: pip install 'tencast[jax]'") from None
    _hide_own_frames()
    return jax


def make_hashable(function: Function) -> Function:
    """Caches hash a function, which fails for a module that holds arrays."""
    try:
        hash(function)
    except TypeError:
        return functools.partial(function)
    return function


@contextlib.contextmanager
def keep_all_frames() -> Iterator[None]:
    """For a lowering, since the user's line may be many frames above a library's."""
    from jax._src import config

    with config.include_full_tracebacks_in_locations(True), config.traceback_in_locations_limit(-1):
        yield


def has_symbolic_shapes(stage: Any) -> bool:
    jax = import_jax()
    shapes = (leaf.shape for leaf in jax.tree.leaves(stage.args_info))
    return any(jax.export.is_symbolic_dim(extent) for shape in shapes for extent in shape)


def lower(staged: Any, for_bundle: bool = False) -> Any:
    """Lowers what `jax.jit` has traced for the CPU."""
    from jax._src.core import AbstractToken
    from jax.interpreters.mlir import LoweringParameters

    from tencast._lowering import BUNDLE_RULES, JIT_RULES

    jaxpr = staged.jaxpr.jaxpr
    reference = import_jax().ref.AbstractRef
    if any(isinstance(given.aval, reference) for given in (*jaxpr.constvars, *jaxpr.invars)):
        raise Error("a jax.Ref from outside the function is not supported; donate an array instead")
    if any(isinstance(given.aval, AbstractToken) for given in (*jaxpr.invars, *jaxpr.outvars)):
        raise Error(
            "a token cannot be an argument or a result; leave it out, as effects keep order"
        )
    rules: Any = BUNDLE_RULES if for_bundle else JIT_RULES
    # Newer versions of JAX would turn what the function closes over into arguments.
    own = LoweringParameters(override_lowering_rules=rules, hoist_constants_as_args=False)
    with keep_all_frames():
        return staged.lower(lowering_platforms=("cpu",), _private_parameters=own)


def print_module(module: Any, limit: int | None = None) -> str:
    options = {"print_generic_op_form": True, "enable_debug_info": True}
    return str(module.operation.get_asm(large_elements_limit=limit, **options))


def is_token(value: Any) -> bool:
    return str(value.type) == "!stablehlo.token"


def walk(operation: Any) -> Iterator[Any]:
    """It and all ops inside it, in the order in which they are printed."""
    yield operation
    for region in operation.regions:
        for block in region:
            for inner in block:
                yield from walk(inner.operation)


def _find_large_constants(operation: Any) -> Iterator[Array]:
    for op in walk(operation):
        if op.name != "stablehlo.constant":
            continue
        tensor = op.result.type
        if math.prod(tensor.shape) <= MAX_PRINTED_ELEMENTS:
            continue
        if dtype := COMPLEX_TYPES.get(str(tensor.element_type)):
            # jaxlib gives these only as text. A splat has no hexadecimal form.
            if digits := HEXADECIMAL.search(op.get_asm(use_local_scope=True)):
                yield np.frombuffer(bytes.fromhex(digits[1]), dtype).reshape(tensor.shape)
        elif not (value := op.attributes["value"]).is_splat:
            yield np.asarray(value)


def split_constants(module: Any) -> tuple[bytes, dict[str, Array]]:
    """The text, and by name the constants that it leaves out."""
    text = print_module(module, MAX_PRINTED_ELEMENTS)
    if not (count := len(ELIDED.findall(text))):
        return text.encode(), {}
    try:
        arrays = list(_find_large_constants(module.operation))
    except (BufferError, TypeError, ValueError):  # NumPy has no type for bfloat16 and the like.
        arrays = []
    if len(arrays) != count or any(array.dtype.kind not in "biufc" for array in arrays):
        return print_module(module).encode(), {}
    names = [f"__constant{index}" for index in range(count)]
    remaining = iter(names)
    text = ELIDED.sub(lambda _: f"dense_resource<{next(remaining)}>", text)
    return text.encode(), dict(zip(names, arrays, strict=True))


def pair_donations(
    program: bytes, donated: Mapping[int, Any], results: Sequence[Any]
) -> list[tuple[str, str]]:
    """Gives each donated input an output of its type and shape, if it can, as (output, input).

    `donated` has the type of each such input, by its place. Those whose paths end alike come first,
    and then those that stand first.
    """
    if not donated:
        return []
    inputs, outputs = ([port[0] for port in ports] for ports in _native.ports(program, False))
    donors = {inputs[place]: leaf for place, leaf in donated.items()}
    takers = dict(zip(outputs, results, strict=True))

    def describe(name: str, leaf: Any, shared: int) -> Hashable:
        return leaf.shape, leaf.dtype, *name.split(".")[::-1][:shared]

    pairs = []
    for shared in range(max(name.count(".") for name in donors) + 1, -1, -1):
        waiting = defaultdict[Hashable, deque[str]](deque)
        for name, leaf in takers.items():
            waiting[describe(name, leaf, shared)].append(name)
        for name, leaf in list(donors.items()):
            if alike := waiting[describe(name, leaf, shared)]:
                pairs.append((alike[0], name))
                del takers[alike.popleft()], donors[name]
    return pairs
