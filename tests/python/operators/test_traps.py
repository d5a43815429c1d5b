"""Kinds of model that compilers have often got wrong. Expected values come from NumPy."""

import itertools
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from helpers.onnx_models import (
    assert_same,
    declare_output_types,
    floats,
    make_model,
    parse,
    random,
)

NAN = np.nan
OTHER_FLOATS = [np.float16, ml_dtypes.bfloat16, np.float64]


@pytest.fixture(params=["fed", "free", "constant", "fused"])
def check_forms(request, backend):
    """Runs nodes on `operands`: as inputs, with free extents, as constants, or between neighbours.

    A neighbour is a choice made at run time, so it can be fused but not simplified away.
    """

    def check_forms(nodes, operands, expected, constants=None, opset=21):
        feeds, fixed, output = dict(operands), dict(constants or {}), "y"
        if request.param == "constant":
            feeds, fixed = {}, fixed | operands
        if request.param == "fused":
            feeds, output = {"keep": np.array(True)}, "last"
            for name, array in operands.items():
                feeds[f"fed_{name}"], fixed[f"no_{name}"] = array, np.zeros((), array.dtype)
                nodes += f" {name} = Where(keep, fed_{name}, no_{name})"
            fixed["no_y"] = np.zeros((), expected.dtype)
            nodes += " last = Where(keep, y, no_y)"
        model = make_model(nodes, feeds, fixed, [output], opset, free=request.param == "free")
        declare_output_types(model, [expected])
        # One rounding of a 16-bit float.
        rtol = {"float16": 2**-10, "bfloat16": 2**-7}.get(expected.dtype.name, 1e-5)
        backend.check(model, feeds, [expected], rtol)

    return check_forms


@pytest.mark.parametrize(("length", "scale"), [(3, 2.5), (5, 0.7), (4, 1.1)])
def test_resize_uses_the_given_scale_not_the_ratio_of_sizes(check_forms, length, scale):
    x = random(length)
    at = (np.arange(int(length * scale)) + 0.5) / np.float32(scale) - 0.5
    expected = np.interp(at, np.arange(length), x).astype(np.float32)
    check_forms('y = Resize<mode="linear">(x, "", s)', {"x": x}, expected, {"s": floats(scale)})


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_resize_uses_the_given_scale_on_each_axis(check_forms, mode):
    x = expected = random(3, 2, 5, dtype=np.float64)
    for axis, scale in [(0, 2.75), (2, 0.75)]:
        at = (np.arange(int(x.shape[axis] * scale)) + 0.5) / scale - 0.5
        at = np.ceil(at - 0.5) if mode == "nearest" else at
        grid = np.arange(x.shape[axis])
        expected = np.apply_along_axis(partial(np.interp, at, grid), axis, expected)
    nodes = f'y = Resize<mode="{mode}", axes=[-1,0]>(x, "", s)'
    check_forms(nodes, {"x": x}, expected, {"s": floats(0.75, 2.75)})


@pytest.mark.parametrize(("rank", "dtype"), [(2, np.float32), (3, np.float64), (2, np.float16)])
def test_a_pool_window_may_overhang_on_every_axis(check_forms, rank, dtype):
    x = np.abs(random(2, 17, *[5] * rank, dtype=dtype))
    expected = x.astype(np.float64)
    for axis in range(2, x.ndim):
        windows = np.split(expected, [2, 4], axis)
        expected = np.stack([window.mean(axis) for window in windows], axis)
    nodes = f"""y = AveragePool<kernel_shape={[2] * rank}, strides={[2] * rank}, ceil_mode=1,
                                count_include_pad=1>(x)"""
    check_forms(nodes, {"x": x}, expected.astype(dtype))


@pytest.mark.parametrize(("pad", "expected"), [(0, [2, 4, 5.5]), (1, [1, 3, 5, 3])])
def test_a_pool_window_that_overhangs_counts_only_the_padding(check_forms, pad, expected):
    nodes = f"""y = AveragePool<kernel_shape=[3], strides=[2], pads=[{pad},{pad}], ceil_mode=1,
                                count_include_pad=1>(x)"""
    check_forms(nodes, {"x": floats([[1, 2, 3, 4, 5, 6]])}, floats([expected]))


@pytest.mark.parametrize(("opset", "axis", "axes"), [(11, 1, (1, 2)), (11, -3, None), (13, 1, 1)])
def test_softmax_flattens_before_opset_13(check_forms, opset, axis, axes):
    x = random(2, 3, 4)
    expected = np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    check_forms(f"y = Softmax<axis={axis}>(x)", {"x": x}, expected, opset=opset)
    check_forms(f"y = LogSoftmax<axis={axis}>(x)", {"x": x}, np.log(expected), opset=opset)


