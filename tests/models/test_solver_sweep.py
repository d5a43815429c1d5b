"""The checks of tests/python/jax_frontend/test_solvers.py, at each size where a method changes."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest

from helpers import solver_residuals as residuals
from helpers.against_xla import check_against_xla

SIZES = [2, 3, 5, 6, 12, 13, 16, 17, 24, 25, 32, 33, 48, 49, 64, 72, 73, 80, 81, 127, 300]
# Each size meets two of the four types, and a batch in one of them.
CASES = [
    (size, dtype, batch)
    for size, dtypes in zip(SIZES, itertools.cycle(["fD", "dF", "Fd", "Df"]))
    for dtype, batch in zip(dtypes, [None, 11], strict=True)
]
FLAGS = ["".join(each) for each in itertools.product(*(["", letter] for letter in "RUTCO"))]


@pytest.mark.parametrize(("size", "dtype", "batch"), CASES)
def test_square_matrices(size, dtype, batch):
    residuals.check_lu(size, size, dtype, batch)
    residuals.check_cholesky(size, dtype, batch)
    residuals.check_triangular(size, size + 3, dtype, batch, FLAGS[size % len(FLAGS)])
    residuals.check_tridiagonal(size, 1 + size % 5, dtype, batch)


@pytest.mark.parametrize("shape", list(itertools.permutations([1, 4, 49, 80, 100], 2)), ids=str)
def test_lu_of_any_shape(shape):
    residuals.check_lu(*shape, "fdFD"[sum(shape) % 4])


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize(("size", "sides"), [(4, 2), (70, 1), (77, 18)])
def test_every_kind_of_triangle(size, sides, flags):
    residuals.check_triangular(size, sides, "F" if "C" in flags else "d", flags=flags)


@pytest.mark.parametrize(
    ("size", "dtype", "batch"), [(3, "f", 40_001), (8, "F", 3001), (40, "d", 99)]
)
def test_batches_that_go_in_parts(size, dtype, batch):
    residuals.check_lu(size, size, dtype, batch)
    residuals.check_cholesky(size, dtype, batch)
    residuals.check_triangular(size, 2, dtype, batch, "UT")


@pytest.mark.parametrize(("size", "dtype"), [(4, "D"), (80, "d")])
def test_what_is_built_on_the_factorisations(size, dtype):
    def loss(a):
        shifted = a + 2 * jnp.eye(size)
        return abs(jsl.expm(a) @ jnp.linalg.inv(shifted)).mean() + abs(jnp.linalg.det(shifted / 2))

    with jax.enable_x64():
        a = residuals.draw(size, size, dtype=dtype) / size**0.5 / 2
        check_against_xla(jax.value_and_grad(loss), a, tolerance=1e-9)


@pytest.mark.parametrize("size", [750, 1500])
def test_wider_blocks(size):
    a = residuals.draw(size, size, dtype="d")
    factors, _, permutation = residuals.run(jax.lax.linalg.lu, a)
    residuals.assert_lu(a, factors, permutation)
    definite = a @ a.T + size * np.eye(size)
    lower = residuals.run(jnp.linalg.cholesky, definite)
    residuals.assert_product(lower, lower.T, definite)
    x = residuals.run(lambda lower, b: jsl.solve_triangular(lower, b, lower=True), lower, a)
    residuals.assert_product(lower, x, a)
