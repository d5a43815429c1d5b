"""The commands and formatters, in a real LLDB."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

COMPILE = ("compile", "model.onnx", "-o", "out")
HOOKED = (*COMPILE, "--mlir-enable-debugger-hook")


def debug(shell, arguments, *commands):
    """What LLDB prints for each of the commands."""
    lldb = shutil.which("lldb-22") or shutil.which("lldb")
    assert lldb, "LLDB is missing; run `make test` once to install it"
    script = shell("--lldb-script").stdout.strip()
    settings = ["target.disable-aslr", "symbols.enable-external-lookup"]
    command = [lldb, "--batch", "--no-lldbinit"]
    command += [word for name in settings for word in ("-O", f"settings set {name} false")]
    command += [
        word for line in (f"command script import {script}", *commands) for word in ("-o", line)
    ]
    result = subprocess.run(
        [*command, "--", shell.tools / "tencast", *arguments],
        cwd=shell.folder,
        env=shell.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    answers = re.split(r"^\(lldb\) .*\n", result.stdout, flags=re.MULTILINE)
    assert f"(lldb) {commands[-1]}\n" in result.stdout, result.stdout
    return answers[-len(commands) :]


def test_breaking_on_a_pattern_and_moving_the_cursor(shell):
    _, stop, trace, read, following, product, parent, body, _, gone = debug(
        shell,
        HOOKED,
        "tencast break-on-pattern fuse-epilogue",
        "run",
        "tencast backtrace",
        "tencast cursor-child 0",
        "tencast cursor-next",
        "tencast cursor-previous",
        "tencast cursor-parent",
        "tencast cursor-print",
        "tencast delete",
        "tencast apply",
    )
    assert re.search(r"tencast-rewrite graph.map of .*'l0/tanh'.*: fuse-epilogue \(rewrite", stop)
    assert "#0 tencast-rewrite fuse-epilogue\n#1 pass-execution fuse\n" in trace
    assert "graph.read" in read
    assert following != read == product
    assert "graph.map" in parent
    assert "math.tanh" in body
    assert "math.tanh" not in parent
    assert "exited with status = 0" in gone
    assert (shell.folder / "out" / "model.o").exists()


def test_breaking_on_a_tag_a_node_and_a_pattern_of_mlir(shell):
    _, first, stepped, _, _, at_node, _, _, at_pattern = debug(
        shell,
        HOOKED,
        "tencast break-on-tag pass-execution",
        "run",
        "tencast next",
        "tencast delete 1",
        "tencast break-on-node l3/product",
        "tencast apply",
        "tencast delete",
        "tencast break-on-pattern ForLowering",
        "tencast apply",
    )
    assert "pass-execution simplify" in first
    assert "pass-execution lower-updates" in stepped
    assert "graph.dot of 'l3/product'" in at_node
    assert re.search(r"apply-pattern scf.for .*ForLowering", at_pattern)


def test_skipping_the_wrong_rewrite_cures_the_model(shell):
    np.save(shell.folder / "x.npy", np.ones((5, 24), np.float32))
    run = ("run", "model.onnx", "--input", "x.npy", "--mlir-enable-debugger-hook", "-o")
    planted = shell.planting("wrong-rewrite", "l5/bias")
    shell(*run, "right.npy")
    planted(*run, "wrong.npy")
    commands = ("tencast break-on-node l5/bias", "run", "tencast skip", "tencast delete")
    answers = debug(planted, (*run, "cured.npy"), *commands, "tencast apply")
    assert "'l5/bias': inline" in answers[1]
    right, wrong, cured = (np.load(shell.folder / f"{n}.npy") for n in ("right", "wrong", "cured"))
    assert not np.allclose(wrong, right)
    np.testing.assert_allclose(cured, right, atol=1e-6)


def test_formatters(shell):
    *_, frame = debug(
        shell.planting("variables"), COMPILE, "b stopHere", "run", "up", "frame variable"
    )
    shown = dict(re.findall(r"^\(.*?\) (\w+) = (.*)$", frame, re.MULTILINE))
    for name, text in {
        "op": "= graph.dot %",
        "dot": "of 'l0/product'",
        "value": "!graph.tensor<f32[5, 24]> from graph.dot",
        "type": "!graph.tensor<f32[5, 24]>",
        "extent": "2*seq + 1",
        "shape": "[2*seq + 1, 64]",
        "shapeView": "[2*seq + 1, 64]",
        "layout": '<f32["2*seq + 1", 64] strides [128, 1]>',
        "tiling": "tiles of 6 rows by 2 vectors of 8",
        "tensor": "float32 [2, 2] 1.5 2 3 4",
        "plan": "192 bytes (at least 192) for 2 buffers at [0, 128]",
    }.items():
        assert text in shown[name], frame


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_kernel_of_the_jit_has_its_name(shell, is_cached):
    np.save(shell.folder / "x.npy", np.ones((5, 24), np.float32))
    run = ("run", "model.onnx", "--input", "x.npy", "--threads=1")
    if is_cached:
        shell(*run)
    *_, trace = debug(shell, run, "b model_dot_0", "run", "bt")
    assert re.search(r"frame #0: .*`model_dot_0", trace)


def test_the_jit_leaves_its_code_for_a_profiler(shell):
    np.save(shell.folder / "x.npy", np.ones((5, 24), np.float32))
    shell.environment["TENCAST_CODE_DIR"] = "code"
    shell("run", "model.onnx", "--input", "x.npy")
    assert any(b"model_dot_0" in path.read_bytes() for path in shell.folder.glob("code/*.so"))


def test_the_launch_file_names_what_exists(repository):
    for launch in json.loads((repository / ".vscode/launch.json").read_text())["configurations"]:
        (script,) = re.findall(r"\$\{workspaceFolder\}/(\S+py)", launch["initCommands"][0])
        assert (repository / script).exists()
