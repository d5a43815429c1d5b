"""The table of what a call costs under `tencast.jit` and `jax.jit`, when it does almost no work."""

import dataclasses
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.case import MAX_ERROR
from bench.checks import relative_error
from bench.engines import OURS
from bench.jax_race import Builder, Program, open_race
from bench.race import Track
from bench.table import Table

LEAVES = 100
# They are timed together: XLA can then overlap them, and work that a few calls do for all counts.
CALLS_IN_A_RUN = 32


@dataclasses.dataclass(frozen=True)
class Habit:
    """A way to call a function."""

    build: Builder
    feeds_back: bool = False  # The results are the next call's argument.
    renews: bool = False  # Each call gets arrays that `jax.jit` has just made, which is timed too.
    by_keyword: bool = False
    options: dict[str, Any] = dataclasses.field(default_factory=dict)


def _make_leaves(kind: str, shape: tuple[int, ...] = (4,)) -> list[Any]:
    import jax.numpy as jnp

    arrays = [np.full(shape, index / LEAVES, np.float32) for index in range(LEAVES)]
    convert: Any = {"jax": jnp.asarray, "numpy": np.asarray, "float": lambda x: float(x[0])}[kind]
    return [convert(array) for array in arrays]


def _add_up(leaves: Any, scale: int = 1) -> Any:
    import jax

    return scale * sum(jax.tree.leaves(leaves))


def _advance(leaves: Any) -> Any:
    import jax

    return jax.tree.map(lambda leaf: leaf + 1, leaves)


def _build_tiny() -> Program:
    return _advance, (_make_leaves("jax")[0],)


def _build_sum(kind: str, *static: int) -> Program:
    return _add_up, (_make_leaves(kind), *static)


def _build_step(shape: tuple[int, ...] = (4,)) -> Program:
    return _advance, (_make_leaves("jax", shape),)


def _build_dictionaries() -> Program:
    leaves = iter(_make_leaves("jax"))
    layers = {f"layer{i}": {"w": next(leaves), "b": next(leaves)} for i in range(LEAVES // 2)}
    return _advance, ({"params": layers},)


def _build_module() -> Program:
    import equinox
    import jax

    keys = jax.random.split(jax.random.key(0), LEAVES // 2)
    return _advance, (equinox.nn.Sequential([equinox.nn.Linear(2, 2, key=key) for key in keys]),)


_DONATED = {"donate_argnums": 0}
HABITS = {
    "one array in, one out": Habit(_build_tiny),
    "100 JAX arrays in, one out": Habit(partial(_build_sum, "jax")),
    "the same, by keyword": Habit(partial(_build_sum, "jax"), by_keyword=True),
    "the same, with a static argument": Habit(
        partial(_build_sum, "jax", 2), options={"static_argnums": 1}
    ),
    "the same, with the `jax.jit` call that makes them": Habit(
        partial(_build_sum, "jax"), renews=True
    ),
    "100 NumPy arrays in, one out": Habit(partial(_build_sum, "numpy")),
    "100 Python floats in, one out": Habit(partial(_build_sum, "float")),
    "100 in and 100 out, fed back": Habit(_build_step, feeds_back=True),
    "the same, donated": Habit(_build_step, feeds_back=True, options=_DONATED),
    "the same, 32 by 32": Habit(partial(_build_step, (32, 32)), feeds_back=True),
    "the same, 32 by 32 and donated": Habit(
        partial(_build_step, (32, 32)), feeds_back=True, options=_DONATED
    ),
    "nested dictionaries, fed back": Habit(_build_dictionaries, feeds_back=True),
    "an Equinox module, fed back": Habit(_build_module, feeds_back=True),
}


def _start(habit: Habit, compiler: str, program: Program) -> Callable[[], Any]:
    import jax

    function, (given, *static) = program
    compiled = importlib.import_module(compiler).jit(function, **habit.options)
    renew = jax.jit(_advance)

    def run() -> Any:
        nonlocal given
        for _ in range(CALLS_IN_A_RUN):
            if habit.feeds_back:
                results = given = compiled(given)
            elif habit.by_keyword:
                results = compiled(leaves=given)
            else:
                results = compiled(renew(given) if habit.renews else given, *static)
        # One program makes all the leaves.
        return jax.tree.leaves(results)[-1].block_until_ready()

    return run


def report_calls(threads: int, track: Track) -> None:
    table = Table(
        f"A call's cost, best of {track.rounds} rounds (above a ratio of 1, {OURS} is faster)",
        list(HABITS),
        f"{OURS} µs",
        "XLA µs",
        "ratio",
        subject="leaves",
    )
    with open_race(threads, track) as race:
        for name, habit in HABITS.items():
            ours, xla = race(habit.build, False, partial(_start, habit))
            if (error := relative_error(ours.results, xla.results)) > MAX_ERROR:
                raise SystemExit(f"error: {OURS} is off by {error:.1e} on {name}")
            times = (f"{lap.seconds / CALLS_IN_A_RUN * 1e6:.1f}" for lap in (ours, xla))
            table.add(name, *times, f"{xla.seconds / ours.seconds:.2f}")
