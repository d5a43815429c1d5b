"""Times the engines in turns, so that a machine whose speed drifts is fair to all of them."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from bench import checks
from bench.case import Array, Case
from bench.engines import OURS, open_session
from bench.flops import PeakMeter

# An engine's threads spin for a while after its turn, and would slow the next one down.
REST_SECONDS = 0.15


@dataclasses.dataclass(frozen=True)
class Entrant:
    engine: str
    case: Case
    threads: int
    # Whether the race goes on if it cannot open the model or gives a wrong result.
    optional: bool = False


@dataclasses.dataclass(frozen=True)
class Result:
    seconds: list[float]  # each entrant's best round, or infinity
    peaks: dict[int, float]  # by threads: the best rate between those rounds, in GFLOP/s or GB/s
    excuses: dict[int, str]  # by position: why an optional entrant's time does not count
    first_seconds: list[float]  # each entrant's first run, or infinity


class Track:
    """Where races are run. `scratch` is an empty folder."""

    def __init__(self, rounds: int, turn_seconds: float, scratch: Path) -> None:
        self.rounds = rounds
        self.turn_seconds = turn_seconds
        self.scratch = scratch
        self._meter = PeakMeter(scratch)

    def _check_stand_in(self, case: Case, threads: int) -> None:
        cache = self.scratch / "cache"
        expected, allowed = checks.get_standard(case, cache)
        with open_session(OURS, case, threads, cache) as session:
            error = checks.compare(case, session.run(case.feeds)[0], expected)
        if error > allowed:
            raise SystemExit(f"error: {OURS} is off by {error:.1e} on {case.name}")

    def race(
        self,
        entrants: Sequence[Entrant],
        average: Callable[[list[float]], float] = statistics.median,
        limit: str = "fma",
        standard: tuple[list[Array], float] | None = None,
    ) -> Result:
        """All are held to `standard`, or to the first one's case. A wrong result ends the run."""
        cache, case = self.scratch / "cache", entrants[0].case
        expected, allowed = standard or checks.get_standard(case, cache)
        seconds = [math.inf] * len(entrants)
        first_seconds = seconds.copy()
        peaks = {entrant.threads: 0.0 for entrant in entrants}
        excuses: dict[int, str] = {}
        if case.stand_in:
            self._check_stand_in(case.stand_in, max(peaks))
        with ExitStack() as stack:
            sessions = []
            for index, one in enumerate(entrants):
                try:
                    session = stack.enter_context(
                        open_session(one.engine, one.case, one.threads, cache)
                    )
                except RuntimeError:
                    if not one.optional:
                        raise
                    excuses[index] = "cannot open"
                    continue
                outputs, first_seconds[index] = session.run(case.feeds)
                error = checks.compare(case, outputs, expected)
                if error > allowed and not one.optional:
                    raise SystemExit(f"error: {one.engine} is off by {error:.1e} on {case.name}")
                if error > allowed:
                    excuses[index] = f"off by {error:.0e}"
                sessions.append((index, session))
            for _ in range(self.rounds):
                time.sleep(REST_SECONDS)
                peaks = {n: max(best, self._meter.measure(n, limit)) for n, best in peaks.items()}
                for index, session in sessions:
                    time.sleep(REST_SECONDS)
                    times = session.take_turn(case.feeds, self.turn_seconds)
                    seconds[index] = min(seconds[index], average(times))
                sessions.append(sessions.pop(0))
        return Result(seconds, peaks, excuses, first_seconds)
