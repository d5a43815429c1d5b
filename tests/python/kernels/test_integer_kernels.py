"""Quantised products, whose sums must be exact even at the ends of their types."""

import itertools
import re

import numpy as np
import pytest

from helpers.onnx_models import assert_same, make_model, random, run_interpreted
from helpers.quantized_models import extremes, make_pairs

TYPES = [np.uint8, np.int8]


def uses_pairs(shell, model, *dims):
    """On AVX2, whatever this machine is."""
    shell.save(model)
    flags = ("--cpu=x86-64-v3", "--mlir-print-ir-after=schedule", *dims)
    return "pmaddwd.256" in shell("compile", "model.onnx", "-o", "out", *flags).stderr


@pytest.mark.parametrize("lhs", TYPES)
@pytest.mark.parametrize("rhs", TYPES)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 10, 2), (13, 70, 43), (7, 33, 9), (29, 20_002, 50)]
)
def test_matmul_integer(compiled_backend, rows, depth, columns, lhs, rhs, shell):
    feeds = {"a": extremes(lhs, rows, depth), "a0": np.array(lhs(100))}
    zeros = extremes(rhs, columns) if rhs == np.uint8 else np.zeros(columns, rhs)
    constants = {"b": extremes(rhs, depth, columns), "b0": zeros}
    model = make_model("y = MatMulInteger(a, b, a0, b0)", feeds, constants, free=depth == 70)
    exact = (feeds["a"].astype(int) - 100) @ (constants["b"].astype(int) - zeros)
    compiled_backend.check(model, feeds, [exact.astype(np.int32)])
    dims = ["--dim=n13=1..99", "--dim=n70=70"] if depth == 70 else []
    assert uses_pairs(shell, model, *dims)


