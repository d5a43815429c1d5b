import json
import subprocess

import onnx
import pytest

from helpers.commands import Command
from helpers.debugging import Shell, make_layers


@pytest.fixture
def cli(tencast_tool, tmp_path):
    """Runs `tencast` in the test's own folder."""
    return Command(tencast_tool, tmp_path)


@pytest.fixture
def shell(tencast_tool, tmp_path):
    """Runs either command in the test's own folder, which holds `make_layers` as model.onnx."""
    shell = Shell(tencast_tool.parent, tmp_path)
    shell.save(make_layers())
    return shell


@pytest.fixture
def get_kernels(tmp_path, tencast_tool):
    """The kinds of a model's kernels, in order, when it is compiled for AVX-512."""

    def compile_and_list(model, *flags):
        onnx.save(model, tmp_path / "m.onnx")
        command = [tencast_tool, "compile", tmp_path / "m.onnx", "-o", tmp_path, *flags]
        subprocess.run([*command, "--cpu", "x86-64-v4"], check=True, capture_output=True)
        calls = json.loads((tmp_path / "m.json").read_text())["kernels"]
        return [call["name"].split("_")[1] for call in calls]

    return compile_and_list
