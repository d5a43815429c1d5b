"""`tencast reduce`, on ONNX models and on IR."""

import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from scripts import make_llama

from helpers.debugging import make_layers
from helpers.onnx_models import parse, random, run_onnxruntime
from helpers.small_models import build, node, value

REDUCE = ("reduce", "model.onnx", "-o", "small.onnx")


def load(shell, name="small"):
    """The model, which must be valid, and its inputs."""
    path = shell.folder / f"{name}.onnx"
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path), dict(np.load(shell.folder / f"{name}.inputs.npz"))


def get_names(model):
    return [node.name or node.output[0] for node in model.graph.node]


def keeping(shell, condition):
    """A test that holds where `condition` does for the candidate's bytes, and keeps a copy."""
    (shell.folder / "seen").mkdir()
    return shell.script(
        'n=seen/$(ls seen | wc -l); cp "$1" $n.onnx; cp "${1%.onnx}.inputs.npz" $n.inputs.npz\n'
        + condition
    )


def check_candidates(shell, run=True):
    """Each was valid, and ran on its inputs."""
    names = [f"seen/{path.stem}" for path in (shell.folder / "seen").glob("*.onnx")]
    assert len(names) > 1
    for name in names:
        model, feeds = load(shell, name)
        if run:
            run_onnxruntime(model, feeds)


@pytest.mark.parametrize(
    ("fault", "mode", "status", "nodes"),
    [
        ("crash", "--crash", -signal.SIGSEGV, ["l3/product", "l3/bias"]),
        ("invalid-ir", "--crash", 1, ["l3/product", "l3/bias"]),
        ("wrong-kernel", "--mismatch", 1, ["l3/product", "l3/bias"]),
        ("wrong-rewrite", "--mismatch", 1, ["l3/bias", "l3/tanh"]),
    ],
)
def test_a_planted_fault_comes_down_to_its_nodes(shell, fault, mode, status, nodes):
    planted = shell.planting(fault, "l3/bias")
    assert "small.onnx: 2 nodes" in planted(*REDUCE, mode).stdout
    model, feeds = load(shell)
    assert get_names(model) == nodes
    assert model.ByteSize() < 500
    run_onnxruntime(model, feeds)
    assert not list((shell.folder / "tmp").iterdir())
    check = ("check", "small.onnx", "--input", "small.inputs.npz")
    planted(*check, status=status)
    shell(*check)


