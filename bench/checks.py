"""Compares a model's results with the reference engine's, and times its start."""

import dataclasses
import math
import tempfile
from pathlib import Path

import numpy as np

from bench.bundle_runner import Toolchain
from bench.case import Array, Case, Feeds
from bench.engines import ENGINES, OURS, REFERENCE, open_session

# Two right engines round a quantised model's values apart. So each is held to the float model, and
# may be this many times as far from it as the reference engine.
MAX_QUANTIZED_EXCESS = 1.25
# That of a cosine similarity of 0.999.
MAX_BF16_ERROR = 0.045

# Each time to open a model is the best of this many, each in a new process.
OPEN_ATTEMPTS = 3


def relative_error(actual: list[Array], expected: list[Array]) -> float:
    """The worst output's relative L2 error. A wrong shape or type, or a NaN, makes it infinite."""
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return math.inf
    worst = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        reference = theirs.astype(np.result_type(theirs, np.float64))
        distance = float(np.linalg.norm(np.asarray(ours) - reference))
        error = distance / max(float(np.linalg.norm(reference)), math.ulp(0))
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst


def compare(case: Case, actual: list[Array], expected: list[Array]) -> float:
    return relative_error(case.view(actual), case.view(expected))


# By file and inputs. Opening a large model takes long, and several tables ask for the same.
_references: dict[tuple[Path, int], tuple[Feeds, list[Array]]] = {}


def _reference_outputs(case: Case, cache: Path) -> list[Array]:
    key = case.path, id(case.feeds)
    if key not in _references:
        with open_session(REFERENCE, case, 1, cache) as session:
            # The inputs are kept, so that no others can take their identity.
            _references[key] = case.feeds, session.run(case.feeds)[0]
    return _references[key][1]


def get_standard(case: Case, cache: Path) -> tuple[list[Array], float]:
    """The right outputs, and the largest error that passes."""
    outputs = _reference_outputs(case, cache)
    if case.original is None:
        return outputs, case.max_error
    if "precision" in case.options:
        return outputs, MAX_BF16_ERROR
    exact = _reference_outputs(case.original, cache)
    return exact, MAX_QUANTIZED_EXCESS * relative_error(outputs, exact)


def measure_errors(
    case: Case, expected: list[Array], toolchain: Toolchain, cache: Path, threads: int
) -> dict[str, float]:
    """The error of each way to run the model, by a description of the way.

    A case with free sizes has only the session: a bundle needs bounds, and OpenVINO may refuse it.
    """
    errors = {}
    engines = (OURS, REFERENCE) if case.free else ENGINES
    for engine in (engine for engine in engines if engine != REFERENCE or case.original):
        with open_session(engine, case, threads, cache) as session:
            way = "JIT" if engine == OURS else engine
            errors[way] = compare(case, session.run(case.feeds)[0], expected)
    if case.free:
        return errors
    with tempfile.TemporaryDirectory() as folder:
        program = toolchain.build(case.path, case.dims, Path(folder))
        actual = program.run(case.dims, case.feeds, expected)
        errors["bundle, from C"] = relative_error(actual, expected)
    return errors | (_errors_at_other_sizes(case, threads) if case.other_sizes else {})


def _errors_at_other_sizes(case: Case, threads: int) -> dict[str, float]:
    """A size for which the JIT compiles again, and so adds to its cache, has an infinite error."""
    errors = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        open_session(OURS, dataclasses.replace(case, dims={}), threads, Path(folder)) as session,
    ):
        cache = Path(folder)
        session.run(case.feeds)
        compiled = set(cache.rglob("*"))
        for other in case.other_sizes:
            error = relative_error(session.run(other.feeds)[0], _reference_outputs(other, cache))
            sizes = " ".join(f"{k}={n}" for k, n in other.dims.items() if n != case.dims[k])
            if set(cache.rglob("*")) == compiled:
                errors[f"one compilation, {sizes}"] = error
            else:
                errors[f"compiled again for {sizes}"] = math.inf
    return errors


def time_start(
    engine: str, case: Case, cache: Path, threads: int, attempts: int = OPEN_ATTEMPTS
) -> tuple[float, float]:
    """The seconds to open the model, and to have its first result, which counts lazy loading."""
    times = []
    for _ in range(attempts):
        with open_session(engine, case, threads, cache) as session:
            opened = session.seconds_to_open
            times.append((opened, opened + session.run(case.feeds)[1]))
    return min(opened for opened, _ in times), min(finished for _, finished in times)
