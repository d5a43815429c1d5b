"""`tencast.jit`."""

import contextlib
import functools
import inspect
import operator
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, overload

import numpy as np

from tencast import _native
from tencast._arrays import Array, get_dtype
from tencast._native import Error
from tencast._tracing import Names, Numbers, import_jax, lower, pair_donations, split_constants

Function = Callable[..., Any]

_PYTHON_NUMBERS = (bool, int, float)


def _count_references(leaves: list[Any], indices: list[int]) -> int:
    return max(map(sys.getrefcount, map(leaves.__getitem__, indices)))


# Of an object that only its pytree and the list of leaves hold.
_FEWEST_REFERENCES = _count_references([object()] * 2, [0])


class _Program:
    """A function, compiled for one signature."""

    def __init__(self, lowered: Any, threads: int) -> None:
        self._jax = import_jax()
        results, self._tree = self._jax.tree.flatten(lowered.out_info)
        self.session = None
        if not results and "stablehlo.custom_call" not in lowered.as_text():  # No effects either.
            return
        text, constants = split_constants(lowered.compiler_ir("stablehlo"))
        aliases = pair_donations(text, lowered)
        self.session = _native.Session(
            text,
            False,
            threads,
            {},
            {},
            {},
            constants,
            [],
            "",
            True,
            "",
            "",
            b"",
            [],
            aliases,
            "",
            b"",
        )
        self._inputs = [(name, get_dtype(dtype)) for name, dtype, _ in self.session.inputs()]
        donated = {name for _, name in aliases}
        self._donated = [index for index, (name, _) in enumerate(self._inputs) if name in donated]
        # Keys, and the gradients of integers, have types of JAX's own.
        self._own_types = [
            (index, result.dtype)
            for index, result in enumerate(results)
            if result.dtype == self._jax.float0 or self._is_key(result.dtype)
        ]

    def _is_key(self, dtype: Any) -> bool:
        return bool(self._jax.dtypes.issubdtype(dtype, self._jax.dtypes.prng_key))

    def _to_array(self, leaf: Any, dtype: np.dtype[Any]) -> Array:
        own = getattr(leaf, "dtype", dtype)
        if own is not dtype and self._is_key(own):
            leaf = self._jax.random.key_data(leaf)
        return np.asarray(leaf, dtype)

    def _reclaim_from_jax(self, leaves: list[Any]) -> None:
        """JAX reads NumPy's memory in place, and after its call has returned. Waits for it, and
        replaces each donated array that is still the memory of one of JAX's with a copy."""
        indices = [
            index
            for index in self._donated
            if type(leaves[index]) is np.ndarray and leaves[index].base is not None
        ]
        if not indices or not (arrays := self._jax.live_arrays("cpu")):
            return
        addresses = set[int]()
        for array in arrays:
            with contextlib.suppress(RuntimeError, ValueError):  # Failed, or on several devices.
                addresses.add(array.block_until_ready().unsafe_buffer_pointer())
        for index in indices:
            if leaves[index].ctypes.data in addresses:
                leaves[index] = leaves[index].copy()

    def __call__(self, leaves: list[Any]) -> Any:
        if self.session is None:
            return self._tree.unflatten([])
        if self._donated and _count_references(leaves, self._donated) > _FEWEST_REFERENCES:
            self._reclaim_from_jax(leaves)
        feeds = {
            name: leaf
            if type(leaf) is np.ndarray and leaf.dtype is dtype
            else self._to_array(leaf, dtype)
            for (name, dtype), leaf in zip(self._inputs, leaves, strict=True)
        }
        outputs = self.session.run_donating(feeds)
        assert outputs is not None
        for index, dtype in self._own_types:
            outputs[index] = (
                self._jax.random.wrap_key_data(outputs[index], dtype=dtype)
                if self._is_key(dtype)
                else np.zeros(outputs[index].shape, dtype)
            )
        return self._tree.unflatten(outputs)