def test_it_holds_on_to_the_first_crash(shell):
    """With one row the assertion holds, and the other fault crashes the compiler instead."""
    planted = shell.planting("assertion,crash")
    assert "a tile has one row" in planted(*REDUCE, "--crash").stdout
    log = planted("compile", "small.onnx", "-o", "out", status=-signal.SIGABRT).stderr
    assert "a tile has one row" in log
    assert load(shell)[0].graph.output[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_cut_edges_have_the_values_that_they_had(shell):
    x = random(5, 24)
    np.save(shell.folder / "x.npy", x)
    model = make_layers()
    model.graph.output.append(value("l3.q", [5, 24]))
    np.save(shell.folder / "wanted.npy", np.tanh(run_onnxruntime(model, {"x": x})[1]))
    script = shell.script(f"""#!{sys.executable}
import subprocess, sys, numpy as np
command = [{str(shell.tools / "tencast")!r}, "run", sys.argv[1], "-o", "got.npz"]
assert b"l3/tanh" in open(sys.argv[1], "rb").read()
subprocess.check_call([*command, "--input", sys.argv[1][:-4] + "inputs.npz"])
got = np.load("got.npz")
assert "l3.t" not in got or np.allclose(got["l3.t"], np.load("wanted.npy"), atol=1e-5)
assert "l3.t" not in got or got["l3.t"].shape == (5, 24)
""")
    shell(*REDUCE, "--test", script, "--input", "x.npy")
    small, feeds = load(shell)
    assert get_names(small) == ["l3/tanh"]
    np.testing.assert_allclose(
        np.tanh(feeds["l3.q"]), np.load(shell.folder / "wanted.npy"), atol=1e-5
    )


def test_every_candidate_of_a_transformer_is_valid(shell):
    sizes = make_llama.Sizes(
        layers=2, hidden=32, intermediate=48, heads=4, kv_heads=2, vocabulary=50
    )
    make_llama.write(shell.folder / "model.onnx", sizes)
    script = keeping(
        shell,
        "for n in q/heads q/by_head scores; do "
        'grep -qaP "\\x1a.layers.1/attention/$n\\x22" "$1" || exit; done',
    )
    shell(*REDUCE, "--test", script)
    model, feeds = load(shell)
    assert [node.op_type for node in model.graph.node] == ["Reshape", "Transpose", "MatMul"]
    assert sum(array.size for array in feeds.values()) <= 16
    check_candidates(shell)


def test_the_generated_llama_agrees_with_onnxruntime(shell):
    sizes = make_llama.Sizes(
        layers=2, hidden=32, intermediate=48, heads=4, kv_heads=2, vocabulary=50
    )
    make_llama.write(shell.folder / "model.onnx", sizes)
    model = onnx.load(shell.folder / "model.onnx")
    feeds = {port.name: random(1, 2, 3, 8) for port in model.graph.input}
    feeds["input_ids"] = np.int64([[4, 9]])
    np.savez(shell.folder / "in.npz", **feeds)
    np.savez(shell.folder / "out.npz", logits=run_onnxruntime(model, feeds)[0])
    text = shell("check", "model.onnx", "--input", "in.npz", "--expected", "out.npz").stdout
    assert "the outputs agree with those expected" in text


@pytest.mark.parametrize("is_inferred", [False, True])
def test_a_model_that_we_cannot_import(shell, is_inferred):
    model = make_layers()
    custom = model.graph.node[10]
    custom.op_type, custom.domain = "Mystery", "com.example"
    model.opset_import.add(domain="com.example", version=1)
    if is_inferred:
        model.graph.value_info.append(value(custom.output[0], [5, 24]))
    shell.save(model)
    shell("compile", "model.onnx", "-o", "out", status=1)
    script = keeping(shell, f'{shell.tools}/tencast inspect "$1" 2>&1 | grep -q Mystery')
    shell(*REDUCE, "--test", script)
    small, feeds = load(shell)
    assert [node.op_type for node in small.graph.node] == ["Mystery"]
    assert [array.shape for array in feeds.values()] == [(1, 1)]
    check_candidates(shell, run=False)


def test_edges_of_unknown_type_are_not_cut(shell):
    shell.save(
        parse("""g (float[3] x) => (float[3] y) {
            a = Relu(x)  text = Cast<to = 8>(a)  same = Identity(text)  b = Cast<to = 1>(same)
            y = Neg(b) }""")
    )
    shell(*REDUCE, "--test", keeping(shell, 'grep -qa Identity "$1"'))
    assert get_names(load(shell)[0]) == ["text", "same", "b", "y"]
    check_candidates(shell)


def test_sequences_subgraphs_and_packed_weights(shell):
    model = parse("""g (float[4, 6] x, bool flag) => (float[4, 6] y) {
            a = Relu(x)  w = DequantizeLinear(packed, scale)  parts = SplitToSequence(a)
            joined = ConcatFromSequence<axis = 0>(parts)  b = Neg(joined)
            c = If(flag) <then_branch = t () => (float[4, 6] p) { p = Add(b, w) },
                          else_branch = e () => (float[4, 6] q) { q = Sub(a, w) }>
            y = Tanh(c) }""")
    model.graph.initializer.extend(
        [
            onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [6], [1, -2, 3, -4, 5, 6]),
            onnx.helper.make_tensor("scale", onnx.TensorProto.FLOAT, [], [0.5]),
        ]
    )
    shell.save(model)
    shell(*REDUCE, "--test", keeping(shell, 'grep -qa then_branch "$1" && grep -qa SplitTo "$1"'))
    assert get_names(load(shell)[0]) == ["parts", "joined", "c"]
    check_candidates(shell)


def test_a_free_dimension_stays_if_the_failure_needs_it(shell):
    shell.save(make_layers(rows="rows"))
    script = keeping(shell, 'grep -qa l3/tanh "$1" && grep -qa rows "$1"')
    shell(*REDUCE, "--test", script)
    model, _ = load(shell)
    assert get_names(model) == ["l3/tanh"]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "rows"
    check_candidates(shell)


def test_one_axis_shrinks_where_the_other_must_not(shell):
    weights = random(300, 300)
    shell.save(
        build(
            [node("MatMul", ["x", "w"], ["y"])],
            [value("x", [4, 300])],
            [value("y", [4, 300])],
            w=weights,
        )
    )
    script = f'{shell.tools}/tencast inspect "$1" | grep " y " | grep -q ", 300]"'
    shell(*REDUCE, "--test", shell.script(script))
    (weight,) = load(shell)[0].graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), np.ones((1, 300)))


