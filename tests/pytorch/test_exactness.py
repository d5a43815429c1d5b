"""Cases in which the exporter's ONNX, or a session, would come only close to PyTorch."""

import pytest
import torch
from comparing import assert_close, check, compile_
from torch.nn import functional

EXACTLY = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_are_not_divided_as_floats(dtype):
    def function(x, y):
        truncated = (torch.div(x, one, rounding_mode="trunc") for one in (y, -3))
        return x // y, x // 3, (2**24 + 1) // y, x // y.short(), x // x.shape[0], *truncated

    limit = torch.iinfo(dtype).max
    x = torch.tensor([2**24 + 1, -(2**24) - 3, limit, -limit, 7, -7], dtype=dtype)
    y = torch.tensor([1, 2, -3, 5, -2, 7], dtype=dtype)
    compiled = check(function, (x, y), tolerances=EXACTLY, dynamic=True)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(x, y * 0)


def test_a_number_is_not_rounded_to_float32():
    def function(x, number):
        is_high = x > number
        return (
            *(is_high, x == number, x - number, x.clamp(0.1, 0.7), x.masked_fill(is_high, 0.1)),
            *(torch.where(is_high, x, 1e-60), torch.full_like(x, 1e30), x % 0.25),
            functional.pad(x, (1, 1), value=0.1),
        )

    x = torch.tensor([0.1, 0.2, 0.3, 0.7, 0.9], dtype=torch.float64)
    check(function, *((x, number) for number in (0.1, 0.3, 0.7)), tolerances=EXACTLY)


def test_float64_keeps_its_precision():
    def function(x):
        product = torch.addmm(x, x, x, alpha=0.1, beta=0.3)
        return x.log2(), x.log10(), functional.leaky_relu(-x, 0.1), functional.selu(-x), product

    check(function, torch.rand(3, 3, dtype=torch.float64), tolerances={"rtol": 1e-13, "atol": 0})


def test_bags_of_float64_keep_their_precision():
    bags = torch.nn.EmbeddingBag(5, 3, padding_idx=2, dtype=torch.float64).requires_grad_(False)
    with pytest.warns(UserWarning, match="float32"):
        check(bags, torch.tensor([[1, 2, 3], [4, 0, 0]]), tolerances=EXACTLY)


def test_a_power_of_one_half_is_a_square_root():
    x = torch.tensor([-torch.inf, -0.0, 0.0, 2.0, torch.inf])
    check(lambda x: (x**0.5, x**-0.5, torch.arange(5) ** 0.5), x)


def test_the_exporter_logs_nothing(caplog):
    indices = torch.tensor([1, 2, 1])
    check(lambda x: x.index_put((indices,), x, accumulate=True), torch.randn(3))
    assert not [record for record in caplog.records if record.name.startswith("onnx")]


def test_a_cache_that_is_fed_back_has_no_gaps():
    """It is large enough for a session to keep it in place."""

    def append(past, row):
        return torch.cat([past, row], 2)

    compiled, past = compile_(append, dynamic=True), torch.randn(2, 4, 300, 64)
    for _ in range(3):
        row = torch.randn(2, 4, 3, 64)
        expected, past = append(past, row), compiled(past, row)
        assert_close(past, expected)
