"""Loops whose kernels are inlined, or that update what they carry in place, agree with XLA."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bench import jax_programs
from jax import lax

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise, run_xla


def scanning(step, start, *shape, dtype=np.float32):
    return lambda start, xs: lax.scan(step, start, xs), (start, noise(12, *shape, dtype=dtype))


def kalman():
    a, h = noise(4, 4) / 3, noise(2, 4)

    def step(state, z):
        x, p = a @ state[0], a @ state[1] @ a.T + jnp.eye(4)
        gain = jnp.linalg.solve(h @ p @ h.T + jnp.eye(2), h @ p).T
        return (x + gain @ (z - h @ x), p - gain @ h @ p), x

    return scanning(step, (noise(4), np.eye(4, dtype=np.float32)), 2)


def bodies():
    """Its differences are gathered from the carried positions."""

    def step(p, push):
        d = p[None] - p[:, None]
        return p + 0.1 * (d * ((d * d).sum(-1, keepdims=True) + 1) ** -1.5).sum(1) + push, p.T

    return scanning(step, noise(3, 3), 3)


def recurrent():
    u, v = noise(7, 21) / 3, noise(3, 21)

    def step(h, x):
        z, r, n = jnp.split(h @ u + x @ v, 3)
        return jax.nn.sigmoid(z) * h + jnp.tanh(n * r), jax.nn.softmax(h)

    return scanning(step, noise(7), 3)


def shuffles():
    def step(x, k):
        padded = jnp.pad(x[::-1], (2, 1))[:5] + jnp.cumsum(jnp.sort(x))
        return (padded.at[k % 5].add(x[(k + 1) % 5]) % 11, (x.argmax(), x > k))

    return scanning(step, noise(5, dtype=np.int32), dtype=np.int32)


def narrow():
    def step(state, x):
        count, flags = state
        return (count * 3 + x, flags[::-1] ^ (count > 0)), count.astype(jnp.bfloat16)

    return scanning(step, (noise(3, dtype=np.int8), noise(3) > 0), 3, dtype=np.int8)


def branches():
    def step(x, u):
        halve = lambda: lax.while_loop(lambda y: abs(y).max() > 0.3, lambda y: y / 2, x)  # noqa: E731
        return lax.cond(u > 0, halve, lambda: x[::-1] + u), x.sum()

    return scanning(step, noise(3))


def swaps():
    return scanning(lambda s, x: ((s[1], s[0] + x, s[2]), s[0]), (noise(2), -noise(2), noise(1)), 2)


def with_a_large_kernel():
    up, down = noise(4, 600), noise(600, 4) / 600

    def step(x, u):
        y = jnp.stack([x[1], x[0] * u, x[3] + x[0], u])
        z = jnp.tanh(y @ up) @ down
        return jnp.stack([z[0] + y[1], z[1], y[2] / 2, z[3] - u]), z.max()

    return scanning(step, noise(4))


def never():
    return lambda x, n: lax.fori_loop(0, n, lambda _, y: y * y, x), (noise(3), np.int32(0))


def large_angles():
    def step(total, x):
        return total + jnp.sin(x[0]) + jnp.cos(x[1]), jnp.sin(x)

    angles = noise(12, 3) * np.float32(10) ** np.arange(-2, 10, dtype=np.float32)[:, None]
    return lambda xs: lax.scan(step, np.float32(0), xs), (angles,)


def gradient():
    integrate, (state, forces) = jax_programs.scan()
    return jax.grad(lambda *xs: (integrate(*xs) ** 2).sum(), (0, 1)), (state, forces[:20])


def run_bundle(folder, function, arguments, **options):
    tencast.export(function, *arguments, name="f", output_dir=folder, emit=["llvm"], **options)
    session = tencast.InferenceSession(folder)
    names = [port.name for port in session.get_inputs()]
    outputs = session.run(
        None, dict(zip(names, map(np.asarray, jax.tree.leaves(arguments)), strict=True))
    )
    return outputs, re.findall(r"define [^\n]*@f_loop_.*?\n}", (folder / "f.ll").read_text(), re.S)


@pytest.mark.parametrize(
    "build",
    [
        kalman,
        bodies,
        recurrent,
        shuffles,
        narrow,
        branches,
        swaps,
        with_a_large_kernel,
        never,
        large_angles,
        gradient,
    ],
)
def test_inlining_changes_no_result(build, tmp_path):
    function, arguments = build()
    inlined, loops = run_bundle(tmp_path / "inlined", function, arguments)
    assert loops
    assert_close(inlined, jax.tree.leaves(run_xla(function, *arguments)), 1e-4)
    called, loops = run_bundle(
        tmp_path / "called", function, arguments, skip_rewrites="flatten-loop"
    )
    assert not loops
    assert_close(inlined, called, 1e-5)


def test_a_small_system_stays_in_registers(tmp_path):
    _, (loop,) = run_bundle(tmp_path, *jax_programs.scan())
    assert "alloca" not in loop
    assert all(
        callee.startswith(("llvm.", "large_")) for callee in re.findall(r"call .*@(.*)\(", loop)
    )


def test_a_donated_argument_is_carried():
    def advance(x, y):
        return lax.fori_loop(0, 5, lambda _, s: s[::-1] + x * y, x)

    x, y = noise(3), noise(3, seed=1)
    assert_close(tencast.jit(advance, donate_argnums=0)(x.copy(), y), jax.jit(advance)(x, y))


def read_later(i, a):
    new = a.at[i].set(a[i - 1] + 1)
    return new.at[0].add(a[i])


def update_rows(i, a):
    rows = a.reshape(-1, 5)
    return rows.at[i].set(rows[i - 1] - rows[i, ::-1]).at[i + 1, 2].mul(2).reshape(-1)


@pytest.mark.parametrize("size", [50, 5000])
@pytest.mark.parametrize(
    "update",
    [
        lambda i, a: a.at[i].set(a[i - 1] / 2 + a[i]),
        lambda i, a: a.at[jnp.stack([i, i + 1])].set(a[jnp.stack([i + 1, i])]),
        lambda i, a: a.at[a[i].astype(int) % 7].add(1),
        lambda i, a: lax.dynamic_update_slice(a, lax.dynamic_slice(a, (i,), (3,)), (i + 1,)),
        lambda i, a: a[::-1] + a * i,
        lambda i, a: a - a[0] / 2,
        lambda i, a: jnp.concatenate([a[1:], a[:1] + 1]),
        lambda i, a: jax.nn.softmax(a) + a,
        lambda i, a: lax.cond(i % 2 == 0, lambda: a.at[i].set(a[0]), lambda: a[::-1]),
        lambda i, a: lax.fori_loop(0, i, lambda j, b: b.at[j].add(a[j + 1]), a),
        read_later,
        update_rows,
    ],
)
def test_a_carried_array_is_overwritten_only_when_it_is_done_with(update, size):
    check_against_xla(lambda a: lax.fori_loop(1, 6, update, a), noise(size), tolerance=1e-4)


def test_carried_arrays_that_read_each_other():
    def step(i, s):
        a, b, c, _ = s
        total = a + b
        return total, a * b, c.at[i].set(a[i]), total

    check_against_xla(
        lambda *s: lax.fori_loop(0, 3, step, s), *(noise(99, seed=n) for n in range(4))
    )


def test_an_update_of_one_element_needs_no_second_array(tmp_path):
    def smooth(x):
        return lax.fori_loop(1, len(x), lambda i, a: a.at[i].add(a[i - 1] / 2), x)

    tencast.export(smooth, noise(10_000), output_dir=tmp_path)
    assert json.loads((tmp_path / "smooth.json").read_text())["memory"]["activations"] < 1000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_registers_survive_the_call_for_a_huge_angle(dtype):
    def step(totals, angle):
        waves = jnp.sin(angle), jnp.cos(angle)
        return [total / 2 + waves[index % 2] for index, total in enumerate(totals)], waves

    with jax.enable_x64(dtype == np.float64):
        angles = np.array([1, 3e9, -2e30, 0.5, 7e6], dtype)
        check_against_xla(lambda *a: lax.scan(step, *a), [*noise(20, dtype=dtype)], angles)
