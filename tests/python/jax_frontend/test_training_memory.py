"""A training step needs little more working memory than under XLA, and gives the same weights."""

import itertools
import json

import jax
import optax
import pytest
from bench import jax_programs
from jax import lax

import tencast
from helpers.against_xla import assert_close, noise, run_xla

MAX_RATIO = 1.25
# With Adam and no donation, all but a few numbers lie in the outputs, on both sides.
SLACK_BYTES = 1024


def weights(*shapes):
    return [noise(*shape, seed=i) / shape[-2] ** 0.5 / 2 for i, shape in enumerate(shapes)]


def stepping(get_loss, params, x, optimizer):
    def step(state, x):
        loss, gradients = jax.value_and_grad(get_loss)(state[0], x)
        updates, moments = optimizer.update(gradients, state[1])
        return loss, (optax.apply_updates(state[0], updates), moments)

    return step, ((params, optimizer.init(params)), x)


def run_layers(params, x):
    for w in params:
        x = jax.nn.relu(x @ w)
    return x


def adam():
    params = weights(*itertools.pairwise((320, 256, 256, 16)))
    loss = lambda params, x: (run_layers(params, x) ** 2).mean()  # noqa: E731
    return stepping(loss, params, noise(48, 320), optax.adam(1e-3, eps=1e-3))


def convolutions():
    def get_loss(params, x):
        for w, stride in zip(params, (1, 2, 1), strict=True):
            layout = "NHWC", "HWIO", "NHWC"
            x = lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layout)
            x = jax.nn.relu(x)
        return -jax.nn.log_softmax(x.mean((1, 2)))[:, 0].mean()

    params = weights((3, 3, 3, 16), (3, 3, 16, 32), (3, 3, 32, 32))
    return stepping(get_loss, params, noise(8, 24, 24, 3), optax.sgd(0.1))


def count_bytes(folder, step, arguments):
    tencast.export(step, *arguments, name="step", output_dir=folder)
    return json.loads((folder / "step.json").read_text())["memory"]["activations"]


@pytest.mark.parametrize("build", [jax_programs.training, adam, convolutions])
def test_memory_is_near_that_of_xla(tmp_path, build):
    step, arguments = build()
    compiled = jax.jit(step).lower(*arguments).compile()
    most = MAX_RATIO * compiled.memory_analysis().temp_size_in_bytes + SLACK_BYTES
    assert count_bytes(tmp_path, step, arguments) <= most
    assert_close(tencast.jit(step)(*arguments), compiled(*arguments), 1e-4)


def test_checkpoint_saves_memory(tmp_path):
    def build(wrap):
        def get_loss(params, x):
            for first in range(0, len(params), 3):
                x = wrap(run_layers)(params[first : first + 3], x)
            return (x**2).mean()

        return jax.grad(get_loss)

    arguments = weights(*[(32, 32)] * 12), noise(512, 32)
    plain, saving = build(lambda layers: layers), build(jax.checkpoint)
    assert count_bytes(tmp_path, saving, arguments) < 0.7 * count_bytes(tmp_path, plain, arguments)
    assert_close(tencast.jit(saving)(*arguments), run_xla(plain, *arguments), 1e-4, 1e-12)
