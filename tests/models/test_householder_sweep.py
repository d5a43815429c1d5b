"""QR, the reductions and general eigenvalues, in every type and around their blocks' edges."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
import scipy.linalg

import tencast
from helpers import householder
from helpers.against_xla import run_xla
from helpers.householder import assert_same_set, assert_small, draw

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])

SHAPES = [(1, 4), (4, 1), (16, 16), (5, 30), (30, 5), (17, 17), (130, 64), (65, 150), (230, 201)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_qr(shape, dtype):
    householder.check_qr(*shape, dtype, "full" if shape[0] % 4 == 2 else "economic")


@pytest.mark.parametrize("shape", [(2, 5), (21, 4), (70, 21), (65, 81)], ids=str)
def test_pivoted_qr(shape, dtype):
    householder.check_qr(*shape, dtype, pivoting=True)


@pytest.mark.parametrize(("left", "transpose"), [(False, False), (True, False)])
def test_products_with_q(left, transpose, dtype):
    householder.check_ormqr(75, 50, 21, dtype, left, transpose)


@pytest.mark.parametrize("size", [1, 2, 16, 20, 65])
def test_reductions(size, dtype):
    householder.check_tridiagonal(size, dtype, lower=size % 2 == 0)
    householder.check_hessenberg(size, dtype)


@pytest.mark.parametrize("size", [1, 2, 3, 16, 41])
def test_general_eigenvalues(size, dtype):
    householder.check_schur(size, dtype)
    householder.check_eig(size, dtype, left=size == 16)


def test_roots_and_square_roots(dtype):
    def f(coefficients, a):
        return jnp.roots(coefficients, strip_zeros=False), jax.scipy.linalg.sqrtm(a)

    a = draw((6, 6), dtype).astype(dtype) + 6 * np.eye(6, dtype=dtype)
    with jax.enable_x64(np.finfo(dtype).bits == 64):
        roots, root = map(np.asarray, tencast.jit(f)(a[0], a))
        expected = np.asarray(run_xla(f, a[0], a)[0])
    tolerance = 100 * np.finfo(dtype).eps
    assert_same_set(roots, expected, tolerance, "roots")
    assert_small(root @ root - a, a, tolerance, "sqrtm")


def test_the_widest_blocks(dtype):
    def f(a):
        return *jnp.linalg.qr(a), *jax.lax.linalg.tridiagonal(a)[1:3]

    a = draw((641, 641), dtype)
    a = (a + a.conj().T).astype(dtype)
    _, q, r, diagonal, beside = householder.run_each(f, {"one": a})["one"]
    tolerance = householder.get_tolerance(dtype, len(a))
    assert_small(q @ r - a, a, tolerance, "qr")
    householder.assert_orthonormal(q, tolerance, "qr")
    values = scipy.linalg.eigvalsh_tridiagonal(diagonal.real, beside.real)
    assert_small(values - np.linalg.eigvalsh(a.astype(complex)), values, tolerance, "tridiagonal")
