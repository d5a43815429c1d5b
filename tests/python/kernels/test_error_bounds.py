"""Holds each output of a product, a convolution or an attention to the error that its own products
allow, whatever its neighbours hold. docs/numerics.md states the bounds."""

import itertools
import math

import jax
import numpy as np
import pytest
from onnx import helper

import tencast
from helpers.onnx_models import make_model

ROUNDING = 2.0**-24
# In roundings of the sum of the magnitudes of an output's products. The direct sums here are short.
DIRECT = 32
WINOGRAD = 1024
WINOGRAD_ALIGNED = 8192
DENORMAL = 1e-40
RANDOM_GRAPH_SEEDS = range(6)


def get_box(generator, shape):
    """About half of the axes are taken whole."""
    return tuple(
        slice(None)
        if generator.random() < 0.5
        else slice(start := generator.integers(extent), generator.integers(start, extent) + 1)
        for extent in shape
    )


def make_inputs(generator, shape, largest=3e38):
    """Plain and sparse numbers with holes, outliers of every size, and non-finite values."""

    def draw():
        x = generator.standard_normal(shape).astype(np.float32)
        return [x, np.abs(x), np.maximum(x, 0), np.maximum(x - 2, 0)][generator.integers(4)]

    def with_some(values):
        x = draw()
        x.flat[generator.integers(x.size, size=len(values))] = values
        return x

    yield draw()
    yield draw() * np.float32(1e-25)
    for factor in (0, 0, 3e-2, 1e-2, 1e-3, 1e-6, 1e5):
        x = draw()
        x[get_box(generator, shape)] *= np.float32(factor)
        yield x
    for size in (1e2, 1e3, 1e4, 1e5, 1e7, 1e12):
        yield with_some(generator.uniform(-size, size, 8))
    yield with_some([largest])
    yield with_some([np.nan, np.inf, -np.inf])
    yield draw() * np.exp(generator.uniform(-30, 30, shape)).astype(np.float32)


def assert_bounded(actual, exact, magnitude, roundings):
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~is_finite], exact[~is_finite])
    error = np.abs(actual[is_finite] - exact[is_finite])
    worst = np.max(error / (ROUNDING * magnitude[is_finite] + DENORMAL), initial=0)
    assert worst <= roundings
    assert not actual[magnitude == 0].any()


def check_linear(compiled_backend, model, multiply, weights, inputs, roundings):
    """`multiply(x, weights)` is the model in float64, with no product but the operator's own."""
    session = compiled_backend.open(model)
    weights = weights.astype(np.float64)
    for x in inputs:
        with np.errstate(invalid="ignore"):
            exact = multiply(x.astype(np.float64), weights)
            magnitude = multiply(np.abs(x).astype(np.float64), np.abs(weights))
        assert_bounded(session.run(None, {"x": x})[0], exact, magnitude, roundings)


def draw_weights(generator, *shape):
    """Below 1, so that no product with the largest input overflows."""
    return np.clip(generator.standard_normal(shape) / 8, -0.9, 0.9).astype(np.float32)


def multiply_matrices(x, w):
    return np.einsum("ik,kj->ij", x, w)


def convolve(x, w, pads, stride=1, groups=1, dilation=1):
    rank = w.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    reach = (np.array(w.shape[2:]) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, w.ndim)))
    windows = windows[(..., *[np.s_[::stride]] * rank, *[np.s_[::dilation]] * rank)]
    columns = np.moveaxis(windows, range(2, w.ndim), range(-rank, 0))
    products = w.reshape(groups, -1, w[0].size) @ columns.reshape(len(x), groups, w[0].size, -1)
    return products.reshape(len(x), -1, *windows.shape[2 : w.ndim])


def convolve_transposed(x, w, strides, dilations):
    reach = (np.array(x.shape[2:]) - 1) * strides + 1
    y = np.zeros((len(x), w.shape[1], *(reach + (np.array(w.shape[2:]) - 1) * dilations)))
    for tap in itertools.product(*map(range, w.shape[2:])):
        start = np.array(tap) * dilations
        places = map(slice, start, start + reach, strides)
        y[(..., *places)] += np.einsum("nchw,cm->nmhw", x, w[(..., *tap)])
    return y


