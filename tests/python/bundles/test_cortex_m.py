"""Bundles on a bare-metal Cortex-M4 under qemu-system, linked by GCC with newlib."""

import io
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers import random_graphs
from helpers.onnx_models import assert_same, make_model, run_onnxruntime
from helpers.random_graphs import oracle

RANDOM_GRAPH_SEEDS = range(20_000, 20_020)
SOURCES = Path(__file__).with_name("cortex_m")
# With the soft-float convention, startup.c leaves the FPU off.
ABIS = {"eabihf": ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"], "eabi": ["-mfloat-abi=soft"]}


@pytest.fixture(scope="module", params=ABIS)
def runner(request, repository, tmp_path_factory):
    """An ABI, and the command that links a bundle of that ABI with the compiled runner."""
    folder = tmp_path_factory.mktemp("runner")
    gcc = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", *ABIS[request.param], "--specs=rdimon.specs"]
    sources = ["-I", repository / "runtime", *SOURCES.glob("*.c")]
    subprocess.check_call([*gcc, "-O1", "-c", *sources], cwd=folder)
    flags = ["-Wl,--section-start=.vectors=0,--fatal-warnings", "-Wl,-z,noexecstack"]
    return request.param, [*gcc, *flags, *folder.glob("*.o")]


@pytest.fixture
def load(runner, cli):
    """Compiles a model, and gives a function that runs it."""
    abi, linker = runner

    def link(model, *flags):
        onnx.save(model, cli.folder / "model.onnx")
        target = ("--target", f"thumbv7em-none-{abi}", "--cpu", "cortex-m4")
        cli("compile", "model.onnx", "-o", ".", "--embed-weights", *target, *flags)
        subprocess.check_call([*linker, "model.o"], cwd=cli.folder)
        return run

    def run(dims, feeds, like):
        table = json.loads((cli.folder / "model.json").read_text())
        arrays = [feeds[port["name"]] for port in table["inputs"]] + list(map(np.zeros_like, like))
        content = np.array([dims[dim["name"]] for dim in table["dims"]], np.int64).tobytes()
        content += b"".join(np.int64(a.nbytes).tobytes() + a.tobytes() for a in arrays)
        (cli.folder / "in").write_bytes(content)
        board = ["qemu-system-arm", "-M", "mps2-an386", "-nodefaults", "-display", "none"]
        subprocess.run(
            [*board, "-semihosting", "-kernel", "a.out"], cwd=cli.folder, check=True, timeout=600
        )
        out = io.BytesIO((cli.folder / "out").read_bytes())
        assert 0 < np.frombuffer(out.read(8), np.int64) <= table["memory"]["stack"]
        after = [np.frombuffer(out.read(a.nbytes), a.dtype).reshape(a.shape) for a in arrays]
        return after[len(table["inputs"]) :]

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
