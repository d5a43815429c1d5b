"""The primitives of JAX's that Tencast lowers in its own way, to custom calls."""

from typing import Any

import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from tencast import _checks

_THREEFRY = "tencast.threefry"


def _lower_threefry(ctx: Any, *words: Any) -> Any:
    """JAX's own rule is a loop, each turn of which would store whole arrays."""
    broadcast = mlir.lower_fun(jnp.broadcast_arrays)
    alike = broadcast(ctx.replace(avals_out=ctx.avals_out[:1] * len(words)), *words)
    return _checks.emit_call(_THREEFRY, alike[:2], alike[2:])


JIT_RULES: Any = (*_checks.JIT_RULES, (threefry2x32_p, _lower_threefry))
BUNDLE_RULES = (*_checks.BUNDLE_RULES, (threefry2x32_p, _lower_threefry))
# The custom calls that `BUNDLE_RULES` write.
BUNDLE_TARGETS = (*_checks.BUNDLE_TARGETS, _THREEFRY)
