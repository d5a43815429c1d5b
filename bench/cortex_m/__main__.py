"""Prints the flash, the RAM and the instructions that models take on Cortex-M boards."""

import argparse
import subprocess
import sys
import tempfile
from itertools import filterfalse
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from bench.cortex_m.board import BOARDS, Array, Firmware, compile_runner, is_variable
from bench.table import Table

SAMPLES = 3


def make_feeds(firmware: Firmware, random: np.random.Generator) -> dict[str, Array]:
    """Normal floats, quantised numbers of their type's whole range, and indices of 0 or 1."""
    feeds = {}
    for port in filterfalse(is_variable, firmware.table["inputs"]):
        dtype = np.dtype(port["type"])
        if dtype.kind == "f":
            feeds[port["name"]] = random.standard_normal(port["shape"]).astype(dtype)
        elif dtype.itemsize > 2 or dtype.kind == "b":
            feeds[port["name"]] = random.integers(0, 2, port["shape"]).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            feeds[port["name"]] = random.integers(
                limits.min, limits.max, port["shape"], dtype, endpoint=True
            )
    return feeds


def run_reference(model: Path, feeds: dict[str, Array], outputs: list[str]) -> list[Array]:
    """LiteRT's reference kernels, or ONNX Runtime."""
    if model.suffix == ".onnx":
        return list(onnxruntime.InferenceSession(model).run(outputs, feeds))
    litert = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    if litert.get_signature_list():
        results = litert.get_signature_runner()(**feeds)
    else:
        litert.allocate_tensors()
        for port in litert.get_input_details():
            litert.set_tensor(port["index"], feeds[port["name"]])
        litert.invoke()
        results = {y["name"]: litert.get_tensor(y["index"]) for y in litert.get_output_details()}
    return [results[name] for name in outputs]


def report(table: Table, name: str, model: Path, firmware: Firmware) -> bool:
    """Returns whether every integer output is within 1 of the reference's."""
    random = np.random.default_rng(0)
    runs, error, is_right = [], 0.0, True
    outputs = [port["name"] for port in filterfalse(is_variable, firmware.table["outputs"])]
    for _ in range(SAMPLES):
        feeds = make_feeds(firmware, random)
        expected = run_reference(model, feeds, outputs)
        runs.append(firmware.run(feeds, expected))
        for ours, theirs in zip(runs[-1].outputs, expected, strict=True):
            difference = float(np.abs(ours.astype(float) - theirs).max())
            error = max(error, difference)
            is_right &= ours.dtype.kind == "f" or difference <= 1
    memory = firmware.table["memory"]
    sizes = firmware.measure_flash(), memory["activations"], memory["stack"]
    table.add(
        model.stem,
        name,
        *(f"{size / 1e3:.1f}" for size in (*sizes, sizes[1] + sizes[2])),
        f"{max(run.instructions for run in runs) / 1e6:.2f}",
        f"{error:g}",
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.cortex_m", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="a .tflite or ONNX file")
    add("--board", action="append", choices=BOARDS, help="default: m3, m4 and m55")
    add("--keep", type=Path, metavar="FOLDER", help="leave the bundles and programs there")
    arguments = parser.parse_args()
    table = Table(
        "One call with embedded weights, under qemu-system",
        [model.stem for model in arguments.models],
        *("  board", "flash kB", "activations kB", "stack kB", "RAM kB"),
        *("million instructions", "largest error"),
    )
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.board or ["m3", "m4", "m55"]:
            folder = (arguments.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True, exist_ok=True)
            runner = compile_runner(BOARDS[name], folder)
            for model in arguments.models:
                try:
                    firmware = Firmware(BOARDS[name], runner, model, folder / model.stem)
                except subprocess.CalledProcessError:
                    passed = False  # The tool has said why.
                else:
                    passed &= report(table, name, model, firmware)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
