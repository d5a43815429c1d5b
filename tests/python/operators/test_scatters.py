"""ScatterND, ScatterElements and MaxUnpool, against NumPy."""

import numpy as np
import pytest

from helpers.onnx_models import (
    ints,
    make_model,
    name_axes,
    random,
    run_onnxruntime,
)
from helpers.ordered_operators import REDUCTIONS, draw, scatter


def check_reductions(backend, op, attributes, feeds, places, **options):
    names = ["none", *REDUCTIONS, *(["mean"] if feeds["x"].dtype != bool else [])]
    backend.check_nodes(
        " ".join(f'y{name} = {op}<{attributes}reduction = "{name}">(x, i, u)' for name in names),
        feeds,
        [scatter(feeds["x"], places, feeds["u"], name) for name in names],
        outputs=" ".join(f"y{name}" for name in names),
        opset=29,
        **options,
    )


@pytest.mark.parametrize(
    ("shape", "tuples", "depth", "dtype", "free"),
    [
        ((7,), (12,), 1, np.float32, False),
        ((5, 37), (2, 4), 1, np.float32, True),
        ((3, 4, 2, 9), (7,), 2, np.int32, False),
        ((3, 4, 5), (), 3, np.float64, True),
        ((6, 3), (9,), 1, bool, False),
        ((4, 18), (5,), 1, np.float16, False),
        ((4, 3), (0,), 1, np.int8, False),
        ((4, 0), (2,), 1, np.float32, False),
    ],
)
def test_scatter_nd(backend, shape, tuples, depth, dtype, free):
    places = tuple(draw(-extent, extent, *tuples) for extent in shape[:depth])
    feeds = {
        "x": draw(-4, 5, *shape, dtype=dtype),
        "i": np.stack(places, -1),
        "u": draw(-2, 3, *tuples, *shape[depth:], dtype=dtype),
    }
    check_reductions(backend, "ScatterND", "", feeds, places, free=free)


GRID = np.stack(np.mgrid[:3, :5], -1)
CONSTANT_PLACES = {
    "the first rows": GRID[:2],
    "the last columns": GRID[:, 1:],
    "counted from the end": GRID[:, 2:] - (3, 5),
    "everything": GRID,
    "the middle": GRID[:, 1:4],
    "a corner": GRID[1:, 1:],
    "reversed": GRID[:, :0:-1],
    "transposed": GRID[:, 1:].transpose(1, 0, 2),
    "all but one": GRID.reshape(-1, 2)[:-1],
}


@pytest.mark.parametrize("name", CONSTANT_PLACES)
def test_scatter_nd_at_constant_places(backend, name):
    indices = CONSTANT_PLACES[name]
    feeds = {"x": random(3, 5, 2), "u": random(*indices.shape[:-1], 2)}
    places = tuple(np.moveaxis(indices, -1, 0))
    backend.check_nodes(
        'y = ScatterND(x, i, u) z = ScatterND<reduction = "add">(x, i, u)',
        feeds,
        [scatter(feeds["x"], places, feeds["u"], reduction) for reduction in ("none", "add")],
        constants={"i": indices},
        outputs="y z",
    )


def test_scatter_nd_with_empty_tuples_updates_everything(backend):
    feeds = {"x": random(3, 2), "i": np.zeros((4, 0), np.int64), "u": random(4, 3, 2)}
    backend.check_nodes(
        'y = ScatterND<reduction = "add">(x, i, u)', feeds, [feeds["x"] + feeds["u"].sum(0)]
    )


@pytest.mark.parametrize(
    ("shape", "updated", "axis", "dtype", "free"),
    [
        ((5, 19), (8, 17), 0, np.float32, True),
        ((3, 4, 5), (2, 9, 5), -2, np.int64, False),
        ((3, 4), (3, 0), 1, np.float32, False),
    ],
)
def test_scatter_elements(backend, shape, updated, axis, dtype, free):
    indices = draw(-shape[axis], shape[axis], *updated, dtype=np.int32)
    places = list(np.indices(updated))
    places[axis] = indices
    feeds = {
        "x": draw(-4, 5, *shape, dtype=dtype),
        "i": indices,
        "u": draw(-2, 3, *updated, dtype=dtype),
    }
    check_reductions(
        backend, "ScatterElements", f"axis = {axis}, ", feeds, tuple(places), free=free
    )


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_a_scattered_mean_does_not_overflow(backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, u = np.array([high, low, 5], dtype), np.array([high, high - 1, low, low + 1], dtype)
    feeds = {"x": x, "i": ints(0, 0, 1, 1), "u": u}
    expected = np.array([high - 1, low, 5], dtype)
    backend.check_nodes(
        'y = ScatterElements<reduction = "mean">(x, i, u)', feeds, [expected], opset=29
    )


def test_the_old_scatter(backend):
    feeds = {"x": random(2, 5), "i": ints([1, 3]), "u": random(1, 2)}
    backend.check_nodes("y = Scatter<axis = 1>(x, i, u)", feeds, opset=9)


@pytest.mark.parametrize(
    ("nodes", "indices", "updates"),
    [
        ("y = ScatterND(x, i, u)", ints([0, 4]), random(1)),
        ("y = ScatterND(x, i, u)", ints([-4]), random(1, 4)),
        ("y = ScatterElements<axis = 1>(x, i, u)", ints([2**62]), random(1, 1)),
        ("y = MaxUnpool<kernel_shape = [2]>(u, i)", ints([[2]]), random(1, 1, 1)),
    ],
)
def test_a_scattered_index_out_of_range(backend, nodes, indices, updates):
    feeds = {"x": random(3, 4), "i": indices, "u": updates}
    backend.check_refused(make_model(nodes, feeds), feeds, "out of range")


@pytest.mark.parametrize(
    ("shape", "window", "sized"),
    [
        ((2, 3, 8, 6), "kernel_shape = [2, 2], strides = [2, 2]", False),
        ((1, 2, 9), "kernel_shape = [3], strides = [2], pads = [1, 1]", False),
        ((2, 2, 5, 7), "kernel_shape = [2, 2], strides = [2, 2]", True),
    ],
)
def test_unpooling_puts_maxima_back(backend, shape, window, sized):
    x = random(*shape)
    pool = f"pooled, at = MaxPool<{window}>(x)"
    (at,) = run_onnxruntime(make_model(pool, {"x": x}, outputs=["at"]), {"x": x})
    expected = np.zeros_like(x)
    expected.flat[at] = x.flat[at]
    unpool = f"size = Shape(x) y = MaxUnpool<{window}>(pooled, at{', size' * sized})"
    backend.check_nodes(f"{pool} {unpool}", {"x": x}, [expected], free=sized)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("own", "updated"), [((4, 1, 1), (4, 3, 19)), ((4, 3, 1), (4, 3, 19)), ((4, 1, 1), (4, 2, 19))]
)
def test_indices_that_repeat_along_the_last_axes(backend, own, updated, free):
    feeds = {"x": random(6, 3, 19), "i": draw(-6, 6, *own), "u": random(*updated)}
    nodes = 'all = Expand(i, shape) y = ScatterElements<reduction="add">(x, all, u)'
    model = make_model(nodes, feeds, {"shape": np.array(updated)})
    backend.check_session(name_axes(model, x={0: "rows"}) if free else model, feeds)
