"""The hot loops on AArch64, as llvm-mca sees them, and its sums in float16."""

import numpy as np
import onnx
import pytest
from bench.bundle_runner import Toolchain
from bench.hot_loops import count_products, get_machine, measure

from helpers.onnx_models import make_model, random
from helpers.quantized_models import extremes


def build(tool, folder, model, cpu, *flags):
    onnx.save(model, folder / "model.onnx")
    return Toolchain(tool, get_machine(cpu, *flags), folder).build(
        folder / "model.onnx", {}, folder
    )


def make_quantized_layers():
    """A 3x3 layer of ResNet, MobileNet's two kinds of 1x1 layer, and a transformer's product."""
    feeds = {
        "x": random(1, 64, 10, 10),
        "t": random(40, 192),
        "c": extremes(np.uint8, 1, 144, 10, 10),
    }
    constants = {"s": np.float32(0.03), "z": np.uint8(77), "ws": np.float32(0.002)}
    shapes = {"w1": (32, 64, 3, 3), "w2": (96, 32, 1, 1), "w3": (24, 144, 1, 1), "w4": (192, 96)}
    constants |= {name: extremes(np.int8, *shape) for name, shape in shapes.items()}
    constants["wz"] = np.int8(0)
    nodes = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
               f = DequantizeLinear(w1, ws) p = Conv<pads=[1,1,1,1]>(d, f)
               r = QuantizeLinear(p, s, z)
               y1 = QLinearConv(r, s, z, w2, ws, wz, s, z)
               y2 = QLinearConv(c, s, z, w3, ws, wz, s, z)
               tq, ts, tz = DynamicQuantizeLinear(t) y3 = MatMulInteger(tq, w4, tz)"""
    return make_model(nodes, feeds, constants, ["y1", "y2", "y3"])


@pytest.mark.parametrize(("cpu", "instruction"), [("cortex-a76", "sdot"), ("neoverse-v1", "smmla")])
def test_int8_loops_do_not_spill_and_reach_the_rate(cpu, instruction, tencast_tool, tmp_path):
    profile = measure(build(tencast_tool, tmp_path, make_quantized_layers(), cpu), cpu)
    loops = profile.hot_loops
    assert len({loop.function for loop in loops}) == 4
    assert count_products(loops) > 0.95 * count_products(profile.blocks)
    for loop in loops:
        assert set(loop.products) == {instruction}, loop
        assert loop.spills == 0, loop
        assert 0.8 <= loop.rate <= 1, loop


def round_to_half(array):
    return array.astype(np.float16).astype(np.float64)


def test_float16_sums_stay_within_their_bound(tencast_tool, tmp_path):
    x, w = random(13, 715), random(715, 43) / 30
    # Products that would underflow, partial sums that overflow, and a NaN that stays in its row.
    w[:, :8] *= 1e-3
    x[1] *= 1e-3
    x[2], w[:, 9] = 6e4, np.abs(w[:, 9]) * 30
    x[3, 700] = np.nan
    image, filters = random(1, 24, 5, 7), random(20, 24, 3, 3)
    feeds = {"x": x, "image": image}
    nodes = "y = MatMul(x, w) z = Conv<pads=[1,1,1,1]>(image, filters)"
    model = make_model(nodes, feeds, {"w": w, "filters": filters}, ["y", "z"])
    program = build(tencast_tool, tmp_path, model, "cortex-a76", "--precision=f16")
    assert (tmp_path / "model.weights.bin").stat().st_size < 2.4 * (w.size + filters.size)
    loops = measure(program, "cortex-a76").hot_loops
    assert len({loop.function for loop in loops}) == 2
    for loop in loops:
        assert all(".8h" in line for line in loop.code if line.startswith("fmla")), loop
        assert loop.spills == 0, loop

    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(round_to_half(image), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    factors = [
        ("mk,kn->mn", round_to_half(x), round_to_half(w)),
        ("bcyxij,ocij->boyx", windows, round_to_half(filters)),
    ]
    exact = [np.einsum(*operands) for operands in factors]
    results = program.run({}, feeds, [array.astype(np.float32) for array in exact])
    for result, expected, (indices, a, b) in zip(results, exact, factors, strict=True):
        np.testing.assert_array_equal(np.isfinite(result), np.isfinite(expected))
        # Against what the terms would add up to if their signs were random.
        errors = np.abs(result - expected) / np.sqrt(np.einsum(indices, a * a, b * b))
        assert np.nanmax(errors) < 8e-3
        assert np.sqrt(np.nanmean(errors**2)) < 1.5e-3
