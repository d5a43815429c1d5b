"""The benchmark's command line and its tables."""

import argparse
import dataclasses
import importlib.metadata
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import REPOSITORY, checks, footprint, graphs, models
from bench.bundle_runner import Machine, Toolchain
from bench.engines import ENGINES, OURS, REFERENCE, open_session
from bench.flops import PeakMeter, count_flops
from bench.models import Case
from bench.race import race

PARTS = ("start", "accuracy", "speed", "free", "footprint", "growth")
GRAPH_SIZES = (2_000, 20_000)
PEERS = [engine for engine in ENGINES if engine != OURS]


class Table:
    """A Markdown table, printed a row at a time because each takes a while to measure."""

    def __init__(self, title: str, names: Sequence[str], *headings: str) -> None:
        first = "model".ljust(max(map(len, names)))
        self._widths = [len(heading) for heading in (first, *headings)]
        print(f"\n{title}\n")
        self.add(first, *headings)
        self.add("-" * len(first), *("-" * (len(heading) - 1) + ":" for heading in headings))

    def add(self, name: str, *cells: str) -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, self._widths[1:], strict=True)]
        print("|", " | ".join([name.ljust(self._widths[0]), *padded]), "|", flush=True)


def report_start(cases: Sequence[Case], threads: int, cache: Path) -> None:
    """`cache` must be empty."""
    table = Table(
        "Seconds to start, in a new process",
        [case.name for case in cases],
        "cold compile",
        *(f"{engine}: {moment}" for engine in ENGINES for moment in ("open", "first result")),
    )
    for case in cases:
        times = [checks.time_start(OURS, case, cache, threads, attempts=1)[0]]
        for engine in ENGINES:
            times += checks.time_start(engine, case, cache, threads)
        table.add(case.name, *(f"{seconds:.3f}" for seconds in times))


def report_accuracy(cases: Sequence[Case], toolchain: Toolchain, threads: int, cache: Path) -> bool:
    """Returns whether every error is within the limit."""
    title = f"Relative L2 error against {REFERENCE} (at most {checks.MAX_ERROR:.0e})"
    table = Table(
        title, [case.name for case in cases], "  error", "verdict", "run through".rjust(40)
    )
    passed = True
    for case in cases:
        for way, error in checks.measure_errors(case, toolchain, cache, threads).items():
            right = error <= checks.MAX_ERROR
            table.add(case.name, f"{error:.1e}", "ok" if right else "WRONG", way)
            passed &= right
    return passed


def report_speed(cases: Sequence[Case], counts: Sequence[int], rounds: int, scratch: Path) -> None:
    meter = PeakMeter(scratch)
    table = Table(
        f"Latency, best of {rounds} rounds (a ratio above 1 means that {OURS} is faster)",
        [case.name for case in cases],
        "threads",
        "peak GFLOP/s",
        *(heading for engine in ENGINES for heading in (f"{engine} ms", "GFLOP/s", "of peak")),
        *(f"ratio to {peer}" for peer in PEERS),
    )
    ratios: dict[str, list[float]] = {peer: [] for peer in PEERS}
    for case in cases:
        work = count_flops(case, scratch) / 1e9
        for threads in counts:
            entrants = {engine: (engine, case) for engine in ENGINES}
            result = race(entrants, threads, rounds, meter, scratch / "cache")
            cells = [str(threads), f"{result.peak:.0f}"]
            for seconds in result.seconds.values():
                rate = work / seconds
                cells += [f"{seconds * 1e3:.4g}", f"{rate:.0f}", f"{rate / result.peak:.0%}"]
            for peer in PEERS:
                ratios[peer].append(result.seconds[peer] / result.seconds[OURS])
                cells.append(f"{ratios[peer][-1]:.2f}")
            table.add(case.name, *cells)
    for peer, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"\nRatio to {peer}: geometric mean {mean:.2f}, lowest {min(values):.2f}")


def report_free(cases: Sequence[Case], counts: Sequence[int], rounds: int, scratch: Path) -> None:
    """Races one compilation with every dimension free against a compilation for each size."""
    meter = PeakMeter(scratch)
    table = Table(
        f"Latency with fixed and with free dimensions, best of {rounds} rounds",
        [case.name for case in cases],
        "size".rjust(36),
        "threads",
        "fixed ms",
        "free ms",
        "free is slower by",
    )
    for case in cases:
        size = " ".join(f"{name}={value}" for name, value in case.dims.items())
        entrants = {"fixed": (OURS, case), "free": (OURS, dataclasses.replace(case, dims={}))}
        for threads in counts:
            fixed, free = race(entrants, threads, rounds, meter, scratch / "cache").seconds.values()
            times = f"{fixed * 1e3:.2f}", f"{free * 1e3:.2f}"
            table.add(case.name, size, str(threads), *times, f"{free / fixed - 1:.0%}")


