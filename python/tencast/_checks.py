"""How the run-time checks of equinox and of `checkify` are lowered.

Both are callbacks that raise an error. `tencast.jit` calls them, but tells the compiler that
equinox's never returns. In a bundle they become `@tencast.check`, which
src/import/stablehlo/Effects.h describes, and any other callback is refused.
"""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import callback as jax_callback
from jax._src import debugging
from jax._src.checkify import check_p
from jax.experimental import checkify
from jax.interpreters import ad, mlir
from jax.interpreters.mlir import ir

from tencast._tracing import Function

# The custom calls that `BUNDLE_RULES` write.
BUNDLE_TARGETS = _CHECK, _CALLBACK = "tencast.check", "xla_ffi_python_cpu_callback"

_FLAG, _CHOICE = (jax.core.ShapedArray((), dtype) for dtype in (np.bool_, np.int32))


def _is_from_equinox(callback: Any, name: str) -> bool:
    function = callback.callback_func
    own = getattr(function, "__module__", None), getattr(function, "__name__", None)
    return own == ("equinox._errors", name)


def emit_call(target: str, operands: list[Any], values: Sequence[Any], **attributes: Any) -> Any:
    """A custom call that passes `values` on. If there are any, it is dropped when they are."""
    attributes["call_target_name"] = ir.StringAttr.get(target)
    attributes.setdefault("has_side_effect", ir.BoolAttr.get(not values))
    types = [value.type for value in values]
    op = ir.Operation.create("stablehlo.custom_call", types, [*operands, *values], attributes)
    return list(op.results)


def _emit_check(holds: Any, choice: Any, messages: Iterable[str], values: Sequence[Any]) -> Any:
    listed = ir.ArrayAttr.get([ir.StringAttr.get(message) for message in messages])
    return emit_call(_CHECK, [holds, choice], values, messages=listed)


def _emit_zeros(ctx: Any) -> Any:
    """For the results of a call that will never give any."""
    make = mlir.lower_fun(lambda: [*map(ad.zeros_like_aval, ctx.avals_out)])
    return make(ctx.replace(avals_in=[], tokens_in=mlir.TokenSet(), tokens_out=None))


def _lower_refused(ctx: Any, *_: Any, has_effects: bool = True, **__: Any) -> Any:
    """Leaves the compiler a callback to refuse by its line. JAX's own rule needs fixed shapes."""
    ctx.set_tokens_out(ctx.tokens_in)
    return emit_call(_CALLBACK, [], _emit_zeros(ctx), has_side_effect=ir.BoolAttr.get(has_effects))


def _lower_pure_callback(
    ctx: Any, *operands: Any, callback: Any, for_bundle: bool, **params: Any
) -> Any:
    if _is_from_equinox(callback, "tpu_msg"):  # It follows the error, where a TPU ignores that.
        return operands[: len(ctx.avals_out)]
    raises = _is_from_equinox(callback, "raises")
    if not for_bundle:
        results = jax_callback.pure_callback_lowering(ctx, *operands, callback=callback, **params)
        if raises:
            results[0].owner.attributes["never_returns"] = ir.UnitAttr.get()
        return results
    if not raises:
        return _lower_refused(ctx, has_effects=False)
    fail = mlir.lower_fun(lambda index: (np.False_, index.astype(np.int32)))
    holds, choice = fail(ctx.replace(avals_out=[_FLAG, _CHOICE]), *operands)
    messages = inspect.getclosurevars(callback.callback_func).nonlocals["msgs"]
    return _emit_check(holds, choice, messages, _emit_zeros(ctx))


class _Unknown:
    """Stands in a message for a value that only a run can tell."""

    def __repr__(self) -> str:
        return "?"

    def __format__(self, _: str) -> str:
        return "?"

    def __getitem__(self, _: object) -> "_Unknown":
        return self

    __getattr__ = __getitem__


def _lower_check(ctx: Any, *operands: Any, err_tree: Any, debug: bool) -> Any:
    """Of `checkify.check` and `check_error`. An error has a code for each place that may set it."""
    if debug or not operands:
        return []
    texts = {
        code: str(form.unflatten([_Unknown()] * form.num_leaves)).strip()
        for code, form in err_tree.unflatten(operands)._metadata.items()
    }
    places = {text: place for place, text in enumerate(dict.fromkeys(texts.values()))}

    def decide(*leaves: Any) -> tuple[Any, Any]:
        error = err_tree.unflatten(leaves)
        codes = (
            jnp.where(failed, error._code[kind], max(texts)) for kind, failed in error._pred.items()
        )
        is_first = functools.reduce(jnp.minimum, codes) == np.array([*texts], np.int32)
        choices = np.array([places[text] for text in texts.values()], np.int32)
        failed = functools.reduce(jnp.logical_or, error._pred.values())
        return jnp.logical_not(failed), jnp.where(is_first, choices, 0).max()

    holds, choice = mlir.lower_fun(decide)(ctx.replace(avals_out=[_FLAG, _CHOICE]), *operands)
    return _emit_check(holds, choice, places, [])


# For JAX's `override_lowering_rules`.
JIT_RULES: Any = (
    (jax_callback.pure_callback_p, functools.partial(_lower_pure_callback, for_bundle=False)),
)
BUNDLE_RULES: Any = (
    (jax_callback.pure_callback_p, functools.partial(_lower_pure_callback, for_bundle=True)),
    (check_p, _lower_check),
    (jax_callback.io_callback_p, _lower_refused),
    (debugging.debug_callback_p, _lower_refused),
    (debugging.debug_print_p, _lower_refused),
)


def _is_error(value: object) -> bool:
    return isinstance(value, checkify.Error)


def holds_error(results: Any) -> bool:
    return any(map(_is_error, jax.tree.leaves(results, _is_error)))


def find_original(function: Any) -> Any:
    """What `checkify.checkify` has wrapped, whose names it hides, or else the function itself."""
    inner = inspect.unwrap(function)
    if getattr(inner, "__module__", None) != checkify.checkify.__module__:
        return function
    return inspect.getclosurevars(inner).nonlocals.get("f", function)


def _join_batches(error: Any) -> Any:
    """Each `vmap` or `scan` around `checkify` adds an axis, and `check_error` takes only one."""
    axes = max(map(np.ndim, error._pred.values()), default=0)
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, axes), error) if axes > 1 else error


def check_errors(function: Function) -> Function:
    """Has a function check each `checkify.Error` that it would return, and return only the rest."""

    def check(value: Any) -> Any:
        return checkify.check_error(_join_batches(value)) if _is_error(value) else value

    @functools.wraps(find_original(function), updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        results = function(*args, **kwargs)
        rest = jax.tree.map(check, results, is_leaf=_is_error)
        is_pair = type(results) is tuple and len(results) == 2 and _is_error(results[0])
        return rest[1] if is_pair else rest

    return checked
