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

# The node tests leave most of ai.onnx.ml out. Each entry is a graph's inputs and its nodes.
SVM = """support_vectors=[1., 2., 3., 4., 5., 6.], kernel_type="RBF", kernel_params=[0.5, 0., 3.]"""
CLASSICAL = [
    (
        "float[n, 2] x",
        """z, s = ml.LinearClassifier<coefficients=[1., 2., 3., 4.], intercepts=[0., 1.],
                                      classlabels_strings=["a", "b"], post_transform="SOFTMAX">(x)
           y = ml.ZipMap<classlabels_strings=["a", "b"]>(s)""",
    ),
    ("float[n, 2] x", "y = ml.LinearRegressor<coefficients=[1., 2.], intercepts=[0.]>(x)"),
    (
        "float[n, 2] x",
        f"""z, y = ml.SVMClassifier<{SVM}, vectors_per_class=[1, 1, 1], rho=[0., 1., 2.],
                coefficients=[1., 2., 3., 4., 5., 6.], prob_a=[1., 2., 3.], prob_b=[0., 1., 2.],
                classlabels_ints=[4, 5, 6]>(x)""",
    ),
    (
        "float[n, 2] x",
        f"y = ml.SVMRegressor<{SVM}, n_supports=3, coefficients=[1., 2., 3.], rho=[0.]>(x)",
    ),
    (
        "float[n, 2] x",
        """a = ml.Imputer<imputed_value_floats=[1., 2.], replaced_value_float=0.>(x)
           b = ml.Scaler<offset=[1., 2.], scale=[3., 4.]>(a)
           c = ml.Normalizer<norm="L2">(b)
           y = ml.FeatureVectorizer<inputdimensions=[1, 3]>(x, c)""",
    ),
    (
        "string[n, 2] x",
        """a = ml.CategoryMapper<cats_strings=["a", "b"], cats_int64s=[1, 99999]>(x)
           y = ml.OneHotEncoder<cats_int64s=[1, 99999, -1], zeros=0>(a)""",
    ),
    ("map(string, float) x", """y = ml.DictVectorizer<string_vocabulary=["a", "b"]>(x)"""),
    ("map(int64, float) x", """y = ml.CastMap<map_form="SPARSE", max_map=3>(x)"""),
]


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

    for inputs, nodes in CLASSICAL:
        header = '<ir_version: 10, opset_import: ["ai.onnx.ml" : 1]>'
        text = f"{header} g ({inputs}) => (y) {{ {nodes.replace('ml.', 'ai.onnx.ml.')} }}"
        yield ONNX_MODEL, onnx.parser.parse_model(text).SerializeToString()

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
