"""The sweep's cases: each operator that computes or moves data, at sizes that models give it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from bench.operators.classical import list_classical
from bench.operators.node import (
    CONTRIB,
    ML,
    Node,
    Operand,
    constant,
    distinct,
    given,
    image,
    integers,
    normal,
    rows,
    uniform,
    weights,
)

# The operators that the sweep leaves out, by the reason.
LEFT_OUT = {
    "they only rename or describe a tensor": "Constant Flatten Identity Reshape Shape Size Squeeze "
    "Unsqueeze Optional OptionalGetElement OptionalHasElement",
    "they make small tables from constants": "BlackmanWindow HammingWindow HannWindow "
    "MelWeightMatrix",
    "they run other operators": "If Loop Scan SequenceMap",
    "they take or give sequences": "ConcatFromSequence SequenceAt SequenceConstruct "
    "SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence",
    "they are other names for a case that is there": "CastLike Scatter Upsample RandomNormal "
    f"RandomUniform {CONTRIB}DequantizeLinear {CONTRIB}QuantizeLinear",
    "ONNX Runtime lacks their opset": "CausalConvWithState DequantizePacked Expm1 GeGLU "
    "GroupedMatMul LinearAttention Log1p LogCumSumExp Pack SwiGLU Unpack",
    "ONNX Runtime lacks their domain": "ai.onnx.preview.FlexAttention "
    "ai.onnx.preview.training.Adagrad ai.onnx.preview.training.Adam "
    "ai.onnx.preview.training.Momentum",
    "they take strings or maps": f"{ML}CastMap {ML}CategoryMapper {ML}DictVectorizer",
    "`make bench-trees` races them": f"{ML}TreeEnsemble {ML}TreeEnsembleClassifier "
    f"{ML}TreeEnsembleRegressor {ML}ZipMap",
}

# A feature map, and a transformer's hidden states.
MAP, TOKENS = (1, 32, 112, 112), (4, 128, 768)
F32, U8, I8, I32 = np.float32, np.uint8, np.int8, np.int32
SAME_3X3 = [1, 1, 1, 1]
# An integer result may round the other way now and then.
ROUNDING_ERROR = 5e-3
# A 16-bit float's rounding, and that of a float product whose input one engine rounds to 8 bits.
HALF_ERROR, BYTE_ERROR = 1e-3, 2e-2


def _flags(*shape: int) -> Operand:
    return integers(2, *shape).to(bool)


def _bytes(*shape: int) -> Operand:
    return integers(256, *shape).to(U8)


def _byte_weights(*shape: int) -> Operand:
    """Seven bits, with which ONNX Runtime's sums do not saturate on a CPU without VNNI."""
    return integers(128, *shape).map(lambda codes: codes - 64).to(I8).store()


def _scale(scale: float, zero: int = 128, dtype: type = U8) -> tuple[Operand, Operand]:
    return constant(scale, F32), constant(zero, dtype)


def _boxes(count: int, side: float, smallest: float, largest: float) -> Operand:
    """[count, 4], as two corners inside a square."""

    def place(draws: np.ndarray) -> np.ndarray:
        extents = smallest * (largest / smallest) ** draws[:, 2:]
        starts = draws[:, :2] * (side - extents)
        return np.hstack([starts, starts + extents])

    return uniform(0, 1, count, 4).map(place).fix(1)


