"""Seeded random ONNX graphs, with inputs for them. The same seed always gives the same graph.

To cover another operator, write a step and list it in its file's table.
"""

import dataclasses

import numpy as np
import onnx
from onnx import helper

from . import elementwise, movement, ordered, rows, windows
from .builder import SIZE_COUNT, Builder, is_fixed, sizes_of

FAMILIES = (
    elementwise.STEPS,
    movement.STEPS,
    rows.REDUCTIONS,
    rows.PRODUCTS,
    windows.STEPS,
    ordered.STEPS,
)


@dataclasses.dataclass(frozen=True)
class Size:
    """Values for a graph's free dimensions, and inputs of that size."""

    dims: dict
    feeds: dict


@dataclasses.dataclass(frozen=True)
class Graph:
    model: onnx.ModelProto
    sizes: list
    steps: list

    @property
    def ranges(self):
        """For `--dim`: the range of each free dimension that covers all of the sizes."""
        values = {name: [size.dims[name] for size in self.sizes] for name in self.sizes[0].dims}
        return {name: f"{min(sizes)}..{max(sizes)}" for name, sizes in values.items()}


def _extent(g, free_chance, name, *limits):
    return g.free(name, *limits) if g.chance(free_chance) else g.extent(*limits)


def _image_shape(g, free_chance):
    count = g.pick(1, 2, 2, 2, 2, 3)
    limits = {1: (70, 600), 2: (24, 60), 3: (8, 13)}[count]
    batch = _extent(g, free_chance, "batch", 3) if g.chance(0.4) else 1
    extents = [_extent(g, free_chance, name, *limits) for name in ("h", "w", "d")[:count]]
    return (batch, g.pick(3, g.extent(70, 260), g.extent(70, 260)), *extents)


def _sequence_shape(g, free_chance):
    batch = [_extent(g, free_chance, "batch", 5) for _ in range(g.pick(0, 1, 1))]
    return (*batch, _extent(g, free_chance, "length", 70, 200), g.extent(130, g.pick(400, 2100)))


def _any_shape(g, free_chance):
    rank = g.pick(0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5)
    limits = (130, 4100) if rank < 3 else (33, 70)
    return tuple(_extent(g, free_chance / 2, f"n{axis}", *limits) for axis in range(rank))


# The first input's shape, and how often a step comes from each of FAMILIES.
THEMES = (
    (_image_shape, (4, 1.5, 0.5, 0.3, 6, 0.2)),
    (_image_shape, (3, 3, 1, 1, 4, 0.5)),
    (_sequence_shape, (3, 1.5, 2, 5, 0.2, 0.7)),
    (_any_shape, (4, 4, 2.5, 1, 0.3, 2)),
)


def _add_step(g, family_weights):
    steps = g.random.choices(FAMILIES, family_weights)[0]
    step = g.random.choices(list(steps), list(steps.values()))[0]
    operand = g.results[-1] if g.chance(0.75) else g.pick(*g.results)
    g.results.append(step(g, operand))
    g.steps.append(step)


def _describe(value, with_shape):
    shape = [extent if is_fixed(extent) else extent.name for extent in value.shape]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    return helper.make_tensor_value_info(value.name, element, shape if with_shape else None)


def _make_size(g, index):
    feeds = {
        value.name: np.asarray(draw([sizes_of(e)[index] for e in value.shape]), value.dtype)
        for value, draw in g.inputs
    }
    return Size({dim.name: dim.sizes[index] for dim in g.dims}, feeds)


def generate(seed):
    g = Builder(seed)
    make_shape, family_weights = THEMES[seed % len(THEMES)]
    free_chance = g.pick(0, 0, 0.8)
    while not g.attempt(lambda: g.results.append(g.input(make_shape(g, free_chance)))):
        pass
    step_count = g.pick(1, 2, 3, 5, 8, 12)
    while len(g.steps) < step_count:
        g.attempt(lambda: _add_step(g, family_weights))

    # The outputs are the results that nothing uses, and now and then one that something does.
    used = {name for node in g.nodes for name in node.input}
    outputs = [value for value in g.results[1:] if value.name not in used or g.chance(0.1)]
    graph = helper.make_graph(
        g.nodes,
        f"seed{seed}",
        [_describe(value, with_shape=True) for value, _ in g.inputs],
        [_describe(value, with_shape=False) for value in outputs],
        g.initializers,
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", g.opset)])
    sizes = [_make_size(g, index) for index in range(SIZE_COUNT if g.dims else 1)]
    return Graph(model, sizes, g.steps)
