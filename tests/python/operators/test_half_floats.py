"""An ONNX model's 16-bit floats stay in float32 between operators, up to a cast or an output."""

import ml_dtypes
import numpy as np
import pytest

from helpers.bundle_calls import OK, compile_bundle
from helpers.onnx_models import ENGINES, assert_same, make_model, parse, random, run_compiled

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


@pytest.fixture(params=ENGINES)
def run(request):
    return ENGINES[request.param]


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
def test_squares_keep_their_range_on_the_way(run, route):
    feeds = {"x": X, "yes": np.array(True)}
    model = make_model(f"p = Mul(x, x) {ROUTES[route]} y = Sqrt(q)", feeds, CONSTANTS)
    expected = abs(X) if route != "loop" else np.sqrt(np.maximum(X, X.astype(float) ** 2))
    assert_same(run(model, feeds), [expected.astype(HALF)], 2**-10, 0)


@pytest.mark.parametrize("operand", ["fixed", "free", "constant"])
def test_a_spelled_out_norm(run, operand):
    x = random(3, 40, dtype=HALF) * HALF(900)
    nodes = "p = Pow(x, two) m = ReduceMean(p, one) d = Sqrt(m) y = Div(x, d)"
    feeds, constants = {"x": x}, {"two": HALF(2), "one": [1]}
    if operand == "constant":
        feeds, constants = {}, constants | feeds
    expected = x / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True))
    model = make_model(nodes, feeds, constants, free=operand == "free")
    assert_same(run(model, feeds), [expected.astype(HALF)], 2**-10)


def test_a_function_is_no_boundary(run):
    model = parse("""g (float16[4] x) => (float16[4] y) { p = local.Square(x) y = Sqrt(p) }
        <domain: "local", opset_import: ["" : 21]> Square (a) => (b) { b = Mul(a, a) }""")
    assert_same(run(model, {"x": X}), [abs(X)], 0, 0)


def test_bfloat16_keeps_its_digits(run):
    x = np.array([1, 2, 3], ml_dtypes.bfloat16)
    model = make_model("a = Add(x, big) y = Sub(a, big)", {"x": x}, {"big": x.dtype.type(4096)})
    assert_same(run(model, {"x": x}), [x], 0, 0)


def test_comparisons_and_wider_casts_see_the_whole_value(run):
    nodes = "p = Mul(x, x) q = Add(p, x) y = Less(p, q) whole = Cast<to=6>(p)"
    model = make_model(nodes, {"x": X}, outputs=["y", "whole"])
    assert_same(run(model, {"x": X}), [X > 0, np.int32([90000, 160000, 0, 0])])


def test_only_the_output_itself_is_rounded(run):
    model = make_model("p = Mul(x, x) y = Sqrt(p)", {"x": X}, outputs=["p", "y"])
    assert_same(run(model, {"x": X}), [HALF([np.inf, np.inf, 4e-8, 0.25]), abs(X)], 0, 0)


@pytest.mark.parametrize(
    "rounding",
    ["q = Cast<to=10>(p)", "q = CastLike(p, x)", "b = BitCast<to=5>(p) q = BitCast<to=10>(b)"],
)
def test_a_cast_to_the_same_type_rounds(run, rounding):
    model = make_model(f"p = Mul(x, x) {rounding} y = Sqrt(q)", {"x": X}, opset=26)
    assert_same(run(model, {"x": X}), [np.sqrt(HALF([np.inf, np.inf, 4e-8, 0.25]))], 0, 0)


def test_is_inf_finds_what_overflows_the_type(run):
    model = make_model("p = Mul(x, x) y = IsInf(p)", {"x": X})
    assert_same(run(model, {"x": X}), [abs(X) > 256])


def test_a_folded_constant_decides_a_shape(run):
    nodes = "p = Mul(c, c) n = Div(p, c) y = Range(start, n, step)"
    model = make_model(nodes, {}, {"c": HALF(300), "start": HALF(0.5), "step": HALF(100)}, opset=27)
    assert_same(run(model, {}), [HALF([0.5, 100.5, 200.5])])


def test_quantizing_does_not_round_the_quotient(run):
    x, constants = HALF([301, 777]), {"s": HALF(0.1), "z": np.int16(0)}
    model = make_model("y = QuantizeLinear(x, s, z)", {"x": x}, constants)
    assert_same(run(model, {"x": x}), [np.int16([3011, 7772])])


