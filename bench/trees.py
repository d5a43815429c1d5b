"""Races tree ensembles against ONNX Runtime, on one row at a time and on 10,000."""

import argparse
import dataclasses
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench import BUILD, REPOSITORY, checks, forests
from bench.case import Array, Case, Feeds, Run, positive
from bench.engines import OURS, OURS_AVX2, REFERENCE, has_avx2
from bench.race import Entrant, Track
from bench.table import Table

# Repeating one row would let a CPU learn its branches, and keep its nodes in cache.
SINGLE_ROWS = 500


def run_row_by_row(run: Run, feeds: Feeds) -> list[Any]:
    ((name, rows),) = feeds.items()
    return [run({name: row}) for row in rows]


def to_arrays(outputs: list[Any]) -> list[Array]:
    """The dictionaries of a ZipMap become a matrix."""
    return [
        np.array([list(row.values()) for row in one]) if isinstance(one, list) else one
        for one in outputs
    ]


def join_rows(calls: list[Any]) -> list[Array]:
    return [np.concatenate(parts) for parts in zip(*map(to_arrays, calls), strict=True)]


def sample_thresholds(model: onnx.ModelProto, features: int) -> Array:
    """Rows for a model whose data is unknown: each value lies between two of its thresholds."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((forests.UNSEEN_ROWS, features))
    for node in model.graph.node:
        lists = {one.name: one for one in node.attribute}
        if "nodes_values" not in lists:
            continue
        is_branch = np.array(lists["nodes_modes"].strings) != b"LEAF"
        tested = np.array(lists["nodes_featureids"].ints)[is_branch]
        thresholds = np.array(lists["nodes_values"].floats)[is_branch]
        for feature in np.unique(tested[tested < features]):
            pairs = random.choice(thresholds[tested == feature], (2, len(rows)))
            rows[:, feature] = pairs.mean(axis=0)
    return rows


def make_cases(path: Path, rows: Array | None) -> Iterator[tuple[int, int, Case, str]]:
    """For each batch size: that, the calls in one run, the case, and the name of its dimension."""
    model = onnx.load(path)
    (port,) = model.graph.input
    batch, features = port.type.tensor_type.shape.dim
    rows = sample_thresholds(model, features.dim_value) if rows is None else rows
    rows = rows.astype(onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
    dimension = batch.dim_param or f"{port.name}:0"
    make = partial(Case, path.stem, path, {})
    singles = {port.name: rows[:SINGLE_ROWS, None]}
    yield 1, SINGLE_ROWS, make(singles, drive=run_row_by_row, view=join_rows), dimension
    yield len(rows), 1, make({port.name: rows}, view=to_arrays), dimension


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.trees", description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        help=f"an ONNX file with one input, {', '.join(forests.FORESTS)} or all",
    )
    add("--threads", type=positive, default=2, metavar="N", help="beside one thread; default: 2")
    add("--avx2", action="store_true", help="also race a bundle for x86-64-v3, on one thread")
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--turn", type=float, default=0.05, metavar="SECONDS", help="default: 0.05")
    add(
        "--model-dir",
        type=Path,
        default=REPOSITORY / "bench" / "exported",
        help="where trained models are kept (default: bench/exported)",
    )
    arguments = parser.parse_args()
    arguments.models = [
        one
        for name in arguments.models or forests.USUAL
        for one in (forests.FORESTS if name == "all" else [name])
    ]
    for model in arguments.models:
        if model not in forests.FORESTS and not Path(model).is_file():
            parser.error(f"'{model}' is neither a file nor one of {', '.join(forests.FORESTS)}")
    if arguments.avx2 and not has_avx2():
        parser.error("this CPU has no AVX2")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sys.path.insert(0, str(BUILD / "python"))  # The engines' processes inherit it.
    models = [
        forests.prepare(name, arguments.model_dir)
        if name in forests.FORESTS
        else (Path(name), None)
        for name in arguments.models
    ]
    counts = sorted({1, arguments.threads})
    table = Table(
        f"Microseconds a call, best of {arguments.rounds} rounds, and the ratio to {REFERENCE}",
        [path.stem for path, _ in models],
        *("file MB", "compile s", " batch"),
        *(f"{n} thread{'s' * (n > 1)}: {what}" for n in counts for what in (OURS, "peer", "ratio")),
        *(["AVX2: ratio"] if arguments.avx2 else []),
    )
    notes = []
    with tempfile.TemporaryDirectory() as folder:
        track = Track(arguments.rounds, arguments.turn, Path(folder))
        for path, rows in models:
            for batch, calls, case, dimension in make_cases(path, rows):
                cells = ["", "", f"{batch:,}"]
                if batch == 1:
                    cache = track.scratch / "cache"
                    seconds = checks.time_start(OURS, case, cache, counts[-1], attempts=1)[1]
                    cells[:2] = f"{path.stat().st_size / 1e6:.1f}", f"{seconds:.2f}"
                # On several threads ONNX Runtime adds in another order, which decides tied votes.
                entrants = [
                    Entrant(who, case, n, optional=who == REFERENCE and n > 1)
                    for n in counts
                    for who in (OURS, REFERENCE)
                ]
                if arguments.avx2:
                    sized = dataclasses.replace(case, dims={dimension: batch})
                    entrants.append(Entrant(OURS_AVX2, sized, 1))
                result = track.race(entrants)
                notes += [f"{path.stem}, batch {batch:,}: {why}" for why in result.excuses.values()]
                times = [1e6 * seconds / calls for seconds in result.seconds]
                for ours, theirs in zip(times[::2], times[1::2], strict=False):
                    cells += [f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}"]
                if arguments.avx2:
                    cells.append(f"{times[1] / times[-1]:.1f}")
                table.add(path.stem, *cells)
    if notes:
        print(f"\nOn {counts[-1]} threads, {REFERENCE} differs from its results on one:")
        print(*notes, sep="\n")


if __name__ == "__main__":
    main()
