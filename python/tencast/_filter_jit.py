"""`tencast.filter_jit`, for pytrees such as Equinox's modules, whose leaves are not all arrays."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args, overload

import numpy as np

from tencast._jit import jit
from tencast._native import Error
from tencast._tracing import Function, import_jax

Donation = Literal["none", "all", "all-except-first", "warn", "warn-except-first"]


@dataclasses.dataclass(frozen=True)
class _Skeleton:
    """A pytree without its arrays."""

    tree: Any
    others: tuple[Any, ...]  # A leaf is never None, so that stands for an array.
    types: tuple[type, ...]  # Of the others, since 1, 1.0 and True are equal.

    def fill(self, arrays: list[Any]) -> Any:
        rest = iter(arrays)
        return self.tree.unflatten([next(rest) if leaf is None else leaf for leaf in self.others])


class _Parts(NamedTuple):
    arrays: list[Any]
    skeleton: _Skeleton


@functools.cache
def _get_jax() -> Any:
    jax = import_jax()
    jax.tree_util.register_static(_Skeleton)
    return jax


@functools.lru_cache(maxsize=1024)
def _is_array(kind: type) -> bool:
    jax = _get_jax()
    return issubclass(kind, (jax.Array, jax.core.Tracer, np.ndarray, np.generic))


def _split(value: Any) -> _Parts:
    leaves, tree = _get_jax().tree.flatten(value)
    marks = list(map(_is_array, map(type, leaves)))
    arrays = [leaf for leaf, is_array in zip(leaves, marks, strict=True) if is_array]
    others = tuple(None if is_array else leaf for leaf, is_array in zip(leaves, marks, strict=True))
    return _Parts(arrays, _Skeleton(tree, others, tuple(map(type, others))))


@functools.lru_cache(maxsize=1024)
def _make_caller(name: str) -> Function:
    """Functions of one name share it, so that to wrap one again compiles nothing."""

    def call(first: Any, arrays: Any, skeletons: tuple[_Skeleton, _Skeleton]) -> _Parts:
        function, rest, kwargs = skeletons[1].fill(arrays)
        return _split(function(*skeletons[0].fill(first), *rest, **kwargs))

    call.__name__ = call.__qualname__ = name
    return call


class _Filtered:
    def __init__(self, function: Function, donate: Donation, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._donate, self._options = function, donate, options
        donated = () if donate == "none" else (1,) if donate.endswith("first") else (0, 1)
        caller = _make_caller(getattr(function, "__name__", type(function).__name__))
        self._jitted = jit(caller, static_argnums=2, donate_argnums=donated, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Filtered, (self._function, self._donate, self._options)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        # A Partial is a pytree, so the instance's arrays stay arguments wherever the method goes.
        return self if instance is None else _get_jax().tree_util.Partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not args and self._donate.endswith("first"):  # It may be given by its name.
            bound = inspect.signature(self._function).bind(**kwargs)
            args, kwargs = bound.args, bound.kwargs
        first, rest = _split(args[:1]), _split((self._function, args[1:], kwargs))
        given = first.arrays, rest.arrays, (first.skeleton, rest.skeleton)
        if self._donate.startswith("all"):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Some donated buffers were not usable")
                arrays, skeleton = self._jitted(*given)
        else:
            arrays, skeleton = self._jitted(*given)
        return skeleton.fill(arrays)


@overload
def filter_jit(fun: Function, /, *, donate: Donation = "none", **options: Any) -> Function: ...


@overload
def filter_jit(*, donate: Donation = "none", **options: Any) -> Callable[[Function], Function]: ...


def filter_jit(
    fun: Function | None = None, /, *, donate: Donation = "none", **options: Any
) -> Function:
    """Like `equinox.filter_jit`: JAX's and NumPy's arrays are traced, and other leaves are static.

    That holds for the arguments, for the results, and for `fun` itself, which may be a module.

    Args:
        donate: "all" donates every array, and "all-except-first" spares the first argument's.
            "warn" and "warn-except-first" also tell of those that no result could take.
        options: as for `tencast.jit`.
    """
    if donate not in get_args(Donation):
        raise Error(f"donate is {donate!r}; give one of {', '.join(map(repr, get_args(Donation)))}")
    wrap = functools.partial(_Filtered, donate=donate, options=options)
    return wrap if fun is None else wrap(fun)
