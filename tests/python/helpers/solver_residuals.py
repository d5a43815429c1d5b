"""Hard matrices, and checks of LU, Cholesky and triangular and tridiagonal solves on them.

Each check bounds the backward error of every element, by the bounds in chapters 8 to 10 of Higham's
"Accuracy and Stability of Numerical Algorithms". Those hold whatever the scale and the condition.
"""

import jax
import numpy as np
from jax import lax

import tencast

# The bounds are about `size * eps / 2` for real numbers, and a few times that for complex ones.
SLACK = 4


def draw(*shape, dtype, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def run(function, *arguments, compile=tencast.jit):
    with jax.enable_x64(np.finfo(arguments[0].dtype).bits == 64):
        return jax.tree.map(np.asarray, compile(function)(*arguments))


def widen(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def assert_product(left, right, expected, terms=None):
    """`left @ right` is `expected`, up to the rounding errors of a sum of so many terms."""
    eps, terms = np.finfo(expected.dtype).eps, terms or left.shape[-1]
    left, right = widen(left), widen(right)
    bound = SLACK * (terms + 1) * eps * (abs(left) @ abs(right))
    assert np.isfinite(bound).all()
    np.testing.assert_array_less(abs(left @ right - expected), bound + np.finfo(bound.dtype).tiny)


def get_extreme(dtype):
    return 1e30 if np.finfo(dtype).bits == 32 else 1e280


def make_general(rows, columns, dtype):
    """Plain, singular, huge, tiny, with graded columns, and ill-conditioned."""
    a, extreme = draw(6, rows, columns, dtype=dtype), get_extreme(dtype)
    a[1, :, columns // 2] = a[1, rows // 3] = 0
    a[2] *= extreme
    a[3] /= extreme
    a[4] *= np.geomspace(1 / extreme, extreme, columns)
    u, s, vt = np.linalg.svd(widen(a[5]), full_matrices=False)
    a[5] = u * np.geomspace(1, np.finfo(dtype).eps, len(s)) @ vt
    return a


def make_definite(size, dtype):
    """Plain, huge, tiny, graded, and ill-conditioned."""
    q = np.linalg.qr(widen(draw(5, size, size, dtype=dtype)))[0]
    least = [0.1] * 4 + [4 * size * np.finfo(dtype).eps]
    a = q * np.geomspace(1, least, size).T[:, None] @ q.conj().mT
    root = get_extreme(dtype) ** 0.5
    for index, scales in enumerate([root, 1 / root, np.geomspace(1 / root, root, size)], 1):
        a[index] *= np.outer(scales, scales)
    return ((a + a.conj().mT) / 2).astype(dtype)


def repeat(matrices, batch):
    return matrices[np.arange(batch) % len(matrices)]


def run_in_batches(function, batch, *arguments):
    """With no `batch`, each matrix has a call of its own."""
    if batch:
        arguments = [repeat(argument, batch) for argument in arguments]
        return arguments, run(function, *arguments)
    compiled = tencast.jit(function)
    calls = [
        run(function, *each, compile=lambda _: compiled) for each in zip(*arguments, strict=True)
    ]
    return arguments, jax.tree.map(lambda *parts: np.stack(parts), *calls)


def assert_lu(a, factors, permutation):
    steps = min(a.shape[-2:])
    lower = np.tril(factors, -1)[..., :steps] + np.eye(a.shape[-2], steps, dtype=a.dtype)
    np.testing.assert_array_equal(np.sort(permutation), np.indices(permutation.shape)[-1])
    # A complex pivot is chosen by the sum of its parts' sizes.
    assert abs(lower).max() <= (1.42 if a.dtype.kind == "c" else 1)
    swapped = np.take_along_axis(a, permutation[..., None], -2)
    assert_product(lower, np.triu(factors)[..., :steps, :], swapped)


def check_lu(rows, columns, dtype, batch=None):
    (a,), results = run_in_batches(lax.linalg.lu, batch, make_general(rows, columns, dtype))
    assert_lu(a, results[0], results[2])


def spoil(a, is_kept):
    return np.where(is_kept, a, np.nan).astype(a.dtype)


def check_cholesky(size, dtype, batch=None):
    a = make_definite(size, dtype)
    _, lower = run_in_batches(
        lambda a: lax.linalg.cholesky(a, symmetrize_input=False), batch, spoil(a, np.tri(size))
    )
    assert not np.triu(lower, 1).any() and not np.diagonal(lower, 0, -1, -2).imag.any()
    assert_product(lower, lower.conj().mT, repeat(a, len(lower)))


def check_triangular(size, sides, dtype, batch=None, flags=""):
    """`flags` has letters for Right side, Upper, Transposed, Conjugated and a diagonal of Ones."""
    a = make_definite(size, dtype)[[0, 1, 2, 4]]
    a = np.linalg.cholesky(widen(a))
    if "O" in flags:
        a /= np.diagonal(a, 0, -1, -2)[:, None]
    else:
        a *= draw(size, dtype=dtype)
    is_read = np.tri(size, k=-("O" in flags), dtype=bool)
    a, is_read = (a.mT.astype(dtype), is_read.T) if "U" in flags else (a.astype(dtype), is_read)
    b = draw(4, *((sides, size) if "R" in flags else (size, sides)), dtype=dtype)
    settings = {
        "left_side": "R" not in flags,
        "lower": "U" not in flags,
        "transpose_a": "T" in flags,
        "conjugate_a": "C" in flags,
        "unit_diagonal": "O" in flags,
    }
    (_, b), x = run_in_batches(
        lambda a, b: lax.linalg.triangular_solve(a, b, **settings), batch, spoil(a, is_read), b
    )
    a = repeat(a.mT if "T" in flags else a, len(b))
    a = a.conj() if "C" in flags else a
    assert_product(*((x, a) if "R" in flags else (a, x)), b)


def check_tridiagonal(size, sides, dtype, batch=None):
    """Plain, with a zero diagonal so that every step swaps, huge, and tiny."""
    below, middle, above = draw(3, 4, size, dtype=dtype)
    middle[1, : size - 1] = 0
    for diagonal in (below, middle, above):
        diagonal[2] *= get_extreme(dtype) ** 0.5
        diagonal[3] /= get_extreme(dtype) ** 0.5
    below[:, 0] = above[:, -1] = np.nan
    b = draw(4, size, sides, dtype=dtype)
    given, x = run_in_batches(lax.linalg.tridiagonal_solve, batch, below, middle, above, b)
    below, middle, above = (np.nan_to_num(widen(diagonal))[..., None] for diagonal in given[:3])
    x = widen(x)
    residual = below * np.roll(x, 1, 1) + middle * x + above * np.roll(x, -1, 1) - given[3]
    # With pivoting the elements grow at most twofold, which bounds the error in norm.
    norm = (abs(below) + abs(middle) + abs(above)).max(1)
    assert np.isfinite(x).all()
    np.testing.assert_array_less(
        abs(residual).max(1), 2 * SLACK * np.finfo(dtype).eps * norm * abs(x).max(1)
    )
