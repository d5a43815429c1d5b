"""Quantised ONNX models on emulated CPUs with no FPU, against their float formulas."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest

from helpers import tiny_networks
from helpers.firmware import find_float_helpers, load_firmware
from helpers.onnx_models import ints, make_model, name_axes, run_interpreted, run_onnxruntime

M3 = ("--target", "thumbv7m-none-eabi", "--cpu", "cortex-m3")
SHAPE = (1, 8, 12, 20)
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(1).bit_generator.state


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    values = RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:2] = limits.min, limits.max
    return values


def uniform(low, high, *shape):
    return RANDOM.uniform(low, high, shape).astype(np.float32)


CONSTANTS = {
    "w": codes(np.int8, 8, 8, 3, 3),
    "depthwise": codes(np.uint8, 8, 1, 3, 3),
    "matrix": codes(np.int8, 20, 8),
    "tiny": codes(np.int8, 2, 8, 1, 1),
    "grid": codes(np.int8, 12, 20),
    "bias": RANDOM.integers(-9000, 9000, 8, np.int32),
    "scales": uniform(2e-4, 8e-4, 8),
    "zeros": codes(np.uint8, 8),
    "shifts": uniform(-1, 1, 8),
    "gains": uniform(0.5, 1.5, 8),
    "slopes": uniform(-1, 1, 8, 1, 1),
    "row": uniform(-1.5, 1.5, 20),
    "small": np.float32(0.0021),
    "low": np.float32(-1.03),
    "high": np.float32(2.01),
    "pads": ints(0, 0, 1, 0, 0, 0, 2, 3),
    "factors": np.float32([1, 1, 1.7, 1.3]),
    "last": ints(-1),
    "places": ints(7, 0, 3),
}
CONV = "f = DequantizeLinear<axis=0>(w, scales) c = Conv<pads=[1, 1, 1, 1]>(a, f, shifts)"
# Each computes r from the dequantised a and b, which go up to about 4. The number is the most of r.
FORMULAS = {
    "convolution": (f"{CONV} r = Identity(c)", 4),
    "saturated": (f"{CONV} r = Identity(c)", 0.2),
    "clipped": (f"{CONV} r = Clip(c, low, high)", 4),
    "residual": (f"{CONV} s = Add(c, b) r = Relu(s)", 4),
    "batch norm": (f"{CONV} r = BatchNormalization(c, gains, shifts, shifts, gains)", 4),
    "prelu": (f"{CONV} r = PRelu(c, slopes)", 4),
    "swish of sums": (f"{CONV} s = Sigmoid(c) r = Mul(c, s)", 4),
    "pool of sums": (f"{CONV} r = MaxPool<kernel_shape=[2, 2]>(c)", 4),
    "depthwise": (
        """f = DequantizeLinear<axis=0>(depthwise, gains_small, zeros)
           r = Conv<group=8, pads=[1, 0, 1, 2], strides=[2, 1]>(a, f)""",
        4,
    ),
    "tiny layer": ("f = DequantizeLinear(tiny, small) r = Conv(a, f)", 3),
    "padded layer": (
        "f = DequantizeLinear<axis=0>(w, scales) s = Relu(a) p = Pad(s, pads) r = Conv(p, f)",
        3,
    ),
    "matmul": ("f = DequantizeLinear<axis=1>(matrix, scales) r = MatMul(a, f)", 2),
    "two activations": ("t = Transpose<perm=[0, 1, 3, 2]>(b) r = MatMul(a, t)", 60),
    "sum": ("r = Add(a, b)", 7),
    "difference": ("f = DequantizeLinear(grid, small) r = Sub(a, f)", 4),
    "product": ("r = Mul(a, b)", 12),
    "extremes": ("s = Max(a, b) t = Abs(b) r = Min(s, t)", 4),
    "choice": ("s = Less(a, nothing) r = Where(s, a, b)", 4),
    "average": ("r = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)", 3),
    "maximum": ("r = MaxPool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(a)", 4.3),
    "mean": ("r = ReduceMean(a, last)", 2),
    "join": (f"{CONV} r = Concat<axis=1>(a, c, b)", 4),
    "pad": ("r = Pad(a, pads, low)", 4.3),
    "gather": ("r = Gather<axis=1>(a, places)", 4.3),
    "nearest": ('r = Resize<mode="nearest">(a, "", factors)', 4.3),
    "linear": ('r = Resize<mode="linear">(a, "", factors)', 4.3),
    "gelu": ("r = Gelu(a)", 4),
    "tanh": ("r = Tanh(a)", 1),
    "softmax": ("r = Softmax<axis=1>(a)", 1),
    "softmax of sums": (f"{CONV} t = Transpose(c) r = Softmax<axis=2>(t)", 1),
    "layer norm": ("r = LayerNormalization(a, row, row)", 4),
    "instance norm": ("r = InstanceNormalization(a, gains, shifts)", 4),
}


def make_quantized(names, dtype, scales=(0.0313, 0.0277)):
    """One model with an output for each formula, and its feeds."""
    size = np.iinfo(dtype).max - np.iinfo(dtype).min
    middle = np.iinfo(dtype).min + size // 2
    feeds = {"qa": codes(dtype, *SHAPE), "qb": codes(dtype, *SHAPE)}
    constants = {**CONSTANTS, "gains_small": CONSTANTS["gains"] / 400, "nothing": np.float32(0)}
    constants |= {"za": dtype(middle + 9), "zb": dtype(middle - 5), "zr": dtype(middle + 3)}
    constants |= {
        f"s{x}": np.float32(s * 256 / (size + 1)) for x, s in zip("ab", scales, strict=True)
    }
    nodes = "a = DequantizeLinear(qa, sa, za) b = DequantizeLinear(qb, sb, zb)"
    for index, (formula, most) in enumerate(names):
        constants[f"sr{index}"] = np.float32(2 * most / (size + 1))
        nodes += "\n" + re.sub(r"\b([cfprst])\b", rf"\g<1>{index}", formula)
        nodes += f" y{index} = QuantizeLinear(r{index}, sr{index}, zr)"
    return make_model(nodes, feeds, constants, [f"y{i}" for i in range(len(names))]), feeds


def run_without_floats(model, feeds, expected, folder, board="m3", flags=(), dims=None):
    firmware = load_firmware(board, model, folder, *flags)
    assert find_float_helpers(folder / "model.o") == []
    return firmware(feeds, expected, dims).outputs


def measure_misses(actual, expected):
    """The share of codes that differ. None may do so by more than a step."""
    steps = np.abs(actual.astype(int) - expected)
    assert steps.max() <= 1
    return steps.mean()


# With 16 bits, float32 itself errs by a hundredth of a step.
@pytest.mark.parametrize(("dtype", "share"), [(np.int8, 0.0015), (np.uint16, 0.04)])
def test_formulas(dtype, share, tmp_path):
    model, feeds = make_quantized(FORMULAS.values(), dtype)
    expected = run_interpreted(model, feeds)
    actual = run_without_floats(model, feeds, expected, tmp_path)
    misses = dict(zip(FORMULAS, map(measure_misses, actual, expected), strict=True))
    assert {name: miss for name, miss in misses.items() if miss > share} == {}
    assert all(len(np.unique(output)) > 20 for output in expected)


def test_ties_go_to_even(tmp_path):
    """With powers of two for scales, floats are exact, and ties are many."""
    formulas = [
        ("r = Add(a, b)", 8),
        ("r = Mul(a, b)", 2),
        ("r = AveragePool<kernel_shape=[2, 3]>(a)", 4),
        ("t = Transpose<perm=[0, 1, 3, 2]>(b) r = MatMul(a, t)", 16),
    ]
    model, feeds = make_quantized(formulas, np.uint8, scales=(2**-5, 2**-6))
    expected = run_interpreted(model, feeds)
    actual = run_without_floats(model, feeds, expected, tmp_path)
    assert list(map(measure_misses, actual, expected)) == [0] * len(formulas)


def test_terms_that_cancel_are_still_clamped(tmp_path):
    formulas = [("c = Sub(a, a) s = Max(c, high) r = Mul(s, slopes)", 4)]
    formulas.append(("c = Sub(a, a) r = Clip(c, high, low)", 4))
    model, feeds = make_quantized(formulas, np.int16)
    expected = run_interpreted(model, feeds)
    actual = run_without_floats(model, feeds, expected, tmp_path)
    assert list(map(measure_misses, actual, expected)) == [0, 0]


def test_sums_beyond_32_bits(tmp_path):
    feeds = {"q": np.full((3, 1000), 65535, np.uint16)}
    feeds["q"][1:] = codes(np.uint16, 2, 1000)
    weights = codes(np.int8, 1000, 8)
    weights[:, :2] = 127, -128
    constants = {"w": weights, "s": np.float32(0.0013), "t": np.float32(0.47), "z": np.int16(0)}
    nodes = """a = DequantizeLinear(q, s) f = DequantizeLinear(w, s) r = MatMul(a, f)
               y = QuantizeLinear(r, t, z)"""
    model = make_model(nodes, feeds, constants)
    exact = feeds["q"].astype(float) @ weights * float(constants["s"]) ** 2 / constants["t"]
    expected = exact.round().astype(np.int16)
    assert measure_misses(run_without_floats(model, feeds, [expected], tmp_path)[0], expected) == 0


def test_arg_max_and_a_free_batch(tmp_path):
    model, feeds = make_quantized([FORMULAS["softmax"]], np.int8)
    for operator, output in ("ArgMax", "first"), ("ArgMin", "last_least"):
        last = int(operator == "ArgMin")
        node = onnx.helper.make_node(operator, ["a"], [output], axis=3, select_last_index=last)
        model.graph.node.append(node)
        model.graph.output.add(name=output)
    name_axes(model, qa={0: "n"}, qb={0: "n"})
    feeds = {name: codes(np.int8, 3, *SHAPE[1:]) & -16 for name in feeds}
    expected = run_interpreted(model, feeds)
    actual = run_without_floats(model, feeds, expected, tmp_path, "m3", ["--dim=n=1..4"], {"n": 3})
    assert list(map(measure_misses, actual, expected)) == [0, 0, 0]


@pytest.mark.parametrize("board", ["m0", "m3"])
def test_float_inputs_and_outputs_are_exact(board, tmp_path):
    scales = np.float32([2 / 255, 0.25, 1, 3e-20, 7e20, 0.0313])
    ties = (np.arange(-300, 300) + 0.5)[:, None] * scales
    ties = ties.astype(np.float32)
    special = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 3e38, -3e38])
    patterns = np.frombuffer(RANDOM.bytes(4 * 6 * 300), np.float32).reshape(-1, 6)
    x = [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), patterns]
    x += [uniform(-4e4, 4e4, 900, 1) * scales, special[:, None].repeat(6, 1)]
    feeds = {"x": np.concatenate(x)}
    constants = {"s": scales, "z8": codes(np.uint8, 6), "z16": codes(np.int16, 6) // 8}
    nodes = """q = QuantizeLinear(x, s, z8) r = QuantizeLinear(x, s, z16)
               y = DequantizeLinear(q, s, z8) z = DequantizeLinear(r, s, z16)"""
    model = make_model(nodes, feeds, constants, ["q", "r", "y", "z"])
    expected = run_interpreted(model, feeds)
    actual = run_without_floats(model, feeds, expected, tmp_path, board)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("network", "board", "options"),
    [
        (tiny_networks.mobilenet, "m55", {}),
        (tiny_networks.mobilenet, "m0", {"form": "QOperator", "activations": "QUInt8"}),
        (tiny_networks.autoencoder, "m4-soft", {"weights": "QInt4"}),
        (tiny_networks.attention, "m3", {}),
        (lambda: tiny_networks.resnet(8, (8, 16)), "m3", {"form": "QOperator"}),
    ],
)
def test_networks_agree_with_onnx_runtime(network, board, options, tmp_path):
    network = network()
    model, feeds = network.quantize(**options), network.sample()
    (expected,) = run_onnxruntime(model, feeds)
    (actual,) = run_without_floats(model, feeds, [expected], tmp_path, board)
    constants = {c.name: onnx.numpy_helper.to_array(c) for c in model.graph.initializer}
    step = constants[model.graph.node[-1].input[1]]
    assert measure_misses((actual / step).round(), (expected / step).round()) <= 0.1


def test_keyword_spotting_stores_only_bytes(cli):
    onnx.save(tiny_networks.keyword_spotting(pairs=2).quantize(), cli.folder / "model.onnx")
    cli("compile", "model.onnx", "-o", ".", "--target", "riscv32-unknown-elf")
    assert find_float_helpers(cli.folder / "model.o") == []
    assert json.loads((cli.folder / "model.json").read_text())["memory"]["activations"] <= 16_000


@pytest.mark.parametrize("skipped", ["sum-integers", "use-fixed-point", "quantize-parts"])
def test_rewrites_are_optional(skipped, tmp_path):
    model, feeds = make_quantized([FORMULAS["join"]], np.int8)
    expected = run_interpreted(model, feeds)
    firmware = load_firmware("m3", model, tmp_path, "--skip-rewrites", skipped)
    assert measure_misses(firmware(feeds, expected).outputs[0], expected[0]) < 0.001


def test_nodes_that_stay_in_floats_are_named(cli):
    formulas = [("f = DequantizeLinear(tiny, small) c = Conv(a, f) r = LogSoftmax(c)", 8)]
    model, feeds = make_quantized([*formulas, ("r = Div(a, b)", 8)], np.int8)
    for node in model.graph.node:
        node.name = node.op_type
    onnx.save(model, cli.folder / "model.onnx")
    command = [cli.tool, "compile", "model.onnx", "-o", ".", *M3]
    warning = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True).stderr
    assert warning.startswith("warning: the target has no FPU") and warning.count("\n") == 1
    assert "'LogSoftmax'" in warning and "'Div'" in warning
    cli("compile", "model.onnx", "-o", ".", "--target=thumbv7em-none-eabihf", "--cpu=cortex-m4")
    expected = run_interpreted(model, feeds)
    actual = load_firmware("m3", model, cli.folder)(feeds, expected).outputs
    assert max(map(measure_misses, actual, expected)) < 0.001


def test_a_profile_quantises_every_layer_of_a_small_cpu(cli):
    network = tiny_networks.Network(1, 3, 16, 16)
    x = network.op("Relu", network.conv("x", 3, 16, (3, 3)))
    y = network.op("Relu", network.conv(x, 16, 16, (3, 3), groups=16))
    x = network.op("Add", network.conv(y, 16, 16), network.conv(x, 16, 16))
    network.dense(network.op("Flatten", network.op("GlobalAveragePool", x)), 16, 10)
    model, feeds = network.finish(), network.sample()
    onnx.save(model, cli.folder / "float.onnx")
    np.savez(cli.folder / "samples.npz", x=network.normal(8, 3, 16, 16))
    cli("calibrate", "float.onnx", "--inputs", "samples.npz", "-o", "profile.json")
    path = cli.folder / "profile.json"
    (expected,) = run_onnxruntime(model, feeds)
    (actual,) = run_without_floats(model, feeds, [expected], cli.folder, flags=["--quantize", path])
    assert np.abs(actual - expected).max() < 0.02 * np.abs(expected).max()
    memory = json.loads((cli.folder / "model.json").read_text())["memory"]
    assert memory["activations"] <= 3 * 16**3

    # The last release wrote no tensors, and a CPU with vectors does not use them.
    def compile_for_host():
        cli("compile", "float.onnx", "-o", "host", "--quantize", path, "--embed-weights")
        return (cli.folder / "host" / "float.o").read_bytes()

    with_tensors = compile_for_host()
    profile = json.loads(path.read_text())
    del profile["tensors"]
    path.write_text(json.dumps(profile))
    assert compile_for_host() == with_tensors
    (actual,) = load_firmware("m4", model, cli.folder, "--quantize", path)(
        feeds, [expected]
    ).outputs
    assert np.abs(actual - expected).max() < 0.02 * np.abs(expected).max()
