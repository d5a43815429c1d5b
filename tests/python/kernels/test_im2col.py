"""Integer products on CPUs with no vectors of floats, each with its own instruction."""

import numpy as np
import pytest

from helpers.firmware import load_firmware
from helpers.onnx_models import make_model, name_axes, run_interpreted

INSTRUCTIONS = {"m0": "muls", "m3": "mla", "m4": "smlad", "m55": "vmlava.s8"}
s8, u8 = np.int8, np.uint8

# The input's shape, type and zero point, the same of the weights, and a convolution's attributes.
LAYERS = {
    "pointwise": ([1, 32, 5, 5], s8, -128, [16, 32, 1, 1], s8, 0, ""),
    "first": ([1, 3, 9, 8], u8, 3, [5, 3, 3, 3], s8, 0, "pads=[1, 1, 1, 1], strides=[2, 2]"),
    "one_channel": ([2, 1, 12, 7], s8, 83, [8, 1, 5, 4], s8, 0, "pads=[2, 1, 2, 2]"),
    "dilated": ([1, 6, 14], s8, 0, [7, 6, 3], s8, 0, "pads=[4, 0], dilations=[2]"),
    "grouped": ([1, 18, 4, 4], u8, 255, [20, 9, 2, 2], s8, 0, "group=2, pads=[1, 1, 0, 0]"),
    "depthwise": ([1, 10, 6, 7], s8, -5, [10, 1, 3, 3], s8, 0, "group=10, pads=[1, 1, 1, 1]"),
    "long_window": ([1, 170, 3, 3], s8, 9, [3, 170, 3, 3], s8, 0, "pads=[1, 1, 1, 1]"),
    "nine_bit_weights": ([5, 21], u8, 7, [21, 6], u8, 200, None),
    "shifted_weights": ([4, 70], u8, 130, [70, 66], u8, 3, None),
    "one_row": ([1, 45], s8, 1, [45, 11], s8, 0, None),
    "long_row": ([4, 2203], s8, -1, [2203, 5], s8, 0, None),
    "many_columns": ([2, 300], s8, 0, [300, 523], s8, 0, None),
}


def draw(random, shape, dtype):
    """A third of the numbers are the least or the greatest of their type."""
    limits = np.iinfo(dtype)
    wide = random.integers(limits.min - 64, limits.max + 64, shape)
    return wide.clip(limits.min, limits.max).astype(dtype)


def make_layers(names):
    random = np.random.default_rng(0)
    nodes, feeds, constants = [], {}, {}
    for name in names:
        shape, dtype, zero, weights_shape, weights_type, weights_zero, window = LAYERS[name]
        feeds[f"x_{name}"] = draw(random, shape, dtype)
        constants[f"w_{name}"] = draw(random, weights_shape, weights_type)
        constants |= {f"xz_{name}": dtype(zero), f"wz_{name}": weights_type(weights_zero)}
        operator = "MatMulInteger" if window is None else "ConvInteger"
        attributes = f"<{window}>" if window else ""
        nodes.append(f"{name} = {operator}{attributes}(x_{name}, w_{name}, xz_{name}, wz_{name})")
    return make_model(" ".join(nodes), feeds, constants, names), feeds


def check(firmware, model, feeds, dims=None):
    expected = run_interpreted(model, feeds)
    ours = firmware(feeds, expected, dims).outputs
    for output, array, wanted in zip(model.graph.output, ours, expected, strict=True):
        np.testing.assert_array_equal(array, wanted, err_msg=output.name)


@pytest.mark.parametrize("board", INSTRUCTIONS)
def test_sums_are_exact(board, tmp_path):
    model, feeds = make_layers(list(LAYERS))
    check(load_firmware(board, model, tmp_path, "--emit=asm"), model, feeds)
    assert INSTRUCTIONS[board] in (tmp_path / "model.s").read_text()


@pytest.mark.parametrize("board", ["m4", "m55"])
def test_free_sizes(board, tmp_path):
    model, feeds = make_layers(["first", "nine_bit_weights"])
    name_axes(model, x_first={2: "h", 3: "w"}, x_nine_bit_weights={0: "h"})
    firmware = load_firmware(board, model, tmp_path, "--dim=h=1..40", "--dim=w=1..40")
    random = np.random.default_rng(1)
    for h, w in [(1, 1), (2, 7), (37, 5)]:
        feeds["x_first"] = draw(random, [1, 3, h, w], u8)
        feeds["x_nine_bit_weights"] = draw(random, [h, 21], u8)
        check(firmware, model, feeds, {"h": h, "w": w})


@pytest.mark.parametrize("board", ["m4", "m55"])
def test_a_right_operand_that_is_an_input(board, tmp_path):
    random = np.random.default_rng(2)
    feeds = {"a": draw(random, [2, 17, 19], s8), "b": draw(random, [2, 19, 5], s8)}
    model = make_model("y = MatMulInteger(a, b, z)", feeds, {"z": s8(4)})
    check(load_firmware(board, model, tmp_path), model, feeds)


def test_wide_numbers_times_narrow_weights(tmp_path):
    random = np.random.default_rng(3)
    feeds = {"x": draw(random, [5, 37], np.uint16)}
    nodes = "wide = Cast<to=6>(x) weights = Cast<to=6>(w) y = MatMul(wide, weights)"
    model = make_model(nodes, feeds, {"w": draw(random, [37, 6], s8)})
    firmware = load_firmware("m55", model, tmp_path)
    check(firmware, model, feeds)
    assert firmware.table["memory"]["activations"] == 0


@pytest.mark.parametrize("skipped", ["im2col", "read-in-place", "shift-into-bytes"])
def test_rewrites_are_optional(skipped, tmp_path):
    model, feeds = make_layers(["first", "one_row"])
    check(load_firmware("m55", model, tmp_path, f"--skip-rewrites={skipped}"), model, feeds)


def test_a_depthwise_layer_reads_16_unsigned_bits_in_place(tmp_path):
    random = np.random.default_rng(4)
    feeds = {"x": draw(random, [1, 5, 6, 4], np.uint16)}
    nodes = """planar = Transpose<perm=[0, 3, 1, 2]>(x)
        real = DequantizeLinear(planar, step, zero) weights = DequantizeLinear(w, scale)
        sums = Conv<group=4, pads=[1, 1, 1, 1]>(real, weights)
        codes = QuantizeLinear(sums, step, zero) y = Transpose<perm=[0, 2, 3, 1]>(codes)"""
    constants = {"step": np.float32(1e-3), "zero": np.uint16(30_000), "scale": np.float32(1e-3)}
    model = make_model(nodes, feeds, constants | {"w": draw(random, [4, 1, 3, 3], s8)})
    expected = run_interpreted(model, feeds)
    firmware = load_firmware("m4", model, tmp_path)
    np.testing.assert_allclose(
        firmware(feeds, expected).outputs[0].astype(int), expected[0], atol=1
    )
    assert firmware.table["memory"]["activations"] < 2 * feeds["x"].nbytes
