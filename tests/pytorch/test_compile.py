"""What `torch.compile` promises of any back end."""

import copy
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from comparing import assert_close, check, compile_
from torch import nn
from torch.nn import functional

from tencast._torch import segment


def test_pytorch_finds_the_back_end_and_tencast_does_not_import_it():
    found = "import torch; print(torch.compile(lambda x: x + 1, backend='tencast')(torch.ones(1)))"
    assert "[2.]" in subprocess.check_output(
        [sys.executable, "-Werror::UserWarning", "-c", found], text=True
    )
    alone = "import sys, tencast; assert 'torch' not in sys.modules"
    subprocess.check_call([sys.executable, "-c", alone])


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_that_change_are_compiled_once_more_at_most(dynamic, compilations):
    layer = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU()).eval()

    def function(x):
        y = layer(x) + torch.arange(x.shape[1]).unsqueeze(1) / x.shape[1] ** 0.5
        return y.flatten(0, 1), x.shape[0] * x.shape[1], x.shape[1] / 2

    check(function, *(torch.randn(*size, 8) for size in [(2, 3), (4, 5), (3, 17)]), dynamic=dynamic)
    assert len(compilations) == (1 if dynamic else 2)


def test_a_marked_axis(compilations):
    inputs = [torch.randn(rows, 4) for rows in (4, 6, 9)]
    torch._dynamo.mark_dynamic(inputs[0], 0)
    check(lambda x: torch.cat([x, x[1:] * 2]).softmax(0)[: x.shape[0] // 2] + 1, *inputs)
    assert len(compilations) == 1


def test_numbers_that_change(compilations):
    def function(x, count, scale):
        return (x * scale + count)[:, : count + 4].sum(1), count + 1

    x = torch.randn(3, 12)
    check(function, *((x, count, 0.1 * count) for count in (2, 3, 4, 5, 6)))
    assert len(compilations) == 2
    check(lambda x, scale: (x * scale, scale * 2), (x, 0.5), (x, 0.25))
    check(lambda x, n: x * n + n // 2 + n % 3, *((x, n) for n in (2, 3, -7, 0)))


VIEWS = {
    "transposed": lambda x: x.transpose(1, 3),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[:, :, ::2, 1:],
    "broadcast": lambda x: x[:1].expand(3, -1, -1, -1),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_layouts(view):
    conv = nn.Conv2d(4, 6, 3, padding=1)

    def function(x):
        y = conv(x).relu()
        return y, x * 2, functional.adaptive_avg_pool2d(y, 1)

    check(function, VIEWS[view](torch.randn(2, 4, 6, 4)))


def test_inputs_and_outputs_are_not_copied(monkeypatch):
    seen, original = [], segment.InferenceSession._run_dense

    def run(self, feeds, destinations):
        outputs = original(self, feeds, destinations)
        seen.extend(
            (array.ctypes.data, array.flags.c_contiguous) for array in (*feeds.values(), *outputs)
        )
        return outputs

    monkeypatch.setattr(segment.InferenceSession, "_run_dense", run)
    x = VIEWS["channels_last"](torch.randn(2, 3, 4, 5))
    y = compile_(torch.sin)(x)
    assert seen == [(x.data_ptr(), True), (y.data_ptr(), True)]
    x.resize_(1000)  # `Tensor.numpy` would have forbidden this.


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.int64, torch.bool]
)
def test_types(dtype):
    x = torch.randint(0, 5, (3, 4)).to(dtype)
    check(lambda x, y: (x * y, x + x, x > y, x * 0.5, x.sum(0)), (x, x.flip(0)))


def test_a_number_is_not_rounded_to_half_precision():
    x = torch.tensor([1e-3, 2e-4, 1e3], dtype=torch.float16)
    check(lambda x, y: (x[:2] * 1e5, x[2:] / 1e6, x[2:] * 1e-8, x[:2] * y), (x, torch.tensor(1e5)))


def test_autocast():
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 4))
    x = torch.randn(5, 16)
    with torch.autocast("cpu", torch.bfloat16):
        compiled = check(model, x, tolerances={"atol": 0.02, "rtol": 0.02})
    assert_close(compiled(x), model(x))


def test_graph_breaks():
    def function(x):
        y = x.t().exp()
        torch._dynamo.graph_break()
        return y.t().view(-1) if y.sum() > 0 else y

    check(function, torch.randn(3, 4))


def test_results_share_memory_as_in_pytorch():
    def function(x):
        y = x + 1
        return x, x[1:].t(), y, y[:, 1], y.expand(2, -1, -1), y.clone(), x.clone()

    x = torch.randn(3, 4)
    actual, expected = check(function, x)(x), function(x)

    def describe(results):
        storages = [one.untyped_storage().data_ptr() for one in (x, *results)]
        return [storages.index(one) for one in storages], [r.storage_offset() for r in results]

    assert describe(actual) == describe(expected)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.register_buffer("cache", torch.zeros(2, 6, 4))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, x, position):
        self.cache.index_copy_(1, position, self.project(x))
        self.steps += 1
        x[:, :, :2] *= 2
        return self.cache.sum(1) * self.steps


