"""The operators that are built on scan, scatter and sort, interpreted and compiled."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from bench.bundle_runner import Machine, Toolchain

import tencast
from helpers.onnx_models import (
    ENGINES,
    assert_same,
    check_once,
    floats,
    make_model,
    random,
    run_onnxruntime,
    serialize,
)

NAN, INF = np.nan, np.inf


def integers(*values):
    return np.array(values, np.int64)


def draw(low, high, *shape, dtype=np.int64):
    """Whole numbers in [low, high)."""
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def check(nodes, feeds, expected=None, constants=None, outputs="y", rtol=1e-5, **options):
    """Both engines give `expected`, or else what ONNX Runtime gives."""
    model = make_model(nodes, feeds, constants, outputs.split(), **options)
    expected = run_onnxruntime(model, feeds) if expected is None else expected
    for run in ENGINES.values():
        assert_same(run(model, feeds), expected, rtol, rtol)


def check_sizes(nodes, shapes, cases, constants=None, outputs="y"):
    """One model, whose inputs have the named `shapes`, follows ONNX Runtime on several feeds."""
    model = make_model(nodes, cases[0], constants, outputs.split())
    for value in model.graph.input:
        for dim, name in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            if isinstance(name, str):
                dim.dim_param = name
    check_once(model, *cases)


def check_refused(nodes, feeds, message, constants=None, outputs="y", **options):
    model = make_model(nodes, feeds, constants, outputs.split(), **options)
    for run in ENGINES.values():
        with pytest.raises(tencast.Error, match=message):
            run(model, feeds)


# Scans.


def accumulate(function, x, axis, exclusive, reverse):
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    if exclusive:
        x = np.concatenate([np.full_like(x[:1], function.identity), x[:-1]])
    wide = x if x.dtype.kind in "iu" else x.astype(np.float64)
    totals = function.accumulate(wide, dtype=wide.dtype).astype(x.dtype)
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis)


@pytest.mark.parametrize(
    ("op", "shape", "axis", "dtype", "free"),
    [
        ("CumSum", (37,), 0, np.float32, False),
        ("CumSum", (5, 7, 67), 1, np.float32, True),
        ("CumSum", (3, 19), -1, np.int64, True),
        ("CumSum", (9, 2, 1), 0, np.uint32, False),
        ("CumSum", (3000, 3), 0, np.float16, False),
        ("CumSum", (4, 1, 33), 1, np.float64, False),
        ("CumSum", (3, 0, 2), 1, np.float32, False),
        ("CumSum", (3, 0, 2), 0, np.float32, False),
        ("CumProd", (6, 21), 0, np.int32, False),
        ("CumProd", (2, 3, 5), -1, ml_dtypes.bfloat16, False),
    ],
)
def test_running_totals(op, shape, axis, dtype, free):
    x = draw(1, 4, *shape, dtype=dtype)
    modes = list(itertools.product((0, 1), repeat=2))
    check(
        " ".join(f"y{e}{r} = {op}<exclusive = {e}, reverse = {r}>(x, axis)" for e, r in modes),
        {"x": x},
        [accumulate(np.add if op == "CumSum" else np.multiply, x, axis, *mode) for mode in modes],
        {"axis": np.int32(axis)},
        outputs="y00 y01 y10 y11",
        opset=26,
        free=free,
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_log_cum_sum_exp(axis):
    x = random(6, 19) * 300
    x[0, :3], x[1, :2], x[2, 4:6], x[3, 7], x[4, :2] = -INF, -INF, INF, NAN, (0, -30)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.float64), axis).astype(np.float32)
    model = make_model(f"y = LogCumSumExp<axis = {axis}>(x)", {"x": x}, opset=29)
    for run in ENGINES.values():
        assert_same(run(model, {"x": x}), [expected], atol=0)


def test_neighbours_fuse_and_results_are_written_in_place():
    check(
        """t = Transpose(x) e = Abs(t) sums = CumSum(e, zero)
           n = Neg(t) top, unused = TopK(n, k)
           twice = Add(t, t) rows = Gather(t, at) written = ScatterND(twice, places, rows)
           y = Concat<axis = 1>(sums, top, written)""",
        {"x": random(21, 9), "at": integers(3, 0), "places": integers([7], [-8])},
        constants={"zero": np.int64(0), "k": integers(5)},
    )


def test_work_on_weights():
    check(
        """sums = CumSum(w, one) top, order = TopK(sums, k) y = ScatterElements(x, at, top)
           large = Greater(w, half) z = NonZero(large)""",
        {"x": random(70, 90)},
        constants={
            "w": random(70, 90),
            "one": np.int64(1),
            "k": integers(3),
            "at": np.tile(np.arange(70)[::-1, None], 3),
            "half": np.float32(0.5),
        },
        outputs="y z",
    )


# Scatters.

REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter(data, places, updates, reduction):
    """`places` is a tuple of index arrays."""
    result = data.copy()
    if reduction == "none":
        result[places] = updates
    elif reduction == "mean":
        counts, sums = np.ones(data.shape, object), data.astype(object)
        np.add.at(counts, places, 1)
        np.add.at(sums, places, updates.astype(object))
        result = (sums // counts if data.dtype.kind in "iu" else sums / counts).astype(data.dtype)
    else:
        REDUCTIONS[reduction].at(result, places, updates)
    return result


def check_reductions(op, attributes, feeds, places, **options):
    names = ["none", *REDUCTIONS, *(["mean"] if feeds["x"].dtype != bool else [])]
    check(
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
def test_scatter_nd(shape, tuples, depth, dtype, free):
    places = tuple(draw(-extent, extent, *tuples) for extent in shape[:depth])
    feeds = {
        "x": draw(-4, 5, *shape, dtype=dtype),
        "i": np.stack(places, -1),
        "u": draw(-2, 3, *tuples, *shape[depth:], dtype=dtype),
    }
    check_reductions("ScatterND", "", feeds, places, free=free)


def test_scatter_nd_with_empty_tuples_updates_everything():
    feeds = {"x": random(3, 2), "i": np.zeros((4, 0), np.int64), "u": random(4, 3, 2)}
    check('y = ScatterND<reduction = "add">(x, i, u)', feeds, [feeds["x"] + feeds["u"].sum(0)])


@pytest.mark.parametrize(
    ("shape", "updated", "axis", "dtype", "free"),
    [
        ((5, 19), (8, 17), 0, np.float32, True),
        ((3, 4, 5), (2, 9, 5), -2, np.int64, False),
        ((3, 4), (3, 0), 1, np.float32, False),
    ],
)
def test_scatter_elements(shape, updated, axis, dtype, free):
    indices = draw(-shape[axis], shape[axis], *updated, dtype=np.int32)
    places = list(np.indices(updated))
    places[axis] = indices
    feeds = {
        "x": draw(-4, 5, *shape, dtype=dtype),
        "i": indices,
        "u": draw(-2, 3, *updated, dtype=dtype),
    }
    check_reductions("ScatterElements", f"axis = {axis}, ", feeds, tuple(places), free=free)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_a_scattered_mean_does_not_overflow(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, u = np.array([high, low, 5], dtype), np.array([high, high - 1, low, low + 1], dtype)
    feeds = {"x": x, "i": integers(0, 0, 1, 1), "u": u}
    expected = np.array([high - 1, low, 5], dtype)
    check('y = ScatterElements<reduction = "mean">(x, i, u)', feeds, [expected], opset=29)


def test_the_old_scatter():
    feeds = {"x": random(2, 5), "i": integers([1, 3]), "u": random(1, 2)}
    check("y = Scatter<axis = 1>(x, i, u)", feeds, opset=9)


@pytest.mark.parametrize(
    ("nodes", "indices", "updates"),
    [
        ("y = ScatterND(x, i, u)", integers([0, 4]), random(1)),
        ("y = ScatterND(x, i, u)", integers([-4]), random(1, 4)),
        ("y = ScatterElements<axis = 1>(x, i, u)", integers([2**62]), random(1, 1)),
        ("y = MaxUnpool<kernel_shape = [2]>(u, i)", integers([[2]]), random(1, 1, 1)),
    ],
)
def test_a_scattered_index_out_of_range(nodes, indices, updates):
    check_refused(nodes, {"x": random(3, 4), "i": indices, "u": updates}, "out of range")


@pytest.mark.parametrize(
    ("shape", "window", "sized"),
    [
        ((2, 3, 8, 6), "kernel_shape = [2, 2], strides = [2, 2]", False),
        ((1, 2, 9), "kernel_shape = [3], strides = [2], pads = [1, 1]", False),
        ((2, 2, 5, 7), "kernel_shape = [2, 2], strides = [2, 2]", True),
    ],
)
def test_unpooling_puts_maxima_back(shape, window, sized):
    x = random(*shape)
    pool = f"pooled, at = MaxPool<{window}>(x)"
    (at,) = run_onnxruntime(make_model(pool, {"x": x}, outputs=["at"]), {"x": x})
    expected = np.zeros_like(x)
    expected.flat[at] = x.flat[at]
    unpool = f"size = Shape(x) y = MaxUnpool<{window}>(pooled, at{', size' * sized})"
    check(f"{pool} {unpool}", {"x": x}, [expected], free=sized)


# Selections.


def top(x, k, axis, largest):
    ranks = np.unique(x.astype(np.float64) if x.dtype.kind not in "iu" else x, return_inverse=True)
    order = np.argsort(ranks[1].reshape(x.shape) * (-1 if largest else 1), axis, kind="stable")
    indices = order.take(range(k), axis)
    return [np.take_along_axis(x, indices, axis), indices]


@pytest.mark.parametrize(
    ("x", "k", "axis", "free"),
    [
        (random(3, 1001), 50, -1, True),
        (np.arange(300, dtype=np.float32), 7, 0, False),
        (draw(0, 5, 2, 77, 3, dtype=np.float16), 77, 1, False),
        (draw(-128, 128, 40, 3, dtype=np.int8), 2, 0, False),
        (draw(-9, 9, 4, 33, dtype=np.uint64), 32, 1, False),
        (floats(1, NAN, -INF, 0, -0.0, INF, NAN, 1, *range(20), NAN), 24, 0, False),
        (random(5, 1, dtype=np.float64), 1, 1, False),
        (random(2, 6), 0, 1, False),
        (random(0, 6), 2, 1, False),
    ],
)
def test_top_k(x, k, axis, free):
    check(
        f"a, b = TopK<axis = {axis}>(x, k) c, d = TopK<axis = {axis}, largest = 0>(x, k)",
        {"x": x},
        top(x, k, axis, True) + top(x, k, axis, False),
        {"k": integers(k)},
        outputs="a b c d",
        free=free,
    )


def test_top_k_with_an_attribute():
    check("unused, y = TopK<k = 3>(x)", {"x": random(4, 9)}, opset=9)


def test_top_k_with_a_run_time_count():
    sizes = [(2, 40, 5), (1, 3, 3), (3, 100, 1), (2, 9, 0), (2, 500, 499)]
    cases = [{"x": random(rows, length), "k": integers(k)} for rows, length, k in sizes]
    check_sizes("y, i = TopK(x, k)", {"x": ("rows", "length"), "k": (1,)}, cases, outputs="y i")


@pytest.mark.parametrize("k", [-1, 5])
def test_top_k_out_of_range(k):
    message = "'k' must be between 0 and the extent 4"
    check_refused("y, i = TopK(x, k)", {"x": random(4), "k": integers(k)}, message)
    check_refused("y, i = TopK(x, k)", {"x": random(4)}, message, {"k": integers(k)})


@pytest.mark.parametrize(
    "x",
    [
        floats(0, NAN, -0.0, 1e-40, -2),
        draw(0, 2, 3, 1, 5, 7, dtype=bool),
        draw(0, 3, 9, 4, dtype=np.float16),
        np.zeros((2, 3), np.int64),
        np.zeros((2, 0), np.uint8),
    ],
)
def test_non_zero(x):
    check("y = NonZero(x)", {"x": x}, [np.array(np.nonzero(x))])


@pytest.mark.parametrize("value", [0, 3])
def test_non_zero_of_a_scalar(value):
    check("y = NonZero(x)", {"x": np.array(value)}, [np.zeros((0, min(value, 1)), np.int64)])


def test_a_mask_selects_and_replaces():
    cases = [{"x": x} for x in (random(3, 5), -abs(random(2, 2)), abs(random(40, 33)))]
    check_sizes(
        """mask = Greater(x, zero) found = NonZero(mask) at = Transpose(found)
           chosen = GatherND(x, at) roots = Sqrt(chosen) y = ScatterND(x, at, roots)
           sums = CumSum(chosen, axis)""",
        {"x": ("rows", "columns")},
        cases,
        {"zero": np.float32(0), "axis": np.int64(0)},
        outputs="y found sums",
    )


@pytest.mark.parametrize(
    ("shape", "axis", "length"),
    [((4, 9, 3), 1, 9), ((4, 9), -1, 5), ((3, 7), None, 20), ((3, 2), 0, 8), ((3, 2), 0, 0)],
)
def test_compress(shape, axis, length):
    feeds = {"x": random(*shape), "keep": draw(0, 3, length, dtype=bool)}
    attribute = "" if axis is None else f"<axis = {axis}>"
    check(f"y = Compress{attribute}(x, keep)", feeds, free=True)


def unique(x, axis, is_sorted):
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    inverse = np.argsort(order)[inverse.ravel()]
    return [values.take(order, axis or 0), firsts[order], inverse, counts[order]]


@pytest.mark.parametrize(
    ("x", "axis", "free"),
    [
        (draw(-20, 20, 7, 19), None, True),
        (floats(2, NAN, 0, -0.0, NAN, -INF, 2), None, False),
        (draw(0, 2, 9, dtype=bool), None, False),
        (np.array(4, np.uint8), None, False),
        (np.zeros(0, np.float32), None, False),
        (draw(0, 2, 40, 4, dtype=np.float32), 0, True),
        (draw(-1, 1, 2, 30, 2, dtype=np.int8), -2, False),
        (np.zeros((3, 0), np.int32), 0, False),
    ],
)
def test_unique(x, axis, free):
    attribute = "" if axis is None else f"axis = {axis}, "
    check(
        f"""a, b, c, d = Unique<{attribute}sorted = 1>(x)
            e, f, g, h = Unique<{attribute}sorted = 0>(x)""",
        {"x": x},
        unique(x, axis, True) + unique(x, axis, False),
        outputs="a b c d e f g h",
        free=free,
    )


def detections(batches, classes, count, most, overlap, least):
    generator = np.random.default_rng(count)
    centres = generator.uniform(0, 10, (batches, count, 2))
    boxes = np.concatenate([centres, centres + generator.uniform(-1, 4, centres.shape)], -1)
    boxes[:, ::7, 2] = boxes[:, ::7, 0]
    return {
        "boxes": boxes.astype(np.float32),
        "scores": generator.uniform(-1, 1, (batches, classes, count)).astype(np.float32).round(2),
        "most": integers(most),
        "overlap": floats(overlap),
        "least": floats(least),
    }


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_with_run_time_thresholds(centred):
    cases = [
        detections(2, 3, 150, 2**62, 0.3, 0.5),
        detections(1, 5, 40, 4, 0, -2),
        detections(2, 2, 600, 25, 0, -0.9),
        detections(3, 1, 17, 9, 1, 0.9),
        detections(1, 2, 9, 5, 0.5, 2),
        detections(1, 2, 9, 0, 0.5, 0),
        detections(1, 2, 1, -3, 0.5, 0),
    ]
    check_sizes(
        f"y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least)",
        {
            "boxes": ("b", "n", 4),
            "scores": ("b", "c", "n"),
            "most": [1],
            "overlap": [1],
            "least": [1],
        },
        cases,
    )


@pytest.mark.parametrize("given", [2, 3, 4, 5])
def test_suppression_with_defaults(given):
    inputs = list(detections(2, 2, 33, 6, 0.4, 0.2).items())[:given]
    names = ", ".join(name for name, _ in inputs)
    check(f"y = NonMaxSuppression({names})", dict(inputs[:2]), constants=dict(inputs[2:]))


def test_suppression_looks_past_a_crowd_of_better_boxes():
    boxes = np.tile(floats(0, 0, 1, 1), (1, 200, 1))
    boxes[0, -1] += 5
    feeds = {"boxes": boxes, "scores": -np.arange(200, dtype=np.float32).reshape(1, 1, -1)}
    expected = integers([0, 0, 0], [0, 0, 199])
    check("y = NonMaxSuppression(boxes, scores, most)", feeds, [expected], {"most": integers(2)})


# Determinants.


@pytest.mark.parametrize(
    "x",
    [
        random(2, 3, 7, 7),
        random(33, 33, dtype=np.float64),
        random(4, 1, 1),
        floats([0, 1, 2], [1e-30, 0, 3], [4, 5, 0]),
        floats([[0, 1], [0, 2]], [[1, 2], [2, 4]], [[1, NAN], [0, 1]]),
        np.diag(floats(1e30, 1e30, 1e-30, 1e-30)),
        np.array([[1, 2], [3, 4]], np.float16),
        random(2, 0, 0),
        random(0, 3, 3),
    ],
)
def test_determinant(x):
    with np.errstate(invalid="ignore"):
        expected = np.linalg.det(x.astype(np.float64)).astype(x.dtype)
    check("y = Det(x)", {"x": x}, [expected], rtol=1e-4)


def test_determinants_of_any_size():
    cases = [
        {"x": random(batch, size, size) / size**0.5} for batch, size in [(2, 3), (1, 1), (5, 18)]
    ]
    check_sizes("y = Det(x)", {"x": ("batch", "size", "size")}, cases)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Det(x)", r"has the shape \[3, 4\], but needs \[4, 4\]"),
        ("y = CumSum(x, i)", "'axis' must have one element"),
        ("y = ScatterND(x, i, x)", r"'updates' has the shape \[3, 4\], but needs \[1\]"),
        ("y = ScatterElements(x, i, x)", r"'updates' has the shape \[3, 4\], but needs \[1, 2\]"),
        ("y = NonMaxSuppression(x, x)", "'scores'"),
    ],
)
def test_operands_that_do_not_fit(nodes, message):
    check_refused(nodes, {"x": random(3, 4)}, message, {"i": integers([0, 1])})


@pytest.mark.parametrize("free", [False, True])
def test_bits_do_not_depend_on_threads(free):
    feeds = {"x": random(700, 1100), "i": draw(-700, 700, 90, 1), "u": random(90, 1100)}
    model = make_model(
        """down = CumSum(x, zero) along = CumSum(x, one) top, at = TopK(x, k)
           added = ScatterND<reduction = "add">(x, i, u)""",
        feeds,
        {"zero": np.int64(0), "one": np.int64(1), "k": integers(20)},
        ["down", "along", "top", "at", "added"],
        free=free,
    )
    x = feeds["x"]
    one, three = (
        tencast.InferenceSession(serialize(model), threads=threads).run(None, feeds)
        for threads in (1, 3)
    )
    assert_same(three, one, rtol=0, atol=0)
    # Past its first run, a line's total moves into a base, and no longer rounds as NumPy's does.
    np.testing.assert_allclose(one[1], x.cumsum(1, np.float64), rtol=0, atol=2e-4)
    one[1] = one[1][:, :1025]
    expected = [x.cumsum(0), x[:, :1025].cumsum(1), *top(x, 20, 1, True)]
    expected.append(scatter(x, feeds["i"][:, 0], feeds["u"], "add"))
    assert_same(one, expected, rtol=0, atol=0)


def test_a_bundle_needs_no_bounds_from_the_user(tencast_tool, tmp_path):
    constants = detections(2, 3, 150, 7, 0.1, 0.2)
    feeds = {name: constants.pop(name) for name in ("boxes", "scores")}
    feeds["x"] = draw(0, 2, 30, 3, dtype=np.float32)
    model = make_model(
        """kept = NonMaxSuppression(boxes, scores, most, overlap, least)
           rows, firsts, inverse, counts = Unique<axis = 0, sorted = 0>(x) found = NonZero(x)""",
        feeds,
        constants,
        ["kept", "rows", "firsts", "inverse", "counts", "found"],
    )
    onnx.save(model, tmp_path / "selections.onnx")
    toolchain = Toolchain(tencast_tool, Machine(), tmp_path)
    program = toolchain.build(tmp_path / "selections.onnx", {}, tmp_path / "bundle")
    expected = run_onnxruntime(model, feeds)
    assert_same(program.run({}, feeds, expected), expected)
    assert "MODEL_OUTPUT_KEPT_DIM0 42\n" in (tmp_path / "bundle" / "model.h").read_text()
