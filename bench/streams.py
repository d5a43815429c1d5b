"""Times the WaveNet of examples/wavenet, a block at a time, on one thread."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime

from bench import REPOSITORY, TENCAST
from bench.bundle_runner import find_clang
from bench.table import Table

BLOCKS = (1, 16, 64, 512)
FREE = f"1..{max(BLOCKS)}"
# As in stream_timer.c.
CALLS, PERIOD = 5_120, 109
# No output depends on an older sample.
RECEPTIVE_FIELD = 4093
RUNS, SESSION_CALLS = 4, 200
MAX_ERROR = 1e-4


class Session(Protocol):
    def run(self, names: None, feeds: Mapping[str, Any], /) -> Sequence[Any]: ...


def build_timer(model: Path, block: int | str, folder: Path) -> Path:
    flags = ["--name=amp", "--embed-weights", f"--dim=block={block}", "--alias=next.*=past.*"]
    subprocess.check_output([TENCAST, "compile", model, "-o", folder, *flags])
    source, program = Path(__file__).with_name("stream_timer.c"), folder / "timer"
    subprocess.check_call(
        [find_clang(), "-O2", f"-I{folder}", source, folder / "amp.o", "-o", program]
    )
    return program


def make_feeds(reference: onnxruntime.InferenceSession, first: int, end: int) -> dict[str, Any]:
    """Those samples of the timer's sawtooth, after silence."""
    feeds = {port.name: np.zeros(port.shape, np.float32) for port in reference.get_inputs()[1:]}
    samples = np.arange(first, end) % PERIOD / PERIOD - 0.5
    return feeds | {"x": samples.astype(np.float32)[None, None]}


def time_bundle(timer: Path, block: int, rings: bool, last_sample: float) -> list[float]:
    """Microseconds a sample, in the median call and in the slowest of each thousand.

    Each call counts with its best time in a few runs. One that the system interrupted then does
    not show, and one that has more work still does.
    """
    runs = []
    for _ in range(RUNS):
        printed = subprocess.check_output([timer, str(block), f"{rings:d}"])
        *times, sample = map(float, printed.split())
        if not abs(sample - last_sample) <= MAX_ERROR:
            raise RuntimeError(f"{timer} ends with {sample}, and ONNX Runtime with {last_sample}")
        runs.append(times)
    return list(np.percentile(np.min(runs, axis=0), [50, 99.9]) / 1e3 / block)


def time_session(session: Session, feeds: dict[str, Any]) -> float:
    """Microseconds a sample, in the median call. Each call's state goes into the next."""
    times, states = [], [name for name in feeds if name != "x"]
    for _ in range(SESSION_CALLS):
        start = time.perf_counter()
        outputs = session.run(None, feeds)
        times.append(time.perf_counter() - start)
        feeds = feeds | dict(zip(states, outputs[1:], strict=True))
    return float(np.median(times) * 1e6 / feeds["x"].size)


def report_streams(scratch: Path) -> None:
    import tencast  # The caller has put the build on the path.

    model = scratch / "wavenet.onnx"
    subprocess.check_call([sys.executable, REPOSITORY / "examples/wavenet/make_model.py", model])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    reference = onnxruntime.InferenceSession(model, options)
    session = tencast.InferenceSession(model, threads=1)
    free = build_timer(model, FREE, scratch / "free")

    ways = ("rings", f"rings, {FREE}", "plain order")
    table = Table(
        "Microseconds a sample of the WaveNet: the median call, and the 99.9th percentile",
        ["block"],
        *(heading for way in ways for heading in (way, " p99.9")),
        "session",
        "onnxruntime",
        subject="block",
    )
    for block in BLOCKS:
        end = CALLS * block
        last = reference.run(["y"], make_feeds(reference, end - RECEPTIVE_FIELD, end))[0].flat[-1]
        fixed = build_timer(model, block, scratch / f"block{block}")
        times = []
        for timer, rings in (fixed, True), (free, True), (fixed, False):
            times += time_bundle(timer, block, rings, last)
        feeds = make_feeds(reference, 0, block)
        times += [time_session(session, feeds), time_session(reference, feeds)]
        table.add(str(block), *(f"{microseconds:.2f}" for microseconds in times))
