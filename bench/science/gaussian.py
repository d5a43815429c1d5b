"""Gaussian processes."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np

from bench.jax_race import Program
from bench.science.suite import in_float32, in_float64, normal, real, uniform


def _matern(params: Any, a: Any, b: Any) -> Any:
    offsets = (a[:, None] - b[None]) / jnp.exp(params["length"])
    distance = jnp.sqrt(3 * (offsets**2).sum(-1) + 1e-12)
    return jnp.exp(params["scale"]) * (1 + distance) * jnp.exp(-distance)


def _covariance(params: Any, x: Any) -> Any:
    return _matern(params, x, x) + jnp.exp(params["noise"]) * jnp.eye(len(x))


def _surprise(params: Any, x: Any, y: Any) -> Any:
    """Minus the logarithm of the marginal likelihood, but for a constant."""
    factor = jnp.linalg.cholesky(_covariance(params, x))
    return y @ jsp.linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()


def _problem(points: int, inputs: int) -> tuple[Any, Any, Any]:
    x = 4 * uniform(points, inputs)
    params = {"length": real(np.zeros(inputs)), "scale": real(0), "noise": real(-2)}
    return params, x, real(np.sin(x).sum(1) + 0.3 * normal(points))


@in_float64
def gp_prediction() -> Program:
    def predict(params: Any, x: Any, y: Any, places: Any) -> Any:
        factor, cross = jnp.linalg.cholesky(_covariance(params, x)), _matern(params, x, places)
        explained = jsp.linalg.solve_triangular(factor, cross, lower=True)
        mean = cross.T @ jsp.linalg.cho_solve((factor, True), y)
        return mean, jnp.exp(params["scale"]) - (explained**2).sum(0)

    return predict, (*_problem(256, 3), 4 * uniform(100, 3))


@in_float64
def gp_likelihood_gradient() -> Program:
    return jax.value_and_grad(_surprise), _problem(200, 3)


@in_float32
def gp_many_small() -> Program:
    """The likelihood of 16 points, for 128 lengths."""
    params, x, y = _problem(16, 2)

    def sweep(lengths: Any) -> Any:
        return jax.vmap(lambda length: _surprise({**params, "length": length}, x, y))(lengths)

    return sweep, (normal(128, 2) / 2,)


@in_float64
def gp_inducing_points() -> Program:
    """The gradient of Titsias's bound, for 32 inducing points among 2,000."""

    def bound(params: Any, inducing: Any, x: Any, y: Any) -> Any:
        noise, unit = jnp.exp(params["noise"]), jnp.eye(len(inducing))
        factor = jnp.linalg.cholesky(_matern(params, inducing, inducing) + 1e-6 * unit)
        a = jsp.linalg.solve_triangular(factor, _matern(params, inducing, x), lower=True)
        inner = jnp.linalg.cholesky(unit + a @ a.T / noise)
        c = jsp.linalg.solve_triangular(inner, a @ y / noise, lower=True)
        fit = y @ y / noise - c @ c + len(x) * params["noise"]
        lost = (len(x) * jnp.exp(params["scale"]) - (a**2).sum()) / noise
        return (fit + lost) / 2 + jnp.log(jnp.diag(inner)).sum()

    params, x, y = _problem(2000, 2)
    return jax.value_and_grad(bound, (0, 1)), (params, 4 * uniform(32, 2), x, y)


@in_float64
def gp_on_a_grid() -> Program:
    """The posterior mean on 64 by 48 points, from the eigenvectors of each axis."""

    def smooth(params: Any, rows: Any, columns: Any, y: Any) -> Any:
        (s, u), (t, v) = (jnp.linalg.eigh(_matern(params, x, x)) for x in (rows, columns))
        power = jnp.outer(s, t)
        return u @ (u.T @ y @ v * power / (power + jnp.exp(params["noise"]))) @ v.T

    params, rows, _ = _problem(64, 1)
    return smooth, (params, rows, 4 * uniform(48, 1), normal(64, 48))
