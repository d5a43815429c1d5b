"""`tencast.jit` means `jax.jit`: its signatures, results, donation, caches and switches."""

import copy
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout

import tencast
from helpers.against_xla import assert_close, noise, step
from tencast import _native

both = pytest.mark.parametrize("jit", [tencast.jit, jax.jit], ids=["tencast", "jax"])


@pytest.fixture
def sessions(monkeypatch):
    """Those that are opened during the test."""

    def record(*args, **kwargs):
        opened.append(real(*args, **kwargs))
        return opened[-1]

    opened, real = [], _native.Session
    monkeypatch.setattr(_native, "Session", record)
    return opened


def test_pytrees_keywords_and_static_arguments(sessions):
    def f(params, x, power, *, shift=1.0, mode="a", unused=None):
        y = (params["w"] @ x + params["more"][1]) ** power
        return {"y": y + shift if mode == "a" else -y, "same": (x, None, x)}

    options = {"static_argnames": ("power", "mode")}
    ours, theirs = tencast.jit(**options)(f), jax.jit(f, **options)
    params = {"w": jnp.asarray(noise(4, 3)), "more": [noise(2), 0.5]}
    for args, kwargs in [
        ((noise(3), 2), {}),
        ((noise(3, seed=1), 2), {}),
        ((jnp.ones(3), 2), {}),
        ((noise(3), 3), {"shift": 2, "unused": noise(7)}),
        ((noise(3).astype(np.float64),), {"power": 2, "mode": "b"}),
    ]:
        assert_close(ours(params, *args, **kwargs), theirs(params, *args, **kwargs))
    assert len(sessions) == 3
    with pytest.raises(ValueError, match="hashable"):
        ours(params, noise(3), [2])


def test_weak_types_and_64_bits_are_part_of_the_signature():
    f, x = tencast.jit(lambda x, y: x * y), np.ones(2, np.float16)
    assert [f(x, y).dtype for y in (2.0, np.float32(2))] == [np.float16, np.float32]
    assert f(np.ones(2), 2).dtype == np.float32
    with jax.enable_x64(True):
        assert f(np.ones(2), 2).dtype == np.float64


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_, jnp.bfloat16])
def test_closed_over_weights_and_the_disk_cache(dtype, sessions):
    for seed in (0, 1, 0):
        first, second = noise(50, 40, dtype=dtype, seed=seed), noise(40, 50, seed=2)
        inner = jax.jit(lambda x, second=second: x @ second)
        f = tencast.jit(lambda x, w=first, inner=inner: inner(x @ w.astype(x.dtype)), cache=True)
        x = noise(3, 50)
        assert_close(f(x), x @ first.astype(x.dtype) @ second, 1e-4, 1e-4 * abs(f(x)).max())
    assert [session.compilations() for session in sessions] == [1, 1, 0]


def test_keys_methods_and_transformations_around_it():
    class Scaler:
        @tencast.jit(static_argnums=0)
        def __call__(self, x):
            return 3 * x * x

    assert Scaler()(2.0) == jax.grad(Scaler())(2.0) == 12
    key = jax.random.key(1)
    assert (tencast.jit(jax.random.split)(key) == jax.random.split(key)).all()
    assert tencast.jit(jax.grad(lambda n: 1.0 * n, allow_int=True))(3).dtype == jax.float0
    assert tencast.jit(lambda x: None)(1) is None


def test_a_closure_stays_off_the_disk_unless_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("TENCAST_CACHE_DIR", str(tmp_path))
    secret = noise(2000)
    for cache in ({}, {"cache": True}):
        assert tencast.jit(lambda i: jnp.asarray(secret)[i], **cache)(5) == secret[5]
        assert bool(list(tmp_path.iterdir())) == bool(cache)


@both
def test_equal_static_arguments_of_other_types_differ(jit):
    f = jit(lambda x, n: x * n, static_argnums=-1)
    assert [f(np.True_, n).dtype for n in (1, 1.0, True)] == [np.int32, np.float32, np.bool_]


@both
def test_results_keep_weak_types(jit):
    rate = jit(lambda s: 0.1 * s)(2.0)
    scaled = jit(lambda p, r: p * r)(jnp.ones(2, jnp.bfloat16), rate)
    assert (rate.weak_type, scaled.weak_type, scaled.dtype) == (True, False, jnp.bfloat16)


@both
def test_a_result_never_changes(jit):
    x = noise(64)
    same = total = jit(lambda x: x)(x.copy())
    total += 1
    assert_close(same, x, 0)
    assert isinstance(same, jax.Array)
    assert not np.asarray(same).flags.writeable


def test_a_result_shares_no_memory_with_an_argument_or_a_closure():
    x, closed = noise(2000), noise(2000, seed=1)
    f = tencast.jit(lambda x: (x, closed))
    results = f(x)
    x[:] = closed[:] = 0
    assert_close(results, (noise(2000), noise(2000, seed=1)), 0)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (300_000,)])
