"""Steps that work in order: running sums, scatters and sorts."""

import numpy as np

from .builder import is_fixed, require, smallest
from .movement import indices, replace


def running_sum(g, x):
    axis = g.integers(g.spell(g.axis(x), x.rank))
    return g.node("CumSum", [x, axis], exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


def top_values(g, x):
    """Only the values: rounding may swap two of the indices."""
    axis = g.axis(x)
    count = g.pick(smallest(x.shape[axis]), g.extent(smallest(x.shape[axis])))
    shapes = [replace(x.shape, axis, count)] * 2
    attributes = {"axis": g.spell(axis, x.rank), "largest": g.pick(0, 1)}
    return g.node_with_outputs("TopK", [x, g.integers([count])], shapes, **attributes)[0]


def extremum(g):
    """A reduction that does not round, and gives repeated indices a meaning."""
    require(g.opset >= 18)
    return g.pick("max", "min")


def scatter_rows(g, x):
    depth, count = g.axis(x) + 1, g.extent(40)
    places = indices(g, (count, depth), min(map(smallest, x.shape[:depth])))
    require(places.dtype == np.int64)
    updates = g.operand((count, *x.shape[depth:]))
    return g.node("ScatterND", [x, places, updates], reduction=extremum(g))


def scatter_elements(g, x):
    axis = g.axis(x)
    shape = [g.extent(e) if is_fixed(e) and g.chance(0.3) else e for e in x.shape]
    shape[axis] = g.extent(17)
    operands = [x, indices(g, shape, smallest(x.shape[axis])), g.operand(shape)]
    return g.node("ScatterElements", operands, axis=g.spell(axis, x.rank), reduction=extremum(g))


STEPS = {running_sum: 2, top_values: 2, scatter_rows: 3, scatter_elements: 2}