def test_weights_stay_narrow(cli):
    weights = {name: random(256, 256, dtype=HALF) / HALF(16) for name in ("t", "v", "w")}
    weights["v"] = weights["v"][::-1]
    nodes = """e = Gather(t, i) a = MatMul(e, v) b = Mul(a, s) r = Relu(b)
               u = Transpose(w) y = MatMul(r, u)"""
    model = make_model(nodes, {"i": np.arange(3)}, weights | {"s": random(256, dtype=HALF)})
    memory = compile_bundle(cli, {"net": model}).table["memory"]
    assert memory["constants"] < 1.1 * sum(array.nbytes for array in weights.values())
    assert memory["activations"] < weights["t"].nbytes / 4


@pytest.mark.parametrize(
    ("weights", "compute"),
    [
        ("v = Mul(w, s)", lambda w, s: w * s),
        ("u = Mul(w, s) v = Transpose(u)", lambda w, s: (w * s).T),
        (
            "u = Cast<to=1>(w) t = Transpose(u) f = Cast<to=1>(s) m = Mul(t, f) v = Cast<to=10>(m)",
            lambda w, s: (w.T * s).astype(HALF),
        ),
        ("n = ReduceL2(w, one) v = Div(w, n)", lambda w, s: w / np.linalg.norm(w, axis=1)[:, None]),
        ("u = Softmax(w) v = Mul(u, s)", lambda w, s: np.exp(w) / np.exp(w).sum(1)[:, None] * s),
    ],
    ids=["scaled", "turned", "cast", "normalised", "softmax"],
)
def test_computed_weights_are_folded_without_rounding(cli, weights, compute):
    x, w, s = random(1, 384, dtype=HALF), random(384, 384, dtype=HALF), random(384, dtype=HALF)
    nodes = f"{weights} p = MatMul(x, v) y = Cast<to=1>(p)"
    bundle = compile_bundle(cli, {"net": make_model(nodes, {"x": x}, {"w": w, "s": s, "one": [1]})})
    assert bundle.table["memory"]["activations"] < w.nbytes / 16
    bundle["x"][:] = x
    assert bundle.run() == OK
    expected = x.astype(float) @ compute(w.astype(float), s.astype(float)).astype(float)
    assert_same([bundle["y"]], [expected.astype(np.float32)], 1e-5, 1e-4)


@pytest.mark.parametrize(
    "attention",
    [
        """present_key = Concat<axis = 2>(past_key, key)
           present_value = Concat<axis = 2>(past_value, x)
           turned = Transpose<perm = [0, 1, 3, 2]>(present_key)
           scores = MatMul(key, turned)
           weights = Softmax(scores)
           y = MatMul(weights, present_value)""",
        'y, present_key, present_value = Attention(key, key, x, "", past_key, past_value)',
    ],
    ids=["spelled out", "operator"],
)
def test_a_cache_grows_in_place(cli, attention):
    model = parse(
        f"""g (float16[1,2,1,8] x, float16[1,2,past,8] past_key, float16[1,2,past,8] past_value)
            => (y, present_key, present_value) {{ key = Tanh(x) {attention} }}""",
        opset=23,
    )
    flags = ("--alias", "present_*=past_*", "--dim", "past=0..20")
    bundle = compile_bundle(cli, {"net": model}, *flags)
    feeds = {"x": random(1, 2, 1, 8, dtype=HALF), "past_key": random(1, 2, 5, 8, dtype=HALF)}
    feeds["past_value"] = -feeds["past_key"]
    for name, array in feeds.items():
        bundle[name][:, :, : array.shape[2]] = array
    assert bundle.run(past=5) == OK
    actual = [bundle["y"], bundle["past_key"][:, :, :6], bundle["past_value"][:, :, :6]]
    assert_same(actual, run_compiled(model, feeds), 2**-9, 1e-4)
    # A state that is not written in place goes through an activation of its type.
    assert [s for s in bundle.symbols("activation") if s["type"] == "float16"] == []


def test_a_scatter_updates_a_cache_without_widening_it(cli):
    model = parse("""g (float16[1,64] x, int64[1,1] at, float16[500,64] cache) => (next) {
        row = Tanh(x) next = ScatterND(cache, at, row) }""")
    bundle = compile_bundle(cli, {"net": model}, "--alias", "next=cache")
    bundle["x"][:], bundle["at"][:], bundle["cache"][:] = 0.5, 7, 1
    assert bundle.run() == OK
    assert bundle["cache"][6:9, 0].tolist() == [1, HALF(np.tanh(0.5)), 1]
    assert bundle.table["memory"]["activations"] <= bundle["cache"].nbytes + 1024
