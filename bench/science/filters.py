"""Filters and smoothers, which estimate a hidden state."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax

from bench.jax_race import Program
from bench.science.suite import (
    cart_pole,
    in_float32,
    in_float64,
    normal,
    real,
    rk4,
    stable_matrix,
    uniform,
)

PROCESS_NOISE, SENSOR_NOISE = 0.01, 0.25


def _correct(mean: Any, spread: Any, sensor: Any, residual: Any) -> Any:
    """The new mean and covariance, and how surprising the measurement was."""
    innovation = sensor @ spread @ sensor.T + SENSOR_NOISE * jnp.eye(len(residual))
    gain = jnp.linalg.solve(innovation, sensor @ spread).T
    surprise = residual @ jnp.linalg.solve(innovation, residual) + jnp.linalg.slogdet(innovation)[1]
    return mean + gain @ residual, spread - gain @ innovation @ gain.T, surprise


def _kalman(motion: Any, sensor: Any, seen: Any) -> Any:
    unit = jnp.eye(len(motion))

    def advance(belief: Any, z: Any) -> Any:
        mean, spread = motion @ belief[0], motion @ belief[1] @ motion.T + PROCESS_NOISE * unit
        after = _correct(mean, spread, sensor, z - sensor @ mean)
        return after[:2], after

    return lax.scan(advance, (jnp.zeros(len(motion)), unit), seen)[1]


def _system(states: int, sensors: int, steps: int) -> tuple[Any, Any, Any]:
    return stable_matrix(states), normal(sensors, states), normal(steps, sensors)


@in_float32
def kalman_smoother() -> Program:
    """Rauch, Tung and Striebel's, for six states."""

    def smooth(motion: Any, sensor: Any, seen: Any) -> Any:
        def retreat(later: Any, belief: Any) -> Any:
            mean, spread = belief
            ahead = motion @ spread @ motion.T + PROCESS_NOISE * jnp.eye(len(mean))
            gain = jsp.linalg.solve(ahead, motion @ spread, assume_a="pos").T
            return (mean + gain @ (later - motion @ mean),) * 2

        means, spreads, _ = _kalman(motion, sensor, seen)
        return lax.scan(retreat, means[-1], (means[:-1], spreads[:-1]), reverse=True)[1]

    return smooth, _system(6, 3, 500)


@in_float64
def system_identification() -> Program:
    """The gradient of a Kalman filter's likelihood."""
    return jax.value_and_grad(lambda *model: _kalman(*model)[2].sum(), (0, 1)), _system(4, 2, 200)


@in_float64
def square_root_kalman() -> Program:
    """Carries a factor of the covariance, with one QR for each step."""

    def track(motion: Any, sensor: Any, seen: Any) -> Any:
        m, n = sensor.shape

        def advance(belief: Any, z: Any) -> Any:
            mean = motion @ belief[0]
            root = jnp.vstack([belief[1] @ motion.T, PROCESS_NOISE**0.5 * jnp.eye(n)])
            noise = SENSOR_NOISE**0.5 * jnp.eye(m, m + n)
            r = jnp.linalg.qr(jnp.vstack([noise, jnp.hstack([root @ sensor.T, root])]), "r")
            mean += r[:m, m:].T @ jsp.linalg.solve_triangular(r[:m, :m], z - sensor @ mean, "T")
            return (mean, r[m:, m:]), mean

        return lax.scan(advance, (jnp.zeros(n), jnp.eye(n)), seen)[1]

    return track, _system(6, 3, 300)


def _swing(state: Any) -> Any:
    return rk4(lambda s: cart_pole(s, -s[1]), state, 0.02)


def _swings() -> tuple[Any, Any]:
    """A start with the pole hanging, and measurements of the cart and of the angle."""
    return real([0, 0, 3, 0]), real([0, np.pi]) + normal(300, 2) / 5


@in_float32
def extended_kalman() -> Program:
    def advance(belief: Any, z: Any) -> Any:
        mean, motion = _swing(belief[0]), jax.jacfwd(_swing)(belief[0])
        spread = motion @ belief[1] @ motion.T + PROCESS_NOISE * jnp.eye(4)
        mean, spread, _ = _correct(mean, spread, jnp.eye(4)[::2], z - mean[::2])
        return (mean, (spread + spread.T) / 2), mean

    return lambda start, seen: lax.scan(advance, (start, jnp.eye(4)), seen)[1], _swings()


@in_float32
def unscented_kalman() -> Program:
    def advance(belief: Any, z: Any) -> Any:
        arms = 2 * jnp.linalg.cholesky(belief[1]).T
        points = jax.vmap(_swing)(belief[0] + jnp.vstack([arms, -arms]))
        mean = points.mean(0)
        spread = jnp.cov(points.T, bias=True) + PROCESS_NOISE * jnp.eye(4)
        mean, spread, _ = _correct(mean, spread, jnp.eye(4)[::2], z - mean[::2])
        return (mean, spread), mean

    return lambda start, seen: lax.scan(advance, (start, jnp.eye(4) / 9), seen)[1], _swings()


@in_float64
def particle_filter() -> Program:
    """1,000 particles, with systematic resampling."""

    def advance(particles: Any, given: Any) -> Any:
        (move, pick), z = jax.random.split(given[0]), given[1]
        particles = (particles + jnp.sin(particles)) / 2.1 + jax.random.normal(move, (1000,))
        weights = jax.nn.softmax(-((z - particles) ** 2))
        marks = (jnp.arange(1000) + jax.random.uniform(pick)) / 1000
        return particles[jnp.searchsorted(jnp.cumsum(weights), marks)], weights @ particles

    def track(seen: Any, key: Any) -> Any:
        keys = jax.random.split(key, len(seen))
        return lax.scan(advance, jnp.zeros(1000), (keys, seen))[1]

    return track, (normal(50), jax.random.key(0))


@in_float64
def hidden_markov() -> Program:
    """The likelihood of 1,000 observations in 16 states, and Viterbi's path."""

    def decode(moves: Any, fits: Any) -> Any:
        def advance(scores: Any, fit: Any) -> Any:
            total, best = scores[0][:, None] + moves, scores[1][:, None] + moves
            return (jax.nn.logsumexp(total, 0) + fit, best.max(0) + fit), best.argmax(0)

        (total, best), sources = lax.scan(advance, (fits[0], fits[0]), fits[1:])
        path = lax.scan(lambda at, source: (source[at], at), best.argmax(), sources, reverse=True)
        return jax.nn.logsumexp(total), path[1]

    return decode, (np.log(uniform(16, 16) / 8), -(normal(1000, 16) ** 2))
