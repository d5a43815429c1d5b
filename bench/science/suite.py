"""How a program joins the suite, and the seeded data that the programs share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.jax_race import Builder, Entry

SUITE: dict[str, Entry] = {}


def in_float32(build: Builder) -> Builder:
    SUITE[build.__name__] = Entry(build, is_double=False)
    return build


def in_float64(build: Builder) -> Builder:
    SUITE[build.__name__] = Entry(build, is_double=True)
    return build


def real(numbers: Any) -> Any:
    """A NumPy array of JAX's default float."""
    return np.asarray(numbers, jax.dtypes.canonicalize_dtype(np.float64))


def normal(*shape: int, seed: int = 0) -> Any:
    return real(np.random.default_rng([seed, *shape]).standard_normal(shape))


def uniform(*shape: int, seed: int = 0) -> Any:
    return real(np.random.default_rng([seed, *shape]).random(shape))


def stable_matrix(size: int) -> Any:
    """The transition of a linear system that slowly decays."""
    return real(0.98 * np.linalg.qr(normal(size, size).astype(np.float64))[0])


def rk4(slope: Callable[[Any], Any], state: Any, h: float) -> Any:
    a = slope(state)
    b = slope(state + h / 2 * a)
    c = slope(state + h / 2 * b)
    return state + h / 6 * (a + 2 * b + 2 * c + slope(state + h * c))


def cart_pole(state: Any, force: Any) -> Any:
    """The slope of a cart's place and speed, and of its pole's angle from upright and spin."""
    _, speed, angle, spin = state
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = (force + 0.05 * spin**2 * sin) / 1.1
    turn = (9.81 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    return jnp.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn])
