"""Programs at the ends of their types' ranges, which are right under XLA."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise

CHAINS = [
    lambda x, y: jnp.log(jnp.exp(x)),
    lambda x, y: jnp.exp(x) / jnp.exp(y),
    lambda x, y: jnp.exp(x) * jnp.exp(-y),
    lambda x, y: jnp.exp(x) ** (1 / y),
    lambda x, y: jnp.log(x**y),
    lambda x, y: jnp.sqrt(jnp.square(x * 2.0 ** (jnp.finfo(x.dtype).maxexp // 2 - 4))),
    lambda x, y: (y < 0) * jnp.log(y - x),
    lambda x, y: jnp.exp(x) * (y < 0),
]
HALF_CHAINS = [
    lambda x, y: x / jnp.exp(y / 25),
    lambda x, y: x * 1000 / 1000,
    lambda x, y: x / 300 + 4096 - 4096,
    lambda x, y: x / (y * 1e-5) / (y - 100),
]


@pytest.mark.parametrize(
    ("dtype", "chains"), [(np.float32, CHAINS), (np.float16, CHAINS + HALF_CHAINS)]
)
def test_pairs_of_operations_that_xla_joins_stay_finite(dtype, chains):
    def f(x, y):
        return [chain(*lax.optimization_barrier((x, y))) for chain in chains]

    arguments = np.array([300, 301], dtype), np.array([300, 300], dtype)
    assert np.isfinite(jax.jit(f)(*arguments)).all()
    check_against_xla(
        f, *arguments, tolerance=1e-5 if dtype == np.float32 else 4e-3, floor=0, quick=False
    )


def test_joined_pairs_keep_their_special_values():
    def f(x, y):
        return jnp.log(x**y), jnp.exp(x) ** y, jnp.sqrt(x * x), jnp.exp(x) / jnp.exp(y)

    x, y = np.meshgrid(*[np.array([-np.inf, -2, 0, 1, 3, np.inf, np.nan], "f")] * 2)
    assert_close(tencast.jit(f)(x, y), f(jnp.asarray(x), jnp.asarray(y)))


def test_bfloat16_is_rounded_where_xla_rounds_it():
    def f(x, y):
        rounded = (x.astype("f") + 1).astype(x.dtype), lax.optimization_barrier(x + y), x + y - x
        return [z.astype("f") for z in (x + y, x @ (y + 0.01), *rounded)]

    x, y = np.full(3, 4096, jnp.bfloat16), np.ones(3, jnp.bfloat16)
    assert tencast.jit(f)(x, y)[0][0] == 4097
    check_against_xla(f, x, y, tolerance=0, quick=False)


def count(length):
    return lax.iota(np.int64, length)


def pool(x, size, stride, padding=(0, 0), spread=1, dilation=1):
    return lax.reduce_window(x, 0, lax.add, (size,), (stride,), [padding], (spread,), (dilation,))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: lax.slice(x, (1,), (4,), (2**63 - 1,)), [2]),
        (lambda x: lax.slice(count(2**34), (2**33,), (2**34,), (2**32,)), [2**33, 3 * 2**32]),
        (lambda x: lax.dynamic_slice(x, (np.int64(2**63 - 1),), (2,)), [3, 4]),
        (lambda x: lax.pad(x, 9, [(2**32, -(2**32) - 1, 0)]), [9, 9, 9]),
        (lambda x: lax.pad(x, 9, [(-(2**33), -(2**32), 2**32 - 1)]), [3]),
        (lambda x: pool(x, 2, 2**63 - 1), [3]),
        (lambda x: pool(x, 2, 2**32, (2**32 - 1, 0)), [0, 5]),
        (lambda x: pool(x, 2, 2**33, spread=2**33, dilation=2**34), [4, 6]),
        (lambda x: lax.conv(x[None, None] * 1.0, np.ones((1, 1, 2)), (2**62,), "VALID"), [[[3]]]),
        (lambda x: lax.fori_loop(-(2**63), 3 - 2**63, lambda _, x: x + 1, x), [4, 5, 6, 7]),
    ],
)
def test_huge_strides_and_paddings(f, expected):
    with jax.enable_x64(True):
        assert tencast.jit(f)(np.arange(1, 5)).tolist() == expected


@pytest.mark.parametrize(
    "f",
    [
        lambda x: lax.pad(x, 0.0, [(2**60, -(2**60), 0)]),
        lambda x: lax.pad(x, 0.0, [(0, -3 * 2**60, 2**60)]),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (2,), (2**61,), [(0, 0)], (2**60,)),
    ],
)
def test_places_that_might_overflow_are_refused(f):
    with pytest.raises(tencast.Error, match="limit of 2\\^48"):
        tencast.jit(f)(noise(4))


def test_arithmetic_on_a_counter_wraps():
    def f(x):
        return lax.scan(lambda _, i: (_, i * 1103515245 // 7), 0, jnp.arange(9))[1], lax.fori_loop(
            0, 9, lambda i, total: total + x[i * 1103515245 // 7 % 4], 0.0
        )

    check_against_xla(f, noise(4), quick=False)


@pytest.mark.parametrize(("dtype", "allowed_ulp"), [(np.float32, 1), (np.float64, 10)])
def test_powers_with_small_constant_exponents(dtype, allowed_ulp):
    exponents = [half / 2 for half in range(-17, 18) if half not in (4, 6)]  # Those are products.
    limits = np.finfo(dtype)
    sizes = (
        np.geomspace(limits.tiny, limits.max / 2, 2000),
        np.linspace(0, 3, 500),
        [np.inf, np.nan],
    )
    x = np.concatenate([sign * np.array(part) for part in sizes for sign in (1, -1)]).astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        results = tencast.jit(lambda x: [x**y for y in exponents])(x)
    for y, result in zip(exponents, map(np.asarray, results), strict=True):
        with np.errstate(all="ignore"):
            exact = np.power(x.astype(np.longdouble), np.full(len(x), y))
            expected = exact.astype(dtype)
        is_plain = np.isfinite(expected) & (abs(expected) >= limits.tiny)
        flushed = np.where(abs(expected) < limits.tiny, 0, expected)
        np.testing.assert_array_equal(result[~is_plain], flushed[~is_plain], err_msg=f"x ** {y}")
        errors = abs(result[is_plain] - exact[is_plain]) / np.spacing(abs(expected[is_plain]))
        assert errors.max() <= (allowed_ulp if abs(y) <= 8 else 50), f"x ** {y}"


def test_inverse_erf_in_float64_up_to_its_last_argument():
    x = np.r_[np.geomspace(1e-300, 0.5, 500), 1 - np.geomspace(2.0**-53, 0.5, 2000)]
    with jax.enable_x64():
        np.testing.assert_allclose(tencast.jit(lax.erf_inv)(-x), -special.erfinv(x), rtol=1e-15)


def test_random_numbers_of_a_free_count_store_no_rounds(tmp_path):
    def draw(keys):
        return jax.vmap(lambda key: jax.random.uniform(key, (1000,)))(keys)

    (count,) = jax.export.symbolic_shape("count")
    keys = jax.ShapeDtypeStruct((count, 2), np.uint32)
    tencast.export(draw, keys, output_dir=tmp_path, dims={"count": (1, 50)})
    assert json.loads((tmp_path / "draw.json").read_text())["memory"]["activations"] < 4000
    given = np.asarray(jax.random.split(jax.random.PRNGKey(0), 3))
    (ours,) = tencast.InferenceSession(tmp_path).run(None, {"keys": given})
    np.testing.assert_array_equal(ours, draw(given))
