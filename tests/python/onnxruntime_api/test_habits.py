"""What libraries get away with on ONNX Runtime, and their users cannot patch."""

import queue

import numpy as np
import pytest

from helpers.onnx_models import assert_same, floats, parse, serialize
from helpers.runtimes import on_both, open_text

TWICE = "g (float[n] x) => (float[n] y, float[n] y) { y = Neg(x) }"
X = floats(1, 2)


@on_both
@pytest.mark.filterwarnings("ignore::UserWarning:onnxruntime")
def test_loose_options(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    session = ort.InferenceSession(serialize(parse(TWICE)), options, "CPUExecutionProvider")
    assert_same(session.run(["y"], {"x": X}), [-X])


@on_both
def test_loose_calls(ort):
    session, done = open_text(ort, TWICE), queue.Queue()
    assert_same(session.run(["y"], {"x": X, "token_type_ids": None}), [-X])
    assert len({*session.get_inputs(), *session.get_inputs(), session.get_modelmeta()}) == 2

    value = session.create_ortvalue_from_shape_and_type([2], np.float32, "cpu")
    value.update_inplace(X)
    assert_same([y.numpy() for y in session.run_with_ort_values(None, {"x": value})], [-X, -X])

    session.run_async({"y": 0}.keys(), {"x": X}, lambda results, *_: done.put(results), None)
    assert_same(done.get(timeout=60), [-X])
