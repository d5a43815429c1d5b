"""Printing the IR, going on from it, tracing, and `tencast explain`."""

import re

import numpy as np
import onnx
import pytest

import tencast
from helpers.debugging import make_layers
from helpers.onnx_models import parse, random
from helpers.small_models import build, node, value

COMPILE = ("compile", "model.onnx", "-o", "out")
EVERY_PASS = ("--mlir-print-ir-before-all", "--mlir-print-ir-after-all")
TREE = ("--mlir-print-ir-tree-dir", "dumps")
WHOLE_TREE = (*TREE, "--mlir-print-ir-module-scope")


def get_headers(text):
    return re.findall(r"// -----// IR Dump (.*) \('", text)


def get_dumps(shell):
    return sorted((shell.folder / "dumps").rglob("*.mlir"), key=lambda path: path.name)


def get_dump(shell, ending):
    return next(path for path in get_dumps(shell) if path.stem.endswith(ending))


def make_convolutions():
    """Has a Winograd table and a list of integers, which are in no file, and state."""
    model = build(
        [
            node("Conv", ["x", "w"], ["c"], "conv", pads=[1] * 4),
            node("Gather", ["c", "order"], ["g"], "shuffle", axis=1),
            node("Relu", ["g"], ["y"], "relu"),
            node("Add", ["count", "count"], ["next"], "double"),
        ],
        [value("x", [1, 32, "height", 16]), value("count", [3])],
        [value("y", [1, 32, "height", 16]), value("next", [3])],
        w=random(32, 32, 3, 3),
    )
    order = onnx.helper.make_tensor("order", onnx.TensorProto.INT64, [32], range(31, -1, -1))
    model.graph.initializer.append(order)
    return model


def test_a_flag_that_skips_nothing_warns(shell):
    flags = ("--skip-rewrites=inline,inlne", "--mlir-debug-counter=tencast-rewrit-count=1")
    assert shell("inspect", "model.onnx", *flags).stderr.splitlines() == [
        "warning: --skip-rewrites inlne matched nothing",
        "warning: --mlir-debug-counter tencast-rewrit matched nothing",
    ]


def test_every_dump_of_a_module_compiles_to_the_same_bundle(shell):
    shell.save(make_convolutions())
    flags = ("--dim", "height=1..32", "--alias", "next=count")
    shell(*COMPILE, *flags, "--mlir-print-ir-before=simplify", EVERY_PASS[1], *WHOLE_TREE)
    dumps = get_dumps(shell)
    assert len(dumps) == 40
    assert "winograd" in get_dump(shell, "after_fuse").read_text()
    for dump in dumps:
        shell("compile", dump, "-o", "again", "--name", "model")
        for name in ("model.o", "model.weights.bin", "model.h"):
            again, first = (shell.folder / folder / name for folder in ("again", "out"))
            assert again.read_bytes() == first.read_bytes(), (dump.name, name)


@pytest.mark.parametrize("stage", ["after_fuse", "after_bufferize", "after_lower-to-llvm"])
def test_run_goes_on_from_a_dump(shell, stage):
    shell.save(make_convolutions())
    np.savez(shell.folder / "in.npz", x=random(1, 32, 9, 16), count=random(3))
    shell("run", "model.onnx", "--input", "in.npz", "-o", "first.npz")
    # The cache has the code by now, and must not be asked.
    shell("run", "model.onnx", "--input", "in.npz", *WHOLE_TREE)
    shell("run", get_dump(shell, stage), "--input", "in.npz", "-o", "again.npz")
    first, again = (np.load(shell.folder / name) for name in ("first.npz", "again.npz"))
    assert {name: first[name].tobytes() for name in first} == {
        name: again[name].tobytes() for name in again
    }


@pytest.mark.parametrize(
    "passes",
    ["--simplify", "--schedule --fuse", "--graph-to-program", "--fuse --insert-copies --bufferize"],
)
def test_what_opt_prints_runs(shell, passes):
    x = random(5, 24)
    np.save(shell.folder / "x.npy", x)
    shell.opt("--import=file=model.onnx", *passes.split(), "-o", "ir.mlir", input="")
    shell("run", "ir.mlir", "--input", "x.npy", "-o", "y.npy")
    (expected,) = tencast.InferenceSession(shell.folder / "model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(np.load(shell.folder / "y.npy"), expected, atol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--mlir-print-local-scope",),
        ("--mlir-print-op-generic",),
        ("--mlir-elide-elementsattrs-if-larger=2", "--mlir-elide-resource-strings-if-larger=0"),
    ],
)
def test_every_dump_parses(shell, repository, flags):
    shell("compile", repository / "examples/demo/digits.onnx", "-o", "out", *TREE, *flags)
    assert len(get_dumps(shell)) == 37
    for dump in get_dumps(shell):
        assert shell.opt(dump).stdout


