"""Small models with known answers, for the tests of sessions, commands and bundles."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def value(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def build(nodes, inputs, outputs, **constants):
    initializers = [numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def save(model, path, **options):
    onnx.save(model, path, **options)
    return path


def sample(*shape, seed=0):
    """Small whole numbers, so that sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


class Network:
    """Two layers: x [rows, 8] to y [rows, 5]."""

    def __init__(self, rows=3, hidden=64, seed=1):
        self.first, self.second = sample(8, hidden, seed=seed), sample(hidden, 5, seed=seed + 100)
        self.model = build(
            [
                node("MatMul", ["x", "first"], ["product"], "layer1"),
                node("Relu", ["product"], ["hidden"], "relu"),
                node("MatMul", ["hidden", "second"], ["y"], "layer2"),
            ],
            [value("x", [rows, 8])],
            [value("y", [rows, 5])],
            first=self.first,
            second=self.second,
        )
        self.bytes = self.model.SerializeToString()

    def __call__(self, x):
        return np.maximum(x @ self.first, 0) @ self.second

    def check(self, session, rows=3, seed=0):
        x = sample(rows, 8, seed=seed)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], self(x), strict=True)


def identity(shape, dtype=np.float32, name="x"):
    return build(
        [node("Identity", [name], ["y"])], [value(name, shape, dtype)], [value("y", shape, dtype)]
    )


def sum_and_difference(shape):
    return build(
        [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["difference"])],
        [value("a", shape), value("b", shape)],
        [value("sum", shape), value("difference", shape)],
    )


TABLE = sample(10, 4)


def lookup():
    """Rows of TABLE."""
    return build(
        [node("Gather", ["table", "ids"], ["rows"], "embedding")],
        [value("ids", [2], np.int64)],
        [value("rows", [2, 4])],
        table=TABLE,
    )


def pairs():
    """x [n] as y [n/2, 2], which an odd n cannot be."""
    return build(
        [node("Reshape", ["x", "shape"], ["y"])],
        [value("x", ["n"])],
        [value("y", [None, 2])],
        shape=np.array([-1, 2]),
    )


HOSTILE_NAMES = [
    *("x", "X", "x_2", "x.", "x_SIZE", "x_data", "COUNT", "MEM_ALIGN", "run", "0", "int", "_"),
    *("入力", "a b", "a/b", "*/ #error /*", "line\n#error", "splice*\\\n/", "tri??/", "%s{0}"),
    *('"', "nul\0", "@NAME@"),
]

# Its slice starts before the beginning if n is below 8.
LAST_EIGHT = """g (float[n] x) => (float[m] y, int64[1] frames)
  <int64[1] eight = {8}, int64[1] three = {3}> {
  n = Shape(x)  start = Sub(n, eight)  y = Slice(x, start, n)  frames = Div(start, three) }"""
