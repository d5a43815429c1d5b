"""An ONNX graph under construction, which knows each value's shape at every size it will run at."""

import dataclasses
import math
import random

import numpy as np
from onnx import helper, numpy_helper

# A graph with free dimensions runs at this many sizes.
SIZE_COUNT = 3

# The operators that round. Two right answers may differ after one, so no step function may follow.
ROUNDING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Sum", "Mean"),
    *("Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Elu", "HardSigmoid", "HardSwish"),
    *("LeakyRelu", "PRelu", "Conv", "MatMul", "Gemm", "AveragePool", "GlobalAveragePool"),
    *("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Softmax"),
    *("LogSoftmax", "BatchNormalization", "LayerNormalization", "CumSum"),
}

# An extent is one of these kinds: tiny, prime, or at or beside a multiple of a vector or a tile.
TINY = (1, 1, 2, 3, 4, 5, 6)
PRIME = (7, 11, 13, 19, 23, 29, 37, 53, 67, 101, 131, 197, 257, 521, 1031, 1543, 2053, 4099)
WHOLE = (8, 12, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 192, 256, 384, 1024, 1280, 2048)
NEARLY_WHOLE = tuple(whole + off for whole in WHOLE for off in (-1, 1))


class UnsuitableError(Exception):
    """The step does not fit its operand or the graph's budget. It is undone and another tried."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclasses.dataclass(frozen=True)
class Free:
    """An extent that is known only at run time. It has a name if an input may have it."""

    sizes: tuple
    name: str = dataclasses.field(default="", compare=False)


def is_fixed(extent):
    return not isinstance(extent, Free)


def sizes_of(extent):
    return (extent,) * SIZE_COUNT if is_fixed(extent) else extent.sizes


def smallest(extent):
    return min(sizes_of(extent))


def largest(extent):
    return max(sizes_of(extent))


def derive(function, *extents):
    """Applies a function of integers to extents."""
    if all(map(is_fixed, extents)):
        return function(*extents)
    result = Free(tuple(map(function, *map(sizes_of, extents))))
    return next((extent for extent in extents if extent == result), result)


def product(extents):
    return derive(lambda *sizes: math.prod(sizes), *extents)


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: type = np.float32
    exact: bool = True  # whether every right implementation gives the same bits

    @property
    def rank(self):
        return len(self.shape)


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.pick(13, 17, 18, 20, 20)
        # A large graph has kernels of several tasks, and sums of more than one block.
        self.large = self.chance(0.25)
        self.max_elements = 300_000 if self.large else 20_000
        self.max_multiplies = 30_000_000 if self.large else 1_000_000
        self.nodes, self.initializers, self.inputs, self.dims = [], [], [], []
        self.steps = []  # those taken so far
        self.results = []  # the float32 values that later steps may use

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def extent(self, limit, large_limit=None):
        """An awkward size, of at most `limit`, or `large_limit` in a large graph."""
        if self.large and large_limit:
            limit = large_limit
        kind = self.pick(TINY, PRIME, WHOLE, WHOLE, NEARLY_WHOLE)
        fitting = [size for size in kind if size <= limit] or [min(limit, self.pick(*TINY))]
        return max(self.pick(*fitting) for _ in range(2 if self.large else 1))

    def free(self, name, limit, large_limit=None):
        sizes = set()
        while len(sizes) < SIZE_COUNT:
            sizes.add(self.extent(limit, large_limit))
        self.dims.append(Free(tuple(self.random.sample(sorted(sizes), SIZE_COUNT)), name))
        return self.dims[-1]

    def axis(self, value):
        require(value.rank > 0)
        return self.random.randrange(value.rank)

    def spell(self, axis, rank):
        """An axis, counted from either end."""
        return self.pick(axis, axis - rank)

    def attempt(self, step):
        """Runs `step`, and leaves no trace of it if it is unsuitable."""
        lists = (self.nodes, self.initializers, self.inputs, self.dims, self.results)
        lengths = list(map(len, lists))
        try:
            step()
        except UnsuitableError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return False
        return True

    def _require_fit(self, shape, allowance=1):
        require(len(shape) <= 6 and all(smallest(extent) > 0 for extent in shape))
        require(largest(product(shape)) <= allowance * self.max_elements)

    def require_affordable(self, shape, terms):
        require(largest(product((*shape, terms))) <= self.max_multiplies)

    def constant(self, array, dtype=np.float32):
        array = np.asarray(array, dtype)
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return Value(name, array.shape, dtype)

    def integers(self, values):
        return self.constant(values, np.int64)

    def weights(self, shape, scale=1.0):
        self._require_fit(shape, allowance=4)
        return self.constant(self.numbers.standard_normal(shape) * scale)

    def input(self, shape, dtype=np.float32, draw=None):
        """`draw(shape)` makes the input's values; by default they are standard normal."""
        self._require_fit(shape)
        require(all(is_fixed(extent) or extent.name for extent in shape))
        value = Value(f"x{len(self.inputs)}", tuple(shape), dtype)
        self.inputs.append((value, draw or self.numbers.standard_normal))
        return value

    def operand(self, shape, scale=1.0, constant_chance=0.5):
        """Any float32 value of this shape: an earlier result, a constant or a new input."""
        earlier = [value for value in self.results if value.shape == tuple(shape)]
        if earlier and self.chance(0.6):
            return self.pick(*earlier)
        if all(map(is_fixed, shape)) and self.chance(constant_chance):
            if len(shape) > 1 and self.chance(0.15):  # work for the constant folder
                return self.node("Transpose", [self.weights(shape[::-1], scale)], shape)
            return self.weights(shape, scale)
        return self.input(shape, draw=lambda size: self.numbers.standard_normal(size) * scale)

    def node_with_outputs(self, op, inputs, shapes, dtype=np.float32, **attributes):
        """None stands for an absent input or attribute."""
        exact = all(value.exact for value in inputs if value)
        exact &= op not in ROUNDING or dtype != np.float32
        name = f"n{len(self.nodes)}"
        outputs = [Value(f"{name}_{i}", tuple(s), dtype, exact) for i, s in enumerate(shapes)]
        for output in outputs:
            self._require_fit(output.shape)
        while inputs[-1] is None:
            inputs = inputs[:-1]
        names = [[value.name if value else "" for value in side] for side in (inputs, outputs)]
        self.nodes.append(helper.make_node(op, *names, name=name, **attributes))
        return outputs

    def node(self, op, inputs, shape=None, dtype=np.float32, **attributes):
        """The output has the first input's shape unless `shape` is given."""
        shapes = [inputs[0].shape if shape is None else shape]
        return self.node_with_outputs(op, inputs, shapes, dtype, **attributes)[0]