@pytest.mark.parametrize("donated", [(), 0])
def test_results_of_each_type_and_size_go_in_again(shape, donated):
    types = ["f4", "f2", "u1", bool, jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4]
    arrays = [noise(*shape, dtype=np.int8).clip(0, 3).astype(dtype) for dtype in types]
    f = tencast.jit(lambda arrays: [jnp.flip(x) for x in arrays], donate_argnums=donated)
    once = f(arrays)
    assert_close(jax.tree.map(np.array, once), [np.flip(x) for x in arrays], 0)
    assert_close(f(once), arrays, 0)
    assert {x.is_deleted() for x in once} == {donated == 0}


def test_small_results_share_no_memory():
    f = tencast.jit(lambda x: [x, x, x + 1, x + 1, x * 0, x * 0])
    results = [f(np.float32(x)) for x in (1, 2)]
    assert jax.device_get(results) == [[1, 1, 2, 2, 0, 0], [2, 2, 3, 3, 0, 0]]
    assert len(set(get_addresses(results))) == 12


@both
@pytest.mark.parametrize("donated", [(), 0])
def test_arguments_in_other_layouts(jit, donated):
    f, x = jit(lambda x: x + 1, donate_argnums=donated), noise(3, 4)
    rows = jax.device_put(x, jax.devices()[0])
    columns = jax.device_put(x, Format(Layout((1, 0)), rows.sharding))
    assert columns.format != rows.format
    for argument in rows, columns, np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2]:
        assert_close(f(argument), x + 1, 0)


