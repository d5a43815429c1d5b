"""Flax, TensorFlow and PyTorch beside Tencast."""

import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from sklearn.datasets import load_digits

import tencast


class Network(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        for width in (16, 32):
            x = nn.BatchNorm(not training, momentum=0.9)(nn.Conv(width, (3, 3))(x))
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(10)(nn.Dropout(0.2, deterministic=not training)(x.reshape(len(x), -1)))


def train(jit):
    """The accuracy on held-out digits, after six epochs."""
    digits, network, optimizer = load_digits(), Network(), optax.adam(3e-3)
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order, ..., None] / 16).astype("f"), digits.target[order]

    def step(state, x, y):
        variables, moments, key = state
        key, now = jax.random.split(key)

        def get_loss(params):
            options = {"mutable": "batch_stats", "rngs": {"dropout": now}}
            logits, changed = network.apply(variables | {"params": params}, x, True, **options)
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), changed

        gradients, changed = jax.grad(get_loss, has_aux=True)(variables["params"])
        updates, moments = optimizer.update(gradients, moments)
        return changed | {"params": optax.apply_updates(variables["params"], updates)}, moments, key

    variables = network.init(jax.random.key(0), images[:1], False)
    state = variables, optimizer.init(variables["params"]), jax.random.key(1)
    compiled = jit(step, donate_argnums=0)
    for start in list(range(0, 1408, 32)) * 6:
        state = compiled(state, images[start : start + 32], labels[start : start + 32])
    logits = jit(network.apply, static_argnums=2)(state[0], images[1408:], False)
    return float(np.mean(logits.argmax(1) == labels[1408:]))


def test_a_flax_network_learns_digits():
    ours, theirs = train(tencast.jit), train(jax.jit)
    print(f"accuracy: {ours:.4f} under tencast.jit, and {theirs:.4f} under jax.jit")
    assert ours > 0.97
    assert ours == pytest.approx(theirs, abs=0.006)


TENSORFLOW = """
import numpy as np, tensorflow as tf
random = np.random.default_rng(0)
kernel, matrix, x = (random.standard_normal(s, "f") for s in [(3, 3, 2, 8), (8, 5), (1, 9, 9, 2)])

@tf.function(jit_compile=True)
def model(x):
    features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")
    return tf.nn.softmax(tf.reduce_mean(features, [1, 2]) @ matrix / 10)

open("model.mlir", "w").write(model.experimental_get_compiler_ir(x)(stage="stablehlo"))
np.savez("run.npz", x=x, y=model(x))
"""


def test_a_tf_function_reaches_a_bundle(tencast_tool, tmp_path, monkeypatch):
    monkeypatch.setenv("TENCAST_PYTHON", sys.executable)
    subprocess.check_call([sys.executable, "-c", TENSORFLOW], cwd=tmp_path)
    subprocess.check_output([tencast_tool, "compile", "model.mlir", "-o", "out"], cwd=tmp_path)
    session, run = tencast.InferenceSession(tmp_path / "out"), np.load(tmp_path / "run.npz")
    (y,) = session.run(None, {session.get_inputs()[0].name: run["x"]})
    np.testing.assert_allclose(y, run["y"], 1e-4)


@pytest.mark.parametrize("modules", ["torch, jax, tencast", "tencast, jax, torch"])
def test_pytorch_and_jax_in_one_process(modules):
    squares = (
        "tencast.jit(jax.numpy.square)(3), jax.numpy.square(3), torch.tensor(3).square().item()"
    )
    program = f"import {modules}; print({squares})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "9 9 9\n"
