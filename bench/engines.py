"""The engines that race, each behind its own Python API and in a process of its own."""

import dataclasses
import importlib
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from bench import TENCAST
from bench.case import Array, Case, Feeds, Run


def _open_tencast(tencast: ModuleType, case: Case, threads: int) -> Run:
    path = case.original.path if case.original and case.options else case.path
    session = tencast.InferenceSession(path, threads=threads, dims=dict(case.dims), **case.options)
    return lambda feeds: session.run(None, feeds)


def _open_tencast_for_avx2(tencast: ModuleType, case: Case, threads: int) -> Run:
    dims = [f"--dim={name}={size}" for name, size in case.dims.items()]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--cpu=x86-64-v3", "-o", folder, *dims]
        subprocess.run([TENCAST, "compile", case.path, *flags], check=True, capture_output=True)
        return _open_tencast(tencast, Case(case.name, Path(folder), {}, {}), threads)


def has_avx2() -> bool:
    return "avx2" in Path("/proc/cpuinfo").read_text().split()


def _open_onnxruntime(onnxruntime: ModuleType, case: Case, threads: int) -> Run:
    """The defaults are its fastest settings: every graph optimisation, and threads that spin."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Some kernels warn at each call, which would be timed.
    for name, size in case.dims.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(str(case.path), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _open_openvino(openvino: ModuleType, case: Case, threads: int) -> Run:
    """Left alone, it computes in bf16 on a CPU that has that, and quantises inputs unasked."""
    core = openvino.Core()
    model = core.read_model(case.path)
    if not case.free:
        model.reshape({name: list(array.shape) for name, array in case.feeds.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": case.options.get("precision", "f32"),
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).values())


def _open_openvino_for_avx2(openvino: ModuleType, case: Case, threads: int) -> Run:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    return _open_openvino(openvino, case, threads)


def _open_torch(
    settings: dict[str, Any] | None, torch: ModuleType, case: Case, threads: int
) -> Run:
    """The case names a module, with its own arguments."""
    from bench.torch_modules import open_module

    return open_module(settings, torch, case, threads)


# By the name of the module to import. The first is ours, and the second is the reference.
ENGINES: dict[str, Callable[[ModuleType, Case, int], Run]] = {
    "tencast": _open_tencast,
    "onnxruntime": _open_onnxruntime,
    "openvino": _open_openvino,
}
OURS, *PEERS = ENGINES
REFERENCE = PEERS[0]
# Held to AVX2, whatever else this CPU has. ONNX Runtime has no setting for that.
OURS_AVX2, OPENVINO_AVX2 = f"{OURS} AVX2", "openvino AVX2"
EAGER, OURS_COMPILE = "torch", f"torch on {OURS}"
INDUCTOR, FROZEN_INDUCTOR = "torch on Inductor", "torch on frozen Inductor"
_OPENERS: dict[str, Callable[[ModuleType, Case, int], Run]] = ENGINES | {
    OURS_AVX2: _open_tencast_for_avx2,
    OPENVINO_AVX2: _open_openvino_for_avx2,
    EAGER: partial(_open_torch, None),
    OURS_COMPILE: partial(_open_torch, {"backend": OURS}),
    INDUCTOR: partial(_open_torch, {}),
    FROZEN_INDUCTOR: partial(_open_torch, {"options": {"freezing": True}}),
}

# A model is run this often in a turn, unless one run takes the whole turn and is long.
MIN_RUNS, LONG_RUN_SECONDS = 3, 0.1

# The model that is open in this process, if it is an engine's.
_opened: list[Run] = []


def get_peak_bytes(process: int | str = "self") -> int:
    """Unlike `getrusage`, this leaves out the memory of the process that started this one."""
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0])


def _open(engine: str, case: Case, threads: int, cache: Path) -> tuple[float, int]:
    """The seconds that it took, and the peak of resident memory before it."""
    os.environ["TENCAST_CACHE_DIR"] = str(cache)
    module = importlib.import_module(engine.split()[0])
    peak, start = get_peak_bytes(), time.perf_counter()
    run = _OPENERS[engine](module, case, threads)
    _opened.append(partial(case.drive, run) if case.drive else run)
    return time.perf_counter() - start, peak


def _run(feeds: Feeds) -> tuple[list[Array], float]:
    start = time.perf_counter()
    outputs = _opened[0](feeds)
    return outputs, time.perf_counter() - start


def time_runs(run: Run, feeds: Feeds, seconds: float) -> list[float]:
    """Runs a model back to back for about `seconds`, and returns each run's time."""

    def time_one() -> float:
        start = time.perf_counter()
        outputs = run(feeds)
        end = time.perf_counter()
        del outputs
        return end - start

    # The other engines have had the CPU's caches since the last turn. A long run hardly notices.
    if (first := time_one()) > max(seconds, LONG_RUN_SECONDS):
        return [first]
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < MIN_RUNS or time.perf_counter() < end:
        times.append(time_one())
    return times


def _take_turn(feeds: Feeds, seconds: float) -> list[float]:
    return time_runs(_opened[0], feeds, seconds)


@dataclasses.dataclass(frozen=True)
class Session:
    """A model that is open in an engine's process."""

    process: ProcessPoolExecutor
    seconds_to_open: float
    peak_bytes_before: int

    def get_added_bytes(self) -> int:
        """How far the model has raised the peak of resident memory, so far."""
        return self.process.submit(get_peak_bytes).result() - self.peak_bytes_before

    def run(self, feeds: Feeds) -> tuple[list[Array], float]:
        """The outputs, and the seconds that they took."""
        return self.process.submit(_run, feeds).result()

    def take_turn(self, feeds: Feeds, seconds: float) -> list[float]:
        """See `time_runs`."""
        return self.process.submit(_take_turn, feeds, seconds).result()


@contextmanager
def open_session(engine: str, case: Case, threads: int, cache: Path) -> Iterator[Session]:
    """Opens the model in a new process. `cache` is the folder for compiled models."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as process:
        yield Session(process, *process.submit(_open, engine, case, threads, cache).result())
