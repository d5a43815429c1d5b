"""Batches that run item by item, against ONNX Runtime."""

import json

import numpy as np
import pytest

import tencast
from helpers.onnx_models import assert_same, make_model, random, run_onnxruntime
from helpers.small_models import save

IMAGES = (3, 8, 64, 64)
CONSTANTS = {
    "w": random(64, 8, 3, 3) / 9,
    "square": random(64, 64, 1, 1) / 8,
    "head": random(64, 10),
    "zero": [0],
    "one": [1],
    "back": [-1],
    "far": [-100],
    "windows": [-1, 16, 4096],
    "end": [100],
    "row": [0, 0, 1, 0, 0, 0, 0, 0],
    "image": [1, 0, 0, 0, -1, 0, 0, 0],
}
START = "c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) d = Conv(r, square)"
ENDINGS = {
    "head": "p = GlobalAveragePool(d) f = Flatten(p) y = MatMul(f, head)",
    "residual and gate": "p = GlobalAveragePool(d) g = Mul(r, p) e = Conv(g, square) y = Add(e, r)",
    "concatenation": "j = Concat<axis=1>(d, x, r) y = MaxPool<kernel_shape=[2,2]>(j)",
    "batch statistics": "m = ReduceMean(d, zero) s = Sub(d, m) y = Conv(s, square)",
    "reversed batch": "b = Slice(d, back, far, zero, back) s = Add(b, r) y = Conv(s, square)",
    "shifted batch": "b = Pad(d, image) s = Add(b, r) y = Conv(s, square)",
    "first item": "b = Slice(d, zero, one, zero) s = Add(b, r) y = Conv(s, square)",
    "joined batches": "j = Concat<axis=0>(d, r) y = Conv(j, square)",
    "windows": """a = Reshape(d, windows) t = Transpose<perm=[0,2,1]>(a) s = MatMul(a, t)
        y = ReduceMax(s, back)""",
    "a view": "t = Transpose<perm=[0,2,3,1]>(d) u = Pad(t, row) y = Transpose<perm=[1,0,2,3]>(u)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_items_stay_apart_only_where_they_are(compiled_backend, ending, shell):
    feeds = {"x": random(*IMAGES)}
    model = make_model(f"{START} {ENDINGS[ending]}", feeds, CONSTANTS, ("y", "r"))
    shell.save(model)
    assert (
        "graph.loop" in shell("inspect", "model.onnx", "--mlir-print-ir-after=split-batch").stderr
    )
    compiled_backend.check(model, feeds, rtol=1e-4, atol=1e-3)


def test_a_free_batch_needs_the_memory_of_one_item(cli, tmp_path):
    model = make_model(f"{START} {ENDINGS['head']}", {"x": random(*IMAGES)}, CONSTANTS)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "item"
    save(model, tmp_path / "model.onnx")
    cli("compile", "model.onnx", "-o", "out", "--dim", "item=0..64")
    memory = json.loads((tmp_path / "out" / "model.json").read_text())["memory"]["activations"]
    assert memory < 3 * 64 * 64 * 64 * 4
    session = tencast.InferenceSession(str(tmp_path / "out"))
    for batch in (1, 5):
        feeds = {"x": random(batch, *IMAGES[1:])}
        assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), 1e-4, 1e-3)
    assert session.run(None, {"x": np.zeros((0, *IMAGES[1:]), np.float32)})[0].shape == (0, 10)
