"""Races a model's WebAssembly module, in three engines, against its code for SSE2."""

import base64
import json
import math
import shutil
import statistics
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bench import TENCAST, checks
from bench.browser import open_browser
from bench.case import Array, Case
from bench.engines import OURS, open_session, time_runs
from bench.race import Track
from bench.table import Table
from bench.wasm_runner import WasmBundle

NATIVE = "SSE2"
ENGINES = ("Chromium", "Node", "wasmtime")
# Evaluates each line, in which `turns` is wasm_turns.mjs, and prints the result.
NODE_LOOP = """
    const turns = await import("./wasm_turns.mjs");
    for await (const line of (await import("node:readline")).createInterface(process.stdin))
      console.log(JSON.stringify(eval(line)));"""

# An engine's outputs, and what takes a turn of some seconds and gives each run's time.
Racer = tuple[list[Array], Callable[[float], list[float]]]


def _compile(case: Case, folder: Path, *flags: str) -> Path:
    dims = [f"--dim={name}={size}" for name, size in case.dims.items()]
    words = ["compile", str(case.path), "-o", str(folder), "--name=model", *dims, *flags]
    subprocess.run([TENCAST, *words], check=True, capture_output=True)
    return folder


def _start_script(evaluate: Callable[[str], Any], case: Case, like: list[Array]) -> Racer:
    feeds = {name: base64.b64encode(x.tobytes()).decode() for name, x in case.feeds.items()}
    contents = evaluate(f"turns.run({json.dumps(feeds)})")
    outputs = [
        np.frombuffer(bytes(content), array.dtype).reshape(array.shape)
        for content, array in zip(contents, like, strict=True)
    ]
    return outputs, lambda seconds: evaluate(f"turns.takeTurn({seconds})")


def _start_racers(case: Case, like: list[Array], scratch: Path, stack: ExitStack) -> list[Racer]:
    """The native code's, and then those of `ENGINES`."""
    native = Case(case.name, _compile(case, scratch / "native", "--cpu=x86-64"), {}, {})
    session = stack.enter_context(open_session(OURS, native, 1, scratch / "cache"))
    folder = _compile(case, scratch / "wasm", "--target=wasm32-unknown-unknown", "--shared")
    shutil.copy(Path(__file__).with_name("wasm_turns.mjs"), folder)

    page = stack.enter_context(open_browser(folder))
    page.go("")
    page.evaluate("import('./wasm_turns.mjs').then((module) => { globalThis.turns = module; })")
    command = ["node", "--input-type=module", "-e", NODE_LOOP]
    node = stack.enter_context(
        subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    )

    def ask_node(script: str) -> Any:
        assert node.stdin and node.stdout
        print(script, file=node.stdin, flush=True)
        return json.loads(node.stdout.readline())

    bundle = WasmBundle(folder)

    def call(_: object) -> list[Array]:
        bundle.call()
        return []

    return [
        (session.run(case.feeds)[0], lambda seconds: session.take_turn(case.feeds, seconds)),
        _start_script(page.evaluate, case, like),
        _start_script(ask_node, case, like),
        (bundle.run(case.feeds), lambda seconds: time_runs(call, {}, seconds)),
    ]


def report_wasm(cases: Sequence[Case], track: Track) -> None:
    table = Table(
        f"WebAssembly on one thread, and its time over that of {NATIVE}",
        [case.name for case in cases],
        f"{NATIVE} ms",
        *(heading for engine in ENGINES for heading in (f"{engine} ms", "ratio")),
    )
    for case in cases:
        expected, allowed = checks.get_standard(case, track.scratch / "cache")
        with ExitStack() as stack:
            racers = _start_racers(case, expected, track.scratch, stack)
            for engine, (outputs, _) in zip((NATIVE, *ENGINES), racers, strict=True):
                if (error := checks.compare(case, outputs, expected)) > allowed:
                    raise SystemExit(f"error: {engine} is off by {error:.1e} on {case.name}")
            best = [math.inf] * len(racers)
            for _ in range(track.rounds):
                for i, (_, take_turn) in enumerate(racers):
                    best[i] = min(best[i], statistics.median(take_turn(track.turn_seconds)))
        native, *others = best
        cells = (cell for time in others for cell in (f"{time * 1e3:.3g}", f"{time / native:.2f}"))
        table.add(case.name, f"{native * 1e3:.3g}", *cells)
