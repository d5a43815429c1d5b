"""The table of dense factorisations, raced against XLA's calls of LAPACK.

Right factors may differ in signs and in their last bits, so each is checked by its residual.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bench.case import Array
from bench.engines import OURS
from bench.jax_race import Program, open_race
from bench.race import Track
from bench.table import Table, print_ratios

SIZES = (16, 64, 256, 512, 1024)
# A residual passes up to this many times `size * eps`. LAPACK's own tests allow 30.
MAX_RESIDUAL = 4


def _distance(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _skew(*bases: Array) -> float:
    """How far the columns are from orthonormal."""
    return max(_distance(basis.T @ basis, np.eye(basis.shape[1])) for basis in bases)


def _check_solve(a: Array, b: Array, x: Array) -> float:
    return float(np.linalg.norm(a @ x - b) / (np.linalg.norm(a) * np.linalg.norm(x)))


@dataclasses.dataclass(frozen=True)
class Solver:
    """A function of `jax.numpy.linalg`."""

    # The relative residual, from the arguments and then the results.
    check: Callable[..., float]
    is_definite: bool = False
    has_right_side: bool = False


SOLVERS = {
    "solve": Solver(_check_solve, has_right_side=True),
    "inv": Solver(lambda a, x: _check_solve(a, np.eye(len(a)), x)),
    "cholesky": Solver(lambda a, low: _distance(low @ low.T, a), is_definite=True),
    "qr": Solver(lambda a, q, r: max(_distance(q @ np.triu(r), a), _skew(q))),
    "eigh": Solver(lambda a, w, v: max(_distance(v * w @ v.T, a), _skew(v)), is_definite=True),
    "svd": Solver(lambda a, u, s, vt: max(_distance(u * s @ vt, a), _skew(u, vt.T))),
}


def _make_arguments(name: str, size: int, dtype: str) -> tuple[Array, ...]:
    random = np.random.default_rng(size)
    a = random.standard_normal((size, size))
    if SOLVERS[name].is_definite:
        a = a @ a.T / size + np.eye(size)
    sides = [random.standard_normal(size)] if SOLVERS[name].has_right_side else []
    return tuple(array.astype(dtype) for array in (a, *sides))


def _build(name: str, size: int, dtype: str) -> Program:
    import jax.numpy as jnp

    return getattr(jnp.linalg, name), _make_arguments(name, size, dtype)


def report_solvers(
    counts: Sequence[int],
    track: Track,
    names: Sequence[str] = tuple(SOLVERS),
    sizes: Sequence[int] = SIZES,
) -> None:
    cases = list(itertools.product(names, ("float32", "float64"), sizes))
    table = Table(
        f"Factorisations, best of {track.rounds} rounds (above a ratio of 1, {OURS} is faster)",
        [f"{name} {dtype} {size}" for name, dtype, size in cases],
        "threads",
        *(
            f"{who} {unit}"
            for unit in ("ms", "first call s", "residual / eps")
            for who in (OURS, "XLA")
        ),
        "ratio",
        subject="function",
    )
    ratios = []
    for threads in counts:
        with open_race(threads, track) as race:
            for name, dtype, size in cases:
                label, given = f"{name} {dtype} {size}", _make_arguments(name, size, dtype)
                laps = race(partial(_build, name, size, dtype), dtype == "float64")
                residuals = [
                    SOLVERS[name].check(*(x.astype(np.float64) for x in (*given, *lap.results)))
                    / float(np.finfo(dtype).eps)
                    for lap in laps
                ]
                if not residuals[0] <= MAX_RESIDUAL * size:
                    raise SystemExit(f"error: {label} has a residual of {residuals[0]:.3g} eps")
                ratios.append((label, laps[1].seconds / laps[0].seconds))
                table.add(
                    label,
                    str(threads),
                    *(f"{lap.seconds * 1e3:.4g}" for lap in laps),
                    *(f"{lap.first_seconds:.2f}" for lap in laps),
                    *(f"{residual:.2g}" for residual in residuals),
                    f"{ratios[-1][1]:.2f}",
                )
    print_ratios("XLA", ratios)