def test_a_weight_that_must_stay_large_is_computed(shell):
    shell.save(
        build(
            [node("Mul", ["x", "w"], ["y"])],
            [value("x", [1])],
            [value("y", [9001])],
            w=random(9001),
        )
    )
    shell(*REDUCE, "--test", shell.script(f'{shell.tools}/tencast inspect "$1" | grep -q "9001]"'))
    model, _ = load(shell)
    assert [node.op_type for node in model.graph.node] == ["ConstantOfShape", "Mul"]
    assert model.ByteSize() < 300


def test_a_test_that_hangs_says_no_and_is_killed(shell):
    shell.save(make_layers(count=1))
    script = shell.script('grep -qa l0/bias "$1" || { sleep 600 & echo $! >>sleepers; wait; }')
    shell(*REDUCE, "--test", script, "--timeout", "1")
    assert get_names(load(shell)[0]) == ["l0/bias"]
    for sleeper in shell.read("sleepers").split():
        state = subprocess.run(["cat", f"/proc/{sleeper}/stat"], capture_output=True, text=True)
        assert state.returncode or ") Z" in state.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_best_so_far_survives_an_interruption(shell, stop):
    shell.save(make_layers(count=6, width=1024), save_as_external_data=True, location="weights")
    script = shell.script(
        'grep -qa l0/bias "$1" || exit; grep -qa l2/bias "$1" || { touch stuck; exec sleep 600; }'
    )
    command = [shell.tools / "tencast", *REDUCE, "--test", script, "--timeout=600"]
    command = ["env", "--default-signal=INT", *command]  # A background job starts by ignoring it.
    with subprocess.Popen(
        command, cwd=shell.folder, env=shell.environment, stderr=subprocess.PIPE, text=True
    ) as process:
        while not (shell.folder / "stuck").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
        log = process.communicate(timeout=60)[1]
    model, feeds = load(shell)
    assert len(model.graph.node) == 12
    run_onnxruntime(model, feeds)
    assert not list(shell.folder.glob("small*.data"))
    if stop == signal.SIGINT:
        assert "the best so far is small.onnx: 12 nodes" in log
        assert not list((shell.folder / "tmp").iterdir())


@pytest.mark.parametrize("stage", ["before=simplify", "after=fuse"])
@pytest.mark.parametrize("fault", ["wrong-kernel", "llvm-crash"])
def test_a_dump_is_reduced_as_a_dump(shell, stage, fault):
    planted = shell.planting(fault, "l3/bias")
    flags = (f"--mlir-print-ir-{stage}", "--mlir-print-ir-tree-dir=dumps")
    shell.planting("wrong-kernel", "l3/bias")("compile", "model.onnx", "-o", "out", *flags)
    dump = min((shell.folder / "dumps").rglob("*.mlir"))
    mode, status = ("--crash", -signal.SIGSEGV) if "crash" in fault else ("--mismatch", 1)
    planted("reduce", dump, mode, "-o", "small.mlir")
    text = shell.read("small.mlir")
    assert text.count("graph.dot") == 1
    assert ("[5, 24]" in text) == (stage == "after=fuse")
    (shell.folder / "model.onnx").unlink()
    check = ("check", "small.mlir", "--input", "small.inputs.npz")
    planted(*check, status=status)
    shell(*check)


@pytest.mark.parametrize(
    ("fault", "status", "part"),
    [
        ("assertion", -signal.SIGABRT, "graph.dot"),
        ("crash", -signal.SIGSEGV, "graph.dot"),
        ("llvm-crash", -signal.SIGSEGV, "llvm.func internal @model_dot"),
    ],
)
def test_a_reproducer_is_reduced_without_its_model(shell, fault, status, part):
    planted = shell.planting(fault)
    log = planted("compile", "model.onnx", "-o", "out", status=status).stderr
    reproducer = shlex.split(log.splitlines()[-1])[-1]
    (shell.folder / "model.onnx").unlink()
    planted("reduce", reproducer, "--crash", "-o", "small.mlir")
    assert shell.read("small.mlir").count(part) == 1
    assert "dialect_resources" not in shell.read("small.mlir")
    assert len(shell.read("small.mlir")) < 0.7 * len(shell.read(reproducer))
    planted.opt("--run-reproducer", "small.mlir", status=status)
    shell.opt("--run-reproducer", "small.mlir")


