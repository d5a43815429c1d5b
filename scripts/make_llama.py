"""Writes a float32 ONNX model of Llama-3.2-1B's architecture, with random weights: about 5 GB.

Usage: make_llama.py OUT.onnx [--layers N] [--hidden N] ...

The weights are streamed into OUT.onnx.data. The model takes `input_ids` [1, seq] and a key and a
value `past.N.*` [1, kv_heads, past, head_size] for each layer. It gives `logits` and `present.N.*`.
"""

import argparse
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

ROWS_AT_ONCE = 4096
ALIGNMENT = 4096


@dataclass(frozen=True)
class Sizes:
    layers: int = 16
    hidden: int = 2048
    intermediate: int = 8192
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128256

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads


def get_frequencies(head_size: int) -> NDArray[np.float32]:
    """Llama 3's: waves longer than its first context of 8,192 tokens are 32 times slower."""
    plain = 500000.0 ** -(np.arange(0, head_size, 2) / head_size)
    share = np.clip((8192 * plain / (2 * np.pi) - 1) / 3, 0, 1)
    return np.asarray(plain * (share + (1 - share) / 32), np.float32)


class Builder:
    def __init__(self, sizes: Sizes, data: BinaryIO) -> None:
        self.sizes, self.data = sizes, data
        self.graph = onnx.GraphProto(name="llama")
        self.random = np.random.default_rng(0)

    def node(self, name: str, operator: str, *inputs: str, **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, name: str, *shape: int, spread: float, mean: float = 0) -> str:
        self.data.write(bytes(-self.data.tell() % ALIGNMENT))
        offset = self.data.tell()
        for first in range(0, shape[0], ROWS_AT_ONCE):
            rows = min(ROWS_AT_ONCE, shape[0] - first)
            values = self.random.random((rows, *shape[1:]), np.float32)
            values *= 2 * spread
            values += mean - spread
            self.data.write(values.data)
        tensor = self.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {
            "location": Path(self.data.name).name,
            "offset": offset,
            "length": self.data.tell() - offset,
        }
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return name

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        weight = self.weight(f"{name}.weight", rows, columns, spread=(3 / rows) ** 0.5)
        return self.node(name, "MatMul", x, weight)

    def norm(self, name: str, x: str) -> str:
        square = self.node(f"{name}/square", "Mul", x, x)
        mean = self.node(f"{name}/mean", "ReduceMean", square, self.constant([-1]))
        shifted = self.node(f"{name}/epsilon", "Add", mean, self.constant(1e-5, np.float32))
        unit = self.node(f"{name}/unit", "Div", x, self.node(f"{name}/root", "Sqrt", shifted))
        scale = self.weight(f"{name}.weight", self.sizes.hidden, spread=0.1, mean=1)
        return self.node(name, "Mul", unit, scale)

    def split_heads(self, name: str, x: str, heads: int) -> str:
        x = self.linear(name, x, self.sizes.hidden, heads * self.sizes.head_size)
        shape = self.constant([1, -1, heads, self.sizes.head_size])
        x = self.node(f"{name}/heads", "Reshape", x, shape)
        return self.node(f"{name}/by_head", "Transpose", x, perm=[0, 2, 1, 3])

    def rotate(self, name: str, x: str) -> str:
        half, last = self.sizes.head_size // 2, self.constant([-1])
        start, middle, end = (self.constant([at]) for at in (0, half, 2 * half))
        low = self.node(f"{name}/low", "Slice", x, start, middle, last)
        high = self.node(f"{name}/high", "Slice", x, middle, end, last)
        minus = self.node(f"{name}/minus", "Neg", high)
        turned = self.node(f"{name}/turned", "Concat", minus, low, axis=-1)
        along = self.node(f"{name}/along", "Mul", x, "cos")
        return self.node(name, "Add", along, self.node(f"{name}/across", "Mul", turned, "sin"))

    def remember(self, layer: int, kind: str, new: str) -> str:
        """Appends to the cache, and gives it an axis for the heads that share it."""
        past = f"past.{layer}.{kind}"
        present = self.node(f"present.{layer}.{kind}", "Concat", past, new, axis=2)
        for ports, name, length in (
            (self.graph.input, past, "past"),
            (self.graph.output, present, "total"),
        ):
            shape: list[int | str] = [1, self.sizes.kv_heads, length, self.sizes.head_size]
            ports.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return self.node(f"{present}/shared", "Unsqueeze", present, self.constant([2]))

    def attend(self, layer: int, x: str) -> str:
        sizes, name = self.sizes, f"layers.{layer}/attention"
        query = self.rotate(f"{name}/q_rotated", self.split_heads(f"{name}/q", x, sizes.heads))
        key = self.rotate(f"{name}/k_rotated", self.split_heads(f"{name}/k", x, sizes.kv_heads))
        keys = self.remember(layer, "key", key)
        values = self.remember(layer, "value", self.split_heads(f"{name}/v", x, sizes.kv_heads))

        groups = [1, sizes.kv_heads, sizes.heads // sizes.kv_heads, -1, sizes.head_size]
        query = self.node(f"{name}/groups", "Reshape", query, self.constant(groups))
        keys = self.node(f"{name}/keys", "Transpose", keys, perm=[0, 1, 2, 4, 3])
        x = self.node(f"{name}/scores", "MatMul", query, keys)
        x = self.node(f"{name}/scaled", "Mul", x, self.constant(sizes.head_size**-0.5, np.float32))
        x = self.node(f"{name}/masked", "Where", "visible", x, self.constant(-np.inf, np.float32))
        x = self.node(f"{name}/softmax", "Softmax", x, axis=-1)
        x = self.node(f"{name}/mixed", "MatMul", x, values)
        x = self.node(f"{name}/by_token", "Transpose", x, perm=[0, 3, 1, 2, 4])
        x = self.node(f"{name}/joined", "Reshape", x, self.constant([1, -1, sizes.hidden]))
        return self.linear(f"{name}/o", x, sizes.hidden, sizes.hidden)

    def feed_forward(self, name: str, x: str) -> str:
        hidden, inner = self.sizes.hidden, self.sizes.intermediate
        gate = self.linear(f"{name}/gate", x, hidden, inner)
        silu = self.node(f"{name}/silu", "Mul", gate, self.node(f"{name}/sigmoid", "Sigmoid", gate))
        gated = self.node(f"{name}/gated", "Mul", silu, self.linear(f"{name}/up", x, hidden, inner))
        return self.linear(f"{name}/down", gated, inner, hidden)

    def add_positions(self) -> None:
        """Defines `cos`, `sin`, and `visible`, which says what each token attends to."""
        zero, one = self.constant(0), self.constant(1)
        seq = self.node("seq", "Gather", self.node("ids_shape", "Shape", "input_ids"), one)
        cache_shape = self.node("past_shape", "Shape", "past.0.key")
        past = self.node("past", "Gather", cache_shape, self.constant(2))
        total = self.node("total", "Add", past, seq)
        positions = self.node("positions", "Range", past, total, one)
        column = self.node("column", "Unsqueeze", positions, self.constant([1]))
        self.node("visible", "LessOrEqual", self.node("all", "Range", zero, total, one), column)
        frequencies = self.constant(np.tile(get_frequencies(self.sizes.head_size), 2), np.float32)
        times = self.node("times", "Cast", column, to=TensorProto.FLOAT)
        angles = self.node("angles", "Mul", times, frequencies)
        self.node("cos", "Cos", angles)
        self.node("sin", "Sin", angles)

    def build(self) -> onnx.ModelProto:
        sizes, declare = self.sizes, helper.make_tensor_value_info
        self.graph.input.append(declare("input_ids", TensorProto.INT64, [1, "seq"]))
        self.graph.output.append(declare("logits", TensorProto.FLOAT, [1, "seq", sizes.vocabulary]))
        self.add_positions()
        table = self.weight("embedding.weight", sizes.vocabulary, sizes.hidden, spread=0.04)
        x = self.node("embedding", "Gather", table, "input_ids")
        for layer in range(sizes.layers):
            name = f"layers.{layer}"
            mixed = self.attend(layer, self.norm(f"{name}/attention_norm", x))
            x = self.node(f"{name}/attention_sum", "Add", x, mixed)
            fed = self.feed_forward(f"{name}/mlp", self.norm(f"{name}/mlp_norm", x))
            x = self.node(f"{name}/mlp_sum", "Add", x, fed)
        # The embedding serves as the last layer too.
        self.node("logits", "MatMul", self.norm("norm", x), self.node("head", "Transpose", table))
        opsets = [helper.make_opsetid("", 18)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=9)


def write(path: Path, sizes: Sizes) -> None:
    with open(f"{path}.data", "wb") as data:
        model = Builder(sizes, data).build()
    path.write_bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    for size in fields(Sizes):
        parser.add_argument("--" + size.name.replace("_", "-"), type=int, default=size.default)
    arguments = vars(parser.parse_args())
    path = arguments.pop("path")
    sizes = Sizes(**arguments)
    if (
        min(arguments.values()) < 1
        or sizes.hidden % (2 * sizes.heads)
        or sizes.heads % sizes.kv_heads
    ):
        parser.error("sizes must be positive, with heads of an even size in equal groups")
    write(path, sizes)


if __name__ == "__main__":
    main()
