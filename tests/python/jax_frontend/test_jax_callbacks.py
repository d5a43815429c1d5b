"""Callbacks under `tencast.jit`: what they get, when they run, and how they fail."""

import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.errors import JaxRuntimeError
from jax.experimental import io_callback

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise, run_xla
from tencast import _native


def on_host(function, x):
    return jax.pure_callback(function, jax.typeof(x), x, vmap_method="expand_dims")


def make_diary(ordered):
    """A function with effects in every kind of region, and the list of what it has done."""
    entries = []

    def note(label, *values):
        def write(*seen):
            entries.append((label, *(np.asarray(x).tolist() for x in seen)))

        io_callback(write, None, *values, ordered=ordered)

    def step(total, x):
        note("step", total, x)
        note("same")
        note("same")
        lax.cond(x % 2 == 0, lambda: note("even", x), lambda: None)
        return total + x, total

    def goes_on(i):
        jax.debug.callback(lambda: entries.append(("test",)))
        return i < 2

    def function(state, xs):
        note("first", jnp.arange(3) * 2)
        total, partial = lax.scan(step, 0, xs)
        lax.switch(total % 3, [lambda side=side: note(side) for side in "abc"])
        lax.while_loop(goes_on, lambda i: i + 1, 0)
        lax.fori_loop(0, 2, lambda i, _: note("turn", i), None)
        io_callback(lambda: entries.append(("unused",)) or 1, jax.typeof(1), ordered=ordered)
        note("last", state)
        return state + 1, partial

    return function, entries


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_effects_happen_once_each_and_in_order(ordered, device):
    function, entries = make_diary(ordered)
    compiled = tencast.jit(function, donate_argnums=0, device=device)
    expected = [("first", [0, 2, 4])]
    for total, x in (0, 1), (1, 2), (3, 4):
        expected += [("step", total, x), ("same",), ("same",), *[("even", x)] * (x % 2 == 0)]
    expected += [("b",), *[("test",)] * 3, ("turn", 0), ("turn", 1), ("unused",), ("last", [1, 1])]
    for _ in range(3):
        entries.clear()
        state = jnp.ones(2)
        after, partial = compiled(state, np.int32([1, 2, 4]))
        assert entries == expected
        assert (after.tolist(), partial.tolist(), state.is_deleted()) == ([2, 2], [0, 1, 3], True)


def test_printing_needs_no_result(capsys):
    def function(x):
        jax.vmap(lambda one: jax.debug.print("{} of {n}", one, n=x.size, ordered=True))(x)
        jax.debug.print("done")

    assert tencast.jit(function)(jnp.arange(2)) is None
    assert capsys.readouterr().out == "0 of 2\n1 of 2\ndone\n"


def test_tokens_stay_inside_the_function():
    def function(x):
        token = lax.after_all(lax.create_token(), lax.create_token())
        return lax.fori_loop(0, 3, lambda _, state: (state[0], 2 * state[1]), (token, x))

    assert tencast.jit(lambda x: function(x)[1])(1.0) == 8
    with pytest.raises(tencast.Error, match="a token cannot be an argument or a result"):
        tencast.jit(function)(1.0)


def test_results_are_never_folded_or_shared():
    counts = iter(range(100))

    def function():
        def draw():
            return io_callback(lambda _: np.int32(next(counts)), jax.typeof(0), jnp.ones(2))

        return draw(), draw(), lax.map(lambda _: 2 * draw(), jnp.arange(2))

    compiled = tencast.jit(function)
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(compiled())) == (0, 1, [4, 6])
    assert compiled()[0] == 4


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_type_and_layout_passes_both_ways(device):
    kept = []

    def reverse(arrays):
        kept.append(arrays)
        return [np.asarray(x).T for x in arrays]

    def function(x, key):
        types = jnp.bfloat16, jnp.float16, bool, jnp.uint8, jnp.int4, jnp.float8_e4m3fn
        parts = [x[:, 1:] * 2, x[:, :1] + 1]
        arrays = [*(abs(x).astype(t) for t in types), *parts, x.T, x[:0], x[0, 0], x + 1j * x[::-1]]
        arrays += [jax.random.key_data(key), jnp.eye(2)]
        shapes = [jax.ShapeDtypeStruct(a.shape[::-1], a.dtype) for a in arrays]
        *real, z, bits, eye = jax.pure_callback(reverse, shapes, arrays)
        wide = [a.astype(np.float32) for a in real]
        return wide, z.real, z.imag, bits, jnp.concatenate([*parts, eye], axis=1)

    x, key = 2 * noise(2, 3), jax.random.key(5)
    compiled = tencast.jit(function, device=device)
    assert_close(compiled(x, key), run_xla(function, x, key), 0)
    compiled(-x + 1, key)
    assert_close(kept[0], kept[1], 0)


