"""The commands: their flags, files and exit statuses."""

import contextlib
import json
import os
import pty
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from helpers.small_models import Network, lookup, sample, save, sum_and_difference

pytestmark = pytest.mark.usefixtures("net_and_input")


@pytest.mark.parametrize("command", ["", "compile", "run", "bench", "inspect"])
def test_help_has_an_example(cli, command):
    assert f"Example:\n  tencast {command}" in cli(*command.split(), "--help")


def test_the_versions_agree(cli, repository):
    version = cli("--version").split()[1]
    assert f'\nversion = "{version}"\n' in (repository / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "",
        "frobnicate",
        "compile net.onnx",
        "compile -o out",
        "compile net.onnx -o out --frobnicate",
        "compile net.onnx -o out --dim rows",
        "compile net.onnx -o out --dim rows=",
        "compile net.onnx -o out --dim rows=-1",
        "compile net.onnx -o out --dim rows=4..2",
        "compile net.onnx -o out --dim rows=1..",
        "compile net.onnx -o out --dim rows=1 --dim rows=2",
        "compile net.onnx -o out --dim rows=99999999999999999999",
        "compile net.onnx -o out --shape x=3,8",
        "compile net.onnx --output y",
        "compile net.onnx -o out --output y --output y",
        "compile net.onnx -o out --const x",
        "compile net.onnx -o out --const x=",
        "compile net.onnx -o out --const x.npy",
        "compile net.onnx -o out --const x=1 --const x=x.npy",
        "run net.onnx net.onnx",
        "run net.onnx --input x.npy -o net.onnx",
        "bench net.onnx --threads -1",
        "bench net.onnx --threads two",
    ],
)
def test_bad_usage(cli, line):
    assert "--help" in cli(*line.split(), status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "compile net.onnx -o out",
            "error: net.onnx: input 'x' has the free dimension 'rows'; "
            "pass --dim rows=N or --dim rows=MIN..MAX\n",
        ),
        ("compile missing.onnx -o out", "cannot read 'missing.onnx'"),
        ("compile x.npy -o out", "error: x.npy: "),
        ("compile net.onnx -o out --dim rows=1 --dim typo=2", "'typo'"),
        ("compile net.onnx -o out --dim rows=1 --cpu z80", "z80"),
        ("compile net.onnx -o x.npy --dim rows=1", "x.npy"),
        ("run net.onnx -o out.npz", "input 'x' is missing"),
        ("run net.o", "part of a bundle"),
        ("run net.onnx --input z=x.npy -o out.npz", "no input 'z'"),
        ("run net.onnx --input x=x.npy --input x.npy", "given twice"),
        ("run net.onnx --input x=missing.npy", "cannot read 'missing.npy'"),
        ("run net.onnx --input x=net.onnx", "not a NumPy array"),
        ("run net.onnx --input x=x.npy --dim rows=2", "[2, 8] is expected"),
        ("run net.onnx --input x=x.npy -o out/y.npz", "cannot write 'out/y.npz'"),
        ("bench net.onnx", "pass --dim rows=N"),
        ("inspect .", "holds no bundle"),
    ],
)
def test_bad_input(cli, line, message):
    assert message in cli(*line.split(), status=1)
    assert sorted(os.listdir()) == ["net.onnx", "x.npy"]


