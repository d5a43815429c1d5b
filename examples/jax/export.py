"""Writes the bundle `reach` into a folder."""

import sys
from typing import Any

import jax
import jax.numpy as jnp

import tencast


def get_miss(angles: jax.Array, goal: jax.Array) -> jax.Array:
    """The squared distance from the tip of two links of length 1."""
    directions = jnp.cumsum(angles)
    tip = jnp.stack([jnp.cos(directions).sum(), jnp.sin(directions).sum()])
    return jnp.square(tip - goal).sum()


def reach(angles: jax.Array, goal: jax.Array) -> dict[str, Any]:
    miss, gradient = jax.value_and_grad(get_miss)(angles, goal)
    return {"miss": miss, "gradient": gradient}


if __name__ == "__main__":
    tencast.export(reach, jnp.zeros(2), jnp.zeros(2), output_dir=sys.argv[1], embed_weights=True)
