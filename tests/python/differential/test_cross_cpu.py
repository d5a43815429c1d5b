"""Random graphs, compiled into bundles for several CPUs and called from C between guard pages."""

import functools
import platform
import shutil

import numpy as np
import onnx
import pytest
from bench.bundle_runner import CommandError, Toolchain

from helpers import random_graphs
from helpers.embedding_bags import combine_bags, make_bag_model, write_bag
from helpers.machines import TARGETS
from helpers.onnx_models import assert_same, make_model, random, run_onnxruntime
from helpers.random_graphs import oracle

# Other graphs than those that test_random_graphs.py compiles for this CPU.
RANDOM_GRAPH_SEEDS = range(10_000, 10_080)


@pytest.fixture(scope="module", params=TARGETS)
def toolchains(request, tencast_tool, tmp_path_factory):
    machines = TARGETS[request.param]
    if request.param in ("avx2", "sse2") and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 C library")
    for machine in machines:
        if machine.emulator and not shutil.which(machine.emulator[0]):
            pytest.fail(f"{machine.emulator[0]} is missing; run `make test` once to install it")
    return [Toolchain(tencast_tool, each, tmp_path_factory.mktemp("runner")) for each in machines]


def build(toolchains, model, dims, folder):
    """Yields a program for each machine. Each replaces the one before."""
    onnx.save(model, folder / "graph.onnx")
    first, *others = toolchains
    yield first.build(folder / "graph.onnx", dims, folder / "bundle")
    for toolchain in others:
        yield toolchain.link(folder / "bundle")


@functools.cache
def generate_with_expectations(seed):
    graph = random_graphs.generate(seed)
    return graph, list(oracle.expectations(graph))


def test_bundle_agrees(toolchains, graph_seed, tmp_path):
    graph, expectations = generate_with_expectations(graph_seed)
    for program in build(toolchains, graph.model, graph.ranges, tmp_path):
        for size, expectation in expectations:
            outputs = program.run(size.dims, size.feeds, expectation.outputs)
            expectation.check(outputs, f"{program.machine}, {size.dims}")


def test_the_demo_model_agrees(toolchains, repository, tmp_path):
    model = onnx.load(repository / "examples" / "demo" / "digits.onnx")
    feeds = {"image": 8 * abs(random(1, 1, 8, 8))}
    expected = run_onnxruntime(model, feeds)
    for program in build(toolchains, model, {}, tmp_path):
        assert_same(program.run({}, feeds, expected), expected)


def test_a_lookup_agrees(toolchains, tmp_path):
    table = random(5000, 147)
    feeds = {"i": np.arange(-150, 151) * 33, "o": np.arange(0, 301, 7), "w": random(301)}
    model = make_bag_model(write_bag("mean", weighted=True), feeds, {"t": table})
    expected = [combine_bags(table, **feeds, mode="mean")]
    for program in build(toolchains, model, {}, tmp_path):
        assert_same(program.run({}, feeds, expected), expected)


@pytest.mark.parametrize("toolchains", ["native"], indirect=True)
def test_the_runner_catches_a_write_past_an_output(toolchains, tmp_path):
    graph = random_graphs.generate(0)
    size, expectation = next(oracle.expectations(graph))
    too_short = [output.ravel()[:-1] for output in expectation.outputs]
    (program,) = build(toolchains, graph.model, graph.ranges, tmp_path)
    with pytest.raises(CommandError, match="status -11"):
        program.run(size.dims, size.feeds, too_short)


def test_attention_after_narrow_groups_agrees(toolchains, tmp_path):
    feeds = {"x": random(1, 16, 37, 11), "mask": random(37, 37)}
    constants = {"eights": random(16, 8, 3, 1) / 5, "fours": random(16, 4, 1, 3) / 3}
    nodes = """a = Conv<group=2, pads=[1,0,1,0]>(x, eights) q = Sigmoid(a)
               k = Conv<group=4, pads=[0,1,0,1]>(x, fours) t = Transpose<perm=[0,1,3,2]>(k)
               s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, x)"""
    model = make_model(nodes, feeds, constants)
    expected = run_onnxruntime(model, feeds)
    for program in build(toolchains, model, {}, tmp_path):
        assert_same(program.run({}, feeds, expected), expected, 1e-4, 1e-5)
