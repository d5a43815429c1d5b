"""`tencast.filter_jit`, for pytrees such as Equinox's modules, whose leaves are not all arrays."""

import dataclasses
import functools
import inspect
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args, overload

import numpy as np

from tencast._jit import jit
from tencast._native import Error
from tencast._tracing import Function, import_jax

Donation = Literal["none", "all", "all-except-first", "warn", "warn-except-first"]

_CALLBACK_LOGGER = logging.getLogger("jax._src.callback")
# The start of what Equinox appends to a message: advice to use its own `filter_jit`.
_EQUINOX_ADVICE = "\n\n\n-----"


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
    jax.tree_util.register_pytree_node(
        _Filtered,
        lambda wrapper: ([wrapper._function], wrapper._settings),
        lambda settings, children: _Filtered(children[0], settings),
    )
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


def _is_from_equinox(error: BaseException | None) -> bool:
    """Whether it is what `error_if` raises inside its callback."""
    return type(error).__name__ == "_EquinoxRuntimeError"


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not (record.exc_info and _is_from_equinox(record.exc_info[1]))


@dataclasses.dataclass(frozen=True)
class _Settings:
    donate: Donation
    options: dict[str, Any] = dataclasses.field(hash=False)
    jitted: Function = dataclasses.field(compare=False, repr=False)


class _Filtered:
    """A pytree of its function, so that a module's arrays stay leaves, and can be trained."""

    def __init__(self, function: Function, settings: _Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrap, (self._function, self._settings.donate, self._settings.options)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        # A Partial is a pytree, so the instance's arrays stay arguments wherever the method goes.
        return self if instance is None else _get_jax().tree_util.Partial(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not args and self._settings.donate.endswith("first"):  # It may be given by its name.
            bound = inspect.signature(self._function).bind(**kwargs)
            args, kwargs = bound.args, bound.kwargs
        first, rest = _split(args[:1]), _split((self._function, args[1:], kwargs))
        _CALLBACK_LOGGER.addFilter(_is_worth_logging)
        try:
            arrays, skeleton = self._run(first.arrays, rest.arrays, (first.skeleton, rest.skeleton))
        except RuntimeError as error:
            if not _is_from_equinox(error.__cause__):
                raise
            message = str(error.__cause__).partition(_EQUINOX_ADVICE)[0]
            raise sys.modules["equinox"].EquinoxRuntimeError(message) from None
        finally:
            _CALLBACK_LOGGER.removeFilter(_is_worth_logging)
        return skeleton.fill(arrays)

    def _run(self, *given: Any) -> Any:
        if not self._settings.donate.startswith("all"):
            return self._settings.jitted(*given)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Some donated buffers were not usable")
            return self._settings.jitted(*given)


def _wrap(function: Function, donate: Donation, options: dict[str, Any]) -> _Filtered:
    _get_jax()  # It registers the class.
    donated = () if donate == "none" else (1,) if donate.endswith("first") else (0, 1)
    caller = _make_caller(getattr(function, "__name__", type(function).__name__))
    jitted = jit(caller, static_argnums=2, donate_argnums=donated, **options)
    return _Filtered(function, _Settings(donate, options, jitted))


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
    wrap = functools.partial(_wrap, donate=donate, options=options)
    return wrap if fun is None else wrap(fun)
