"""`eigh` and `svd` on every hard matrix, at the sizes where their methods and blocks change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bench.bundle_runner import Toolchain
from bench.cortex_m.board import BOARDS, compile_runner

import tencast
from helpers.against_xla import check_against_xla, noise
from helpers.eigenproblems import adjoint, check_eigh, check_svd, make_hard_matrices, open_exported
from helpers.firmware import CheckedFirmware
from helpers.machines import TARGETS
from tencast._internal import interpret

TYPES = ["float32", "float64", "complex64", "complex128"]
ORDERS = [1, 2, 3, 8, 9, 12, 13, 16, 17, 31, 32, 65, 130]
SHAPES = [(1, 5), (9, 1), (2, 3), (100, 12), (20, 19), (18, 27), (90, 40), (66, 70)]


@pytest.fixture(autouse=True)
def with_float64():
    with jax.enable_x64(True):
        yield


def run(function, a, is_batch):
    """A single matrix gets other kernels than a batch does."""
    compiled = tencast.jit(function)
    if is_batch:
        return jax.tree.map(np.asarray, compiled(a))
    return jax.tree.map(lambda *results: np.stack(results), *map(compiled, a))


@pytest.mark.parametrize("is_batch", [False, True])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", ORDERS)
def test_eigh(n, dtype, is_batch):
    names, a = make_hard_matrices(n, n, dtype, is_hermitian=True)
    check_eigh(a, *run(jnp.linalg.eigh, a, is_batch), names)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(n, n) for n in ORDERS] + SHAPES, ids=str)
def test_svd(shape, dtype):
    names, a = make_hard_matrices(*shape, dtype)
    is_full = dtype in ("float32", "complex128")
    results = run(lambda a: jnp.linalg.svd(a, full_matrices=is_full), a, dtype in TYPES[:3:2])
    check_svd(a, *results, names)


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_all_orders_with_one_code_and_denormals(dtype, tmp_path):
    def decompose(a):
        return *jnp.linalg.eigh(a), *jnp.linalg.svd(a), jnp.linalg.svd(a, compute_uv=False)

    compiled = open_exported(decompose, ["batch", "n", "n"], 257, dtype, tmp_path)
    for n in [*range(1, 41), 63, 64, 97, 257]:
        names, a = make_hard_matrices(n, n, dtype, is_hermitian=True)
        results = compiled(a)
        check_eigh(a, *results[:2], names)
        check_svd(a, *results[2:5], names)
        check_svd(a, None, results[5], None, names)


@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize("n", [4, 7, 20])
def test_many_sparse_matrices_of_few_values(n, dtype):
    """These are full of ties, zeros and repeated values."""
    random = np.random.default_rng(n)
    shape = (400_000 // n**2, n, n)
    sizes = random.choice([1, 1, 1, 2, 1e-4, 1e-8, 1e-16], shape) * random.choice([-1, 1], shape)
    a = (sizes * (random.random(shape) < random.random((len(sizes), 1, 1)) ** 2)).astype(dtype)
    check_svd(a, *run(jnp.linalg.svd, a, True))
    check_eigh(a + adjoint(a), *run(jnp.linalg.eigh, a + adjoint(a), True))


def test_eigh_tridiagonal():
    def find(diagonal, beside):
        values, vectors = jax.scipy.linalg.eigh_tridiagonal(diagonal, beside)
        return values, abs(vectors)

    diagonal, beside = noise(40, dtype=np.float64), noise(39, dtype=np.float64)
    check_against_xla(find, diagonal, beside, tolerance=1e-10)


@pytest.mark.parametrize("n", [3, 19])
@pytest.mark.parametrize("target", [*TARGETS, "m4", "m55", "interpreter"])
def test_other_targets(target, n, tencast_tool, tmp_path):
    """Under Linux, there are guard pages beside the buffers, and the activations are poisoned."""

    def decompose(a):
        return *jnp.linalg.eigh(a), *jnp.linalg.svd(a)

    names, a = make_hard_matrices(n, n, np.float32, is_hermitian=True)
    path, feeds = tmp_path / "model.mlir", {"arg0": a}
    module = jax.jit(decompose).lower(a).compiler_ir()
    path.write_text(module.operation.get_asm(print_generic_op_form=True))
    like = [np.zeros(x.shape, x.dtype) for x in jax.eval_shape(decompose, a)]
    if target in TARGETS:
        toolchain = Toolchain(tencast_tool, TARGETS[target][-1], tmp_path)
        results = toolchain.build(path, {}, tmp_path / "bundle").run({}, feeds, like)
    elif target in BOARDS:
        runner = compile_runner(BOARDS[target], tmp_path)
        results = CheckedFirmware(BOARDS[target], runner, path, tmp_path)(feeds, like).outputs
    else:
        results = interpret(path, feeds)
    check_eigh(a, *results[:2], names)
    check_svd(a, *results[2:], names)
