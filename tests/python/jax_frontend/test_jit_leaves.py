"""Calls remember arrays, signatures and reserved results. None of that may go stale."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tencast
from helpers.against_xla import assert_close, noise

increment = tencast.jit(lambda leaves: jax.tree.map(lambda x: x + 1, leaves))


def test_a_repeated_call_runs_no_python(monkeypatch):
    leaves = [jnp.ones((2, 2)), jnp.ones(2, jnp.bfloat16), noise(2), np.int8(1), 1, 1.0]
    calls = [(leaves,), ({"a": jnp.ones(2000)},)]
    expected = [increment(*arguments) for arguments in calls]
    monkeypatch.setattr(type(increment), "_dispatch", None)
    assert_close([increment(*arguments) for arguments in calls], expected, 0)


def test_a_new_array_at_the_address_of_a_dead_one():
    for value in range(60):
        shape, dtype = [((2,), "f"), ((3,), "f"), ((2,), "i")][value % 3]
        given = np.full(shape, value, dtype)
        x = jnp.array(given)
        assert_close([increment(x) for _ in range(3)], [given + 1] * 3, 0)
        del x


@pytest.mark.parametrize("donated", [(), 0])
def test_an_array_that_is_deleted_between_calls(donated):
    f = tencast.jit(lambda xs: [x + 1 for x in xs], donate_argnums=donated)
    for delete in lambda x: x.delete(), jax.jit(jnp.negative, donate_argnums=0):
        sound, x = f(f([jnp.zeros(2), jnp.zeros(2)]))
        delete(x)
        with pytest.raises(RuntimeError, match="Array has been deleted"):
            f([sound, x])
        assert sound.tolist() == [2, 2]


def test_an_array_that_xla_is_still_computing():
    late = jax.jit(lambda w: jax.lax.fori_loop(0, 20, lambda _, w: jnp.sin(w @ w), w)[0, :2])
    w = noise(200, 200)
    expected = np.asarray(late(w)) + 1
    for f in increment, tencast.jit(lambda x: x + 1, donate_argnums=0):
        assert_close([f(late(w)) for _ in range(2)], [expected] * 2, 0)


def test_no_array_is_kept_alive_or_shown_before_its_time():
    gc.collect()
    before = len(jax.live_arrays())
    references = [weakref.ref(x := jnp.asarray(noise(2))), weakref.ref(increment(x))]
    del x
    assert [reference() for reference in references] == [None, None]
    assert len(jax.live_arrays()) == before


@pytest.mark.parametrize("donated", [(), 0])
def test_threads_get_results_of_their_own(donated):
    f = tencast.jit(lambda x, step: x + step, donate_argnums=donated)

    def count(step):
        x, history = jnp.zeros(2, int), []
        for _ in range(200):
            x = f(x, step)
            history.append(jax.device_get(x) if donated == 0 else x)
        return [int(np.asarray(x)[1]) for x in history]

    with ThreadPoolExecutor(4) as pool:
        for step, counted in enumerate(pool.map(count, range(1, 5)), 1):
            assert counted == list(range(step, 201 * step, step))


def test_more_signatures_than_shortcuts():
    f = tencast.jit(lambda x, tag: None if tag else x + 1, static_argnums=1)
    for _ in range(2):
        assert [f(1, tag) for tag in range(20)] == [2] + [None] * 19