def _find_statics(function: Function, numbers: Numbers, names: Names) -> tuple[set[int], set[str]]:
    """As in JAX, where only one of the two is given, the signature tells the other."""
    listed = () if numbers is None else numbers if isinstance(numbers, Iterable) else [numbers]
    places = set(map(operator.index, listed))
    keywords = {names} if isinstance(names, str) else set(names or ())
    if (numbers is None) != (names is None):
        with contextlib.suppress(TypeError, ValueError):  # A built-in may have no signature.
            for place, parameter in enumerate(inspect.signature(function).parameters.values()):
                is_named = place in places or parameter.name in keywords
                if is_named and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    places.add(place)
                    keywords.add(parameter.name)
    return places, keywords


class _Jitted:
    def __init__(self, function: Function, threads: int, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._jax, self._threads = import_jax(), threads
        self._arguments = function, threads, options
        self._traced = self._jax.jit(function, keep_unused=True, **options)
        self.eval_shape = self._traced.eval_shape
        self._places, self._keywords = _find_statics(
            function, options["static_argnums"], options["static_argnames"]
        )
        self._flatten = self._jax.tree_util.default_registry.flatten
        # JAX has no public names for these, on which its own `jit` rests.
        self._get_settings = self._jax._src.config.trace_context
        self._is_outermost = self._jax._src.core.trace_state_clean
        self._is_disabled = self._jax._src.config.disable_jit
        self._programs: dict[Hashable, _Program] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Jitted, self._arguments

    def clear_cache(self) -> None:
        """The next call traces the function again."""
        self._traced.clear_cache()
        self._programs.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else functools.partial(self, instance)

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The dynamic arguments, and what tells the static ones from others."""
        places = {place + len(args) if place < 0 else place for place in self._places}
        given: list[tuple[int | str, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        static = places | self._keywords
        statics = tuple((key, type(value), value) for key, value in given if key in static)
        try:
            hash(statics)
        except TypeError as error:
            raise ValueError(f"a static argument must be hashable: {error}") from None
        positional = tuple(value for place, value in enumerate(args) if place not in places)
        return (positional, {k: v for k, v in kwargs.items() if k not in static}), statics

    def _describe(self, leaf: Any) -> Hashable:
        if type(leaf) in _PYTHON_NUMBERS:
            return type(leaf).__name__
        kind = self._jax.typeof(leaf)
        return kind.shape, kind.dtype, kind.weak_type

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_outermost() or self._is_disabled.value:
            return self._traced(*args, **kwargs)  # It becomes part of the function around it.
        dynamic, statics = (args, kwargs), None
        if self._places or self._keywords:
            dynamic, statics = self._split(args, kwargs)
        leaves, tree = self._flatten(dynamic)
        types: list[Any] = [tree, statics, self._get_settings()]
        types += [
            (leaf.shape, leaf.dtype, False) if type(leaf) is np.ndarray else self._describe(leaf)
            for leaf in leaves
        ]
        key = tuple(types)
        program = self._programs.get(key)
        if program is None:
            with self._lock:
                if (program := self._programs.get(key)) is None:
                    program = _Program(lower(self._traced, args, kwargs), self._threads)
                    self._programs[key] = program
        return program(leaves)


@overload
def jit(
    fun: Function,
    /,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    threads: int = 0,
) -> Function: ...


@overload
def jit(
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    threads: int = 0,
) -> Callable[[Function], Function]: ...


def jit(
    fun: Function | None = None,
    /,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    threads: int = 0,
) -> Function:
    """Compiles a JAX function at its first call with each signature. Results are NumPy arrays.

    The arguments are those of `jax.jit`. `threads` is how many a call uses; 0 is every CPU.
    """
    if not isinstance(threads, int) or threads < 0:
        raise Error(f"the number of threads is {threads!r}; give 1 or more, or 0 for all")
    given = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
    }
    options = {k: tuple(v) if isinstance(v, Iterator) else v for k, v in given.items()}
    wrap = functools.partial(_Jitted, threads=threads, options=options)
    return wrap if fun is None else wrap(fun)
