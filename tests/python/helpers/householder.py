"""Checks QR, the reductions and the general eigenvalue problem on matrices that are hard for them.

Each check compiles once, for a batch of all its matrices. A residual is measured against each
matrix's own size, in units of the type's precision.
"""

import jax
import jax.scipy.linalg
import numpy as np
import scipy.linalg
import scipy.optimize
from jax.lax import linalg

import tencast
from helpers.against_xla import run_xla

ORDINARY = ["random", "huge", "tiny"]  # Their factors are well defined, element by element.


def draw(shape, dtype, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return real + 1j * imag if np.issubdtype(dtype, np.complexfloating) else real


def make_hard_matrices(rows, columns, dtype):
    a = draw((rows, columns), dtype)
    limits = np.finfo(dtype)
    far = float(limits.max) ** 0.7  # Its square overflows.
    rank = min(rows, columns) // 2
    matrices = {
        "random": a,
        "huge": a * far,
        "tiny": a / far,
        "zero": 0 * a,
        "identity": np.eye(rows, columns),
        "ones": np.ones((rows, columns)),
        "upper": np.triu(a),
        "lower": np.tril(a),
        "low rank": a[:, :rank] @ draw((rank, columns), dtype, seed=1),
        "zero columns": a * (np.arange(columns) % 3 != 0),
        "graded columns": a * np.geomspace(1 / far, far, columns),
        "graded rows": a * np.geomspace(far, 1 / far, rows)[:, None],
        "nearly cleared": np.eye(rows, columns) + a * limits.eps**2,
    }
    return {name: matrix.astype(dtype) for name, matrix in matrices.items()}


def run_each(function, matrices, jit=tencast.jit):
    """Gives each name with its matrix and its results, in the widest type."""
    batch = np.stack(list(matrices.values()))
    with jax.enable_x64(np.finfo(batch.dtype).bits == 64):
        results = [np.asarray(result) for result in jit(function)(batch)]
    wide = [x if x.dtype.kind == "i" else x.astype(complex) for x in (batch, *results)]
    return {name: [x[index] for x in wide] for index, name in enumerate(matrices)}


def run_each_by_xla(function, matrices):
    return run_each(function, matrices, jit=lambda f: lambda batch: run_xla(f, batch))


def get_tolerance(dtype, *sizes):
    return np.finfo(dtype).eps * (8 + 4 * np.sqrt(max(sizes)))


def assert_small(residual, a, tolerance, name, axis=None):
    """Both are scaled first, since NumPy's norm overflows."""
    scale = np.abs(a).max(axis, initial=0, keepdims=True)
    scale[scale == 0] = 1
    sizes = [np.linalg.norm(x / scale, axis=axis) for x in (residual, a)]
    assert np.all(sizes[0] <= tolerance * sizes[1]), (name, sizes, tolerance)


def assert_orthonormal(q, tolerance, name):
    identity = np.eye(q.shape[1])
    assert_small(q.conj().T @ q - identity, identity, tolerance, name)


def assert_same_as_xla(function, matrices, ours, tolerance, names=ORDINARY):
    chosen = {name: matrices[name] for name in names}
    for name, theirs in run_each_by_xla(function, chosen).items():
        for own, expected in zip(ours[name], theirs, strict=True):
            assert own.shape == expected.shape
            assert_small(own - expected, expected, tolerance, name)


def add_nan(matrices):
    spoilt = matrices["random"].copy()
    spoilt[-1, 0] = np.nan
    return matrices | {"nan": spoilt}


def check_qr(rows, columns, dtype, mode="economic", pivoting=False):
    def factor(a):
        return jax.scipy.linalg.qr(a, mode=mode, pivoting=pivoting)

    matrices = make_hard_matrices(rows, columns, dtype)
    tolerance = get_tolerance(dtype, rows, columns)
    ours = run_each(factor, add_nan(matrices))
    assert np.isnan(ours.pop("nan")[2]).any()
    for name, (a, q, r, *order) in ours.items():
        if pivoting:
            assert sorted(order[0]) == list(range(columns)), name
            a = a[:, order[0]]
            # Each pivot is the longest of what was left of the columns.
            left = np.hypot.accumulate(np.abs(r[::-1]))[::-1].max(axis=1)[: min(a.shape)]
            # As in LAPACK, the norms that choose it have at least half their digits.
            bound = np.abs(np.diag(r)) * (1 + np.sqrt(tolerance)) + np.finfo(dtype).tiny
            assert np.all(left <= bound), name
        assert_small(q @ r - a, a, tolerance, name, axis=0)
        assert_orthonormal(q, tolerance, name)
        assert not np.tril(r, -1).any()
        assert not np.diag(r).imag.any()
    names = [*ORDINARY, "zero", "identity"]
    assert_same_as_xla(factor, matrices, ours, 100 * tolerance, names)


def check_ormqr(order, count, others, dtype, left, transpose):
    packed, taus = scipy.linalg.qr(draw((order, count), dtype).astype(dtype), mode="raw")[0]
    c = draw((order, others) if left else (others, order), dtype).astype(dtype)

    def apply(packed, taus, c):
        return linalg.ormqr(packed, taus, c, left=left, transpose=transpose)

    with jax.enable_x64(np.finfo(dtype).bits == 64):
        ours, theirs = tencast.jit(apply)(packed, taus, c), run_xla(apply, packed, taus, c)
    assert_small(np.asarray(ours) - np.asarray(theirs), c, get_tolerance(dtype, order), "ormqr")


def multiply_packed(packed, taus):
    """The Q of a reduction, whose reflectors start below the diagonal."""
    q = np.eye(len(packed), dtype=complex)
    for index, tau in enumerate(taus):
        v = np.r_[np.zeros(index + 1), 1, packed[index + 2 :, index]]
        q -= tau * np.outer(q @ v, v.conj())
    return q


def check_tridiagonal(size, dtype, lower=True):
    def reduce(a):
        return linalg.tridiagonal(a, lower=lower)

    matrices = make_hard_matrices(size, size, dtype)  # The other triangle must not be read.
    for matrix in matrices.values():
        np.fill_diagonal(matrix, np.diag(matrix).real)
    tolerance = get_tolerance(dtype, size)
    ours = run_each(reduce, matrices)
    for name, results in ours.items():
        a, packed, diagonal, beside, taus = results if lower else map(np.flip, results)
        assert np.array_equal(np.triu(packed, 1), np.triu(a, 1)), name
        assert np.array_equal(np.r_[np.diag(packed), np.diag(packed, -1)], np.r_[diagonal, beside])
        a = np.tril(a) + np.tril(a, -1).conj().T
        q = multiply_packed(packed, taus)
        t = np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)
        assert_small(q @ t @ q.conj().T - a, a, tolerance, name)
        assert_orthonormal(q, tolerance, name)
    assert_same_as_xla(reduce, matrices, ours, 100 * size * tolerance, ["random", "identity"])


