"""Compiles a model for a board, links it with the runner, and runs it."""

import io
import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import REPOSITORY, TENCAST

Array = NDArray[Any]


def is_variable(port: Mapping[str, Any]) -> bool:
    """Whether an input or output in the bundle's table is state that LiteRT keeps to itself."""
    return bool(port["name"].startswith("variable::"))


@dataclass(frozen=True)
class Board:
    cpu: str
    triple: str
    machine: str
    """qemu's name."""
    address: int = 0x8000
    """Where there are megabytes for the program and its heap."""

    @property
    def gcc(self) -> list[str]:
        abi = "hard" if self.triple.endswith("hf") else "soft"
        return ["arm-none-eabi-gcc", f"-mcpu={self.cpu}", f"-mfloat-abi={abi}"]


# With the soft-float convention, startup.c leaves the FPU off.
BOARDS = {
    "m0": Board("cortex-m0plus", "thumbv6m-none-eabi", "mps2-an385"),
    "m3": Board("cortex-m3", "thumbv7m-none-eabi", "mps2-an385"),
    "m4": Board("cortex-m4", "thumbv7em-none-eabihf", "mps2-an386"),
    "m4-soft": Board("cortex-m4", "thumbv7em-none-eabi", "mps2-an386"),
    "m55": Board("cortex-m55", "thumbv8.1m.main-none-eabihf", "mps3-an547", 0x1000000),
}


@dataclass(frozen=True)
class Run:
    outputs: list[Array]
    stack_bytes: int
    instructions: int
    """Right to about 40. It is -1 beyond about 500 million."""


class Firmware:
    """One model's program, in a folder of its own."""

    def __init__(
        self, board: Board, runner: Sequence[Path], model: Path, folder: Path, *flags: str
    ) -> None:
        self._board, self._folder = board, folder
        target = ["--target", board.triple, "--cpu", board.cpu]
        command = [TENCAST, "compile", model, "-o", folder, "--name=model", "--embed-weights"]
        subprocess.check_output([*map(str, command), *target, *flags])
        self.table = json.loads((folder / "model.json").read_text())
        layout = f"-Wl,--section-start=.vectors=0,-Ttext-segment={board.address:#x}"
        self._link("a.out", "--specs=rdimon.specs", layout, *runner)

    def _link(self, name: str, *arguments: str | Path) -> None:
        flags = ["-Wl,--fatal-warnings,-z,noexecstack", "-o", name]
        subprocess.check_call([*self._board.gcc, *flags, *arguments, "model.o"], cwd=self._folder)

    def measure_flash(self) -> int:
        """The bytes of the whole object, and of all that it needs from the C libraries."""
        self._link("alone", "-nostartfiles", "-Wl,--entry=model_run")
        sizes = subprocess.check_output(
            ["arm-none-eabi-size", "alone"], cwd=self._folder, text=True
        )
        text, data = sizes.splitlines()[1].split()[:2]
        return int(text) + int(data)

    def run(
        self,
        feeds: Mapping[str, Array],
        like: Sequence[Array],
        dims: Mapping[str, int] | None = None,
    ) -> Run:
        """`like` has the outputs' types and shapes. A TFLite variable starts as it is declared."""
        inputs = [
            np.zeros(port["size"], np.uint8) if is_variable(port) else feeds[port["name"]]
            for port in self.table["inputs"]
        ]
        arrays = inputs + [np.zeros_like(array) for array in like]
        sizes = [(dims or {})[dim["name"]] for dim in self.table["dims"]]
        content = np.array(sizes, np.int64).tobytes()
        content += b"".join(np.int64(a.nbytes).tobytes() + a.tobytes() for a in arrays)
        (self._folder / "in").write_bytes(content)
        qemu = ["qemu-system-arm", "-M", self._board.machine, "-nodefaults", "-display", "none"]
        qemu += ["-icount", "shift=0", "-semihosting", "-kernel", "a.out"]
        ended = subprocess.run(qemu, cwd=self._folder, capture_output=True, text=True, timeout=600)
        if ended.returncode != 0:
            raise RuntimeError(f"the board ended with {ended.returncode}: {ended.stderr}")
        out = io.BytesIO((self._folder / "out").read_bytes())
        stack, instructions = np.frombuffer(out.read(16), np.int64).tolist()
        after = [np.frombuffer(out.read(a.nbytes), a.dtype).reshape(a.shape) for a in arrays]
        return Run(after[len(inputs) :], stack, instructions)


def compile_runner(board: Board, folder: Path) -> list[Path]:
    """Gives the objects that every model's program for that board shares."""
    sources = sorted(Path(__file__).parent.glob("*.c"))
    flags = ["-O1", "-c", f"-I{REPOSITORY / 'runtime'}"]
    subprocess.check_call([*board.gcc, *flags, *sources], cwd=folder)
    return [folder / f"{source.stem}.o" for source in sources]
