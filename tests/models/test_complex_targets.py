"""Complex numbers on the other CPUs, whose vectors have other lengths and no masks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bench.bundle_runner import Toolchain
from bench.cortex_m.board import BOARDS, compile_runner

from helpers.against_xla import assert_close, noise, run_xla
from helpers.firmware import CheckedFirmware
from helpers.machines import TARGETS


def to_pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("target", [*TARGETS, "m4", "m55"])
def test_complex_numbers(target, tencast_tool, tmp_path):
    """Under Linux, there are guard pages beside the buffers, and the activations are poisoned."""

    def mix(z):
        turned = jnp.exp(z) / (z[::-1] + 4)
        joined = jnp.concatenate([jnp.sqrt(z), jnp.log(z) * jnp.tanh(z)], 1)
        return turned, joined, (turned * z).sum(1), z.T @ turned, jnp.arcsin(z).T

    z, path = noise(7, 19, dtype=np.complex64), tmp_path / "model.mlir"
    module = jax.jit(mix).lower(z).compiler_ir()
    path.write_text(module.operation.get_asm(print_generic_op_form=True))
    feeds, expected = {"arg0": to_pairs(z)}, [to_pairs(y) for y in run_xla(mix, z)]
    like = [np.zeros_like(y) for y in expected]
    if target in TARGETS:
        toolchain = Toolchain(tencast_tool, TARGETS[target][-1], tmp_path)
        results = toolchain.build(path, {}, tmp_path / "bundle").run({}, feeds, like)
    else:
        runner = compile_runner(BOARDS[target], tmp_path)
        results = CheckedFirmware(BOARDS[target], runner, path, tmp_path)(feeds, like).outputs
    assert_close(list(results), expected)
