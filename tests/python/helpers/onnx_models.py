"""Writes small ONNX models as text, and runs them on the references and on this CPU."""

from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import tencast
from tencast._internal import interpret


def parse(text, opset=21):
    """A model from a graph, and any functions of the domain `local`, in ONNX's text syntax."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n'
    return onnx.parser.parse_model(header + text)


def serialize(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def run_interpreted(model, feeds):
    return interpret(serialize(model), feeds)


def run_compiled(model, feeds, threads=1, **options):
    return tencast.InferenceSession(serialize(model), threads=threads, **options).run(None, feeds)


def open_onnxruntime(model):
    """With no rewriting of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(serialize(model), options)


def run_onnxruntime(model, feeds):
    return open_onnxruntime(model).run(None, feeds)


def open_reference(model):
    """ONNX's reference implementation, as a function from feeds to outputs."""
    return partial(ReferenceEvaluator(model).run, None)


def make_model(nodes, feeds, constants=None, outputs=("y",), opset=21, free=False):
    """A model whose inputs fit `feeds`. With `free`, their extents are free dimensions.

    An output has no declared type, unless it is written as in "float[2] y".
    """
    model = parse(f"g () => ({', '.join(outputs)}) {{ {nodes} }}", opset)
    for name, array in feeds.items():
        shape = [f"n{extent}" if free and extent > 1 else extent for extent in array.shape]
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    for name, array in (constants or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def name_axes(model, **inputs):
    """Makes axes free. Each keyword is an input, and maps its axes to their names."""
    ports = {port.name: port for port in model.graph.input}
    for port, names in inputs.items():
        for axis, name in names.items():
            ports[port].type.tensor_type.shape.dim[axis].dim_param = name
    return model


def declare_output_types(model, arrays):
    for output, array in zip(model.graph.output, arrays, strict=True):
        output.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)


def random(*shape, dtype=np.float32):
    generator = np.random.default_rng([len(shape), *shape])
    if np.issubdtype(dtype, np.integer):
        return generator.integers(max(np.iinfo(dtype).min, -100), 100, shape, dtype)
    return generator.standard_normal(shape).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    """Lists of arrays agree in type and shape; in value exactly, unless they hold floats."""
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)
