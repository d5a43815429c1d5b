"""Float models on a bare-metal Cortex-M4 and M55 under qemu-system."""

import numpy as np
import onnx
import pytest

from helpers import random_graphs
from helpers.firmware import load_firmware
from helpers.onnx_models import assert_same, make_model, run_onnxruntime
from helpers.random_graphs import oracle

RANDOM_GRAPH_SEEDS = range(20_000, 20_020)


@pytest.fixture(params=["m4", "m4-soft", "m55"])
def load(request, tmp_path):
    """Compiles a model, and gives a function that runs it."""

    def link(model, *flags):
        run = load_firmware(request.param, model, tmp_path, *flags)
        return lambda dims, feeds, like: run(feeds, like, dims).outputs

    return link


def test_the_demo_model(load, repository):
    demo = repository / "examples" / "demo"
    model = onnx.load(demo / "digits.onnx")
    feeds = {"image": np.loadtxt(demo / "digit.txt", np.float32).reshape(1, 1, 8, 8)}
    expected = run_onnxruntime(model, feeds)
    assert expected[0].argmax() == 6
    assert_same(load(model)({}, feeds, expected), expected)


def test_random_graphs(load, graph_seed):
    graph = random_graphs.generate(graph_seed)
    run = load(graph.model, *(f"--dim={name}={span}" for name, span in graph.ranges.items()))
    for size, expectation in oracle.expectations(graph):
        expectation.check(run(size.dims, size.feeds, expectation.outputs), size.dims)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_square_roots_with_no_instruction_are_exact(load, dtype):
    limits = np.finfo(dtype)
    special = [0, 1, 2, 4, 1 - limits.epsneg, 1 + limits.eps, 4 - 2 * limits.eps, np.inf, np.nan]
    special = np.array([*special, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    patterns = np.frombuffer(np.random.default_rng(0).bytes(20_000 * limits.bits // 8), dtype)
    feeds = {"x": np.concatenate([special, -special, patterns])}
    (root,) = load(make_model("y = Sqrt(x)", feeds))({}, feeds, [feeds["x"]])
    with np.errstate(invalid="ignore"):
        expected = np.sqrt(feeds["x"])
    np.testing.assert_array_equal(root, expected)
    assert np.signbit(root[len(special)])
