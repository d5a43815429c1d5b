"""`train`: improves the warm start. An iteration depends only on the seed and on the checkpoint
before it, so a training that was killed goes on to the same policy."""

import io
import time
from pathlib import Path

import numpy as np

from tencast.mlgo import _progress
from tencast.mlgo._common import MlgoError, write_atomically
from tencast.mlgo._compiler import Floats
from tencast.mlgo._plugin import export
from tencast.mlgo._policy import Architecture
from tencast.mlgo._policy_file import read_trained_on, read_weights
from tencast.mlgo._ppo import improve
from tencast.mlgo._rollouts import Rollout, Sampler
from tencast.mlgo._run import Run
from tencast.mlgo._trace import Traces
from tencast.mlgo._warmstart import list_trained

_COLUMNS = ("iteration", "reward", "reward_with_noise", "episodes", "seconds")
_ITERATIONS = 240
_FUNCTIONS = 32
_REPORTS = 20


def _summarize(iteration: int, rollouts: list[Rollout], seconds: float) -> list[float]:
    rewards = np.array([each.rewards for each in rollouts]) if rollouts else np.zeros((1, 2))
    episodes = sum(len(each.rewards) for each in rollouts)
    return [iteration, rewards[:, 0].mean(), rewards[:, 1:].mean(), episodes, seconds]


def _write_curve(folder: Path, curve: list[list[float]]) -> None:
    from matplotlib.figure import Figure

    lines = [",".join(_COLUMNS), *(",".join(f"{value:g}" for value in row) for row in curve)]
    write_atomically(folder / "curve.csv", "".join(f"{line}\n" for line in lines).encode())

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    iterations, greedy, sampled = np.array(curve).T[:3]
    window = len(curve) // 10
    for rewards, label in ((100 * greedy, "the policy"), (100 * sampled, "with noise")):
        means = [rewards[max(0, i - window) : i + 1].mean() for i in range(len(rewards))]
        [line] = axes.plot(iterations, means, label=label)
        axes.plot(iterations, rewards, ".", color=line.get_color(), alpha=0.3)
    axes.axhline(0, color="gray", linewidth=1, label="LLVM's default")
    axes.set(xlabel="iteration", ylabel="score saved on the training functions, %")
    axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    write_atomically(folder / "curve.png", picture.getvalue())


def _borrow_policy_weights(
    path: Path, architecture: Architecture, weights: Floats
) -> tuple[Floats, list[str]]:
    """Also tells what they were trained on."""
    policy = export(path, for_cluster=False)["policy.onnx"]
    theirs = read_weights(policy)
    if theirs.shape != weights.shape:
        raise MlgoError(f"{path} has another network than the one that this Tencast trains")
    start = len(weights) - architecture.policy_weight_count
    return np.concatenate([weights[:start], theirs[start:]]), read_trained_on(policy)


def train(run: Run, traces: Traces, architecture: Architecture, weights: Floats) -> Path:
    iterations = run.settle("iterations", run.arguments.iterations, _ITERATIONS, may_change=True)
    function_count = run.settle("functions", run.arguments.functions, _FUNCTIONS)
    trained_on = list_trained(run, traces)
    if source := run.arguments.start_from:
        # A bad one must not be settled on.
        _borrow_policy_weights(source, architecture, weights)
    if source := run.settle("start_from", source and str(source.resolve()), None):
        weights, earlier = _borrow_policy_weights(Path(source), architecture, weights)
        trained_on = sorted({*trained_on, *earlier})
    curve: list[list[float]] = []
    skipped: set[str] = set()
    checkpoint = run.folder / "checkpoint.npz"
    if checkpoint.exists():
        with np.load(checkpoint) as arrays:
            weights = arrays["weights"]
            curve, skipped = arrays["curve"].tolist(), set(arrays["skipped"].tolist())
        _progress.say(f"resuming after iteration {len(curve)}")

    def publish() -> None:
        policy = architecture.serialize(weights, trained_on)
        write_atomically(run.folder / "policy.onnx", policy)
        _write_curve(run.folder, curve)

    if len(curve) < iterations:
        plugin = export(run.folder / "warmstart.onnx", for_cluster=bool(run.arguments.ray_address))
        sampler = Sampler(run, traces.training, architecture, plugin, skipped)
        period = max(1, iterations // _REPORTS)
        with _progress.count("train", iterations, len(curve)) as bar:
            for iteration in range(len(curve) + 1, iterations + 1):
                start = time.monotonic()
                random = np.random.default_rng([run.seed, iteration])
                rollouts = sampler.play(weights, function_count, random)
                weights = improve(weights, rollouts, (iteration - 1) / iterations)
                curve.append(_summarize(iteration, rollouts, time.monotonic() - start))
                file = io.BytesIO()
                np.savez(
                    file, allow_pickle=False, curve=curve, skipped=sorted(skipped), weights=weights
                )
                write_atomically(checkpoint, file.getvalue())
                bar.update()
                if iteration % period == 0:
                    greedy, sampled = np.mean(curve[-period:], axis=0)[1:3]
                    _progress.say(
                        f"iteration {iteration} of {iterations}: the reward is {greedy:+.2%}, and "
                        f"{sampled:+.2%} with noise"
                    )
                    if iteration < iterations:
                        publish()
    publish()
    return run.folder / "policy.onnx"
