"""`evaluate`: a policy against the default, on code that it was not trained on."""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from tencast.mlgo import _progress, _timing
from tencast.mlgo._cluster import Cluster
from tencast.mlgo._common import MlgoError
from tencast.mlgo._compiler import (
    Episode,
    Failure,
    Plugin,
    Unit,
    generate,
    get_code_size,
    get_ratio,
    optimize,
)
from tencast.mlgo._corpus import Module
from tencast.mlgo._plugin import export
from tencast.mlgo._policy_file import read_properties, read_trained_on
from tencast.mlgo._run import check_groups, read_corpora

# A function spills heavily if spills are this much of the default's score.
_HEAVY_SHARE = 0.2
_BATCH = 64


@dataclass(frozen=True)
class _Comparison:
    """Each pair has the default first."""

    functions: list[tuple[Episode, Episode]]
    sizes: tuple[int, int]
    seconds: tuple[float, float]


def _compare(
    unit: Unit, plugin: Plugin, architecture: str, timeout: float
) -> _Comparison | Failure | None:
    """None for the code of another architecture."""
    optimized = optimize(unit, timeout)
    if isinstance(optimized, Failure):
        return optimized
    unit, seconds = optimized
    default = generate(unit, plugin, {"decider": "default"}, timeout)
    if isinstance(default, Failure):
        return default
    if default.compiler["architecture"] != architecture:
        return None
    learned = generate(unit, plugin, {"decider": "policy"}, timeout)
    if isinstance(learned, Failure):
        return Failure(f"with the policy alone, {learned.reason}")
    pairs = zip(default.episodes, learned.episodes, strict=True)
    return _Comparison(
        [pair for pair in pairs if pair[1].decisions],
        (get_code_size(default.code), get_code_size(learned.code)),
        (seconds + default.seconds, seconds + learned.seconds),
    )


def _choose_modules(arguments: argparse.Namespace, trained_on: set[str]) -> list[Module]:
    modules = read_corpora(arguments.corpus)
    check_groups("--only", arguments.only or (), modules)
    modules = [each for each in modules if not arguments.only or each.group in arguments.only]
    if not arguments.all:
        modules = [each for each in modules if not {each.group, each.name} & trained_on]
    if not modules:
        raise MlgoError(
            "the policy was trained on all of these modules; --all compares them anyway"
        )
    return modules


def _get_change(pairs: list[Any]) -> float | None:
    """Of the sum, as a share."""
    default, learned = (sum(pair[side] for pair in pairs) for side in (0, 1))
    return learned / default - 1 if default else None


def _summarize_functions(pairs: list[tuple[Episode, Episode]]) -> dict[str, Any]:
    ratios = [get_ratio(learned.score, default.score) for default, learned in pairs]
    return {
        "functions": len(pairs),
        "score": float(np.expm1(np.log(ratios).mean())) if pairs else None,
        "summed_score": _get_change([(a.score, b.score) for a, b in pairs]),
        "spills": _get_change([(a.spills, b.spills) for a, b in pairs]),
    }


def _summarize(comparisons: list[_Comparison]) -> dict[str, Any]:
    return _summarize_functions([pair for each in comparisons for pair in each.functions]) | {
        "code_size": _get_change([each.sizes for each in comparisons]),
        "compile_time": _get_change([each.seconds for each in comparisons]),
    }


def _format(report: dict[str, Any]) -> str:
    keys = ("score", "summed_score", "spills", "code_size", "compile_time", "run_time")
    rows = [["", "functions", *(key.replace("_", " ") for key in keys)]]
    totals = [("spills heavily", report["heavy"]), ("all", report["all"])]
    for name, row in [*report["groups"].items(), *totals]:
        changes = ("-" if row.get(key) is None else f"{row[key]:+.2%}" for key in keys)
        rows.append([name, str(row["functions"]), *changes])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    notes = ["", "Changes from LLVM's default: below 0 is better."]
    if report["skipped"]:
        notes.append(f"{len(report['skipped'])} modules failed, and are left out.")
    return "\n".join(lines + notes)


def evaluate(arguments: argparse.Namespace) -> str:
    if not (arguments.policy or arguments.arch):
        raise MlgoError("name a policy with --policy, or the shipped one with --arch")
    if bool(arguments.build) != bool(arguments.run):
        raise MlgoError("--build and --run need each other")
    plugin = export(arguments.policy or arguments.arch, for_cluster=bool(arguments.ray_address))
    policy = plugin["policy.onnx"]
    architecture = read_properties(policy)["architecture"]
    if arguments.arch not in (None, architecture):
        raise MlgoError(f"the policy is for {architecture}, not for {arguments.arch}")
    modules = _choose_modules(arguments, set(read_trained_on(policy)))

    groups: dict[str, dict[Module, _Comparison]] = defaultdict(dict)
    skipped = {}
    with (
        Cluster(arguments.ray_address, arguments.jobs) as cluster,
        _progress.count("evaluate", len(modules)) as bar,
    ):
        shared = cluster.share(plugin)
        for start in range(0, len(modules), _BATCH):
            batch = modules[start : start + _BATCH]
            tasks = [(Unit.read(each), shared, architecture, arguments.timeout) for each in batch]
            for module, result in zip(batch, cluster.map(_compare, tasks, bar.update), strict=True):
                if isinstance(result, Failure):
                    _progress.report_skipped(module.name, result)
                    skipped[module.name] = result.reason
                elif result:
                    groups[module.group][module] = result
    if not groups:
        raise MlgoError(f"clang compiled no module for {architecture}")

    comparisons = [each for group in groups.values() for each in group.values()]
    pairs = [pair for each in comparisons for pair in each.functions]
    heavy = [(a, b) for a, b in pairs if a.spills and a.spill_score >= _HEAVY_SHARE * a.score]
    report: dict[str, Any] = {
        "groups": {name: _summarize(list(group.values())) for name, group in groups.items()},
        "heavy": _summarize_functions(heavy),
        "all": _summarize(comparisons),
        "skipped": skipped,
    }
    if arguments.rounds:
        for name, group in groups.items():
            times = [_timing.time_model(each.model, arguments) for each in group if each.model]
            report["groups"][name]["run_time"] = _get_change([each for each in times if each])
        if arguments.run:
            times = [_timing.time_program(architecture, arguments)]
            report["all"]["run_time"] = _get_change(times)
    return json.dumps(report, indent=2) if arguments.json else _format(report)
