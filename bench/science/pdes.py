"""Steppers of partial differential equations."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.jax_race import Program
from bench.science.suite import in_float32, in_float64, normal, real, rk4, uniform


def _laplacian(u: Any) -> Any:
    return sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u


@in_float32
def navier_stokes() -> Program:
    """Ten pseudo-spectral steps of the vorticity, on 128 by 128 points."""

    def simulate(vorticity: Any) -> Any:
        kx, ky = jnp.fft.fftfreq(128, 1 / 128)[:, None], jnp.fft.rfftfreq(128, 1 / 128)
        k2 = kx**2 + ky**2

        def slope(w: Any) -> Any:
            stream = w / jnp.maximum(k2, 1)
            u, v = jnp.fft.irfft2(1j * ky * stream), jnp.fft.irfft2(-1j * kx * stream)
            carried = u * jnp.fft.irfft2(1j * kx * w) + v * jnp.fft.irfft2(1j * ky * w)
            return -jnp.fft.rfft2(carried) * (k2 < 42**2) - 1e-3 * k2 * w

        spectrum = jnp.fft.rfft2(vorticity)
        return jnp.fft.irfft2(lax.fori_loop(0, 10, lambda _, w: rk4(slope, w, 0.02), spectrum))

    return simulate, (normal(128, 128),)


@in_float64
def schroedinger() -> Program:
    """200 split steps of the nonlinear equation, on 512 points."""

    def simulate(wave: Any) -> Any:
        drift = jnp.exp(-0.005j * (2 * jnp.pi * jnp.fft.fftfreq(512, 40 / 512)) ** 2)

        def advance(_: Any, psi: Any) -> Any:
            return jnp.fft.ifft(drift * jnp.fft.fft(psi * jnp.exp(0.01j * abs(psi) ** 2)))

        return lax.fori_loop(0, 200, advance, wave)

    x = np.linspace(-20, 20, 512)
    return simulate, (np.exp(1j * x) / np.cosh(x),)


@in_float64
def implicit_heat() -> Program:
    """100 steps of Crank and Nicolson's, on 1,000 points."""

    def simulate(start: Any, conductivity: Any) -> Any:
        def advance(_: Any, u: Any) -> Any:
            right = u + conductivity * jnp.diff(jnp.pad(u, 1), 2)
            below, above = (-conductivity).at[0].set(0), (-conductivity).at[-1].set(0)
            solve = lax.linalg.tridiagonal_solve
            return solve(below, 1 + 2 * conductivity, above, right[:, None])[:, 0]

        return lax.fori_loop(0, 100, advance, start)

    return simulate, (uniform(1000), 1 + uniform(1000, seed=1))


@in_float32
def reaction_diffusion() -> Program:
    """100 steps of Gray and Scott's, on 128 by 128 points."""

    def advance(_: Any, fields: Any) -> Any:
        u, v = fields
        made = u * v**2
        return (
            u + 0.16 * _laplacian(u) - made + 0.035 * (1 - u),
            v + 0.08 * _laplacian(v) + made - 0.095 * v,
        )

    start = 1 - uniform(128, 128) / 2, uniform(128, 128, seed=1) / 2
    return lambda *fields: lax.fori_loop(0, 100, advance, fields), start


@in_float32
def waveform_inversion() -> Program:
    """The gradient of a seismogram's misfit by the medium, through 100 steps of a wave."""

    def misfit(speed: Any, seen: Any) -> Any:
        def advance(fields: Any, pulse: Any) -> Any:
            now, before = fields
            after = (2 * now - before + speed**2 * _laplacian(now)).at[8, 32].add(pulse)
            return (after, now), after[2]

        pulses = jnp.exp(-((jnp.arange(100) / 4 - 3) ** 2))
        heard = lax.scan(advance, (jnp.zeros_like(speed),) * 2, pulses)[1]
        return jnp.mean((heard - seen) ** 2)

    return jax.value_and_grad(misfit), (real(0.4 + uniform(64, 64) / 10), normal(100, 64))
