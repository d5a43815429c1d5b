"""Ordinary and stochastic differential equations, most of them with diffrax."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.ode import odeint

from bench.jax_race import Program
from bench.science.suite import in_float32, in_float64, normal, real, uniform


def _predators(_: Any, y: Any, rates: Any) -> Any:
    meetings = y[0] * y[1]
    return jnp.stack([rates[0] * y[0] - rates[1] * meetings, rates[2] * meetings - rates[3] * y[1]])


def _solve_predators(start: Any, rates: Any) -> Any:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(_predators),
        diffrax.Tsit5(),
        *(0, 20, 0.1, start, rates),
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, 20, 100)),
        stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-9),
    ).ys


RATES = (1.5, 1, 1, 3)


@in_float64
def predators() -> Program:
    """Lotka and Volterra's, with adaptive steps."""
    return _solve_predators, (real([1, 1]), real(RATES))


@in_float64
def predators_gradient() -> Program:
    """Through the solver, with its checkpoints."""

    def misfit(rates: Any, seen: Any) -> Any:
        return jnp.mean((_solve_predators(seen[0], rates) - seen) ** 2)

    return jax.value_and_grad(misfit), (real(RATES), 1 + uniform(100, 2))


@in_float64
def predators_ensemble() -> Program:
    return jax.vmap(_solve_predators, (0, None)), (1 + uniform(64, 2), real(RATES))


@in_float64
def stiff_chemistry() -> Program:
    """Robertson's reactions, with an implicit solver."""

    def react(_: Any, y: Any, k: Any) -> Any:
        a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([c - a, a - b - c, b])

    def solve(k: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(react),
            diffrax.Kvaerno5(),
            *(0, 100, 2e-4, jnp.array([1.0, 0, 0]), k),
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8),
        ).ys

    return solve, (real([0.04, 3e7, 1e4]),)


@in_float32
def neural_ode_gradient() -> Program:
    """A batch of 32, through 20 fixed steps of a perceptron."""

    def field(_: Any, y: Any, weights: Any) -> Any:
        return jnp.tanh(jnp.tanh(y @ weights[0]) @ weights[1]) @ weights[2]

    def misfit(weights: Any, start: Any, end: Any) -> Any:
        term, solver = diffrax.ODETerm(field), diffrax.Heun()
        path = diffrax.diffeqsolve(term, solver, 0, 1, 0.05, start, weights, max_steps=32)
        return jnp.mean((path.ys - end) ** 2)

    weights = [normal(4, 64) / 2, normal(64, 64) / 8, normal(64, 4) / 8]
    return jax.value_and_grad(misfit), (weights, normal(32, 4), normal(32, 4, seed=1))


@in_float64
def orbit_sensitivity() -> Program:
    """How a Kepler orbit's end depends on its start, by the adjoint of JAX's own `odeint`."""

    def pull(y: Any, _: Any) -> Any:
        return jnp.concatenate([y[2:], -y[:2] / jnp.linalg.norm(y[:2]) ** 3])

    def reach(start: Any) -> Any:
        return odeint(pull, start, jnp.linspace(0, 10, 20))[-1, 0]

    return jax.value_and_grad(reach), (real([1, 0, 0, 1.2]),)


@in_float32
def n_bodies() -> Program:
    """50 leapfrog steps of 128 softened masses."""

    def advance(state: Any, _: Any) -> Any:
        places, speeds = state
        offsets = places[None] - places[:, None]
        pulls = offsets * ((offsets**2).sum(-1, keepdims=True) + 0.1) ** -1.5
        speeds += 0.01 * pulls.mean(1)
        return (places + 0.01 * speeds, speeds), None

    return lambda *state: lax.scan(advance, state, length=50)[0], (
        normal(128, 3),
        normal(128, 3) / 9,
    )


@in_float32
def stochastic_volatility() -> Program:
    """1,024 paths of Heston's model, by Euler and Maruyama."""

    def advance(state: Any, key: Any, h: float = 0.01) -> Any:
        price, variance = state
        noise = jax.random.normal(key, (2, 1024)) * jnp.sqrt(h * abs(variance))
        variance += 2 * (0.09 - variance) * h + 0.1 * (0.8 * noise[1] - 0.6 * noise[0])
        return (price * (1 + 0.03 * h + noise[0]), variance), price.mean()

    def simulate(key: Any) -> Any:
        start = jnp.ones(1024), jnp.full(1024, 0.09)
        return lax.scan(advance, start, jax.random.split(key, 100))

    return simulate, (jax.random.key(0),)