def test_run_a_model_and_its_bundle(cli):
    written = cli("compile", "--shape", "x=3x8", "net.onnx", "-o", "a/b").split()
    assert written == [f"a/b/net.{suffix}" for suffix in ("weights.bin", "o", "h", "hpp", "json")]
    expected = Network()(sample(3, 8))
    for source in ("net.onnx", "a/b", "a/b/net.json"):
        shown = cli("run", "--input", "x=x.npy", source, "-o", "out.npz")
        assert shown.startswith(f"y: float32 [3, 5] {expected[0, 0]:g} {expected[0, 1]:g} ")
        assert_array_equal(np.load("out.npz")["y"], expected, strict=True)
        os.remove("out.npz")
    cli("run", "a/b", "--input", "x.npy", "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), expected, strict=True)


def test_an_axis_can_be_parted_from_its_name(cli):
    save(sum_and_difference(["n", 3]), "both.onnx")
    np.savez("in.npz", a=sample(4, 3), b=sample(1, 3))
    cli("compile", "both.onnx", "-o", "tied", "--dim", "n=1..8")
    assert "'n' is already 4" in cli("run", "tied", "--input", "in.npz", status=1)
    cli("compile", "both.onnx", "-o", "parted", "--dim", "n=1..8", "--dim", "b:0=1")
    cli("run", "parted", "--input", "in.npz", "-o", "out.npz")
    assert_array_equal(np.load("out.npz")["sum"], sample(4, 3) + sample(1, 3))


def test_a_failed_run_keeps_the_old_output(cli, tmp_path):
    save(lookup(), "lookup.onnx")
    np.save("ids.npy", np.array([0, 99]))
    (tmp_path / "out.npz").write_text("old")
    cli("run", "lookup.onnx", "--input", "ids.npy", "-o", "out.npz", status=1)
    assert (tmp_path / "out.npz").read_text() == "old"


def test_every_command_fixes_inputs_and_drops_outputs(cli):
    save(sum_and_difference([3, 8]), "two.onnx")
    flags = ["--const", "b=x.npy", "--output", "difference"]
    np.save("a.npy", 3 * sample(3, 8))
    cli("compile", *flags, "two.onnx", "-o", "out")
    for source in (["two.onnx", *flags], ["out"]):
        table = json.loads(cli("inspect", *source, "--json"))
        assert [port["name"] for port in table["inputs"] + table["outputs"]] == ["a", "difference"]
        cli("run", *source, "--input", "a.npy", "-o", "y.npy")
        assert_array_equal(np.load("y.npy"), 2 * sample(3, 8))
        cli("bench", *source, "--runs", "1")
    for command in ("run", "inspect"):
        assert "were set when it was compiled" in cli(command, "out", *flags, status=1)
    assert "no output 'typo'" in cli("inspect", "two.onnx", "--output", "typo", status=1)


def test_bench(cli):
    output = cli("bench", "net.onnx", "--dim", "rows=4", "--threads", "3", "--runs", "7", "--json")
    figures = json.loads(output)
    assert (figures["threads"], figures["runs"]) == (3, 7)
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    cli("compile", "net.onnx", "-o", "out", "--dim", "rows=1..4")
    assert "median" in cli("bench", "out", "--dim", "rows=2", "--runs", "1")
    assert "median" in cli("bench", "out", "--input", "x.npy", "--runs", "1")
    assert "outside its range 1..4" in cli("bench", "out", "--dim", "rows=5", status=1)


def test_progress_shows_on_a_terminal(cli, tencast_tool):
    terminal, other_end = pty.openpty()
    command = [tencast_tool, "bench", "net.onnx", "--dim", "rows=1", "--json", "--threads", "1"]
    json.loads(subprocess.check_output(command, stderr=other_end))
    os.close(other_end)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(terminal, 4096):
            shown += chunk
    os.close(terminal)
    assert b"measuring" in shown
    assert shown.endswith(b"\r\033[K")


def test_inspect(cli):
    table = json.loads(cli("inspect", "net.onnx", "--json"))
    assert table["inputs"] == [{"name": "x", "type": "float32", "shape": ["rows", 8], "index": 0}]
    assert [dim["name"] for dim in table["dims"]] == ["rows"]
    assert table["operators"] == {"MatMul": 2, "Relu": 1}
    assert {"layer1", "layer2"} <= {n for kernel in table["kernels"] for n in kernel["nodes"]}

    options = ("--dim", "rows=1..4")
    cli("compile", "net.onnx", "-o", "out", *options)
    for flags in ([], ["--json"]):
        of_model = cli("inspect", "net.onnx", *options, *flags)
        assert cli("inspect", "out", *flags) == of_model
    for part in ("x  float32 [rows, 8]", "rows  1..4", "MatMul  2", "layer2", "lower bound"):
        assert part in cli("inspect", "out")


def test_tencast_opt(tencast_opt_tool):
    assert "Example:" in subprocess.check_output([tencast_opt_tool, "--help"], text=True)
    assert "graph" in subprocess.check_output([tencast_opt_tool, "--show-dialects"], text=True)
