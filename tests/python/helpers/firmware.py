"""Runs models on the benchmark's emulated Cortex-M boards."""

import functools
import tempfile
from pathlib import Path

from bench.cortex_m.board import BOARDS, Firmware, compile_runner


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
