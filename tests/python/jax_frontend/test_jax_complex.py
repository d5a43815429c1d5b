"""Operations on whole tensors of complex numbers give what XLA gives. Each test is one program."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise, run_xla


def waves(*shape, seed=0, dtype=np.complex64):
    return noise(*shape, dtype=dtype, seed=seed)


def test_arithmetic_conversions_and_constants():
    table, large = waves(3), waves(40, 35, seed=1)

    def f(z, w, x):
        holes = jnp.where(x > 0, z, np.nan)
        return (
            [
                z + w,
                z - x,
                -z * w,
                z / w,
                x / z,
                z**3,
                z**-2,
                z.conj() * 2j,
                abs(z),
                z.real * w.imag,
            ],
            [z == z.at[0].get(), z != w, z < w, z >= z.real, jnp.maximum(z, w), jnp.minimum(z, w)],
            [jnp.where(x > 0, z, 1j), holes * (x > 0), lax.complex(x, -x), jnp.isnan(holes)],
            [jax.nn.sigmoid(z), lax.atan2(z, w), jnp.round(z * 3), jnp.arange(5, dtype=z.dtype)],
            [lax.convert_element_type(y, z.dtype) for y in (x, x > 0, x.astype(jnp.bfloat16))],
            [
                z[:, :3] * table,
                z[0] @ large.T,
                jnp.full((40, 35), 1 - 2j) + z[0],
                z.view(np.float32),
            ],
        )

    check_against_xla(f, waves(4, 35), waves(4, 35, seed=1), noise(4, 35))


def test_moves_and_indexing():
    def f(z, rows, start):
        patch = z[:2, :3] * 1j
        return (
            [z.T, z[::-1, 1::2], z.reshape(7, 6), jnp.tile(z, (2, 1, 1)), jnp.roll(z, 2, 1), z[:0]],
            [
                jnp.concatenate([z, z.real], 1),
                lax.pad(z, np.complex64(2 - 1j), [(1, -1, 1), (0, 2, 0)]),
            ],
            [z[rows], lax.dynamic_slice(z, (start, 1), (2, 3)), jnp.triu(z), jnp.diag(z[0])],
            [
                lax.dynamic_update_slice(z, patch, (start, start)),
                lax.optimization_barrier((z, rows)),
            ],
            [getattr(z.at[rows], how)(z[2:] / 2) for how in ("add", "subtract", "mul", "max")],
            [z.at[rows[:3]].set(z[3:]), z.at[rows[:3], 2].apply(jnp.exp)],
        )

    check_against_xla(f, waves(6, 7), np.array([4, 0, 2, 4]), 3)


def test_reductions_and_sorts():
    def pool(z, start, combine):
        return lax.reduce_window(z, np.complex64(start), combine, (2, 3), (1, 2), "SAME")

    def f(z, long):
        ties = jnp.round(z)
        return (
            [z.sum(), z.mean(0), z.var(1), z.prod(0), ties.max(1), jnp.linalg.norm(z), long.sum()],
            [z.cumsum(1), lax.cumprod(z, 0, reverse=True), long.cumsum()[::500]],
            [lax.reduce(z, np.complex64(0), lambda a, b: a + b + a * b / 64, [0])],
            [pool(z, 0, lax.add), pool(z, 1, lax.mul), jnp.sort(ties), jnp.argsort(ties, 0)],
            [lax.sort((ties.real, ties, z), num_keys=2), lax.associative_scan(jnp.multiply, z)],
        )

    check_against_xla(f, waves(5, 19), waves(3000) / 30, tolerance=2e-5)


def test_products():
    constant = waves(24, 40, seed=5)

    def f(a, b, x, image, taps):
        convolve = lambda p, q: lax.conv_general_dilated(p, q, (2,), "SAME", rhs_dilation=(2,))  # noqa: E731
        return (
            [a @ b, a.conj().T @ a, a @ x, x.T @ b, a @ b[:, 0], a[0] @ b, constant @ b],
            [a[:3, :3] @ b[:3, :2], jnp.vdot(a, a), jnp.outer(a[0], b[0]), a[:, :24] @ constant],
            [jnp.einsum("bij,bkj->bki", *(y.reshape(2, -1, 20) for y in (a, b)))],
            [jnp.convolve(a[0], b[0]), convolve(image, taps), convolve(image, taps.real + 0j)],
        )

    operands = waves(33, 40), waves(40, 21), noise(40, 18), waves(2, 3, 30), waves(5, 3, 4)
    check_against_xla(f, *operands, floor=1e-4)


def test_control_flow_and_gradients():
    def evolve(z, rates):
        def step(carried, rate):
            z, count = carried
            z = lax.cond(count % 2 == 0, lambda: z * jnp.exp(1j * rate), lambda: z + z.conj() / 4)
            return (z, count + 1), (z * rate, abs(z))

        return lax.scan(step, (z, 0), rates, reverse=True)

    def f(z, rates):
        halved = lax.while_loop(
            lambda s: abs(s[0]).max() > 0.1, lambda s: (s[0] / 2j, s[1]), (z, z)
        )
        loss = lambda z, rates: (abs(evolve(z, rates)[1][0]) ** 2).sum()  # noqa: E731
        return (
            [
                evolve(z, rates),
                halved,
                lax.switch(z.real.argmax(), [jnp.negative, jnp.conj] * 3, z),
            ],
            [jax.grad(loss, (0, 1))(z, rates), jax.jvp(jnp.tanh, (z,), (z,))],
            [jax.vmap(jax.grad(lambda z: jnp.log(z) / jnp.sqrt(z), holomorphic=True))(z)],
        )

    check_against_xla(f, waves(6), waves(5, seed=1) / 2, tolerance=1e-4)


def test_complex128():
    def f(z, narrow):
        return (
            z @ z.T * narrow,
            jnp.exp(z).cumsum(1).astype(narrow.dtype),
            (z * (0.1 + 0.7j)).prod(),
        )

    with jax.enable_x64(True):
        arguments = waves(9, 12, dtype=np.complex128), waves(9)
        ours, theirs = tencast.jit(f)(*arguments), run_xla(f, *arguments)
        assert_close(ours[::2], theirs[::2], 1e-13)
        assert_close(ours[1], theirs[1], 1e-6)


def test_scalars_weak_types_and_donation():
    f = tencast.jit(lambda z, factor: (z * factor, factor * 2), donate_argnums=0)
    expected = waves(300)
    z = jnp.asarray(expected) + 0
    for factor in 1j, 2 - 1j:
        given, address = z, z.unsafe_buffer_pointer()
        z, doubled = f(z, factor)
        expected = expected * np.complex64(factor)
        assert given.is_deleted()
        assert z.unsafe_buffer_pointer() == address
        assert (doubled.dtype, doubled.weak_type, doubled) == (np.complex64, True, factor * 2)
    assert_close(z, expected)
    # NumPy's own type is narrowed, as under `jax.jit`.
    assert_close(f(waves(600, dtype=complex)[::2], 1j)[0], waves(600)[::2] * 1j)
