"""`eigh` and `svd` are right on hard matrices, and so is what JAX builds on them.

tests/models/test_eigh_and_svd_sweep.py tries many more sizes.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise
from helpers.eigenproblems import check_eigh, check_svd, make_hard_matrices, open_exported


@pytest.fixture(autouse=True)
def with_float64():
    with jax.enable_x64(True):
        yield


def run(function, *arguments, **options):
    return jax.tree.map(np.asarray, tencast.jit(function, **options)(*arguments))


def eigh_of(lower):
    return lambda a: lax.linalg.eigh(a, lower=lower, symmetrize_input=False)[::-1]


def thin_svd(a):
    return jnp.linalg.svd(a, full_matrices=False)


# At 17, the last block has no second half until the last level.
@pytest.mark.parametrize(
    ("n", "dtype", "lower"),
    [
        (5, "float32", False),
        (4, "complex128", True),
        (17, "complex64", False),
        (45, "float64", True),
    ],
)
def test_eigh_reads_one_triangle_of_hard_matrices(n, dtype, lower):
    names, a = make_hard_matrices(n, n, dtype, is_hermitian=True)
    given = np.where(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, a, np.nan)
    if np.iscomplexobj(a):
        given += 1j * np.eye(n, dtype=dtype)
    values, vectors = run(eigh_of(lower), given)
    check_eigh(a, values, vectors, names)
    assert not vectors[:, 0].imag.any()
    for name in ("zero", "identity", "diagonal"):
        diagonal = a[names.index(name)].diagonal().real
        order = np.argsort(diagonal, kind="stable")
        np.testing.assert_array_equal(values[names.index(name)], diagonal[order])
        np.testing.assert_array_equal(vectors[names.index(name)], np.eye(n)[:, order])


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "is_full"),
    [(6, 6, "float64", True), (3, 7, "complex64", True), (20, 17, "float32", False)],
)
def test_svd_of_hard_matrices(rows, columns, dtype, is_full):
    names, a = make_hard_matrices(rows, columns, dtype)
    u, values, vt = run(lambda a: jnp.linalg.svd(a, full_matrices=is_full), a)
    check_svd(a, u, values, vt, names)
    assert not values[names.index("zero")].any()


def test_every_matrix_of_signs_converges():
    """Their ties and right angles are where rotations could go round in a cycle."""
    a = np.float32(list(itertools.product([-1, 0, 1], repeat=9))).reshape(-1, 3, 3)
    check_svd(a, *run(jnp.linalg.svd, a))


@pytest.mark.parametrize("n", [4, 14])
def test_a_matrix_that_is_not_finite_gives_nan_and_harms_no_other(n):
    a = noise(4, n, n)
    spoilt = a.copy()
    spoilt[1, 2, 1], spoilt[2, 0, 0] = np.nan, -np.inf
    function = tencast.jit(lambda a: (*jnp.linalg.eigh(a), jnp.linalg.svd(a, compute_uv=False)))
    for before, after in zip(function(a), function(spoilt), strict=True):
        assert np.isnan(after[1:3]).all()
        np.testing.assert_array_equal(after[::3], before[::3])


def test_empty_and_single_elements():
    def decompose(*arrays):
        return [(jnp.linalg.eigh(a @ a.mT), jnp.linalg.svd(a)) for a in arrays]

    check_against_xla(decompose, noise(0, 3, 3), noise(2, 0, 3), noise(2, 3, 1, 1))


def test_what_is_built_on_them():
    def use(a, b):
        singular = a[:, :2] @ a[:2]
        by_qr = lax.linalg.svd(a, compute_uv=False, algorithm=lax.linalg.SvdAlgorithm.QR)
        return (
            jnp.linalg.lstsq(a, b),
            jnp.linalg.pinv(singular),
            jnp.linalg.matrix_rank(singular),
            jnp.linalg.cond(a),
            jnp.linalg.norm(a, 2),
            jax.scipy.linalg.polar(a, method="svd"),
            by_qr,
        )

    check_against_xla(
        use, noise(9, 4, dtype=np.float64), noise(9, dtype=np.float64), tolerance=1e-12
    )


def test_gradients_under_vmap():
    def loss(a):
        values, vectors = jnp.linalg.eigh(a @ a.T)
        u, s, vt = thin_svd(a)
        return jnp.sin(vectors * jnp.log(values) @ vectors.T).sum() + jnp.cos(u * s**2 @ vt).sum()

    check_against_xla(jax.vmap(jax.grad(loss)), noise(3, 4, 5, dtype=np.float64), tolerance=1e-10)


def test_small_values_of_a_graded_matrix_are_accurate():
    factor = noise(4, 9, dtype=np.float64) * [[1e-3], [1e2], [1], [1e-5]]
    values = run(jnp.linalg.eigvalsh, np.float32(factor @ factor.T))
    expected = np.linalg.svd(factor[[1, 2, 0, 3]].T, compute_uv=False)[::-1] ** 2
    assert_close(values, np.float32(expected), floor=0)


def test_free_sizes_with_denormals(tmp_path):
    """Unlike `jit`, a bundle flushes none. This one serves tall and wide matrices with one code."""
    decompose = open_exported(thin_svd, ["batch", "rows", "columns"], 12, np.float32, tmp_path)
    for rows, columns in [(1, 1), (9, 5), (4, 11)]:
        names, a = make_hard_matrices(rows, columns, np.float32)
        check_svd(a, *decompose(a), names)


def test_on_a_gpu():
    a = noise(2, 18, 18)
    (values, vectors), small = run(
        lambda a: (jnp.linalg.eigh(a), jnp.linalg.svd(a[:, :3, :3])), a + a.mT, device="cuda"
    )
    check_eigh(a + a.mT, values, vectors)
    check_svd((a + a.mT)[:, :3, :3], *small)
