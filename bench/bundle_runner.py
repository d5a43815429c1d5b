"""Compiles a model into a bundle and calls it from C, through bundle_runner.c."""

import dataclasses
import json
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import REPOSITORY

# Only a hung command takes this long.
TIMEOUT_SECONDS = 600


class CommandError(Exception):
    """A command failed. The message holds what it printed."""


@dataclasses.dataclass(frozen=True)
class Machine:
    """Something to compile for, and how to run its programs here."""

    tencast_flags: tuple[str, ...] = ()
    clang_flags: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()


def find_clang() -> str:
    return shutil.which("clang-22") or "clang"


def _execute(*command: str | Path, folder: Path | None = None) -> str:
    """Returns what the command wrote to its standard error."""
    result = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if result.returncode != 0:
        words = " ".join(map(str, command))
        raise CommandError(f"{words}\nended with status {result.returncode}:\n{result.stderr}")
    return result.stderr


@dataclasses.dataclass(frozen=True)
class Program:
    """A bundle, linked with the runner."""

    folder: Path
    machine: Machine

    def prepare(
        self, dims: Mapping[str, int], feeds: Mapping[str, NDArray[Any]], sizes: Sequence[int]
    ) -> list[str | Path]:
        """Writes the inputs, and outputs of so many bytes. Returns the command, which they end."""
        table = json.loads((self.folder / "model.json").read_text())
        inputs = [self.folder / f"input{i}" for i in range(len(table["inputs"]))]
        outputs = [self.folder / f"output{i}" for i in range(len(sizes))]
        for path, entry in zip(inputs, table["inputs"], strict=True):
            path.write_bytes(feeds[entry["name"]].tobytes())
        for path, size in zip(outputs, sizes, strict=True):
            path.write_bytes(bytes(size))
        numbers = [str(dims[dim["name"]]) for dim in table["dims"]]
        weights = self.folder / "model.weights.bin"
        return [self.folder / "runner", weights, *numbers, *inputs, *outputs]

    def run(
        self,
        dims: Mapping[str, int],
        feeds: Mapping[str, NDArray[Any]],
        like: Sequence[NDArray[Any]],
    ) -> list[NDArray[Any]]:
        """Returns the outputs, which take their shapes and types from `like`."""
        command = self.prepare(dims, feeds, [array.nbytes for array in like])
        _execute(*self.machine.emulator, *command)
        return [
            np.fromfile(path, array.dtype).reshape(array.shape)
            for path, array in zip(command[len(command) - len(like) :], like, strict=True)
        ]


class Toolchain:
    """Builds programs for one machine. The runner is compiled once, into `scratch`."""

    def __init__(self, tencast: Path, machine: Machine, scratch: Path) -> None:
        self._tencast, self._machine = tencast, machine
        clang = (find_clang(), *machine.clang_flags, "-pthread")
        runtime = REPOSITORY / "runtime"
        sources = [Path(__file__).with_suffix(".c"), runtime / "tencast_pool.c"]
        objects = [scratch.resolve() / f"{source.stem}.o" for source in sources]
        for source, output in zip(sources, objects, strict=True):
            _execute(*clang, "-std=c99", "-O1", "-I", runtime, "-c", source, "-o", output)
        # Starting clang takes about as long as linking, so its linker is then run without it.
        link = ["-fuse-ld=lld", "-static", "-Wl,--threads=1,model.o", "-lm", "-o", "runner"]
        self._linker = shlex.split(_execute(*clang, "-###", *objects, *link).splitlines()[-1])

    def build(self, model: Path, dims: Mapping[str, int | str], folder: Path) -> Program:
        """A dimension's value is a size, or a range such as "1..512"."""
        flags = [word for name, size in dims.items() for word in ("--dim", f"{name}={size}")]
        flags += self._machine.tencast_flags
        _execute(self._tencast, "compile", model, "-o", folder, "--name", "model", *flags)
        return self.link(folder)

    def link(self, folder: Path) -> Program:
        _execute(*self._linker, folder=folder)
        return Program(folder, self._machine)
