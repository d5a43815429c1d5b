"""Races JAX functions under `tencast.jit` and `jax.jit`, in two processes that last for a table."""

import dataclasses
import importlib
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from bench.case import MAX_ERROR, Array, Run
from bench.engines import OURS, time_runs
from bench.race import REST_SECONDS, Track

Program = tuple[Callable[..., Any], tuple[Any, ...]]
# It is sent to other processes, so it is a module's function, or a partial of one.
Builder = Callable[[], Program]
# Given the compiler's module and a program, it gives the function that is timed.
Starter = Callable[[str, Program], Callable[[], Any]]

# The relative error that passes in float64.
MAX_DOUBLE_ERROR = 1e-9


@dataclasses.dataclass(frozen=True)
class Entry:
    """A program. It must be built, traced and called under `jax.enable_x64(is_double)`."""

    build: Builder
    is_double: bool

    @property
    def max_error(self) -> float:
        return MAX_DOUBLE_ERROR if self.is_double else MAX_ERROR


# The function that is compiled in this process, if it is an engine's.
_opened: list[Run] = []


def _hold_to(threads: int) -> None:
    """XLA and its LAPACK count the CPUs that they may use, as Tencast does."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def _start_calls(compiler: str, program: Program) -> Callable[[], Any]:
    import jax

    function, arguments = program
    compiled, on_device = importlib.import_module(compiler).jit(function), jax.device_put(arguments)
    if compiler == OURS:
        return lambda: compiled(*on_device)  # It returns when the results are ready.
    return lambda: jax.block_until_ready(compiled(*on_device))


def _open(
    compiler: str, build: Builder, is_double: bool, starter: Starter = _start_calls
) -> tuple[list[Array], float]:
    """The first results, and the seconds that tracing, compiling and one run take."""
    import jax

    jax.config.update("jax_enable_x64", is_double)
    run = starter(compiler, build())
    _opened[:] = [lambda _: run()]
    start = time.perf_counter()
    results = _opened[0]({})
    seconds = time.perf_counter() - start
    return [np.array(leaf) for leaf in jax.tree.leaves(results)], seconds


def _take_turn(seconds: float) -> float:
    return statistics.median(time_runs(_opened[0], {}, seconds))


@dataclasses.dataclass
class Lap:
    """What one engine made of one program."""

    results: list[Array]
    first_seconds: float
    seconds: float = math.inf  # The median of its best round.


@contextmanager
def open_race(threads: int, track: Track) -> Iterator[Callable[..., list[Lap]]]:
    """Gives `race(build, is_double[, starter])`, which returns our lap and then XLA's."""
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, _hold_to, (threads,)) as ours,
        ProcessPoolExecutor(1, context, _hold_to, (threads,)) as xla,
    ):

        def race(build: Builder, is_double: bool, starter: Starter = _start_calls) -> list[Lap]:
            laps = [
                Lap(*process.submit(_open, compiler, build, is_double, starter).result())
                for process, compiler in ((ours, OURS), (xla, "jax"))
            ]
            order = list(zip((ours, xla), laps, strict=True))
            for _ in range(track.rounds):
                for process, lap in order:
                    time.sleep(REST_SECONDS)
                    seconds = process.submit(_take_turn, track.turn_seconds).result()
                    lap.seconds = min(lap.seconds, seconds)
                order.reverse()
            return laps

        yield race
