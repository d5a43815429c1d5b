"""Properties of StableHLO's operations on whole tensors: any attributes give what XLA gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from jax import lax

import tencast
from helpers.against_xla import check_against_xla, noise, properties

DTYPES = st.sampled_from([np.float32, np.int32, np.int8, np.bool_])


def ints(data, count, least, most):
    return tuple(data.draw(st.integers(least, most)) for _ in range(count))


def draw_shape(data, least=1, most=3, longest=6):
    return ints(data, data.draw(st.integers(least, most)), 1, longest)


def shuffle(data, items):
    return data.draw(st.permutations(list(items)))


def draw_padding(data, rank, least=-1):
    return [ints(data, 2, least, 2) for _ in range(rank)]


def with_gradient(function):
    def both(*arguments):
        y, pull = jax.vjp(function, *arguments)
        return y, pull(noise(*y.shape, seed=9))

    return both


@properties
@given(st.data(), DTYPES)
def test_moves(data, dtype):
    x = noise(*draw_shape(data), dtype=dtype)
    order = shuffle(data, range(x.ndim))
    starts = [data.draw(st.integers(0, n)) for n in x.shape]
    strides = ints(data, x.ndim, 1, 3)
    pads = [(*ints(data, 2, -(n // 2), 2), data.draw(st.integers(0, 2))) for n in x.shape]

    def move(x, fill):
        return (
            lax.reshape(x, (x.size,), order),
            lax.rev(x, order[:2]),
            lax.slice(x, starts, x.shape, strides),
            lax.pad(x, fill, pads),
            lax.concatenate([x, x, x], order[0]),
            lax.broadcast_in_dim(x, (2, *x.shape, 3), range(1, x.ndim + 1)),
            lax.broadcasted_iota(np.int32, x.shape, order[0]),
        )

    check_against_xla(move, x, dtype(1))


@properties
@given(st.data(), DTYPES, st.booleans())
def test_dynamic_slices(data, dtype, are_known):
    x = noise(*draw_shape(data), dtype=dtype)
    update = noise(*(data.draw(st.integers(0, n)) for n in x.shape), dtype=dtype, seed=1)
    starts = np.array(ints(data, x.ndim, -8, 8), np.int32)

    def both(x, given):
        at = list(starts if are_known else given)
        return lax.dynamic_slice(x, at, update.shape), lax.dynamic_update_slice(x, update, at)

    check_against_xla(both, x, starts)


def draw_indexing(data):
    """An operand, indices, the sizes of a slice, and the five lists of dimension numbers."""
    x = noise(*draw_shape(data, most=4))
    roles = [data.draw(st.sampled_from("wwcb")) for _ in x.shape]
    collapsed, shared = ([i for i, r in enumerate(roles) if r == role] for role in "cb")
    sizes = [
        data.draw(st.integers(1, n)) if r == "w" else 1 for n, r in zip(x.shape, roles, strict=True)
    ]
    indexed = shuffle(data, set(range(x.ndim)) - set(shared))[: data.draw(st.integers(1, 3))]
    assume(indexed)
    batch = [*draw_shape(data, 0, 2, 4), *(x.shape[axis] for axis in shared)]
    rank = len(batch) + roles.count("w")
    window = sorted(shuffle(data, range(rank))[: roles.count("w")])
    indices = noise(*batch, len(indexed), dtype=np.int32) // 3 + 1
    lists = window, collapsed, indexed, shared, range(len(batch) - len(shared), len(batch))
    return x, indices, sizes, list(map(tuple, lists))


@properties
@given(st.data(), st.sampled_from(["clip", "fill"]))
def test_gather(data, mode):
    x, indices, sizes, lists = draw_indexing(data)
    numbers = lax.GatherDimensionNumbers(*lists)
    check_against_xla(
        lambda x, indices: lax.gather(x, indices, numbers, sizes, mode=mode), x, indices
    )


@properties
@given(st.data(), st.sampled_from(["scatter", "scatter_add", "scatter_mul", "scatter_max"]))
def test_scatter(data, kind):
    x, indices, sizes, lists = draw_indexing(data)
    updates = noise(*lax.gather(x, indices, lax.GatherDimensionNumbers(*lists), sizes).shape)
    numbers = lax.ScatterDimensionNumbers(*lists)
    check_against_xla(
        lambda *arguments: getattr(lax, kind)(*arguments, numbers), x, indices, updates
    )


@properties
@given(st.data(), DTYPES)
def test_reductions(data, dtype):
    x = noise(*draw_shape(data, longest=20), dtype=dtype)
    axes = tuple(shuffle(data, range(x.ndim))[: data.draw(st.integers(0, 3))])
    last = x.ndim - 1

    def reduce(x):
        results = [f(x, axis=axes) for f in (jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all)]
        results += [jnp.argmax(x, 0), jnp.argmin(x, last)]
        whole = x.astype(np.int32)
        results.append(lax.reduce(whole, np.int32(0), lax.bitwise_xor, axes))
        return results, jnp.cumsum(x, 0), lax.cummax(whole, last, reverse=True)

    check_against_xla(reduce, x, tolerance=1e-4)


def test_an_initial_value_counts_once():
    reduce = tencast.jit(lambda x, first: lax.reduce(x, first, lax.add, (0,)))
    assert reduce(np.arange(100), 7) == 4957


def test_reductions_with_nan():
    x = noise(3, 70)
    x[1, [40, 5, 21]] = np.nan
    check_against_xla(
        lambda x: (jnp.argmax(x, 1), jnp.argmin(x, 1), x.max(1), lax.cumlogsumexp(x, 1)), x
    )


@properties
@given(st.data(), st.sampled_from([(lax.add, 0), (lax.max, -np.inf), (jnp.logaddexp, -np.inf)]))
def test_reduce_window(data, monoid):
    x = noise(*draw_shape(data, longest=9))
    sizes, strides, *dilations = (ints(data, x.ndim, 1, most) for most in (3, 3, 2, 2))
    padding = draw_padding(data, x.ndim, 0)
    combine, first = monoid[0], np.float32(monoid[1])
    check_against_xla(
        lambda x: lax.reduce_window(x, first, combine, sizes, strides, padding, *dilations), x
    )


@properties
@given(st.data())
def test_the_gradient_of_a_pool(data):
    x = np.round(noise(*(n + 6 for n in draw_shape(data))) * 2)  # with ties
    sizes, strides = ints(data, x.ndim, 1, 7), ints(data, x.ndim, 1, 3)
    padding = data.draw(st.sampled_from(["VALID", "SAME"]))
    pool = lambda x: lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding)  # noqa: E731
    check_against_xla(with_gradient(pool), x)


@properties
@given(st.data(), DTYPES)
def test_sort(data, dtype):
    x = noise(*draw_shape(data, longest=12), dtype=dtype)
    if dtype == np.float32:
        x.flat[::5], x.flat[::7] = np.nan, -0.0
    axis, keys = data.draw(st.integers(0, x.ndim - 1)), data.draw(st.integers(1, 2))
    k = data.draw(st.integers(0, x.shape[-1]))
    other = noise(*x.shape, dtype=np.int32, seed=1)
    check_against_xla(
        lambda x, y: (lax.sort((x, y), axis, num_keys=keys), lax.top_k(y, k)), x, other
    )


@properties
@given(st.data(), st.sampled_from([lax.approx_max_k, lax.approx_min_k]))
def test_approximate_top_k(data, top):
    x = noise(*draw_shape(data, longest=12))
    axis = data.draw(st.integers(0, x.ndim - 1))
    k = data.draw(st.integers(1, x.shape[axis]))
    check_against_xla(lambda x: tuple(top(x, k, axis)), x)


@properties
@given(st.data(), st.sampled_from([np.float32, np.int8]), st.sampled_from([0, 1, 2]))
def test_dot_general(data, dtype, constant):
    batch, summed, *free = (draw_shape(data, 0, 2, longest) for longest in (3, 12, 9, 9))
    operands, axes = [], []
    for seed, own in enumerate(free):
        order = shuffle(data, range(len(batch + summed + own)))
        operands.append(noise(*batch, *summed, *own, dtype=dtype, seed=seed).transpose(order))
        axes.append([order.index(axis) for axis in range(len(batch + summed))])
    numbers = [[each[len(batch) :] for each in axes], [each[: len(batch)] for each in axes]]
    wide = np.int32 if dtype == np.int8 else None

    def multiply(*given):
        lhs, rhs = (operands[i] if i == constant else given[i] for i in range(2))
        return lax.dot_general(lhs, rhs, numbers, preferred_element_type=wide)

    check_against_xla(multiply, *operands, tolerance=1e-4)


@properties
@given(st.data())
def test_convolution_and_its_gradients(data):
    spatial = tuple(n + 4 for n in draw_shape(data, 0, 2))
    rank, groups = len(spatial), data.draw(st.integers(1, 3))
    items, channels, features = ints(data, 3, 1, 3)
    by_batch = data.draw(st.booleans())
    shapes = [(items * groups, channels) if by_batch else (items, channels * groups)]
    shapes = [shapes[0] + spatial, (features * groups, channels, *ints(data, rank, 1, 2))]
    orders = [shuffle(data, range(rank + 2)) for _ in range(3)]
    x, w = (noise(*shape).transpose(order) for shape, order in zip(shapes, orders, strict=False))
    numbers = lax.ConvDimensionNumbers(*(tuple(np.argsort(order).tolist()) for order in orders))
    strides, *dilations = (ints(data, rank, 1, 2) for _ in range(3))
    counts = (1, groups) if by_batch else (groups, 1)
    settings = strides, draw_padding(data, rank), *dilations, numbers, *counts
    convolve = with_gradient(lambda x, w: lax.conv_general_dilated(x, w, *settings))
    check_against_xla(convolve, x, w, tolerance=1e-4)


@properties
@given(st.data())
def test_triangular_solve(data):
    batch, (size, count) = draw_shape(data, 0, 2, 2), ints(data, 2, 1, 6)
    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    flags = {name: data.draw(st.booleans()) for name in names}
    a = noise(*batch, size, size) / 3 + 2 * np.eye(size, dtype=np.float32)
    b = noise(*batch, *((size, count) if flags["left_side"] else (count, size)))
    check_against_xla(lambda a, b: lax.linalg.triangular_solve(a, b, **flags), a, b, tolerance=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (3, 12, 12)])
def test_linear_algebra(shape):
    def solve(a, b):
        square = a @ a.mT + jnp.eye(shape[-1])
        factors = jnp.linalg.cholesky(square), jnp.linalg.cholesky(-square), lax.linalg.lu(a)
        gradient = jax.grad(lambda a: jnp.linalg.solve(a, b).sum())(square)
        return factors, jnp.linalg.solve(a, b), jnp.linalg.slogdet(a), gradient

    check_against_xla(solve, noise(*shape), noise(*shape[:-1], 2), tolerance=1e-3)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_lu_of_what_is_not_regular(shape):
    a = noise(*shape)
    a[:, 1] = 0
    check_against_xla(lax.linalg.lu, a)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "unroll"), [(0, 1), (1, 1), (11, 1), (11, 4)])
def test_scan_and_its_gradient(length, unroll, reverse):
    def run(w, xs):
        def step(state, x):
            state = jnp.tanh(state @ w + x)
            return state, state.sum()

        last, sums = lax.scan(step, jnp.ones(6), xs, reverse=reverse, unroll=unroll)
        return jnp.concatenate([last, sums])

    check_against_xla(with_gradient(run), noise(6, 6) / 3, noise(length, 6))


@pytest.mark.parametrize("n", [-1, 0, 1, 2, 27])
def test_loops_and_branches(n):
    def collatz(pair):
        return lax.cond(pair[0] % 2 == 0, lambda x: x // 2, lambda x: 3 * x + 1, pair[0]), pair[
            1
        ] + 1

    def shift(i, rows):
        return lax.dynamic_update_slice(rows, jnp.full((1, 2), i), ((i + 1) % 4, 0))

    def run(n, x):
        steps = lax.while_loop(lambda pair: pair[0] > 1, collatz, (n, 0))
        chosen = lax.switch(n, [jnp.sin, jnp.cos, lambda x: x * 2], x)
        counted = lax.fori_loop(0, n, lambda i, x: x.at[i % 3].add(i), x)
        return steps, chosen, counted, lax.fori_loop(0, 4, shift, jnp.zeros((4, 2), int))

    check_against_xla(run, n, noise(3))
    check_against_xla(jax.vmap(run, (0, None)), np.array([n, 6, 3], np.int32), noise(3))
