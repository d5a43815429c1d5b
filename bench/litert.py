"""Races sessions against LiteRT with XNNPACK, on .tflite files and one thread."""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from bench import BUILD
from bench.case import Array, positive
from bench.table import Table, print_ratios


def open_litert(model: Path, kernels: OpResolverType) -> Interpreter:
    litert = Interpreter(str(model), num_threads=1, experimental_op_resolver_type=kernels)
    litert.allocate_tensors()
    return litert


def run_litert(litert: Interpreter, inputs: list[Array]) -> list[Array]:
    for port, array in zip(litert.get_input_details(), inputs, strict=True):
        litert.set_tensor(port["index"], array)
    litert.invoke()
    return [litert.get_tensor(port["index"]) for port in litert.get_output_details()]


def make_input(dtype: type, shape: Array, random: np.random.Generator) -> Array:
    """Normal floats, or integers of their type's whole range."""
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@cache
def open_engine(model: Path, is_ours: bool) -> tuple[Callable[[], object], float]:
    """The call to time, and its largest difference from the reference kernels."""
    reference = open_litert(model, OpResolverType.BUILTIN_REF)
    random = np.random.default_rng(0)
    inputs = [make_input(p["dtype"], p["shape"], random) for p in reference.get_input_details()]
    run: Callable[[], object]
    if is_ours:
        sys.path.insert(0, str(BUILD / "python"))
        import tencast

        session = tencast.InferenceSession(model, threads=1, cache=False)
        feeds = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
        run, outputs = partial(session.run, None, feeds), session.run(None, feeds)
    else:
        # LiteRT keeps its inputs and outputs, so its time leaves out the copies.
        peer = open_litert(model, OpResolverType.AUTO)
        run, outputs = peer.invoke, run_litert(peer, inputs)
    pairs = zip(outputs, run_litert(reference, inputs), strict=True)
    return run, max(np.abs(np.asarray(a, float) - b).max() for a, b in pairs)


def take_turn(model: Path, is_ours: bool, seconds: float) -> tuple[float, float]:
    """In an engine's own process: the median time of a call, and the difference."""
    run, difference = open_engine(model, is_ours)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times), difference


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.litert", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="a .tflite file with fixed sizes")
    parser.add_argument("--rounds", type=positive, default=7, metavar="N", help="default: 7")
    parser.add_argument("--turn", type=float, default=0.2, metavar="SECONDS", help="default: 0.2")
    arguments = parser.parse_args()
    table = Table(
        "Milliseconds on one thread, and the largest difference from LiteRT's reference kernels",
        [model.stem for model in arguments.models],
        *("Tencast", "XNNPACK", "ratio", "Tencast's difference", "XNNPACK's difference"),
    )
    ratios = []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as peer:
        for model in arguments.models:
            turns = [
                [
                    p.submit(take_turn, model, p is ours, arguments.turn).result()
                    for p in (ours, peer)
                ]
                for _ in range(arguments.rounds)
            ]
            (own, theirs), differences = np.min(turns, axis=0).T
            ratios.append((model.stem, theirs / own))
            times = f"{own * 1e3:.4f}", f"{theirs * 1e3:.4f}", f"{theirs / own:.2f}"
            table.add(model.stem, *times, *(f"{difference:.3g}" for difference in differences))
    print_ratios("LiteRT", ratios)


if __name__ == "__main__":
    main()