def test_a_callback_serves_a_gradient_in_a_batched_loop():
    @jax.custom_vjp
    def sine(x):
        return on_host(np.sin, x)

    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * on_host(np.cos, x),))

    def loss(x):
        return lax.scan(lambda y, _: (sine(y) + x, None), x, length=3)[0].sum()

    check_against_xla(jax.vmap(jax.value_and_grad(loss)), noise(4, 3))


def test_a_pure_callback_runs_only_where_it_is_needed():
    def refuse(x):
        raise AssertionError

    def function(x):
        def step(state):
            return state[0] + 1, on_host(refuse, state[1])

        count, _ = lax.while_loop(lambda state: state[0] < 3, step, (x, x))
        return lax.cond(x > 0, lambda: on_host(refuse, x), lambda: count)

    assert tencast.jit(function)(-1.0) == 3


def misbehave(x):
    if x == 1:
        raise KeyError("the user's message")
    if x == 4:
        signal.raise_signal(signal.SIGINT)
    return np.zeros(2 if x == 2 else (), np.int8 if x == 3 else np.float32)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_failure_ends_the_call_and_spoils_nothing(device):
    later = []

    def function(x):
        y = lax.fori_loop(0, 3, lambda _, y: y + io_callback(misbehave, jax.typeof(x), x), x)
        jax.debug.callback(later.append, y)
        return y

    compiled = tencast.jit(function, device=device)
    for x, kind, message in [
        (1, JaxRuntimeError, 'KeyError: "the user\'s message"'),
        (2, JaxRuntimeError, "Incorrect output shape"),
        (3, JaxRuntimeError, "Incorrect output dtype"),
        (4, KeyboardInterrupt, None),
    ]:
        with pytest.raises(kind, match=message):
            compiled(np.float32(x))
        assert compiled(np.float32(9)) == 9
    assert later == [9] * 4


def test_a_callback_may_call_its_own_function():
    weights = noise(128, 128)

    @tencast.jit
    def factorial(n):
        product = weights @ (n * weights)  # It is live across the inner call, and takes threads.
        rest = lax.cond(n > 1, lambda: on_host(lambda m: factorial(m)[0], n - 1), lambda: 1.0)
        return n * rest, product[0]

    value, row = factorial(np.float32(4))
    assert value == 24
    assert_close(row, 4 * (weights @ weights)[0], 1e-3)


def test_calls_of_several_threads_are_in_their_callbacks_at_once():
    barrier = threading.Barrier(3, timeout=60)

    def meet(x):
        barrier.wait()
        if x == 1:
            raise ValueError("only one")
        return x

    compiled = tencast.jit(lambda x: 2 * x + on_host(meet, x))
    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(compiled, np.float32(x)) for x in range(3)]
    assert (calls[0].result(), calls[2].result()) == (0, 6)
    assert "only one" in str(calls[1].exception())


def test_cached_code_calls_each_functions_own_callback(tmp_path, monkeypatch):
    monkeypatch.setenv("TENCAST_CACHE_DIR", str(tmp_path))
    results = []
    for host in np.negative, np.square:
        results.append(tencast.jit(lambda x, host=host: on_host(host, x), cache=True)(3.0))
    assert results == [-3, 9]


def test_a_callback_goes_with_its_function():
    def negate(x):
        return -x

    assert tencast.jit(lambda x, host=negate: on_host(host, x))(1.0) == -1
    alive = weakref.ref(negate)
    del negate
    jax.clear_caches()
    gc.collect()
    assert alive() is None


def test_a_call_that_needs_much_room_repeats_no_callback():
    """Without callbacks, a call on a GPU starts again when a size outgrows its first room."""
    text = b"""
    "func.func"() <{function_type = () -> tensor<?xi32>, sym_name = "main"}> ({
      %n = "stablehlo.custom_call"() <{call_target_name = "tencast.callback"}> {index = 0}
          : () -> tensor<1xi32>
      %y = "stablehlo.dynamic_iota"(%n) <{iota_dimension = 0}> : (tensor<1xi32>) -> tensor<?xi32>
      "func.return"(%y) : (tensor<?xi32>) -> ()
    }) : () -> ()"""
    sizes = [100_000, 3]
    options = {"device": "cuda", "dims": {"dynamic_iota:size": (0, 200_000)}}
    session = _native.Session(text, False, options)
    with pytest.raises(tencast.Error, match=r"only tencast\.jit"):
        session.run({})
    _native.set_callbacks(session, (lambda _: [np.int32(sizes.pop(0)).tobytes()],))
    assert (len(session.run({})[0]), sizes) == (100_000, [3])
