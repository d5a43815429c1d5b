"""A loop that changes part of a tensor gives the right values, and writes only that part."""

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters import mlir

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise, run_xla
from helpers.planned_steps import list_writes, save_stablehlo
from helpers.random_updates import check_random_program

ROWS, COLUMNS = 64, 24


def repeat(body, start, count=ROWS):
    return lax.fori_loop(0, count, body, start)


def set_rows(x):
    return repeat(lambda i, x: x.at[i].set(jnp.sin(x[i - 1])), x)


def add_at_data(x):
    return repeat(lambda i, x: x.at[jnp.argmax(x[i]), i % COLUMNS].add(1), x)


def scatter_rows(x):
    return repeat(lambda i, x: x.at[jnp.array([0, 5, 5]) + i].add(x[i] / 8), x)


def swap_rows(x):
    def step(i, x):
        j = jnp.argmin(x[i])
        return x.at[i].set(x[j]).at[j].set(x[i])

    return repeat(step, x)


def read_old_and_new(x):
    def step(i, state):
        later = state[0].at[i].multiply(0.5)
        return later, state[1] + state[0][i] * later[i // 2]

    return repeat(step, (x, x[0]))


def repeat_old_element(x):
    """The second patch broadcasts an element that the first has replaced."""
    return repeat(lambda i, x: x.at[i, 0].set(1).at[:2].add(x[i, 0] / 8), x)


def branch(x):
    sides = [lambda x, i: x, lambda x, i: x.at[i].set(1), lambda x, i: x.at[:, i].add(2)]
    return repeat(lambda i, x: lax.switch(jnp.argmax(x[i, :3]), sides, x, i), x)


def table(x):
    def fill(i, j, t):
        return t.at[i, j].add(jnp.minimum(t[i - 1, j], t[i, j - 1]) / 2)

    return repeat(lambda i, t: repeat(lambda j, t: fill(i, j, t), t, COLUMNS), x)


def search(x, other=None):
    other = x if other is None else other
    step = lambda s: (s[0] + 1, s[1].at[s[0]].add(s[2][s[0]]), s[2])  # noqa: E731
    return lax.while_loop(lambda s: s[1][s[0], 0] < 1.5, step, (0, x.at[-1].set(2), other))[1:]


def nested_search(x):
    return repeat(lambda i, s: search(*s), (x / 4, x / 8), 3)


def vectorised_search(x):
    return jax.vmap(search)(x.reshape(2, ROWS // 2, COLUMNS))


def vectorised_branch(x):
    def step(i, x):
        return lax.cond(x[i, 0] > 0, lambda: x.at[i].add(1).at[i + 1].set(x[i]), lambda: x)

    return jax.vmap(lambda x: repeat(step, x, 9))(x.reshape(2, ROWS // 2, COLUMNS))


def gradient_of_rows(x):
    def loss(x):
        return repeat(lambda i, h: jnp.tanh(h * x[i] + x[i + 1]), x[0], 3).sum()

    return jax.grad(loss)(x)


def checkpointed(x):
    def loss(h):
        step = lambda s: (s[0] + 1, jnp.tanh(s[1] + x[s[0]]))  # noqa: E731
        options = {"max_steps": ROWS, "kind": "checkpointed", "checkpoints": ROWS // 2}
        return eqxi.while_loop(lambda s: s[0] < 40, step, (0, h), **options)[1].sum()

    return jax.grad(loss)(x[0])


def permutation(x):
    pivots = (jnp.abs(x.ravel()) * 999).astype(np.int32) % x.size
    return lax.linalg.lu_pivots_to_permutation(pivots, x.size)


@pytest.mark.parametrize(
    "function",
    [
        set_rows,
        add_at_data,
        scatter_rows,
        swap_rows,
        read_old_and_new,
        repeat_old_element,
        branch,
        table,
        nested_search,
        vectorised_search,
        vectorised_branch,
        gradient_of_rows,
        checkpointed,
        permutation,
    ],
)
def test_a_step_writes_only_what_changes(shell, function):
    x = noise(ROWS, COLUMNS)
    check_against_xla(function, x)
    in_loops = [write for write in list_writes(shell, function, x) if write.loops]
    assert in_loops
    assert [write.line for write in in_loops if write.elements > 3 * COLUMNS] == []


def smooth(u):
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


@pytest.mark.parametrize(
    "step",
    [
        lambda u, v: ((u + u[::-1]) / 2, v),
        lambda u, v: (u.at[1:-1, 1:-1].set(smooth(u)), v),
        lambda u, v: (jnp.zeros_like(u).at[1:-1, 1:-1].set(smooth(u)), v),
        lambda u, v: (v, v[::-1] - u),
        lambda u, v: (v + 1, u),
    ],
    ids=["mirror", "interior", "zero border", "leapfrog", "swap"],
)
def test_a_state_that_cannot_be_overwritten_is_written_once(shell, step):
    function = lambda u, v: repeat(lambda i, state: step(*state), (u, v), 7)  # noqa: E731
    u, v = noise(ROWS, COLUMNS), noise(ROWS, COLUMNS, seed=1)
    check_against_xla(function, u, v)
    assert sum(w.elements for w in list_writes(shell, function, u, v) if w.loops) == u.size


def append(cache, i, row):
    cache = lax.dynamic_update_slice(cache, row[None], (i, 0))
    return cache, cache @ row


@pytest.mark.parametrize(
    "function",
    [
        append,
        lambda cache, i, row: (cache.at[i].add(row), cache[i]),
        lambda cache, i, row: (cache.at[i + jnp.arange(3)].set(row), row),
        lambda cache, i, row: (repeat(lambda j, c: c.at[i + j].add(row), cache, 3), row),
    ],
    ids=["cache", "old row", "replay buffer", "loop"],
)
def test_donated_state_costs_only_what_changes(shell, function):
    arguments = noise(ROWS, COLUMNS), np.int32(5), noise(COLUMNS)
    writes = list_writes(shell, function, *arguments, flags=["--alias", "result.0=arg0"])
    assert [write.line for write in writes if write.elements > ROWS] == []
    cache = jnp.array(arguments[0])
    results = tencast.jit(function, donate_argnums=0)(cache, *arguments[1:])
    for ours, theirs in zip(
        results, function(jnp.array(arguments[0]), *arguments[1:]), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5)


def test_state_is_written_only_after_what_can_fail(shell):
    def function(cache, row):
        cache = cache.at[3].set(row)
        return cache, lax.while_loop(lambda total: total < cache[3, 0], jnp.exp, row[0])

    flags = ["--alias", "result.0=arg0"]
    writes = list_writes(shell, function, noise(ROWS, COLUMNS), noise(COLUMNS), flags=flags)
    assert writes[-1].elements == ROWS * COLUMNS


@pytest.mark.parametrize("function", [add_at_data, swap_rows, vectorised_branch])
def test_the_interpreter_agrees(shell, function):
    save_stablehlo(shell, function, noise(ROWS, COLUMNS))
    shell("check", "f.mlir")


def test_free_sizes(shell):
    def function(x):
        return repeat(lambda i, x: x.at[jnp.argmax(x[i])].add(x[i]).at[i].set(x[::-1].sum(0)), x, 5)

    shape = jax.export.symbolic_shape("n + 5, m")
    exported = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, np.float32))
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(exported.mlir_module())
        (shell.folder / "f.mlir").write_text(module.operation.get_asm(print_generic_op_form=True))
    session = tencast.InferenceSession(str(shell.folder / "f.mlir"))
    for x in noise(6, 9), noise(70, 33):
        (result,) = session.run(None, {session.get_inputs()[0].name: x})
        np.testing.assert_allclose(result, run_xla(function, x), 1e-4, 1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed):
    check_random_program(seed)


def test_updates_on_a_gpu():
    """The tensor is too large to be updated by a map."""

    def function(x, i):
        step = lambda k, x: x.at[k + 1, 2:9].add(x[k, :7]).at[i + k, 5:20].set(x[i, :15])  # noqa: E731
        return repeat(step, x, 3)

    x, i = noise(300, 240), np.int32(297)
    assert_close(tencast.jit(function, device="cuda")(x, i), run_xla(function, x, i))
    check_random_program(1, device="cuda")
