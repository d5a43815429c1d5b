"""A program that catches ONNX Runtime's exceptions catches Tencast's in the same cases."""

import pickle

import numpy as np
import pytest

import tencast
from helpers.onnx_models import floats, ints, parse, serialize
from helpers.runtimes import on_both, open_text

RELU = "g (float[n,2] x) => (float[n,2] y) { y = Relu(x) }"
X = np.ones((1, 2), np.float32)
UNRELATED = {"InvalidArgument", "NoSuchFile", "InvalidProtobuf", "InvalidGraph"}


def assert_raises(ort, name, call, *arguments):
    kinds = ort.capi.onnxruntime_pybind11_state
    with pytest.raises(getattr(kinds, name)) as caught:
        call(*arguments)
    assert isinstance(caught.value, tencast.Error) == (ort is tencast)
    if name != "Fail":
        assert not any(isinstance(caught.value, getattr(kinds, n)) for n in UNRELATED - {name})
    return caught.value


@on_both
def test_files(ort, tmp_path):
    path = tmp_path / "net.onnx"
    assert_raises(ort, "NoSuchFile", ort.InferenceSession, path)
    for content in b"not a model at all", serialize(parse(RELU))[:-5]:
        path.write_bytes(content)
        assert_raises(ort, "InvalidProtobuf", ort.InferenceSession, path)
        assert_raises(ort, "InvalidProtobuf", ort.InferenceSession, content)


@on_both
@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("Unheard(x)", "InvalidGraph"),
        ("Concat(x, x)", "InvalidGraph"),
        ("local.Unheard(x)", "Fail"),
        ("Add(x, w)", "Fail"),
    ],
)
def test_graphs(ort, node, kind, tmp_path):
    path = tmp_path / "net.onnx"
    path.write_bytes(serialize(parse(f"g (float[2] x, float[3] w) => (float[2] y) {{y = {node}}}")))
    assert_raises(ort, kind, ort.InferenceSession, path)


@on_both
def test_feeds(ort):
    run = open_text(ort, RELU).run
    for feeds in {"x": X, "z": X}, {"x": X.astype(float)}, {"x": X[0]}, {"x": X.T}:
        assert_raises(ort, "InvalidArgument", run, None, feeds)
    error = assert_raises(ort, "InvalidArgument", run, ["z"], {"x": X})
    assert type(pickle.loads(pickle.dumps(error))) is type(error)
    for feeds in {}, {"z": X}:
        with pytest.raises(ValueError, match="'x'"):
            run(None, feeds)


@on_both
def test_failed_calls(ort):
    run = open_text(ort, "g (float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }").run
    assert_raises(ort, "InvalidArgument", run, None, {"x": floats(1, 2), "i": ints(5)})
    options = ort.RunOptions()
    options.terminate = True
    assert_raises(ort, "Fail", run, None, {"x": floats(1, 2), "i": ints(0)}, options)
    run = open_text(ort, "g (float[n] x, float[m] w) => (float[k] y) { y = Add(x, w) }").run
    error = assert_raises(ort, "Fail", run, None, {"x": floats(1, 2), "w": floats(1, 2, 3)})
    assert type(error).__name__ == "Fail"


@on_both
def test_cancelled_opening(ort):
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    assert_raises(ort, "ModelLoadCanceled", ort.InferenceSession, serialize(parse(RELU)), options)


@on_both
def test_outputs_have_the_names_that_the_model_gives_their_extents(ort):
    """optimum evaluates them to allocate its buffers."""
    model = parse("g (float[n,2] x) => (float[a,b] y) { y = Concat<axis=0>(x, x) }")
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "n + n"
    assert ort.InferenceSession(serialize(model)).get_outputs()[0].shape == ["n + n", 2]
