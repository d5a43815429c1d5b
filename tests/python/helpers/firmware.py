"""Runs models on the benchmark's emulated Cortex-M boards."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from bench.cortex_m.board import BOARDS, Firmware, compile_runner

FLOAT_HELPER = re.compile(r"__aeabi_([fd]|.*2[fd]$)|__.*[sd]f")


def find_float_helpers(path):
    names = subprocess.check_output(["llvm-nm-22", "-uj", path], text=True).split()
    return [name for name in names if FLOAT_HELPER.match(name)]


@functools.cache
def _get_runner(board):
    folder = tempfile.TemporaryDirectory()
    return compile_runner(BOARDS[board], Path(folder.name)), folder


class CheckedFirmware(Firmware):
    def __call__(self, feeds, like, dims=None):
        run = self.run(feeds, like, dims)
        assert 0 < run.stack_bytes <= self.table["memory"]["stack"]
        return run


def load_firmware(board, model, folder, *flags):
    """`model` is an ONNX model, or the bytes of a .tflite file."""
    path = folder / ("model.tflite" if isinstance(model, bytes) else "model.onnx")
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return CheckedFirmware(BOARDS[board], _get_runner(board)[0], path, folder, *flags)
