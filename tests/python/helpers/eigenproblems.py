"""Matrices that are hard for `eigh` and `svd`, and checks of their results by residuals."""

import jax
import numpy as np

import tencast

# In units of `(n + SLACK) * eps`, and in the 2-norm. LAPACK's own tests allow 50 n.
MAX_RESIDUAL = 2
SLACK = 6


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def make_hard_matrices(rows, columns, dtype, is_hermitian=False):
    """Their names, and a batch of them."""
    random = np.random.default_rng([rows, columns])
    info, n = np.finfo(dtype), max(rows, columns)
    is_complex = np.issubdtype(dtype, np.complexfloating)
    i = np.arange(n)

    def noise(*shape):
        real, imag = random.standard_normal((2, *shape))
        return real + 1j * imag if is_complex else real

    def with_spectrum(values):
        count = min(rows, columns)
        left = np.linalg.qr(noise(rows, count))[0]
        right = left if is_hermitian else np.linalg.qr(noise(columns, count))[0]
        return left * values[:count] @ adjoint(right)

    def tridiagonal(diagonal, beside):
        beside = np.broadcast_to(beside, n)[1:]
        return np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)

    plain, grades = noise(n, n), np.logspace(0, np.log10(info.eps) * 1.5, n)
    half_zero = plain * (i % 2) * (i[:, None] % 3 > 0)
    matrices = {
        "random": plain,
        "zero": 0 * plain,
        "identity": np.eye(n),
        "diagonal": np.diag(noise(n)),
        "ones": np.ones((n, n)),
        "rank one": with_spectrum(1.0 * (i == 0)),
        "half the rank": with_spectrum(i % 2 * 1.0),
        "zero rows and columns": half_zero,
        "plus and minus one": with_spectrum(i % 2 * 2 - 1.0),
        "two values": with_spectrum(i % 2 + 1.0),
        "tight cluster": with_spectrum(1 + 4 * info.eps * i),
        "loose cluster": with_spectrum(1 + np.sqrt(info.eps) * random.random(n)),
        "geometric": with_spectrum(grades),
        "graded down": plain * grades * grades[:, None],
        "graded up": (plain * grades * grades[:, None])[::-1, ::-1],
        "graded columns": plain * random.permutation(grades),
        "Wilkinson": tridiagonal(abs(i - n // 2), 1.0),
        "glued Wilkinson": tridiagonal(abs(i % 11 - 5), np.where(i % 11, 1, np.sqrt(info.eps))),
        "barely coupled": tridiagonal(np.ones(n), 2.0 * info.eps),
        "Laplacian": tridiagonal(np.full(n, 2), -1.0),
        "Hilbert": 1 / (1 + i + i[:, None]),
        "shift": np.eye(n, k=1),
        "cycle": np.roll(np.eye(n), 1, 0),
        "huge": plain * (float(info.max) / 16 / n),
        "tiny": plain * (float(info.tiny) / float(info.eps)),
        "every scale": plain * 2.0 ** random.integers(info.minexp + 24, info.maxexp - 24, (n, n)),
    }
    batch = np.stack([a[:rows, :columns] for a in matrices.values()])
    if is_hermitian:
        batch = (batch + adjoint(batch)) / 2
    return list(matrices), batch.astype(dtype)


def _widen(*arrays):
    return [np.asarray(x).astype(np.result_type(x.dtype, np.float64)) for x in arrays]


def _get_norms(a):
    return np.linalg.norm(a, 2, axis=(-2, -1))


def measure_errors(a, left, values, right, expected):
    """For each matrix, the worst of its residual, its values' error and its vectors' skew.

    `expected` gives the values of a batch. Without `left`, only the values count.
    """
    unit = (max(a.shape[-2:]) + SLACK) * np.finfo(a.dtype).eps
    a, values = _widen(a, values)
    assert np.isfinite(values).all()
    scale = np.maximum(abs(a).max((-2, -1)), np.finfo(np.float64).tiny)
    a, values = a / scale[..., None, None], values / scale[..., None]
    size = np.maximum(_get_norms(a), np.finfo(np.float64).eps ** 2)
    errors = [abs(values - expected(a)).max(-1) / size]
    if left is not None:
        left, right = _widen(left, right)
        count = values.shape[-1]
        product = left[..., :count] * values[..., None, :] @ adjoint(right[..., :count])
        errors.append(_get_norms(product - a) / size)
        errors += [_get_norms(adjoint(q) @ q - np.eye(q.shape[-1])) for q in (left, right)]
    return np.max(errors, axis=0) / unit


def _expect_small(errors, names):
    bad = np.argwhere(~(errors <= MAX_RESIDUAL))
    assert not len(bad), {names[at[0]] if names else tuple(at): errors[tuple(at)] for at in bad[:9]}


def check_eigh(a, values, vectors=None, names=None):
    assert values.shape == a.shape[:-1] and values.dtype == np.finfo(a.dtype).dtype
    assert (np.diff(values) >= 0).all()
    _expect_small(measure_errors(a, vectors, values, vectors, np.linalg.eigvalsh), names)


def get_singular_values(a):
    return np.linalg.svd(a, compute_uv=False)


def check_svd(a, u, values, vt, names=None):
    assert values.shape == (*a.shape[:-2], min(a.shape[-2:]))
    assert (np.diff(values) <= 0).all() and not np.signbit(values).any()
    right = None if vt is None else adjoint(np.asarray(vt))
    _expect_small(measure_errors(a, u, values, right, get_singular_values), names)


def open_exported(function, sizes, most, dtype, folder):
    """Runs a bundle of `function`, whose one argument has symbolic `sizes` of up to `most`."""
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(", ".join(sizes)), dtype)
    dims = {size: (1, 32 if size == "batch" else most) for size in sizes}
    tencast.export(lambda a: tuple(function(a)), argument, name="f", output_dir=folder, dims=dims)
    session = tencast.InferenceSession(folder)
    return lambda a: session.run(None, {"a": a})