def test_a_dump_takes_dimensions_until_it_is_a_program(shell):
    shell.save(make_layers(rows="rows"))
    shell("inspect", "model.onnx", *WHOLE_TREE)
    graph, program = get_dump(shell, "after_fuse"), get_dump(shell, "after_bufferize")
    assert "pass --dim rows=N" in shell("compile", graph, "-o", "out", status=1).stderr
    shell("compile", graph, "-o", "out", "--dim", "rows=3")
    assert "[3, 24]" in shell("inspect", "out").stdout
    error = shell("compile", program, "-o", "out", "--dim", "rows=3", status=1).stderr
    assert "dimensions were set" in error


@pytest.mark.parametrize(
    ("made_with", "stage", "flags", "message"),
    [
        (TREE, "after_plan-memory", (), "--mlir-print-ir-module-scope"),
        (
            (*TREE, "--mlir-elide-resource-strings-if-larger=8"),
            "after_fuse",
            (),
            "without the bytes",
        ),
        (TREE, "after_fuse", ("--alias", "next=count"), "other aliases"),
        (TREE, "after_fuse", ("--output", "y"), "set when it was imported"),
        (WHOLE_TREE, "after_plan-memory", ("--no-memory-reuse",), "already reuses"),
        (WHOLE_TREE, "after_emit-kernels", ("--target", "riscv64-linux-gnu"), "holds code for"),
        (
            (*WHOLE_TREE, "--cpu", "x86-64,x86-64-v3"),
            "after_emit-kernels",
            (),
            "shares its weights",
        ),
    ],
)
def test_a_dump_that_cannot_serve_says_why(shell, made_with, stage, flags, message):
    shell.save(make_convolutions())
    shell(*COMPILE, "--dim", "height=16", *made_with)
    dump = next(
        path
        for path in get_dumps(shell)
        if stage in path.name and "weights" not in path.parent.name
    )
    assert message in shell("compile", dump, "-o", "again", *flags, status=1).stderr
    assert not (shell.folder / "again").exists()


def test_a_dump_refuses_other_weights_under_the_same_name(shell):
    shell(*COMPILE, *TREE)
    model = make_layers()
    model.graph.initializer[2].raw_data = model.graph.initializer[0].raw_data
    shell.save(model)
    error = shell("compile", get_dump(shell, "after_fuse"), "-o", "again", status=1).stderr
    assert "the weight 'l1.w' has changed" in error


def test_a_log_is_a_dump_if_it_holds_one(shell):
    log = shell(*COMPILE, "--mlir-print-ir-after=fuse").stderr
    (shell.folder / "log").write_bytes(b"\xef\xbb\xbf" + log.replace("\n", "\r\n").encode())
    shell("compile", "log", "-o", "again")
    (shell.folder / "log").write_text(log + log)
    assert "holds 2 dumps" in shell("compile", "log", "-o", "again", status=1).stderr
    (shell.folder / "log").write_text(log.replace("graph.dot", "graph.dit"))
    assert re.search(r"log: line \d+: ", shell("compile", "log", "-o", "again", status=1).stderr)


def test_python_takes_no_dump(shell):
    shell(*COMPILE, *TREE)
    dump = get_dump(shell, "after_fuse")
    for source in (dump, dump.read_bytes()):
        with pytest.raises(tencast.Error, match="not an ONNX model"):
            tencast.InferenceSession(source)


def test_both_commands_choose_dumps_alike(shell):
    shell.opt("--import=file=model.onnx", "-o", "ir.mlir", input="")

    def get_both(*flags):
        # A compilation schedules the weights' program for this machine's baseline.
        log = re.sub(r"(schedule-kernels\{cpu=)\S+", r"\1native", shell(*COMPILE, *flags).stderr)
        compiled = get_headers(log)
        optimized = get_headers(shell.opt("ir.mlir", "--graph-to-program", *flags).stderr)
        assert compiled[: len(optimized)] == optimized
        return optimized

    first, second = get_both("--mlir-print-ir-before=schedule", "--mlir-print-ir-after", "fuse")
    assert re.fullmatch(r"Before schedule\{cpu=native triple=\S+\}", first)
    assert second == "After fuse"
    everything = get_both("--mlir-print-ir-after-all")
    changes = get_both("--mlir-print-ir-after-all", "--mlir-print-ir-after-change")
    assert "After shorten-inputs" in set(everything) - set(changes)
    assert {"After fuse", "After bufferize{name=model}"} <= set(changes)
    assert get_both("--mlir-print-ir-after-failure") == []


