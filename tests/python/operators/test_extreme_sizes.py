"""Integers and sizes at the ends of their ranges give the right value or an error."""

from fractions import Fraction

import numpy as np
import pytest

import tencast
from helpers.bundle_calls import BAD_DIMENSION, OK, compile_bundle
from helpers.onnx_models import assert_same, make_model, parse, random

LOWEST, HIGHEST = -(2**63), 2**63 - 1


@pytest.fixture(params=["constant", "free", "fed"])
def evaluate(request, backend):
    """Runs nodes on `x`, with lists of int64 that are constants or inputs."""

    def evaluate(nodes, x, **lists):
        lists = {name: np.array(values, np.int64) for name, values in lists.items()}
        feeds, constants = ({"x": x} | lists, {}) if request.param == "fed" else ({"x": x}, lists)
        return backend.run(
            make_model(nodes, feeds, constants, free=request.param == "free"), feeds
        )[0]

    return evaluate


@pytest.mark.parametrize("dtype", "bhilBHIL")
@pytest.mark.parametrize("free", [False, True])
def test_an_integer_mean_is_exact(backend, dtype, free):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (12, 37), dtype, endpoint=True)
    x[0], x[1], x[2], x[3] = limits.max, limits.min, limits.max, limits.min
    x[2, 5] -= 1
    x[3, 5] += 1
    model = make_model("y = ReduceMean<keepdims=0>(x, a)", {"x": x}, {"a": [1]}, free=free)
    expected = [int(Fraction(sum(row), len(row))) for row in x.tolist()]
    backend.check(model, {"x": x}, [np.array(expected, dtype)])


@pytest.mark.parametrize("exponent", [3, 2**24 + 1, 2**40, HIGHEST, LOWEST + 1])
def test_the_sign_of_a_huge_power(evaluate, exponent):
    y = evaluate("y = Pow(x, p)", np.float32([-1, 1]), p=exponent)
    assert y.tolist() == [-1 if exponent % 2 else 1, 1]


@pytest.mark.parametrize("step", [2**31 - 2, 2**44, HIGHEST, -(2**31), -(2**50), LOWEST])
def test_a_huge_step_takes_one_element(evaluate, step):
    x = random(5, 3)
    end = HIGHEST if step > 0 else LOWEST
    y = evaluate('y = Slice(x, s, e, "", t)', x, s=[1, 2], e=[end, end], t=[step, step])
    assert_same([y], [x[1:2, 2:3]])


def test_steps_whose_product_overflows(backend):
    x = random(9)
    nodes = "".join(f" v{i + 1} = Slice(v{i}, s, e, s, t)" for i in range(9))
    constants = {"s": [0], "e": [HIGHEST], "t": [2**8]}
    model = make_model(nodes, {"v0": x}, constants, ["v9"], free=True)
    backend.check(model, {"v0": x}, [x[:1]])


def test_strides_whose_product_overflows(backend):
    x = random(1, 1, 9)
    pool = f"MaxPool<kernel_shape=[1], strides=[{2**31 - 1}]>"
    model = make_model(f"a = {pool}(x) b = {pool}(a) y = {pool}(b)", {"x": x}, free=True)
    backend.check(model, {"x": x}, [x[..., :1]])


@pytest.mark.parametrize(
    "bounds",
    [
        (LOWEST, HIGHEST, 2**62),
        (HIGHEST, LOWEST, LOWEST),
        (HIGHEST, LOWEST, 1),
        (LOWEST, HIGHEST, -1),
        (HIGHEST - 3, HIGHEST, 2),
        (0, 5, HIGHEST),
    ],
)
def test_a_range_across_all_of_int64(evaluate, bounds):
    y = evaluate("y = Range(a, b, c)", random(2), **dict(zip("abc", bounds, strict=True)))
    assert y.tolist() == list(range(*bounds))


@pytest.mark.parametrize(
    ("nodes", "operand"),
    [
        ("t = Expand(x, s)", [2**30, 2**30, 2**30, 2]),
        ("t = Expand(x, s)", [2**16] * 4 + [2]),
        ("t = ConstantOfShape(s)", [2**22] * 3),
        ("t = ConstantOfShape(s)", [LOWEST]),
        ("t = Tile(x, s)", [HIGHEST]),
        ("a = Tile(x, s) b = Tile(a, s) t = Tile(b, s)", [2**40]),
        ("t = Pad(x, s)", [LOWEST, LOWEST]),
        ("t = Pad(x, s)", [HIGHEST, HIGHEST]),
        ("t = Pad(x, s)", [2**60 + 1, -(2**60)]),
        ("t = Reshape(x, s)", [2**62 + 2, 2**62 + 1]),
        ('t = Resize(x, "", "", s)', [HIGHEST]),
        ("t, u = Split(x, s)", [HIGHEST, LOWEST + 3]),
        ("t, u = TopK(x, s)", [LOWEST]),
        ("t = OneHot(x, s, x)", [2**62]),
        ("a, b, c = Split<num_outputs=3>(s) t = Range(a, b, c)", [LOWEST, HIGHEST, 1]),
    ],
)
def test_a_size_past_the_limit_is_refused(evaluate, nodes, operand):
    with pytest.raises(tencast.Error):
        evaluate(nodes + " y = ReduceSum(t)", random(2), s=operand)


@pytest.mark.parametrize(
    "shape",
    ["s = Concat<axis=0>(n, n, n, n)", "m = Mul(n, n) s = Mul(m, m)"],
    ids=["axes", "arithmetic"],
)
def test_a_tensor_that_is_never_stored_has_the_limit_too(compiled_backend, cli, shape):
    model = parse(f"""g (float[n] x) => (y) {{
        n = Shape(x) {shape} t = ConstantOfShape<value = float[1] {{1}}>(s) y = ReduceSum(t) }}""")
    compiled_backend.check_refused(model, {"x": random(2**15)}, r"past the limit|past its bound")
    bundle = compile_bundle(cli, {"net": model}, "--dim", f"n=1..{2**16}")
    assert bundle.run(n=2**16) == BAD_DIMENSION
    assert bundle.run(n=3) == OK
    assert bundle["y"].item() == 81


def test_a_bundle_refuses_a_fed_shape_past_the_limit(cli):
    model = parse("g (float[1] x, int64[3] s) => (y) { t = Expand(x, s) y = ReduceSum(t) }")
    bundle = compile_bundle(cli, {"net": model})
    bundle["x"][:], bundle["s"][:] = 1, 2**30
    assert bundle.run() == BAD_DIMENSION
    bundle["s"][:] = 3
    assert bundle.run() == OK
    assert bundle["y"].item() == 27


@pytest.mark.parametrize("k", [LOWEST, HIGHEST])
def test_a_diagonal_far_outside(evaluate, k):
    x = random(3, 4)
    assert_same([evaluate("y = Trilu(x, k)", x, k=k)], [x * (k < 0)])
    assert not evaluate(f"y = EyeLike<k={k}>(x)", x).any()


def test_pieces_longer_than_the_axis(backend):
    x = random(3)
    nodes = "q = SplitToSequence(x, s) y = ConcatFromSequence<axis=0, new_axis=1>(q)"
    backend.check(make_model(nodes, {"x": x}, {"s": HIGHEST}), {"x": x}, [x[None]])
