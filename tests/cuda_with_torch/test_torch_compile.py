"""`torch.compile` on a real GPU. In a rehearsal the tensors are on the CPU, and only Tencast's side
is on the simulated GPU.
"""

import warnings

import pytest
import torch
from torch import nn

from tencast._torch.backend import backend

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"


@pytest.fixture(autouse=True)
def _inference(monkeypatch):
    """Nothing may fall back to PyTorch."""
    torch.compiler.reset()
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", message="Tencast")
        yield


def compile_(function, **settings):
    options = None if HAS_GPU else {"device": "cuda"}
    return torch.compile(function, backend=backend, options=options, **settings)


def assert_same(compiled, function, *arguments, tolerance=1e-4):
    actual, expected = compiled(*arguments), function(*arguments)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    return actual


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolutional_network_follows_its_weights(layout):
    layers = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers).eval().to(DEVICE, memory_format=layout)
    x, compiled = torch.randn(2, 4, 10, 10).to(DEVICE, memory_format=layout), compile_(model)
    for _ in range(3):  # The later calls replay a graph.
        assert assert_same(compiled, model, x).is_contiguous(memory_format=layout)
        model[0].weight.data.mul_(2)
        model[1].running_mean.data.add_(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_attention_at_any_length(dtype):
    project = nn.Linear(32, 96).to(DEVICE, dtype)

    def function(x, mask):
        q, k, v = project(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        attend = nn.functional.scaled_dot_product_attention
        return attend(q, k, v, is_causal=True), attend(q, k, v, mask), x.shape[1] + 1

    compiled, tolerance = compile_(function, dynamic=True), 1e-4 if dtype == torch.float32 else 0.03
    for length in 5, 9:
        x = torch.randn(3, length, 32).to(DEVICE, dtype)
        mask = torch.ones(length, length, device=DEVICE).tril(2).bool()
        assert_same(compiled, function, x, mask, tolerance=tolerance)


def test_numbers_and_tensors_on_the_host():
    def function(x, scale, count):
        return x.t()[::2] * scale + count, x > 0, torch.arange(4, device=DEVICE)

    compiled, x = compile_(function), torch.randn(4, 6, device=DEVICE)
    for count in 2, 3, 4:
        assert_same(compiled, function, x, torch.tensor(0.5 * count), count)


def test_a_call_keeps_its_place_on_the_current_stream():
    def accumulate(total, x):
        return total.add_(x) * 2

    compiled = compile_(accumulate)
    with torch.cuda.stream(torch.cuda.Stream() if HAS_GPU else None):
        total, x = (torch.zeros(64, 256, device=DEVICE) for _ in range(2))
        for step in range(1, 5):
            if HAS_GPU:
                torch.cuda._sleep(100_000_000)  # Tens of milliseconds.
            x.fill_(step)
            y = compiled(total, x)
            x.fill_(-1)
            assert (y == step * (step + 1)).all()
