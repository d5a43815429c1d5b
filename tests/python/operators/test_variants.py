"""Compares with ONNX Runtime what ONNX's node tests leave out: older opsets, odd attributes, empty
tensors, and every case again with free dimensions."""

import numpy as np
import pytest

from helpers.onnx_models import (
    declare_output_types,
    floats,
    make_model,
    random,
    run_onnxruntime,
)

IMAGE = random(2, 4, 7, 5)
EMPTY = random(2, 0, 3)
LAST = np.iinfo(np.int64).max


def case(nodes, x=IMAGE, opset=21, outputs=("y",), fed=None, **constants):
    feeds = {"x": x, **(fed or {})}
    return pytest.param(nodes, feeds, constants, outputs, opset, id=f"{nodes} @{opset}")


def resize(attributes, scales=(1, 1, 2, 3)):
    return case(f'y = Resize<{attributes}>(x, "", s)', s=floats(*scales))


def resize_to(attributes, sizes=(2, 4, 10, 3)):
    return case(f'y = Resize<{attributes}>(x, "", "", s)', s=sizes)


OLDER_OPSETS = [
    case("y = Clip<min=-0.5, max=0.25>(x)", opset=10),
    case("y = Pad<pads=[0,1,2,0,0,0,1,3], value=2.5>(x)", opset=10),
    case("y = Slice<starts=[1,-4], ends=[9,-1], axes=[1,2]>(x)", opset=9),
    case("y, z = Split<axis=2, split=[2,5]>(x)", opset=11, outputs="yz"),
    case("t = Unsqueeze<axes=[-1,1]>(x) y = Squeeze<axes=[1]>(t)", opset=11),
    case("y = ReduceSum<axes=[1,-1], keepdims=0>(x)", opset=11),
    case("y = ReduceLogSumExp<axes=[2]>(x)", opset=13),
    case('y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="nearest">(x)', opset=7),
    case('y = Upsample<mode="linear">(x, s)', opset=9, s=floats(1, 1, 2, 3)),
    case("y = Resize(x, s)", opset=10, s=floats(1, 1, 0.6, 0.7)),
    case('y = Resize<mode="linear">(x, s)', opset=10, s=floats(1, 1, 0.5, 2.5)),
    case("y = Resize(x, e, e, s)", opset=11, e=floats(), s=[2, 4, 9, 4]),
    case(
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, e, s)',
        opset=11,
        e=floats(),
        s=floats(1, 1, 0.5, 2),
    ),
    case("y = Dropout<ratio=0.5>(x)", opset=7),
    case("y = BatchNormalization<spatial=0>(x, s, s, s, s)", opset=7, s=abs(random(4, 7, 5))),
    case("y = GroupNormalization<num_groups=2>(x, s, s)", s=random(4)),
    case("y = Hardmax<axis=2>(x)", opset=11),
]

