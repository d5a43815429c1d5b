"""The benchmark's command line and its tables."""

import argparse
import importlib.metadata
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import (
    BUILD,
    REPOSITORY,
    TENCAST,
    calls,
    chart,
    checks,
    compilation,
    decode,
    footprint,
    fourier,
    graphs,
    models,
    precision,
    solvers,
    speed,
    streams,
    text,
    wasm,
    xla,
)
from bench.bundle_runner import Machine, Toolchain
from bench.case import Case, dimension, positive
from bench.engines import ENGINES, OURS, PEERS, REFERENCE, has_avx2, open_session
from bench.export import BATCH
from bench.operators import sweep
from bench.race import Track
from bench.table import Table

PARTS = ("start", "compile", "accuracy", "speed", "avx2", "batch", "crowded", "free", "footprint")
# Only when asked for, since it needs Chromium and Node.
ASKED_PARTS = ("wasm",)
# These choose their own models, and are left out when others are named.
OWN_PARTS = (
    "operators",
    "growth",
    "calibration",
    "bf16",
    "text",
    "decode",
    "streams",
    "xla",
    "science",
    "calls",
    "fourier",
    "solvers",
    "passes",
)
GRAPH_SIZES = (2_000, 20_000)
LARGE_BATCH = 16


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
    cases = [one for case in cases for one in (case, case.stand_in) if one]
    title = f"Relative L2 error against {REFERENCE}, which runs a quantised model's original"
    table = Table(
        title,
        [case.name for case in cases],
        "  error",
        "  limit",
        "verdict",
        "run through".rjust(40),
    )
    passed = True
    for case in cases:
        expected, limit = checks.get_standard(case, cache)
        for way, error in checks.measure_errors(case, expected, toolchain, cache, threads).items():
            right = error <= limit
            table.add(case.name, f"{error:.1e}", f"{limit:.1e}", "ok" if right else "WRONG", way)
            passed &= right
    return passed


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


