"""Optimisers, root finders and iterative solvers."""

from typing import Any

import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optax
import optimistix
from jax import lax

from bench.jax_race import Program
from bench.science.suite import in_float32, in_float64, normal, real, uniform


def _rosenbrock(x: Any, _: Any = None) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def _classes(rows: int, columns: int) -> tuple[Any, Any]:
    x = normal(rows, columns)
    return x, real(x @ normal(columns) + 3 * normal(rows) > 0)


def _logistic_loss(w: Any, x: Any, y: Any) -> Any:
    return optax.sigmoid_binary_cross_entropy(x @ w, y).mean() + 1e-3 * w @ w


@in_float64
def curve_fit() -> Program:
    """Levenberg and Marquardt's method, on a damped wave."""
    t = real(np.linspace(0, 5, 200))

    def wave(p: Any) -> Any:
        return p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t + p[3])

    def fit(guess: Any, seen: Any) -> Any:
        solver: Any = optimistix.LevenbergMarquardt(rtol=1e-10, atol=1e-10)
        return optimistix.least_squares(lambda p, y: wave(p) - y, solver, guess, seen).value

    seen = real(wave([2, 0.5, 3, 0.4])) + normal(200) / 1000
    return fit, (real([1, 1, 2.7, 0]), seen)


@in_float64
def bfgs() -> Program:
    def minimise(start: Any) -> Any:
        solver: Any = optimistix.BFGS(rtol=1e-12, atol=1e-12)
        return optimistix.minimise(_rosenbrock, solver, start, max_steps=2000).value

    return minimise, (real(np.zeros(10)),)


@in_float64
def implicit_gradient() -> Program:
    """Newton's method on Bratu's equation, and the root's derivative by its parameter."""

    def imbalance(u: Any, heat: Any) -> Any:
        return jnp.diff(jnp.pad(u, 1), 2) * 33**2 + heat * jnp.exp(u)

    def peak(heat: Any) -> Any:
        solver: Any = optimistix.Newton(rtol=1e-10, atol=1e-10)
        return optimistix.root_find(imbalance, solver, jnp.zeros(32), heat).value[16]

    return jax.value_and_grad(peak), (real(2),)


@in_float64
def lbfgs() -> Program:
    """15 steps of optax's, with its line search, on a logistic regression."""

    def train(x: Any, y: Any) -> Any:
        def loss(w: Any) -> Any:
            return _logistic_loss(w, x, y)

        def advance(carry: Any, _: Any) -> Any:
            w, state = carry
            value, grad = optax.value_and_grad_from_state(loss)(w, state=state)
            step, state = solver.update(grad, state, w, value=value, grad=grad, value_fn=loss)
            return (w + step, state), value

        solver, start = optax.lbfgs(), jnp.zeros(x.shape[1])
        (w, _), losses = lax.scan(advance, (start, solver.init(start)), length=15)
        return w, losses

    return train, _classes(500, 30)


@in_float32
def adam() -> Program:
    """200 steps, on a logistic regression."""

    def train(x: Any, y: Any) -> Any:
        def advance(carry: Any, _: Any) -> Any:
            w, state = carry
            value, grad = jax.value_and_grad(_logistic_loss)(w, x, y)
            step, state = solver.update(grad, state)
            return (w + step, state), value

        solver, start = optax.adam(0.01), jnp.zeros(x.shape[1])
        (w, _), losses = lax.scan(advance, (start, solver.init(start)), length=200)
        return w, losses

    return train, _classes(256, 20)


@in_float64
def conjugate_gradients() -> Program:
    """lineax's, on a screened Poisson equation with no matrix."""

    def apply(u: Any) -> Any:
        v = jnp.pad(u, 1)
        return 4.1 * u - v[2:, 1:-1] - v[:-2, 1:-1] - v[1:-1, 2:] - v[1:-1, :-2]

    def solve(source: Any) -> Any:
        shape = jax.ShapeDtypeStruct(source.shape, source.dtype)
        operator = lineax.FunctionLinearOperator(apply, shape, lineax.positive_semidefinite_tag)
        return lineax.linear_solve(operator, source, lineax.CG(rtol=1e-11, atol=1e-11)).value

    return solve, (normal(64, 64),)


@in_float32
def sinkhorn() -> Program:
    """Optimal transport between two clouds, in the log domain."""

    def transport(a: Any, b: Any) -> Any:
        gain = -((a[:, None] - b[None]) ** 2).sum(-1) / 0.05

        def balance(_: Any, duals: Any) -> Any:
            f = -jax.nn.logsumexp(gain + duals[1][None], 1)
            return f, -jax.nn.logsumexp(gain + f[:, None], 0)

        f, g = lax.fori_loop(0, 30, balance, (jnp.zeros(len(a)), jnp.zeros(len(b))))
        return jnp.exp(gain + f[:, None] + g[None]) @ b

    return transport, (uniform(200, 2), uniform(200, 2, seed=1))
