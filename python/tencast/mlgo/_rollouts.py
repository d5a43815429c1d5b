"""Chooses functions, and has the workers allocate them again and again with the current weights."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tencast.mlgo import _progress
from tencast.mlgo._common import MlgoError
from tencast.mlgo._compiler import Failure, Floats, Plugin, generate, get_ratio
from tencast.mlgo._policy import Architecture, add_to_policy_weights
from tencast.mlgo._run import Run
from tencast.mlgo._trace import Function, Trace

# Episodes of one function. Each is judged against the others.
_SAMPLES = 16
# The standard deviation of the noise on their policy weights.
NOISE = 0.15
# Starting clang costs as much as a few episodes, so a task takes several functions of its module.
_FUNCTIONS_PER_TASK = 2
# An episode of many decisions takes long, and teaches no more than a short one. So the odds of a
# function fall with its length beyond this.
_LONG_EPISODE = 150
# Most is gained where spills are most of the score. This keeps some odds for the rest.
_LEAST_SPILL_SHARE = 0.02


@dataclass(frozen=True)
class Rollout:
    """The rewards of the episodes of one function. The first is played with the policy weights as
    they are, and each other one with a row of `noise`, times `NOISE`, added to them."""

    rewards: Floats
    noise: Floats


def _get_odds(function: Function) -> float:
    share = function.spill_score / (function.score + 0.01)
    return (share + _LEAST_SPILL_SHARE) * min(1, _LONG_EPISODE / function.decisions) ** 2


class Sampler:
    def __init__(
        self,
        run: Run,
        traces: list[Trace],
        architecture: Architecture,
        plugin: Plugin,
        skipped: set[str],
    ) -> None:
        """`skipped` has the traces of modules that have failed, and gains those that do."""
        self._run = run
        self._traces = traces
        self._architecture = architecture
        self._plugin = run.cluster.share(plugin)
        self._skipped = skipped
        self._odds = [np.array([_get_odds(each) for each in trace.functions]) for trace in traces]

    def _get_module_odds(self) -> Floats:
        """A project's odds grow only with the root of its size."""
        odds = np.array([each.sum() for each in self._odds])
        odds *= [trace.path.stem not in self._skipped for trace in self._traces]
        if not odds.any():
            raise MlgoError("every module has failed, so nothing is left to train on")
        totals: dict[str, float] = defaultdict(lambda: 1e-9)
        for trace, value in zip(self._traces, odds, strict=True):
            totals[trace.module.group] += value
        odds /= [math.sqrt(totals[trace.module.group]) for trace in self._traces]
        return np.asarray(odds / odds.sum())

    def play(self, weights: Floats, count: int, random: np.random.Generator) -> list[Rollout]:
        """About `count` functions."""
        chosen = []
        tasks: list[tuple[object, ...]] = []
        task_count = math.ceil(count / _FUNCTIONS_PER_TASK)
        for index in random.choice(len(self._traces), task_count, p=self._get_module_odds()):
            trace, odds = self._traces[index], self._odds[index]
            picks = np.unique(random.choice(len(odds), _FUNCTIONS_PER_TASK, p=odds / odds.sum()))
            functions = [trace.functions[pick] for pick in picks]
            names = [function.name for function in functions]
            # In opposite pairs, so that what any noise costs cancels out.
            noise = random.standard_normal(
                (_SAMPLES // 2, self._architecture.policy_weight_count), np.float32
            )
            noise = np.concatenate([noise, -noise])
            players = np.array(
                [weights, *(add_to_policy_weights(weights, NOISE * row) for row in noise)]
            )
            timeout = self._run.arguments.timeout
            chosen.append((trace, functions, noise))
            tasks.append((trace.read_unit(), self._plugin, {}, timeout, players.tobytes(), names))

        rollouts = []
        results = self._run.cluster.map(generate, tasks)
        for (trace, functions, noise), result in zip(chosen, results, strict=True):
            if isinstance(result, Failure):
                _progress.report_skipped(trace.module.name, result)
                self._skipped.add(trace.path.stem)
                continue
            for function in functions:
                episodes = [each for each in result.episodes if each.function == function.name]
                if len(episodes) > 1:
                    episodes.sort(key=lambda each: each.sample)
                    rewards = [1 - get_ratio(each.score, function.score) for each in episodes]
                    rollouts.append(Rollout(np.array(rewards, np.float32), noise))
        return rollouts
