"""Runs one test on ONNX Runtime and on Tencast, so that what it asserts is true of both."""

import onnxruntime
import pytest

import tencast
from helpers.onnx_models import parse, serialize

on_both = pytest.mark.parametrize("ort", [onnxruntime, tencast], ids=["onnxruntime", "tencast"])


def open_text(ort, text, profile_prefix=None, **keywords):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2  # With one, ONNX Runtime refuses `run_async`.
    options.log_severity_level = 4
    if profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_prefix)
    return ort.InferenceSession(serialize(parse(text)), options, **keywords)
