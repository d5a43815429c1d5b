"""What `tencast.jit` returns."""

import functools
import types
from collections.abc import Callable
from typing import Any

import jax
from jax._src import api, config, core, pjit
from jax._src.traceback_util import api_boundary
from jax.experimental.key_reuse._core import call_impl_with_key_reuse_checks

from tencast._dispatch import Args, Caller, Kwargs, LeafTypeError, find_program, forget_calls
from tencast._program import Program
from tencast._stages import Lowered, Traced
from tencast._tracing import Function, lower, make_hashable

_FILTER_ADVICE = "To make every leaf static that is no array, use tencast.filter_jit."


class Jitted(Caller):
    def __init__(self, function: Function, roles: dict[str, Any], options: dict[str, Any]) -> None:
        """`roles` are keywords of `jax.jit`, and `options` are those of a session."""
        functools.update_wrapper(self, function, updated=())
        for name, value in getattr(function, "__dict__", {}).items():
            if not hasattr(self, name):  # An object's attribute must not hide a method.
                vars(self)[name] = value
        function = make_hashable(function)
        traced: Any = jax.jit(function, **roles)
        info = traced._jit_info
        super().__init__(info.fun_sourceinfo, info.static_argnums, info.static_argnames)
        self._function, self._roles, self._options = function, roles, options
        self._traced, self._jit_info = traced, info
        self._settings = (*((role, getattr(info, role)) for role in roles), *options.items())

    def __repr__(self) -> str:
        return f"<tencast.jit of {self._function!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._function, self._roles, self._options)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)

    def clear_cache(self) -> None:
        """The next call traces the function again."""
        self._traced.clear_cache()
        forget_calls(self._function)

    @api_boundary
    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Traces the function for these arguments, which may be `jax.ShapeDtypeStruct`s."""
        return Traced(self._traced.trace(*args, **kwargs), self._options)

    @api_boundary
    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """The same as `trace(...).lower()`."""
        return self.trace(*args, **kwargs).lower()

    @api_boundary
    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and types of the results."""
        return self._traced.eval_shape(*args, **kwargs)

    def _call(self, args: Args, kwargs: Kwargs) -> Any:
        if not core.trace_state_clean() or config.disable_jit.value:
            return self._traced(*args, **kwargs)  # It becomes part of the function around it.
        try:
            return super()._call(args, kwargs)
        except LeafTypeError as error:
            fault = error
        try:
            self._traced.trace(*args, **kwargs)  # Its message has the path of the leaf.
        except TypeError as error:
            raise TypeError(f"{error} {_FILTER_ADVICE}") from None
        raise TypeError(*fault.args)

    def _get_identity(self) -> tuple[Any, ...]:
        return self._function, self._settings

    def _get_program(self, args: Args, kwargs: Kwargs) -> Program:
        if config.no_tracing.value:
            raise RuntimeError(
                f"re-tracing function {self._name} for `jit`, but 'no_tracing' is set"
            )
        staged = self._traced.trace(*args, **kwargs)
        return find_program(staged, lambda: lower(staged), self._options)

    def _check_keys(self, run: Callable[[], list[Any]], args: Args, kwargs: Kwargs) -> list[Any]:
        traced, whole = pjit._infer_params(self._function, self._jit_info, args, kwargs)
        results: list[Any] = call_impl_with_key_reuse_checks(
            pjit.jit_p, lambda *_, **__: run(), *whole, **traced.params
        )
        return results

    def _check_results(self, results: list[Any], args: Args, kwargs: Kwargs) -> None:
        api._nan_check_posthook(self._traced, args, kwargs, results)
