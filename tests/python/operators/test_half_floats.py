"""An ONNX model's 16-bit floats stay in float32 between operators, up to a cast or an output."""

import ml_dtypes
import numpy as np
import pytest

from helpers.onnx_models import make_model, parse, random

HALF = np.float16
X = HALF([300, -400, 2e-4, 0.5])  # Squares that overflow, and one that underflows.
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "four": [4],
    "far": [9],
    "order": [0, 1, 2, 3],
    "rows": [[0], [1], [2], [3]],
    "pads": [1, 0],
    "grid": [2, 2],
    "twice": np.int64(2),
    "first": np.int64(0),
    "keep": [True] * 4,
}


# Each takes the squares `p` to `q`, which holds the same.
ROUTES = {
    "identity": "q = Identity(p)",
    "views": "a = Reshape(p, grid) b = Transpose(a) c = Transpose(b) q = Reshape(c, four)",
    "concat": "a = Concat<axis=0>(x, p) q = Slice(a, four, far)",
    "split": "a, b = Split<num_outputs=2>(p) q = Concat<axis=0>(a, b)",
    "gather": "q = Gather(p, order)",
    "where": "q = Where(keep, p, x)",
    "pad": "a = Pad(p, pads) q = Slice(a, one, far)",
    "pad_value": "a = Slice(p, one, far) b = Gather(p, first) q = Pad(a, pads, b)",
    "scatter": "q = ScatterND(x, rows, p)",
    "scatter_base": "a = Slice(p, zero, one) q = ScatterElements(p, zero, a)",
    "compress": "q = Compress(p, keep)",
    "sort": "a, i = TopK(p, four) q = ScatterElements(x, i, a)",
    "sequence": "s = SequenceConstruct(x, p) i = Cast<to=7>(yes) q = SequenceAt(s, i)",
    "wider_cast": "a = Cast<to=1>(p) b = Sqrt(a) c = Cast<to=10>(b) q = Mul(c, c)",
    "branch": """q = If(yes) <then_branch = t () => (a) { a = Identity(p) },
                              else_branch = e () => (b) { b = Identity(x) }>""",
    "loop": """q = Loop(twice, "", x) <body = b (i, c, v) => (c, w) { w = Max(v, p) }>""",
    "stack": """a = Loop(twice, "") <body = b (i, c) => (c, w) { w = Mul(x, x) }>
                q = Gather(a, first)""",
    "scan": "q = Scan(x) <num_scan_inputs=1, body = b (v) => (w) { w = Mul(v, v) }>",
}


@pytest.mark.parametrize("route", ROUTES)
def test_squares_keep_their_range_on_the_way(backend, route):
    feeds = {"x": X, "yes": np.array(True)}
    model = make_model(f"p = Mul(x, x) {ROUTES[route]} y = Sqrt(q)", feeds, CONSTANTS)
    expected = abs(X) if route != "loop" else np.sqrt(np.maximum(X, X.astype(float) ** 2))
    backend.check(model, feeds, [expected.astype(HALF)], 2**-10, 0)


@pytest.mark.parametrize("operand", ["fixed", "free", "constant"])
def test_a_spelled_out_norm(backend, operand):
    x = random(3, 40, dtype=HALF) * HALF(900)
    nodes = "p = Pow(x, two) m = ReduceMean(p, one) d = Sqrt(m) y = Div(x, d)"
    feeds, constants = {"x": x}, {"two": HALF(2), "one": [1]}
    if operand == "constant":
        feeds, constants = {}, constants | feeds
    expected = x / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True))
    model = make_model(nodes, feeds, constants, free=operand == "free")
    backend.check(model, feeds, [expected.astype(HALF)], 2**-10)


def test_a_function_is_no_boundary(backend):
    model = parse("""g (float16[4] x) => (float16[4] y) { p = local.Square(x) y = Sqrt(p) }
        <domain: "local", opset_import: ["" : 21]> Square (a) => (b) { b = Mul(a, a) }""")
    backend.check(model, {"x": X}, [abs(X)], 0, 0)


def test_bfloat16_keeps_its_digits(backend):
    x = np.array([1, 2, 3], ml_dtypes.bfloat16)
    model = make_model("a = Add(x, big) y = Sub(a, big)", {"x": x}, {"big": x.dtype.type(4096)})
    backend.check(model, {"x": x}, [x], 0, 0)


def test_comparisons_and_wider_casts_see_the_whole_value(backend):
    nodes = "p = Mul(x, x) q = Add(p, x) y = Less(p, q) whole = Cast<to=6>(p)"
    model = make_model(nodes, {"x": X}, outputs=["y", "whole"])
    backend.check(model, {"x": X}, [X > 0, np.int32([90000, 160000, 0, 0])])


def test_only_the_output_itself_is_rounded(backend):
    model = make_model("p = Mul(x, x) y = Sqrt(p)", {"x": X}, outputs=["p", "y"])
    backend.check(model, {"x": X}, [HALF([np.inf, np.inf, 4e-8, 0.25]), abs(X)], 0, 0)


@pytest.mark.parametrize(
    "rounding",
    ["q = Cast<to=10>(p)", "q = CastLike(p, x)", "b = BitCast<to=5>(p) q = BitCast<to=10>(b)"],
)
def test_a_cast_to_the_same_type_rounds(backend, rounding):
    model = make_model(f"p = Mul(x, x) {rounding} y = Sqrt(q)", {"x": X}, opset=26)
    backend.check(model, {"x": X}, [np.sqrt(HALF([np.inf, np.inf, 4e-8, 0.25]))], 0, 0)


def test_is_inf_finds_what_overflows_the_type(backend):
    model = make_model("p = Mul(x, x) y = IsInf(p)", {"x": X})
    backend.check(model, {"x": X}, [abs(X) > 256])


def test_a_folded_constant_decides_a_shape(backend):
    nodes = "p = Mul(c, c) n = Div(p, c) y = Range(start, n, step)"
    model = make_model(nodes, {}, {"c": HALF(300), "start": HALF(0.5), "step": HALF(100)}, opset=27)
    backend.check(model, {}, [HALF([0.5, 100.5, 200.5])])


def test_quantizing_does_not_round_the_quotient(backend):
    x, constants = HALF([301, 777]), {"s": HALF(0.1), "z": np.int16(0)}
    model = make_model("y = QuantizeLinear(x, s, z)", {"x": x}, constants)
    backend.check(model, {"x": x}, [np.int16([3011, 7772])])
