"""Writes small models of the domain ai.onnx.ml, and checks them against ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper

from helpers.onnx_models import assert_same, open_onnxruntime


def ml_node(op_type, inputs="x", outputs="y", domain="ai.onnx.ml", **attributes):
    """Spaces part the names. An array becomes a flat list, unless it is for a tensor."""

    def convert(name, value):
        if not isinstance(value, np.ndarray):
            return value
        return onnx.numpy_helper.from_array(value) if "tensor" in name else value.ravel().tolist()

    attributes = {name: convert(name, value) for name, value in attributes.items()}
    return helper.make_node(op_type, inputs.split(), outputs.split(), domain=domain, **attributes)


def ml_model(nodes, feeds, version=1, constants=None):
    """Its outputs are what no node reads. The rows of a matrix are a free dimension."""
    read = {name for node in nodes for name in node.input}
    outputs = [name for node in nodes for name in node.output if name not in read]
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            ["rows", *array.shape[1:]] if array.ndim > 1 else array.shape,
        )
        for name, array in feeds.items()
    ]
    initializers = [onnx.numpy_helper.from_array(v, name) for name, v in (constants or {}).items()]
    declared = [onnx.ValueInfoProto(name=name) for name in outputs]
    versions = {"": 21, "ai.onnx.ml": version, "com.microsoft": 1}
    opsets = [helper.make_opsetid(name, versions[name]) for name in {n.domain for n in nodes}]
    graph = helper.make_graph(nodes, "g", inputs, declared, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def strings(*values):
    return np.array(values, object)


def assert_same_outputs(actual, expected, tolerance=1e-5):
    """As `assert_same`, but also for strings, and for lists of arrays or of dictionaries."""
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, list) and not any(isinstance(row, dict) for row in wanted):
            assert_same_outputs(got, wanted, tolerance)
            continue
        if isinstance(wanted, list):
            assert [list(row) for row in got] == [list(row) for row in wanted]
            got, wanted = (np.array([list(row.values()) for row in rows]) for rows in (got, wanted))
        if wanted.dtype == object:
            assert (got.dtype, got.shape, got.tolist()) == (object, wanted.shape, wanted.tolist())
        else:
            assert_same([got], [wanted], tolerance, tolerance)


def check_model(backend, model, *feed_sets, tolerance=1e-5):
    session, peer = backend.open(model), open_onnxruntime(model)
    for feeds in feed_sets:
        assert_same_outputs(session.run(None, feeds), peer.run(None, feeds), tolerance)


def check_ml(backend, nodes, x, *others, version=1, tolerance=1e-5):
    """Nodes with the one input `x`, which then also takes the `others`."""
    model = ml_model(nodes, {"x": x}, version)
    check_model(backend, model, *({"x": each} for each in (x, *others)), tolerance=tolerance)
