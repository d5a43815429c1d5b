"""A bundle keeps 16-bit weights and caches 16 bits wide, though it computes in float32."""

import numpy as np
import pytest

from helpers.bundle_calls import OK, compile_bundle
from helpers.onnx_models import assert_same, make_model, parse, random, run_compiled


def test_weights_stay_narrow(cli):
    weights = {
        name: random(256, 256, dtype=np.float16) / np.float16(16) for name in ("t", "v", "w")
    }
    weights["v"] = weights["v"][::-1]
    nodes = """e = Gather(t, i) a = MatMul(e, v) b = Mul(a, s) r = Relu(b)
               u = Transpose(w) y = MatMul(r, u)"""
    model = make_model(nodes, {"i": np.arange(3)}, weights | {"s": random(256, dtype=np.float16)})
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
            lambda w, s: (w.T * s).astype(np.float16),
        ),
        ("n = ReduceL2(w, one) v = Div(w, n)", lambda w, s: w / np.linalg.norm(w, axis=1)[:, None]),
        ("u = Softmax(w) v = Mul(u, s)", lambda w, s: np.exp(w) / np.exp(w).sum(1)[:, None] * s),
    ],
    ids=["scaled", "turned", "cast", "normalised", "softmax"],
)
def test_computed_weights_are_folded_without_rounding(cli, weights, compute):
    x, w, s = (
        random(1, 384, dtype=np.float16),
        random(384, 384, dtype=np.float16),
        random(384, dtype=np.float16),
    )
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
    feeds = {
        "x": random(1, 2, 1, 8, dtype=np.float16),
        "past_key": random(1, 2, 5, 8, dtype=np.float16),
    }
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
    assert bundle["cache"][6:9, 0].tolist() == [1, np.float16(np.tanh(0.5)), 1]
    assert bundle.table["memory"]["activations"] <= bundle["cache"].nbytes + 1024
