"""Each test starts with nothing compiled, and fails if anything falls back to PyTorch unasked."""

import warnings

import pytest
import torch

from tencast._torch import segment


@pytest.fixture(autouse=True)
def _inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", message="Tencast")
        yield


@pytest.fixture
def compilations(monkeypatch):
    """For each session that is opened, the number of weights that are compiled into it."""
    counts, original = [], segment.serialize_with_weights

    def count(model, weights):
        counts.append(len(weights))
        return original(model, weights)

    monkeypatch.setattr(segment, "serialize_with_weights", count)
    return counts
