"""The functions of complex numbers, over their whole range, against C's in a wider type."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

import tencast
from helpers.against_xla import assert_close, noise, run_xla

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def join(real, imag):
    z = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    z.real, z.imag = real, imag
    return z


def operation(name):
    """One of StableHLO's that JAX itself does not use on complex numbers."""
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda first, *_: first)
    mlir.register_lowering(primitive, lambda _, *operands: [getattr(stablehlo, name)(*operands)])
    return primitive.bind


def above_cut(function):
    """As in XLA, an imaginary part of -0 counts as +0."""
    return lambda z: function(join(z.real, z.imag + 0))


def expm1(z):
    near = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return join(np.where(abs(z) < 1, near, np.exp(z).real - 1), np.exp(z).imag)


def log1p(z):
    near, far = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2, np.log(join(1 + z.real, z.imag))
    return join(np.where(abs(z) < 0.5, near, far.real), far.imag)


# Ours, and the reference. These have C's special values too.
STANDARD = {
    "abs": (jnp.abs, np.abs),
    "exp": (jnp.exp, np.exp),
    "expm1": (jnp.expm1, expm1),
    "log": (jnp.log, np.log),
    "log1p": (jnp.log1p, log1p),
    "sqrt": (jnp.sqrt, above_cut(np.sqrt)),
    "sin": (operation("sine"), np.sin),
    "cos": (operation("cosine"), np.cos),
    "tan": (jnp.tan, np.tan),
    "sinh": (jnp.sinh, np.sinh),
    "cosh": (jnp.cosh, np.cosh),
    "tanh": (jnp.tanh, np.tanh),
    "asin": (jnp.arcsin, above_cut(np.arcsin)),
    "acos": (lax.acos, above_cut(np.arccos)),
    "atan": (jnp.arctan, np.arctan),
    "asinh": (jnp.arcsinh, lambda z: np.arcsinh(join(z.real + 0, z.imag))),
    "acosh": (lax.acosh, above_cut(np.arccosh)),
    "atanh": (jnp.arctanh, np.arctanh),
}
OTHERS = {
    "rsqrt": (lax.rsqrt, lambda z: 1 / np.sqrt(z)),
    "sign": (jnp.sign, lambda z: z / abs(z)),
    "square": (jnp.square, np.square),
    "inverse": (lambda z: 1 / z, lambda z: 1 / z),
    "quotient": (lambda z: z / jnp.roll(z, 7), lambda z: z / np.roll(z, 7)),
    "phase twice": (lambda z: z / z.conj(), lambda z: z / z.conj()),
}
FUNCTIONS = STANDARD | OTHERS


@functools.cache
def sweep(part):
    """The operands, and each function's results."""
    info = np.finfo(part)
    ends = np.log(info.max) + np.array([-1, 0.2, 20])
    sizes = [0, info.tiny * 1.5, info.tiny**0.6, info.tiny**0.4, info.eps / 8, 1e-3, 0.3, 0.7]
    sizes += [1 - info.eps, 1, 1 + info.eps, np.pi / 2, 2, np.pi, 19, 30, *ends, 1e5, 1e10]
    sizes += [info.max**0.45, info.max**0.6, info.max * 0.6, info.max, np.inf]
    line = np.array([*sizes, *np.negative(sizes), np.nan], part)
    line[len(sizes)] = -0.0
    grid = join(line[:, None], line).ravel()
    z = np.concatenate([grid, noise(999, dtype=grid.dtype) * 2, np.exp(1j * noise(99))])
    with jax.enable_x64(part is np.float64):
        results = tencast.jit(lambda z: {name: f(z) for name, (f, _) in FUNCTIONS.items()})(z)
    return z, jax.tree.map(np.asarray, results)


