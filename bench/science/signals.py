"""Signal processing."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax

from bench.jax_race import Program
from bench.science.suite import in_float32, in_float64, normal, real, uniform


@in_float32
def welch_spectrum() -> Program:
    return lambda x: jsp.signal.welch(x, nperseg=512)[1], (normal(65536),)


@in_float32
def log_mel() -> Program:
    """Of a second of sound, in frames of 400 samples."""
    bins, centres = np.arange(201)[:, None], np.geomspace(2, 195, 40)
    bank = real(np.maximum(0, 1 - abs(bins - centres) / (1 + 0.15 * centres)))
    places = 160 * np.arange(98)[:, None] + np.arange(400)

    def features(x: Any) -> Any:
        return jnp.log(abs(jnp.fft.rfft(x[places] * jnp.hanning(400))) ** 2 @ bank + 1e-6)

    return features, (normal(16000),)


@in_float32
def spectral_gate() -> Program:
    """Takes noise out of the short-time spectrum, and goes back."""

    def clean(x: Any) -> Any:
        spectrum = jsp.signal.stft(x, nperseg=256)[2]
        power = abs(spectrum) ** 2
        gain = power / (power + power.mean(1, keepdims=True))
        return jsp.signal.istft(spectrum * gain, nperseg=256)[1]

    return clean, (normal(16384),)


@in_float32
def reverberation() -> Program:
    """A convolution by FFT, of a length that is no power of two."""
    return jsp.signal.fftconvolve, (normal(44100), normal(3901))


@in_float64
def envelope() -> Program:
    """By Hilbert's transform."""

    def find(x: Any) -> Any:
        analytic = jnp.fft.ifft(jnp.fft.fft(x) * (1 + jnp.sign(jnp.fft.fftfreq(x.shape[1]))))
        return analytic, abs(analytic)

    return find, (normal(8, 4096),)


@in_float32
def deconvolution() -> Program:
    """Wiener's, of a picture."""

    def sharpen(image: Any, blur: Any) -> Any:
        response = jnp.fft.rfft2(blur / blur.sum(), image.shape)
        inverse = response.conj() / (abs(response) ** 2 + 0.01)
        return jnp.fft.irfft2(jnp.fft.rfft2(image) * inverse, image.shape)

    return sharpen, (uniform(256, 256), uniform(9, 9))


@in_float32
def phase_retrieval() -> Program:
    """The gradient of a misfit with respect to a complex field."""

    def misfit(field: Any, brightness: Any) -> Any:
        return jnp.mean((abs(jnp.fft.fft2(field, norm="ortho")) - brightness) ** 2)

    field = normal(128, 128) + 1j * normal(128, 128, seed=1)
    return jax.value_and_grad(misfit), (field, uniform(128, 128))


@in_float32
def beamformer() -> Program:
    """Capon's spectrum of 16 antennas, over 181 directions."""

    def scan(snapshots: Any) -> Any:
        covariance = snapshots @ snapshots.conj().T / snapshots.shape[1]
        delays = jnp.outer(jnp.arange(16), jnp.sin(jnp.linspace(-1.5, 1.5, 181)))
        steering = jnp.exp(1j * jnp.pi * delays)
        return 1 / (steering.conj() * jnp.linalg.solve(covariance, steering)).sum(0).real

    return scan, (normal(16, 200) + 1j * normal(16, 200, seed=1),)


@in_float32
def ringing_filter() -> Program:
    """Four biquads after an impulse. Their states decay to denormals."""
    angles = np.array([0.3, 0.7, 1.1, 1.9])
    feedback = real([-1.9 * np.cos(angles), np.full(4, 0.95**2)]).T

    def advance(states: Any, x: Any) -> Any:
        after = []
        for (a1, a2), (first, second) in zip(feedback, states, strict=True):
            y = 0.2 * x + first
            after.append(jnp.stack([0.4 * x - a1 * y + second, 0.2 * x - a2 * y]))
            x = y
        return jnp.stack(after), x

    return lambda x: lax.scan(advance, jnp.zeros((4, 2)), x)[1], (real(np.arange(16000) == 0),)


@in_float32
def echo_canceller() -> Program:
    """Normalised least mean squares, with 64 taps."""

    def advance(carry: Any, samples: Any) -> Any:
        taps, line = carry
        line = jnp.roll(line, 1).at[0].set(samples[0])
        error = samples[1] - taps @ line
        return (taps + 0.5 * error * line / (line @ line + 1), line), error

    def cancel(far: Any, near: Any) -> Any:
        return lax.scan(advance, (jnp.zeros(64), jnp.zeros(64)), (far, near))[1]

    return cancel, (normal(4000), real(np.convolve(normal(4000), normal(32))[:4000]))
