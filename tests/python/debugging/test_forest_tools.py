"""The debugging commands, on a forest between two other nodes."""

import re

import pytest

from helpers.forests import Grower, make_regressor
from helpers.small_models import node


@pytest.fixture
def shell(shell):
    model = make_regressor(Grower(0, 6, chains=0.2).grow_forest(20, 30), 6, rows=70)
    (forest,) = model.graph.node
    forest.name, forest.input[0], forest.output[0] = "trees", "opposite", "totals"
    model.graph.node.insert(0, node("Neg", ["x"], ["opposite"], "before"))
    model.graph.node.append(node("Exp", ["totals"], ["y"], "after"))
    shell.save(model)
    return shell


def test_check_profile_and_explain(shell):
    assert "the outputs agree" in shell("check", "model.onnx").stdout
    assert "forest" in shell("profile", "model.onnx").stdout
    explained = shell("explain", "model.onnx", "trees", "--cpu=x86-64-v4").stdout
    assert re.search(r"crowns hold \d+ of 20 trees whole", explained)


def test_reduce_keeps_only_the_forest(shell):
    test = shell.script('grep -qa TreeEnsembleRegressor "$1"')
    assert (
        "small.onnx: 1 node"
        in shell("reduce", "model.onnx", "-o", "small.onnx", "--test", test).stdout
    )


def test_a_dump_with_a_schedule_compiles_to_the_same_bundle(shell):
    flags = "--mlir-print-ir-after=fuse", "--mlir-print-ir-tree-dir=dumps"
    shell("compile", "model.onnx", "-o", "out", *flags, "--mlir-print-ir-module-scope")
    (dump,) = shell.folder.glob("dumps/**/*.mlir")
    assert "#cpu.forest<" in dump.read_text()
    shell("compile", dump, "-o", "again", "--name", "model")
    for name in "model.o", "model.weights.bin":
        first, again = ((shell.folder / folder / name).read_bytes() for folder in ("out", "again"))
        assert again == first
