"""Sums of millions of equal terms, which drift by percents if they are added one after another."""

import jax
import numpy as np
import pytest
from onnx import helper

import tencast
from helpers.onnx_models import make_model, run_interpreted

LONG = 3_000_001
TERM = np.float32(0.7)
fixed_and_free = pytest.mark.parametrize("free", [False, True])


def fill(*shape):
    return np.full(shape, TERM)


def check_sums(compiled_backend, model, feeds, expected):
    (y,) = compiled_backend.run(model, feeds)
    assert y.size
    np.testing.assert_allclose(y, np.broadcast_to(expected, y.shape), rtol=3e-5)


@fixed_and_free
def test_ones_count_past_2_to_the_24(compiled_backend, free):
    feeds = {"x": np.ones(20_000_000, np.float32)}
    assert compiled_backend.run(make_model("y = MatMul(x, x)", feeds, free=free), feeds) == [2e7]


@fixed_and_free
@pytest.mark.parametrize("ending", ["Identity(p)", "Cast<to=11>(p)"])
@pytest.mark.parametrize("constant", [False, True])
def test_products(compiled_backend, constant, ending, free):
    feeds, weights = {"x": fill(5, LONG)}, {"w": np.ones((LONG, 3), np.float32)}
    feeds, weights = (feeds, weights) if constant else (feeds | weights, {})
    model = make_model(f"p = MatMul(x, w) y = {ending}", feeds, weights, free=free)
    check_sums(compiled_backend, model, feeds, float(TERM) * LONG)


@pytest.mark.parametrize("rows", [1, 12])
def test_products_with_codes(compiled_backend, rows):
    blocks = 2**16
    feeds = {"x": fill(rows, blocks * 16)}
    constants = {"b": np.full((4, blocks, 8), 0x99, np.uint8), "s": np.ones((4, blocks), "f")}
    nodes = f"y = com.microsoft.MatMulNBits<K={blocks * 16}, N=4, bits=4, block_size=16>(x, b, s)"
    model = make_model(nodes, feeds, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    check_sums(compiled_backend, model, feeds, float(TERM) * blocks * 16)


@pytest.mark.parametrize(
    ("groups", "window"),
    [(1, (1, 1, LONG)), (1, (1001, 31, 33)), (2, (1, 1, LONG)), (2, (1, 999, 999))],
)
def test_convolutions(compiled_backend, groups, window):
    feeds = {"x": fill(1, groups * window[0], window[1], window[2] + 2)}
    constants = {"w": np.ones((2, *window), np.float32)}
    model = make_model(f"y = Conv<group={groups}>(x, w)", feeds, constants)
    check_sums(compiled_backend, model, feeds, float(TERM) * np.prod(window))


@fixed_and_free
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((LONG, 3), [0]),
        ((3, LONG), [1]),
        ((LONG, 2, 3), [0, 2]),
        ((3, 2, LONG), [0, 2]),
        ((150, 2, 151, 3, 152), [0, 2, 4]),
        ((1500, 2, 1501, 3), [0, 2]),
    ],
)
def test_reductions(compiled_backend, shape, axes, free):
    feeds = {"x": fill(*shape)}
    check_sums(
        compiled_backend,
        make_model("y = ReduceMean(x, axes)", feeds, {"axes": axes}, free=free),
        feeds,
        TERM,
    )


@fixed_and_free
@pytest.mark.parametrize("shape", [(LONG,), (LONG, 3)])
def test_running_sums(compiled_backend, shape, free):
    feeds = {"x": fill(*shape)}
    model = make_model("y = CumSum(x, axis)", feeds, {"axis": 0}, free=free)
    expected = np.cumsum(feeds["x"], 0, np.float64)
    check_sums(compiled_backend, model, feeds, expected)
    if len(shape) == 1 and not free:
        np.testing.assert_allclose(run_interpreted(model, feeds)[0], expected, rtol=1e-7)


def test_running_sums_of_exponentials(compiled_backend):
    feeds = {"x": fill(LONG)}
    expected = TERM + np.log(np.arange(1, LONG + 1))
    check_sums(
        compiled_backend, make_model("y = LogCumSumExp(x)", feeds, opset=29), feeds, expected
    )
    np.testing.assert_allclose(tencast.jit(jax.lax.cumlogsumexp)(feeds["x"]), expected, rtol=1e-6)


def test_several_sums_in_one_reduction():
    def add_up(counts, x):
        def combine(a, b):
            return a[0] + b[0], a[1] + b[1]

        return jax.lax.reduce((counts, x), (np.int32(0), np.float32(0)), combine, (0,))

    count, total = tencast.jit(add_up)(np.ones(LONG, np.int32), fill(LONG))
    assert (count, total.dtype) == (LONG, np.float32)
    np.testing.assert_allclose(total, float(TERM) * LONG, rtol=1e-6)


def test_a_running_sum_keeps_its_infinity_and_its_negative_zero(compiled_backend):
    x = np.full((2, 5000), -0.0, np.float32)
    x[1, 1500] = np.inf
    (y,) = compiled_backend.run(make_model("y = CumSum(x, axis)", {"x": x}, {"axis": 1}), {"x": x})
    assert y.tobytes() == np.cumsum(x, 1).tobytes()


@fixed_and_free
@pytest.mark.parametrize("queries", [1, 33])
def test_attention(compiled_backend, queries, free):
    """Later keys score higher, so every block and every span rescales the earlier ones."""
    keys = 1_000_003
    rising = np.linspace(0, 2, keys, dtype=np.float32)
    feeds = {"q": np.ones((queries, 1), "f"), "k": rising[None], "v": (TERM + rising)[:, None]}
    model = make_model("s = MatMul(q, k) w = Softmax(s) y = MatMul(w, v)", feeds, free=free)
    weights = np.exp(rising.astype(np.float64))
    check_sums(compiled_backend, model, feeds, weights @ feeds["v"] / weights.sum())
