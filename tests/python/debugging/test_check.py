"""`tencast check` and `tencast bisect`, on right models and with planted faults."""

import platform
import re

import numpy as np
import pytest
from onnx import numpy_helper

from helpers.debugging import make_layers
from helpers.onnx_models import make_model, parse, random, run_onnxruntime
from helpers.random_graphs import generate
from helpers.small_models import node

RANDOM_GRAPH_SEEDS = range(12)


def test_a_right_model_passes(shell):
    text = shell("check", "model.onnx").stdout
    assert re.match(r"all \d+ kernel calls agree .*\nthe outputs agree ", text)
    assert shell("bisect", "model.onnx").stdout.startswith("no fault")


def test_check_keeps_what_was_fused(shell):
    flag = "--mlir-print-ir-after=plan-memory"
    checked = shell("check", "model.onnx", flag).stderr
    assert "graph.dot" in checked
    assert checked == shell("compile", "model.onnx", "-o", "out", flag).stderr


def test_check_names_a_wrong_kernel(shell):
    text = shell.planting("wrong-kernel", "l3/bias")("check", "model.onnx", status=1).stdout
    heading, nodes, error = text.splitlines()
    assert re.fullmatch(
        r"kernel 'model_dot_\d+' \(call \d+\) diverges from the interpreter", heading
    )
    assert set(re.findall(r"'(.*?)'", nodes)) == {"l3/product", "l3/bias", "l3/tanh", "l3/gate"}
    assert float(re.search(r"error of up to (\S+):", error)[1]) > 0.1


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, 3000])
def test_an_outlier_excuses_no_other_element(shell, mask):
    model = make_layers(count=1)
    model.graph.node[-1].CopyFrom(node("Where", ["keep", "l0.t", "mask"], ["y"]))
    keep = np.arange(120).reshape(5, 24) % 7 < (6 if mask > 0 else 2)
    model.graph.initializer.append(numpy_helper.from_array(keep, "keep"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(mask, np.float32), "mask"))
    shell.save(model)
    shell("check", "model.onnx")
    assert "diverges" in shell.planting("wrong-kernel")("check", "model.onnx", status=1).stdout


def test_winograd_passes_beside_a_nan(shell, get_kernels, tmp_path):
    x = random(1, 64, 24, 24)
    x[0, 3, 4, 5] = x[0, 7, 9, 14] = np.nan
    np.save(tmp_path / "x.npy", x)
    model = make_model("y = Conv(x, w)", {"x": x}, {"w": random(64, 64, 3, 3)})
    assert "winograd" in get_kernels(model)
    shell.save(model)
    text = shell("check", "model.onnx", "--input", f"x={tmp_path / 'x.npy'}").stdout
    assert "the outputs agree" in text


def test_check_sends_a_wrong_rewrite_on_to_bisect(shell):
    text = shell.planting("wrong-rewrite", "l3/bias")("check", "model.onnx", status=1).stdout
    assert "kernel calls agree" in text
    assert "output 'y'" in text
    assert "`tencast bisect`" in text


def test_bisect_finds_the_one_wrong_rewrite(shell):
    planted = shell.planting("wrong-rewrite", "l3/bias")
    text = planted("bisect", "model.onnx", status=1).stdout
    assert "the pass at fault: 'fuse'" in text
    number = int(re.search(r"'inline' in the pass 'fuse', number (\d+)", text)[1])
    assert "source nodes: 'l3/bias'" in text
    assert "with only that one skipped, the outputs are right" in text
    for count, status in ((number, 1), (number - 1, 0)):
        flag = f"--mlir-debug-counter=tencast-rewrite-count={count}"
        planted("check", "model.onnx", flag, status=status)


@pytest.mark.parametrize(
    ("fault", "place", "culprit", "rewrite"),
    [
        ("wrong-kernel", "l3/bias", "emit-kernels", "'fuse-epilogue' in the pass 'fuse'"),
        ("crash", "l3/bias", "fuse", "'fuse-epilogue' in the pass 'fuse'"),
        ("invalid-ir", "l3/bias", "fuse", "'fuse-epilogue' in the pass 'fuse'"),
        ("assertion", "l3/product", "schedule", "no optional rewrite"),
    ],
)
def test_bisect_finds_the_pass(shell, fault, place, culprit, rewrite):
    text = shell.planting(fault, place)("bisect", "model.onnx", status=1).stdout
    assert f"the pass at fault: '{culprit}'" in text
    assert rewrite in text
    assert not list((shell.folder / "tmp").iterdir())


def test_bisect_tells_overlapping_buffers_from_a_wrong_kernel(shell, repository):
    model = repository / "examples/demo/digits.onnx"
    text = shell.planting("overlap")("bisect", model, status=1).stdout
    assert "the pass at fault: 'plan-memory'" in text


def test_bisect_finds_a_hang(shell):
    shell.save(make_layers(count=1))
    text = shell.planting("hang")("bisect", "model.onnx", "--timeout=4", status=1).stdout
    assert "did not end within 4 s" in text
    assert "in the pass 'fuse'" in text


