"""Describes one operator with its operands, and writes that as a model with seeded data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.random import Generator
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from bench.case import Array, Feeds

CONTRIB, ML = "com.microsoft.", "ai.onnx.ml."


@dataclasses.dataclass(frozen=True)
class Operand:
    draw: Callable[[Generator], Array]
    # The axes that stay fixed when sizes are free, as a layer's width does in a real model.
    fixed: tuple[int, ...] = ()
    is_constant: bool = False

    def fix(self, *axes: int) -> "Operand":
        return dataclasses.replace(self, fixed=axes)

    def map(self, function: Callable[[Array], Array]) -> "Operand":
        return dataclasses.replace(self, draw=lambda random: function(self.draw(random)))

    def to(self, dtype: DTypeLike) -> "Operand":
        return self.map(lambda array: array.astype(dtype))

    def store(self) -> "Operand":
        """Makes it a constant of the model."""
        return dataclasses.replace(self, is_constant=True)


def normal(*shape: int) -> Operand:
    return Operand(lambda random: random.standard_normal(shape, np.float32))


def uniform(low: float, high: float, *shape: int) -> Operand:
    return Operand(lambda random: low + (high - low) * random.random(shape, np.float32))


def integers(end: int, *shape: int) -> Operand:
    return Operand(lambda random: random.integers(end, size=shape))


def distinct(end: int, *shape: int) -> Operand:
    return Operand(lambda random: random.choice(end, shape, replace=False))


def given(value: Any, dtype: DTypeLike = np.int64) -> Operand:
    """An input with this value and a fixed shape."""
    array = np.asarray(value, dtype)
    return Operand(lambda _: array, tuple(range(array.ndim)))


def constant(value: Any, dtype: DTypeLike = np.int64) -> Operand:
    return given(value, dtype).store()


def image(*shape: int) -> Operand:
    return normal(*shape).fix(1)


def rows(*shape: int) -> Operand:
    return normal(*shape).fix(-1)


def weights(*shape: int) -> Operand:
    return uniform(-0.05, 0.05, *shape).store()


class Node:
    """`None` stands for an optional operand that is left out. Other keywords are attributes."""

    def __init__(
        self,
        name: str,
        *operands: Operand | None,
        outputs: int = 1,
        version: int = 21,
        max_error: float = 1e-4,
        is_random: bool = False,
        **attributes: Any,
    ) -> None:
        """`name` is the operator, and then what tells its cases apart. `version` is the opset."""
        self.operator = name.split()[0]
        self.name = name.removeprefix("com.").removeprefix("ai.onnx.")
        self.operands, self.outputs, self.version = operands, outputs, version
        self.max_error, self.is_random, self.attributes = max_error, is_random, attributes

    def draw(self) -> Feeds:
        """The operands' values, constants included."""
        random = np.random.default_rng(0)
        return {
            f"x{index}": np.asarray(operand.draw(random), order="C")
            for index, operand in enumerate(self.operands)
            if operand
        }

    def build(self, values: Feeds, free: bool) -> onnx.ModelProto:
        """With `free`, each axis has a name of its own, so nothing says that two are equal."""
        names = [f"x{index}" if operand else "" for index, operand in enumerate(self.operands)]
        graph = onnx.GraphProto(name="operator")
        for name, operand in zip(names, self.operands, strict=True):
            if operand and operand.is_constant:
                graph.initializer.append(numpy_helper.from_array(values[name], name))
            elif operand:
                array = values[name]
                fixed = {axis % array.ndim for axis in operand.fixed}
                # Only the first operand's batch is a 1 that could grow. Others are broadcast.
                ones = {axis for axis, size in enumerate(array.shape) if size == 1}
                fixed |= ones - {0} if name == "x0" else ones
                shape = [
                    f"{name}_{axis}" if free and axis not in fixed else size
                    for axis, size in enumerate(array.shape)
                ]
                element = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, shape))
        results = [graph.output.add(name=f"y{index}").name for index in range(self.outputs)]
        domain, _, operator = self.operator.rpartition(".")
        graph.node.append(
            helper.make_node(operator, names, results, domain=domain, **self.attributes)
        )
        versions = {"": self.version, CONTRIB[:-1]: 1, ML[:-1]: 3}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
