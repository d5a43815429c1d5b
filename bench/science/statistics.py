"""Regression, decompositions of data, and sampling."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax

from bench.jax_race import Program
from bench.science.suite import in_float32, in_float64, normal, real


@in_float32
def least_squares() -> Program:
    return lambda x, y: jnp.linalg.lstsq(x, y)[0], (normal(1000, 20), normal(1000))


@in_float32
def whitening() -> Program:
    """By the principal axes of 64 features."""

    def whiten(x: Any) -> Any:
        variances, axes = jnp.linalg.eigh(jnp.cov(x.T))
        return variances, (x - x.mean(0)) @ (axes / jnp.sqrt(variances) @ axes.T)

    return whiten, (normal(1000, 64) * real(np.linspace(1, 3, 64)),)


@in_float32
def randomised_svd() -> Program:
    """The 20 largest singular values of 1,000 by 300 numbers."""

    def estimate(a: Any, probes: Any) -> Any:
        basis = jnp.linalg.qr(a @ jnp.linalg.qr(a.T @ (a @ probes))[0])[0]
        return jnp.linalg.svd(basis.T @ a, compute_uv=False)[:20]

    return estimate, (normal(1000, 300) * real(0.97 ** np.arange(300)), normal(300, 30))


@in_float64
def ground_state_gradient() -> Program:
    """How the lowest level of a complex Hamiltonian of 32 sites depends on the potential."""

    def energy(potential: Any, hopping: Any) -> Any:
        return jnp.linalg.eigvalsh(hopping + hopping.conj().T + jnp.diag(potential))[0]

    return jax.value_and_grad(energy), (normal(32), normal(32, 32) + 1j * normal(32, 32, seed=1))


@in_float64
def gaussian_mixture() -> Program:
    """20 steps of expectation and maximisation, for five components in three dimensions."""

    def fit(x: Any) -> Any:
        def advance(_: Any, model: Any) -> Any:
            densities = jax.vmap(jsp.stats.multivariate_normal.logpdf, (None, 0, 0))(x, *model[1:])
            shares = jax.nn.softmax(densities + jnp.log(model[0])[:, None], 0)
            sizes = shares.sum(1)
            means = shares @ x / sizes[:, None]
            offsets = x - means[:, None]
            spreads = jnp.einsum("kn,kni,knj->kij", shares, offsets, offsets)
            return sizes / len(x), means, spreads / sizes[:, None, None]

        return lax.fori_loop(0, 20, advance, (jnp.ones(5), x[:5], jnp.tile(jnp.eye(3), (5, 1, 1))))

    return fit, (normal(1000, 3) + np.tile(3 * normal(5, 3), (200, 1)),)


@in_float64
def hamiltonian_monte_carlo() -> Program:
    """100 samples of ten leapfrog steps, for a robust regression on ten features."""

    def sample(x: Any, y: Any, key: Any) -> Any:
        def energy(w: Any) -> Any:
            return w @ w / 2 - jsp.stats.t.logpdf(y - x @ w, 4).sum()

        def leap(_: Any, state: Any) -> Any:
            w = state[0] + 0.01 * state[1]
            speed = state[1] - 0.02 * jax.grad(energy)(w)
            return w + 0.01 * speed, speed

        def advance(w: Any, key: Any) -> Any:
            kick, coin = jax.random.split(key)
            speed = jax.random.normal(kick, w.shape)
            new, last = lax.fori_loop(0, 10, leap, (w, speed))
            gain = energy(w) + speed @ speed / 2 - energy(new) - last @ last / 2
            return (jnp.where(jnp.log(jax.random.uniform(coin)) < gain, new, w),) * 2

        return lax.scan(advance, jnp.zeros(10), jax.random.split(key, 100))[1]

    x = normal(100, 10)
    return sample, (x, x @ normal(10) / 4 + normal(100), jax.random.key(0))
