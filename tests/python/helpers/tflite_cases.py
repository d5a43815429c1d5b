"""Small .tflite models that together use each operator other than the layers of a CNN.

Tests compare them with LiteRT and damage them, and the fuzzer starts from them. A case fills a
`Graph`, and may return a function that changes the random feeds.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from helpers.tflite import Graph, Tensor, build, like, random_array

F32, I8, U8, I16, I32, I64 = np.float32, np.int8, np.uint8, np.int16, np.int32, np.int64
QUANTS = {F32: None, I32: None, I64: None, I8: (0.05, -7), U8: (0.05, 120), I16: (2e-4, 0)}
CASES = {}


@dataclass
class Case:
    fill: object
    optimized: bool = False  # LiteRT's reference kernel is missing, or is not what users run.
    tolerance: int = 0  # For integers.
    free: tuple = (3,)  # The values to try for free sizes.

    def make(self):
        """The bytes of the model, and a function from a seed and a free size to feeds."""
        g = Graph()
        adjust = self.fill(g)

        def draw(seed, free):
            feeds = g.random_feeds(seed, free)
            return feeds | (adjust(feeds, np.random.default_rng(seed)) if adjust else {})

        return build(g), draw


def case(*variants, **options):
    """Registers a function once for each variant, which is a NumPy type or a name."""

    def register(fill):
        for variant in variants or [None]:
            name = "_".join(filter(None, [fill.__name__, getattr(variant, "__name__", variant)]))
            CASES[name] = Case(partial(fill, variant=variant) if variant else fill, **options)

    return register


def typed(g, name, shape, dtype):
    return g.input(name, shape, dtype, QUANTS[dtype])


def ints(*values):
    return np.array(values, I32)


@case()
def float_arithmetic(g):
    x, y = g.input("x", [2, 3, 5]), g.input("y", [3, 1])
    big, size = g.op("MUL", [x, 4.0]), g.op("ABS", [x])
    for name in ["NEG", "EXP", "SQUARE", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN"]:
        g.output(g.op(name, [big]))
    g.output(g.op("LOG", [size]), g.op("SQRT", [size]), g.op("ZEROS_LIKE", [x]))
    for name in ["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM"]:
        g.output(g.op(name, [big, y]))
    g.output(g.op("DIV", [x, y], activation="RELU6"), g.op("ATAN2", [x, g.op("COS", [big])]))
    g.output(g.op("POW", [size, y]), g.op("POW", [x, 3.0]), g.op("ADD_N", [x, big, size]))
    g.output(g.op("FAKE_QUANT", [x], min=-1.03, max=2.0, num_bits=5))
    g.output(g.op("BUCKETIZE", [x], I32, boundaries=[-1.0, 0.0, 0.5]))
    g.output(g.op("BITCAST", [x], I32), g.op("BITCAST", [x], U8))
    for dtype in (I32, I64, I8, np.bool_, np.float16):
        g.output(g.op("CAST", [big], dtype))
    return lambda feeds, _: {"x": np.where(feeds["x"] > 1.2, F32(0.625), feeds["x"])}


@case()
def integer_arithmetic(g):
    x, y = g.input("x", [4, 6], I32), g.input("y", [6], I32)
    for name in ["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "BITWISE_XOR"]:
        g.output(g.op(name, [x, y]))
    size = g.op("ABS", [y])
    g.output(g.op("POW", [x, size]), g.op("RIGHT_SHIFT", [x, y]), g.op("NEG", [x]))
    g.output(g.op("SIGN", [x]), g.op("FLOOR_DIV", [x, 4]), g.op("FLOOR_MOD", [x, 4]))
    g.output(g.op("BITCAST", [g.input("z", [3, 2], I16)], I32))
    return lambda feeds, _: {"y": np.where(feeds["y"] == 0, I32(40), feeds["y"]).clip(-9, 9)}


@case(F32, I32, I8, U8)
def comparisons(g, variant):
    x = typed(g, "x", [8, 40], variant)
    y = g.input("y", [40], variant, QUANTS[variant] and (0.1, 3))
    names = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    flags = [g.op(name, [x, y], np.bool_) for name in names]
    g.output(*flags, g.op("LOGICAL_NOT", [flags[0]]), g.op("LOGICAL_AND", flags[1:3]))
    g.output(g.op("LOGICAL_OR", flags[:3:2]))
    z, rows = typed(g, "z", [8, 40], variant), g.input("rows", [8], np.bool_)
    g.output(g.op("SELECT", [flags[2], x, z], like(x)), g.op("SELECT", [rows, x, z], like(x)))
    g.output(g.op("SELECT_V2", [flags[2], x, typed(g, "w", [8, 1], variant)], like(x)))
    g.output(g.op("MAXIMUM", [x, z]), g.op("MINIMUM", [x, z]))


@case(I8, I16)
def quantized_functions(g, variant):
    x = typed(g, "x", [700], variant)
    step, zero = (1, -100) if variant == I8 else (1 / 256, 0)
    size = g.op("ABS", [x], like(x, quant=(0.03 * step, zero)))
    g.output(size, g.op("ABS", [x]), g.op("EXP", [x], like(x, quant=(0.5 * step, zero))))
    g.output(g.op("LOG", [size], like(x, quant=(0.03 * step, 0))))


@case(I8, U8)
def quantized_division(g, variant):
    x, y = typed(g, "x", [20, 30], variant), typed(g, "y", [30], variant)
    g.output(g.op("DIV", [x, y], like(x, quant=(0.03, 9))), g.op("DIV", [x, y], activation="RELU"))

    # LiteRT's shift overflows for the smallest quotients.
    def avoid_zero(codes, distance):
        return np.where(abs(codes.astype(int) - x.quant[1]) < distance, variant(60), codes)

    return lambda feeds, _: {"x": avoid_zero(feeds["x"], 8), "y": avoid_zero(feeds["y"], 1)}


@case()
def integer_root(g):
    x = g.input("x", [300], I8, (0.04, -128))
    g.output(g.op("SQRT", [x], like(x, quant=(0.013, -128))))


@case(F32, I8, U8)
def rearranging(g, variant):
    x, y = typed(g, "x", [2, 4, 6, 4], variant), typed(g, "y", [2, 1, 6, 4], variant)
    g.output(
        g.op("CONCATENATION", [x, y, x], axis=-3), g.op("PACK", [x, x], values_count=2, axis=-2)
    )
    g.output(*g.op("UNPACK", [x], [like(x) for _ in range(4)], num=4, axis=-1))
    g.output(g.op("TRANSPOSE", [x, [3, 0, -2, 1]]), g.op("REVERSE_V2", [x, [1, 2]]))
    g.output(g.op("SQUEEZE", [y]), g.op("SQUEEZE", [y], squeeze_dims=[-3]))
    g.output(g.op("EXPAND_DIMS", [x, -1]), g.op("TILE", [y, [1, 2, 1, 3]]))
    g.output(g.op("BROADCAST_TO", [y, [3, 2, 2, 6, 4]]))
    g.output(*(g.op(name, [x], block_size=2) for name in ["SPACE_TO_DEPTH", "DEPTH_TO_SPACE"]))
    batch = g.op("SPACE_TO_BATCH_ND", [x, [2, 3], [[1, 1], [3, 0]]])
    g.output(batch, g.op("BATCH_TO_SPACE_ND", [batch, [3, 2], [[1, 2], [0, 1]]]))
    batch = g.op("SPACE_TO_BATCH_ND", [g.op("SQUEEZE", [y]), [4], [[2, 0]]])
    g.output(batch, g.op("BATCH_TO_SPACE_ND", [batch, [2], [[1, 0]]]))
    if variant == F32:
        square = g.op("MATRIX_DIAG", [y])
        g.output(square, g.op("MATRIX_SET_DIAG", [x, g.input("diagonal", [2, 4, 4])]))


@case()
def concatenation_of_other_scales(g):
    x, y = g.input("x", [3, 90], U8, (0.07, 100)), g.input("y", [3, 200], U8, (0.013, 7))
    g.output(g.op("CONCATENATION", [x, y], like(x, quant=(0.031, 90)), axis=1))


@case(F32, I8)
def slicing(g, variant):
    x = typed(g, "x", [4, 5, 6], variant)
    g.output(g.op("SLICE", [x, [1, 0, 2], [2, -1, -1]]))
    mixed = {"new_axis_mask": 1, "ellipsis_mask": 2, "shrink_axis_mask": 4}
    for begin, end, strides, options in [
        ([1, -4, 0], [3, 99, -1], [1, 2, 3], {}),
        ([-1, 3, 9], [0, 0, -99], [-1, -2, -1], {"end_mask": 2}),
        ([-9, 0, 0], [-99, 1, 1], [-1, 1, 1], {}),
        ([2, 2, 2], [0, 0, 0], [1, -1, 1], {"begin_mask": 2, "end_mask": 4, "shrink_axis_mask": 1}),
        ([0, 0, -2], [0, 0, -1], [1, 1, 1], mixed),
        ([1, 0], [3, 0], [1, 1], {"new_axis_mask": 2}),
        ([1, 2, 3], [2, 2, 1], [1, 1, 1], {"offset": True}),
    ]:
        g.output(g.op("STRIDED_SLICE", [x, begin, end, strides], **options))
    g.output(*g.op("SPLIT", [-1, x], [like(x) for _ in range(3)], num_splits=3))
    g.output(*g.op("SPLIT_V", [x, [1, -1, 2], 1], [like(x) for _ in range(3)], num_splits=3))
    pads = [[1, 0], [2, 3], [0, 4]]
    g.output(g.op("PAD", [x, pads]), g.op("PADV2", [x, pads, typed(g, "fill", [], variant)]))
    g.output(*(g.op("MIRROR_PAD", [x, pads], mode=mode) for mode in ["REFLECT", "SYMMETRIC"]))
    update = typed(g, "update", [2, 5, 3], variant)
    g.output(g.op("DYNAMIC_UPDATE_SLICE", [x, update, g.input("at", [3], I32)]))
    g.output(g.op("DYNAMIC_UPDATE_SLICE", [x, update, [1, 0, 9]]))


@case()
def bounds_from_the_data(g):
    x, begin, size = g.input("x", [5, 6]), g.input("begin", [2], I32), g.input("size", [2], I32)
    g.output(g.op("SLICE", [x, begin, size]), g.op("SLICE", [x, begin, [2, -1]]))
    g.output(
        g.op(
            "STRIDED_SLICE",
            [x, g.op("MINIMUM", [size, [9, -1]]), begin, [1, -1]],
            shrink_axis_mask=1,
        )
    )
    g.output(g.op("STRIDED_SLICE", [x, begin, g.op("ADD", [size, 5]), [1, 1]], end_mask=1))
    g.output(g.op("PAD", [x, g.op("PACK", [begin, g.op("ABS", [size])], values_count=2)]))
    first, _ = g.op("UNPACK", [begin], [like(begin), like(begin)], num=2)
    g.output(g.op("RANGE", [first, 9, 2]), g.op("FILL", [begin, 2.5], F32))
    g.output(*g.op("TOPK_V2", [x, first], [like(x), like(begin)]))
    return lambda _, random: {
        "begin": random.integers(1, 4, 2, I32),
        "size": random.choice(ints(-1, 1, 2), 2),
    }


@case(free=(2, 5))
def shapes_that_follow_the_input(g):
    x = g.input("x", [-1, 4, -1])
    shape = g.op("SHAPE", [x], I32, out_type=I32)
    length = g.op("STRIDED_SLICE", [shape, [-1], [0], [1]], shrink_axis_mask=1)
    sizes = g.op("UNSORTED_SEGMENT_PROD", [shape, [1, 0, 1], 2])
    g.output(g.op("RESHAPE", [x, sizes]), g.op("RANK", [x], I32), g.op("FILL", [sizes, 7]))
    g.output(g.op("RANGE", [0, length, 1]), g.op("SHAPE", [x], I64, out_type=I64))
    both = g.op("BROADCAST_ARGS", [shape, [2, 1, 1, 1]])
    g.output(both, g.op("BROADCAST_TO", [x, both]), g.op("REDUCE_PROD", [shape, [0]]))
    g.output(g.op("ONE_HOT", [[0, 1], length, 1.0, 0.0], F32, axis=-1))
    g.output(g.op("STRIDED_SLICE", [x, [0, 1, -1], [0, 3, 0], [1, 1, -1]], end_mask=5))
    image = g.op("EXPAND_DIMS", [x, 3])
    larger = g.op("ADD", [g.op("SLICE", [shape, [1], [2]]), [3, 4]])
    g.output(g.op("RESIZE_BILINEAR", [image, larger], half_pixel_centers=True))
    g.output(g.op("RESIZE_NEAREST_NEIGHBOR", [image, larger]))


@case(F32, I8)
def indexing(g, variant):
    x, at = typed(g, "x", [3, 4, 5], variant), g.input("at", [3, 2], I32)
    g.output(g.op("GATHER", [x, at], axis=-1), g.op("GATHER", [x, I64(2)]))
    g.output(g.op("GATHER", [x, at], axis=2, batch_dims=1), g.op("GATHER_ND", [x, at]))
    listed = g.op("RESHAPE", [at, [6]])
    g.output(g.op("EMBEDDING_LOOKUP", [listed, x], like(x)))
    g.output(g.op("SCATTER_ND", [at, typed(g, "rows", [3, 5], variant), [3, 4, 5]], like(x)))
    if variant == F32:
        g.output(g.op("REVERSE_SEQUENCE", [x, [5, 1, 3, 2]], seq_dim=2, batch_dim=1))
        g.output(g.op("ONE_HOT", [g.op("SUB", [at, 1]), 4, 2.0, -1.0], F32, axis=1))
        g.output(g.op("SPARSE_TO_DENSE", [[[0, 1], [2, 0]], [3, 2], [4.0, 5.0], 1.0], F32))
        g.output(g.op("SPARSE_TO_DENSE", [[3, 0], [5], 2.0, 1.0], F32))
        table = random_array([3, 6], I8, np.random.default_rng(0))
        for quant in [(0.1, 0), ([0.1, 0.2, 0.3], 0, 0)]:
            g.output(g.op("EMBEDDING_LOOKUP", [listed, g.constant(table, quant=quant)], F32))
    return lambda feeds, _: {"at": feeds["at"] % 3}


@case(optimized=True)
def segments(g):
    x, ids = g.input("x", [5, 3]), g.input("ids", [5], I32)
    for kind in ["SUM", "PROD", "MAX", "MIN"]:
        g.output(g.op(f"UNSORTED_SEGMENT_{kind}", [x, ids, 6]))
        g.output(g.op(f"UNSORTED_SEGMENT_{kind}", [ids, [0, 2, -1, 2, 0], 4]))
    g.output(g.op("SEGMENT_SUM", [x, [0, 0, 1, 2, 2]]))
    g.output(g.op("WHERE", [g.op("GREATER", [x, 0.0], np.bool_)], I64), g.op("WHERE", [ids], I64))
    g.output(*g.op("UNIQUE", [ids], [like(ids), like(ids)], idx_out_type=I32))
    return lambda feeds, _: {"ids": feeds["ids"] % 5 - 1}


@case(F32, I8, I32)
def reductions(g, variant):
    x = typed(g, "x", [3, 4, 9], variant)
    g.output(g.op("REDUCE_MAX", [x, [0, -1, 2]]), g.op("REDUCE_MIN", [x, 1], keep_dims=True))
    g.output(g.op("ARG_MAX", [x, -1], I64, output_type=I64))
    g.output(g.op("ARG_MIN", [x, [1]], I32, output_type=I32))
    g.output(*g.op("TOPK_V2", [x, 4], [like(x), Tensor(I32)]))
    flags = g.input("flags", [9, 2], np.bool_)
    g.output(g.op("REDUCE_ANY", [flags, 1]), g.op("REDUCE_ALL", [flags, 1]))
    g.output(g.op("REDUCE_PROD", [x, 0], like(x, quant=x.quant and (0.7, 3))))
    if variant != I8:
        for exclusive, reverse in product([False, True], repeat=2):
            g.output(g.op("CUMSUM", [x, 1], exclusive=exclusive, reverse=reverse))


def resize(g, variant):
    x = typed(g, "x", [2, 5, 7, 3], variant)
    for size, (corners, centres) in product([[10, 14], [3, 17], [1, 7]], [(0, 0), (1, 0), (0, 1)]):
        for name in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]:
            g.output(g.op(name, [x, size], align_corners=corners, half_pixel_centers=centres))


case(F32, I8, I16)(resize)
case(U8, tolerance=1)(resize)  # LiteRT interpolates these in floats.


@case(optimized=True)
def local_response(g):
    x = g.input("x", [1, 2, 3, 8])
    g.output(g.op("LOCAL_RESPONSE_NORMALIZATION", [x], radius=2, bias=1.5, alpha=0.3, beta=0.75))


@case(optimized=True)
def suppression(g):
    corners, scores = g.input("corners", [60, 2]), g.input("scores", [60])
    boxes = g.op("CONCATENATION", [g.op("ADD", [corners, 1.5]), corners], axis=1)
    for limit, overlap in [(8, 0.3), (70, 0.5), (3, 0.0)]:
        operands = [boxes, scores, limit, overlap, 0.1]
        g.output(*g.op("NON_MAX_SUPPRESSION_V4", operands, [Tensor(I32), Tensor(I32)]))
    for limit, sigma in [(8, 0.0), (40, 0.4)]:
        operands = [boxes, scores, limit, 0.7, 0.2, sigma]
        g.output(*g.op("NON_MAX_SUPPRESSION_V5", operands, [Tensor(I32), Tensor(), Tensor(I32)]))


@case("fast", "regular", "bytes", optimized=True)
def detection(g, variant):
    random = np.random.default_rng(0)
    anchors = np.hstack([random.uniform(0, 1, (50, 2)), random.uniform(0.2, 0.5, (50, 2))])
    if variant == "bytes":
        anchors = g.constant(anchors * 250, U8, (0.004, 0))
        operands = [g.input("boxes", [1, 50, 4], U8, (0.02, 128))]
        operands += [g.input("scores", [1, 50, 3], U8, (1 / 256, 0)), anchors]
    else:
        operands = [
            g.input("boxes", [1, 50, 6]),
            g.input("scores", [1, 50, 4]),
            anchors.astype(F32),
        ]
    options = {"num_classes": 3, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3, "max_detections": 6}
    options["max_classes_per_detection"] = 2 if variant == "fast" else 1
    if variant == "regular":
        options |= {"use_regular_nms": True, "detections_per_class": 3, "max_detections": 11}
    g.output(
        *g.op("TFLite_Detection_PostProcess", operands, [Tensor() for _ in range(4)], **options)
    )


@case()
def spectra(g):
    x = g.input("x", [2, 3, 20])
    for lengths in [[1, 256], [4, 16]]:
        bins = g.op("RFFT2D", [x, lengths], np.complex64)
        bins = g.op("RESHAPE", [bins, [2, -1]])
        g.output(*(g.op(name, [bins], F32) for name in ["REAL", "IMAG", "COMPLEX_ABS"]))
