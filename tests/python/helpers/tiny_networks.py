"""Networks of the size that microcontrollers run, and ONNX Runtime's quantised forms of them."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from helpers.onnx_models import make_model


class Network:
    """Collects nodes in ONNX's text syntax. Each method gives the name of its result."""

    def __init__(self, *shape):
        self.shape, self.nodes, self.constants = shape, [], {}
        self.random = np.random.default_rng(shape)

    def op(self, operator, *operands):
        """An operand is a name, or the value of a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(f"t{len(self.nodes)} = {operator}({', '.join(names)})")
        return f"t{len(self.nodes) - 1}"

    def constant(self, value):
        self.constants[f"c{len(self.constants)}"] = value
        return f"c{len(self.constants) - 1}"

    def normal(self, *shape, deviation=1.0):
        return (deviation * self.random.standard_normal(shape)).astype(np.float32)

    def conv(self, x, depth, columns, window=(1, 1), stride=1, groups=1):
        pads = [(size - 1) // 2 for size in window] + [size // 2 for size in window]
        shape = (columns, depth // groups, *window)
        weights = self.normal(*shape, deviation=np.sqrt(2 / np.prod(shape[1:])))
        operator = f"Conv<pads={pads}, strides={[stride] * 2}, group={groups}>"
        return self.op(operator, x, weights, self.normal(columns, deviation=0.2))

    def dense(self, x, depth, columns):
        weights = self.normal(columns, depth, deviation=np.sqrt(2 / depth))
        return self.op("Gemm<transB=1>", x, weights, self.normal(columns, deviation=0.2))

    def classify(self, x, depth, classes):
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.op("Softmax", self.dense(pooled, depth, classes))

    def sample(self):
        return {"x": self.normal(*self.shape)}

    def finish(self):
        """The last node gives the output."""
        *nodes, last = self.nodes
        text = "\n".join([*nodes, "y =" + last.split("=", 1)[1]])
        model = make_model(text, self.sample(), self.constants, outputs=["float[?] y"])
        model.graph.output[0].type.tensor_type.ClearField("shape")
        for index, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{index}"
        return onnx.shape_inference.infer_shapes(model)

    def quantize(self, form="QDQ", activations="QInt8", weights="QInt8", **options):
        samples = iter([self.sample() for _ in range(4)])

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(samples, None)

        # It advises on every model, through the root logger.
        logging.disable(logging.WARNING)
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                self.finish(),
                Path(folder) / "model.onnx",
                Reader(),
                quant_format=quantization.QuantFormat[form],
                activation_type=quantization.QuantType[activations],
                weight_type=quantization.QuantType[weights],
                **{"per_channel": True, **options},
            )
            logging.disable(logging.NOTSET)
            return onnx.load(Path(folder) / "model.onnx")


def keyword_spotting(channels=64, pairs=4):
    """MLPerf Tiny's DS-CNN."""
    n = Network(1, 1, 49, 10)
    x = n.op("Relu", n.conv("x", 1, channels, (10, 4), stride=2))
    for _ in range(pairs):
        x = n.op("Relu", n.conv(x, channels, channels, (3, 3), groups=channels))
        x = n.op("Relu", n.conv(x, channels, channels))
    x = n.op("Flatten", n.op("AveragePool<kernel_shape=[25, 5]>", x))
    n.op("Softmax", n.dense(x, channels, 12))
    return n


def resnet(side=32, widths=(16, 32, 64)):
    n = Network(1, 3, side, side)
    depth = widths[0]
    x = n.op("Relu", n.conv("x", 3, depth, (3, 3)))
    for width in widths:
        stride = width // depth
        y = n.conv(n.op("Relu", n.conv(x, depth, width, (3, 3), stride)), width, width, (3, 3))
        x = n.op("Relu", n.op("Add", y, x if stride == 1 else n.conv(x, depth, width, stride=2)))
        depth = width
    n.classify(x, depth, 10)
    return n


def mobilenet():
    """A block each of the second and the third version."""
    n = Network(1, 3, 16, 16)
    limits = np.float32(0), np.float32(6)
    x = n.op("HardSwish", n.conv("x", 3, 8, (3, 3), stride=2))
    y = n.op("Clip", n.conv(x, 8, 24), *limits)
    y = n.op("Clip", n.conv(y, 24, 24, (3, 3), groups=24), *limits)
    x = n.op("Add", x, n.conv(y, 24, 8))
    y = n.op("HardSwish", n.conv(n.op("Relu", n.conv(x, 8, 16)), 16, 16, (5, 5), 2, groups=16))
    squeezed = n.op("Relu", n.conv(n.op("GlobalAveragePool", y), 16, 8))
    y = n.op("Mul", y, n.op("HardSigmoid", n.conv(squeezed, 8, 16)))
    n.classify(n.conv(y, 16, 8), 8, 10)
    return n


def autoencoder():
    n = Network(1, 64)
    x = n.op("Relu", n.dense("x", 64, 32))
    x = n.op("Tanh", n.dense(x, 32, 8))
    x = n.op("LeakyRelu", n.op("Add", n.op("MatMul", x, n.normal(8, 32)), n.normal(32)))
    n.op("Sigmoid", n.dense(x, 32, 64))
    return n


def attention(tokens=12, width=16, heads=2):
    n = Network(1, tokens, width)

    def linear(x, depth=width, columns=width):
        product = n.op("MatMul", x, n.normal(depth, columns, deviation=depth**-0.5))
        return n.op("Add", product, n.normal(columns, deviation=0.2))

    def split(x, order):
        parts = n.op("Reshape", linear(x), np.array([1, tokens, heads, -1]))
        return n.op(f"Transpose<perm={order}>", parts)

    def normalize(x):
        gain = 1 + n.normal(width, deviation=0.2)
        return n.op("LayerNormalization", x, gain, n.normal(width, deviation=0.2))

    x = normalize("x")
    scores = n.op("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]))
    weights = n.op("Softmax", n.op("Mul", scores, np.float32((width / heads) ** -0.5)))
    y = n.op("Transpose<perm=[0, 2, 1, 3]>", n.op("MatMul", weights, split(x, [0, 2, 1, 3])))
    x = n.op("Add", "x", linear(n.op("Reshape", y, np.array(n.shape))))
    hidden = n.op("Gelu", linear(normalize(x), width, 2 * width))
    n.op("Add", x, linear(hidden, 2 * width))
    return n


def segmenter():
    """Pools, resizes, pads and joins."""
    n = Network(1, 4, 12, 12)
    x = n.op("Relu", n.conv("x", 4, 8, (3, 3)))
    low = n.conv(n.op("MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>", x), 8, 8)
    smooth = n.op("AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>", low)
    scales = np.float32([1, 1, 2, 2])
    linear = n.op('Resize<mode="linear">', smooth, '""', scales)
    nearest = n.op('Resize<mode="nearest">', low, '""', scales)
    x = n.op("Concat<axis=1>", x, linear, nearest)
    x = n.op("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 2]))
    x = n.op("Slice", n.conv(x, 24, 6), np.array([1]), np.array([12]), np.array([3]))
    n.op("ReduceMean", x, np.array([2]))
    return n
