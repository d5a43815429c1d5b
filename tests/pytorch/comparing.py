"""Compares compiled functions with eager PyTorch."""

import torch


def compile_(function, **settings):
    return torch.compile(function, backend="tencast", **settings)


def assert_close(actual, expected, **tolerances):
    """Also of the layouts, since later code may rely on them."""
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        assert type(ours) is type(theirs)
        if torch.is_tensor(theirs) and theirs.numel():
            axes = zip(theirs.shape, ours.stride(), theirs.stride(), strict=True)
            assert all(size == 1 or own == other for size, own, other in axes)


def check(function, *calls, tolerances=None, **settings):
    """Each call is a tensor or a tuple of arguments. Gives the compiled function."""
    compiled = compile_(function, **settings)
    for call in calls:
        arguments = call if isinstance(call, tuple) else (call,)
        assert_close(compiled(*arguments), function(*arguments), **(tolerances or {}))
    return compiled
