"""Runs a JAX function under `tencast.jit` and under `jax.jit`."""

import jax
import numpy as np
from hypothesis import HealthCheck, Phase, settings

import tencast

# Each reference runs once, on small arrays. XLA's older emitters, without LLVM's optimisations,
# compile it in half the time.
QUICK_COMPILATION = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 12):  # Later ones lack the older emitters.
    QUICK_COMPILATION["xla_cpu_use_fusion_emitters"] = False

# Each example is a compilation on both sides.
properties = settings(
    max_examples=25,
    phases=[Phase.generate],
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)


def noise(*shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if jax.numpy.issubdtype(dtype, np.complexfloating):
        return np.asarray(generator.standard_normal((*shape, 2)) @ [1, 1j]).astype(dtype)
    if jax.numpy.issubdtype(dtype, np.floating):
        return np.asarray(generator.standard_normal(shape)).astype(dtype)
    return np.asarray(generator.integers(-9, 10, shape)).astype(dtype)


def assert_close(actual, expected, tolerance=1e-5, floor=None):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if jax.numpy.issubdtype(ours.dtype, np.inexact):
            widest = np.complex128 if np.iscomplexobj(ours) else np.float64
            wide = (np.asarray(x, widest) for x in (ours, theirs))
            np.testing.assert_allclose(*wide, tolerance, tolerance if floor is None else floor)
        else:
            np.testing.assert_array_equal(ours, theirs)


def run_xla(function, *arguments, quick=True):
    """Without `quick`, XLA compiles as `jax.jit` has it do by default."""
    return jax.jit(function, compiler_options=QUICK_COMPILATION if quick else None)(*arguments)


def check_against_xla(function, *arguments, quick=True, **tolerances):
    expected = run_xla(function, *arguments, quick=quick)
    assert_close(tencast.jit(function)(*arguments), expected, **tolerances)


def step(params, x):
    """Of gradient descent."""
    loss, gradient = jax.value_and_grad(lambda p: ((x @ p["w"] + p["b"]) ** 2).mean())(params)
    return loss, jax.tree.map(lambda p, g: p - 0.1 * g, params, gradient)
