"""QR, the reductions by reflectors, and the eigenvalues of general matrices.

Up to 16 columns, these batches take a lane for each matrix. Beyond that, blocks start.
tests/models/test_householder_sweep.py has many more sizes and types.
"""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from jax.lax import linalg

import tencast
from helpers import householder
from helpers.against_xla import assert_close, check_against_xla, noise, run_xla
from helpers.householder import assert_small


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "mode", "pivoting"),
    [
        (1, 1, np.complex64, "full", False),
        (19, 16, np.float32, "economic", False),
        (7, 3, np.float32, "full", False),
        (210, 17, np.float64, "economic", False),
        (24, 35, np.complex64, "economic", False),
        (6, 5, np.complex128, "economic", True),
        (30, 41, np.float32, "economic", True),
    ],
)
def test_qr(rows, columns, dtype, mode, pivoting):
    householder.check_qr(rows, columns, dtype, mode, pivoting)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
def test_products_with_q(left, transpose):
    householder.check_ormqr(5, 3, 2, np.complex64, left, transpose)


def test_a_product_with_the_adjoint_of_q_in_blocks():
    householder.check_ormqr(60, 50, 9, np.float32, left=True, transpose=True)


@pytest.mark.parametrize(
    ("size", "dtype", "lower"), [(5, np.complex128, False), (25, np.complex64, True)]
)
def test_tridiagonal_form(size, dtype, lower):
    householder.check_tridiagonal(size, dtype, lower)


def test_hessenberg_form():
    householder.check_hessenberg(17, np.float64)


def test_real_schur_form():
    householder.check_schur(9, np.float32)


@pytest.mark.parametrize(("dtype", "left"), [(np.float64, False), (np.complex64, True)])
def test_eigenvectors(dtype, left):
    householder.check_eig(8, dtype, left)


def test_a_bulge_that_underflows_does_not_stall_the_iteration():
    a = np.array(
        [
            [[0, 9.626e-23, 2.714e10], [0, 0, 1.359e-28], [1.497e3, 7.919e6, 0]],
            [[0, 0, -1.225e31], [-7.181e-20, -8.023e-16, 1.355e-12], [2.223e-8, -8.205e15, 0]],
        ],
        np.float32,
    )
    for matrix, t, z in zip(a, *np.float64(tencast.jit(linalg.schur)(a)), strict=True):
        assert_small(z @ t @ z.T - matrix, matrix, 1e-6, "schur")


def test_poles_come_in_lapacks_order():
    with jax.enable_x64():
        check_against_xla(jnp.linalg.eigvals, noise(2, 3, 6, 6, dtype=float), tolerance=1e-12)


def test_empty_matrices_and_batches():
    def f(no_rows, no_items, square):
        return (
            jnp.linalg.qr(no_rows, "raw"),
            jnp.linalg.qr(no_items),
            linalg.householder_product(square, jnp.zeros(0)),
        )

    arguments = noise(0, 3), noise(0, 3, 2), noise(3, 3)
    raw, (q, r), identity = tencast.jit(f)(*arguments)
    assert [x.shape for x in (*raw, q, r)] == [(3, 0), (0,), (0, 3, 2), (0, 2, 2)]
    np.testing.assert_array_equal(identity, np.eye(3))


def test_the_gradient_of_a_batch():
    def loss(a):
        q, r = jnp.linalg.qr(a)
        return jnp.sin(q).sum() + jnp.cos(r).sum()

    check_against_xla(jax.vmap(jax.grad(loss)), noise(37, 5, 3), tolerance=1e-4)


def test_free_sizes(tmp_path):
    def f(a):
        return jax.scipy.linalg.qr(a, mode="economic", pivoting=True)

    example = jax.ShapeDtypeStruct(jax.export.symbolic_shape("items, n + 3, n"), "f")
    dims = {"items": (1, 3), "n": (1, 70)}
    tencast.export(f, example, output_dir=tmp_path, dims=dims)
    session = tencast.InferenceSession(tmp_path)
    for items, n in [(3, 1), (2, 16), (1, 70)]:
        a = noise(items, n + 3, n)
        assert_close(tuple(session.run(None, {"a": a})), run_xla(f, a), tolerance=1e-4)


def test_a_bundle_factors_the_largest_numbers_and_denormals(tmp_path):
    def f(a):
        return tuple(jnp.linalg.qr(a))

    column = np.float32([[3], [-4]])
    scales = np.float32([2.0**125, 2.0**-140])[:, None, None]
    tencast.export(f, column * scales, output_dir=tmp_path)
    q, r = tencast.InferenceSession(tmp_path).run(None, {"a": column * scales})
    np.testing.assert_array_equal(r, -5 * scales)
    np.testing.assert_allclose(q, [column / -5] * 2, 1e-6)


def test_qr_and_poles_on_cuda():
    def f(a):
        return *jnp.linalg.qr(a), jnp.linalg.eigvals(a[:3, :3])

    a = noise(21, 18)
    for ours, theirs in zip(tencast.jit(f, device="cuda")(a), run_xla(f, a), strict=True):
        assert_small(np.asarray(ours) - np.asarray(theirs), np.asarray(theirs), 1e-5, "cuda")
