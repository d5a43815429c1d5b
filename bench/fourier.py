"""The table `fourier`: FFTs of every kind under `tencast.jit`, against XLA's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bench.jax_race import Entry, Program
from bench.race import Track
from bench.xla import report_race

# Powers of two, lengths with small factors, and primes.
LENGTHS = (256, 1024, 4096, 65_536, 2**20, 1000, 44_100, 10**6, 257, 10_007, 999_983)
BATCHES = ((1024, 256), (256, 1024), (256, 1000), (64, 1009), (16, 16_384))
SIDES = (64, 256, 1024)
STEPPED = ((32,), (256,), (32, 32), (128, 128), (256, 256))
STEPS = 50


def _draw(shape: Sequence[int], is_complex: bool) -> Any:
    real, imag = np.random.default_rng(0).standard_normal((2, *shape))
    return real + 1j * imag if is_complex else real


def _build(name: str, shape: Sequence[int]) -> Program:
    """`shape` is the signal's."""
    import jax.numpy as jnp

    transform = getattr(jnp.fft, name)
    if name == "irfft":
        return partial(transform, n=shape[-1]), (np.fft.rfft(_draw(shape, is_complex=False)),)
    return transform, (_draw(shape, is_complex=not name.startswith("r")),)


def _build_stepper(shape: Sequence[int]) -> Program:
    """Diffusion in the spectrum, and a reaction on the grid."""
    import jax.numpy as jnp
    from jax import lax

    def run(field: Any, decay: Any) -> Any:
        def step(u: Any, _: None) -> tuple[Any, None]:
            return jnp.fft.irfftn(decay * jnp.fft.rfftn(u + 0.1 * (u - u**3))), None

        return lax.scan(step, field, length=STEPS)[0]

    decay = np.exp(-(np.fft.rfftfreq(shape[-1]) ** 2))
    return run, (0.3 * _draw(shape, is_complex=False), decay)


def list_programs() -> dict[str, Entry]:
    shapes = [*((length,) for length in LENGTHS), *BATCHES]
    builders: dict[tuple[str, tuple[int, ...]], Any] = {
        **{
            (kind, s): partial(_build, kind, s) for kind in ("fft", "rfft", "irfft") for s in shapes
        },
        **{
            (kind, (n, n)): partial(_build, kind, (n, n))
            for kind in ("fft2", "rfft2")
            for n in SIDES
        },
        **{(f"{STEPS} steps", shape): partial(_build_stepper, shape) for shape in STEPPED},
    }
    return {
        f"{kind} of {' x '.join(map(str, shape))}, float{bits}": Entry(build, is_double=bits == 64)
        for bits in (32, 64)
        for (kind, shape), build in builders.items()
    }


def report_fourier(counts: Sequence[int], track: Track) -> None:
    report_race("Fourier transforms", list_programs(), counts, track)
