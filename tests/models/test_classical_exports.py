"""Exports of scikit-learn, XGBoost, LightGBM and CatBoost, against ONNX Runtime."""

import pytest
from classical_exports import EXPORTS, export_dictionary_pipeline
from onnxruntime.capi import onnxruntime_pybind11_state as state

import tencast
from helpers.classical import assert_same_outputs
from helpers.onnx_models import open_onnxruntime


# The models are fitted too briefly to converge.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXPORTS)
def test_export(name):
    model, feeds = EXPORTS[name]()
    session, peer = tencast.InferenceSession(model.SerializeToString()), open_onnxruntime(model)
    for rows in None, 1, 0:
        batch = {port: array[:rows] for port, array in feeds.items()}
        try:
            expected = peer.run(None, batch)
        except (state.Fail, state.InvalidArgument, state.RuntimeException):
            # ONNX Runtime refuses an empty batch for many graphs.
            if rows == 0:
                return
            raise
        assert_same_outputs(session.run(None, batch), expected, tolerance=1e-4)


def test_a_pipeline_that_takes_a_dictionary():
    model = export_dictionary_pipeline()
    session, peer = tencast.InferenceSession(model.SerializeToString()), open_onnxruntime(model)
    feeds = {"X": {"naïve": 2.0, "unseen": 5.0, "b": 0.5}}
    assert_same_outputs(session.run(None, feeds), peer.run(None, feeds))