def test_mutated_buffers_and_inputs(compilations):
    ours = Decoder()
    theirs, compiled = copy.deepcopy(ours), compile_(ours)
    for step in range(4):
        x, position = torch.randn(2, 1, 4), torch.tensor([step])
        y = x.clone()
        assert_close((compiled(x, position), x), (theirs(y, position), y))
    assert_close(ours.state_dict(), theirs.state_dict())
    assert compilations == [2]
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([-1]))


def test_random_numbers_are_pytorchs(compilations):
    model = nn.Sequential(nn.Linear(8, 32), nn.Dropout(0.4), nn.Linear(32, 4)).train()

    def function(x):
        y = model(x) + torch.randn(4) * torch.rand_like(x[:, :4])
        return (
            y,
            torch.multinomial(y.softmax(1), 2),
            torch.randint(100, (5,)),
            x.sigmoid().bernoulli(),
        )

    x, compiled = torch.randn(3, 8), compile_(function)
    with pytest.warns(UserWarning, match=r"model\.eval") as caught:
        compiled(x)
    torch.manual_seed(1)
    actual = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert_close(actual, (function(x), function(x)))
    assert len(caught) == 1 and sum(compilations) == 4


def test_gradients_come_from_pytorch_with_one_warning(compilations):
    model = nn.Linear(4, 3)

    def function(x):
        y = model(x)
        torch._dynamo.graph_break()
        return y.sin().sum()

    x, compiled = torch.randn(2, 4), compile_(function)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="Tencast")
        gradients = [
            torch.autograd.grad(f(x), model.weight) for f in (compiled, compiled, function)
        ]
    assert_close(gradients[0], gradients[2])
    (message,) = (str(one.message) for one in caught if "Tencast" in str(one.message))
    assert "torch.no_grad()" in message and not compilations
    assert_close(compiled(x), function(x))
    assert compilations


def test_a_frozen_model_needs_no_context(compilations):
    with torch.enable_grad():
        check(nn.Linear(4, 3).requires_grad_(False), torch.randn(2, 4))
    assert compilations == [2]


@torch.library.custom_op("tencast_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("middle", "named"),
    [
        (twice, "tencast_tests.twice"),
        (lambda x: torch.fft.rfft(x).abs(), "fft"),
        (lambda x: x.as_strided((2, 2), (1, 3), 1), "as_strided"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "cond"),
    ],
)
def test_only_an_operator_that_cannot_be_compiled_runs_in_pytorch(middle, named, compilations):
    with pytest.warns(UserWarning, match=named) as caught:
        check(lambda x: middle(x.t().exp()) + 1, torch.randn(4, 4), torch.randn(4, 4))
    assert len(caught) == 1 and len(compilations) == 2


def test_a_size_that_depends_on_the_data():
    with pytest.warns(UserWarning, match="depends on the data"):
        check(lambda x: (x * 2)[x > 0].sum() + 1, torch.randn(9), torch.randn(9), fullgraph=True)


def test_a_segment_that_the_compiler_refuses_runs_in_pytorch(monkeypatch):
    monkeypatch.setattr(segment, "serialize_with_weights", lambda *_: b"")
    with pytest.warns(UserWarning, match="runs in PyTorch: the file is empty") as caught:
        check(nn.Linear(4, 3), torch.randn(2, 4), torch.randn(2, 4))
    assert len(caught) == 1


@pytest.mark.parametrize("index", [5, -1])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: functional.embedding(i, x),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i.view(1, 1)),
        lambda x, i: x.scatter(0, i.view(1, 1), 1.0),
        lambda x, i: x.index_add(0, i, x[:1]),
        lambda x, i: x[i * 6],
    ],
)
def test_an_index_out_of_range_is_an_error(function, index):
    x, good = torch.randn(5, 3), torch.tensor([0])
    compiled = check(function, (x, good))
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
        compiled(x, torch.tensor([index]))
    assert_close(compiled(x, good), function(x, good))


def test_an_assertion_still_fails():
    def function(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x.log()

    with pytest.raises(RuntimeError, match="not positive"):
        check(function, torch.ones(2))(-torch.ones(2))


def test_options_are_a_sessions(cache_dir):
    model, x = nn.Linear(256, 256), torch.randn(4, 256)
    check(model, x)
    assert not os.listdir(cache_dir)
    error = (compile_(model, options={"weights": "int8", "cache": True})(x) - model(x)).abs().max()
    assert 1e-4 < error < 0.05 and os.listdir(cache_dir)
    for wrong, named in ({"weight": 8}, "no option 'weight'"), ({"weights": "int3"}, "int4"):
        with pytest.raises(RuntimeError, match=named):
            compile_(model, options=wrong)(x)
    check(model, x, mode="max-autotune")


def test_kernels_run_on_pytorchs_threads(monkeypatch):
    served, before = [], torch.get_num_threads()
    monkeypatch.setattr(
        segment, "get_team", lambda n, get=segment.get_team: served.append(n) or get(n)
    )
    model, x = nn.Linear(512, 1024), torch.randn(64, 512)
    compiled, results = compile_(model), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            results.append(compiled(x))
        with ThreadPoolExecutor(2) as callers:
            results += callers.map(torch.no_grad()(compiled), [x] * 4)
    finally:
        torch.set_num_threads(before)
    assert served[:2] == [1, 3] and all(torch.equal(one, results[0]) for one in results)
    assert_close(results[0], model(x))
