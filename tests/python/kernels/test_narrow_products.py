"""Products of narrow numbers on each kind of CPU that has its own instruction for them."""

import platform

import ml_dtypes
import numpy as np
import onnx
import pytest
from bench.bundle_runner import Machine, Toolchain

from helpers.onnx_models import assert_same, make_model, random, run_interpreted
from helpers.quantized_models import extremes, make_pairs
from helpers.wide_cpus import WideToolchain


def arm(cpu, emulated):
    flags = ("--target=aarch64-linux-gnu", f"--cpu={cpu}")
    return flags, ("--target=aarch64-linux-gnu",), ("qemu-aarch64", "-cpu", emulated)


# Then the instructions for bytes and for bfloat16.
CPUS = {
    "sse2": (Toolchain, (("--cpu=x86-64",),), "pmaddwd", ""),
    "avx2": (WideToolchain, (("--cpu=x86-64-v3",),), "vpmaddwd", ""),
    "avx-vnni": (WideToolchain, (("--cpu=alderlake",),), "vpdpbusd", ""),
    "avx512": (WideToolchain, (("--cpu=x86-64-v4",),), "vpmaddwd", ""),
    "avx512-vnni": (WideToolchain, (("--cpu=znver4",),), "vpdpbusd", "vdpbf16ps"),
    "neon": (Toolchain, arm("cortex-a53", "cortex-a53"), "", ""),
    "neon-dot": (Toolchain, arm("cortex-a76", "cortex-a76"), "sdot", ""),
    "neon-bf16": (Toolchain, arm("neoverse-v1", "max"), "sdot", "bfdot"),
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
    assert_same(cpu.run(model, feeds, expected, tmp_path, cpu.for_bytes), expected)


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
