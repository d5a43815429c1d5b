"""StableHLO's elementwise operations and random bits, against XLA's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from helpers.against_xla import check_against_xla, noise

INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = {np.float16: 2e-3, jnp.bfloat16: 2e-2, np.float32: 2e-5, np.float64: 1e-12}


@pytest.fixture(autouse=True)
def _wide_types():
    with jax.enable_x64(True):
        yield


def get_floats(dtype):
    ends = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3.5, 0.999, 30, np.inf, -np.inf, np.nan]
    return np.r_[ends, noise(20) * 2].astype(dtype)


def get_integers(dtype):
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, 3, -7, 8, 31, 32, 64, 100]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max, limits.max // 3], dtype)])


def apply_all(names, *arguments, **tolerances):
    check_against_xla(
        lambda *x: {n: getattr(lax, n)(*x) for n in names.split()}, *arguments, **tolerances
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_one_float(dtype):
    names = """abs acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp expm1 floor
               is_finite log log1p logistic neg round rsqrt sign sin sinh sqrt square tan tanh"""
    apply_all(names, get_floats(dtype), tolerance=FLOATS[dtype], floor=1e-37)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_floats(dtype):
    x, y = np.meshgrid(get_floats(dtype), get_floats(dtype))
    names = "add atan2 div eq ge gt le lt max min mul ne pow rem sub"
    apply_all(names, x, y, tolerance=FLOATS[dtype], floor=1e-7)
    apply_all("nextafter", x, y, tolerance=0, floor=1e-37)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions(dtype):
    x = np.r_[noise(40) * 4, 0, 1, 2, -3, 19.5, 21, 1e3, 1e-3].astype(dtype)
    tolerance = 3e-4 if dtype == np.float32 else 1e-10  # XLA's own errors
    apply_all("lgamma digamma bessel_i1e", x, tolerance=tolerance)
    near_one = 1 - np.geomspace(1e-5 if dtype == np.float32 else 1e-15, 0.5, 20)
    apply_all(
        "erf_inv", np.r_[np.linspace(-1, 1, 41), near_one, 2].astype(dtype), tolerance=tolerance
    )
    s, q = np.meshgrid(np.array([0, 1, 2, 3, 7], dtype), np.array([0.3, 1, 4.5, 90, -2.5], dtype))
    apply_all("zeta polygamma", s, q, tolerance=max(tolerance, 1e-9))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype):
    x, y = np.meshgrid(get_integers(dtype), get_integers(dtype))
    apply_all("bitwise_not clz neg population_count sign", x)
    names = """add bitwise_and bitwise_or bitwise_xor div ge lt max min mul mulhi rem shift_left
               shift_right_arithmetic shift_right_logical sub"""
    apply_all(names, x, y)


def test_booleans():
    x, y = np.meshgrid([False, True], [False, True])
    apply_all("bitwise_and bitwise_or bitwise_xor eq gt max min", x, y)
    check_against_xla(lambda x, y: (~x, x + y, x * y, x @ y, lax.select(x[1, 1], x, y)), x, y)


@pytest.mark.parametrize("source", [np.bool_, np.int8, np.uint32, np.int64, *FLOATS])
def test_conversions(source):
    targets = [np.bool_, *INTEGERS, *FLOATS]
    x = get_floats(source) if source in FLOATS else noise(30, dtype=source)
    check_against_xla(lambda x: [x.astype(target) for target in targets], x, tolerance=0)


@pytest.mark.parametrize("narrow", [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int4, jnp.uint4])
def test_narrow_types(narrow):
    check_against_xla(
        lambda x: (x.astype(narrow) + jnp.ones(9, narrow)).astype(x.dtype), abs(noise(9)) * 2
    )


def test_bitcasts():
    types = [np.uint8, np.int16, np.int32, np.uint64]
    x = noise(5, 2)
    check_against_xla(lambda x: [lax.bitcast_convert_type(x, other) for other in types], x)
    check_against_xla(
        lambda x: lax.bitcast_convert_type(x, np.float32), x.view(np.uint8).reshape(10, 4)
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_reduce_precision(dtype):
    x = np.r_[get_floats(dtype), np.geomspace(1e-4, 6e4, 50).astype(dtype)]
    formats = [(5, 10), (8, 7), (4, 3), (3, 0), (11, 52)]
    # XLA's older emitters turn NaN into infinity where no bit of the mantissa is left.
    check_against_xla(
        lambda x: [lax.reduce_precision(x, *bits) for bits in formats], x, tolerance=0, quick=False
    )


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_bit_generators(algorithm, dtype):
    key = np.array([0x1234_5678_9ABC_DEF0, 2**64 - 3], np.uint64)
    shapes = [(), (7,), (3, 4, 5), (3, 7, 5)]
    check_against_xla(
        lambda key: [lax.rng_bit_generator(key, s, dtype, algorithm) for s in shapes], key
    )


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_random_numbers(kind):
    def draw(key):
        first, second = jax.random.split(jax.random.fold_in(key, 5))
        exact = jax.random.bits(first, (5, 7)), jax.random.permutation(second, 20)
        return exact, jax.random.normal(first, (50,), np.float32), jax.random.gamma(second, 2.0)

    check_against_xla(draw, jax.random.key(42, impl=kind))
