"""Finds the program for each call of a compiled function, and heeds JAX's switches.

To tell calls apart exactly as `jax.jit` does, it uses the same parts of JAX, which have no public
names. `jax.clear_caches` empties every `weakref_lru_cache`, whose keys include JAX's settings.
"""

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax._src import config, core, dispatch, tree_util, util
from jax._src.lib import jax_jit
from jax._src.traceback_util import api_boundary

from tencast import _native
from tencast._gpu_runner import find_gpu, make_gpu_runner
from tencast._placement import Placement
from tencast._program import Program
from tencast._runner import Runner, make_runner

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
T = TypeVar("T")

_MAX_SIGNATURES = 8192  # Of all functions together, as in JAX.


class _Once(Generic[T]):
    """A value that the first thread to ask for it makes, while the others wait."""

    def __init__(self, *_: object) -> None:
        self.value: T | None = None
        self._lock = threading.RLock()

    def get(self, make: Callable[..., T], *args: Any) -> T:
        with self._lock:
            if self.value is None:
                self.value = make(*args)
            return self.value


@dataclasses.dataclass
class _Call:
    program: Program
    placement: Placement
    run: Runner
    is_checked: bool  # By a switch that is part of the signature.


# By the function, so that wrapping it again compiles nothing.
_find_call: Any = util.weakref_lru_cache(_Once, maxsize=_MAX_SIGNATURES)
# By the trace, which calls share if they differ only in where their arguments are.
_find_program: Any = util.weakref_lru_cache(_Once, maxsize=_MAX_SIGNATURES)
# All that decides what a call does, beside its arguments.
_SETTINGS: list[Callable[[], object]] = [
    config.trace_context,
    *(
        functools.partial(getattr, setting, "value")
        for setting in (
            core.trace_state_strong_ref,
            config.debug_nans,
            config.debug_infs,
            config.transfer_guard_host_to_device,
        )
    ),
]


class _Shortcuts:
    """The functions that have shortcuts, which repeat their recent calls and ask no cache."""

    def __init__(self) -> None:
        self.owners = weakref.WeakSet["Caller"]()
        util.register_cache(self, "tencast.jit")

    def cache_clear(self) -> None:
        while self.owners:
            with contextlib.suppress(KeyError):  # The last has just died.
                self.owners.pop()._drop_shortcuts()


_shortcuts = _Shortcuts()
# A child cannot follow a plan that needs XLA's threads. The programs stay.
os.register_at_fork(after_in_child=_find_call.cache_clear)
os.register_at_fork(after_in_child=_shortcuts.cache_clear)


class LeafTypeError(TypeError):
    """A leaf is neither an array nor a number."""


def _describe_other(leaf: Any) -> object:
    if isinstance(leaf, core.Tracer):
        raise core.escaped_tracer_error(leaf)
    try:
        dispatch.check_arg(leaf)
    except TypeError as error:
        raise LeafTypeError(*error.args) from None
    if isinstance(leaf, np.ma.MaskedArray):
        raise ValueError("a masked array cannot be an argument; use its method filled()")
    return type(leaf), jax.typeof(leaf)


def _plan(
    program: Program, placement: Placement, leaves: list[Any], donates: bool = True
) -> Runner:
    if gpu := find_gpu(program, leaves):
        return make_gpu_runner(program, placement.move_to(gpu), leaves, donates)
    return make_runner(program, placement, leaves, donates)


def find_program(staged: Any, lower: Callable[[], Any], options: dict[str, Any]) -> Program:
    """Compiles what `lower` makes of a trace, unless that has been done."""
    donated = tuple(leaf.donated for leaf in jax.tree.leaves(staged.args_info))
    found = _find_program(staged.jaxpr, donated, staged._params["keep_unused"], *options.items())
    program: Program = found.get(lambda: Program(lower(), staged.fun_name, options))
    return program


def forget_calls(function: object) -> None:
    _find_call.evict_weakref(function)
    _shortcuts.cache_clear()


class Caller(_native.Dispatcher):
    """A callable whose repeated calls run no Python. A subclass says what the others run."""

    def __init__(self, name: str, static_argnums: Any = (), static_argnames: Any = ()) -> None:
        registry = tree_util.dispatch_registry  # It takes a key apart into its bits.
        options = static_argnums, static_argnames, registry
        super().__init__(_SETTINGS, jax_jit.parse_arguments, options, _describe_other)
        self._name = name

    def _get_identity(self) -> tuple[Any, ...]:
        """What decides the programs. They are kept as long as its first element lives."""
        raise NotImplementedError

    def _get_program(self, args: Args, kwargs: Kwargs) -> Program:
        """For arguments of a new signature."""
        raise NotImplementedError

    def _check_keys(self, run: Callable[[], list[Any]], args: Args, kwargs: Kwargs) -> list[Any]:
        """Calls `run`, and heeds `debug_key_reuse`."""
        raise NotImplementedError

    def _check_results(self, results: list[Any], args: Args, kwargs: Kwargs) -> None:
        """Heeds `debug_nans` and `debug_infs`."""
        raise NotImplementedError

    def _call(self, args: Args, kwargs: Kwargs) -> Any:
        signature, leaves = self._parse(args, kwargs)
        found = _find_call(*self._get_identity(), signature, self._describe(leaves))
        call = found.value or found.get(self._prepare, args, kwargs, leaves)
        if (
            call.is_checked
            or config.debug_nans.value
            or config.debug_infs.value
            or config.transfer_guard_host_to_device.value
        ):
            return self._call_with_checks(call, args, kwargs, leaves)
        unflatten = call.program.tree.unflatten
        if core.trace_state_clean():  # A shortcut would keep a transformation's trace alive.
            _shortcuts.owners.add(self)
            self._add_shortcut(signature, leaves, call.run, unflatten)
        return unflatten(call.run(leaves))

    @api_boundary
    def _dispatch(self, args: Args, kwargs: Kwargs) -> Any:
        """Takes the calls that have no shortcut."""
        return self._call(args, kwargs)

    def _prepare(self, args: Args, kwargs: Kwargs, leaves: list[Any]) -> _Call:
        program = self._get_program(args, kwargs)
        placement = Placement.choose(program.select_used(leaves))
        is_checked = config.debug_key_reuse.value or config.no_execution.value
        return _Call(program, placement, _plan(program, placement, leaves), is_checked)

    def _call_with_checks(self, call: _Call, args: Args, kwargs: Kwargs, leaves: list[Any]) -> Any:
        program, placement = call.program, call.placement
        if config.no_execution.value:
            raise RuntimeError(f"tried to execute function {self._name}, but 'no_execution' is set")
        for leaf in program.select_used(leaves):
            if not isinstance(leaf, jax.Array):  # Lets the transfer guard object.
                placement.put(jax.typeof(leaf), np.asarray(leaf, jax.typeof(leaf).dtype))
        # The search for a NaN's source calls the function again, on the same arguments.
        seeks_special = dispatch.needs_check_special()

        def run() -> list[Any]:
            with jax.transfer_guard("allow"):
                if seeks_special:
                    return _plan(program, placement, leaves, donates=False)(leaves)
                return call.run(leaves)

        results = self._check_keys(run, args, kwargs) if config.debug_key_reuse.value else run()
        if seeks_special:
            self._check_results(results, args, kwargs)
        return program.tree.unflatten(results)
