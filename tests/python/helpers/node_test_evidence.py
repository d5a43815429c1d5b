"""Shows, for each kind of disputed node test, that Tencast is right and the test is not."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test import BackendTest

from helpers.onnx_models import open_reference, run_onnxruntime


class Trial(NamedTuple):
    """A node test. Each call of `run()` gives Tencast's outputs for `feeds`."""

    model: onnx.ModelProto
    feeds: dict
    expected: list
    rtol: float
    atol: float
    run: Callable

    def accepts(self, outputs, expected):
        """By the test's own comparison."""
        try:
            BackendTest.assert_similar_outputs(expected, outputs, self.rtol, self.atol)
        except AssertionError:
            return False
        return True


def assert_fails_alike(trial, outputs):
    """These outputs fail the test, and ours would pass if it expected them."""
    assert not trial.accepts(outputs, trial.expected)
    assert trial.accepts(trial.run(), outputs)


def onnxruntime_fails_alike(trial):
    assert_fails_alike(trial, run_onnxruntime(trial.model, trial.feeds))


def both_references_fail_alike(trial):
    onnxruntime_fails_alike(trial)
    assert_fails_alike(trial, open_reference(trial.model)(trial.feeds))


def the_exact_transform_fails_alike(trial):
    parts = trial.feeds["x"].astype(np.float64)
    exact = np.fft.ifft(parts[..., 0] + 1j * parts[..., 1], axis=1)
    assert_fails_alike(trial, [np.stack([exact.real, exact.imag], -1).astype(np.float32)])


def ours_is_nearer_to_exact_attention(trial):
    q, k, v = (trial.feeds[name].astype(np.float64) for name in "QKV")
    powers = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])))
    exact = powers / powers.sum(-1, keepdims=True) @ v
    ours, theirs = (abs(outputs[0] / exact - 1) for outputs in (trial.run(), trial.expected))
    assert ours.max() < theirs.max() < trial.rtol
    assert np.linalg.norm(ours) < np.linalg.norm(theirs)


def get_distribution(trial):
    """Each element of the first output is 0, or else this value, with this probability."""
    x = trial.feeds["x"]
    operators = [node.op_type for node in trial.model.graph.node]
    if operators == ["Dropout"]:
        kept = 1 - trial.feeds["r"]
        return x / kept, np.full(x.shape, kept)
    # ONNX spells Bernoulli out as `uniform > x`, which is true with the opposite probability.
    return np.ones_like(x), 1 - x if "Greater" in operators else x


def both_are_draws_of_one_distribution(trial, calls=400):
    value, chance = get_distribution(trial)
    draws = [trial.run() for _ in range(calls)]
    for y, *masks in [trial.expected, *draws]:
        np.testing.assert_allclose(y, np.where(y != 0, value, 0), rtol=1e-6)
        assert all(np.array_equal(mask, y != 0) for mask in masks)
    # By Hoeffding's inequality, a frequency strays this far less than once in 10^10 times.
    frequency = np.mean([y != 0 for y, *_ in draws], axis=0)
    np.testing.assert_allclose(frequency, chance, rtol=0, atol=np.sqrt(12 / calls))
    # So any right implementation would seldom make the very draw that the test expects.
    assert np.where(trial.expected[0] != 0, chance, 1 - chance).prod() < 0.05
