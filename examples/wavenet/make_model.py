"""Writes a streaming WaveNet of the size that Neural Amp Modeler calls standard, as ONNX.

The weights are random, from a fixed seed. Each layer's history is an input `past.N`, and its next
value is an output `next.N`.
"""

import argparse
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

TAPS = 3
DILATIONS = [2**i for i in range(10)]
STACKS = [(16, 8), (8, 1)]  # The channels of each stack's layers, and of its head.


class _Graph:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.histories: list[list[int]] = []

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def weights(self, *shape: int) -> str:
        bound = np.prod(shape[1:]) ** -0.5
        return self.constant(self.random.uniform(-bound, bound, shape).astype(np.float32))

    def add(self, kind: str, *inputs: str, output: str = "", dilation: int = 0) -> str:
        name = f"{kind}_{len(self.nodes)}"
        dilations = [dilation] if dilation else None
        node = helper.make_node(kind, inputs, [output or name], name, dilations=dilations)
        self.nodes.append(node)
        return output or name

    def mix(self, x: str, inputs: int, outputs: int, bias: bool = False, output: str = "") -> str:
        biases = [self.weights(outputs)] if bias else []
        return self.add("Conv", x, self.weights(outputs, inputs, 1), *biases, output=output)

    def convolve_stream(self, x: str, channels: int, dilation: int) -> str:
        """A causal convolution, which keeps the samples that its next call needs."""
        index, length = len(self.histories), (TAPS - 1) * dilation
        self.histories.append([1, channels, length])
        samples = f"samples.{index}"
        self.nodes.append(helper.make_node("Concat", [f"past.{index}", x], [samples], axis=2))
        start_end_axis = (self.constant(np.array([n], np.int64)) for n in (-length, 2**63 - 1, 2))
        self.add("Slice", samples, *start_end_axis, output=f"next.{index}")
        weights = self.weights(channels, channels, TAPS), self.weights(channels)
        return self.add("Conv", samples, *weights, dilation=dilation)


def make_wavenet(seed: int = 0) -> onnx.ModelProto:
    graph = _Graph(seed)
    x, width, head = "x", 1, ""
    for channels, head_channels in STACKS:
        is_last = head_channels == 1
        x, width = graph.mix(x, width, channels), channels
        for dilation in DILATIONS:
            z = graph.convolve_stream(x, channels, dilation)
            z = graph.add("Tanh", graph.add("Add", z, graph.mix("x", 1, channels)))
            head = graph.add("Add", head, z) if head else z
            if not (is_last and dilation == DILATIONS[-1]):
                x = graph.add("Add", x, graph.mix(z, channels, channels, bias=True))
        head = graph.mix(head, channels, head_channels, is_last, "y" if is_last else "")

    def declare(audio: str, history: str) -> list[onnx.ValueInfoProto]:
        shapes: dict[str, Sequence[int | str]] = {audio: (1, 1, "block")}
        shapes |= {f"{history}.{index}": shape for index, shape in enumerate(graph.histories)}
        kind = onnx.TensorProto.FLOAT
        return [helper.make_tensor_value_info(name, kind, shape) for name, shape in shapes.items()]

    body = helper.make_graph(
        graph.nodes, "wavenet", declare("x", "past"), declare("y", "next"), graph.constants
    )
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the file to write")
    onnx.save(make_wavenet(), parser.parse_args().path)