def test_arguments_on_other_devices():
    program = """if True:
        import jax, numpy as np, tencast
        jax.config.update("jax_num_cpu_devices", 2)
        f = tencast.jit(lambda x: x[::-1] + 1, donate_argnums=0)
        halves = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "a"), jax.P("a"))
        for place in *jax.devices(), halves:
            y = f(f(x := jax.device_put(np.arange(2), place)))
            print(y, y.device.id, x.is_deleted())
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[2 3] 0 True", "[2 3] 1 True", "[2 3] 0 True"]


def test_a_repeated_call_heeds_a_transformation_around_it():
    f, x = tencast.jit(jnp.sin), jnp.zeros(2)
    assert_close([f(x), f(x)], [x, x], 0)
    assert "sin" in str(jax.make_jaxpr(lambda: f(x))())


@both
def test_results_are_committed_if_an_argument_is(jit):
    f, x = jit(lambda x, unused: x + 1), jnp.ones(2)
    fixed = jax.device_put(x, jax.devices()[0])
    results = f(x, x), f(fixed, x), f(x, fixed), f(np.ones(2), 1)
    assert [result.committed for result in results] == [False, True, False, False]


@both
@pytest.mark.parametrize(
    ("argument", "error"),
    [
        (2**40, OverflowError),
        ("text", TypeError),
        (jax.ShapeDtypeStruct((), "f"), TypeError),
        (np.ma.masked_array([1.0], [True]), ValueError),
    ],
)
def test_bad_arguments(jit, argument, error):
    f = jit(lambda x: x + 1)
    assert f(1) == 2
    with pytest.raises(error):
        f(argument)


def get_addresses(tree):
    return [leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(tree)]


def test_donated_results_are_updated_in_place():
    ours, x = tencast.jit(step, donate_argnums=0), noise(5, 4)
    given = {"w": noise(4, 3), "b": noise()}
    params, expected = ours(given, x)[1], step(given, x)[1]
    addresses = get_addresses(params)
    for _ in range(3):
        (loss, params), (wanted, expected) = ours(params, x), step(expected, x)
        assert_close((loss, params), (wanted, expected))
        assert get_addresses(params) == addresses
    assert_close(given, {"w": noise(4, 3), "b": noise()}, 0)


@both
@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
def test_what_was_donated_is_deleted(jit):
    f = jit(
        lambda x, key, odd, _: (x + odd.sum(), jax.random.fold_in(key, 1)), donate_argnums=range(4)
    )
    arguments = jnp.ones(3), jax.random.key(0), jnp.ones(9), jnp.ones(3)
    for _ in range(2):
        results = f(*arguments)
        assert [x.is_deleted() for x in arguments] == [True, True, False, False]
        with pytest.raises((RuntimeError, ValueError), match="deleted"):
            f(*arguments)
        arguments = *results, *arguments[2:]
    assert arguments[0].tolist() == [19] * 3


@pytest.mark.parametrize(
    "snap",
    [
        jax.device_get,
        lambda x: np.asarray(x)[1:],
        np.from_dlpack,
        lambda x: np.asarray(memoryview(x)),
        lambda x: jax.device_put(np.asarray(x)),
        copy.copy,
    ],
)
def test_donation_leaves_snapshots_alone(snap):
    f, x, history = tencast.jit(lambda x: x + 1, donate_argnums=0), jnp.zeros(2), []
    for _ in range(3):
        x = f(x)
        history.append(snap(x))
    assert [float(seen[0]) for seen in history] == [1, 2, 3]


def test_a_result_of_jax_is_updated_in_place():
    x = jnp.arange(1000.0) + 1
    addresses = get_addresses(x)
    y = tencast.jit(lambda x: x * 2, donate_argnums=0)(x)
    assert (get_addresses(y), y[-1]) == (addresses, 2000)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_donation_in_a_forked_child():
    f, x = tencast.jit(lambda xs: [x + 1 for x in xs], donate_argnums=0), np.zeros(100_000, "f")
    f(f([x]))
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(int(sum(np.asarray(y)[-1] for n in (1, 2) for y in f(f([x] * n)))))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_donation_spares_what_xla_has_yet_to_read():
    f = tencast.jit(lambda x: x + 1, donate_argnums=0)
    late = jax.jit(lambda x, w: x + 0 * jax.lax.fori_loop(0, 20, lambda _, w: jnp.sin(w @ w), w))
    x, w, history = f(jnp.zeros((200, 200))), noise(200, 200), []
    for _ in range(3):
        history.append(late(x, w))
        x = f(x)
    assert [float(seen[0, 0]) for seen in history] == [1, 2, 3]


@pytest.mark.parametrize("donated", [0, (0, 1)])
def test_an_array_that_is_passed_twice_is_not_written(donated):
    f = tencast.jit(lambda a, b: (a + b[::-1], b - a[::-1]), donate_argnums=donated)
    x = f(noise(99), noise(99))[0]
    before = np.array(x)
    assert_close(f(x, x), (before + before[::-1], before - before[::-1]))


@both
def test_clearing_a_cache_traces_again(jit):
    scale = [1]
    f = jit(lambda x: x * scale[0])
    for clear in (jax.clear_caches, f.clear_cache, jit(f.__wrapped__).clear_cache):
        before = f(1)
        scale[0] += 1
        assert f(1) == before
        clear()
        assert f(1) == scale[0]


def test_programs_last_as_long_as_their_function(monkeypatch):
    from tencast import _dispatch

    def record(*args):
        programs.append(weakref.ref(program := real(*args)))
        return program

    def f(x):
        return x + 1

    programs, real = [], _dispatch.Program
    monkeypatch.setattr(_dispatch, "Program", record)
    assert [tencast.jit(f)(x) for x in (1, 2)] == [2, 3]
    del f
    gc.collect()
    assert [program() for program in programs] == [None]


def test_overlapping_first_calls_trace_and_compile_once(sessions):
    traces, barrier = [], threading.Barrier(16)
    f = tencast.jit(lambda x: traces.append(x.shape) or x * 2)

    def call(index):
        x = (np if index % 2 else jnp).full(3, index, np.int32)
        barrier.wait()
        return int(f(x)[0])

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(16))) == list(range(0, 32, 2))
    assert (len(traces), len(sessions)) == (1, 1)


@both
@pytest.mark.parametrize(
    ("switch", "error", "message"),
    [
        (lambda: jax.debug_nans(True), FloatingPointError, "nan.*log"),
        (lambda: jax.debug_infs(True), FloatingPointError, "inf.*log"),
        (lambda: jax.numpy_rank_promotion("raise"), ValueError, "broadcast"),
        (lambda: jax.numpy_dtype_promotion("strict"), ValueError, "promotion"),
        (lambda: jax.transfer_guard("disallow"), RuntimeError, "host-to-device"),
        (lambda: jax.no_execution(True), RuntimeError, "no_execution"),
    ],
)
def test_switches_apply_to_a_function_that_has_been_compiled(jit, switch, error, message):
    f = jit(lambda x, y: jnp.log(x + y))
    arguments = np.array([[-1, 0]], np.float32), np.zeros(2, np.int32)
    assert np.isnan(f(*arguments)[0, 0])
    with switch(), pytest.raises(error, match=message):
        f(*arguments)


def test_switches_let_a_sound_call_pass():
    f, x = tencast.jit(jnp.log, donate_argnums=0), jnp.ones(2)
    x = f(x) + 1
    with jax.debug_nans(True), jax.transfer_guard("disallow"), jax.no_tracing(True):
        y = f(x)
    assert (x.tolist(), y.tolist()) == ([1, 1], [0, 0])


@both
def test_switches_of_tracing(jit, caplog):
    leaked = []
    with jax.checking_leaks(), pytest.raises(Exception, match="Leaked trace"):
        jit(lambda x: leaked.append(x))(1)
    with jax.no_tracing(True), pytest.raises(RuntimeError, match="no_tracing"):
        jit(lambda x: x)(1)
    with jax.disable_jit():
        assert jit(lambda x: x if x > 0 else -x)(-2) == 2
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        jit(lambda x: x + 1)(1)
    assert "compilation of" in caplog.text


@both
def test_a_reused_key_is_noticed(jit):
    f = jit(jax.random.bits)
    with jax.debug_key_reuse(True):
        f(key := jax.random.key(0))
        with pytest.raises(jax.errors.KeyReuseError):
            f(key)


def test_the_settings_of_random_numbers_are_part_of_the_signature():
    def draw(seed):
        return jax.random.bits(jax.random.key(seed), (4,))

    ours = tencast.jit(draw)
    for is_partitionable in (True, False):
        with jax.threefry_partitionable(is_partitionable):
            assert_close(ours(3), draw(3))
