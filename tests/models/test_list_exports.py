"""PyTorch modules that take or return lists and optionals, from TorchScript's exporter."""

import io
from typing import Optional

import numpy as np
import onnxruntime
import pytest
import torch
from torch.jit._script import script  # Its public name is gone, but its models are still about.

import tencast
from tencast._internal import statistics

pytestmark = pytest.mark.filterwarnings("ignore")


class EncodeEach(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 5)

    def forward(self, xs: list[torch.Tensor]) -> list[torch.Tensor]:
        return [torch.softmax(self.layer(x), 0) for x in xs]


class PoolImages(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, xs: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat([self.convolution(x[None]).relu().mean([2, 3]) for x in xs])


class JoinAndCut(torch.nn.Module):
    def forward(self, xs: list[torch.Tensor]) -> list[torch.Tensor]:
        return list(torch.split(torch.cat([2 * x for x in xs]) + xs[-1].sum(0), 3))


class Halve(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        levels = [x]
        while x.size(0) > 1:
            x = x[::2] * 0.5
            levels.append(x)
        return levels


class MaybeMask(torch.nn.Module):
    # TorchScript does not read `X | None`.
    def forward(self, x: torch.Tensor, mask: Optional[torch.Tensor]) -> Optional[torch.Tensor]:  # noqa: UP045
        if mask is not None:
            x = x * mask
        if x.sum() > 0:
            return x
        return None


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rows(*counts):
    return {"x": [random(count, 8) for count in counts]}


def images(*sizes):
    return {"x": [random(3, size, size + 2) for size in sizes]}


# The first is the example. With a longer one, the exporter confuses its tensors with the weights.
LISTS = [rows(6), rows(3, 4), rows(1, 9, 2), rows(*range(1, 30)), rows(2, 2, 2)]
POSITIVE = abs(random(2, 3))


def assert_close(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted)
    elif expected is not None:
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("module", "feed_sets", "compilations"),
    [
        (EncodeEach, [*LISTS, rows()], 3),
        (PoolImages, [images(6), images(12, 5, 7), images(4, 3, 8, 10)], 2),
        (JoinAndCut, LISTS, 2),
        (Halve, [{"x": random(count, 4)} for count in (8, 1, 37)], 1),
        (MaybeMask, [{"x": s * POSITIVE, "mask": m} for m in (POSITIVE, None) for s in (1, -1)], 2),
    ],
)
def test_export(module, feed_sets, compilations):
    def to_torch(value):
        return [*map(torch.tensor, value)] if isinstance(value, list) else torch.tensor(value)

    file, first = io.BytesIO(), feed_sets[0]
    torch.onnx.export(
        script(module().eval()),
        tuple(map(to_torch, first.values())),
        file,
        input_names=list(first),
        dynamic_axes={"x": [0]} if module is Halve else None,
        dynamo=False,
    )
    session = tencast.InferenceSession(file.getvalue(), threads=1)
    peer = onnxruntime.InferenceSession(file.getvalue())
    assert [port.type for port in session.get_inputs() + session.get_outputs()] == [
        port.type for port in peer.get_inputs() + peer.get_outputs()
    ]
    for feeds in feed_sets:
        assert_close(session.run(None, feeds), peer.run(None, feeds))
    assert statistics(session).compilations == compilations