def test_the_importer_and_llvm_can_be_named(shell):
    flags = ("-mlir-print-ir-after=import", "-mlir-print-ir-before", "emit-object")
    names = [text.split("{")[0] for text in get_headers(shell(*COMPILE, *flags).stderr)]
    assert names == ["After import", "Before emit-object", "Before emit-object"]


def test_a_pass_that_fails_is_printed(shell):
    log = shell.planting("invalid-ir")(*COMPILE, "--mlir-print-ir-after-failure", status=1).stderr
    assert get_headers(log) == ["After fuse Failed"]


def test_timing_covers_import_and_llvm(shell):
    table = shell(*COMPILE, "--mlir-timing").stderr
    assert all(f"%)  {name}\n" in table for name in ("import", "fuse", "emit-object", "Total"))


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--mlir-print-ir-after=fuze", 2, "there is no pass 'fuze'"),
        ("--debug-only=fuze", 2, "there is no topic 'fuze'"),
        ("--mlir-elide-elementsattrs-if-larger=many", 2, "'many' is not a count"),
        ("--mlir-debug-counter=5", 2, "neither TAG-skip=N nor TAG-count=N"),
        ("--mlir-print-ir-tree-dir=model.onnx/dumps", 1, "cannot create the folder"),
        ("--mlir-generate-reproducer=model.onnx", 2, "is no .mlir file"),
        ("--debug-node=l9/bias", 1, "no operation comes from 'l9/bias'"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_an_error(shell, flag, status, message):
    assert message in shell(*COMPILE, flag, status=status).stderr


def test_traces_give_reasons(shell):
    shell.save(
        parse("""g (float[4, 8] x, float[8, 8] w) => (float[4, 8] y, float[4, 8] p) {
            p = MatMul(x, w)  y = Relu(p) }""")
    )
    lines = shell(*COMPILE, "--debug-only=fuse,schedule").stderr.splitlines()
    assert {line.split()[0] for line in lines} == {"[fuse]", "[schedule]"}
    assert any("graph.dot of 'p': tile of" in line for line in lines)
    reason = (
        "graph.dot of 'p' into graph.map of 'y': not fused as an epilogue: the result has other"
    )
    assert any(reason in line for line in lines)


def test_traces_of_patterns_narrow_to_a_node(shell):
    everything = shell(*COMPILE, "--debug-only=patterns").stderr.splitlines()
    narrow = shell(*COMPILE, "--debug-only=patterns", "--debug-node=l3/tanh").stderr.splitlines()
    assert set(narrow) < set(everything)
    assert any("[lower-to-llvm]" in line and "trying" in line for line in narrow)
    rewrites = [line for line in narrow if "(rewrite " in line]
    assert rewrites
    assert all("'l3/tanh'" in line for line in rewrites)


def test_the_counter_stops_at_the_number_that_a_trace_shows(shell):
    flags = ("--debug-only=all", "--mlir-debug-counter=tencast-rewrite-count=7")
    shell.opt("--import=file=model.onnx", "-o", "ir.mlir", input="")
    for log in (shell(*COMPILE, *flags), shell.opt("ir.mlir", "--graph-to-program", *flags)):
        assert re.findall(r"\(rewrite (\d+)\)", log.stderr) == list("1234567")


@pytest.mark.parametrize("name", ["l3/product", "l3.p"])
def test_explain_follows_a_node_to_its_kernel(shell, name):
    text = shell("explain", "model.onnx", name).stdout
    stages = [line.split(":")[0] for line in text.splitlines() if not line.startswith(" ")]
    assert stages[:2] == ["as it was read", "simplify"]
    assert stages.index("schedule") < stages.index("fuse") < stages.index("plan-memory")
    assert "shorten-inputs: no change" in text
    assert "graph.dot of 'l3/product': tile of" in text
    kernel = re.search(r"kernel '(model_dot_\d+)' holds .*'l3/product'.*'l3/tanh'", text)
    assert kernel[1] in shell("inspect", "model.onnx").stdout
    assert "graph.dot of 'l2/product'" not in text


def test_explain_tells_a_folded_node_from_an_unknown_one(shell):
    shell.save(
        parse("""g (float[4] x) => (float[4] y) {
            extents = Shape(x)  same = Reshape(x, extents)  y = Relu(same) }""")
    )
    assert "left no operation" in shell("explain", "model.onnx", "extents").stdout
    assert "the nearest are 'extents'" in shell("explain", "model.onnx", "extent", status=1).stderr
