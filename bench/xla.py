"""The tables of the race against XLA, on the same JAX functions."""

import importlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bench.case import MAX_ERROR, Case
from bench.checks import relative_error
from bench.engines import OURS
from bench.jax_race import Entry, open_race
from bench.race import Entrant, Track
from bench.table import Table, print_ratios

# What is turned off, and the options of `tencast.export` that do so.
SETTINGS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "fusion": {"skip_rewrites": "inline,fuse-*"},
    "layout": {"skip_rewrites": "reorder"},
    "memory reuse": {"memory_reuse": False},
}


def report_race(
    title: str, programs: Mapping[str, Entry], counts: Sequence[int], track: Track
) -> None:
    table = Table(
        f"{title}, best of {track.rounds} rounds (above a ratio of 1, {OURS} is faster)",
        list(programs),
        "threads",
        *(f"{who} {unit}" for unit in ("ms", "first call s") for who in (OURS, "XLA")),
        "ratio",
    )
    ratios = []
    for threads in counts:
        with open_race(threads, track) as race:
            for name, program in programs.items():
                ours, xla = race(program.build, program.is_double)
                if (error := relative_error(ours.results, xla.results)) > program.max_error:
                    raise SystemExit(f"error: {OURS} is off by {error:.1e} on {name}")
                ratios.append((name, xla.seconds / ours.seconds))
                times = [f"{lap.seconds * 1e3:.4g}" for lap in (ours, xla)]
                firsts = [f"{lap.first_seconds:.2f}" for lap in (ours, xla)]
                table.add(name, str(threads), *times, *firsts, f"{ratios[-1][1]:.2f}")
    print_ratios("XLA", ratios)


def report_networks(counts: Sequence[int], track: Track) -> None:
    from bench.jax_programs import PROGRAMS

    programs = {name: Entry(build, is_double=False) for name, build in PROGRAMS.items()}
    report_race("JAX functions", programs, counts, track)


def report_science(counts: Sequence[int], track: Track) -> None:
    from bench.science import SUITE

    report_race("Scientific programs", SUITE, counts, track)


def report_passes(track: Track) -> None:
    import jax

    from bench.jax_programs import PROGRAMS

    table = Table(
        "Working memory, and the time on one thread, with parts of the compiler turned off",
        list(PROGRAMS),
        "XLA MB",
        *(f"{off} off: {unit}" for off in SETTINGS for unit in ("MB", "ms")),
    )
    for name, build in PROGRAMS.items():
        function, arguments = build()
        compiled = jax.jit(function).lower(*arguments).compile()
        entrants, sizes = [], []
        for off, options in SETTINGS.items():
            folder = track.scratch / f"{name} without {off}"
            export = importlib.import_module(OURS).export
            export(function, *arguments, name=name, output_dir=folder, **options)
            symbols = json.loads((folder / f"{name}.json").read_text())
            names = [port["name"] for port in symbols["inputs"]]
            feeds = dict(zip(names, jax.tree.leaves(arguments), strict=True))
            entrants.append(Entrant(OURS, Case(name, folder, {}, feeds), 1))
            sizes.append(symbols["memory"]["activations"])
        expected = [np.asarray(leaf) for leaf in jax.tree.leaves(compiled(*arguments))]
        seconds = track.race(entrants, standard=(expected, MAX_ERROR)).seconds
        cells = [
            f"{x:.3g}" for n, s in zip(sizes, seconds, strict=True) for x in (n / 1e6, s * 1e3)
        ]
        memory: Any = compiled.memory_analysis()
        table.add(name, f"{memory.temp_size_in_bytes / 1e6:.3g}", *cells)