def check_hessenberg(size, dtype):
    matrices = make_hard_matrices(size, size, dtype)
    tolerance = get_tolerance(dtype, size)
    ours = run_each(linalg.hessenberg, matrices)
    for name, (a, packed, taus) in ours.items():
        q = multiply_packed(packed, taus)
        assert_small(q @ np.triu(packed, -1) @ q.conj().T - a, a, tolerance, name)
        assert_orthonormal(q, tolerance, name)
    names = ["random", "identity"]
    assert_same_as_xla(linalg.hessenberg, matrices, ours, 100 * size * tolerance, names)


def make_hard_eigenproblems(size, dtype):
    a = draw((size, size), dtype)
    turn = np.linalg.qr(a)[0]
    jordan = np.eye(size) + np.eye(size, k=1)
    units = 2.0 ** np.round(np.linspace(-20, 20, size))
    more = {
        "cycle": np.roll(np.eye(size), 1, axis=0),  # Only an exceptional shift moves it.
        "integrators": np.eye(size, k=-1),
        "jordan": turn @ jordan @ turn.conj().T,
        "unitary": turn,
        "skew": a - a.T,
        "symmetric": a + a.T,
        "oscillators": np.kron(np.eye(size), [[0, 1], [-4, 0]])[:size, :size],
        "companion": np.vstack([a[:1], np.eye(size - 1, size)]),
        "sparse": a * (np.abs(draw(a.shape, float, seed=2)) > 1.3),
        "unbalanced": a * units / units[:, None],
    }
    return make_hard_matrices(size, size, dtype) | {k: v.astype(dtype) for k, v in more.items()}


def assert_same_set(values, expected, tolerance, name):
    distances = np.abs(values[:, None] - expected)
    matched = distances[scipy.optimize.linear_sum_assignment(distances)]
    assert matched.max() <= tolerance * np.abs(expected).max(), name


def check_schur(size, dtype):
    def factor(a):
        return linalg.schur(a)

    is_real = np.issubdtype(dtype, np.floating)
    tolerance = 4 * get_tolerance(dtype, size)
    ours = run_each(factor, add_nan(make_hard_eigenproblems(size, dtype)))
    assert all(np.isnan(x).all() for x in ours.pop("nan")[1:])
    for name, (a, t, z) in ours.items():
        assert_small(z @ t @ z.conj().T - a, a, tolerance, name)
        assert_orthonormal(z, tolerance, name)
        assert not np.tril(t, -2 if is_real else -1).any(), name
        pairs = np.flatnonzero(np.diag(t, -1))
        assert np.all(np.diff(pairs) > 1), name
        assert np.array_equal(t[pairs, pairs], t[pairs + 1, pairs + 1]), name
        assert np.all(np.sign(t[pairs, pairs + 1]) == -np.sign(t[pairs + 1, pairs])), name


def check_eig(size, dtype, left=False):
    def decompose(a):
        return linalg.eig(a, compute_left_eigenvectors=left, compute_right_eigenvectors=not left)

    matrices = make_hard_eigenproblems(size, dtype)
    tolerance = 4 * get_tolerance(dtype, size)
    ours = run_each(decompose, add_nan(matrices))
    assert all(np.isnan(x).all() for x in ours.pop("nan")[1:])
    for name, (a, values, vectors) in ours.items():
        moved = a.conj().T @ vectors if left else a @ vectors
        residual = moved - vectors * (values.conj() if left else values)
        # Only the balanced matrix is sure of a small residual. On these, LAPACK's is near 1 too.
        if not name.startswith("graded"):
            assert_small(residual, a, np.sqrt(size) * tolerance, name)
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), 1, tolerance, err_msg=name)
        if np.issubdtype(dtype, np.floating):
            upper = np.flatnonzero(values.imag > 0)
            assert np.array_equal(values[upper + 1], values[upper].conj()), name
            assert np.array_equal(vectors[:, upper + 1], vectors[:, upper].conj()), name
            assert not vectors[:, values.imag == 0].imag.any(), name

    for name in ("cycle", "unitary", "skew", "symmetric", "upper", "lower", "integrators"):
        assert_same_set(ours[name][1], np.linalg.eigvals(ours[name][0]), tolerance, name)
    far = np.abs(ours["huge"][0]).max() / np.abs(ours["random"][0]).max()
    for name, factor in {"random": 1, "unbalanced": 1, "huge": 1 / far, "tiny": far}.items():
        expected = np.linalg.eigvals(ours["random"][0])
        assert_same_set(ours[name][1] * factor, expected, 10 * tolerance, name)
