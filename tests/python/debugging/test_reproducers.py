"""What a crash leaves behind, and the flags that ask for reproducers."""

import re
import shlex
import signal
import subprocess
import time

import numpy as np
import pytest

from helpers.debugging import make_layers

COMPILE = ("compile", "model.onnx", "-o", "out")
FAULTS = [
    ("crash", -signal.SIGSEGV, "func.func(fuse)", "SIGSEGV at libtencast.so+0x"),
    ("assertion", -signal.SIGABRT, "func.func(schedule{", "a tile has one row"),
    ("invalid-ir", 1, "func.func(fuse)", "must end by yielding"),
    ("llvm-crash", -signal.SIGSEGV, "emit-object{", "in the pass 'emit-object'"),
]


def get_replay(log):
    return shlex.split(log.split("replay it with\n")[1].splitlines()[0])


def get_pipeline(text):
    return re.search(r'pipeline: "(.*)",', text)[1]


@pytest.mark.parametrize(("fault", "status", "pipeline", "message"), FAULTS)
def test_a_failure_leaves_a_reproducer_that_replays_it(shell, fault, status, pipeline, message):
    planted = shell.planting(fault)
    log = planted(*COMPILE, status=status).stderr
    assert message in log
    command = get_replay(log)
    text = shell.read(command[-1])
    assert get_pipeline(text).startswith(f"builtin.module({pipeline}")
    assert "dialect_resources" not in text
    assert (shell.folder / command[-1]).stat().st_mode & 0o077 == 0
    assert not list(shell.folder.glob("out/model*"))

    (shell.folder / "model.onnx").unlink()
    assert message in planted.run(command, status).stderr
    assert message in planted("compile", "--run-reproducer", command[-1], status=status).stderr
    shell.opt("--run-reproducer", command[-1])
    assert len(list((shell.folder / "tmp").iterdir())) == 1


@pytest.mark.parametrize(("fault", "status"), [row[:2] for row in FAULTS[:3]])
def test_opt_leaves_one_too_even_from_its_standard_input(shell, fault, status):
    graph = shell.opt("--import=file=model.onnx", input="").stdout
    planted = shell.planting(fault)
    (shell.folder / "out.mlir").write_text("kept")
    log = planted.opt("--graph-to-program", "-o", "out.mlir", input=graph, status=status).stderr
    assert shell.read("out.mlir") == "kept"
    planted.run(get_replay(log), status)


def test_the_jit_leaves_that_of_the_compilation_that_failed(shell):
    shell.save(make_layers(rows="rows"))
    np.save(shell.folder / "x.npy", np.zeros((2, 24), np.float32))
    planted = shell.planting("assertion", "l4/product")
    log = planted("run", "model.onnx", "--input", "x.npy", status=-signal.SIGABRT).stderr
    planted.run(get_replay(log), -signal.SIGABRT)


def test_a_signal_from_outside_leaves_one(shell):
    planted = shell.planting("hang")
    command = [planted.tools / "tencast", *COMPILE, "--mlir-print-ir-before=fuse"]
    command += ["--mlir-print-ir-tree-dir=dumps"]
    with subprocess.Popen(
        command, cwd=shell.folder, env=planted.environment, stderr=subprocess.PIPE, text=True
    ) as process:
        while not list(shell.folder.glob("dumps/*/*.mlir")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGBUS)
        log = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGBUS
    assert "(fuse)" in get_pipeline(shell.read(get_replay(log)[-1]))


def test_bad_input_leaves_none(shell):
    shell(*COMPILE, "--dim", "nothing=3", status=1)
    shell.opt("--import=file=missing.onnx", input="", status=1)
    assert not list((shell.folder / "tmp").iterdir())


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("tool", ["compile", "opt"])
def test_the_crash_reproducer_is_of_the_pipeline_or_the_pass(shell, tool, is_local):
    planted = shell.planting("crash")
    flags = ["--mlir-pass-pipeline-crash-reproducer=crash.mlir"]
    flags += ["--mlir-pass-pipeline-local-reproducer", "--mlir-disable-threading"] * is_local
    shell(*COMPILE, *flags)
    assert not (shell.folder / "crash.mlir").exists()
    if tool == "compile":
        planted(*COMPILE, *flags, status=-signal.SIGSEGV)
    else:
        graph = shell.opt("--import=file=model.onnx", input="").stdout
        planted.opt("--graph-to-program", *flags, input=graph, status=-signal.SIGSEGV)
    text = shell.read("crash.mlir")
    assert ("bufferize" in get_pipeline(text)) != is_local
    assert ("#cpu.tiles" in text) == is_local
    planted.opt("--run-reproducer", "crash.mlir", status=-signal.SIGSEGV)


def test_weights_are_in_a_reproducer_only_if_asked_for(shell):
    np.save(shell.folder / "x.npy", np.ones((5, 24), np.float32))
    expected = shell("run", "model.onnx", "--input", "x.npy").stdout
    shell(*COMPILE, "--mlir-generate-reproducer=plain.mlir")
    shell(*COMPILE, "--mlir-generate-reproducer=full.mlir", "--reproducer-weights")
    weight = make_layers().graph.initializer[0].raw_data.hex().upper()
    assert weight[:16] not in shell.read("plain.mlir")
    assert weight in shell.read("full.mlir")
    (shell.folder / "model.onnx").unlink()
    assert shell("run", "full.mlir", "--input", "x.npy").stdout == expected
    assert "model.onnx" in shell("run", "plain.mlir", "--input", "x.npy", status=1).stderr


def test_every_option_of_every_pass_comes_back(shell):
    target = ("--target", "thumbv7em-none-eabihf", "--cpu", "cortex-m4")
    flags = ("--mlir-print-ir-after-all", "--mlir-print-local-scope")
    first = shell(
        *COMPILE,
        *target,
        "--name=net",
        "--no-memory-reuse",
        "--mlir-generate-reproducer=r.mlir",
        *flags,
    )
    again = shell.opt("--run-reproducer", "r.mlir", *flags)

    def get_passes(log):
        """Those on the weights are for this machine in a compilation."""
        return set(re.findall(r"IR Dump After (.*) \('(?!.*@weights)", log))

    pipeline = get_pipeline(shell.read("r.mlir"))
    for option in ("cpu=cortex-m4", "name=net", "reuse=false", "float-bits=32"):
        assert option in pipeline
    replayed = get_passes(again.stderr)
    assert get_passes(first.stderr) == {name for name in replayed if "emit-object" not in name}
    assert all(name in pipeline for name in replayed)
    assert "@net_run" in again.stdout


def test_the_importer_s_options_come_back(shell):
    shell.save(make_layers(rows="rows"), "a model.onnx")
    written = "import{dims={rows=2..9} file={a model.onnx} outputs={y}}"
    flags = (f"--pass-pipeline=builtin.module({written})", "--mlir-generate-reproducer=r.mlir")
    first = shell.opt(*flags, input="").stdout
    assert "rows{2..9}" in first
    assert shell.opt("--run-reproducer", "r.mlir").stdout.strip() == first.strip()
