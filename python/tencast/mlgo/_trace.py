"""`trace`: what the default advisor sees and decides in each module, and how well it does."""

import dataclasses
import hashlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tencast.mlgo import _progress
from tencast.mlgo._common import MlgoError, write_atomically
from tencast.mlgo._compiler import CHOICES, Failure, Floats, Plugin, Unit, generate, optimize
from tencast.mlgo._corpus import Module
from tencast.mlgo._plugin import read_bare_plugin
from tencast.mlgo._run import Run

# Of each function, so that one huge function is not most of what is cloned.
_KEPT_DECISIONS = 150
# Modules are read, traced and saved this many at a time.
_BATCH = 64


@dataclass(frozen=True)
class Function:
    """As the default advisor allocates it."""

    name: str
    score: float
    spill_score: float
    decisions: int


@dataclass(frozen=True)
class Trace:
    module: Module
    path: Path
    compiler: dict[str, Any]
    # Those that need a decision.
    functions: list[Function]

    def read_unit(self) -> Unit:
        """Optimised already."""
        with np.load(self.path) as arrays:
            return Unit(self.module.command, arrays["bitcode"].tobytes())


@dataclass(frozen=True)
class Traces:
    training: list[Trace]
    held_out: list[Trace]

    @property
    def compiler(self) -> dict[str, Any]:
        return self.training[0].compiler


def read_decisions(traces: list[Trace], limit: int) -> tuple[Floats, NDArray[np.int32]]:
    """Observations and choices: an even sample of at most `limit`."""
    total = sum(
        min(each.decisions, _KEPT_DECISIONS) for trace in traces for each in trace.functions
    )
    random = np.random.default_rng(0)
    observations, choices = [], []
    for trace in traces:
        with np.load(trace.path) as arrays:
            kept = random.random(len(arrays["choices"])) < limit / total
            observations.append(arrays["observations"][kept])
            choices.append(arrays["choices"][kept])
    return np.concatenate(observations)[:limit], np.concatenate(choices)[:limit]


def _trace_unit(unit: Unit, plugin: Plugin, timeout: float) -> bytes | Failure:
    optimized = optimize(unit, timeout)
    if isinstance(optimized, Failure):
        return optimized
    result = generate(
        optimized[0], plugin, {"decider": "replay", "steps": _KEPT_DECISIONS}, timeout
    )
    if isinstance(result, Failure):
        return result
    episodes = [episode for episode in result.episodes if episode.decisions]
    functions = [Function(e.function, e.score, e.spill_score, e.decisions) for e in episodes]
    summary = {"compiler": result.compiler, "functions": [dataclasses.asdict(f) for f in functions]}
    none = np.zeros((0, CHOICES, len(result.compiler["features"])), np.float32)
    file = io.BytesIO()
    np.savez_compressed(
        file,
        summary=np.frombuffer(json.dumps(summary).encode(), np.uint8),
        bitcode=np.frombuffer(optimized[0].bitcode if episodes else b"", np.uint8),
        observations=np.concatenate([none, *(episode.observations for episode in episodes)]),
        choices=np.concatenate([np.zeros(0, np.int32), *(episode.choices for episode in episodes)]),
    )
    return file.getvalue()


def _get_path(run: Run, module: Module) -> Path:
    unit = Unit.read(module)
    content = repr(unit.command).encode() + unit.bitcode + (unit.index or b"")
    return run.folder / "trace" / f"{hashlib.sha256(content).hexdigest()[:32]}.npz"


def _trace_missing(run: Run, paths: dict[Module, Path], retries: bool) -> None:
    """A module that fails leaves the reason in its trace's place."""
    missing = [
        module
        for module, path in paths.items()
        if not path.exists() and (retries or not path.with_suffix(".failed").exists())
    ]
    if not missing:
        return
    _progress.say(f"tracing {len(missing)} modules")
    plugin = run.cluster.share(read_bare_plugin())
    with _progress.count("trace", len(missing)) as bar:
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            tasks = [(Unit.read(module), plugin, run.arguments.timeout) for module in batch]
            for module, result in zip(
                batch, run.cluster.map(_trace_unit, tasks, bar.update), strict=True
            ):
                if isinstance(result, Failure):
                    _progress.report_skipped(module.name, result)
                    write_atomically(paths[module].with_suffix(".failed"), result.reason.encode())
                else:
                    write_atomically(paths[module], result)


def _read_trace(module: Module, path: Path) -> Trace:
    with np.load(path) as arrays:
        summary = json.loads(arrays["summary"].tobytes())
    return Trace(module, path, summary["compiler"], [Function(**f) for f in summary["functions"]])


def trace(run: Run, retries: bool = False) -> Traces:
    paths = {module: _get_path(run, module) for module in run.modules}
    _trace_missing(run, paths, retries or not any(path.exists() for path in paths.values()))
    traces = [_read_trace(module, path) for module, path in paths.items() if path.exists()]
    if not traces:
        raise MlgoError("clang compiled none of the modules")
    found = sorted({each.compiler["architecture"] for each in traces})
    if run.architecture is None and len(found) > 1:
        raise MlgoError(f"the corpus has code for {' and '.join(found)}; choose one with --arch")
    if run.architecture not in (None, *found):
        raise MlgoError(f"the corpus has no code for {run.architecture}, only for {found[0]}")

    result = Traces([], [])
    for each in traces:
        if each.functions and run.architecture in (None, each.compiler["architecture"]):
            is_held_out = run.get_part(each.module) in run.held_out
            (result.held_out if is_held_out else result.training).append(each)
    if not result.training:
        raise MlgoError(
            "no module that is left to train on ever evicts a register. It takes optimised code "
            "(-O1 or more) with more live values than registers"
        )
    return result


def describe(traces: Traces) -> str:
    def count(part: list[Trace]) -> str:
        functions = [function for each in part for function in each.functions]
        decisions = sum(function.decisions for function in functions)
        return f"{decisions} decisions in {len(functions)} functions of {len(part)} modules"

    return f"to train on: {count(traces.training)}\nheld out: {count(traces.held_out)}"
