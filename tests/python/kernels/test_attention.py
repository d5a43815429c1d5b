"""The attention kernel, in the ways that exporters spell it, against NumPy in float64."""

import json

import numpy as np
import pytest

from helpers.onnx_models import (
    assert_same,
    make_model,
    name_axes,
    random,
    run_interpreted,
)

SCORES = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)"
NAN_TO_ZERO = "n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
ZERO = {"zero": np.float32(0)}
TOLERANCES = {"rtol": 1e-4, "atol": 2e-5}


def make_feeds(queries, keys, key_size, value_size, heads=(2, 3)):
    shapes = {"q": (queries, key_size), "k": (keys, key_size), "v": (keys, value_size)}
    generator = np.random.default_rng(queries)
    return {name: generator.standard_normal(heads + s, np.float32) for name, s in shapes.items()}


def attend(feeds, change=lambda scores: scores, clean=lambda weights: weights):
    q, k, v = (feeds[name].astype(np.float64) for name in "qkv")
    with np.errstate(invalid="ignore"):
        scores = change(q @ k.swapaxes(-1, -2))
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return [(clean(powers / powers.sum(-1, keepdims=True)) @ v).astype(np.float32)]


@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 1, 1), (1, 300, 64, 64), (49, 49, 32, 32), (70, 197, 5, 75), (130, 64, 256, 3)],
)
def test_sizes(compiled_backend, sizes, get_kernels):
    feeds = make_feeds(*sizes)
    model = make_model(f"{SCORES} p = Softmax(s) y = MatMul(p, v)", feeds)
    assert get_kernels(model) == ["attention"]
    compiled_backend.check(model, feeds, attend(feeds), **TOLERANCES)


def test_free_lengths_share_one_compilation(compiled_backend):
    def make_masked(queries, keys):
        return make_feeds(queries, keys, 20, 12) | {"mask": random(queries, keys)}

    nodes = f"{SCORES} m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"
    model = make_model(nodes, make_masked(2, 2))
    name_axes(model, q={2: "rows"}, k={2: "keys"}, v={2: "keys"}, mask={0: "rows", 1: "keys"})
    dims = {"rows": (1, 500), "keys": (0, 500)}
    session = compiled_backend.open(model, threads=2, dims=dims)
    for lengths in [(1, 1), (1, 211), (16, 7), (48, 96), (67, 97), (129, 325), (70, 0)]:
        feeds = make_masked(*lengths)
        expected = attend(feeds, lambda scores, feeds=feeds: scores + feeds["mask"])
        assert_same(session.run(None, feeds), expected, **TOLERANCES)