@pytest.mark.parametrize("opset", [9, 12])
def test_the_default_axis_of_an_old_softmax_is_1(check_forms, opset):
    x = random(2, 3, 2, 5, dtype=np.float64)
    axes = (1, 2, 3)
    check_forms(
        "y = Softmax(x)", {"x": x}, np.exp(x) / np.exp(x).sum(axes, keepdims=True), opset=opset
    )
    check_forms("y = Hardmax(x)", {"x": x}, 1.0 * (x == x.max(axes, keepdims=True)), opset=opset)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (9, 0, -3),
        (-1, -(2**63), -1),
        (2**63 - 1, -11, -4),
        (2, 5, -1),
        (7, 1, -(2**63)),
        (0, 9, 2**62),
    ],
)
def test_a_slice_takes_any_step(check_forms, start, end, step):
    x = np.arange(20, dtype=np.int32).reshape(2, 10)
    bounds = {"s": [start], "e": [end], "a": [1], "t": [step]}
    check_forms("y = Slice(x, s, e, a, t)", {"x": x}, x[:, start:end:step], bounds)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.bool_, np.float16])
def test_a_slice_steps_back_on_several_axes_by_bounds_that_are_fed(check_forms, dtype, index):
    x = (random(5, 3, 37) * (random(5, 3, 37) > 0)).astype(dtype)
    bounds = {"s": [-2, 99], "e": [-99, 0], "t": [-5, -2]}
    operands = {"x": x, **{name: np.array(bound, index) for name, bound in bounds.items()}}
    axes = {"a": np.array([-1, 0], index)}
    check_forms("y = Slice(x, s, e, a, t)", operands, x[99:0:-2, :, -2::-5], axes)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize(("fmod", "reference"), [(0, np.mod), (1, np.fmod)])
def test_a_remainder_has_the_right_sign(check_forms, dtype, fmod, reference):
    a = np.array([-5, 5, -5, 5, -6, np.iinfo(dtype).min], dtype)
    b = np.array([3, -3, -3, 3, 3, -1], dtype)
    check_forms(f"y = Mod<fmod={fmod}>(a, b)", {"a": a, "b": b}, reference(a, b))


def test_a_remainder_in_shape_arithmetic_has_the_right_sign(check_forms):
    nodes = "s = Shape(x) n = Neg(s) a = Mod(n, m) b = Mod<fmod=1>(n, m) y = Concat<axis=0>(a, b)"
    check_forms(nodes, {"x": random(5, 7)}, np.array([1, -1, -2, -1]), {"m": [3, -3]})


@pytest.mark.parametrize(
    ("base", "exponent"), [("f2", "f2"), ("f8", "f4"), ("f4", "i8"), ("i4", "f4"), ("i8", "i4")]
)
def test_a_negative_base_has_whole_powers_in_any_types(check_forms, base, exponent):
    x, p = np.array([[-2], [-1], [3]]), np.arange(5)
    check_forms(
        "y = Pow(x, p)", {"x": x.astype(base), "p": p.astype(exponent)}, (x**p).astype(base)
    )


@pytest.mark.parametrize("exponent", [2, 3, 5, -1, 0, 0.5])
def test_a_negative_base_has_whole_powers(check_forms, exponent):
    x = floats(-2, -0.5, 2, -np.inf, 3)
    with np.errstate(invalid="ignore"):
        expected = np.power(x, np.full(5, exponent, np.float32))
    check_forms("y = Pow(x, p)", {"x": x, "p": floats(exponent)}, expected)


@pytest.mark.parametrize(
    "node",
    ["Relu(x)", "Clip(x, zero, big)", "Max(x, zero)", "Max(zero, x)", "LeakyRelu<alpha=0.0>(x)"],
)
def test_nan_passes_through_a_clamp(check_forms, node):
    bounds = {"zero": np.float32(0), "big": np.float32(6)}
    check_forms(f"y = {node}", {"x": floats(NAN, 1, NAN, -2)}, floats(NAN, 1, NAN, 0), bounds)


@pytest.mark.parametrize("dtype", OTHER_FLOATS)
def test_nan_passes_through_relu_in_any_type(check_forms, dtype):
    x, expected = (np.tile(row, (3, 13)).astype(dtype) for row in ([NAN, 1, -2], [NAN, 1, 0]))
    check_forms("y = Relu(x)", {"x": x}, expected)


