"""`jnp.fft`, with the maps that share its kernels, its gradients and its loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tencast
from helpers.against_xla import noise, run_xla


def draw(*shape):
    return noise(*shape) + 1j * noise(*shape, seed=1)


def check(function, *arguments):
    expected = jax.tree.leaves(run_xla(function, *arguments))
    actual = jax.tree.leaves(tencast.jit(function)(*arguments))
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        bound = 16 * np.finfo(ours.dtype).eps * np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)


@pytest.mark.parametrize("lengths", [(10,), (5, 9), (3, 4, 6)])
def test_each_type_and_rank(lengths):
    def f(z, bins):
        return [
            lax.fft(x, kind, lengths)
            for x, kind in ((z, "fft"), (z, "ifft"), (z.real, "rfft"), (bins, "irfft"))
        ]

    # No real signal has these bins, so the inverse must ignore just what XLA's does.
    check(f, draw(2, *lengths), draw(2, *lengths[:-1], lengths[-1] // 2 + 1))


def test_float64_along_other_axes_padded_and_cut():
    def f(x):
        return jnp.fft.rfft(x, 20, axis=0), jnp.fft.ifftn(x, (4, 7), axes=(2, 1)), jnp.fft.hfft(x)

    with jax.enable_x64():
        check(f, noise(12, 9, 6, dtype=np.float64))


def test_an_empty_batch_and_a_constant():
    check(lambda x, y: (jnp.fft.rfft(x), y * jnp.fft.fft(jnp.arange(74.0))), noise(0, 8), noise(74))


def test_results_that_are_needed_in_several_ways():
    def f(z, w):
        a, b, c = jnp.fft.fft(z), jnp.fft.fft(w), jnp.fft.ifft(z + w)
        total = c.real.sum()
        return (a * b).T, jnp.fft.ifft(b).real, jnp.fft.fftshift(b), c.imag * total

    check(f, draw(16, 20), draw(16, 20)[::-1])


def test_the_gradient_of_a_filter():
    def loss(x, gains):
        return (jnp.fft.irfft(jnp.fft.rfft(x) * gains) ** 3).sum()

    check(jax.grad(loss, (0, 1)), noise(3, 32), draw(17))


@pytest.mark.parametrize("shape", [(64,), (16, 32)])
def test_a_stepper(shape):
    def run(psi, drift):
        def step(psi, _):
            psi = jnp.fft.ifftn(drift * jnp.fft.fftn(psi))
            return psi, jnp.fft.rfftn(psi.real)

        return lax.scan(step, psi, length=3)

    check(run, draw(*shape), np.exp(1j * noise(*shape)))


@pytest.mark.parametrize(
    ("operand", "attributes", "message"),
    [
        ("4xf32", "<fft_type FFT>, fft_length = array<i64: 4>", "complex numbers"),
        ("4xcomplex<f32>", "<fft_type FFT>, fft_length = array<i64: 4, 4>", "one to three"),
        ("4xcomplex<f32>", "<fft_type FFT>, fft_length = array<i64: -4>", "negative"),
        ("4xcomplex<f32>", "<fft_type IFFT>, fft_length = array<i64: 5>", "the operand"),
        ("4xcomplex<f32>", "<fft_type DCT>, fft_length = array<i64: 4>", "'fft_type' must be"),
    ],
)
def test_refusals(operand, attributes, message):
    result = "tensor<4xcomplex<f32>>"
    text = f"""func.func @main(%x: tensor<{operand}>) -> {result} {{
      %y = "stablehlo.fft"(%x) <{{fft_type = #stablehlo{attributes}}}>
          : (tensor<{operand}>) -> {result}
      return %y : {result}
    }}"""
    with pytest.raises(tencast.Error, match=message):
        tencast.InferenceSession(text.encode())
