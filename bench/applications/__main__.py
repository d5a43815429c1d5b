"""Times whole applications on ONNX Runtime and on Tencast: `make bench-applications`."""

import argparse
import math
import tempfile
import time
from pathlib import Path

from bench.applications.catalog import APPLICATIONS, MAIN, OTHERS
from bench.applications.process import get_standard, measure_error, start
from bench.engines import OURS, REFERENCE
from bench.race import REST_SECONDS
from bench.table import Table, print_ratios

GROUPS = {"main": MAIN, "others": OTHERS}


def race(name: str, rounds: int, cache: Path, table: Table) -> float:
    """Adds a row, and gives its ratio. A wrong result ends the run."""
    application = APPLICATIONS[name]
    with start(application, OURS, cache) as cold:
        cold_seconds, _ = cold.run()
        cold_bytes = cold.get_peak_bytes()
    with (
        start(application, REFERENCE) as theirs,
        start(application, OURS, cache) as ours,
    ):
        seconds, results = {ours: math.inf, theirs: math.inf}, {}
        for index in range(rounds):
            for process in (theirs, ours) if index % 2 else (ours, theirs):
                time.sleep(REST_SECONDS)
                taken, results[process] = process.run()
                seconds[process] = min(seconds[process], taken)
        peaks = [cold_bytes, ours.get_peak_bytes(), theirs.get_peak_bytes()]
    expected, allowed = get_standard(application, results[theirs])
    if (error := measure_error(results[ours], expected)) > allowed:
        raise SystemExit(f"error: {OURS} is off by {error:.1e} on {name}")
    ratio = seconds[theirs] / seconds[ours]
    table.add(
        name,
        *(f"{value:.3f}" for value in (seconds[ours], seconds[theirs])),
        f"{ratio:.2f}",
        f"{cold_seconds:.3f}",
        " / ".join(f"{process.first_seconds:.1f}" for process in (cold, ours, theirs)),
        " / ".join(f"{peak / 1e6:.0f}" for peak in peaks),
        f"{error:.0e}",
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.applications", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        default=["main"],
        help=f"applications or groups, from: {', '.join([*GROUPS, *APPLICATIONS])} (default: main)",
    )
    parser.add_argument("--rounds", type=int, default=4, help="turns of each engine (default: 4)")
    options = parser.parse_args()
    names = [name for given in options.names for name in GROUPS.get(given, [given])]
    if unknown := [name for name in names if name not in APPLICATIONS]:
        parser.error(f"there is no application '{unknown[0]}'; --help lists them")
    table = Table(
        "Whole applications, in seconds. Three figures are Tencast's with an empty cache,"
        " Tencast's with a full one, and ONNX Runtime's.",
        names,
        OURS,
        REFERENCE,
        "ratio",
        "first pass",
        "to the first result",
        "   peak memory, MB",
        "error",
        subject="application",
    )
    ratios = []
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            ratios.append((name, race(name, options.rounds, Path(cache), table)))
    print_ratios(REFERENCE, ratios)


main()
