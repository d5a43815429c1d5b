"""Random graphs, compiled into bundles for several CPUs and called from C between guard pages."""

import platform
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from bench.bundle_runner import CommandError, Machine, Toolchain

from helpers import random_graphs
from helpers.embedding_bags import combine_bags, make_bag_model, write_bag
from helpers.onnx_models import assert_same, make_model, random, run_onnxruntime
from helpers.random_graphs import oracle

# Other graphs than those that test_random_graphs.py compiles for this CPU.
RANDOM_GRAPH_SEEDS = range(10_000, 10_080)

AVX2 = ("--cpu", "x86-64-v3")
MACHINES = {
    "native": Machine(),
    # qemu 7.2 faults on the masked-off lanes of a load, so here the guards stop only writes.
    # The same code meets full guards on the real CPU, in the next row.
    "avx2-emulated": Machine(
        AVX2, ("-DGUARD_ACCESS=PROT_READ",), ("qemu-x86_64", "-cpu", "Haswell")
    ),
    "avx2": Machine(AVX2),
    "sse2-emulated": Machine(("--cpu", "x86-64"), (), ("qemu-x86_64", "-cpu", "Opteron_G1")),
    "neon-emulated": Machine(
        ("--target", "aarch64-linux-gnu"),
        ("--target=aarch64-linux-gnu",),
        ("qemu-aarch64", "-cpu", "cortex-a53"),
    ),
    # The path for targets with no vector unit.
    "scalar-emulated": Machine(
        ("--target", "riscv64-linux-gnu"), ("--target=riscv64-linux-gnu",), ("qemu-riscv64",)
    ),
}


@pytest.fixture(scope="module")
def toolchain(request, tencast_tool, tmp_path_factory):
    machine = MACHINES[request.param]
    if request.param.startswith(("avx2", "sse2")) and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 C library")
    if request.param == "avx2" and "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("needs a CPU with AVX2")
    if machine.emulator and not shutil.which(machine.emulator[0]):
        pytest.fail(f"{machine.emulator[0]} is missing; run `make test` once to install it")
    return Toolchain(tencast_tool, machine, tmp_path_factory.mktemp("runner"))


def build(toolchain, graph, folder):
    onnx.save(graph.model, folder / "graph.onnx")
    return toolchain.build(folder / "graph.onnx", graph.ranges, folder / "bundle")


@pytest.mark.parametrize("toolchain", MACHINES, indirect=True)
def test_bundle_agrees(toolchain, graph_seed, tmp_path):
    graph = random_graphs.generate(graph_seed)
    program = build(toolchain, graph, tmp_path)
    for size, expectation in oracle.expectations(graph):
        expectation.check(program.run(size.dims, size.feeds, expectation.outputs), size.dims)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("toolchain", MACHINES, indirect=True)
def test_the_demo_model_agrees(toolchain, repository, tmp_path):
    path = repository / "examples" / "demo" / "digits.onnx"
    feeds = {"image": 8 * abs(random(1, 1, 8, 8))}
    expected = run_onnxruntime(onnx.load(path), feeds)
    assert_same(toolchain.build(path, {}, tmp_path).run({}, feeds, expected), expected)


@pytest.mark.parametrize("toolchain", MACHINES, indirect=True)
def test_a_lookup_agrees(toolchain, tmp_path):
    table = random(5000, 147)
    feeds = {"i": np.arange(-150, 151) * 33, "o": np.arange(0, 301, 7), "w": random(301)}
    model = make_bag_model(write_bag("mean", weighted=True), feeds, {"t": table})
    onnx.save(model, tmp_path / "bags.onnx")
    program = toolchain.build(tmp_path / "bags.onnx", {}, tmp_path / "bundle")
    expected = [combine_bags(table, **feeds, mode="mean")]
    assert_same(program.run({}, feeds, expected), expected)


@pytest.mark.parametrize("toolchain", ["native"], indirect=True)
def test_the_runner_catches_a_write_past_an_output(toolchain, tmp_path):
    graph = random_graphs.generate(0)
    size, expectation = next(oracle.expectations(graph))
    too_short = [output.ravel()[:-1] for output in expectation.outputs]
    with pytest.raises(CommandError, match="status -11"):
        build(toolchain, graph, tmp_path).run(size.dims, size.feeds, too_short)


@pytest.mark.parametrize("toolchain", MACHINES, indirect=True)
def test_attention_after_narrow_groups_agrees(toolchain, tmp_path):
    feeds = {"x": random(1, 16, 37, 11), "mask": random(37, 37)}
    constants = {"eights": random(16, 8, 3, 1) / 5, "fours": random(16, 4, 1, 3) / 3}
    nodes = """a = Conv<group=2, pads=[1,0,1,0]>(x, eights) q = Sigmoid(a)
               k = Conv<group=4, pads=[0,1,0,1]>(x, fours) t = Transpose<perm=[0,1,3,2]>(k)
               s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, x)"""
    model = make_model(nodes, feeds, constants)
    onnx.save(model, tmp_path / "model.onnx")
    expected = run_onnxruntime(model, feeds)
    program = toolchain.build(tmp_path / "model.onnx", {}, tmp_path)
    assert_same(program.run({}, feeds, expected), expected, 1e-4, 1e-5)
