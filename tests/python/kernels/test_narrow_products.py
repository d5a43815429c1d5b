"""Products of narrow numbers on each kind of CPU that has its own instruction for them."""

import platform
import re
from functools import cache

import ml_dtypes
import numpy as np
import onnx
import pytest
from bench.bundle_runner import Machine, Toolchain

from helpers.onnx_models import (
    assert_same,
    make_model,
    name_axes,
    random,
    run_interpreted,
    run_onnxruntime,
)
from helpers.quantized_models import extremes, make_bnb4, make_pairs
from helpers.tflite import Graph, Reference, build, like, random_array
from helpers.wide_cpus import WideToolchain


def arm(cpu, emulated, target="aarch64-linux-gnu", emulator="qemu-aarch64"):
    flags = (f"--target={target}", f"--cpu={cpu}")
    return flags, flags[:1], (emulator, "-cpu", emulated)


# Then the instructions for bytes and for bfloat16.
CPUS = {
    "sse2": (Toolchain, (("--cpu=x86-64",),), "pmaddwd", ""),
    "avx2": (WideToolchain, (("--cpu=x86-64-v3",),), "vpmaddwd", ""),
    "avx-vnni": (WideToolchain, (("--cpu=alderlake",),), "vpdpbusd", ""),
    "avx512": (WideToolchain, (("--cpu=x86-64-v4",),), "vpmaddwd", ""),
    "avx512-vnni": (WideToolchain, (("--cpu=znver4",),), "vpdpbusd", "vdpbf16ps"),
    "neon": (Toolchain, arm("cortex-a53", "cortex-a53"), "sadalp", ""),
    "neon-dot": (Toolchain, arm("cortex-a76", "cortex-a76"), "sdot", ""),
    "neon-bf16": (Toolchain, arm("neoverse-v1", "max"), "smmla", "bfdot"),
    "neon32": (
        Toolchain,
        arm("cortex-a9", "cortex-a9", "armv7-linux-gnueabihf", "qemu-arm"),
        "vpadal",
        "",
    ),
}


class Cpu:
    def __init__(self, name, tool, folder):
        kind, (flags, *rest), self.for_bytes, self.for_bfloats = CPUS[name]
        self.toolchain = kind(tool, Machine((*flags, "--emit=llvm,asm"), *rest), folder)

    def run(self, model, feeds, outputs, folder, instruction):
        onnx.save(model, folder / "model.onnx")
        program = self.toolchain.build(folder / "model.onnx", {}, folder)
        assert instruction in (folder / "model.s").read_text()
        return program.run({}, feeds, outputs)


@pytest.fixture(scope="module")
def get_cpu(tencast_tool, tmp_path_factory):
    return cache(lambda name: Cpu(name, tencast_tool, tmp_path_factory.mktemp("runner")))


@pytest.fixture
def cpu(request, get_cpu):
    if not request.param.startswith("neon") and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 C library")
    return get_cpu(request.param)


def on(*names):
    return pytest.mark.parametrize("cpu", names or CPUS, indirect=True)


