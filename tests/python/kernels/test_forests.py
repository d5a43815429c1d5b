"""Each way of the forest kernels, on each kind of CPU. All must give ONNX Runtime's bits."""

import functools
import re

import numpy as np
import onnx
import pytest
from bench.bundle_runner import Toolchain
from bench.wasm_runner import WasmBundle

from helpers.firmware import load_firmware
from helpers.forests import MODES, Branch, Grower, make_ensemble, make_regressor
from helpers.machines import TARGETS
from helpers.onnx_models import assert_same, open_onnxruntime

# One row, a few that share out their trees, one by one, part of a tile, and several blocks.
ROW_COUNTS = (1, 3, 9, 45, 700)


def grow(trees, leaves, features, dtype="f", chains=0.0, get_targets=lambda tree: [0], **more):
    grower = Grower(trees, features, dtype, chains=chains)
    forest = grower.grow_forest(trees, leaves, get_targets)
    return make_regressor(forest, features, dtype, wide=dtype == "d", **more), grower


def grow_sets():
    grower = Grower(0, 9, modes=(*MODES, "MEMBER"))
    trees = grower.grow_forest(20, 150, lambda tree: [tree % 3], least_leaves=2)
    return make_ensemble(trees, 9, n_targets=3, aggregate_function=3), grower


def grow_broad():
    """One tree has so many nodes side by side that a step needs over 16 bits."""
    grower = Grower(0, 18)
    level = [{0: weight} for weight in range(2**17)]
    for feature in range(17):
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [Branch("LT", feature, 0.5, *pair) for pair in pairs]
    return make_regressor(level + grower.grow_forest(4, 9), 18), grower


# Each with what its schedule must say for AVX-512.
FORESTS = {
    "boosted": (lambda: grow(37, 70, 21), "crowns"),
    "deep": (lambda: grow(9, 2500, 5), "crowns"),
    "classes": (
        lambda: grow(30, 40, 7, get_targets=lambda tree: [tree % 5], n_targets=5),
        "crowns",
    ),
    "vectors": (lambda: grow(11, 90, 6, get_targets=lambda _: range(19), n_targets=19), " to %"),
    "chains": (lambda: grow(21, 200, 10, chains=0.3), " and %"),
    "sets": (grow_sets, " and %"),
    "doubles": (lambda: grow(13, 80, 11, "d", chains=0.2), "i64"),
    "one tree": (lambda: grow(1, 300, 40, chains=0.2), "forest<(?!.*stage_keys)"),
    "wide": (lambda: grow(60, 60, 300), "scratch"),
    "sparse": (lambda: grow(5, 30, 5000), "forest<(?!.*stage_keys)"),
    "many": (lambda: grow(2400, 24, 8), '"leaves"'),
    "broad": (grow_broad, r"i32\[\d+, 3\]"),
}
PORTABLE = ("boosted", "vectors", "sets", "doubles", "one tree")


@functools.cache
def get_forest(name):
    """The model, and pairs of feeds and ONNX Runtime's outputs."""
    model, grower = FORESTS[name][0]()
    reference = open_onnxruntime(model)
    feed_sets = [{"x": grower.sample(rows)} for rows in ROW_COUNTS]
    return model, [(feeds, reference.run(None, feeds)) for feeds in feed_sets]


@pytest.mark.parametrize("name", FORESTS)
def test_any_number_of_rows_and_threads(compiled_backend, name):
    model, cases = get_forest(name)
    session = compiled_backend.open(model, threads=2)
    # The simulator of a GPU would take long for the rest.
    for feeds, expected in cases[:3] if compiled_backend.options else cases:
        assert_same(session.run(None, feeds), expected, 0, 0)
    compiled_backend.assert_compilations(session, 1)


@pytest.mark.parametrize("name", FORESTS)
def test_each_forest_takes_the_way_that_it_is_meant_to_test(cli, name):
    onnx.save(get_forest(name)[0], cli.folder / "net.onnx")
    flags = "--cpu=x86-64-v4", "--dim=n=1..700", "--mlir-print-ir-after=schedule-kernels"
    cli("compile", "net.onnx", "-o", "out", *flags, "--mlir-print-ir-tree-dir=dumps")
    dump = "".join(path.read_text() for path in cli.folder.glob("dumps/**/*.mlir"))
    lines = [line for line in dump.splitlines() if "forest" in line]
    assert re.search(FORESTS[name][1], "\n".join(lines))


@pytest.mark.parametrize(("rows", "skipped"), [(45, "add-crowns"), (1, "read-in-place")])
def test_fixed_sizes_with_a_rewrite_left_out(cli, rows, skipped):
    model, cases = get_forest("chains")
    feeds, (expected,) = cases[ROW_COUNTS.index(rows)]
    onnx.save(model, cli.folder / "net.onnx")
    np.save(cli.folder / "x.npy", feeds["x"])
    cli(
        "run",
        "net.onnx",
        f"--dim=n={rows}",
        f"--skip-rewrites={skipped}",
        "--input=x=x.npy",
        "-o",
        "y.npy",
    )
    np.testing.assert_array_equal(np.load(cli.folder / "y.npy"), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_other_cpus_between_guard_pages(target, tencast_tool, tmp_path):
    toolchain = Toolchain(tencast_tool, TARGETS[target][-1], tmp_path)
    for name in PORTABLE:
        model, cases = get_forest(name)
        onnx.save(model, tmp_path / "net.onnx")
        program = toolchain.build(tmp_path / "net.onnx", {"n": "1..700"}, tmp_path / name)
        for feeds, expected in cases[::2]:
            assert_same(program.run({"n": len(feeds["x"])}, feeds, expected), expected, 0, 0)


@pytest.mark.parametrize("name", PORTABLE)
def test_webassembly(cli, name):
    model, cases = get_forest(name)
    onnx.save(model, cli.folder / "net.onnx")
    cli(
        "compile",
        "net.onnx",
        "-o",
        "out",
        "--target=wasm32-unknown-unknown",
        "--shared",
        "--dim=n=1..700",
    )
    bundle = WasmBundle(cli.folder / "out", 0)
    for feeds, expected in cases:
        assert_same(bundle.run(feeds), expected, 0, 0)


@pytest.mark.parametrize("board", ["m0", "m4"])
def test_a_microcontroller_needs_no_memory_but_the_nodes(board, tmp_path):
    model, cases = get_forest("boosted")
    feeds, expected = cases[2]
    firmware = load_firmware(board, model, tmp_path, "--dim=n=9")
    run = firmware(feeds, expected)
    assert_same(run.outputs, expected, 0, 0)
    nodes = next(len(one.strings) for one in model.graph.node[0].attribute if one.strings)
    assert firmware.table["memory"]["constants"] < 8 * nodes + 1000
    assert firmware.table["memory"]["activations"] <= 64
    assert run.stack_bytes < 400
