"""Sessions of `onnx.ModelProto`s, and of .pt2 files where there is no PyTorch."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tencast
from helpers.onnx_models import parse


def make_model():
    model = parse("g (float[n,300] x) => (y) { a = Add(x, raw) y = Mul(a, listed) }")
    raw = numpy_helper.from_array(np.arange(300, dtype=np.float32), "raw")
    model.graph.initializer.extend([raw, helper.make_tensor("listed", raw.data_type, [], [2])])
    helper.set_model_props(model, {"kind": "test"})
    return model


def test_a_model_proto_runs_unchanged_and_is_not_cached(cache_dir):
    model = make_model()
    session = tencast.InferenceSession(model)
    (y,) = session.run(None, {"x": np.ones((1, 300), np.float32)})
    np.testing.assert_array_equal(y[0], 2 * np.arange(1, 301))
    assert session.get_modelmeta().custom_metadata_map == {"kind": "test"}
    assert model == make_model() and not list(cache_dir.iterdir())


def test_external_data_must_be_loaded(tmp_path):
    onnx.save(make_model(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(tencast.Error, match="external data of 'raw' is not loaded"):
        tencast.InferenceSession(onnx.load(tmp_path / "m.onnx", load_external_data=False))
    tencast.InferenceSession(onnx.load(tmp_path / "m.onnx"))


def test_a_model_holds_only_for_the_sizes_that_it_was_exported_for():
    model = make_model()
    entry = model.graph.metadata_props.add(key="tencast.range.n", value="2..4")
    session = tencast.InferenceSession(model)
    session.run(None, {"x": np.ones((4, 300), np.float32)})
    for rows in 1, 5:
        with pytest.raises(tencast.Error, match="'n' must be between 2 and 4"):
            session.run(None, {"x": np.ones((rows, 300), np.float32)})
    entry.value = "4..2"
    with pytest.raises(tencast.Error, match="is not valid"):
        tencast.InferenceSession(model)


def test_a_model_holds_only_for_sizes_that_pass_its_guards():
    model = make_model()
    entry = model.graph.metadata_props.add(key="tencast.guard.n odd", value="mod('x:0', 2) - (1)")
    session = tencast.InferenceSession(model)
    session.run(None, {"x": np.ones((3, 300), np.float32)})
    with pytest.raises(tencast.Error, match="exported only for sizes with n odd"):
        session.run(None, {"x": np.ones((4, 300), np.float32)})
    entry.value = "'x:2'"
    with pytest.raises(tencast.Error, match="an axis that no input has"):
        tencast.InferenceSession(model)


def test_a_pt2_file_needs_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("TENCAST_PYTHON", "/bin/false")
    (tmp_path / "net.pt2").write_bytes(b"PK\3\4")
    with pytest.raises(tencast.Error, match=r"net\.pt2: .*Install tencast\[torch\]"):
        tencast.InferenceSession(tmp_path / "net.pt2")
