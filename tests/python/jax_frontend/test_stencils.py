"""Rolls, filters with few channels and sparse products agree with XLA."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse

import tencast
from helpers.against_xla import check_against_xla, noise


def mix_neighbours(x):
    rolls = [(shift, axis) for shift in (-4, -1, 2, 7) for axis in range(x.ndim)]
    mixed = sum((index + 1) * jnp.roll(x, *roll) for index, roll in enumerate(rolls))
    return mixed, jnp.roll(x, (1,) * x.ndim, range(x.ndim)).T, (x * jnp.roll(x, 1, -1)).max(-1)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex64])
def test_rolls(dtype):
    shapes = [(1,), (3,), (40,), (1000,), (9, 17), (11, 112), (3, 6, 131), (20, 20, 3)]
    arrays = [noise(*shape, dtype=dtype) for shape in shapes]
    check_against_xla(lambda xs: [*map(mix_neighbours, xs)], arrays)


def test_parts_that_only_look_like_a_roll():
    def join(x, y):
        pairs = [(x[1:], y[:1]), (x[2:], x[:1]), (x[1:], x[1:2]), (x[1:, :9], x[:1, :9])]
        return [jnp.concatenate(pair) for pair in [*pairs, (x[1:], x.T[:1]), (x[:1], x[1:])]]

    check_against_xla(join, noise(20, 20), noise(20, 20, seed=1))


def test_a_periodic_stencil_stores_no_roll(tmp_path):
    def smooth(x):
        return sum(jnp.roll(x, shift, axis) for shift in (1, -1) for axis in (0, 1))

    tencast.export(smooth, noise(100, 100), output_dir=tmp_path)
    assert json.loads((tmp_path / "smooth.json").read_text())["memory"]["activations"] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_convolutions_with_few_channels(dtype):
    cases = [
        ((2, 1, 301), (1, 1, 33), (1,), [(40, -3)], (2,), 1),
        ((1, 1, 403), (2, 1, 10), (4,), "SAME", (1,), 1),
        ((1, 2, 3, 99), (1, 2, 2, 2), (1, 3), "VALID", (1, 2), 1),
        ((1, 1, 70), (1, 1, 3), (1,), "VALID", (1,), 1),
        ((1, 3, 9, 50), (3, 1, 3, 5), (2, 1), "SAME", (1, 1), 3),
        ((3, 4, 7, 37), (2, 2, 2, 3), (1, 1), "SAME", (3, 1), 2),
        ((1, 2, 4, 5, 21), (1, 2, 3, 3, 3), (1, 2, 1), "SAME", (1, 1, 1), 1),
    ]

    def convolve(operands):
        return [
            lax.conv_general_dilated(x, w, strides, padding, None, dilations, None, groups)
            for (x, w), (_, _, strides, padding, dilations, groups) in zip(
                operands, cases, strict=True
            )
        ]

    with jax.enable_x64(dtype == np.float64):
        operands = [[noise(*shape, dtype=dtype) for shape in case[:2]] for case in cases]
        check_against_xla(convolve, operands)
        check_against_xla(
            lambda xs: convolve([(x, w) for x, (_, w) in zip(xs, operands, strict=True)]),
            [x for x, _ in operands],
        )


def test_a_filter_spreads_a_nan_no_further_than_its_taps():
    x = noise(200)
    x[100] = np.nan
    y = tencast.jit(jnp.convolve)(x, noise(5))
    assert np.flatnonzero(np.isnan(y)).tolist() == [100, 101, 102, 103, 104]


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
def test_products_of_compressed_rows(dtype):
    dense = noise(30, 20, dtype=dtype) * (noise(30, 20, seed=1) > 0.8)
    dense[[0, 7, 29]] = 0
    matrix = sparse.BCSR.fromdense(dense, nse=np.count_nonzero(dense) + 5)
    operands = noise(20, dtype=dtype), noise(20, 19, dtype=dtype)
    assert "csr_sparse_dense" in jax.jit(lambda x: matrix @ x).lower(operands[0]).as_text()
    check_against_xla(lambda a, x, y: (a @ x, a @ y), matrix, *operands)


def test_a_sparse_column_out_of_range_is_an_error():
    matrix = sparse.BCSR((noise(2), np.int32([0, 9]), np.int32([0, 1, 2])), shape=(2, 3))
    with pytest.raises(tencast.Error, match=r"test_stencils.py:\d+ has a column out of range"):
        tencast.jit(lambda a, x: a @ x)(matrix, noise(3))
