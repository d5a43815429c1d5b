"""Races the back ends of `torch.compile`, and eager PyTorch, on the same modules."""

import argparse
import os
import tempfile
from pathlib import Path

from bench.case import MAX_ERROR, Case, positive
from bench.engines import EAGER, FROZEN_INDUCTOR, INDUCTOR, OURS_COMPILE, open_session
from bench.race import Entrant, Track
from bench.table import Table, print_ratios
from bench.torch_modules import MODULES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.inductor", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: {' '.join(MODULES)}")
    cpus = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=positive, default=cpus, metavar="N", help="default: all")
    parser.add_argument("--rounds", type=positive, default=5, metavar="N", help="default: 5")
    parser.add_argument("--turn", type=float, default=0.5, metavar="SECONDS", help="default: 0.5")
    parser.add_argument("--freezing", action="store_true", help="race Inductor's freezing mode too")
    arguments = parser.parse_args()
    names = arguments.models or list(MODULES)
    if unknown := set(names) - set(MODULES):
        parser.error(f"there is no model {min(unknown)}")

    compilers = {"Tencast": OURS_COMPILE, "Inductor": INDUCTOR}
    if arguments.freezing:
        compilers["frozen Inductor"] = FROZEN_INDUCTOR
    engines = {**compilers, "eager": EAGER}
    peers = list(engines)[1:]
    table = Table(
        f"torch.compile on {arguments.threads} threads, with empty caches",
        names,
        *(f"{engine} ms" for engine in engines),
        *(f"ratio to {peer}" for peer in peers),
        *(f"{compiler}, first call s" for compiler in compilers),
    )
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        track = Track(arguments.rounds, arguments.turn, Path(scratch))
        for name in names:
            case = Case(name, Path(), {}, {})
            with open_session(EAGER, case, arguments.threads, track.scratch / "cache") as eager:
                standard = eager.run({})[0], MAX_ERROR
            entrants = [Entrant(engine, case, arguments.threads) for engine in engines.values()]
            result = track.race(entrants, standard=standard)
            rows.append([seconds / result.seconds[0] for seconds in result.seconds[1:]])
            table.add(
                name,
                *(f"{seconds * 1e3:.4g}" for seconds in result.seconds),
                *(f"{ratio:.2f}" for ratio in rows[-1]),
                *(f"{seconds:.1f}" for seconds in result.first_seconds[: len(compilers)]),
            )
    for peer, ratios in zip(peers, zip(*rows, strict=True), strict=True):
        print_ratios(peer, list(zip(names, ratios, strict=True)))


if __name__ == "__main__":
    main()
