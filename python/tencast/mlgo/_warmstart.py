"""`warmstart`: a policy that imitates the default advisor."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tencast.mlgo import _progress
from tencast.mlgo._common import write_atomically
from tencast.mlgo._compiler import Floats
from tencast.mlgo._policy import Architecture, run_model
from tencast.mlgo._policy_file import read_weights
from tencast.mlgo._run import Run
from tencast.mlgo._trace import Trace, Traces, read_decisions

_SAMPLE = 100_000
_BATCH = 128
_EPOCHS = 10
_LEAST_STEPS = 600
_LEARNING_RATE = 1e-2


def list_trained(run: Run, traces: Traces) -> list[str]:
    return sorted({run.get_part(each.module) for each in traces.training})


def _clone(architecture: Architecture, traces: list[Trace], seed: int) -> Floats:
    observations, choices = read_decisions(traces, _SAMPLE)
    data = {
        "encoded": architecture.encode(observations),
        "legal": architecture.get_legal(observations),
        "choices": choices,
    }
    del observations
    steps = max(_LEAST_STEPS, _EPOCHS * len(choices) // _BATCH)
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))

    def get_loss(weights: jax.Array, batch: dict[str, jax.Array]) -> jax.Array:
        logs = architecture.run_clone(weights, batch["encoded"], batch["legal"])
        return -jnp.take_along_axis(logs, batch["choices"][:, None], 1).mean()

    @jax.jit
    def update(
        weights: jax.Array, state: optax.OptState, batch: dict[str, jax.Array]
    ) -> tuple[jax.Array, optax.OptState]:
        change, state = optimizer.update(jax.grad(get_loss)(weights, batch), state)
        return weights + change, state

    random = np.random.default_rng(seed)
    weights = jnp.asarray(architecture.initialize(random))
    state = optimizer.init(weights)
    with _progress.count("warmstart", steps) as bar:
        for _ in range(steps):
            rows = random.integers(len(choices), size=_BATCH)
            weights, state = update(weights, state, {key: data[key][rows] for key in data})
            bar.update()
    return np.asarray(weights)


def _measure_agreement(architecture: Architecture, policy: bytes, traces: list[Trace]) -> str:
    observations, choices = read_decisions(traces, _SAMPLE // 2)
    logits = run_model(policy, observations)
    ours = np.where(architecture.get_legal(observations), logits, -np.inf).argmax(1)
    return f"{np.mean(ours == choices):.1%} of {len(choices)}"


def warmstart(run: Run, traces: Traces, architecture: Architecture) -> Floats:
    path = run.folder / "warmstart.onnx"
    seed = run.seed
    if not path.exists():
        _progress.say("cloning the default advisor")
        weights = _clone(architecture, traces.training, seed)
        policy = architecture.serialize(weights, list_trained(run, traces))
        write_atomically(path, policy)
        agreement = _measure_agreement(architecture, policy, traces.held_out or traces.training)
        part = "held-out" if traces.held_out else "training"
        _progress.say(f"the clone agrees with the default on {agreement} {part} decisions")
    return read_weights(path.read_bytes())
