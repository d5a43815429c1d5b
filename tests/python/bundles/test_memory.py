"""The symbol table's account of memory, and what keeps activations small."""

import itertools

import numpy as np
import pytest

from helpers.bundle_calls import OK, compile_bundle
from helpers.onnx_models import assert_same, declare_output_types, make_model, run_onnxruntime
from helpers.small_models import Network, sample

ROW = 4096  # bytes in a row of 1024 floats


@pytest.fixture
def run_bundle(cli):
    def compile_and_check(nodes, feeds, constants, *flags):
        model = make_model(nodes, feeds, constants)
        declare_output_types(model, [np.float32(0)])
        bundle = compile_bundle(cli, {"net": model}, *flags)
        for name, array in feeds.items():
            bundle[name][...] = array
        assert bundle.run() == OK
        assert_same([bundle["y"]], run_onnxruntime(model, feeds), rtol=1e-4, atol=1e-4)
        assert_same([bundle[name] for name in feeds], feeds.values(), 0, 0)
        return bundle

    return compile_and_check


SPLIT = """a = MatMul(x, w) b = Relu(a) left, right = Split<axis = 1, num_outputs = 2>(b)
           p = MatMul(left, v) q = MatMul(right, v) joined = Concat<axis = 1>(p, q)
           flat = Reshape(joined, shape) y = MatMul(flat, u)"""
SPLIT_CONSTANTS = {"w": sample(8, 64), "v": sample(32, 16), "u": sample(64, 3), "shape": [-1, 64]}


def test_slices_reshapes_and_concatenations_are_views(run_bundle):
    bundle = run_bundle(SPLIT, {"x": sample(6, 8)}, SPLIT_CONSTANTS)
    assert len(bundle.table["kernels"]) == 4
    assert len(bundle.symbols("activation")) == 2


@pytest.mark.parametrize("flags", [(), ("--contiguous",)])
def test_the_table_finds_every_tensor_when_no_memory_is_reused(run_bundle, flags):
    x = sample(6, 8)
    bundle = run_bundle(SPLIT, {"x": x}, SPLIT_CONSTANTS, "--no-memory-reuse", *flags)
    b = np.maximum(x @ SPLIT_CONSTANTS["w"], 0)
    p, q = (half @ SPLIT_CONSTANTS["v"] for half in np.split(b, 2, 1))
    held = [bundle.view(s) for s in bundle.symbols("activation") + bundle.symbols("view")]
    for wanted in (b, p, q, np.hstack([p, q])):
        assert any(np.array_equal(wanted.ravel(), array.ravel()) for array in held)
    owners = [s for s in bundle.table["symbols"] if s["category"] != "view"]
    assert len(bundle.symbols("constant")) == 3
    for symbol in owners:
        assert symbol["offset"] % 64 == 0
        assert bundle.view(symbol).nbytes == symbol["size"]
        assert np.shares_memory(bundle.view(symbol), bundle.regions[symbol["category"]])
    for one, other in itertools.combinations(owners, 2):
        assert not np.shares_memory(bundle.view(one), bundle.view(other))


def test_branches_are_finished_one_at_a_time(run_bundle):
    """In the model's own order, all six wide tensors would be live at once."""
    branches = range(6)
    nodes = [f"wide{i} = MatMul(x, up{i})" for i in branches]
    nodes += [f"narrow{i} = MatMul(wide{i}, down)" for i in branches]
    nodes += [f"y = Max({', '.join(f'narrow{i}' for i in branches)})"]
    constants = {f"up{i}": sample(4, 1024, seed=i) for i in branches} | {"down": sample(1024, 4)}
    bundle = run_bundle(" ".join(nodes), {"x": sample(8, 4)}, constants)
    assert bundle.table["memory"]["activations"] < 2 * 8 * ROW


ROWS_THEN_COLUMNS = """a = MatMul(x, up) b = Softmax<axis = 0>(a) c = Softmax<axis = 1>(b)
                       y = MatMul(c, down)"""
UP_AND_DOWN = {"up": sample(4, 1024) / 8, "down": sample(1024, 4)}


def test_a_result_overwrites_an_input_that_is_needed_no_more(run_bundle):
    sizes = [
        run_bundle(ROWS_THEN_COLUMNS, {"x": sample(8, 4)}, UP_AND_DOWN, *flags).table["memory"]
        for flags in ((), ("--no-memory-reuse",))
    ]
    assert sizes[0]["activations"] == sizes[0]["activations_lower_bound"] == 8 * ROW
    assert sizes[1]["activations"] >= 2 * 8 * ROW


def test_inspect_shows_the_size_and_the_bound(cli):
    compile_bundle(cli, {"net": Network().model})
    for subject in ("bundle0", "net.onnx"):
        assert "768 bytes (lower bound 768 bytes)" in cli("inspect", subject)
