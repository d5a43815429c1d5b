"""`tencast.jit` flushes denormals as XLA does, and only during its calls."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tencast
from helpers.against_xla import assert_close, noise, run_xla

TINY = np.float32(1e-40)


def is_flushing():
    return np.float32(1e-30) * np.float32(1e-10) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_operands_and_results_are_flushed_on_every_thread(dtype, tmp_path):
    def f(x, y):
        return x * 0.25, y * 1e20, y > 0

    least = np.finfo(dtype).tiny
    x, y = np.full(400_000, least, dtype), np.full(400_000, least / 4, dtype)
    kept = f(x, y)
    with jax.enable_x64(True):
        assert not any(np.any(result) for result in run_xla(f, x, y))
        for threads in 1, 3:
            assert not any(np.asarray(y).any() for y in tencast.jit(f, threads=threads)(x, y))
            assert not is_flushing()
        # These share the pool's threads with the last.
        assert_close(tencast.jit(f, threads=3, flush_denormals=False)(x, y), kept, 0)
        tencast.export(f, x, y, output_dir=tmp_path)
    outputs = tencast.InferenceSession(tmp_path, threads=3).run(None, {"x": x, "y": y})
    assert_close(tuple(outputs), kept, 0)


def test_copies_constants_and_narrow_types_keep_their_denormals():
    halves = np.arange(1, 2048, dtype=np.uint16).view(np.float16)
    bytes_ = np.arange(1, 16, dtype=np.uint8)
    eights = [bytes_.view(dtype) for dtype in (jnp.float8_e4m3fn, jnp.float8_e5m2)]

    def f(x, narrow, wide):
        moved = x[::-1], -x, x.astype(jnp.bfloat16), jnp.nextafter(x, 1)
        folded = jnp.asarray(TINY * np.float32([1, 2])) * 1e30
        converted = [(n.astype("f"), w.astype(n.dtype), n + n) for n, w in zip(narrow, wide)]  # noqa: B905
        return moved, folded, converted

    narrow = [halves, *eights]
    x = np.float32([0, -0.0, TINY, -TINY, 1e-45, 1, -np.inf])
    arguments = x, narrow, [n.astype("f") for n in narrow]
    assert_close(tencast.jit(f)(*arguments), run_xla(f, *arguments), 0)
    with np.errstate(over="ignore"):
        ours, exact = (f(x[:, None], x) for f in (tencast.jit(jnp.nextafter), np.nextafter))
    assert_close(ours.view(np.int32), exact.view(np.int32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_functions_lose_nothing_but_denormals(dtype):
    unary = [
        jnp.exp,
        jnp.expm1,
        jnp.log,
        jnp.log1p,
        jnp.sqrt,
        lax.rsqrt,
        jnp.cbrt,
        jnp.sin,
        jnp.tan,
    ]
    unary += [jnp.tanh, jnp.sinh, jnp.arcsin, jnp.arctan, jnp.arcsinh, jnp.arctanh, lax.erf]
    unary += [lax.erfc, lax.logistic, lambda x: x / 3e38]

    def f(x, y):
        return [g(x) for g in unary] + [g(x, y) for g in (jnp.power, jnp.arctan2, jnp.fmod)]

    limits = np.finfo(dtype)
    small = limits.tiny * 2 ** np.linspace(0, 60, 2000)
    sizes = [small, 1 / small, 2 ** np.linspace(-9, 9.6, 4000), np.linspace(8.5, 27.5, 500)]
    x = np.concatenate([sign * size for size in sizes for sign in (1, -1)]).astype(dtype)
    x, y = np.tile(x, 2), np.concatenate([np.roll(x, 7), noise(x.size, dtype=dtype)])
    with jax.enable_x64(True):
        flushed, kept = (tencast.jit(f, flush_denormals=mode)(x, y) for mode in (True, False))
    for index, pair in enumerate(zip(flushed, kept, strict=True)):
        np.testing.assert_allclose(*pair, 4 * limits.eps, limits.tiny, err_msg=f"function {index}")


def test_the_mode_is_restored_for_a_signal_s_handler_and_after_an_error():
    def stop(*_):
        raise TimeoutError(is_flushing())

    spin = tencast.jit(lambda n: lax.while_loop(lambda x: x < n, jnp.cos, 0.0))
    spin(0.0)
    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(TimeoutError, match="False"):
            spin(2.0)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert not is_flushing()