@pytest.mark.parametrize("group", [1, 16])
def test_nan_passes_through_the_relu_of_a_convolution(check_forms, group):
    x, expected = -np.ones((1, 16, 4, 4), np.float32), np.zeros((1, 16, 2, 2), np.float32)
    x[..., 0, 0] = expected[..., 0, 0] = NAN
    w = np.ones((16, 16 // group, 2, 2), np.float32)
    nodes = f"c = Conv<group={group}, strides=[2,2]>(x, w) y = Relu(c)"
    check_forms(nodes, {"x": x}, expected, {"w": w})


@pytest.mark.parametrize("dtype", OTHER_FLOATS)
def test_softplus_does_not_overflow_in_any_type(check_forms, dtype):
    x = np.tile([60000, 1000, 20, -1000], (2, 9)).astype(dtype)
    check_forms("y = Softplus(x)", {"x": x}, np.logaddexp(0, x.astype(float)).astype(dtype))


def test_nan_passes_through_a_fused_relu(check_forms):
    x = floats([NAN, 1], [-1, -1])
    check_forms(
        "p = MatMul(x, w) y = Relu(p)", {"x": x}, floats([NAN], [0]), {"w": floats([1], [1])}
    )


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("Softplus", [200, 0]),
        ("Mish", [200, 0]),
        ("Sigmoid", [1, 0]),
        ("Tanh", [1, -1]),
        ("Elu", [200, -1]),
        ("Softmax", [1, 0]),
        ("LogSoftmax", [0, -400]),
        ("ReduceLogSumExp", [200]),
    ],
)
def test_an_exponential_does_not_overflow(check_forms, operator, expected):
    check_forms(f"y = {operator}(x)", {"x": floats(200, -200)}, floats(*expected))


@pytest.mark.parametrize(
    ("x", "through", "expected"),
    [
        (floats(1e-12, 123456.7, 1.0001), 10, [0, np.inf, 1]),
        (floats(257, 1.001), 16, [256, 1]),
        (floats(2.7, -2.7), 6, [2, -2]),
        (floats(0, 0.1, NAN), 9, [0, 1, 1]),
        (np.array([1e-60, 1e60, 1 + 2**-30]), 1, [0, np.inf, 1]),
        (np.array([2**24 + 1, -3], np.int32), 1, [2**24, -3]),
        (np.array([2**32 + 5, 2**31]), 6, [5, -(2**31)]),
        (np.array([300, -1, 2**40]), 2, [44, 255, 0]),
    ],
)
def test_a_narrowing_cast_is_never_folded_away(check_forms, x, through, expected):
    nodes = f"narrow = Cast<to={through}>(x) y = CastLike(narrow, x)"
    check_forms(nodes, {"x": x}, np.array(expected, x.dtype))


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(4)))[1::4])
def test_a_transpose_past_unit_axes_still_moves_data(check_forms, permutation):
    x = random(2, 3, 1, 1)
    check_forms(f"y = Transpose<perm={list(permutation)}>(x)", {"x": x}, x.transpose(permutation))


def test_a_transpose_past_unit_axes_between_reshapes(check_forms):
    x = random(6, 35, dtype=np.int8)
    nodes = "r = Reshape(x, s) t = Transpose<perm=[3,1,4,0,2]>(r) y = Flatten<axis=0>(t)"
    check_forms(nodes, {"x": x}, x.T.reshape(1, -1), {"s": [6, 1, 1, 1, 35]})


@pytest.mark.parametrize("empty", ["Slice(s, zero, zero)", "Shape<start=3>(x)", "Identity(none)"])
def test_shape_arithmetic_takes_empty_tensors(check_forms, empty):
    x = random(1, 2, 2)
    nodes = f"s = Shape(x) e = {empty} t = Concat<axis=0>(e, rest, e) y = Reshape(x, t)"
    check_forms(
        nodes, {"x": x}, x.ravel(), {"zero": [0], "rest": [-1], "none": np.zeros(0, np.int64)}
    )


def test_an_initializer_listed_as_an_input_needs_no_feed(backend):
    model = parse("""g (float[2] w = {2, 3}, float[2] a, float[2] v = {1, 1}, float[2] b)
                       => (float[2] y) { m = Mul(a, w) n = Sub(m, b) y = Add(n, v) }""")
    backend.check(model, {"a": floats(1, 2), "b": floats(10, 20)}, [floats(-7, -13)])


def test_an_output_may_be_an_input_a_constant_or_a_repeat(backend):
    model = parse("""g (float[2] x) => (float[2] y, float[2] x, float[1] c, float[2] y, float[2] z)
                       <float[1] c = {10}> { y = Add(x, c) z = Identity(y) }""")
    x = floats(1, 2)
    backend.check(model, {"x": x}, [x + 10, x, floats(10), x + 10, x + 10])


@pytest.mark.parametrize("x", [np.array(True), random(0, 3), random(2, 3, 5, dtype=np.int8)])
def test_an_input_may_be_the_only_output(backend, x):
    (y,) = backend.run(make_model("", {"x": x}, outputs=["x"], free=True), {"x": x})
    assert_same([y], [x])
    assert not np.shares_memory(x, y)
