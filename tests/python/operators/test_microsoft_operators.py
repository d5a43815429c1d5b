"""The operators of the domain com.microsoft, against ONNX Runtime, which defines them."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import tencast
from helpers.bundle_calls import BAD_DIMENSION, OK, compile_bundle
from helpers.onnx_models import (
    assert_same,
    make_model,
    random,
    run_onnxruntime,
)

BATCH, HEADS, SIZE = 2, 4, 16
WIDTH = HEADS * SIZE


def build(operator, inputs, constants=(), outputs=("y",), domain="com.microsoft", **attributes):
    """`inputs` are arrays, or None where one is left out. Those at `constants` are not fed."""
    names = ["" if array is None else f"in{index}" for index, array in enumerate(inputs)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    fixed = {names[index]: arrays.pop(names[index]) for index in constants if names[index]}
    model = make_model("unused = Identity(in0)", arrays, fixed, [name for name in outputs if name])
    model.graph.node[0].CopyFrom(
        onnx.helper.make_node(operator, names, outputs, "node", domain=domain, **attributes)
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, arrays


def check_operator(backend, *arguments, **options):
    model, feeds = build(*arguments, **options)
    expected = run_onnxruntime(model, feeds)
    actual = backend.run(model, feeds)
    if expected[0].dtype.kind == "f":
        assert_same(actual, expected, 1e-4, 1e-4)
    else:  # A quotient that is nearly halfway may round either way.
        assert (actual[0].dtype, actual[0].shape) == (expected[0].dtype, expected[0].shape)
        off = abs(actual[0].astype(int) - expected[0])
        assert off.max() <= 1
        assert off.mean() < 0.02


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def int32s(*values):
    return np.array(values, np.int32)


def codes(seed, *shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("operator", "has_bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelu(backend, operator, has_bias, attributes):
    check_operator(
        backend, operator, [3 * random(2, 5, 19), *[random(19)] * has_bias], **attributes
    )


@pytest.mark.parametrize("skip", [(2, 5, 19), (1, 5, 19), (5, 19)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_skip_normalizations(backend, skip, has_bias):
    x, bias = [noise(0, 2, 5, 19), noise(1, *skip), noise(2, 19)], [noise(3, 19)] * has_bias
    outputs = ("y", "", "", "sum")
    check_operator(
        backend, "SkipLayerNormalization", [*x, noise(4, 19), *bias], outputs=outputs, epsilon=0.01
    )
    check_operator(backend, "SkipSimplifiedLayerNormalization", [*x, *bias], outputs=outputs)


def test_simplified_normalization(backend):
    inputs = [random(2, 5, 19), random(5, 19)]
    check_operator(backend, "SimplifiedLayerNormalization", inputs, domain="", axis=1, epsilon=0.1)


@pytest.mark.parametrize("is_whole", [False, True])
def test_embed_layer_normalization(backend, is_whole):
    ids = int32s([3, 9, 0], [7, 7, 1])
    tables = [noise(0, 10, 8), noise(1, 6, 8), noise(2, 2, 8) if is_whole else None]
    inputs = [ids, ids % 2 if is_whole else None, *tables, noise(3, 8), noise(4, 8)]
    inputs += [int32s([1, 1, 1], [1, 0, 0]), ids % 6] * is_whole
    check_operator(backend, "EmbedLayerNormalization", inputs, range(2, 7), ("y", "lengths", "sum"))


@pytest.mark.parametrize(
    ("shapes", "attributes"),
    [
        ([(2, 5, 7), (2, 3, 7)], {"transB": 1, "alpha": 0.3}),
        ([(7, 5), (2, 7, 3)], {"transA": 1}),
        ([(5, 2, 7), (3, 2, 7)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(backend, shapes, attributes):
    check_operator(backend, "FusedMatMul", [random(*shape) for shape in shapes], **attributes)


MASKS = {
    "none": lambda queries, keys: None,
    "ends": lambda queries, keys: int32s(keys, keys - 2),
    "keys": lambda queries, keys: (np.arange(keys) < [[keys], [keys - 3]]).astype(np.int32),
    "pairs": lambda queries, keys: (
        (codes(0, BATCH, queries, keys) > 60).astype(np.int32)
        | (np.arange(keys, dtype=np.int32) == 0)
    ),
}


@pytest.mark.parametrize("mask", [*MASKS, "spans"])
@pytest.mark.parametrize("has_past", [False, True])
def test_attention(backend, mask, has_past):
    keys = 5 + 3 * has_past
    spans = int32s(keys, keys - 1, 0, 0 if has_past else 2)
    inputs = [noise(0, BATCH, 5, 12), noise(1, 12, 3 * WIDTH) / 3, noise(2, 3 * WIDTH)]
    inputs.append(spans if mask == "spans" else MASKS[mask](5, keys))
    inputs += [noise(3, 2, BATCH, HEADS, 3, SIZE)] if has_past else [None, noise(4, 1, HEADS, 5, 5)]
    outputs = ("y", "present")[: 1 + has_past]
    check_operator(
        backend, "Attention", inputs, (1, 2), outputs, num_heads=HEADS, unidirectional=int(has_past)
    )


def test_attention_with_wider_values(backend):
    inputs = [noise(0, BATCH, 5, 12), noise(1, 12, 40), noise(2, 40)]
    check_operator(
        backend, "Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 24], scale=0.1
    )


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("has_past", [False, True])
def test_multi_head_attention(backend, mask, has_past):
    keys = 5 + 3 * has_past
    inputs = [noise(seed, BATCH, 5, WIDTH) for seed in range(3)]
    inputs += [noise(3, 3 * WIDTH), MASKS[mask](5, keys), noise(4, BATCH, 1, 5, keys)]
    inputs += [noise(5, BATCH, HEADS, 3, SIZE), noise(6, BATCH, HEADS, 3, SIZE)] * has_past
    outputs = ("y", "key", "value") if has_past else ("y",)
    options = {"num_heads": HEADS, "unidirectional": int(has_past)}
    check_operator(backend, "MultiHeadAttention", inputs, outputs=outputs, **options)


@pytest.mark.parametrize(("queries", "keys"), [(3, 5), (5, 3)])
def test_causal_cross_attention(backend, queries, keys):
    inputs = [noise(seed, BATCH, keys if seed else queries, WIDTH) for seed in range(3)]
    check_operator(backend, "MultiHeadAttention", inputs, num_heads=HEADS, unidirectional=1)


def test_cross_attention_on_cached_heads(backend):
    cached = [noise(seed, BATCH, HEADS, 9, SIZE) for seed in (1, 2)]
    inputs = [noise(0, BATCH, 5, WIDTH), *cached, noise(3, 3 * WIDTH)]
    check_operator(backend, "MultiHeadAttention", inputs, num_heads=HEADS)


@pytest.mark.parametrize("positions", [[3], [[0, 5, 2], [9, 9, 1]]])
@pytest.mark.parametrize(
    ("shape", "half", "attributes"),
    [
        ((BATCH, 3, WIDTH), SIZE // 2, {}),
        ((BATCH, HEADS, 3, SIZE), SIZE // 2, {"interleaved": 1}),
        ((BATCH, 3, WIDTH), 2, {"num_heads": HEADS, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(backend, positions, shape, half, attributes):
    inputs = [random(*shape), np.array(positions), noise(0, 10, half), noise(1, 10, half)]
    check_operator(backend, "RotaryEmbedding", inputs, (2, 3), **attributes)


def make_group_inputs(length, held, pasts, is_packed=False):
    parts = [noise(seed, len(pasts), length, WIDTH // (2 if seed else 1)) for seed in range(3)]
    if is_packed:
        parts = [np.concatenate(parts, 2), None, None]
    caches = [noise(seed, len(pasts), 2, held, SIZE) for seed in (3, 4)]
    lengths = [int32s(*pasts) + length - 1, np.int32(max(pasts) + length)]
    return [*parts, *caches, *lengths, noise(5, 60, SIZE // 2), noise(6, 60, SIZE // 2)]


GROUPS = {"num_heads": HEADS, "kv_num_heads": 2, "outputs": ("y", "key", "value")}


@pytest.mark.parametrize(
    "sizes", [(37, 0, [0, 0]), (1, 6, [6, 6]), (1, 6, [2, 6]), (1, 20, [4, 9]), (3, 5, [5])]
)
@pytest.mark.parametrize(
    "attributes",
    [
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1, "softcap": 2.0},
        {"local_window_size": 3},
    ],
)
def test_group_query_attention(backend, sizes, attributes):
    inputs = make_group_inputs(*sizes, is_packed="scale" in attributes)
    check_operator(
        backend,
        "GroupQueryAttention",
        inputs[: 9 if "do_rotary" in attributes else 7],
        **GROUPS,
        **attributes,
    )


@pytest.mark.parametrize("sizes", [(4, 0, [0]), (1, 6, [6, 6])])
def test_group_query_attention_with_positions_and_a_bias(backend, sizes):
    length, held, pasts = sizes
    positions = np.arange(7, 7 + len(pasts) * length).reshape(-1, length)
    inputs = [*make_group_inputs(*sizes), positions, noise(7, 1, HEADS, length, held + length)]
    check_operator(backend, "GroupQueryAttention", inputs, do_rotary=1, **GROUPS)


def test_group_query_attention_checks_its_lengths(backend):
    inputs = make_group_inputs(1, 6, [6, 6])
    inputs[5] = int32s(6, 9)
    model, feeds = build("GroupQueryAttention", inputs, do_rotary=1, **GROUPS)
    backend.check_refused(model, feeds, "'seqlens_k' does not fit")


def test_group_query_attention_appends_in_place(cli):
    model, _ = build("GroupQueryAttention", make_group_inputs(1, 0, [0]), do_rotary=1, **GROUPS)
    for index, port in enumerate(model.graph.input[:5]):
        port.type.tensor_type.shape.dim[1 + index // 3].dim_param = "new" if index < 3 else "past"
    flags = ["--alias=key=in3", "--alias=value=in4", "--dim=past=0..20", "--dim=new=1..5"]
    bundle = compile_bundle(cli, {"net": model}, *flags)
    caches, past = make_group_inputs(1, 0, [0])[3:5], 0
    for new in (5, 1, 1, 3):
        inputs = make_group_inputs(new, past, [past])
        inputs[:5] = [*(part + past for part in inputs[:3]), *caches]
        feeds = {f"in{index}": np.asarray(array) for index, array in enumerate(inputs)}
        for name in feeds.keys() - {"in3", "in4"}:
            bundle[name].flat[: feeds[name].size] = feeds[name].flat
        assert bundle.run(past=past, new=new) == OK
        y, *caches = run_onnxruntime(model, feeds)
        past += new
        actual = [bundle["y"][:, :new], bundle["in3"][:, :, :past], bundle["in4"][:, :, :past]]
        assert_same(actual, [y, *caches], 1e-4, 1e-4)
        assert np.isnan(bundle["in3"][:, :, past:]).all()
    assert bundle.run(past=past, new=1) == BAD_DIMENSION  # The lengths are the last step's.


def test_what_is_not_implemented_is_refused(backend):
    inputs = [*make_group_inputs(1, 6, [6, 6]), None, None, noise(0, HEADS)]
    with pytest.raises(tencast.Error, match="input 11 is not supported"):
        backend.run(*build("GroupQueryAttention", inputs, **GROUPS))
    with pytest.raises(tencast.Error, match="'smooth_softmax' is not supported"):
        backend.run(*build("GroupQueryAttention", inputs[:7], smooth_softmax=1, **GROUPS))


def quantized(seed, *shape, dtype=np.uint8):
    return [codes(seed, *shape, dtype=dtype), *parameters(0.0213 + seed / 97, dtype)]


def parameters(scale, dtype=np.uint8):
    return [np.float32(scale), dtype(np.iinfo(dtype).min + 119)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("operator", "others", "attributes"),
    [
        ("QLinearAdd", [(6, 1, 9)], {}),
        ("QLinearMul", [(2, 6, 7, 9)], {}),
        ("QLinearLeakyRelu", [], {"alpha": 0.3}),
        ("QLinearSigmoid", [], {}),
        ("QLinearGlobalAveragePool", [], {}),
        ("QLinearGlobalAveragePool", [], {"channels_last": 1}),
        ("QLinearAveragePool", [], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
    ],
)
def test_qlinear(backend, operator, others, attributes, dtype):
    inputs = quantized(0, 2, 6, 7, 9, dtype=dtype)
    for shape in others:
        inputs += quantized(1, *shape, dtype=dtype)
    check_operator(backend, operator, [*inputs, *parameters(0.0371, dtype)], **attributes)


@pytest.mark.parametrize("opset", [12, 13])
def test_qlinear_softmax(backend, opset):
    inputs = [*quantized(0, 5, 3, 4), np.float32(1 / 256), np.uint8(0)]
    check_operator(backend, "QLinearSoftmax", inputs, (1, 2, 3, 4), axis=1, opset=opset)


def test_qlinear_concat_and_where(backend):
    parts = [*quantized(0, 4, 9), *quantized(1, 4, 9)]
    check_operator(backend, "QLinearConcat", [*parameters(0.0371), *parts], axis=1)
    check_operator(backend, "QLinearWhere", [random(4, 9) > 0, *parts, *parameters(0.0371)])


@pytest.mark.parametrize("is_quantized", [False, True])
def test_qgemm(backend, is_quantized):
    # Weights of 7 bits, since ONNX Runtime saturates sums of pairs on AVX2.
    weights = [codes(1, 11, 20, dtype=np.int8) // 2, abs(random(11)) / 50, np.zeros(11, np.int8)]
    inputs = [*quantized(0, 5, 20), *weights, 100 * random(11, dtype=np.int32)]
    check_operator(
        backend, "QGemm", inputs + parameters(0.11) * is_quantized, range(1, 7), transB=1, alpha=0.7
    )


def test_dynamic_quantization(backend):
    weights, scales, zeros = codes(1, 20, 11), abs(random(11)) / 50, codes(2, 11)
    check_operator(
        backend,
        "DynamicQuantizeMatMul",
        [random(2, 5, 20), weights, scales, zeros, random(11)],
        (1, 2, 3),
    )
    x, scale, zero = quantized(0, 2, 5, 20)
    check_operator(
        backend,
        "MatMulIntegerToFloat",
        [x, weights, scale, scales, zero, zeros, random(11)],
        (1, 3, 5),
    )


@pytest.mark.parametrize("per_column", [False, True])
def test_quantized_attention(backend, per_column):
    scales = np.linspace(1, 2, 3 * WIDTH, dtype="f") / 900 if per_column else np.float32(0.002)
    inputs = [codes(0, BATCH, 5, 24), codes(1, 24, 3 * WIDTH), noise(2, 3 * WIDTH)]
    inputs += [
        np.float32(0.01),
        scales,
        int32s(5, 3),
        np.uint8(120),
        np.full_like(scales, 130, "u1"),
    ]
    check_operator(backend, "QAttention", inputs, (1, 2, 4, 7), num_heads=HEADS)


def test_quantized_embed_layer_normalization(backend):
    inputs = [int32s([3, 9, 0]), int32s([0, 1, 1]), *(codes(n, n, 16) for n in (10, 4, 2))]
    inputs += [codes(0, 16), codes(1, 16), int32s([1, 1, 0])]
    inputs += [*np.arange(1, 6, dtype="f") / 100, *np.arange(100, 105, dtype="u1")]
    check_operator(backend, "QEmbedLayerNormalization", inputs, outputs=("y", "lengths"))


@pytest.mark.parametrize("columns", [(), (32,)])
def test_dynamic_quantize_lstm(backend, columns):
    inputs = [noise(0, 6, 3, 10), codes(1, 2, 10, 32), codes(2, 2, 8, 32), noise(3, 2, 64)]
    scales = [(3 + noise(seed, 2, *columns) / 3) / 1000 for seed in (4, 5)]
    zeros = np.full((2, *columns), 128, "u1")
    inputs += [None] * 4 + [scales[0], zeros, scales[1], zeros]
    options = {"outputs": ("y", "h", "c"), "hidden_size": 8, "direction": "bidirectional"}
    model, feeds = build("DynamicQuantizeLSTM", inputs, (1, 2), **options)
    # ONNX Runtime also rounds the input and the state.
    backend.check(model, feeds, rtol=0, atol=0.02)


def test_16_bit_pairs(backend):
    check_operator(
        backend, "QuantizeLinear", [random(3, 9), abs(random(9)) / 999, codes(0, 9, dtype=np.int16)]
    )
    check_operator(backend, "DequantizeLinear", quantized(0, 3, 9, dtype=np.uint16))


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"),
    [
        (bits, depth, zeros)
        for bits, depth in [(4, 96), (4, 70), (8, 96), (2, 128)]
        for zeros in ("none", "packed", "floats")
        if zeros != "floats" or bits == 4  # ONNX Runtime has no kernel for the others.
    ],
)
def test_matmul_nbits(backend, bits, depth, zeros):
    blocks = -(-depth // 32)
    inputs = [random(2, 3, depth), codes(0, 13, blocks, 4 * bits), noise(1, 13, blocks) / 50]
    choices = {"packed": codes(2, 13, -(-blocks * bits // 8)), "floats": noise(3, 13, blocks) + 8}
    inputs += [choices.get(zeros), None, random(13)]
    check_operator(
        backend, "MatMulNBits", inputs, (1, 2, 3), K=depth, N=13, bits=bits, block_size=32
    )


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_block_quantized(backend, bits, has_zeros):
    inputs = [codes(0, 9, 8 * bits), np.array([[8, 0], [-2, 3]]), noise(1, 9, 4)]
    inputs += [codes(2, 9, bits // 2)] * has_zeros
    check_operator(backend, "GatherBlockQuantized", inputs, (0, 2), bits=bits, block_size=16)


def make_int4(seed, *shape):
    return np.random.default_rng(seed).integers(-8, 8, shape).astype(ml_dtypes.int4)


@pytest.mark.parametrize("indices", [5, [[8, 0], [-2, 3]]])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (1, 1), (0, 0)])
def test_gather_block_quantized_along_any_axes(backend, gather_axis, quantize_axis, indices):
    blocks = (32, 3) if quantize_axis else (2, 48)
    inputs = [make_int4(0, 32, 48), np.array(indices), noise(1, *blocks), make_int4(2, *blocks)]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check_operator(backend, "GatherBlockQuantized", inputs, (0, 2, 3), block_size=16, **axes)


@pytest.mark.parametrize("is_packed", [True, False])
def test_one_row_of_a_quantized_table_costs_one_row(cli, is_packed):
    """The table is too large to be unpacked while compiling."""
    table = codes(0, 16384, 32) if is_packed else make_int4(0, 16384, 64)
    inputs = [table, np.array([[7]]), noise(1, 16384, 2)]
    onnx.save(
        build("GatherBlockQuantized", inputs, (0, 2), block_size=32)[0], cli.folder / "m.onnx"
    )
    kernels = json.loads(cli("profile", "m.onnx", "--json", "--runs=1"))["kernels"]
    assert sum(kernel["bytes"] for kernel in kernels) < 4096


@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_statistics_of_a_skip_normalization(backend, operator):
    inputs = [noise(0, 2, 3, 8), noise(1, 2, 3, 8), noise(2, 8)]
    check_operator(backend, operator, inputs, outputs=("y", "mean", "inverse", "sum"))


def test_the_inverse_deviation_of_a_simplified_normalization(backend):
    inputs = [noise(0, 2, 3, 8), noise(2, 8)]
    check_operator(
        backend, "SimplifiedLayerNormalization", inputs, outputs=("y", "inverse"), domain=""
    )


def test_scores_that_nothing_uses_block_nothing(backend):
    inputs = [noise(seed, BATCH, 3, WIDTH) for seed in range(3)]
    model, feeds = build("MultiHeadAttention", inputs, num_heads=HEADS)
    expected = run_onnxruntime(model, feeds)
    model.graph.node[0].output.extend(["keys", "values", "scores"])
    backend.check(model, feeds, expected, 1e-4, 1e-4)
