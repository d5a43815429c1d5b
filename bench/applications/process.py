"""Runs an application's script on either engine, and compares the two's results."""

import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from bench import BUILD
from bench.applications import models
from bench.applications.catalog import APPLICATIONS, Application
from bench.case import Array
from bench.checks import MAX_QUANTIZED_EXCESS, relative_error
from bench.engines import OURS, REFERENCE, get_peak_bytes

SCRIPTS = Path(__file__).parent / "scripts"

# The arrays that a script gave for each request.
Results = list[list[Array]]


class Process:
    """A script that has given its first result, and waits to be told to handle all its requests."""

    def __init__(self, child: subprocess.Popen[bytes], replies: IO[bytes], log: IO[bytes]) -> None:
        start = time.perf_counter()
        self._child, self._replies, self._log = child, replies, log
        self._receive()
        self.first_seconds = time.perf_counter() - start

    def _receive(self) -> tuple[float, Results]:
        try:
            return cast(tuple[float, Results], pickle.load(self._replies))
        except EOFError:
            self._child.wait()
            raise RuntimeError(f"{self._child.args!r} failed:\n{self.read_log()}") from None

    def run(self) -> tuple[float, Results]:
        """The seconds that all requests took, and their results."""
        assert self._child.stdin
        self._child.stdin.write(b"\n")
        return self._receive()

    def read_log(self) -> str:
        """All that the script has printed."""
        return Path(self._log.name).read_text()

    def get_peak_bytes(self) -> int:
        return get_peak_bytes(self._child.pid)

    def has_loaded_onnxruntime(self) -> bool:
        return "onnxruntime_pybind11_state" in Path(f"/proc/{self._child.pid}/maps").read_text()


@contextmanager
def start(
    application: Application,
    engine: str,
    cache: Path | None = None,
    python: str | Path = sys.executable,
) -> Iterator[Process]:
    command = [python, *(["-m", "tencast"] if engine == OURS else [])]
    command += [SCRIPTS / f"{application.script}.py", *application.arguments.split()]
    command += [models.get_folder(application.model)] if application.model else []
    reading, writing = os.pipe()
    environment = os.environ | {
        "PYTHONPATH": str(BUILD / "python"),
        "HF_HUB_OFFLINE": "1",
        "REPLY_FD": str(writing),
    }
    if cache:
        environment["TENCAST_CACHE_DIR"] = str(cache)
    # Left alone, ONNX Runtime pins a thread to every core, even to those that it was not given.
    if (cpus := len(os.sched_getaffinity(0))) != os.cpu_count():
        environment["ORT_INTRA_OP_NUM_THREADS"] = str(cpus)
    with (
        os.fdopen(reading, "rb") as replies,
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            env=environment,
        ) as child,
    ):
        os.close(writing)
        yield Process(child, replies, log)


def measure_error(actual: Results, expected: Results) -> float:
    """The worst relative error of an array of floats. Tokens, labels and texts must be equal."""
    worst = 0.0
    for our_arrays, their_arrays in zip(actual, expected, strict=True):
        for ours, theirs in zip(our_arrays, their_arrays, strict=True):
            if theirs.dtype.kind == "f":
                worst = max(worst, relative_error([ours], [theirs]))
            elif ours.tolist() != theirs.tolist():
                return math.inf
    return worst


def get_standard(application: Application, theirs: Results) -> tuple[Results, float]:
    """The right results, and the largest error that passes, given ONNX Runtime's results."""
    if not application.original:
        return theirs, application.max_error
    with start(APPLICATIONS[application.original], REFERENCE) as original:
        _, exact = original.run()
    return exact, MAX_QUANTIZED_EXCESS * measure_error(theirs, exact)