@on()
@pytest.mark.parametrize(
    ("dtype", "zero", "groups"), [(np.uint8, 0, 1), (np.uint8, 201, 2), (np.int8, 0, 1)]
)
def test_a_padded_convolution_is_exact(cpu, dtype, zero, groups, tmp_path):
    feeds = {"x": extremes(dtype, 2, 24, 7, 9)}
    constants = {"w": extremes(np.int8, 70, 24 // groups, 3, 3), "zero": dtype(zero)}
    nodes = f"y = ConvInteger<pads=[1,2,0,1], group={groups}>(x, w, zero)"
    model = make_model(nodes, feeds, constants)
    expected = run_interpreted(model, feeds)
    # Twelve channels do not fill the groups of smmla.
    instruction = cpu.for_bytes.replace("smmla", "sdot") if groups == 2 else cpu.for_bytes
    assert_same(cpu.run(model, feeds, expected, tmp_path, instruction), expected)


# The channels in and out, the window, and ConvInteger's attributes. Each takes its own way through
# a depthwise kernel, or has a first layer's few channels.
SHALLOW_LAYERS = [
    ((24, 24), (3, 3), "group=24, pads=[1,1,1,1]"),
    ((19, 19), (5, 5), "group=19, pads=[5,2,1,3], strides=[2,2]"),
    ((5, 5), (2, 3), "group=5, pads=[2,0,3,4], dilations=[3,2]"),
    ((16, 16), (1, 7), "group=16, pads=[1,3,0,3]"),
    ((6, 12), (3, 1), "group=6, pads=[1,0,1,0]"),
    ((8, 8), (3, 3), "group=4, pads=[1,1,1,1]"),
    ((3, 20), (3, 3), "pads=[1,1,0,0], strides=[2,2]"),
    ((6, 34), (2, 2), "group=2, dilations=[1,2]"),
]


def make_shallow_layers(layers, dtype, zero, make_weights, free=False):
    """`zero` is the inputs' zero point, or None for one that is an input too."""
    feeds, constants, nodes = {}, {}, ""
    (feeds if zero is None else constants)["zero"] = np.array(zero or 93, dtype)
    for i, ((inputs, outputs), window, attributes) in enumerate(layers):
        groups = int(re.match(r"(?:group=(\d+))?", attributes)[1] or 1)
        feeds[f"x{i}"] = extremes(dtype, 1, inputs, 6, 11)
        weights, constants[f"z{i}"] = make_weights(outputs, inputs // groups, *window)
        constants[f"w{i}"] = weights
        nodes += f"y{i} = ConvInteger<{attributes}>(x{i}, w{i}, zero, z{i}) "
    model = make_model(nodes, feeds, constants, [f"y{i}" for i in range(len(layers))])
    return name_axes(model, x0={2: "h", 3: "w"} if free else {}), feeds


@on()
def test_depthwise_and_first_layers_are_exact_in_integers(cpu, tmp_path):
    def make_weights(*shape):
        return extremes(np.int8, *shape), np.int8(0)

    model, feeds = make_shallow_layers(SHALLOW_LAYERS, np.int8, -77, make_weights)
    expected = run_interpreted(model, feeds)
    instruction = cpu.for_bytes.replace("smmla", "sdot")
    assert_same(cpu.run(model, feeds, expected, tmp_path, instruction), expected)
    assert "x float>" not in (tmp_path / "model.ll").read_text()


@on("avx512-vnni", "neon-dot")
@pytest.mark.parametrize("weights_zero", [128, 20], ids=["bytes", "nine bits"])
def test_depthwise_with_a_computed_zero_point_and_free_sizes(cpu, weights_zero, tmp_path):
    def make_weights(*shape):
        return extremes(np.uint8, *shape), np.uint8(weights_zero)

    model, feeds = make_shallow_layers(SHALLOW_LAYERS[1:2], np.uint8, None, make_weights, free=True)
    onnx.save(model, tmp_path / "model.onnx")
    program = cpu.toolchain.build(tmp_path / "model.onnx", {"h": "1..9", "w": "1..40"}, tmp_path)
    for height, width in [(1, 1), (9, 37)]:
        feeds["x0"] = extremes(np.uint8, 1, 19, height, width)
        expected = run_interpreted(model, feeds)
        assert_same(program.run({"h": height, "w": width}, feeds, expected), expected)


@on("neon", "neon-dot", "neon-bf16", "neon32")
def test_each_run_of_steps_is_exact(cpu, tmp_path):
    """Depths that leave every part of a run over, in tiles with an odd number of rows."""
    feeds, constants, nodes = {}, {}, ""
    # The least weight decides whether two products fit 16 bits. Nine bits take 16-bit lanes.
    layers = [(16, -128, 0), (24, -127, 0), (38, -127, 0), (92, -128, 0), (27, -128, 5)]
    for i, (depth, least, zero) in enumerate(layers):
        feeds[f"x{i}"] = extremes(np.int8, 7, depth)
        feeds[f"x{i}"][0] = -128
        constants[f"w{i}"] = np.maximum(extremes(np.int8, depth, 22), least)
        constants[f"w{i}"][:, 0] = least
        constants[f"z{i}"] = np.int8(zero)
        nodes += f'y{i} = MatMulInteger(x{i}, w{i}, "", z{i}) '
    model = make_model(nodes, feeds, constants, [f"y{i}" for i in range(len(layers))])
    expected = [
        feeds[f"x{i}"].astype(np.int32) @ (constants[f"w{i}"].astype(np.int32) - zero)
        for i, (_, _, zero) in enumerate(layers)
    ]
    assert_same(cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes), expected)
    text = (tmp_path / "model.s").read_text()
    assert re.search(r"smlal\t\S+\.4s|vmlal\.s16", text)
    if "sadalp" in text or "vpadal" in text:
        assert re.search(r"smlal\t\S+\.8h|vmlal\.s8", text)


@on()
def test_a_computed_zero_point_is_exact(cpu, tmp_path):
    feeds, constants = {"x": random(13, 1200) + 0.7}, {"w": extremes(np.int8, 1200, 130)}
    nodes = "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)"
    model = make_model(nodes, feeds, constants)
    expected = run_interpreted(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes), expected)
    assert (tmp_path / "model.weights.bin").stat().st_size < 1.5 * constants["w"].size


@on()
def test_dequantized_operands(cpu, tmp_path):
    model, feeds = make_pairs("Gemm<transB=1>", (11, 600), extremes(np.int8, 700, 600), 0)
    expected = run_interpreted(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes), expected, 1e-4, 1e-3)


