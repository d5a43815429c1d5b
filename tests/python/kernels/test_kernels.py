"""Each path through the emitters, at the sizes that reach it, against ONNX Runtime or NumPy."""

import numpy as np
import pytest

import tencast
from helpers.onnx_models import (
    assert_same,
    make_model,
    name_axes,
    random,
    run_interpreted,
    run_onnxruntime,
)
from helpers.small_models import save


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("activation", ["Relu", "Mish"])
@pytest.mark.parametrize(
    ("shape", "features", "pads"),
    [
        ((1, 64, 24, 24), 64, [1, 1, 1, 1]),
        ((2, 67, 21, 18), 75, [0, 2, 1, 0]),
        ((1, 130, 7, 7), 129, [1, 1, 1, 1]),
    ],
)
def test_winograd(compiled_backend, shape, features, pads, activation, get_kernels):
    feeds = {"x": random(*shape)}
    constants = {"w": random(features, shape[1], 3, 3) / 24, "b": random(features)}
    nodes = f"c = Conv<pads={pads}>(x, w, b) y = {activation}(c)"
    model = make_model(nodes, feeds, constants)
    assert "winograd" in get_kernels(model)
    assert (
        relative_error(compiled_backend.run(model, feeds)[0], run_onnxruntime(model, feeds)[0])
        < 5e-6
    )


def test_winograd_on_free_sizes_writes_into_a_concatenation(compiled_backend):
    constants = {"w": random(64, 64, 3, 3) / 24}
    nodes = """a = Conv<pads=[1,1,1,1]>(x, w) both = Concat<axis=1>(a, x)
               b = Conv<pads=[1,1,1,1]>(a, w) last = Concat<axis=1>(a, x, b) y = Relu(last)"""
    model = make_model(nodes, {"x": random(2, 64, 3, 4)}, constants, ("y", "both"), free=True)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 64
    session = compiled_backend.open(model, threads=2)
    for shape in [(1, 64, 1, 1), (3, 64, 4, 8), (1, 64, 13, 6)]:
        feeds = {"x": random(*shape)}
        assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("ending", ["Identity(p)", "Erf(p)", "Cast<to=11>(p)", "Transpose(p)"])
