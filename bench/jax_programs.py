"""The JAX functions on which XLA is raced. Each builder gives a function and its arguments."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.jax_race import Program

Layer = Callable[[Any], Any]


class Weights:
    """Seeded layers, which close over their weights."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int, spread: float = 1) -> Any:
        return self._random.standard_normal(shape, np.float32) * np.float32(spread)

    def dense(self, inputs: int, outputs: int) -> Layer:
        w, b = self.normal(inputs, outputs, spread=inputs**-0.5), self.normal(outputs, spread=0.1)
        return lambda x: x @ w + b

    def conv(self, side: int, inputs: int, outputs: int, stride: int = 1, groups: int = 1) -> Layer:
        """With a batch norm."""
        depth = inputs // groups
        w = self.normal(side, side, depth, outputs, spread=(side * side * depth) ** -0.5)
        scale, shift = 1 + self.normal(outputs, spread=0.1), self.normal(outputs, spread=0.1)
        layout = ("NHWC", "HWIO", "NHWC")
        return lambda x: (
            lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, layout, groups)
            * scale
            + shift
        )


def resnet18() -> Program:
    weights = Weights()
    stem, head, blocks = weights.conv(7, 3, 64, 2), weights.dense(512, 1000), []
    for inputs, outputs in itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        stride = outputs // inputs
        shortcut = weights.conv(1, inputs, outputs, stride) if stride > 1 else None
        blocks.append(
            (weights.conv(3, inputs, outputs, stride), weights.conv(3, outputs, outputs), shortcut)
        )

    def classify(image: Any) -> Any:
        x = jax.nn.relu(stem(image))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        for first, second, shortcut in blocks:
            x = jax.nn.relu(second(jax.nn.relu(first(x))) + (shortcut(x) if shortcut else x))
        return head(x.mean((1, 2)))

    return classify, (weights.normal(1, 224, 224, 3),)


def depthwise() -> Program:
    """MobileNetV1."""
    weights = Weights()
    layers, head = [weights.conv(3, 3, 32, 2)], weights.dense(1024, 1000)
    widths = (32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
    for inputs, outputs in itertools.pairwise(widths):
        stride = 2 if 64 <= inputs < outputs else 1
        layers += [
            weights.conv(3, inputs, inputs, stride, inputs),
            weights.conv(1, inputs, outputs),
        ]

    def classify(x: Any) -> Any:
        for layer in layers:
            x = jax.nn.relu6(layer(x))
        return head(x.mean((1, 2)))

    return classify, (weights.normal(1, 224, 224, 3),)


def transformer() -> Program:
    weights, width, heads = Weights(), 384, 6
    query, key, value, mix = (weights.dense(width, width) for _ in range(4))
    up, down = weights.dense(width, 4 * width), weights.dense(4 * width, width)

    def block(x: Any) -> Any:
        unit = jax.nn.standardize(x)
        q, k, v = (f(unit).reshape(-1, heads, width // heads) for f in (query, key, value))
        scores = jnp.einsum("qhd,khd->hqk", q, k) * (width // heads) ** -0.5
        x += mix(jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), v).reshape(x.shape))
        return x + down(jax.nn.gelu(up(jax.nn.standardize(x))))

    return block, (weights.normal(128, width),)


def training() -> Program:
    """A step of gradient descent on a perceptron, with a batch of 64."""
    weights = Weights()
    shapes = itertools.pairwise((784, 256, 256, 10))
    start = [(weights.normal(*s, spread=s[0] ** -0.5), weights.normal(s[1])) for s in shapes]

    def get_loss(params: Any, x: Any, labels: Any) -> Any:
        for w, b in params[:-1]:
            x = jax.nn.relu(x @ w + b)
        logits = jax.nn.log_softmax(x @ params[-1][0] + params[-1][1])
        return -jnp.take_along_axis(logits, labels[:, None], 1).mean()

    def step(params: Any, x: Any, labels: Any) -> Any:
        loss, gradients = jax.value_and_grad(get_loss)(params, x, labels)
        return loss, jax.tree.map(lambda p, g: p - 0.1 * g, params, gradients)

    return step, (start, weights.normal(64, 784), np.arange(64, dtype=np.int32) % 10)


def scan() -> Program:
    """A driven, damped pendulum on a cart, over 1,000 steps of Runge and Kutta's."""

    def slope(state: Any, force: Any) -> Any:
        _, speed, angle, spin = state
        push = force - 0.5 * speed + 0.1 * spin**2 * jnp.sin(angle)
        return jnp.stack([speed, push, spin, -9.8 * jnp.sin(angle) - push * jnp.cos(angle) - spin])

    def advance(state: Any, force: Any, h: float = 0.01) -> Any:
        a = slope(state, force)
        b = slope(state + h / 2 * a, force)
        c = slope(state + h / 2 * b, force)
        state += h / 6 * (a + 2 * b + 2 * c + slope(state + h * c, force))
        return state, state

    def integrate(state: Any, forces: Any) -> Any:
        return lax.scan(advance, state, forces)[1]

    weights = Weights()
    return integrate, (weights.normal(4), weights.normal(1000))


def elementwise() -> Program:
    def chain(x: Any, y: Any) -> Any:
        z = jnp.tanh(x) * y + jax.nn.softplus(x - y)
        z = (z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True)
        return jax.nn.softmax(z) * y, jax.nn.logsumexp(z, 1), abs(z).max(0)

    weights = Weights()
    return chain, (weights.normal(256, 1024), weights.normal(256, 1024))


PROGRAMS = {f.__name__: f for f in (resnet18, depthwise, transformer, training, scan, elementwise)}
