"""Models for which any other order of their operations, or any other algorithm, is wrong."""

import json

import jax
import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import (
    floats,
    make_model,
    random,
    run_onnxruntime,
)

PADDED = "Conv<pads = [1, 1, 1, 1]>"
EYE = np.eye(2, dtype=np.float32)
ATTEND = "w = Softmax(p) y = MatMul(w, v)"
VALUES = floats([1, 2], [3, 4])

# Nodes, feeds, constants and the result.
CASES = {
    "a scale that would make a weight overflow": (
        "p = MatMul(x, w) y = Mul(p, s)",
        {"x": floats([2**-10, 2**-10])},
        {"w": 4 * EYE, "s": floats(2.0**127, 1)},
        [[2.0**119, 2**-8]],
    ),
    "a scale that would make a weight vanish": (
        "p = MatMul(x, w) y = Mul(p, s)",
        {"x": floats([2.0**100, 1])},
        {"w": 2**-100 * EYE, "s": floats(2**-100, 1)},
        [[2**-100, 2**-100]],
    ),
    "a scale on products that cancel": (
        "p = MatMul(x, w) y = Mul(p, s)",
        {"x": floats([2.0**126, -(2.0**126)])},
        {"w": floats([1, 1], [1, 1]), "s": floats(100, 101)},
        [[0, 0]],
    ),
    "shifts that round": (
        "p = MatMul(x, w) q = Mul(p, s) a = Add(q, up) y = Sub(a, up)",
        {"x": floats([0.3, 0.7])},
        {"w": EYE, "s": floats(9, 3), "up": floats(1.5 * 2**23, 1.5 * 2**23 + 2)},
        [[3, 2]],
    ),
    "a batch norm's large mean": (
        "y = BatchNormalization<epsilon = 0.0>(x, scale, bias, mean, variance)",
        {"x": floats([2**23 + 1, 2**23 + 2])},
        {
            "scale": floats(0.3, 0.7),
            "bias": floats(0, 0.25),
            "mean": floats(2**23, 2**23),
            "variance": floats(1, 1),
        },
        [[0.3, 1.65]],
    ),
    "a batch norm's large mean under a tiny scale": (
        "y = BatchNormalization<epsilon = 0.0>(x, scale, bias, mean, variance)",
        {"x": floats([2**23 + 1, 2**23 + 2])},
        {
            "scale": floats(3e-7, 7e-7),
            "bias": floats(0, 0),
            "mean": floats(2**23, 2**23),
            "variance": floats(1, 1),
        },
        [[3e-7, 14e-7]],
    ),
    "a batch norm's scale that overflows with its deviation": (
        "y = BatchNormalization<epsilon = 0.0>(x, scale, zero, zero, variance)",
        {"x": floats([0, 2**-20])},
        {"scale": floats(1, 2.0**120), "zero": floats(0, 0), "variance": floats(1, 2**-20)},
        [[0, 2.0**110]],
    ),
    "keys that shrink": (
        f"c = Mul(k, s) p = MatMul(q, c) {ATTEND}",
        {"q": 1e20 * EYE, "k": 1e20 * EYE, "v": VALUES},
        {"s": np.float32(1e-5)},
        VALUES,
    ),
    "keys that grow": (
        f"c = Mul(k, s) p = MatMul(q, c) {ATTEND}",
        {"q": 1e30 * EYE, "k": 1e-30 * EYE, "v": VALUES},
        {"s": np.float32(1e20)},
        VALUES,
    ),
    "an Attention node's scale": (
        "y = Attention<scale = 1e-10, q_num_heads = 1, kv_num_heads = 1>(q, q, v)",
        {"q": 1e21 * EYE[None], "v": VALUES[None]},
        {},
        VALUES[None],
    ),
    "quantisation scales that overflow together": (
        "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)",
        {"x": np.zeros((1, 32), np.uint8)},
        {"w": np.ones((32, 32), np.int8), "s": np.float32(1e20)},
        np.zeros((1, 32)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_constants_stay_in_their_places(backend, name):
    nodes, feeds, constants, expected = CASES[name]
    model = make_model(nodes, feeds, constants, opset=23)
    backend.check(model, feeds, [np.float32(expected)], rtol=1e-6, atol=0)


def test_attention_with_a_softmax_in_float64(backend):
    feeds = {"q": random(5, 4), "k": random(4, 7), "v": random(7, 3, dtype=np.float64)}
    model = make_model(f"s = MatMul(q, k) p = Cast<to = 11>(s) {ATTEND}", feeds)
    backend.check(model, feeds)


def make_mask():
    mask = np.ones((1, 64, 24, 24), np.float32)
    mask[..., 5:14, 6:19] = 0
    return mask


@pytest.mark.parametrize("levels", [[1], [0.25, 0.5, -1], [1001, 7, -30]])
def test_a_count_or_a_stencil_is_exact(backend, levels):
    feeds = {"x": make_mask()}
    w = np.random.default_rng(0).choice(levels, (64, 64, 3, 3)).astype(np.float32)
    model = make_model(f"y = {PADDED}(x, w)", feeds, {"w": w})
    backend.check(model, feeds, rtol=0, atol=0)


@pytest.mark.parametrize("masked", [np.s_[:, :], np.s_[3, :], np.s_[:, 3]])
@pytest.mark.parametrize("in_the_graph", [False, True])
def test_a_masked_convolution_never_reads_under_its_dead_taps(backend, masked, in_the_graph):
    x, w, mask = random(1, 64, 24, 24), random(64, 64, 3, 3), np.ones((64, 64, 3, 3), np.float32)
    mask[(*masked, 2)] = 0
    if in_the_graph:
        model = make_model(f"f = Mul(w, m) y = {PADDED}(x, f)", {"x": x}, {"w": w, "m": mask})
    else:
        model = make_model(f"y = {PADDED}(x, w)", {"x": x}, {"w": w * mask})
    session = backend.open(model, threads=2)
    changed = x.copy()
    changed[0, masked[1], 14:] *= 2
    before, after = (
        session.run(None, {"x": image})[0][0, masked[0], :14] for image in (x, changed)
    )
    assert before.tobytes() == after.tobytes()


def test_the_highest_precision_rules_winograd_out(cli, tmp_path):
    w = random(64, 64, 3, 3)
    for precision in ("default", "highest"):
        tencast.export(
            lambda x, precision=precision: jax.lax.conv(x, w, (1, 1), "SAME", precision=precision),
            make_mask(),
            name=precision + "_net",
            output_dir=tmp_path / precision,
        )
        assert ("winograd" in cli("inspect", precision)) == (precision == "default")


def test_a_profile_knows_a_transposed_convolution_as_one_layer(cli, tmp_path):
    """It runs as four convolutions. Profiles count its 3x3 window as two whole strides each way."""
    x, w = random(1, 16, 6, 6), random(16, 16, 3, 3)
    model = make_model("y = ConvTranspose<strides = [2, 2]>(x, w)", {"x": x}, {"w": w})
    model.graph.node[0].name = "up"
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=x)
    cli("calibrate", "m.onnx", "--inputs", "x.npz", "-o", "p.json")
    (layer,) = json.loads((tmp_path / "p.json").read_text())["layers"]
    assert (layer["node"], layer["weights"]) == ("up", 16 * 16 * 4 * 4)

    session = tencast.InferenceSession(tmp_path / "m.onnx", quantize=tmp_path / "p.json")
    (y,), (exact,) = session.run(None, {"x": x}), run_onnxruntime(model, {"x": x})
    for down, across in np.ndindex(2, 2):
        assert 1e-3 < np.abs(y - exact)[..., down::2, across::2].max() < 0.5