@on()
def test_bfloat16(cpu, tmp_path):
    x, w = (random(*shape).astype(ml_dtypes.bfloat16) for shape in [(13, 70), (70, 83)])
    nodes = "a = Cast<to=1>(x) b = Cast<to=1>(w) y = MatMul(a, b)"
    model = make_model(nodes, {"x": x}, {"w": w})
    expected = [x.astype(np.float32) @ w.astype(np.float32)]
    assert_same(cpu.run(model, {"x": x}, expected, tmp_path, cpu.for_bfloats), expected, 1e-4, 1e-4)


@on()
@pytest.mark.parametrize("rows", [1, 23])
def test_codes_of_4_bits(cpu, rows, tmp_path):
    feeds = {"x": random(rows, 424)}
    codes, zeros = (extremes(np.uint8, n, 211) % 16 for n in (424, 14))
    constants = {"w": codes.astype(ml_dtypes.uint4), "s": random(14, 211)}
    constants["z"] = zeros.astype(ml_dtypes.uint4)
    nodes = "f = DequantizeLinear<axis=0, block_size=32>(w, s, z) y = MatMul(x, f)"
    model = make_model(nodes, feeds, constants)
    expected = run_interpreted(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, ""), expected, 1e-4, 1e-3)
    assert (tmp_path / "model.weights.bin").stat().st_size < 0.85 * codes.size


@on("sse2", "avx2", "avx512-vnni", "neon", "neon-bf16", "neon32")
def test_tflite_layers_are_requantised_exactly(cpu, tmp_path):
    generator = np.random.default_rng(0)
    graph = Graph()
    x = graph.input("x", [1, 5, 9, 24], np.int8, quant=(0.05, 3))

    def add_layer(name, x, shape, axis, quant, **options):
        # Half of the factors are powers of two, which give many ties.
        channels = shape[axis]
        factors = 2.0 ** -generator.integers(6, 10, channels) * np.resize([1, 1.37], channels)
        scales = np.float32(factors * quant[0] / x.quant[0])
        w = graph.constant(random_array(shape, np.int8, generator), quant=(scales, 0, axis))
        bias = generator.integers(-3000, 3000, channels, np.int32)
        b = graph.constant(bias, quant=(scales * np.float32(x.quant[0]), 0, 0))
        options |= {"padding": "SAME", "strideW": 1, "strideH": 1}
        return graph.op(name, [x, w, b], like(x, quant=quant), **options)

    a = add_layer("CONV_2D", x, (20, 1, 1, 24), 0, (0.1, -128), activation="RELU")
    b = add_layer("DEPTHWISE_CONV_2D", a, (1, 3, 3, 20), 3, (0.05, -9), activation="RELU6")
    c = add_layer("CONV_2D", b, (20, 1, 1, 20), 0, (0.1, 7))
    d = add_layer("CONV_2D", x, (20, 1, 1, 24), 0, (0.2, -2))
    graph.output(y=graph.op("ADD", [c, d], like(c, quant=(0.25, 1))))
    data, feeds = build(graph), graph.random_feeds()
    expected = list(Reference(data).run(feeds).values())
    assert len(np.unique(expected[0])) > 100
    (tmp_path / "model.tflite").write_bytes(data)
    program = cpu.toolchain.build(tmp_path / "model.tflite", {}, tmp_path)
    assert_same(program.run({}, feeds, expected), expected)
    assert "x float>" not in (tmp_path / "model.ll").read_text()


@on("neon-dot")
def test_float32_in_runs_of_steps(cpu, tmp_path):
    feeds = {"a": random(11, 39), "b": random(1, 10, 5, 6), "c": random(3, 1101)}
    constants = {"u": random(39, 21), "v": random(9, 10, 3, 3), "w": random(1101, 5)}
    nodes = "x = MatMul(a, u) y = Conv<pads=[1,1,1,1]>(b, v) z = MatMul(c, w)"
    model = make_model(nodes, feeds, constants, ["x", "y", "z"])
    expected = run_interpreted(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, ".s[3]"), expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [("sse2", "mulps"), ("avx2", "vperm"), ("avx512", "vperm"), ("neon", "tbl")],
    indirect=["cpu"],
)
def test_a_codebook(cpu, instruction, tmp_path):
    feeds = {"x": random(1, 256)}
    model = make_bnb4(feeds, 333)
    expected = run_onnxruntime(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, instruction), expected, atol=1e-5)