def test_a_reproducer_gains_no_weights(shell):
    planted = shell.planting("crash")
    flag = "--mlir-pass-pipeline-crash-reproducer=crash.mlir"
    local = "--mlir-pass-pipeline-local-reproducer"
    planted("compile", "model.onnx", "-o", "out", flag, local, status=-signal.SIGSEGV)
    planted("reduce", "crash.mlir", "--crash", "-o", "small.mlir")
    assert "dialect_resources" not in shell.read("small.mlir")


def test_it_replaces_neither_inputs_nor_weights(shell):
    shell.save(make_layers(), save_as_external_data=True, location="weights.bin")
    np.savez(shell.folder / "small.inputs.npz", x=random(5, 24))
    before = {path: path.read_bytes() for path in shell.folder.glob("*.*")}
    flags = ("--test", "true", "--input", "small.inputs.npz")
    assert "would replace small.inputs.npz" in shell(*REDUCE, *flags, status=1).stderr
    assert "not replaced" in shell(*REDUCE[:3], "weights.bin", *flags, status=1).stderr
    assert {path: path.read_bytes() for path in shell.folder.glob("*.*")} == before


@pytest.mark.parametrize("command", ["grep -qa l2/tanh", 'cat "$1" | grep -qa l2/tanh'])
def test_a_command_gets_the_path_once(shell, command):
    shell(*REDUCE, "--test", command)
    assert get_names(load(shell)[0]) == ["l2/tanh"]


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        ("g () => (float[2] y) { y = Constant<value_floats = [1.0, 2.0]>() }", {}),
        (
            "g (float[1, 1, 4, 4] x) => (float[1, 1, 2, 2] y) {"
            " y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x) }",
            {},
        ),
        (
            "g (float[1, 1, 4, 4] x, int64[4] n) => (float[1, 1, 9, 10] y) {"
            ' y = Resize(x, "", "", n) }',
            {"n": np.int64([1, 1, 9, 10])},
        ),
    ],
)
def test_single_nodes_stay_valid(shell, text, feeds):
    shell.save(parse(text))
    np.savez(shell.folder / "in.npz", **feeds)
    shell(*REDUCE, "--test", keeping(shell, "true"), *["--input", "in.npz"] * len(feeds))
    run_onnxruntime(*load(shell))


def test_it_says_when_types_are_missing(shell):
    model = make_layers(count=1)
    model.opset_import[0].version = 99
    shell.save(model)
    assert "onnx.shape_inference" in shell(*REDUCE, "--test", "grep -qa MatMul").stdout


def test_a_program_comes_down_to_one_call(shell):
    flags = ("--mlir-print-ir-after=bufferize", "--mlir-print-ir-tree-dir=dumps")
    shell("compile", "model.onnx", "-o", "out", *flags)
    (dump,) = (shell.folder / "dumps").iterdir()
    script = shell.script(
        f'{shell.tools}/tencast-opt "$1" || touch invalid; grep -q graph.dot "$1"'
    )
    shell("reduce", dump, "--test", script, "-o", "small.mlir")
    assert shell.read("small.mlir").count("program.call") == 1
    assert not (shell.folder / "invalid").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ((*REDUCE, "--crash"), 1, "does not crash"),
        ((*REDUCE, "--mismatch"), 1, "agrees with the interpreter"),
        ((*REDUCE, "--test", "echo no >&2; false"), 1, "for the model itself, and does not:\nno"),
        ((*REDUCE, "--test", "model.onnx"), 1, "Permission denied"),
        ((*REDUCE, "--test", "sleep 9; true", "--timeout=0.1"), 1, "did not end"),
        ((*REDUCE, "--crash", "--mismatch"), 2, "--crash"),
        (REDUCE, 2, "--crash"),
        ((*REDUCE, "--test", "true", "--no-winograd"), 2, "excludes"),
        (
            ("reduce", "model.onnx", "--test", "true", "-o", "./model.onnx"),
            1,
            "would replace model.onnx",
        ),
        (("reduce", "model.onnx", "--test", "true", "-o", "small.mlir"), 1, "the result is ONNX"),
        (("reduce", "model.onnx", "--test", "true", "-o", "no/small.onnx"), 1, "cannot write"),
    ],
)
def test_what_cannot_be_reduced_changes_nothing(shell, flags, status, message):
    assert message in shell(*flags, status=status).stderr
    assert sorted(path.name for path in shell.folder.rglob("*")) == ["model.onnx", "tmp"]
    assert onnx.load(shell.folder / "model.onnx") == make_layers()
