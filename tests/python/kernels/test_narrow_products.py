"""Products of narrow numbers on each kind of CPU that has its own instruction for them."""

import platform
import re
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
from bench.bundle_runner import Machine, Toolchain

from helpers.onnx_models import assert_same, make_model, random, run_interpreted
from helpers.quantized_models import extremes, make_pairs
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

    def run(self, model, feeds, like, folder, instruction):
        onnx.save(model, folder / "model.onnx")
        program = self.toolchain.build(folder / "model.onnx", {}, folder)
        assert instruction in (folder / "model.s").read_text()
        return program.run({}, feeds, like)


@pytest.fixture(scope="module", params=CPUS)
def cpu(request, tencast_tool, tmp_path_factory):
    if not request.param.startswith("neon") and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 C library")
    return Cpu(request.param, tencast_tool, tmp_path_factory.mktemp("runner"))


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


def make_shallow_layers(layers, dtype, zero, weights):
    """`weights` makes those of a shape."""
    feeds, constants, nodes = {}, {"zero": dtype(zero)}, ""
    for i, ((inputs, outputs), window, attributes) in enumerate(layers):
        groups = int(re.match(r"(?:group=(\d+))?", attributes)[1] or 1)
        feeds[f"x{i}"] = extremes(dtype, 1, inputs, 6, 11)
        constants[f"w{i}"] = weights(outputs, inputs // groups, *window)
        nodes += f"y{i} = ConvInteger<{attributes}>(x{i}, w{i}, zero) "
    return make_model(nodes, feeds, constants, [f"y{i}" for i in range(len(layers))]), feeds


def test_depthwise_and_first_layers_are_exact_in_integers(cpu, tmp_path):
    model, feeds = make_shallow_layers(SHALLOW_LAYERS, np.int8, -77, partial(extremes, np.int8))
    expected = run_interpreted(model, feeds)
    assert_same(
        cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes.replace("smmla", "sdot")), expected
    )
    assert not re.search(r"x float>", (tmp_path / "model.ll").read_text())


def test_a_computed_zero_point_is_exact(cpu, tmp_path):
    feeds, constants = {"x": random(13, 1200) + 0.7}, {"w": extremes(np.int8, 1200, 130)}
    nodes = "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)"
    model = make_model(nodes, feeds, constants)
    expected = run_interpreted(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes), expected)
    assert (tmp_path / "model.weights.bin").stat().st_size < 1.5 * constants["w"].size


def test_dequantized_operands(cpu, tmp_path):
    model, feeds = make_pairs("Gemm<transB=1>", (11, 600), extremes(np.int8, 700, 600), 0)
    expected = run_interpreted(model, feeds)
    assert_same(cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes), expected, 1e-4, 1e-3)


def test_bfloat16(cpu, tmp_path):
    x, w = (random(*shape).astype(ml_dtypes.bfloat16) for shape in [(13, 70), (70, 83)])
    nodes = "a = Cast<to=1>(x) b = Cast<to=1>(w) y = MatMul(a, b)"
    model = make_model(nodes, {"x": x}, {"w": w})
    expected = [x.astype(np.float32) @ w.astype(np.float32)]
    assert_same(cpu.run(model, {"x": x}, expected, tmp_path, cpu.for_bfloats), expected, 1e-4, 1e-4)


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