SPELLINGS = {
    "steps": """s = MatMul(q, t) top = ReduceMax(s, last) d = Sub(s, top) e = Exp(d)
        total = ReduceSum(e, last) p = Div(e, total) y = MatMul(p, v)""",
    "reshaped": """s = MatMul(q, t) flat = Reshape(s, rows) f = Softmax(flat) shape = Shape(s)
        p = Reshape(f, shape) y = MatMul(p, v)""",
    "einsum": """s = Einsum<equation="bhqd,bhkd->bhqk">(q, k) p = Softmax(s)
        y = Einsum<equation="bhqk,bhkd->bhqd">(p, v)""",
    "guarded": f"s = MatMul(q, t) p = Softmax(s) {NAN_TO_ZERO}",
    "operator": "y = Attention<scale=1.0>(q, k, v)",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(compiled_backend, spelling, get_kernels):
    feeds = make_feeds(70, 50, 16, 16)
    constants = ZERO | {"last": [-1], "rows": [6, 70, 50]}
    model = make_model(f"t = Transpose<perm=[0,1,3,2]>(k) {SPELLINGS[spelling]}", feeds, constants)
    assert get_kernels(model) == ["attention"]
    compiled_backend.check(model, feeds, attend(feeds), **TOLERANCES)


@pytest.mark.parametrize("queries", [3, 67])
def test_stored_keys_shared_heads_and_an_epilogue(compiled_backend, queries, get_kernels):
    feeds = make_feeds(queries, 77, 12, 20)
    feeds |= {name: feeds[name][:, :1].copy() for name in "kv"}
    given = {"q": feeds["q"], "t": feeds["k"].swapaxes(2, 3).copy(), "v": feeds["v"]}
    nodes = """s = MatMul(q, t) c = Tanh(s) p = Softmax(c) a = MatMul(p, v) r = Relu(a)
               y = Transpose<perm=[0,2,1,3]>(r)"""
    model = make_model(nodes, given)
    assert get_kernels(model) == ["attention"]
    compiled_backend.check(
        model, given, [np.maximum(attend(feeds, np.tanh)[0], 0).swapaxes(1, 2)], **TOLERANCES
    )


@pytest.mark.parametrize("outputs", [["y"], ["y", "scaled"]])
def test_scaled_keys_are_not_copied(compiled_backend, outputs, get_kernels, tmp_path):
    feeds = make_feeds(1, 90, 16, 16)
    nodes = """t = Transpose<perm=[0,1,3,2]>(k) scaled = Mul(t, scale) s = MatMul(q, scaled)
               p = Softmax(s) y = MatMul(p, v)"""
    model = make_model(nodes, feeds, {"scale": np.float32(0.3)}, outputs)
    assert get_kernels(model)[-1] == "attention"
    # Only the one query is scaled and stored, unless the scaled keys are wanted.
    memory = json.loads((tmp_path / "net.json").read_text())["memory"]
    assert (memory["activations"] <= feeds["q"].nbytes) == (outputs == ["y"])
    expected = [*attend(feeds, lambda s: s * 0.3), feeds["k"].swapaxes(2, 3) * np.float32(0.3)]
    compiled_backend.check(model, feeds, expected[: len(outputs)], **TOLERANCES)


def test_scores_that_are_an_output_too(compiled_backend):
    feeds = make_feeds(70, 90, 8, 8)
    model = make_model(f"{SCORES} p = Softmax(s) y = MatMul(p, v)", feeds, outputs=("y", "s"))
    compiled_backend.check(
        model, feeds, [*attend(feeds), feeds["q"] @ feeds["k"].swapaxes(2, 3)], **TOLERANCES
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Softmax<axis=2>(s)",
        "top = ReduceMin(s, last) d = Sub(s, top) e = Exp(d) n = ReduceMax(e, last) p = Div(e, n)",
        "f = Softmax(s) n = IsNaN(f) p = Where(n, f, zero)",
        "f = Softmax(s) p = Transpose<perm=[0,1,3,2]>(f)",
    ],
)
def test_what_only_looks_like_attention(compiled_backend, nodes, get_kernels):
    feeds = make_feeds(40, 40, 2, 8)
    model = make_model(f"{SCORES} {nodes} y = MatMul(p, v)", feeds, ZERO | {"last": [-1]})
    assert "attention" not in get_kernels(model)
    compiled_backend.check(model, feeds, run_interpreted(model, feeds), **TOLERANCES)


@pytest.mark.parametrize("queries", [5, 101])
@pytest.mark.parametrize("guarded", [False, True])
def test_masks_infinities_and_nan(compiled_backend, queries, guarded):
    feeds = make_feeds(queries, 300, 8, 8)
    mask = np.zeros((queries, 300), np.float32)
    mask[0] = -np.inf
    mask[1, :280] = -np.inf
    mask[2, 150] = np.inf
    mask[3, 7] = np.nan
    mask[4, 100:] = np.finfo(np.float32).min
    feeds["v"][0, 0, 200, 3] = np.nan
    feeds["mask"] = mask
    ending = NAN_TO_ZERO if guarded else "y = MatMul(p, v)"
    model = make_model(f"{SCORES} m = Add(s, mask) p = Softmax(m) {ending}", feeds, ZERO)
    clean = np.nan_to_num if guarded else np.asarray
    compiled_backend.check(
        model, feeds, attend(feeds, lambda scores: scores + mask, clean), **TOLERANCES
    )


def test_any_rewrite_may_be_skipped(shell):
    feeds = make_feeds(35, 20, 4, 4) | {"mask": random(35, 20)}
    shell.save(make_model(f"{SCORES} m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)", feeds))
    np.savez(shell.folder / "in.npz", **feeds)
    expected = attend(feeds, lambda scores: scores + feeds["mask"])
    for count in range(12):
        counter = f"--mlir-debug-counter=tencast-rewrite-count={count}"
        shell("run", "model.onnx", "--input", "in.npz", "-o", "out.npz", counter)
        assert_same([np.load(shell.folder / "out.npz")["y"]], expected, **TOLERANCES)
