"""Convolutions, products, pools and sums agree with LiteRT: bit for bit, if they give integers."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from helpers.tflite import Graph, Tensor, build, pack, random_array, unpack
from helpers.tflite_layers import FORMS, add_input, check, make_network, make_result, make_weights

QUANTIZED = ["int8", "uint8", "int16"]
RANDOM = np.random.default_rng


def window(stride=(1, 1), dilation=None, **options):
    if dilation:
        options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    return {"stride_h": stride[0], "stride_w": stride[1], **options}


@pytest.mark.parametrize("form", FORMS)
def test_convolutions(backend, form):
    g = Graph()
    x = add_input(g, form, [2, 8, 7, 6])
    for name, shape, axis, per_channel, options in [
        ("CONV_2D", [5, 3, 2, 6], 0, True, window((2, 1), activation="RELU6")),
        ("CONV_2D", [9, 2, 3, 6], 0, False, window(dilation=(3, 2), padding="VALID")),
        ("CONV_2D", [4, 1, 3, 3], 0, True, window((3, 2), activation="RELU_N1_TO_1")),
        ("DEPTHWISE_CONV_2D", [1, 3, 3, 6], 3, True, window((2, 2), activation="RELU")),
        ("DEPTHWISE_CONV_2D", [1, 2, 3, 12], 3, True, window(dilation=(2, 1))),
    ]:
        weights = make_weights(g, form, x, shape, axis, per_channel)
        options |= {"depth_multiplier": shape[3] // 6} if axis else {}
        g.output(g.op(name, [x, *weights], make_result(form, 0.8), **options))
    check(backend, g)


@pytest.mark.parametrize("form", FORMS)
def test_transposed_convolutions(backend, form):
    g = Graph()
    x = add_input(g, form, [2, 4, 3, 5])
    for shape, size, options in [
        ([10, 3, 4, 5], [7, 6], window((2, 2))),
        ([2, 3, 2, 5], [10, 8], window((2, 3), padding="VALID", activation="RELU")),
    ]:
        weights, bias = make_weights(g, form, x, shape)
        operands = [[2, *size, shape[0]], weights, x, bias]
        g.output(g.op("TRANSPOSE_CONV", operands, make_result(form), **options))
    check(backend, g)


def test_convolutions_of_volumes(backend):
    g = Graph()
    x = add_input(g, "float", [1, 4, 5, 6, 3])
    options = window((1, 2), (2, 1), stride_d=2, activation="RELU")
    g.output(g.op("CONV_3D", [x, *make_weights(g, "float", x, [3, 2, 3, 3, 4], 4)], **options))
    weights, bias = make_weights(g, "float", x, [3, 2, 3, 4, 3], 3)
    g.output(g.op("CONV_3D_TRANSPOSE", [[1, 8, 5, 11, 4], weights, x, bias], np.float32, **options))
    check(backend, g)


@pytest.mark.parametrize("form", FORMS)
def test_fully_connected(backend, form):
    g = Graph()
    x = add_input(g, form, [2, 3, 20])
    for depth, per_channel, has_bias, options in [
        (20, True, True, {"keep_num_dims": True, "asymmetric_quantize_inputs": True}),
        (60, False, True, {"activation": "RELU"}),
        (10, False, False, {}),
    ]:
        weights, bias = make_weights(g, form, x, [33, depth], 0, per_channel)
        operands = [x, weights, bias if has_bias else None]
        g.output(g.op("FULLY_CONNECTED", operands, make_result(form, 0.6), **options))
    check(backend, g)


def test_fully_connected_rounds_every_sum_once(compiled_backend):
    """The inputs reach each sum of 16 bits. Rounding twice would miss some in every channel."""
    g = Graph()
    x = g.input("x", [65536, 3], np.int8, (1, 0))
    scales = np.float32([*2 ** RANDOM(0).uniform(-9, -1, 29), 0.25, 3.3, 1000])
    weights = g.constant(np.tile(np.int8([1, 127, 127]), (32, 1)), quant=(scales, 0, 0))
    g.output(g.op("FULLY_CONNECTED", [x, weights, None], Tensor(np.int8, quant=(1, 5))))
    low, high = np.int8(np.indices([256, 256]).reshape(2, -1) - 128)
    check(compiled_backend, g, {"x": np.stack([low, high, high], 1)})


@pytest.mark.parametrize("form", ["float", "hybrid", "int8", "int16"])
def test_batch_matmul(backend, form):
    g = Graph()
    x = add_input(g, form, [2, 1, 6, 6])
    if form == "hybrid":
        y = make_weights(g, form, x, [3, 6, 6], per_channel=False)[0]
    else:
        y = add_input(g, form, [3, 6, 6], 0.1)
    for adj_x, adj_y in [(False, False), (True, False), (False, True)]:
        options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": adj_y}
        g.output(g.op("BATCH_MATMUL", [x, y], make_result(form), **options))
    check(backend, g)


def test_sums_of_int16_may_pass_32_bits(backend):
    g = Graph()
    x = g.input("x", [1, 1, 2, 600], np.int16, (1e-4, 0))
    weights = g.constant(np.full([2, 1, 1, 600], 127, np.int8), quant=(1e-3, 0))
    bias = g.constant([1 << 33, -5], np.int64, quant=(1e-7, 0))
    g.output(g.op("CONV_2D", [x, weights, bias], Tensor(np.int16, quant=(0.05, 0)), **window()))
    check(backend, g, {"x": np.int16([32767, -32768]).repeat(600).reshape(x.shape)})


def test_a_factor_may_exceed_one_and_a_bias_of_int16_may_be_narrow(backend):
    g = Graph()
    x = g.input("x", [1, 9, 9, 1], np.int8, (0.5, 3))
    weights = g.constant(np.int8([1, -1, 2]).reshape(3, 1, 1, 1), quant=([3.1, 0.4, 0], 0, 0))
    g.output(g.op("CONV_2D", [x, weights, np.int32([1, 2, 3])], **window()))
    x = add_input(g, "int16", [1, 9, 9, 4])
    weights, bias = make_weights(g, "int16", x, [5, 2, 2, 4])
    operands = [x, weights, g.constant(bias.data, np.int32, bias.quant)]
    g.output(g.op("CONV_2D", operands, **window(quantized_bias_type=np.int32)))
    check(backend, g)


def pack_nibbles(values):
    flat = np.resize(values.ravel() & 15, values.size + values.size % 2).astype(np.uint8)
    return flat[::2] | flat[1::2] << 4


def test_narrow_weights(backend):
    g = Graph()
    x = add_input(g, "int8", [1, 5, 5, 3])
    for name, shape, options in [
        ("CONV_2D", [5, 3, 3, 3], window()),
        ("FULLY_CONNECTED", [7, 15], {}),
    ]:
        values = pack_nibbles(RANDOM(0).integers(-8, 8, shape))
        weights = g.constant(values, "INT4", (np.linspace(0.01, 0.03, shape[0]), 0, 0), shape)
        g.output(g.op(name, [x, weights, np.zeros(shape[0], np.int32)], **options))
    x = add_input(g, "float", [2, 20])
    halves = g.constant(RANDOM(0).standard_normal([9, 20]), np.float16)
    for stored in [halves, make_weights(g, "hybrid", x, [9, 20])[0]]:
        g.output(g.op("FULLY_CONNECTED", [x, g.op("DEQUANTIZE", [stored], np.float32), None]))
    check(backend, g)


def test_weights_with_a_scale_for_each_block(backend):
    """LiteRT has no reference kernel for them."""
    g = Graph()
    x = add_input(g, "float", [2, 64])
    codes, scales = RANDOM(0).integers(-8, 8, [5, 64]), np.float16(RANDOM(1).random([5, 2]))
    weights = g.constant(pack_nibbles(codes), "INT4", (0, 0), [5, 64])
    g.output(g.op("FULLY_CONNECTED", [x, weights, None]))
    g.op("DEQUANTIZE", [scales], np.float32)
    model = unpack(build(g, infer_shapes=False))
    parameters = model.subgraphs[0].tensors[1].quantization
    parameters.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    parameters.details = schema.BlockwiseQuantizationT(3, -1, 32)
    feeds = g.random_feeds()
    expected = feeds["x0"] @ np.float32(codes * np.float32(scales).repeat(32, 1)).T
    backend.check(pack(model), feeds, [expected], atol=1e-4)


def test_sparse_weights(backend):
    g = Graph()
    x = add_input(g, "float", [3, 6])
    stored = g.constant(np.arange(1, 19), np.float32, shape=[4, 6])
    g.output(g.op("FULLY_CONNECTED", [x, g.op("DENSIFY", [stored]), None]))
    model = unpack(build(g, infer_shapes=False))
    kinds = schema.SparseIndexVector
    segments, indices = schema.Uint8VectorT([0, 1, 3]), schema.Uint16VectorT([1, 0, 1])
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (2, 2, 2, 3)]
    levels[1] = schema.DimensionMetadataT(
        1, 0, kinds.Uint8Vector, segments, kinds.Uint16Vector, indices
    )
    model.subgraphs[0].tensors[1].sparsity = schema.SparsityParametersT(
        [0, 1, 2, 3], [0, 1], levels
    )
    check(backend, g, data=pack(model))
    indices.values[0] = 2
    backend.check_refused(pack(model), g.random_feeds(), "sparse indices do not fit")


@pytest.mark.parametrize("form", ["float", *QUANTIZED])
def test_pools_and_means(backend, form):
    g = Graph()
    x = add_input(g, form, [2, 7, 6, 5])
    for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D", *["L2_POOL_2D"] * (form == "float")]:
        g.output(g.op(name, [x], **window((2, 1), filter_height=3, filter_width=4)))
        options = window((1, 2), padding="VALID", activation="RELU6")
        g.output(g.op(name, [x], filter_height=2, filter_width=3, **options))
    g.output(g.op("MEAN", [x, [1, 2]], make_result(form, 0.13), keep_dims=True))
    g.output(g.op("MEAN", [x, [-1, 0, 3]]))
    check(backend, g)


@pytest.mark.parametrize("form", ["float", *QUANTIZED])
def test_sums(backend, form):
    g = Graph()
    g.output(g.op("SUM", [add_input(g, form, [9, 7, 5]), [1]], make_result(form, 3.7)))
    check(backend, g)


def test_a_quantised_mean_takes_any_number_of_terms(backend):
    g = Graph()
    g.output(g.op("MEAN", [add_input(g, "int8", [2, -1, 40]), [1]], make_result("int8", 0.3)))
    for length in (1, 37):
        check(backend, g, g.random_feeds(free=length))


@pytest.mark.parametrize("form", ["float", *QUANTIZED])
def test_arithmetic(backend, form):
    g = Graph()
    x, y = add_input(g, form, [3, 1, 50]), add_input(g, form, [9, 1], 0.7)
    g.output(g.op("ADD", [x, y], make_result(form, 1.2), activation="RELU"))
    g.output(g.op("SUB", [y, x], make_result(form, 1.3), pot_scale_int16=False))
    g.output(g.op("MUL", [x, y], make_result(form, 2.1), activation="RELU6"))
    if form in ("float", "int8"):
        g.output(g.op("SQUARED_DIFFERENCE", [x, y], make_result(form, 9)))
    if form == "int16":
        x, y = (g.input(f"p{n}", [200], np.int16, (2.0**-n, 0)) for n in (12, 14))
        g.output(g.op("ADD", [x, y]), g.op("SUB", [x, y]))
    check(backend, g)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_additions_of_every_pair_of_bytes(compiled_backend, dtype):
    """Most of these scales get a cheaper formula, and those with ties do not."""
    g, feeds, random = Graph(), {}, RANDOM(0)
    codes = np.arange(256).astype(dtype)
    for index, scales in enumerate([(1, 1, 2), (1e-4, 1, 0.003), *random.uniform(0.2, 1, [5, 3])]):
        a, b, y = zip(scales, random.choice(codes, 3), strict=True)
        feeds |= {f"a{index}": codes[:, None], f"b{index}": codes}
        operands = [g.input(f"a{index}", [256, 1], dtype, a), g.input(f"b{index}", [256], dtype, b)]
        name, activation = ["ADD", "SUB"][index % 2], "RELU" if index > 4 else "NONE"
        g.output(g.op(name, operands, Tensor(dtype, quant=y), activation=activation))
    check(compiled_backend, g, feeds)


def test_conversions(backend):
    g = Graph()
    ties = g.input("ties", [64])
    for form in QUANTIZED:
        x = add_input(g, form, [300])
        g.output(g.op("DEQUANTIZE", [x], np.float32))
        g.output(g.op("QUANTIZE", [ties], Tensor(x.dtype, quant=(0.5, x.quant[1]))))
        g.output(g.op("QUANTIZE", [x], make_result("int8", 0.37)))
    g.output(g.op("QUANTIZE", [g.inputs[1]], Tensor(np.uint8, quant=(0.047, 109))))
    channels = Tensor(np.int8, [64], (np.linspace(0.1, 0.9, 64), np.arange(64) - 9, 0))
    g.output(g.op("DEQUANTIZE", [g.op("QUANTIZE", [ties], channels)], np.float32))
    values = np.float32([*np.arange(-30, 30) / 4, 1e6, -1e6, np.nextafter(0.25, 0, dtype="f"), 99])
    check(backend, g, g.random_feeds() | {"ties": values})


@pytest.mark.parametrize("form", ["float", *QUANTIZED])
def test_a_network_with_a_free_batch(compiled_backend, form):
    g = make_network(Graph(), form, batch=-1)
    check(compiled_backend, g, {"x0": random_array([5, 9, 6, 2], FORMS[form][0], RANDOM(0))})
