"""Runs a bundle's WebAssembly module in wasmtime, through the C ABI."""

import ctypes
import json
import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the names of narrow types)
import numpy as np
import wasmtime

from bench.case import Array

ALIGNMENT = 64
PAGE_SIZE = 1 << 16
POISON = 0xFF  # NaN as a float
# `tencast_call` with pointers of 32 bits, as far as `lengths`.
CALL = struct.Struct("<QQ11I")

ENGINE = wasmtime.Engine()


class RunError(Exception):
    """The bundle returned a status other than TENCAST_OK."""


class WasmBundle:
    """A bundle with one entry point and no state that grows, compiled with `--shared`.

    Its regions start as poison, no lower than `start`, and each has some more after it.
    """

    def __init__(self, folder: Path, start: int = 0) -> None:
        (path,) = folder.glob("*.json")
        self.table = table = json.loads(path.read_text())
        self.module = wasmtime.Module.from_file(ENGINE, path.with_suffix(".wasm"))
        self._store = wasmtime.Store(ENGINE)
        instance = wasmtime.Instance(self._store, self.module, [])
        self._exports: dict[str, Any] = dict(instance.exports(self._store))
        self._end = max(start, self._exports["__heap_base"].value(self._store))
        self._gaps: list[Array] = []

        self._constants = self._allocate(0)
        if not table["embedded_weights"]:
            weights = np.fromfile(path.with_suffix(".weights.bin"), np.uint8)
            self._constants = self._put(weights)
            if self._invoke("check", self._constants, weights.size) != 0:
                raise RunError("the weights are refused")
        self._activations = self._allocate(table["memory"]["activations"])
        arrays = [symbol for symbol in table["symbols"] if symbol["category"] == "placeholder"]
        self._arrays = [self._allocate(array["size"]) for array in arrays]
        self._pointers = self._put(np.array(self._arrays, np.uint32))
        self._dims = self._allocate(8 * len(table["dims"]))
        self._shapes = self._allocate(8 * sum(len(port["shape"]) for port in table["outputs"]))
        self._failed_check = self._allocate(4)
        self._call = self._allocate(CALL.size)

    def _invoke(self, function: str, pointer: int, *rest: int) -> int:
        call = self._exports[f"{self.table['name']}_{function}"]
        return int(call(self._store, ctypes.c_int32(pointer).value, *rest))

    def _view(self, address: int, count: int, dtype: Any = np.uint8) -> Array:
        # wasmtime never moves a memory of 32 bits.
        base = ctypes.addressof(self._exports["memory"].data_ptr(self._store).contents)
        size = count * np.dtype(dtype).itemsize
        return np.frombuffer((ctypes.c_uint8 * size).from_address(base + address), dtype)

    def _allocate(self, size: int) -> int:
        address = math.ceil(self._end / ALIGNMENT) * ALIGNMENT
        self._end = address + size + ALIGNMENT
        memory = self._exports["memory"]
        memory.grow(self._store, math.ceil(self._end / PAGE_SIZE) - memory.size(self._store))
        self._view(address, size + ALIGNMENT)[:] = POISON
        self._gaps.append(self._view(address + size, ALIGNMENT))
        return address

    def _write(self, address: int, content: bytes) -> None:
        self._view(address, len(content))[:] = np.frombuffer(content, np.uint8)

    def _put(self, array: Array) -> int:
        address = self._allocate(array.nbytes)
        self._write(address, array.tobytes())
        return address

    def call(self) -> int:
        """Repeats the last run, and gives its status."""
        return self._invoke("run", self._call)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Gives the outputs. The free dimensions are those of the feeds."""
        sizes: dict[str | int, int] = {}
        for port in self.table["inputs"]:
            feed = feeds[port["name"]]
            sizes |= dict(zip(port["shape"], feed.shape, strict=True))
            self._write(self._arrays[port["index"]], feed.tobytes())
        chosen = [sizes[dim["name"]] for dim in self.table["dims"]]
        self._write(self._dims, np.array(chosen, np.int64).tobytes())
        regions = self._constants, self._activations, self._pointers, self._dims
        fields = *regions, 0, 0, self._failed_check, 0, self._shapes, 0, 0
        self._write(self._call, CALL.pack(CALL.size, 0, *fields))
        if self.call() != 0:
            (index,) = self._view(self._failed_check, 1, np.int32)
            raise RunError(self.table["checks"][index]["message"])
        if any((gap != POISON).any() for gap in self._gaps):
            raise RunError("the call wrote past the end of an array")

        outputs, extents = [], self._shapes
        for port in self.table["outputs"]:
            shape = self._view(extents, len(port["shape"]), np.int64).tolist()
            extents += 8 * len(shape)
            elements = self._view(self._arrays[port["index"]], math.prod(shape), port["type"])
            outputs.append(elements.reshape(shape).copy())
        return outputs