@pytest.mark.parametrize(
    ("channels", "features", "groups"), [(3, 10, 1), (34, 37, 1), (36, 60, 3), (19, 19, 19)]
)
def test_conv_integer_pads_with_the_zero_point(compiled_backend, channels, features, groups):
    feeds = {"x": extremes(np.uint8, 2, channels, 9, 14)}
    constants = {"w": extremes(np.int8, features, channels // groups, 3, 3), "x0": np.uint8(201)}
    nodes = f"y = ConvInteger<pads=[1,2,0,1], strides=[2,1], group={groups}>(x, w, x0)"
    model = make_model(nodes, feeds, constants)
    compiled_backend.check(model, feeds, run_interpreted(model, feeds))


@pytest.mark.parametrize(
    ("product", "shape", "weights", "axis", "is_paired"),
    [
        ("Conv<pads=[1,1,1,1]>", (1, 40, 9, 9), (50, 40, 3, 3), 0, True),
        ("Gemm<transB=1>", (5, 600), (700, 600), 0, True),
        ("MatMul", (2, 5, 30), (30, 30), 1, True),
        # A scale along the depth cannot leave the sum.
        ("MatMul", (2, 5, 30), (30, 30), 0, False),
        ("Conv<pads=[1,1,1,1]>", (1, 16, 9, 9), (16, 16, 3, 3), 1, False),
    ],
)
def test_dequantized_operands(compiled_backend, product, shape, weights, axis, is_paired, shell):
    model, feeds = make_pairs(product, shape, extremes(np.int8, *weights), axis)
    assert uses_pairs(shell, model) == is_paired
    compiled_backend.check(model, feeds, run_interpreted(model, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(("zero", "stored"), [(np.int8(-128), "i8"), (np.uint8(77), "i16")])
def test_a_large_depthwise_input_stays_narrow(compiled_backend, zero, stored, shell):
    feeds = {"x": random(1, 40, 80, 75)}
    constants = {"w": random(40, 1, 3, 3), "s": np.float32(0.01), "z": zero}
    nodes = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
               y = Conv<pads=[1,1,1,1], strides=[1,2], group=40>(d, w)"""
    model = make_model(nodes, feeds, constants)
    compiled_backend.check(model, feeds, run_interpreted(model, feeds), 1e-5, 1e-5)
    shell.save(model)
    dump = shell("compile", "model.onnx", "-o", "out", "--mlir-print-ir-after=plan-memory").stderr
    assert f"<{stored}[1, 80, 75, 40]>" in re.findall(r"program.call @model_conv.*", dump)[0]


@pytest.mark.parametrize("cpu", ["cascadelake", "cortex-a53", "cortex-a76"])
def test_a_quantised_network_is_stored_in_bytes(cpu, shell):
    """A first layer, a depthwise one, a residual, and two layers that meet in one sum."""
    feeds = {"x": extremes(np.uint8, 1, 3, 12, 12)}
    constants = {"s": np.float32(0.03), "z": np.uint8(77), "ws": np.float32(0.002)}
    nodes = "d = DequantizeLinear(x, s, z) "

    def add(name, node, shape=None):
        if shape:
            constants[f"{name}_w"] = extremes(np.int8, *shape)
        weights = f"{name}_f = DequantizeLinear({name}_w, ws)" if shape else ""
        return f"""{weights} {name}_p = {node} {name}_q = QuantizeLinear({name}_p, s, z)
                   {name} = DequantizeLinear({name}_q, s, z) """

    nodes += add("a", "Conv<pads=[1,1,1,1]>(d, a_f)", (24, 3, 3, 3))
    nodes += add("b", "Conv<pads=[1,1,1,1], group=24>(a, b_f)", (24, 1, 3, 3))
    nodes += add("c", "Conv(b, c_f)", (24, 24, 1, 1)) + add("e", "Add(a, c)")
    nodes += add("f", "Conv(e, f_f)", (40, 24, 1, 1)) + add("g", "Conv(b, g_f)", (40, 24, 1, 1))
    nodes += add("h", "Add(f, g)") + "y = GlobalAveragePool(h)"
    shell.save(make_model(nodes, feeds, constants))
    flags = f"--cpu={cpu}", "--mlir-print-ir-after=plan-memory"
    dump = shell("compile", "model.onnx", "-o", "out", *flags).stderr
    calls = " ".join(re.findall(r"program.call @model.*", dump))
    # Only the tables with one number for each channel are wider.
    for element, shape in re.findall(r"buffer<(\w+)\[(.*?)\]", calls):
        assert element == "i8" or np.prod(np.array(shape.split(","), int)) <= 40, (element, shape)
    assert calls.count("@model_conv") == 5


@pytest.mark.parametrize(
    "zero", [np.uint8(0), np.uint8(77), np.int8(-3), np.uint16(9), np.int16(0)]
)
def test_quantization_at_ties_and_ends(compiled_backend, zero):
    steps = np.r_[np.arange(-300, 300, 0.25), 1e9, -1e9, 32767.5, 65526.5, np.inf, -np.inf, np.nan]
    feeds = {"x": steps.astype(np.float32)}
    model = make_model("y = QuantizeLinear(x, s, z)", feeds, {"s": np.float32(1), "z": zero})
    limits = np.iinfo(zero.dtype)
    expected = np.nan_to_num(np.clip(np.rint(steps) + zero, limits.min, limits.max))
    compiled_backend.check(model, feeds, [expected.astype(zero.dtype)])


def test_a_sum_that_would_overflow_stays_in_floats(compiled_backend, shell):
    model, feeds = make_pairs("MatMul", (1, 200_000), np.full((200_000, 2), 127, np.int8), 1)
    feeds["x"] = np.full_like(feeds["x"], 99)
    assert not uses_pairs(shell, model)
    compiled_backend.check(model, feeds, run_interpreted(model, feeds), 1e-2)


def test_weights_stay_in_8_bits(shell):
    model, _ = make_pairs("MatMul", (5, 1024), extremes(np.int8, 1024, 960), 1)
    assert uses_pairs(shell, model)
    assert (shell.folder / "out" / "model.weights.bin").stat().st_size < 1.02 * 1024 * 960


def test_the_weights_program_may_run_in_any_order(compiled_backend, shell):
    feeds, constants = {"t0": random(1, 32, 3, 3)}, {"xs": np.float32(0.03), "x0": np.uint8(128)}
    nodes = ""
    for i, (depth, columns) in enumerate(itertools.pairwise((32, 96, 64, 128, 32))):
        scales = np.linspace(1, 2, columns, dtype=np.float32) / 200 / depth**0.5
        constants |= {f"w{i}": extremes(np.int8, columns, depth, 1, 1), f"s{i}": scales}
        constants[f"z{i}"] = np.zeros(columns, np.int8)
    # As in ONNX Runtime's files, all weights are dequantised first.
    for i in range(4):
        nodes += f"f{i} = DequantizeLinear<axis=0>(w{i}, s{i}, z{i}) "
    for i in range(4):
        nodes += f"""q{i} = QuantizeLinear(t{i}, xs, x0) d{i} = DequantizeLinear(q{i}, xs, x0)
                     t{i + 1} = Conv(d{i}, f{i}) """
    model = make_model(nodes + "y = Identity(t4)", feeds, constants)
    compiled_backend.check(model, feeds, run_interpreted(model, feeds), 0, 0.1)
    shell.save(model)
    # These layers are reordered only where they become integer kernels.
    flags = "--cpu=cascadelake", "--mlir-print-ir-after=plan-memory"
    dump = shell("compile", "model.onnx", "-o", "out", *flags).stderr
    order = [int(n) for n in re.findall(r"program.placeholder (\d+) = ", dump)]
    assert order != sorted(order)


def test_any_rewrite_may_be_skipped(shell):
    model, feeds = make_pairs(
        "Conv<pads=[1,1,1,1]>", (1, 8, 5, 5), extremes(np.int8, 9, 8, 3, 3), 0
    )
    shell.save(model)
    np.savez(shell.folder / "in.npz", **feeds)
    expected = run_interpreted(model, feeds)
    for count in range(0, 60, 2):
        counter = f"--mlir-debug-counter=tencast-rewrite-count={count}"
        shell("run", "model.onnx", "--input", "in.npz", "-o", "out.npz", counter)
        assert_same([np.load(shell.folder / "out.npz")["y"]], expected, 1e-4, 1e-4)
