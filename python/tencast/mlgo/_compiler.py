"""Runs clang with the advisor, and reads its log. This is all that a worker does, so it takes and
gives only values, and imports no JAX."""

import contextlib
import json
import os
import resource
import signal
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tencast.mlgo._common import find_tool
from tencast.mlgo._corpus import Module, get_clang_arguments

Floats = NDArray[np.float32]
# The files of an exported policy, by name.
Plugin = Mapping[str, bytes]

LOADER = "tencast-plugin.so"
ADVISOR = "tencast-advisor.so"
CHOICES = 33


@dataclass(frozen=True)
class Unit:
    """A module, with its files' content."""

    command: tuple[str, ...]
    bitcode: bytes
    index: bytes | None = None

    @staticmethod
    def read(module: Module) -> "Unit":
        index = module.index.read_bytes() if module.index else None
        return Unit(module.command, module.bitcode.read_bytes(), index)


@dataclass(frozen=True)
class Episode:
    """The allocation of one function."""

    function: str
    # Which set of weights played it.
    sample: int
    score: float
    spill_score: float
    spills: int
    decisions: int
    # A row for each decision that a replay kept.
    observations: Floats
    choices: NDArray[np.int32]


@dataclass(frozen=True)
class Compiled:
    episodes: list[Episode]
    # `architecture`, `llvm_version` and `features`.
    compiler: dict[str, Any]
    code: bytes
    seconds: float


@dataclass(frozen=True)
class Failure:
    reason: str


def get_ratio(score: float, default: float) -> float:
    """LLVM's margin keeps a function that costs next to nothing from counting for much."""
    return (score + 0.01) / (default + 0.01)


def _read_log(path: Path) -> tuple[dict[str, Any], list[Episode]]:
    episodes = []
    with path.open("rb") as log:
        compiler = json.loads(log.readline())
        shape = (CHOICES, len(compiler["features"]))
        step = np.dtype([("observation", np.float32, shape), ("choice", np.float32)])
        while line := log.readline():
            header = json.loads(line)
            steps = np.frombuffer(log.read(header.pop("steps") * step.itemsize), step)
            observations, choices = steps["observation"].copy(), steps["choice"].astype(np.int32)
            episodes.append(Episode(**header, observations=observations, choices=choices))
    return compiler, episodes


def _run_clang(
    folder: Path,
    unit: Unit,
    stage: Literal["optimize", "generate"],
    flags: Sequence[str],
    timeout: float,
) -> tuple[bytes, float] | Failure:
    """Its output, and the processor time that it took."""
    (folder / "in.bc").write_bytes(unit.bitcode)
    if unit.index is not None:
        (folder / "index.bc").write_bytes(unit.index)
    index = None if unit.index is None else "index.bc"
    arguments = get_clang_arguments(
        unit.command, "in.bc", index, "out", stage=stage, cc1_flags=flags
    )
    clang = find_tool("clang")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(
        [clang, *arguments],
        cwd=folder,
        # Naming the frames of a crash takes seconds.
        env={**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            errors = process.communicate(timeout=timeout)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return Failure(f"clang did not finish in {timeout:g} s")
        finally:
            if process.returncode is None:  # Its samples are processes too.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode < 0:
        return Failure(f"clang crashed with {signal.Signals(-process.returncode).name}")
    if process.returncode:
        causes = [line for line in errors.splitlines() if "error" in line]
        return Failure(causes[0] if causes else f"clang exited with {process.returncode}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return (folder / "out").read_bytes(), seconds


def optimize(unit: Unit, timeout: float) -> tuple[Unit, float] | Failure:
    """All that comes before code generation, and so is the same for every policy."""
    with tempfile.TemporaryDirectory(prefix="tencast-") as folder:
        result = _run_clang(Path(folder), unit, "optimize", (), timeout)
    return result if isinstance(result, Failure) else (Unit(unit.command, result[0]), result[1])


def generate(
    unit: Unit,
    plugin: Plugin,
    options: Mapping[str, object],
    timeout: float,
    weights: bytes | None = None,
    functions: Sequence[str] = (),
) -> Compiled | Failure:
    """Compiles an optimised unit, or only some of its `functions`. `options` are the advisor's, and
    `weights` take the place of the exported ones."""
    with tempfile.TemporaryDirectory(prefix="tencast-") as name:
        folder = Path(name)
        for file, content in plugin.items():
            (folder / file).write_bytes(content)
        if weights is not None:
            (folder / "weights.bin").write_bytes(weights)
        flags = ["-load", str(folder / LOADER)]
        for option, value in [*options.items(), ("log", "log"), *(("only", f) for f in functions)]:
            flags += ["-mllvm", f"-tencast-{option}={value}"]
        result = _run_clang(folder, unit, "generate", flags, timeout)
        if isinstance(result, Failure):
            return result
        compiler, episodes = _read_log(folder / "log")
    return Compiled(episodes, compiler, *result)


def get_code_size(elf: bytes) -> int:
    """The bytes in the executable sections of a 64-bit ELF object; 0 for another format."""
    if not elf.startswith(b"\x7fELF\x02\x01"):
        return 0
    table, stride, count = struct.unpack_from("<Q10xHH", elf, 0x28)

    def read(index: int) -> tuple[int, ...]:
        return struct.unpack_from("<8xQ16xQ", elf, table + index * stride)

    executable = 4
    # The first section's size is their number, if that is too large for the header.
    return sum(size for flags, size in map(read, range(count or read(0)[1])) if flags & executable)
