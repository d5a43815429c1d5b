"""A quantised TFLite network on Cortex-M boards: LiteRT's results, no floats, and little RAM."""

import numpy as np
import pytest

from helpers.firmware import find_float_helpers, load_firmware
from helpers.tflite import Graph, Reference, build, like, random_array

SIDE, CHANNELS = 12, 10


def make_network(dtype):
    """Each kind of layer that MLPerf Tiny has. Those with no ReLU round negative numbers too."""
    random = np.random.default_rng(0)
    step, zero = (1 / 16, -9) if dtype == np.int8 else (1 / 4096, 0)
    graph = Graph()

    def layer(name, x, shape, axis, **options):
        terms = np.prod(shape) // shape[axis]
        scales = random.uniform(0.5, 1, shape[axis]) / (64 * np.sqrt(terms))
        weights = random_array(shape, np.int8, random).clip(-127)
        bias = random.integers(-999, 999, shape[axis], np.int32 if dtype == np.int8 else np.int64)
        operands = [
            graph.constant(weights, quant=(scales, 0, axis)),
            graph.constant(bias, quant=(scales * step, 0, 0)),
        ]
        return graph.op(name, [x, *operands], like(x), **options)

    window = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    x = graph.input("x", [1, SIDE, SIDE, 3], dtype, (step, zero))
    first = layer("CONV_2D", x, [CHANNELS, 3, 3, 3], 0, activation="RELU", **window)
    y = layer("DEPTHWISE_CONV_2D", first, [1, 3, 3, CHANNELS], 3, depth_multiplier=1, **window)
    y = layer("CONV_2D", y, [CHANNELS, 1, 1, CHANNELS], 0, **window)
    y = graph.op("ADD", [y, first], like(y))
    halving = {"padding": "VALID", "stride_h": 2, "stride_w": 2}
    pooled = graph.op("MAX_POOL_2D", [y], filter_height=2, filter_width=2, **halving)
    y = graph.op("AVERAGE_POOL_2D", [pooled], filter_height=3, filter_width=3, **halving)
    scores = layer("FULLY_CONNECTED", y, [7, 4 * CHANNELS], 0)
    odds = (1 / 256, -128) if dtype == np.int8 else (1 / 32768, 0)
    return graph.output(pooled, graph.op("SOFTMAX", [scores], like(scores, quant=odds), beta=1.0))


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("board", ["m0", "m3", "m4", "m55"])
def test_it_matches_litert_in_integers(board, dtype, tmp_path):
    graph = make_network(dtype)
    model, feeds = build(graph), graph.random_feeds()
    expected = list(Reference(model).run(feeds).values())
    assert len(np.unique(expected[0])) > 50
    firmware = load_firmware(board, model, tmp_path)
    for ours, theirs in zip(firmware(feeds, expected).outputs, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)

    # The first layer's result waits for the addition, beside the depthwise layer's.
    tensor_bytes = SIDE * SIDE * CHANNELS * np.dtype(dtype).itemsize
    assert firmware.table["memory"]["activations"] <= 2 * (tensor_bytes + 64)
    assert find_float_helpers(tmp_path / "model.o") == []
