"""`tencast.jit`."""

import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np

from tencast import _native
from tencast._arrays import Array, get_dtype
from tencast._native import Error
from tencast._tracing import Names, Numbers, import_jax, pair_donations, split_constants

Function = Callable[..., Any]

_PYTHON_NUMBERS = (bool, int, float)


class _Program:
    """A function, compiled for one signature."""

    def __init__(self, lowered: Any, threads: int) -> None:
        self._jax = import_jax()
        results, self._tree = self._jax.tree.flatten(lowered.out_info)
        self.session = None
        if not results:
            return
        text, constants = split_constants(lowered.compiler_ir("stablehlo"))
        aliases = pair_donations(text, lowered)
        self.session = _native.Session(
            text, False, threads, {}, {}, {}, constants, [], "", True, "", "", b"", [], aliases
        )
        self._run = self.session.run_donating if aliases else self.session.run
        self._inputs = [(name, get_dtype(dtype)) for name, dtype, _ in self.session.inputs()]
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

    def __call__(self, leaves: list[Any]) -> Any:
        if self.session is None:
            return self._tree.unflatten([])
        feeds = {
            name: leaf
            if type(leaf) is np.ndarray and leaf.dtype is dtype
            else self._to_array(leaf, dtype)
            for (name, dtype), leaf in zip(self._inputs, leaves, strict=True)
        }
        outputs = self._run(feeds)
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
    places = {numbers} if isinstance(numbers, int) else set(numbers or ())
    keywords = {names} if isinstance(names, str) else set(names or ())
    if (numbers is None) != (names is None):
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            is_named = place in places or parameter.name in keywords
            if is_named and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                places.add(place)
                keywords.add(parameter.name)
    return places, keywords


class _Jitted:
    def __init__(
        self,
        function: Function,
        threads: int,
        static_argnums: Numbers,
        static_argnames: Names,
        **donations: Any,
    ) -> None:
        functools.update_wrapper(self, function)
        self._jax, self._threads = import_jax(), threads
        if static_argnames is not None and not isinstance(static_argnames, str):
            static_argnames = tuple(static_argnames)
        self._traced = self._jax.jit(
            function,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
            keep_unused=True,
            **donations,
        )
        self._places, self._keywords = _find_statics(function, static_argnums, static_argnames)
        self._flatten = self._jax.tree_util.default_registry.flatten
        self._programs: dict[Hashable, _Program] = {}
        self._lock = threading.RLock()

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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        dynamic, statics = (args, kwargs), None
        if self._places or self._keywords:
            dynamic, statics = self._split(args, kwargs)
        leaves, tree = self._flatten(dynamic)
        types: list[Any] = [tree, statics, self._jax.enable_x64.value]
        for leaf in leaves:
            if type(leaf) is np.ndarray:
                types.append((leaf.shape, leaf.dtype, False))
            elif type(leaf) in _PYTHON_NUMBERS:
                types.append(type(leaf))
            elif isinstance(leaf, self._jax.core.Tracer):
                return self._traced(*args, **kwargs)  # It becomes part of the function around it.
            else:
                kind = self._jax.typeof(leaf)
                types.append((kind.shape, kind.dtype, kind.weak_type))
        key = tuple(types)
        program = self._programs.get(key)
        if program is None:
            with self._lock:
                if key not in self._programs:
                    lowered = self._traced.trace(*args, **kwargs).lower(lowering_platforms=("cpu",))
                    self._programs[key] = _Program(lowered, self._threads)
            program = self._programs[key]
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
    wrap = functools.partial(
        _Jitted,
        threads=threads,
        static_argnums=static_argnums,
        static_argnames=static_argnames,
        donate_argnums=donate_argnums,
        donate_argnames=donate_argnames,
    )
    return wrap if fun is None else wrap(fun)