WINDOWS = [
    case(
        "y = Conv<group=2, strides=[2,1], pads=[0,1,2,0]>(x, w, b)",
        w=random(6, 2, 3, 2),
        b=random(6),
    ),
    case('y = Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w)', w=random(3, 4, 2, 4)),
    case("y = Conv<dilations=[3], pads=[5,0]>(x, w)", random(2, 3, 9), w=random(2, 3, 3)),
    case(
        "y = ConvTranspose<group=2, strides=[2,3], pads=[3,0,1,2], output_padding=[1,2]>(x, w, b)",
        w=random(4, 3, 2, 3),
        b=random(6),
    ),
    case('y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=random(4, 1, 3, 3)),
    case("y = ConvTranspose<output_shape=[14,10], strides=[2,2]>(x, w)", w=random(4, 2, 3, 3)),
    case("y = MaxPool<kernel_shape=[2,2], strides=[3,3], pads=[1,1,1,1], ceil_mode=1>(x)"),
    case("y = MaxPool<kernel_shape=[3,2], pads=[1,1,1,1]>(x)", random(2, 3, 4, 5, dtype=np.int8)),
    case("y, i = MaxPool<kernel_shape=[3,2], pads=[1,0,1,1]>(x)", outputs="yi"),
    case("y, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x)", outputs="yi"),
    case('y = AveragePool<kernel_shape=[4,2], auto_pad="SAME_UPPER", strides=[2,2]>(x)'),
    case("y = AveragePool<kernel_shape=[3,2], dilations=[2,2], pads=[2,1,1,0]>(x)"),
    case("y = LpPool<kernel_shape=[2,3], p=3, pads=[1,0,0,2]>(x)"),
    case("y = GlobalLpPool<p=1>(x)"),
    case("y = LRN<size=3, alpha=0.5>(x)"),
]

INDEXING = [
    *(
        case(f'y = Pad<mode="{mode}">(x, p)', p=[0, 1, 3, 0, 0, 2, 0, 4])
        for mode in ("constant", "reflect", "edge", "wrap")
    ),
    case("y = Pad(x, p, v, a)", p=[-2, 1, 3, -1], v=np.float32(7), a=[-2, 3]),
    case('y = Pad<mode="edge">(x, p)', p=[0, 0, -2, 1, 0, 0, 2, -1]),
    case("y = Slice(x, s, e, a)", s=[-3, 2], e=[LAST, 100], a=[2, -1]),
    case("y = Slice(x, s, e, a)", s=[5], e=[2], a=[2]),
    case("a, b, y = Split<axis=2, num_outputs=3>(x)", outputs="aby"),
    case("y = Tile(x, r)", r=[1, 2, 1, 3]),
    case("y = Gather<axis=2>(x, i)", fed={"i": np.array([[-1, 0], [-7, 6]], np.int32)}),
    case("y = Gather<axis=-1>(x, i)", i=-2),
    case("y = GatherND<batch_dims=1>(x, i)", fed={"i": np.array([[[3, -1]], [[-4, 2]]])}),
    case("y = GatherElements<axis=1>(x, i)", i=np.full((1, 6, 3, 2), -3)),
    case('y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    case("y = SpaceToDepth<blocksize=2>(x)", random(2, 3, 4, 6)),
    case("y = Trilu<upper=0>(x, k)", fed={"k": np.array(-2)}),
    case("y = Reshape(x, s)", s=[0, -1, 2, 5]),
    case("y = Flatten<axis=-1>(x)"),
]

RESIZING = [
    case(
        'y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", s)',
        random(2, 21),
        s=floats(1, 1.1),
    ),
    resize('mode="nearest"'),
    resize('nearest_mode="floor", coordinate_transformation_mode="asymmetric"'),
    resize('nearest_mode="ceil"', (1, 1, 1.5, 0.75)),
    resize('mode="linear", coordinate_transformation_mode="align_corners"'),
    resize('mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5', (1, 1, 1.25, 0.5)),
    resize('mode="linear", antialias=1', (1, 1, 0.3, 0.6)),
    resize_to('mode="linear", coordinate_transformation_mode="pytorch_half_pixel"'),
    resize_to('nearest_mode="floor", coordinate_transformation_mode="asymmetric"'),
]

ARITHMETIC = [
    *(
        case(f'y = Einsum<equation="{equation}">(x, w)', fed={"w": random(*shape)})
        for equation, shape in [
            ("bhqd,bhkd->bhqk", (2, 4, 3, 5)),
            ("...ij,jk", (5, 3)),
            ("abcd,eb->de", (3, 4)),
            ("abcd,cc->a", (7, 7)),
        ]
    ),
    case('y = Einsum<equation="ij,jk,kl->li">(x, w, x)', random(3, 4), w=random(4, 3)),
    case("y = MatMul(x, w)", w=random(5)),
    case("y = MatMul(w, x)", w=random(7)),
    case("y = MatMul(x, w)", fed={"w": random(3, 1, 1, 5, 2)}),
    case("y = MatMul(x, x)", random(3, 3, dtype=np.int64)),
    case("y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, x, c)", random(3, 4), c=random(4, 1)),
    case(
        "y = Pow(x, p)", np.array([3, -2, 7, 1, -1, 0]), fed={"p": np.array([9, 5, 0, 99, 71, 2])}
    ),
    case("y = Div(x, d)", random(9, dtype=np.int32), d=np.int32(-7)),
    case("y = Max(x, m)", np.array([200, 3], np.uint8), m=np.uint8(100)),
    case("y = Less(x, m)", np.array([2**31, 3], np.uint32), m=np.uint32(100)),
    case("y = Cast<to=7>(x)", np.array([255, 1], np.uint8)),
    case("y = ArgMin<axis=1, select_last_index=1>(x)", np.array([[2, 1, 1, 5]], np.int32)),
    case("y = ReduceMean(x, a)", random(3, 5, dtype=np.int32), a=[1]),
    case("y = LayerNormalization<axis=2>(x, s, b)", s=random(7, 5), b=random(7, 5)),
    case("y = InstanceNormalization(x, s, s)", s=random(4)),
    case("q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", s=floats(0.1, 0.2, 0.01, 1)),
]

SHAPE_ARITHMETIC = [
    case("s = Shape(x) y = ReduceProd(s)"),
    case("s = Shape<start=2>(x) h = Div(s, two) y = ConstantOfShape(h)", two=2),
    case("s = Shape(x) n = Gather(s, i) r = Range(n, z, d) y = Mul(r, n)", i=2, z=0, d=-2),
    case("s = Shape<start=3>(x) y = Slice(t, z, s)", t=random(6, 2), z=[0]),
    case("s = Shape<start=2, end=3>(x) y = Slice(t, z, s)", t=random(6, 2), z=[0]),
    case("s = Shape<start=3>(x) n = Neg(s) y = Slice(t, n, e)", t=random(6, 2), e=[LAST]),
    case(
        "s = Shape(x) m = Mul(s, k) e = Equal(m, n) w = Where(e, one, s) y = Expand(t, w)",
        t=random(5),
        k=[1, 0, 1, 1],
        n=0,
        one=1,
    ),
    case("s = Shape(x) f = Cast<to=1>(s) r = Sqrt(f) c = Cast<to=7>(r) y = ConstantOfShape(c)"),
    case("s = Shape(x) n = Cast<to=3>(s) m = Mul(n, k) y = Cast<to=7>(m)", k=np.int8(50)),
    case("t = Unsqueeze(x, a) y = Squeeze(t)", a=[1]),
]

EMPTY_TENSORS = [
    case("y = Relu(x)", EMPTY),
    case("y = MaxPool<kernel_shape=[3]>(x)", random(2, 3, 2)),
    case("y = ReduceSum(x, a)", EMPTY, a=[1]),
    case("y = Softmax<axis=1>(x)", EMPTY),
    case("y = Concat<axis=1>(x, t, x)", EMPTY, t=random(2, 2, 3)),
    case("y = Pad(x, p)", EMPTY, p=[0, 1, 0, 0, 1, 0]),
    case("y = Reshape<allowzero=1>(x, s)", EMPTY, s=[0, 5]),
    case("y = Tile(x, r)", EMPTY, r=[2, 2, 2]),
    case("y = MatMul(x, w)", random(3, 0), w=random(0, 2)),
    case("y = Gather(t, x)", np.zeros((0, 2), np.int64), t=random(3, 4)),
    case("y = Conv(x, w)", random(0, 2, 5), w=random(3, 2, 2)),
]

CASES = [
    *OLDER_OPSETS,
    *WINDOWS,
    *INDEXING,
    *RESIZING,
    *ARITHMETIC,
    *SHAPE_ARITHMETIC,
    *EMPTY_TENSORS,
]


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize(("nodes", "feeds", "constants", "outputs", "opset"), CASES)
def test_agrees_with_onnxruntime(backend, nodes, feeds, constants, outputs, opset, free):
    model = make_model(nodes, feeds, constants, outputs, opset, free)
    expected = run_onnxruntime(model, feeds)
    declare_output_types(model, expected)
    backend.check(model, feeds, expected, rtol=1e-4, atol=1e-5)


def check_shapes(backend, nodes, shapes, compilations, **constants):
    """One session serves each shape of `x`."""
    feed_sets = [{"x": random(*shape)} for shape in shapes]
    model = make_model(nodes, feed_sets[0], constants, free=True)
    backend.check_session(model, *feed_sets, compilations=compilations)


def test_shape_arithmetic_on_free_dimensions_compiles_once(backend):
    nodes = """
        s = Shape(x)  n = Slice(s, one, two)  front = Slice(s, zero, two)
        positions = Slice(table, zero, n)  sum = Add(x, positions)
        heads = Concat<axis=0>(front, two, rest)  y = Reshape(sum, heads)"""
    constants = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "table": random(9, 1)}
    check_shapes(backend, nodes, [(2, 3, 4), (1, 9, 6), (5, 1, 2)], compilations=1, **constants)


def test_shape_arithmetic_in_int32_compiles_once(backend):
    nodes = """s = Shape(x)  narrow = Cast<to=6>(s)  count = ReduceProd(narrow)
               half = Div(count, two)  wide = Cast<to=7>(half)  t = Concat<axis=0>(wide, rest)
               y = Reshape(x, t)"""
    check_shapes(backend, nodes, [(2, 3), (5, 4)], compilations=1, two=np.int32(2), rest=[-1])


def test_a_free_image_size_compiles_once(backend):
    nodes = """
        c = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, w)
        p = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(c)
        y = Resize<mode="linear">(p, "", s)"""
    constants = {"w": random(2, 1, 3, 3), "s": floats(1, 1, 2, 2)}
    check_shapes(backend, nodes, [(1, 1, 9, 12), (1, 1, 16, 5)], compilations=1, **constants)


@pytest.mark.parametrize(
    ("nodes", "shapes"),
    [
        ("y = Add(x, table)", [(4, 3), (1, 3)]),
        ("s = Shape<end=1>(x) y = Slice(table, zero, s)", [(4, 3), (5, 3)]),
        ("y = Squeeze(x)", [(4, 3), (1, 3)]),
        ("s = Shape(x) d = Sub(s, two) y = Div(d, two)", [(4, 3), (1, 3)]),
    ],
)
def test_a_size_that_breaks_an_assumption_compiles_again(backend, nodes, shapes):
    check_shapes(backend, nodes, shapes, compilations=2, table=random(4, 3), zero=[0], two=2)