@pytest.mark.parametrize("part", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_right_everywhere(name, part):
    z, results = sweep(part)
    ours, info = results[name], np.finfo(part)
    exact = FUNCTIONS[name][1](z.astype(np.clongdouble))
    rounded = exact.astype(ours.dtype)

    def assert_none(is_wrong):
        assert not is_wrong.any(), np.stack([z, ours, rounded], 1)[is_wrong][:4]

    is_finite = np.isfinite(rounded) & (abs(exact) < info.max * 0.999)
    is_finite &= np.isfinite(z) & np.isfinite(np.roll(z, 7)) | (name in STANDARD)
    assert_none(is_finite & ~(abs(ours - exact) <= 8 * info.eps * abs(exact) + 2 * info.tiny))
    if name not in STANDARD:
        assert_none(np.isfinite(z) & (abs(exact) > 2.0 * np.longdouble(info.max)) & ~np.isinf(ours))
        return
    assert_none(np.isnan(ours) != np.isnan(rounded))
    for take in np.real, np.imag:
        is_plain = ~np.isnan(rounded)
        assert_none(is_plain & np.isinf(take(rounded)) & (take(ours) != take(rounded)))
        assert_none(
            is_plain
            & (np.signbit(take(ours)) != np.signbit(take(rounded)))
            & is_sure(z, exact, take)
        )


def is_sure(z, exact, take):
    """Whether a part's sign does not hang on rounding, or on what C leaves open."""
    on_axis = (z.real == 0) | (z.imag == 0)
    return np.isfinite(z) & (on_axis & (take(exact) == 0) | (abs(take(exact)) > 1e-5 * abs(exact)))


def test_branch_cuts_and_special_quotients_are_as_in_xla():
    line = np.array([0, -0.0, 0.5, -0.5, 4, -4], np.float32)
    z = join(line[:, None], line).ravel()
    huge = np.array([np.inf, complex(np.inf, -np.inf), complex(1, np.inf), 0, 1 + 2j], np.complex64)

    def f(z, top, bottom):
        names = "sqrt log log1p arcsin arccos arctan arcsinh arccosh arctanh sign angle"
        return [getattr(jnp, name)(z) for name in names.split()], z[4:] ** 0.5, top / bottom

    arguments = z, np.repeat(huge, 5), np.tile(huge, 5)
    assert_close(tencast.jit(f)(*arguments), run_xla(f, *arguments))


def test_operations_that_jax_spells_out():
    def f(z, w):
        low, high = operation("minimum")(z, w), operation("maximum")(z, w)
        return (
            low,
            high,
            operation("clamp")(low, z * w, high),
            operation("cbrt")(z),
            operation("logistic")(z),
        )

    z, w = (np.round(noise(50, dtype=np.complex64, seed=seed) * 2) + 0.5 for seed in (0, 1))
    low, high = np.minimum(z, w), np.maximum(z, w)
    expected = (
        low,
        high,
        np.minimum(np.maximum(z * w, low), high),
        z ** (1 / 3),
        1 / (1 + np.exp(-z)),
    )
    assert_close(tencast.jit(f)(z, w), expected)


def test_powers():
    z, w = noise(200, dtype=np.complex64) * 3, noise(200, dtype=np.complex64, seed=1)
    pairs = [
        (0, 0),
        (0, 2),
        (0, 2 + 1j),
        (np.inf, 0),
        (np.inf, -1),
        (np.inf, 2),
        (1, np.inf),
        (2, 10),
    ]
    exact = [1, 0, 0, 1, 0, np.inf, 1, 1024]
    # In the last, the size of the base alone would overflow, and its angle alone underflow.
    bases, exponents = np.array([*pairs, (-1e20, 3 + 30j)], np.complex64).T
    z, w = np.concatenate([bases, z]), np.concatenate([exponents, w])
    ours = np.asarray(tencast.jit(jnp.power)(z, w))
    np.testing.assert_array_equal(ours[: len(exact)], exact)
    expected = np.power(z.astype(complex), w)[len(exact) :]
    np.testing.assert_allclose(ours[len(exact)], expected[0], 1e-3)
    np.testing.assert_allclose(ours[len(exact) + 1 :], expected[1:], 3e-6)
