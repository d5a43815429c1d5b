"""ONNX Runtime's results for a graph, and how far from them another right answer may lie.

One fixed tolerance would be too loose for most graphs, or too tight for those that cancel. So each
output's is measured: it is how far the output moves when noise is put on the operands and the
result of every operator that rounds. Where nothing rounds, it is zero.
"""

import itertools

import numpy as np
import onnx
from onnx import helper

from helpers.onnx_models import open_onnxruntime

from .builder import ROUNDING

# 256 roundings of a float32: room for sums of thousands of terms in any order, and for Winograd.
NOISE = 2.0**-16
NOISY_RUNS = 4
# An output that moves by more than this share of its size no longer moves in proportion to the
# noise: its digits are all rounding error. Only its shape, type and NaNs are checked.
SWAMPED = 0.1
FLOAT_MAX = float(np.finfo(np.float32).max)

# ONNX Runtime approximates these to an absolute error, not a relative one.
APPROXIMATED = {"Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Elu", "LogSoftmax"}


def _with_noise(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    nodes, numbers = [], itertools.count(1)

    def disturb(name, op="Mul", result=None):
        number, centre = next(numbers), float(op == "Mul")
        noise, result = f"noise{number}", result or f"noisy{number}"
        bounds = {"low": centre - NOISE, "high": centre + NOISE, "seed": number * 7919.0}
        nodes.append(helper.make_node("RandomUniformLike", [name], [noise], **bounds))
        nodes.append(helper.make_node(op, [name, noise], [result]))
        return result

    for node in graph.node:
        result = node.output[0]
        if node.op_type not in ROUNDING or types[result] != onnx.TensorProto.FLOAT:
            nodes.append(node)
            continue
        # Axes and exponents are left alone.
        has_parameter = node.op_type.startswith(("Reduce", "Pow", "CumSum"))
        for i in range(1 if has_parameter else len(node.input)):
            node.input[i] = disturb(node.input[i])
        node.output[0] = rounded = f"{result}_rounded"
        nodes.append(node)
        disturb(disturb(rounded, "Add") if node.op_type in APPROXIMATED else rounded, "Mul", result)
    noisy = helper.make_graph(nodes, "noisy", graph.input, model.graph.output, graph.initializer)
    return helper.make_model(noisy, ir_version=model.ir_version, opset_imports=model.opset_import)


def _tolerance(output, noisy_outputs):
    assert np.isfinite(output).all(), "the graph overflows"
    movement = float(np.abs(np.array(noisy_outputs) - output).max())
    return movement if movement <= SWAMPED * max(np.abs(output).max(), 1) else FLOAT_MAX


class Expectation:
    """The outputs for one set of inputs, each with its tolerance."""

    def __init__(self, names, outputs, noisy_runs):
        self.names, self.outputs = names, outputs
        self.tolerances = [
            _tolerance(output, [run[i] for run in noisy_runs]) for i, output in enumerate(outputs)
        ]

    def check(self, actual, label, expected=None):
        """Asserts that `actual` is close to ONNX Runtime's outputs, or to `expected`."""
        rows = zip(self.names, actual, expected or self.outputs, self.tolerances, strict=True)
        for name, ours, theirs, tolerance in rows:
            np.testing.assert_allclose(
                ours, theirs, rtol=0, atol=tolerance, strict=True, err_msg=f"{label}: '{name}'"
            )


def expectations(graph):
    """Yields each of the graph's sizes with its Expectation."""
    plain, noisy = open_onnxruntime(graph.model), open_onnxruntime(_with_noise(graph.model))
    names = [output.name for output in graph.model.graph.output]
    for size in graph.sizes:
        noisy_runs = [noisy.run(None, size.feeds) for _ in range(NOISY_RUNS)]
        yield size, Expectation(names, plain.run(None, size.feeds), noisy_runs)
