"""PyTorch's own samples for each of its operators, through the back end of `torch.compile`.

They find where the exporter's ONNX differs from PyTorch. The interpreter stands in for a session,
since it starts much sooner. An operator may fall back to PyTorch, but its results must be right.
"""

import itertools
import warnings
from functools import partial

import pytest
import torch
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput, UnaryUfuncInfo
from torch.utils import _pytree as pytree

from tencast import _internal
from tencast._torch import backend, fallback, segment
from tencast._torch.decompositions import get_decompositions

# By type: how many samples of each operator to take, from how many.
SAMPLES = {torch.float32: 12, torch.int64: 4, torch.bool: 3, torch.bfloat16: 2}
DRAWN = 200
SEED = 42  # PyTorch's samples of random operators set this one.
# PyTorch's fmod gives NaN where a quotient overflows, so none of these does.
EXTREMES = [0.0, -0.0, 1e-8, -1e-6, 1e-3, 0.5, 1, -1, 1.5, -2.5, 9, -30, 100, 1e9, -1e30]
EXTREMES += [torch.inf, -torch.inf, torch.nan]
# Their results are unspecified, or they are not functions of tensors.
LEFT_OUT = (
    "empty",
    "new_empty",
    "jiterator",
    "resize",
    "sparse",
    "to_sparse",
    "nonzero_static",
    "svd_lowrank",
)
LEFT_OUT += ("native_batch_norm",)  # Tracing and running disagree on its unused results.
DISPUTED = {
    ("topk", torch.int64),  # The order of equal elements is not specified.
    ("topk", torch.bfloat16),
    ("grid_sampler_2d", torch.bfloat16),  # PyTorch rounds the coordinates to that type.
    ("addbmm", torch.bfloat16),  # And here each batch's product.
    ("div.trunc_rounding", torch.bfloat16),  # And here the quotient, before it truncates.
}
# What these give for an infinity or a NaN is not defined, or they take no such tensor.
WITHOUT_EXTREMES = (
    "byte",
    "char",
    "short",
    "int",
    "long",
    "clamp",
    "mvlgamma",
    "nn.functional.prelu",
)


class Interpreted:
    def __init__(self, model, **_):
        self.model = model

    def _run_dense(self, feeds, _):
        return _internal.interpret(self.model, feeds)


def use_interpreter(monkeypatch):
    monkeypatch.setattr(segment, "InferenceSession", Interpreted)
    monkeypatch.setattr(segment.Segment, "_check_results", lambda *_: None)
    monkeypatch.setattr(segment, "get_team", lambda _: None)
    monkeypatch.setattr(backend, "_find_weights", lambda _: set())


def run_sample(op, sample):
    """Gives what differs, or None, and the warnings of falling back."""
    leaves, spec = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]

    def function(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = spec.unflatten(filled)
        return [r for r in pytree.tree_leaves(op.op(*args, **kwargs)) if torch.is_tensor(r)]

    def copies():
        return [torch._prims_common.clone_preserve_strides(tensor) for tensor in tensors]

    ours = partial(backend._compile_function, {})
    torch.manual_seed(SEED)
    expected = function(*copies())
    fallback.forget_warnings()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            torch.manual_seed(SEED)
            actual = aot_function(function, ours, decompositions=get_decompositions())(*copies())
        except Exception as error:  # The back end would leave the whole graph to PyTorch.
            return None, [f"not traced: {fallback.describe(error)}"]
    notes = [str(one.message) for one in caught if "Tencast" in str(one.message)]
    tolerance = 0.05 if any(t.dtype == torch.bfloat16 for t in (*tensors, *expected)) else 1e-4
    for own, right in zip(actual, expected, strict=True):
        limit = tolerance if right.is_floating_point() or right.is_complex() else 0
        try:
            torch.testing.assert_close(own, right, rtol=limit, atol=limit, equal_nan=True)
        except AssertionError as error:
            return " ".join(str(error).split()), notes
    return None, notes


def draw_samples(op, dtype):
    if op.name.startswith(LEFT_OUT) or (op.full_name, dtype) in DISPUTED:
        return []
    if dtype not in op.supported_dtypes("cpu"):
        return []
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype), DRAWN))
    count = min(SAMPLES[dtype], len(samples))
    chosen = [samples[-1 - index * len(samples) // count] for index in range(count)]
    if dtype == torch.float32 and isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo):
        x, y = torch.cartesian_prod(*[torch.tensor(EXTREMES)] * 2).t().contiguous()
        args = (y,) if isinstance(op, BinaryUfuncInfo) else samples[0].args
        if op.name not in WITHOUT_EXTREMES:
            return [SampleInput(x, args=args, kwargs=samples[0].kwargs), *chosen[:2]]
    return chosen


@pytest.mark.parametrize("dtype", SAMPLES, ids=str)
@pytest.mark.parametrize("op", op_db, ids=lambda op: op.full_name)
@torch.no_grad()
def test_operator(op, dtype, monkeypatch):
    use_interpreter(monkeypatch)
    for sample in draw_samples(op, dtype):
        difference, _ = run_sample(op, sample)
        assert not difference, sample.summary()