@pytest.mark.parametrize("command", ["check", "bisect"])
def test_expected_outputs(shell, command):
    x = random(5, 24)
    (y,) = run_onnxruntime(make_layers(), {"x": x})
    np.save(shell.folder / "x.npy", x)
    flags = (command, "model.onnx", "--input", "x.npy", "--expected", "y.npz")
    np.savez(shell.folder / "y.npz", y=y)
    shell(*flags)
    y[2, 3] += 0.01 * abs(y).max()
    np.savez(shell.folder / "y.npz", y=y)
    text = shell(*flags, status=1).stdout
    assert "differs in 1 of 120 elements, with an error of up to 1.0E-02: at [2, 3]" in text
    assert "either the importer misreads the model" in text
    shell(*flags, "--tolerance=0.02")
    np.savez(shell.folder / "y.npz", y=y, z=y)
    assert "has no output 'z'" in shell(*flags, status=1).stderr


@pytest.mark.parametrize(("last", "status"), [("Mul(m, m)", 1), ("IsNaN(m)", 0)])
def test_the_first_nan_is_named(shell, last, status):
    shell.save(
        parse(f"""g (float[4, 4] x) => (y) {{
            p = MatMul(x, x)  n = Neg(p)  root = Sqrt(n)  m = MatMul(root, x)  y = {last} }}""")
    )
    heading, nodes, *_ = shell("check", "model.onnx", status=status).stdout.splitlines()
    assert "makes the first NaN" in heading
    assert "'root'" in nodes
    assert "'m'" not in nodes


@pytest.mark.parametrize(
    "body",
    [
        # Each is far from the interpreter's result in some element, through rounding alone.
        "p = MatMul(x, w)  big = Constant<value_float=1e5>()  s = Mul(p, big)  y = Floor(s)",
        "p = MatMul(x, w)  a = Abs(x)  t = Transpose(w)  u = Transpose(x)  q = MatMul(t, u)"
        "  r = Transpose(q)  y = Greater(p, r)",
        "axis = Constant<value_ints=[1]>()  m = ReduceMean(x, axis)  c = Sub(x, m)"
        "  y = ReduceSum(c, axis)",
    ],
)
def test_rounding_is_no_fault(shell, body):
    shell.save(parse(f"g (float[64, 512] x, float[512, 64] w) => (y) {{ {body} }}"))
    assert "the outputs agree" in shell("check", "model.onnx").stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
def test_a_padded_quotient_is_right_on_sse2(shell):
    shell.save(
        parse("""g (float[1, 16] a, float[8, 16] b) => (y) <int64[4] pads = {1, 1, 1, 1}> {
            ratio = Div(a, b)  y = Pad(ratio, pads) }""")
    )
    assert "the outputs agree" in shell("check", "model.onnx", "--cpu", "x86-64").stdout


def test_loops_and_sizes_that_the_run_computes(shell):
    shell.save(
        parse("""g (float[n, 4] x, int64 count, int64[2] shape) => (y, float[?, ?] z) {
            go = Constant<value = bool {1}>()
            last = Loop(count, go, x) <body = b (int64 i, bool c, float[?, 4] s) => (d, t) {
                d = Identity(c)  e = Tanh(s)  t = Concat<axis = 0>(s, e) }>
            y = NonZero(last)  z = Reshape(x, shape) }""")
    )
    np.savez(shell.folder / "in.npz", x=random(3, 4), count=np.int64(3), shape=np.int64([2, 6]))
    assert "the outputs agree" in shell("check", "model.onnx", "--input", "in.npz").stdout


def test_a_fault_that_only_inlined_kernels_have_is_found(shell):
    shell.save(
        parse("""g (float[3] x, float[9, 3] steps) => (float[3] y) {
            y = Scan(x, steps) <num_scan_inputs = 1, body = b (float[3] s, float[3] u) => (t) {
                t = Add(s, u) }> }""")
    )
    shell("check", "model.onnx")
    planted = shell.planting("wrong-loop")
    assert "kernels inlined" in planted("check", "model.onnx", status=1).stdout
    planted("check", "model.onnx", "--skip-rewrites", "flatten-loop")
    text = planted("bisect", "model.onnx", status=1).stdout
    assert "the pass at fault: 'emit-kernels'" in text
    assert "'flatten-loop' in the pass 'emit-kernels'" in text


def test_a_program_has_its_kernels_checked(shell):
    planted = shell.planting("wrong-kernel", "l3/bias")
    flags = ("--mlir-print-ir-after=bufferize", "--mlir-print-ir-tree-dir=dumps")
    planted("compile", "model.onnx", "-o", "out", *flags)
    (dump,) = (shell.folder / "dumps").iterdir()
    assert "kernel calls agree" in shell("check", dump).stdout
    assert "'l3/bias'" in planted("check", dump, status=1).stdout
    assert "before `bufferize`" in shell("bisect", dump, status=1).stderr


def test_random_graphs_raise_no_false_alarm(shell, graph_seed):
    case = generate(graph_seed)
    shell.save(case.model)
    np.savez(shell.folder / "in.npz", **case.sizes[0].feeds)
    assert "the outputs agree" in shell("check", "model.onnx", "--input", "in.npz").stdout
