"""Random quantised networks, and factors that float32 cannot hold, bit for bit against LiteRT."""

import numpy as np
import pytest

from helpers.backends import BACKENDS
from helpers.firmware import find_float_helpers, load_firmware
from helpers.tflite import Graph, Reference, Tensor, build, like
from helpers.tflite_layers import check
from helpers.tflite_networks import Network

TYPES = [np.int8, np.uint8, np.int16]


def assert_like_litert(network, run):
    """`run` gets the feeds, and arrays like the outputs."""
    for feeds in network.feeds:
        results = Reference(network.data).run(feeds)
        expected = [results[y.name] for y in network.graph.outputs]
        for y, ours, theirs in zip(
            network.graph.outputs, run(feeds, expected), expected, strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, err_msg=y.name, strict=True)


@pytest.mark.parametrize("free", [(), (0,), (1, 2)], ids=str)
@pytest.mark.parametrize("dtype", TYPES)
def test_the_importer_follows_litert(dtype, free):
    network = Network(len(free), dtype, 40, free)
    assert_like_litert(network, lambda feeds, _: BACKENDS["interpreter"].run(network.data, feeds))


@pytest.mark.parametrize(("board", "dtype"), [("m3", np.int8), ("m4", np.uint8), ("m55", np.int16)])
def test_boards_follow_litert_with_no_floats(board, dtype, tmp_path):
    network = Network(7, dtype, 25)
    firmware = load_firmware(board, network.data, tmp_path)
    assert_like_litert(network, lambda feeds, expected: firmware(feeds, expected).outputs)
    assert find_float_helpers(tmp_path / "model.o") == []


def test_factors_are_not_rounded_to_float32():
    g, codes = Graph(), np.arange(-(2**15), 2**15, dtype=np.int16)
    for gain in np.sqrt([1.3, 2, 3]):  # With simple ratios, no product lies near a tie.
        x = g.input(f"x{gain}", codes.shape, np.int16, (1e-4 * gain, 0))
        slope = g.constant([77], np.int8, (0.0093, 0))
        for name, operands, options in [
            ("RELU", [x], {}),
            ("ABS", [x], {}),
            ("LEAKY_RELU", [x], {"alpha": -0.83}),
            ("PRELU", [x, slope], {}),
            ("MUL", [x, x], {}),
        ]:
            g.output(g.op(name, operands, like(x, quant=(1.9e-4, 0)), **options))
    check(BACKENDS["interpreter"], g, {x.name: codes for x in g.inputs})


def test_each_sum_of_legacy_bytes_is_rounded_as_litert_does():
    g, channels = Graph(), 512
    x = g.input("x", [1, 1, 256, 1], np.uint8, (0.0137, 0))
    for scale in np.float32(np.linspace(0.01, 0.02, 8)):
        weights = g.constant(np.ones([channels, 1, 1, 1], np.uint8), quant=(scale, 0))
        bias = g.constant(256 * np.arange(channels), np.int32, (scale * 0.0137, 0))
        y = like(x, quant=(0.131, 0))
        g.output(g.op("CONV_2D", [x, weights, bias], y, stride_h=1, stride_w=1))
    check(BACKENDS["interpreter"], g, {"x": np.arange(256, dtype=np.uint8).reshape(x.shape)})


def test_a_float_interface_and_a_padded_average_need_no_floats(tmp_path):
    """The converter leaves a quantised model's input and output in floats, unless told not to."""
    g, feeds = Graph(), {}
    for dtype, scale, zero in (np.int8, 0.0313, -9), (np.uint8, 0.25, 255), (np.int16, 1e-3, 0):
        ties = np.float32((np.arange(-300, 300) + 0.5) * np.float32(scale))
        others = np.float32([0, -0.0, 1e-42, 1e5, -1e5, *np.linspace(-40, 40, 115)])
        reals = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), others]
        x = g.input(np.dtype(dtype).name, [1, 10, 12, 16])
        feeds[x.name] = np.concatenate(reals).reshape(x.shape)
        codes = g.op("QUANTIZE", [x], Tensor(dtype, quant=(scale, zero)))
        window = {"stride_h": 1, "stride_w": 1, "filter_height": 3, "filter_width": 3}
        means = g.op("AVERAGE_POOL_2D", [codes], padding="SAME", **window)
        g.output(codes, g.op("DEQUANTIZE", [means], np.float32))
    model = build(g)
    expected = list(Reference(model).run(feeds).values())
    ours = load_firmware("m3", model, tmp_path)(feeds, expected).outputs
    for array, theirs in zip(ours, expected, strict=True):
        np.testing.assert_array_equal(array, theirs)
    assert find_float_helpers(tmp_path / "model.o") == []