def test_a_sum_too_long_for_the_cache(compiled_backend, ending, free):
    feeds = {"x": random(29, 9001)}
    model = make_model(
        f"p = MatMul(x, w) y = {ending}", feeds, {"w": random(9001, 83) / 95}, free=free
    )
    compiled_backend.check(model, feeds, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("ending", ["Relu", "Erf"])  # An unrolled epilogue, and one in a loop.
def test_a_few_free_rows_are_added_to_a_residual_once(compiled_backend, ending):
    """A small tile may repeat the last row, and its result replaces `a` in memory."""
    model = make_model(
        f"""a = MatMul(x, u)  h = Softmax(a)  p = MatMul(h, w)  s = Add(p, a)  r = {ending}(s)
        y = MatMul(r, u)""",
        {"x": random(2, 3, 290)},
        {"u": random(290, 290) / 17, "w": random(290, 290)},
    )
    name_axes(model, x={0: "batch", 1: "length"})
    sizes = [*((1, length) for length in range(1, 18)), (3, 1), (2, 3), (5, 7)]
    feed_sets = [{"x": random(*size, 290)} for size in sizes]
    compiled_backend.check_session(model, *feed_sets, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [16, 32, 48, 50])
def test_padding_a_quotient_gives_zeros(compiled_backend, width):
    """In the padding both operands read as zero, and LLVM once let their NaN through."""
    feeds = {"a": random(17, width), "b": np.full((17, width), 2, np.float32)}
    model = make_model("q = Div(a, b) y = Pad(q, pads)", feeds, {"pads": [1, 1, 1, 1]})
    compiled_backend.check(model, feeds, [np.pad(feeds["a"] / 2, 1)])


def test_what_is_fused(compiled_backend, get_kernels):
    feeds = {"x": random(1, 8, 9, 9)}
    constants = {"w": random(16, 8, 1, 1), "s": random(16) ** 2, "m": random(16, 16)}
    nodes = """c = Conv(x, w) n = BatchNormalization(c, s, s, s, s) r = HardSwish(n)
               p = GlobalAveragePool(r) f = Flatten(p) d = Gemm(f, m, s)
               l = LayerNormalization(d, s, s) y = Softmax(l)"""
    model = make_model(nodes, feeds, constants)
    assert get_kernels(model) == ["conv", "reduce", "dot", "reduce"]
    compiled_backend.check(model, feeds, rtol=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_transposed_convolution_by_phases(compiled_backend, seed):
    pick = np.random.default_rng(seed).integers
    rank, groups = pick(1, 3), [1, 1, 2, 16][pick(4)]
    window, strides, dilations = pick(1, 6, rank), pick(1, 5, rank), pick(1, 4, rank)
    attributes = {
        "group": groups,
        "strides": strides.tolist(),
        "dilations": dilations.tolist(),
        "pads": pick(0, 3, 2 * rank).tolist(),
        "output_padding": pick(0, strides).tolist(),
    }
    inputs, outputs = [(1, 1), (3, 5), (9, 16)][pick(3)]
    feeds = {"x": random(2, groups * inputs, *pick(5, 20, rank))}
    constants = {"w": random(groups * inputs, outputs, *window), "b": random(groups * outputs)}
    listed = ",".join(f"{name}={value}" for name, value in attributes.items())
    model = make_model(f"y = ConvTranspose<{listed}>(x, w, b)", feeds, constants, free=seed % 2)
    compiled_backend.check(model, feeds, rtol=1e-4, atol=1e-4)


def test_winograd_can_be_turned_off(cli, tmp_path):
    feeds = {"x": random(1, 64, 32, 32)}
    model = make_model("y = Conv<pads = [1, 1, 1, 1]>(x, w)", feeds, {"w": random(64, 64, 3, 3)})
    path = save(model, tmp_path / "model.onnx")
    (exact,) = run_interpreted(model, feeds)
    fast, direct = (
        tencast.InferenceSession(path, winograd=winograd).run(None, feeds)[0]
        for winograd in (True, False)
    )
    assert relative_error(direct, exact) < relative_error(fast, exact)
    assert "winograd" in cli("inspect", "model.onnx")
    cli("compile", "model.onnx", "-o", "out", "--no-winograd")
    assert "winograd" not in cli("inspect", "out")
    assert "were chosen when" in cli("bench", "out", "--no-winograd", status=1)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"), [(5, 4, 4), (3, 8, 8), (9, 2, 1), (7, 3, 2), (2, 16, 8)]
)
def test_narrow_groups(compiled_backend, groups, inputs, outputs, free):
    feeds = {"x": random(2, groups * inputs, 13, 23)}
    constants = {"w": random(groups * outputs, inputs, 3, 3), "b": random(groups * outputs)}
    nodes = f"y = Conv<group={groups}, pads=[1,1,1,1], strides=[1,{1 + groups % 2}]>(x, w, b)"
    model = make_model(nodes, feeds, constants, free=free)
    compiled_backend.check(model, feeds, rtol=1e-4, atol=1e-4)


def test_sigmoid_is_within_four_ulp(compiled_backend):
    ends = [-np.inf, -1e30, -200, 0, 200, 1e30, np.inf, np.nan]
    x = np.append(np.linspace(-87, 87, 1_000_001), ends).astype(np.float32)
    with np.errstate(over="ignore"):
        exact = (1 / (1 + np.exp(-x.astype(np.float64)))).astype(np.float32)
    [y] = compiled_backend.run(make_model("y = Sigmoid(x)", {"x": x}), {"x": x})
    np.testing.assert_array_max_ulp(y[: -len(ends)], exact[: -len(ends)], 4)
    np.testing.assert_array_equal(y[-len(ends) :], [0, 0, 0, 0.5, 1, 1, 1, np.nan])