def thread_counts(text: str) -> list[int]:
    return [positive(count) for count in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks Tencast against ONNX Runtime on real models, and races its peers.",
        epilog='example: make bench ARGS="minilm my.onnx --only speed --threads 1 --rounds 3"',
    )
    add = parser.add_argument
    known = [name for group in models.GROUPS.values() for name in group]
    names = ", ".join([*known, *models.GROUPS])
    add("models", nargs="*", help=f"an ONNX file, or {names}")
    add("--threads", type=thread_counts, default=[1, 2], metavar="N,...", help="default: 1,2")
    add("--rounds", type=positive, default=7, metavar="N", help="default: 7")
    add("--turn", type=float, default=0.8, metavar="SECONDS", help="default: 0.8")
    add(
        "--operator",
        action="append",
        default=[],
        metavar="WORD",
        help="run the table 'operators' on the cases whose names hold this; may be repeated",
    )
    add(
        "--save-operator",
        type=Path,
        metavar="DIR",
        help="keep the last operator's models and inputs in this folder",
    )
    add(
        "--solver",
        choices=solvers.SOLVERS,
        action="append",
        help="a function for the table 'solvers'; may be repeated (default: all)",
    )
    add(
        "--size",
        type=positive,
        action="append",
        metavar="N",
        help="a matrix's side for the table 'solvers'; may be repeated",
    )
    add(
        "--only",
        choices=PARTS + OWN_PARTS + ASKED_PARTS,
        action="append",
        help="print only this table; may be repeated",
    )
    add(
        "--layers",
        type=positive,
        default=decode.LAYERS,
        metavar="N",
        help="the depth of the model in the table 'decode' (default: %(default)s)",
    )
    add("--chart", type=Path, metavar="FILE", help="also draw the table 'speed', as .svg or .png")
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
    if arguments.operator:
        arguments.only = [*(arguments.only or []), "operators"]
    for word in arguments.operator:
        if not sweep.select([word]):
            parser.error(f"no operator's case has '{word}' in its name")
    arguments.only = arguments.only or (PARTS if arguments.models else PARTS + OWN_PARTS)
    arguments.models = [
        one
        for name in arguments.models or ["main", "deployed", "quantized"]
        for one in models.GROUPS.get(name, [name])
    ]
    for model in arguments.models:
        if model not in known and not Path(model).is_file():
            parser.error(f"'{model}' is neither a file nor one of {names}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    parts, threads = arguments.only, max(arguments.threads)
    sys.path.insert(0, str(BUILD / "python"))  # The engines' processes inherit it.
    dims = dict(arguments.dim)
    chosen = arguments.models if set(parts) & {*PARTS, *ASKED_PARTS} else []
    cases = [models.prepare(model, arguments.model_dir, dims) for model in chosen]
    if unknown := dims.keys() - {name for case in cases for name in case.dims}:
        sys.exit(f"error: no model has the free dimension '{min(unknown)}'")
    print("Against", ", ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in PEERS))

    passed = True
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        track = Track(arguments.rounds, arguments.turn, scratch)
        sized = [case for case in cases if not case.free]
        if "start" in parts and sized:
            report_start(sized, threads, scratch / "cache")
        if "compile" in parts:
            compilation.report_compilation(cases, threads, scratch)
        if "accuracy" in parts:
            toolchain = Toolchain(TENCAST, Machine(), scratch)
            passed = report_accuracy(cases, toolchain, threads, scratch / "cache")
        floats = [case for case in sized if not case.original]
        if "speed" in parts and floats:
            is_main = all(case.name in models.MAIN for case in floats)
            ratios = speed.report_speed(floats, arguments.threads, track, avx2=is_main)
            if arguments.chart:
                chart.draw(ratios, arguments.chart)
        if "speed" in parts and (published := [case for case in cases if case.free]):
            speed.report_deployed(published, arguments.threads, track)
        quantized = [case for case in sized if case.original]
        if "speed" in parts and quantized:
            speed.report_speed(quantized, arguments.threads, track, avx2=False)
        if "avx2" in parts and quantized and has_avx2():
            speed.report_avx2(quantized, arguments.threads, track)
        pairs = zip(chosen, cases, strict=True)
        batched = [model for model, case in pairs if BATCH in case.dims and not case.original]
        if "batch" in parts and batched:
            print(f"\nAt batch {LARGE_BATCH}")
            large = dims | {BATCH: LARGE_BATCH}
            batches = [models.prepare(model, arguments.model_dir, large) for model in batched]
            speed.report_speed(batches, arguments.threads, track, avx2=False)
        if "crowded" in parts and sized:
            speed.report_crowded(sized, track)
        if "free" in parts and (raced := [size for case in cases for size in case.raced_sizes]):
            speed.report_free(raced, arguments.threads, track)
        if "footprint" in parts and sized:
            report_footprint(sized, TENCAST, scratch)
        if "wasm" in parts and sized:
            wasm.report_wasm(sized, track)
        if "operators" in parts:
            kept = arguments.save_operator or scratch
            kept.mkdir(parents=True, exist_ok=True)
            nodes = sweep.select(arguments.operator)
            passed &= sweep.report_operators(nodes, arguments.threads, kept, scratch / "cache")
        if "growth" in parts:
            report_growth(scratch)
        if "calibration" in parts:
            precision.report_calibration(arguments.model_dir, track)
        if "bf16" in parts:
            precision.report_bf16(arguments.model_dir, arguments.threads, track)
        if "text" in parts:
            passed &= text.report_text(arguments.model_dir, scratch / "cache")
        if "decode" in parts:
            decode.report_decode(arguments.model_dir, arguments.layers, threads, track)
        if "streams" in parts:
            streams.report_streams(scratch)
        if "xla" in parts:
            xla.report_networks(arguments.threads, track)
        if "science" in parts:
            xla.report_science(arguments.threads, track)
        if "calls" in parts:
            calls.report_calls(max(arguments.threads), track)
        if "solvers" in parts:
            names = arguments.solver or list(solvers.SOLVERS)
            solvers.report_solvers(arguments.threads, track, names, arguments.size or solvers.SIZES)
        if "fourier" in parts:
            fourier.report_fourier(arguments.threads, track)
        if "passes" in parts:
            xla.report_passes(track)
    if not passed:
        print("\nerror: some results are wrong; see the tables", file=sys.stderr)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
