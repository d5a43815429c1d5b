"""Flax's modules under `tencast.jit`, in the ways that docs/jax.md describes."""

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx

import tencast

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((16, 5), "f"), RANDOM.standard_normal((16, 3), "f")


def assert_same(ours, theirs):
    def read(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(leaf) if is_key else leaf

    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(read(one), read(other), 1e-4, 1e-5)


def test_the_methods_of_a_linen_module():
    network = linen.Sequential([linen.Dense(8), linen.gelu, linen.jit(linen.Dense)(3)])
    key = jax.random.key(0)
    variables = tencast.jit(network.init)(key, X)
    assert_same(variables, jax.jit(network.init)(key, X))
    expected = network.apply(variables, X)
    assert_same(tencast.jit(network.apply).lower(variables, X).compile()(variables, X), expected)
    assert_same(tencast.jit(network.bind(variables))(X), expected)


class Network(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first, self.last = nnx.Linear(5, 8, rngs=rngs), nnx.Linear(8, 3, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)
        self.activation = nnx.gelu

    def __call__(self, x):
        return self.last(self.drop(self.activation(self.norm(self.first(x)))))

    @tencast.jit
    def predict(self, x):
        return self(x)


def train(model, optimizer, x, y):
    loss, gradient = nnx.value_and_grad(lambda model: ((model(x) - y) ** 2).mean())(model)
    optimizer.update(model, gradient)
    return loss


@pytest.mark.parametrize("inner", [train, nnx.jit(train)], ids=["plain", "nnx.jit"])
def test_nnx_modules_are_updated_by_returning_them(inner):
    @tencast.jit(donate_argnums=(0, 1))
    def step(model, optimizer, x, y):
        return inner(model, optimizer, x, y), model, optimizer

    def start():
        model = Network()
        return model, nnx.Optimizer(model, optax.sgd(0.1, 0.9), wrt=nnx.Param)

    ours, theirs, in_place = start(), start(), nnx.jit(train)
    for _ in range(3):
        loss, *ours = step(*ours, X, Y)
        assert_same((loss, ours), (in_place(*theirs, X, Y), theirs))
    for model in ours[0], theirs[0]:
        model.eval()
    for f in ours[0].predict, tencast.jit(ours[0]), tencast.filter_jit(ours[0]):
        assert_same(f(X), theirs[0](X))