def report_footprint(cases: Sequence[Case], tencast: Path, scratch: Path) -> None:
    units = ("code MB", "peak MB", "first result ms")
    table = Table(
        "One result on one thread, from a C program with a bundle and from a session",
        [case.name for case in cases],
        "activations MB",
        "over the bound",
        *(f"{who}: {unit}" for who in ("bundle", REFERENCE) for unit in units),
    )
    for case in cases:
        ours, memory = footprint.measure_bundle(tencast, case, scratch / "bundle")
        size, bound = memory["activations"], memory["activations_lower_bound"]
        cells = [f"{size / 1e6:.2f}", f"{(size - bound) / max(bound, 1):.1%}"]
        for cost in (ours, footprint.measure_reference(case, scratch / "cache")):
            megabytes = f"{cost.code_bytes / 1e6:.2f}", f"{cost.peak_bytes / 1e6:.0f}"
            cells += [*megabytes, f"{cost.seconds * 1e3:.0f}"]
        table.add(case.name, *cells)


def report_growth(scratch: Path) -> None:
    small, large = GRAPH_SIZES
    table = Table(
        f"Compiling generated graphs (linear growth is a ratio of {large // small})",
        list(graphs.KINDS),
        *(
            heading
            for unit in ("s", "MB")
            for heading in (f"{small:,} nodes: {unit}", f"{large:,} nodes: {unit}", "ratio")
        ),
    )
    for kind in graphs.KINDS:
        costs = []
        for nodes in GRAPH_SIZES:
            path = scratch / f"{kind}{nodes}.onnx"
            path.write_bytes(graphs.generate(kind, nodes).SerializeToString())
            with open_session(OURS, Case(kind, path, {}, {}), 1, scratch / "cache") as session:
                costs.append((session.seconds_to_open, session.get_added_bytes() / 1e6))
        figures = [x for a, b in zip(*costs, strict=True) for x in (a, b, b / a)]
        table.add(kind, *(f"{figure:.1f}" for figure in figures))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def thread_counts(text: str) -> list[int]:
    return [positive(count) for count in text.split(",")]


def dimension(text: str) -> tuple[str, int]:
    name, size = text.rsplit("=", 1)
    return name, positive(size)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks Tencast against ONNX Runtime on real models, and races its peers.",
        epilog='example: make bench ARGS="minilm my.onnx --only speed --threads 1 --rounds 3"',
    )
    add = parser.add_argument
    names = ", ".join(models.RECIPES)
    add("models", nargs="*", default=list(models.RECIPES), help=f"{names}, or an ONNX file")
    add("--threads", type=thread_counts, default=[1, 2], metavar="N,...", help="default: 1,2")
    add("--rounds", type=positive, default=7, metavar="N", help="default: 7")
    add("--only", choices=PARTS, action="append", help="print only this table; may be repeated")
    add(
        "--dim",
        type=dimension,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the size of a free dimension (default: 1, or a named model's usual size)",
    )
    add(
        "--model-dir",
        type=Path,
        default=REPOSITORY / "bench" / "exported",
        help="where exported models are kept (default: bench/exported)",
    )
    arguments = parser.parse_args()
    for model in arguments.models:
        if model not in models.RECIPES and not Path(model).is_file():
            parser.error(f"'{model}' is neither a file nor one of {names}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    parts, threads = arguments.only or PARTS, max(arguments.threads)
    build = Path(os.environ.get("TENCAST_BUILD_DIR", REPOSITORY / "build")).resolve()
    sys.path.insert(0, str(build / "python"))  # The engines' processes inherit it.
    dims = dict(arguments.dim)
    chosen = arguments.models if set(parts) != {"growth"} else []
    cases = [models.prepare(model, arguments.model_dir, dims) for model in chosen]
    if unknown := dims.keys() - {name for case in cases for name in case.dims}:
        sys.exit(f"error: no model has the free dimension '{min(unknown)}'")
    print("Against", ", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in PEERS))

    passed = True
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "start" in parts:
            report_start(cases, threads, scratch / "cache")
        if "accuracy" in parts:
            toolchain = Toolchain(build / "bin" / "tencast", Machine(), scratch)
            passed = report_accuracy(cases, toolchain, threads, scratch / "cache")
        if "speed" in parts:
            report_speed(cases, arguments.threads, arguments.rounds, scratch)
        if "free" in parts and (raced := [size for case in cases for size in case.raced_sizes]):
            report_free(raced, arguments.threads, arguments.rounds, scratch)
        if "footprint" in parts:
            report_footprint(cases, build / "bin" / "tencast", scratch)
        if "growth" in parts:
            report_growth(scratch)
    if not passed:
        print("\nerror: some results are wrong; see the table of errors", file=sys.stderr)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