def test_products(compiled_backend, graph_seed):
    generator = np.random.default_rng(graph_seed)
    shape = generator.choice([1, 3, 29]), generator.integers(2, 200)
    w = draw_weights(generator, shape[1], generator.integers(2, 70))
    w[get_box(generator, w.shape)] = 0
    model = make_model(
        "y = MatMul(x, w)", {"x": np.ones(shape, "f")}, {"w": w}, free=graph_seed % 2
    )
    check_linear(
        compiled_backend, model, multiply_matrices, w, make_inputs(generator, shape), DIRECT
    )


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "whole"), (4, "float"), (8, "whole")])
def test_products_with_codes(compiled_backend, bits, zeros, rows):
    """The zero point must not be taken out of the sum, nor the scale where that overflows."""
    generator = np.random.default_rng([bits, rows])
    columns, blocks, length = 40, 4, 32
    codes = generator.integers(2**bits, size=(columns, blocks, length), dtype=np.uint8)
    points = generator.integers(2**bits, size=(columns, blocks), dtype=np.uint8)
    if not zeros:
        points[:] = 8
    codes[::2, :, ::2] = points[::2, :, None]
    scales = generator.uniform(0.1, 0.9, (columns, blocks)).astype(np.float32) / 2**bits

    def pack(array):
        return array if bits == 8 else array[..., 0::2] | array[..., 1::2] << 4

    constants = {"b": pack(codes), "s": scales}
    if zeros == "float":
        constants["z"] = points = points + generator.choice([0, 0.3], points.shape).astype("f")
    elif zeros:
        constants["z"] = pack(points)
    shape = rows, blocks * length
    sizes = f"K={shape[1]}, N={columns}, bits={bits}, block_size={length}"
    nodes = f"y = com.microsoft.MatMulNBits<{sizes}>(x, {', '.join(constants)})"
    model = make_model(nodes, {"x": np.ones(shape, "f")}, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    w = ((codes.astype(float) - points[..., None]) * scales[..., None]).reshape(columns, -1).T
    check_linear(
        compiled_backend, model, multiply_matrices, w, make_inputs(generator, shape), DIRECT
    )


def test_winograd_convolutions(compiled_backend, graph_seed, get_kernels):
    generator = np.random.default_rng(graph_seed)
    channels, side = [(64, 17), (70, 21), (130, 7)][graph_seed % 3]
    shape = 1, channels, side, side + generator.integers(2)
    pads = generator.integers(1, 4 if side > 7 else 2, size=4).tolist()
    w = draw_weights(generator, channels + 3, channels, 3, 3)
    w = np.abs(w) if graph_seed % 4 == 0 else w
    model = make_model(f"y = Conv<pads={pads}>(x, w)", {"x": np.ones(shape, "f")}, {"w": w})
    for axis in (2, 3) if graph_seed % 2 else ():
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"n{axis}"
    ranges = ["--dim=n2=1..99", "--dim=n3=1..99"] * (graph_seed % 2)
    assert "winograd" in get_kernels(model, *ranges)
    inputs = make_inputs(generator, shape)
    check_linear(compiled_backend, model, lambda x, w: convolve(x, w, pads), w, inputs, WINOGRAD)


@pytest.mark.parametrize(
    ("sides", "window", "dilation", "features"),
    [
        ((301,), (3,), 2, 130),
        ((257,), (4,), 1, 70),
        ((803,), (5,), 1, 260),
        ((260,), (7,), 3, 64),
        ((333,), (11,), 5, 64),
        ((49, 17), (7, 1), 1, 130),
        ((30, 29), (5, 5), 1, 48),
        ((23, 31), (3, 3), 2, 24),
        ((5, 14, 15), (3, 3, 3), 1, 48),
    ],
)
def test_winograd_on_other_windows(
    compiled_backend, get_kernels, sides, window, dilation, features
):
    generator = np.random.default_rng(sides)
    shape = 1, 67, *sides
    pads = generator.integers(np.tile(window, 2) * dilation).tolist()
    w = draw_weights(generator, features, 67, *window)
    nodes = f"y = Conv<pads={pads}, dilations={[dilation] * len(sides)}>(x, w)"
    model = make_model(nodes, {"x": np.ones(shape, "f")}, {"w": w})
    assert "winograd" in get_kernels(model)

    def multiply(x, w):
        return convolve(x, w, pads, dilation=dilation)

    check_linear(compiled_backend, model, multiply, w, make_inputs(generator, shape), WINOGRAD)


@pytest.mark.parametrize("middle", [0.1, 1, 10])
@pytest.mark.parametrize(("sides", "window"), [((26, 26), (3, 3)), ((400,), (7,))])
def test_winograd_on_sparse_inputs_that_grow_uneven(compiled_backend, sides, window, middle):
    """Only the second test of a square trusts these, until the bright pixels pass its threshold."""
    generator = np.random.default_rng(0)
    w = draw_weights(generator, 64, 128, *window)
    w[(..., *np.array(window) // 2)] *= middle
    x = np.maximum(generator.standard_normal((1, 128, *sides), "f") - 1, 0)
    is_bright = generator.random(sides) < 0.04
    inputs = [np.where(is_bright, x * np.float32(2**step), x) for step in range(12)]
    pads = [1] * 2 * len(sides)
    model = make_model(f"y = Conv<pads={pads}>(x, w)", {"x": x}, {"w": w})
    check_linear(compiled_backend, model, lambda x, w: convolve(x, w, pads), w, inputs, WINOGRAD)


@pytest.mark.parametrize("channels", [64, 256])
@pytest.mark.parametrize("alike", [np.s_[:], np.s_[5]])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_winograd_with_kernels_that_are_alike(compiled_backend, spread, alike, channels):
    """Their rounding errors add up over the channels. The holes grow dimmer past the threshold."""
    w = draw_weights(np.random.default_rng(0), 64, channels, 3, 3)
    w[alike] = (np.abs(w[:, :1]) + spread * w)[alike]
    holes = np.ones((1, channels, 26, 26), bool)
    holes[..., np.arange(26) % 5 > 2, :] = holes[..., np.arange(26) % 5 > 2] = False
    inputs = [np.where(holes, 0.7, 1.5**step).astype("f") for step in range(14)]
    model = make_model("y = Conv<pads=[1, 1, 1, 1]>(x, w)", {"x": inputs[0]}, {"w": w})
    check_linear(compiled_backend, model, lambda x, w: convolve(x, w, [1] * 4), w, inputs, WINOGRAD)


def test_winograd_on_signs_that_follow_the_filter(compiled_backend, get_kernels):
    """The channels' errors then add up, where the test of a square takes them as independent."""
    generator = np.random.default_rng(0)
    signs = generator.choice([-1, 1], (512, 1, 1))
    w = draw_weights(generator, 32, 1, 3, 3) * signs + draw_weights(generator, 32, 512, 3, 3) / 100
    is_dim = np.arange(26) % 5 < 3
    inputs = [
        np.where(is_dim & is_dim[:, None], 0.7, bright * signs)[None].astype(np.float32)
        for bright in (3, 10, 20, 29, 40, 100)
    ]
    w = w.astype(np.float32)
    model = make_model("y = Conv<pads=[1, 1, 1, 1]>(x, w)", {"x": inputs[0]}, {"w": w})
    assert "winograd" in get_kernels(model)
    check_linear(
        compiled_backend, model, lambda x, w: convolve(x, w, [1] * 4), w, inputs, WINOGRAD_ALIGNED
    )


def test_direct_convolutions(compiled_backend, graph_seed):
    generator = np.random.default_rng(graph_seed)
    groups, channels = [(1, 5), (12, 1), (3, 4)][graph_seed % 3]
    shape = 2, groups * channels, *generator.integers(6, 20, size=2)
    pads, stride = generator.integers(3, size=4).tolist(), generator.integers(1, 3)
    w = draw_weights(generator, groups * 2, channels, *generator.integers(1, 6, size=2))
    nodes = f"y = Conv<pads={pads}, strides=[{stride}, {stride}], group={groups}>(x, w)"
    model = make_model(nodes, {"x": np.ones(shape, "f")}, {"w": w}, free=graph_seed % 2)
    inputs = make_inputs(generator, shape)
    check_linear(
        compiled_backend,
        model,
        lambda x, w: convolve(x, w, pads, stride, groups),
        w,
        inputs,
        DIRECT,
    )


@pytest.mark.parametrize("infinite_weight", [False, True])
def test_transposed_convolutions(compiled_backend, graph_seed, infinite_weight):
    generator = np.random.default_rng(graph_seed)
    shape = 1, 5, *generator.integers(3, 9, size=2)
    strides, dilations = generator.integers(1, 5, size=2), generator.integers(1, 4, size=2)
    w = draw_weights(generator, 5, 9, *generator.integers(2, 6, size=2))
    w[0, 0, 0, 1] = np.inf if infinite_weight else 0.5
    nodes = f"y = ConvTranspose<strides={strides.tolist()}, dilations={dilations.tolist()}>(x, w)"
    model = make_model(nodes, {"x": np.ones(shape, "f")}, {"w": w}, free=graph_seed % 2)
    inputs = make_inputs(generator, shape)
    check_linear(
        compiled_backend,
        model,
        lambda x, w: convolve_transposed(x, w, strides, dilations),
        w,
        inputs,
        DIRECT,
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("weight", [0.5, np.inf, np.nan])
def test_transposed_convolutions_in_jax(weight, fed):
    generator = np.random.default_rng(0)
    x, w = generator.standard_normal((2, 6, 5, 4), "f"), draw_weights(generator, 2, 3, 4, 3, 3)
    w[1, 0, 0, 0, 1] = weight

    def spread(x, w=w):
        filters = w[..., ::-1, ::-1].swapaxes(1, 2).reshape(8, 3, 3, 3)
        return jax.lax.conv_general_dilated(
            x, filters, (1, 1), [(2, 2), (4, 4)], (2, 3), (1, 2), feature_group_count=2
        )

    def multiply(x, w):
        groups = zip(np.split(x.astype(np.float64), 2, 1), w, strict=True)
        return np.concatenate([convolve_transposed(*pair, (2, 3), (1, 2)) for pair in groups], 1)

    y = np.asarray(tencast.jit(spread)(*[x, w][: 1 + fed]))
    assert_bounded(y, multiply(x, w), multiply(np.abs(x), np.abs(w)), DIRECT)


def test_attention(compiled_backend, graph_seed, get_kernels):
    """A score's error is a relative one in its weight."""
    generator = np.random.default_rng(graph_seed)
    queries, keys = [1, 37, 70][graph_seed % 3], generator.integers(2, 200)
    shapes = {"q": (queries, 16), "k": (16, keys), "v": (keys, 24), "m": (queries, keys)}
    plain = {name: generator.standard_normal(shape, "f") / 2 for name, shape in shapes.items()}
    plain["m"][:, 1:][generator.random((queries, keys - 1)) < 0.3] = -np.inf
    nodes = "p = MatMul(q, k) s = Add(p, m) w = Softmax(s) y = MatMul(w, v)"
    model = make_model(nodes, plain)
    for name, axis in ("q", 0), ("k", 1), ("v", 0), ("m", 0), ("m", 1):
        if graph_seed % 2:
            declared = model.graph.input[list(shapes).index(name)].type.tensor_type.shape.dim[axis]
            declared.dim_param = "queries" if (name, axis) in (("q", 0), ("m", 0)) else "keys"
    ranges = ["--dim=queries=1..999", "--dim=keys=1..999"] * (graph_seed % 2)
    assert "attention" in get_kernels(model, *ranges)
    session = compiled_backend.open(model)

    changes = [("v", v) for v in make_inputs(generator, shapes["v"])]
    changes += [("v", np.full(shapes["v"], 3e38, "f"))]
    for name, value in itertools.product("qk", (0, 30, np.nan, np.inf, -np.inf)):
        changes.append((name, plain[name].copy()))
        changes[-1][1].flat[generator.integers(plain[name].size)] = value
    for name, changed in changes:
        feeds = plain | {name: changed}
        q, k, v, mask = (feeds[name].astype(np.float64) for name in shapes)
        with np.errstate(invalid="ignore"):
            scores = multiply_matrices(q, k) + mask
            weights = np.exp(scores - scores.max(1, keepdims=True))
            weights /= weights.sum(1, keepdims=True)
            sizes = np.where(np.isfinite(scores), np.abs(q) @ np.abs(k) + np.abs(mask), 0)
            magnitude = multiply_matrices(weights, np.abs(v)) * (1 + sizes.max(1, keepdims=True))
            exact = multiply_matrices(weights, v)
        assert_bounded(session.run(None, feeds)[0], exact, magnitude, DIRECT)


def test_erf_keeps_the_last_bits_that_a_gelu_needs(compiled_backend):
    feeds = {"x": np.linspace(-6, -2, 20001, dtype=np.float32)}
    (y,) = compiled_backend.run(make_model("y = Erf(x)", feeds), feeds)
    exact = np.array([math.erf(x) for x in feeds["x"].tolist()])
    assert abs(y - exact).max() <= 2.5 * ROUNDING
