"""LU, Cholesky, and triangular and tridiagonal solves. tests/models has a wider sweep of sizes."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax import lax

import tencast
from helpers import solver_residuals as residuals
from helpers.against_xla import assert_close, check_against_xla, noise, run_xla
from helpers.solver_residuals import draw
from tencast._tracing import print_module


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "batch"),
    [
        (1, 1, "f", None),
        (4, 5, "F", None),
        (7, 7, "f", None),
        (40, 9, "d", None),
        (9, 40, "f", 3),
        (96, 96, "d", None),
        (97, 97, "f", 2),
        (81, 81, "D", None),
        (130, 79, "f", None),
        (75, 131, "d", None),
        (5, 5, "f", 37),
        (4, 3, "D", 9),
        (12, 12, "d", 1001),
    ],
)
def test_lu(rows, columns, dtype, batch):
    residuals.check_lu(rows, columns, dtype, batch)


@pytest.mark.parametrize(
    ("size", "dtype", "batch"),
    [
        (1, "f", None),
        (6, "D", None),
        (30, "f", 2),
        (96, "d", None),
        (97, "f", 5),
        (70, "F", None),
        (5, "F", 37),
        (70, "d", 31),
    ],
)
def test_cholesky(size, dtype, batch):
    residuals.check_cholesky(size, dtype, batch)


@pytest.mark.parametrize(
    ("size", "sides", "dtype", "batch", "flags"),
    [
        (5, 3, "F", None, "RUC"),
        (70, 1, "f", None, ""),
        (70, 2, "D", None, "TC"),
        (70, 1, "d", 2, "UO"),
        (30, 20, "f", None, "RT"),
        (101, 70, "f", None, "O"),
        (101, 33, "d", 2, "T"),
        (73, 9, "F", None, "RUTC"),
        (96, 17, "d", None, "U"),
        (6, 2, "f", 37, "U"),
    ],
)
def test_triangular(size, sides, dtype, batch, flags):
    residuals.check_triangular(size, sides, dtype, batch, flags)


@pytest.mark.parametrize(
    ("size", "sides", "dtype", "batch"),
    [(1, 1, "f", None), (2, 1, "d", 2), (2001, 1, "d", None), (40, 19, "F", None), (9, 2, "f", 37)],
)
def test_tridiagonal(size, sides, dtype, batch):
    residuals.check_tridiagonal(size, sides, dtype, batch)


@pytest.mark.parametrize("size", [5, 20, 80])
def test_ties_give_the_pivots_of_lapack(size):
    """Signed permutations and a column of ones keep every step exact."""
    a = np.random.default_rng(0).permutation(np.diag(np.sign(noise(size))))
    a[:, 0] = 1
    check_against_xla(lax.linalg.lu, a, tolerance=0)


@pytest.mark.parametrize(("size", "batch"), [(5, 4), (5, 12), (80, 4)])
def test_failures_are_those_of_xla(size, batch):
    """A failure stays within its matrix."""
    a = residuals.repeat(residuals.make_definite(size, "f")[:1], batch)
    a[1, 3, 3] = -1
    a[2, 2] = a[2, :, 2] = 0
    a[3, 4, 1] = a[3, 1, 4] = np.nan

    def fail(a, b):
        is_solved = jnp.isfinite(jnp.linalg.solve(a, b)).all((1, 2))
        return jnp.linalg.cholesky(a), is_solved, jnp.linalg.det(2 * a)

    check_against_xla(fail, a, noise(batch, size, 1), tolerance=1e-4)


def test_singular_tridiagonal_systems():
    below, middle, above = np.ones((3, 2, 5), np.float32)
    middle[0] = 3
    b = noise(2, 5, 2)
    check_against_xla(lax.linalg.tridiagonal_solve, below, middle, above, b)

    def find_null_vector(*operands):
        x = lax.linalg.tridiagonal_solve(*operands, perturb_singular=True)
        return abs(x) / jnp.linalg.norm(x, axis=1, keepdims=True)

    check_against_xla(find_null_vector, below, middle, above, b)


def test_gradients():
    def loss(a, b, bands):
        factor = jsl.cho_factor(a @ a.T / len(a) + jnp.eye(len(a)))
        x = lax.linalg.tridiagonal_solve(bands[0], bands[1] + 6, bands[2], jsl.cho_solve(factor, b))
        return abs(x).sum() + jnp.linalg.slogdet(a + 20 * jnp.eye(len(a)))[1]

    given = draw(2, 50, 50, dtype="d"), draw(2, 50, 5, dtype="d"), draw(2, 3, 50, dtype="d")
    with jax.enable_x64():
        check_against_xla(jax.vmap(jax.value_and_grad(loss, (0, 1, 2))), *given, tolerance=1e-9)


def solve_in_three_ways(a, b):
    bands = [jnp.roll(b[..., 0], shift, -1) for shift in (1, 2)]
    return (
        jnp.linalg.solve(a, b),
        jsl.cho_solve((jnp.linalg.cholesky(a), True), b),
        lax.linalg.tridiagonal_solve(bands[0], abs(b[..., 0]) + 9, bands[1], b),
    )


def make_system(batch, size, sides):
    a = residuals.repeat(residuals.make_definite(size, "f")[:1], batch)
    return {
        "a": a + np.eye(size, dtype="f") * noise(batch, 1, 1) ** 2,
        "b": noise(batch, size, sides),
    }


def test_symbolic_sizes(tmp_path):
    batch, size, sides = jax.export.symbolic_shape("batch, size, sides")
    examples = [jax.ShapeDtypeStruct((batch, size, last), "f") for last in (size, sides)]
    dims = {"batch": (1, 3), "size": (1, 100), "sides": (1, 40)}
    tencast.export(solve_in_three_ways, *examples, output_dir=tmp_path, dims=dims)
    session = tencast.InferenceSession(tmp_path)
    for sizes in [(1, 1, 1), (3, 33, 2), (2, 100, 40)]:
        feeds = make_system(*sizes)
        expected = run_xla(solve_in_three_ways, *feeds.values())
        assert_close(tuple(session.run(None, feeds)), expected, 1e-4)


@pytest.mark.parametrize("sizes", [(1, 74, 4), (9, 3, 1)])
def test_each_backend(backend, sizes):
    feeds = make_system(*sizes)
    module = jax.jit(solve_in_three_ways).lower(*feeds.values()).compiler_ir()
    results = backend.run(print_module(module).encode(), feeds)
    assert_close(tuple(results), run_xla(solve_in_three_ways, *feeds.values()), 1e-4)
