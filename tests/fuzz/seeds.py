"""Writes the fuzzer's first inputs into a folder: small models, and tensors in each format."""

import hashlib
import io
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from helpers.tflite_stateful_cases import CASES

# The first byte of an input, as in Fuzzer.cpp.
ONNX_MODEL, ONNX_TENSOR, NUMPY_ARRAYS, LITERAL, TFLITE_MODEL = READERS = range(5)
MAX_BYTES = 32768


def to_tensor(value, name):
    is_stored = isinstance(value, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(value) if is_stored else np.asarray(value)
    return onnx.numpy_helper.from_array(array, name)


def vary(case):
    """The model; with all inputs but the first as constants; with that one free; and folded."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    yield model
    ports = model.graph.input
    if not ports or not all(port.type.HasField("tensor_type") for port in ports):
        return
    first, *rest = map(to_tensor, case.data_sets[0][0], [port.name for port in ports])
    model.graph.initializer.extend(rest)
    yield model
    for dim in ports[0].type.tensor_type.shape.dim:
        dim.dim_param = f"n{dim.dim_value}"
    yield model
    model.graph.initializer.append(first)
    yield model


def make_seeds():
    for case in load_model_tests(kind="node"):
        for model in vary(case):
            yield ONNX_MODEL, model.SerializeToString()

    for case in CASES.values():
        yield TFLITE_MODEL, case.make()[0]

    for element in onnx.helper.get_all_tensor_dtypes() - {onnx.TensorProto.STRING}:
        array = np.arange(6).reshape(2, 3).astype(onnx.helper.tensor_dtype_to_np_dtype(element))
        yield ONNX_TENSOR, to_tensor(array, "x").SerializeToString()
        yield ONNX_TENSOR, onnx.helper.make_tensor("x", element, [6], [1] * 6).SerializeToString()
        for write in (np.save, np.savez, np.savez_compressed):
            file = io.BytesIO()
            write(file, array.T)
            yield NUMPY_ARRAYS, file.getvalue()

    for element in range(25):
        for text in (b"1", b"0.5,-inf,nan", b"[[1, 0], [-1, 1]]"):
            yield LITERAL + len(READERS) * element, text


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for reader, content in make_seeds():
        if len(content) < MAX_BYTES:
            seed = bytes([reader]) + content
            (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
