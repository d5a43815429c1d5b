"""Run times under the default and under a policy, in that order: the best of alternating turns."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tencast.mlgo import _progress
from tencast.mlgo._common import MlgoError, run_tencast


def _race(measure: Callable[[str], float], folders: list[str], rounds: int) -> tuple[float, float]:
    default, learned = zip(
        *([measure(each) for each in folders] for _ in range(rounds)), strict=True
    )
    return min(default), min(learned)


def _name_policy(arguments: argparse.Namespace) -> list[str]:
    return ["--policy", str(arguments.policy)] if arguments.policy else []


def time_model(model: Sequence[str], arguments: argparse.Namespace) -> tuple[float, float] | None:
    """None if its code cannot run here."""

    def measure(bundle: str) -> float:
        return float(json.loads(run_tencast("bench", bundle, "--threads=1", "--json"))["min_ms"])

    with tempfile.TemporaryDirectory(prefix="tencast-") as folder:
        bundles = [f"{folder}/default", f"{folder}/learned"]
        try:
            run_tencast("compile", *model, "-o", bundles[0], "--regalloc=default")
            run_tencast("bench", bundles[0], "--runs=1")
        except MlgoError as error:
            _progress.say(f"note: no run time for {Path(model[0]).name}: {error}")
            return None
        run_tencast(
            "compile", *model, "-o", bundles[1], "--regalloc=learned", *_name_policy(arguments)
        )
        return _race(measure, bundles, arguments.rounds)


def time_program(architecture: str, arguments: argparse.Namespace) -> tuple[float, float]:
    """Runs the user's commands. Each build has its flags in $FLAGS, and an empty folder in $OUT."""

    def call(command: str, out: str, flags: str = "") -> float:
        start = time.perf_counter()
        result = subprocess.run(
            command,
            shell=True,
            env={**os.environ, "OUT": out, "FLAGS": flags},
            stdout=subprocess.DEVNULL,
        )
        if result.returncode:
            raise MlgoError(f"`{command}` exited with {result.returncode} for {Path(out).name}")
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory(prefix="tencast-") as folder:
        step = ["flags", "--arch", architecture, "-o", folder, *_name_policy(arguments)]
        builds = {f"{folder}/default": "", f"{folder}/learned": run_tencast("mlgo", *step).strip()}
        for out, flags in builds.items():
            os.mkdir(out)
            call(arguments.build, out, flags)
        return _race(lambda out: call(arguments.run, out), list(builds), arguments.rounds)