def _list_elementwise() -> Iterator[Node]:
    x, small, positive = normal(*MAP), uniform(-0.9, 0.9, *MAP), uniform(1.1, 9, *MAP)
    flags, words = _flags(*MAP), integers(1 << 20, *MAP).to(I32)
    anywhere = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
        IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
        Softsign Tanh ThresholdedRelu"""
    for names, operands in [
        (anywhere, [x]),
        ("Acos Asin Atanh Tan", [small]),
        ("Acosh Log Reciprocal Sqrt", [positive]),
        ("Add Sub Mul Max Min Greater GreaterOrEqual Less LessOrEqual", [x, x]),
        ("Div Pow", [positive, positive]),
        ("Sum Mean", [x, x, x]),
        ("Not", [flags]),
        ("And Or Xor", [flags, flags]),
        ("BitwiseNot", [words]),
        ("BitwiseAnd BitwiseOr BitwiseXor Equal", [words, words]),
    ]:
        yield from (Node(name, *operands) for name in names.split())
    yield Node("Swish", x, version=24)
    yield Node("Gelu tanh", x, approximate="tanh")
    yield Node("Add by channel", image(*MAP), weights(32, 1, 1))
    yield Node("Mul by row", normal(65536, 6), normal(65536, 1))
    yield Node("Add float16", x.to(np.float16), x.to(np.float16), max_error=HALF_ERROR)
    yield Node("Pow square", x, constant(2, F32))
    yield Node("Div int32", words, words.map(lambda n: n % 100 + 1))
    yield Node("Mod int64", words.to(np.int64), constant(1000))
    yield Node("Mod float", positive, positive, fmod=1)
    shifts = integers(16, *MAP).to(np.uint32)
    yield Node("BitShift", words.to(np.uint32), shifts, direction="RIGHT")
    yield Node("BitCast", x, to=TensorProto.INT32, version=26)
    yield Node("Clip", x, constant(0, F32), constant(6, F32))
    yield Node("PRelu", image(*MAP), weights(32, 1, 1))
    yield Node("Where", flags, x, x)
    yield Node("Cast float to int64", uniform(0, 255, 1 << 20), to=TensorProto.INT64)
    yield Node("Cast float to float16", x, to=TensorProto.FLOAT16)
    yield Node("Cast uint8 to float", _bytes(1, 3, 640, 640), to=TensorProto.FLOAT)


def _list_movements() -> Iterator[Node]:
    wide = image(1, 32, 256, 256)
    yield Node("Concat channels", image(*MAP), image(*MAP), axis=1)
    yield Node("Concat narrow rows", rows(100_000, 4), rows(100_000, 2), axis=1)
    yield Node("Split", rows(4, 128, 2304), axis=2, num_outputs=3, outputs=3)
    yield Node("DepthToSpace", image(1, 48, 128, 128), blocksize=4, mode="CRD")
    yield Node("SpaceToDepth", image(1, 3, 640, 640), blocksize=2)
    yield Node("Expand", normal(4, 1, 128, 128), constant([1, 12, 1, 1]))
    yield Node("Tile", normal(300, 300), constant([4, 5]))
    yield Node("Transpose matrix", normal(2048, 2048))
    yield Node("Transpose CHW to HWC", normal(3, 1080, 1920), perm=[1, 2, 0])
    yield Node("Transpose HWC to CHW, uint8", _bytes(720, 1280, 3).fix(2), perm=[2, 0, 1])
    yield Node("Transpose NCHW to NHWC", image(*MAP), perm=[0, 2, 3, 1])
    yield Node("Transpose heads", rows(4, 128, 12, 64), perm=[0, 2, 1, 3])
    yield Node("Transpose keys", rows(4, 128, 12, 64), perm=[0, 2, 3, 1])
    for mode, width in [("constant", 1), ("reflect", 4), ("edge", 2), ("wrap", 2)]:
        yield Node(f"Pad {mode}", wide, constant([0, 0, width, width] * 2), mode=mode)
    yield Node("CenterCropPad", image(8, 3, 256, 256), constant([224, 224]), axes=[2, 3])
    for label, *bounds in [
        ("crop", [8, 8], [-8, -8], [2, 3], [1, 1]),
        ("every other", [0, 1], [1 << 40] * 2, [2, 3], [2, 2]),
        ("reversed", [-1], [-(1 << 40)], [3], [-1]),
    ]:
        yield Node(f"Slice {label}", wide, *map(constant, bounds))
    yield Node("Trilu", normal(4, 512, 512), upper=0)
    yield Node("EyeLike", normal(1024, 1024))
    yield Node("ConstantOfShape", given([1024, 1024]))
    yield Node("Range", given(0), given(1 << 19), given(1))


def _list_indexing() -> Iterator[Node]:
    matrix = normal(512, 1024)
    yield Node("Gather embeddings", weights(10_000, 384), integers(10_000, 8, 128))
    yield Node("Gather columns", matrix, integers(1024, 500), axis=1)
    yield Node("GatherElements", matrix, integers(1024, 512, 512), axis=1)
    yield Node("GatherND", rows(100, 100, 64), integers(100, 5000, 2).fix(1))
    yield Node("OneHot", integers(1000, 512), constant(1000), constant([0, 1], F32))
    yield Node("ReverseSequence", rows(128, 16, 256), integers(128, 16))
    cache, update = normal(1, 8, 1024, 64).fix(1, 3), normal(1, 8, 4, 64).fix(1, 3)
    yield Node("TensorScatter", cache, update, given([500]), version=24)
    places = distinct(100_000, 20_000, 1)
    yield Node("ScatterND rows", normal(100_000, 64), places, normal(20_000, 64))
    places = integers(500, 100_000, 2).fix(1)
    yield Node("ScatterND add", normal(500, 500), places, normal(100_000), reduction="add")
    places = integers(1024, 512, 256)
    yield Node("ScatterElements", matrix, places, normal(512, 256), axis=1, reduction="add")
    pooled = 1, 32, 56, 56
    places = distinct(4 * 32 * 56 * 56, *pooled).map(np.sort).fix(1)
    yield Node("MaxUnpool", image(*pooled), places, kernel_shape=[2, 2], strides=[2, 2])
    yield Node("Compress", rows(8400, 84), _flags(8400), axis=0)
    yield Node("NonZero", _flags(512, 512))
    boxes, scores = (
        _boxes(2000, 640, 16, 200).map(lambda b: b[None]).fix(2),
        uniform(0, 1, 1, 4, 2000),
    )
    limits = constant([200]), constant([0.5], F32), constant([0.3], F32)
    yield Node("NonMaxSuppression", boxes, scores, *limits)
    for label, shape, k in [
        ("5 of each row", (64, 1000), 5),
        ("50 of a vocabulary", (4, 50257), 50),
        ("a tenth of a million", (1, 10**6), 10**5),
        ("sort a million", (1, 10**6), 10**6),
    ]:
        yield Node(f"TopK {label}", normal(*shape), constant([k]), outputs=2)
    yield Node("Unique few values", integers(100, 10**6), outputs=4)
    yield Node("Unique many values", integers(50_000, 50_000), outputs=4)


def _list_random() -> Iterator[Node]:
    yield Node("Bernoulli", uniform(0, 1, *MAP), is_random=True)
    training = constant(0.1, F32), constant(True, bool)
    yield Node("Dropout", uniform(0, 1, *MAP), *training, is_random=True)
    yield Node("RandomNormalLike", normal(*MAP), is_random=True)
    yield Node("RandomUniformLike", normal(*MAP), is_random=True)
    yield Node("Multinomial", normal(8, 50257), sample_size=100, is_random=True)


def _list_reductions() -> Iterator[Node]:
    tokens, near_one = normal(*TOKENS), uniform(0.99, 1.01, *TOKENS)
    kinds = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
    for name in kinds.split():
        yield Node(f"Reduce{name} rows", near_one, constant([-1]))
    yield Node("ReduceSum rows of 3", normal(10**6, 3), constant([1]))
    yield Node("ReduceSum columns", normal(2048, 512), constant([0]))
    yield Node("ReduceSum everything", near_one)
    yield Node("ReduceMean planes", image(1, 256, 56, 56), constant([2, 3]))
    yield Node("ReduceMax channels", image(*MAP), constant([1]))
    yield Node("ArgMax vocabulary", normal(8, 50257), axis=1)
    yield Node("ArgMax channels", image(1, 21, 256, 256), axis=1)
    yield Node("ArgMin", tokens, axis=2)
    yield Node("Hardmax", tokens)
    yield Node("Softmax attention", normal(4, 12, 128, 128))
    yield Node("Softmax wide", rows(480, 6625))
    yield Node("Softmax rows of 2", rows(200_000, 2))
    yield Node("Softmax channels", image(1, 21, 128, 128), axis=1)
    yield Node("LogSoftmax", rows(16, 32128))
    yield Node("CumSum rows", tokens, constant(2))
    yield Node("CumSum columns", normal(2000, 1024), constant(0))
    yield Node("CumProd", near_one, constant(2), version=26)
    scores, labels = rows(512, 1000), integers(1000, 512)
    yield Node("NegativeLogLikelihoodLoss", scores, labels, reduction="none")
    yield Node("SoftmaxCrossEntropyLoss", scores, labels)


def _list_normalizations() -> Iterator[Node]:
    x, channel, tokens, width = image(*MAP), weights(32), rows(*TOKENS), weights(768)
    yield Node("BatchNormalization", x, channel, channel, channel, uniform(1, 2, 32).store())
    yield Node("InstanceNormalization", x, channel, channel)
    yield Node("GroupNormalization", x, channel, channel, num_groups=8)
    yield Node("MeanVarianceNormalization", x)
    yield Node("LRN", image(1, 96, 55, 55), size=5)
    yield Node("LpNormalization", tokens)
    yield Node("LayerNormalization", tokens, width, width)
    yield Node("RMSNormalization", tokens, width, version=23)
    yield Node("SimplifiedLayerNormalization", tokens, width)
    yield Node(f"{CONTRIB}SkipLayerNormalization", tokens, tokens, width, width)
    yield Node(f"{CONTRIB}SkipSimplifiedLayerNormalization", tokens, tokens, width)
    for name in ("BiasGelu", "FastGelu"):
        yield Node(CONTRIB + name, tokens, width)
    for name in ("Gelu", "QuickGelu"):
        yield Node(CONTRIB + name, tokens)
    ids = integers(5000, 4, 128).to(I32), integers(2, 4, 128).to(I32)
    tables = [(5000, 384), (512, 384), (2, 384), (384,), (384,)]
    yield Node(
        f"{CONTRIB}EmbedLayerNormalization", *ids, *(weights(*shape) for shape in tables), outputs=2
    )
    codes = [_bytes(*shape).store() for shape in tables]
    scales, zeros = ([operand] * len(tables) for operand in _scale(0.01))
    yield Node(f"{CONTRIB}QEmbedLayerNormalization", *ids, *codes, None, *scales, *zeros, outputs=2)


def _list_products() -> Iterator[Node]:
    square, heads = rows(512, 512), rows(12, 128, 64)
    yield Node("MatMul weights", rows(128, 768), weights(768, 768))
    yield Node("MatMul vector", rows(1, 2048), weights(2048, 2048))
    yield Node("MatMul two inputs", square, normal(512, 512))
    yield Node("MatMul heads", heads, normal(12, 64, 128))
    yield Node(
        "MatMul 4x4 matrices", normal(20_000, 4, 4).fix(1, 2), normal(20_000, 4, 4).fix(1, 2)
    )
    yield Node("MatMul float64", square.to(np.float64), normal(512, 512).to(np.float64))
    yield Node("Gemm weights", rows(32, 1024), weights(1000, 1024), weights(1000), transB=1)
    yield Node("Gemm vector by transposed input", normal(1, 768), normal(10_000, 768), transB=1)
    yield Node("Einsum", heads, heads, equation="hqd,hkd->hqk")
    yield Node(f"{CONTRIB}FusedMatMul", heads, heads, transB=1, alpha=0.125)
    yield Node("Det large", normal(300, 300).map(lambda a: a / 10), max_error=1e-3)
    yield Node("Det 3x3 matrices", normal(10_000, 3, 3).fix(1, 2))


def _list_convolutions() -> Iterator[Node]:
    x, filters = image(1, 64, 56, 56), weights(64, 64, 3, 3)
    yield Node("Conv 3x3", x, filters, pads=SAME_3X3)
    yield Node("Conv 1x1", x, weights(256, 64, 1, 1))
    yield Node(
        "Conv stem", image(1, 3, 224, 224), weights(64, 3, 7, 7), strides=[2, 2], pads=[3] * 4
    )
    yield Node("Conv depthwise", x, weights(64, 1, 3, 3), group=64, pads=SAME_3X3)
    yield Node("Conv grouped", x, weights(64, 4, 3, 3), group=16, pads=SAME_3X3)
    yield Node("Conv dilated", x, filters, dilations=[2, 2], pads=[2] * 4)
    yield Node("Conv 1-D", image(1, 128, 2000), weights(128, 128, 7), pads=[3, 3])
    yield Node("Conv 3-D", image(1, 32, 8, 28, 28), weights(32, 32, 3, 3, 3), pads=[1] * 6)
    fed = normal(512, 512, 3, 3).fix(0, 1, 2, 3)
    yield Node("Conv filter as input", image(1, 512, 8, 8), fed, pads=SAME_3X3)
    yield Node("ConvTranspose 2x2", x, weights(64, 32, 2, 2), strides=[2, 2])
    yield Node("ConvTranspose to RGB", image(1, 64, 128, 128), weights(64, 3, 3, 3), strides=[2, 2])
    yield Node("ConvTranspose 1-D", image(1, 256, 200), weights(256, 128, 16), strides=[8])
    small = image(1, 64, 32, 32)
    yield Node("ConvTranspose dilated", small, filters, strides=[4, 4], dilations=[3, 3])
    yield Node("DeformConv", small, filters, image(1, 18, 32, 32), pads=SAME_3X3)
    yield Node("Col2Im", image(1, 288, 3136), constant([56, 56]), constant([3, 3]), pads=SAME_3X3)


def _list_windows() -> Iterator[Node]:
    x, deep = image(1, 64, 112, 112), image(1, 256, 50, 50)
    yield Node("MaxPool 3x3", x, kernel_shape=[3, 3], strides=[2, 2], pads=SAME_3X3)
    yield Node("MaxPool 2x2", x, kernel_shape=[2, 2], strides=[2, 2])
    yield Node("MaxPool 13x13", image(1, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)
    yield Node("MaxPool with indices", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield Node("MaxPool 1-D", image(1, 128, 4000), kernel_shape=[4], strides=[4])
    yield Node("AveragePool 3x3", image(1, 192, 35, 35), kernel_shape=[3, 3], pads=SAME_3X3)
    yield Node("AveragePool 2x2", x, kernel_shape=[2, 2], strides=[2, 2])
    yield Node("AveragePool 3-D", image(1, 32, 8, 56, 56), kernel_shape=[2] * 3, strides=[2] * 3)
    yield Node("LpPool", x, kernel_shape=[3, 3], strides=[2, 2])
    yield Node("GlobalAveragePool", image(8, 1280, 7, 7))
    yield Node("GlobalMaxPool", deep)
    yield Node("GlobalLpPool", deep)
    boxes = _boxes(100, 49, 1, 48)
    bins: dict[str, Any] = {"output_height": 7, "output_width": 7}
    yield Node("RoiAlign adaptive", deep, boxes, integers(1, 100), **bins)
    yield Node("RoiAlign 2 samples", deep, boxes, integers(1, 100), sampling_ratio=2, **bins)
    regions = boxes.map(lambda corners: np.pad(corners, [(0, 0), (1, 0)]))
    yield Node("MaxRoiPool", deep, regions, pooled_shape=[7, 7])


def _list_sampling() -> Iterator[Node]:
    x, twice = image(1, 64, 128, 128), constant([1, 1, 2, 2], F32)
    frame, third = image(1, 3, 1080, 1920), constant([1, 3, 360, 640])
    yield Node("Resize nearest 2x", x, None, twice)
    yield Node("Resize linear 2x", x, None, twice, mode="linear")
    yield Node("Resize cubic 2x", image(1, 3, 256, 256), None, twice, mode="cubic")
    yield Node("Resize linear down", frame, None, None, third, mode="linear")
    yield Node("Resize antialiased down", frame, None, None, third, mode="linear", antialias=1)
    grid = uniform(-1, 1, 1, 128, 128, 2).fix(3)
    yield Node("GridSample linear", image(1, 32, 128, 128), grid)
    yield Node("GridSample nearest", image(1, 32, 128, 128), grid, mode="nearest")
    yield Node("AffineGrid", normal(4, 2, 3).fix(1, 2), constant([4, 3, 256, 256]))
    yield Node("DFT 1024", normal(256, 1024, 2).fix(2))
    yield Node("DFT prime length", normal(64, 1009, 1), max_error=1e-3)
    window = constant(np.hanning(400), F32)
    yield Node("STFT", normal(1, 48000, 1), constant(160), window, max_error=1e-3)


def _list_sequences() -> Iterator[Node]:
    steps = rows(100, 1, 256)
    for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
        matrix = weights(1, gates * 256, 256)
        yield Node(name, steps, matrix, matrix, hidden_size=256)
    matrix, scale = _byte_weights(1, 256, 1024), [constant([1e-3], F32), constant([0], I8)]
    operands = steps, matrix, matrix, *[None] * 5, *scale, *scale
    yield Node(f"{CONTRIB}DynamicQuantizeLSTM", *operands, hidden_size=256, max_error=BYTE_ERROR)

    heads, tokens, narrow = normal(1, 12, 256, 64).fix(1, 3), rows(1, 256, 768), rows(1, 256, 256)
    yield Node("Attention", heads, heads, heads, version=23)
    yield Node("Attention causal", heads, heads, heads, is_causal=1, version=23)
    yield Node(f"{CONTRIB}MultiHeadAttention", tokens, tokens, tokens, num_heads=12)
    yield Node(f"{CONTRIB}Attention", narrow, weights(256, 768), weights(768), num_heads=8)
    operands = _bytes(1, 256, 256).fix(2), _byte_weights(256, 768), weights(768)
    (scale_x, zero_x), (scale_w, zero_w) = _scale(0.01), _scale(1e-3, 0, I8)
    yield Node(
        f"{CONTRIB}QAttention", *operands, scale_x, scale_w, None, zero_x, zero_w, num_heads=8
    )
    past, new = normal(1, 4, 511, 64).fix(1, 3), rows(1, 1, 256)
    operands = rows(1, 1, 1024), new, new, past, past, given([511], I32), given(512, I32)
    yield Node(f"{CONTRIB}GroupQueryAttention", *operands, num_heads=16, kv_num_heads=4, outputs=3)
    table, positions = weights(512, 32), integers(512, 1, 256)
    yield Node("RotaryEmbedding", heads, table, table, positions, version=23)
    yield Node(f"{CONTRIB}RotaryEmbedding", heads, positions, table, table)


def _list_quantized() -> Iterator[Node]:
    x, codes, scale = normal(*MAP), _bytes(*MAP), _scale(0.03)
    yield Node("QuantizeLinear", x, *scale, max_error=ROUNDING_ERROR)
    yield Node("DequantizeLinear", codes, *scale)
    yield Node("DynamicQuantizeLinear", x, outputs=3, max_error=ROUNDING_ERROR)
    tokens, matrix, light = _bytes(128, 768).fix(1), _byte_weights(768, 768), _scale(1e-3, 0, I8)
    planes, filters = _bytes(1, 64, 56, 56).fix(1), _byte_weights(64, 64, 3, 3)
    yield Node("MatMulInteger weights", tokens, matrix, scale[1])
    yield Node("MatMulInteger two inputs", _bytes(512, 512), integers(64, 512, 512).to(I8))
    yield Node("ConvInteger", planes, _bytes(64, 64, 3, 3).store(), scale[1], pads=SAME_3X3)
    yield Node(f"{CONTRIB}MatMulIntegerToFloat", tokens, matrix, scale[0], light[0], scale[1])
    name = f"{CONTRIB}DynamicQuantizeMatMul"
    yield Node(name, rows(128, 768), matrix, *light, max_error=ROUNDING_ERROR)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    requantizing: list[tuple[str, list[Any], dict[str, Any]]] = [
        ("QLinearMatMul", [tokens, *scale, matrix, *light, *_scale(0.1)], {}),
        ("QLinearConv", [planes, *scale, filters, *light, *_scale(0.1)], {"pads": SAME_3X3}),
        (f"{CONTRIB}QGemm", [tokens, *scale, matrix, *light, None, *_scale(0.1)], {}),
        (f"{CONTRIB}QLinearAdd", [codes, *scale, codes, *scale, *_scale(0.07)], {}),
        (f"{CONTRIB}QLinearMul", [codes, *scale, codes, *scale, *_scale(0.11)], {}),
        (f"{CONTRIB}QLinearSigmoid", [codes, *scale, *_scale(1 / 256, 0)], {}),
        (f"{CONTRIB}QLinearLeakyRelu", [codes, *scale, *scale], {}),
        (f"{CONTRIB}QLinearAveragePool", [planes, *scale, *_scale(0.023)], window),
        (f"{CONTRIB}QLinearGlobalAveragePool", [planes, *scale, *_scale(0.003)], {}),
        (f"{CONTRIB}QLinearConcat", [*_scale(0.041), *[planes, *scale] * 2], {"axis": 1}),
        (f"{CONTRIB}QLinearWhere", [_flags(*MAP), *[codes, *scale] * 2, *_scale(0.041)], {}),
        (
            f"{CONTRIB}QLinearSoftmax",
            [_bytes(8192, 16), *scale, *_scale(1 / 256, 0)],
            {"opset": 13},
        ),
    ]
    for name, operands, attributes in requantizing:
        yield Node(name, *operands, max_error=ROUNDING_ERROR, **attributes)
    packed = _bytes(2048, 64, 16).store(), weights(2048 * 64)
    sizes: dict[str, Any] = {"K": 2048, "N": 2048, "bits": 4, "block_size": 32}
    yield Node(f"{CONTRIB}MatMulNBits vector", rows(1, 2048), *packed, **sizes)
    yield Node(f"{CONTRIB}MatMulNBits prompt", rows(32, 2048), *packed, **sizes)
    packed = _bytes(2048 * 1024).store(), weights(2048 * 32)
    sizes = {"K": 2048, "N": 2048, "block_size": 64, "quant_type": 1}
    yield Node(f"{CONTRIB}MatMulBnb4", rows(1, 2048), *packed, **sizes)
    operands = [_bytes(10_000, 288).store(), integers(10_000, 4, 128), weights(10_000, 18)]
    yield Node(f"{CONTRIB}GatherBlockQuantized", *operands, bits=4, block_size=32)


FAMILIES = {
    "elementwise": list(_list_elementwise()),
    "movement": list(_list_movements()),
    "indexing": list(_list_indexing()),
    "random": list(_list_random()),
    "reductions": list(_list_reductions()),
    "normalisations": list(_list_normalizations()),
    "products": list(_list_products()),
    "convolutions": list(_list_convolutions()),
    "windows": list(_list_windows()),
    "sampling": list(_list_sampling()),
    "sequences": list(_list_sequences()),
    "quantised": list(_list_quantized()),
    "classical": list(list_classical()),
}
NODES = [node for family in FAMILIES.values() for node in family]
