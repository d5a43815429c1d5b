"""A model, and the commands with planted faults, for the tests of the debugging tools."""

import os
import subprocess

import numpy as np
import onnx

from helpers.small_models import build, node, value


def make_layers(count=6, width=24, rows=5):
    """x to y through `count` layers: `lN/product`, `lN/bias`, `lN/tanh` and `lN/gate`."""
    random = np.random.default_rng(0)
    nodes, weights, x = [], {}, "x"
    for index in range(count):
        name = f"l{index}"
        result = "y" if index + 1 == count else f"{name}.out"
        weights[f"{name}.w"] = random.normal(0, width**-0.5, (width, width)).astype(np.float32)
        weights[f"{name}.b"] = random.normal(0, 1, width).astype(np.float32)
        nodes += [
            node("MatMul", [x, f"{name}.w"], [f"{name}.p"], f"{name}/product"),
            node("Add", [f"{name}.p", f"{name}.b"], [f"{name}.q"], f"{name}/bias"),
            node("Tanh", [f"{name}.q"], [f"{name}.t"], f"{name}/tanh"),
            node("Mul", [f"{name}.t", x], [result], f"{name}/gate"),
        ]
        x = result
    return build(nodes, [value("x", [rows, width])], [value("y", [rows, width])], **weights)


class Shell:
    """Runs the commands of one build in a folder, which also gets their temporary files."""

    def __init__(self, tools, folder, **environment):
        self.tools, self.folder = tools, folder
        (folder / "tmp").mkdir(exist_ok=True)
        self.environment = {**os.environ, "TMPDIR": str(folder / "tmp"), **environment}

    def run(self, command, status, **options):
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def __call__(self, *arguments, status=0):
        return self.run([self.tools / "tencast", *arguments], status)

    def opt(self, *arguments, status=0, **options):
        return self.run([self.tools / "tencast-opt", *arguments], status, **options)

    def planting(self, fault, node=None):
        """The test build, with a fault that is everywhere or at one node."""
        place = {"TENCAST_FAULT_NODE": node} if node else {}
        planted = self.tools.parent / "planted" / "bin"
        return Shell(planted, self.folder, TENCAST_FAULT=fault, **place)

    def save(self, model, name="model.onnx", **options):
        onnx.save(model, self.folder / name, **options)

    def measure_weights(self, model, *flags):
        """The size of a model's weights file. The bundle stays in `out`."""
        self.save(model)
        self("compile", "model.onnx", "-o", "out", *flags)
        return (self.folder / "out" / "model.weights.bin").stat().st_size

    def read(self, name):
        return (self.folder / name).read_text()

    def script(self, text, name="test.sh"):
        (self.folder / name).write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)
        return name
