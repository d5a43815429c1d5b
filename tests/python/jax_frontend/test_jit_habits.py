"""What scripts do with `jax.jit` besides calling it: stages, methods, keywords and modules."""

import copy
import functools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tencast
from helpers.against_xla import assert_close, noise

both = pytest.mark.parametrize("jit", [tencast.jit, jax.jit], ids=["tencast", "jax"])

W, X = noise(40, 30), noise(30)


def layer(params, x, power, shift=0.0):
    return {"y": jnp.tanh(params["w"] @ x) ** power + shift}


@both
def test_the_stages(jit):
    f, shape = jit(layer, static_argnums=2), jax.ShapeDtypeStruct
    arguments = {"w": shape(W.shape, W.dtype)}, shape(X.shape, X.dtype), 2
    traced = f.trace(*arguments, shift=1.0)
    lowered = f.lower(*arguments, shift=1.0)
    compiled = traced.lower().compile()
    assert "tanh" in str(traced.jaxpr)
    assert "stablehlo.tanh" in lowered.as_text()
    assert "stablehlo.tanh" in str(lowered.compiler_ir())
    for info in f.eval_shape(*arguments), traced.out_info, lowered.out_info, compiled.out_info:
        assert (info["y"].shape, info["y"].dtype) == ((40,), np.float32)
    for x, shift in (X, 1.0), (X, 2.0), (jnp.asarray(X), np.float32(3)):
        assert_close(compiled({"w": W}, x, shift=shift), layer({"w": W}, X, 2, shift))
    assert compiled.cost_analysis()["flops"] >= 2 * W.size
    assert "40" in compiled.as_text()
    assert isinstance(f, jax.stages.Wrapped)


def test_costs_count_random_numbers():
    key = jax.random.key(0)
    lowered = tencast.jit(jax.random.split).lower(key)
    expected = jax.jit(jax.random.split).lower(key).cost_analysis()["flops"]
    for stage in lowered, lowered.compile():
        assert stage.cost_analysis()["flops"] == expected


def test_symbolic_shapes_are_left_to_export():
    lowered = tencast.jit(jnp.sin).lower(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f"))
    with pytest.raises(tencast.Error, match=r"use tencast\.export"):
        lowered.compile()


@both
def test_compiled_code_checks_its_arguments(jit):
    compiled = jit(lambda x, y: jnp.log(x) * y).lower(X, 2.0).compile()
    compiled(abs(X), 2.0)
    for arguments in (X[1:], 2.0), (X.astype(np.float16), 2.0), (X, 2):
        with pytest.raises(TypeError, match="Argument types differ"):
            compiled(*arguments)
    with pytest.raises(TypeError, match="pytree"):
        compiled([X], 2.0)
    with pytest.raises(TypeError, match="transformations"):
        jax.grad(lambda y: compiled(X, y).sum())(2.0)


def test_compiled_code_heeds_debug_nans():
    with jax.debug_nans(True):
        compiled = tencast.jit(jnp.log).lower(X).compile()
        compiled(abs(X))
        with pytest.raises(FloatingPointError, match="nan"):
            compiled(X)


@both
def test_the_analysis_of_memory_and_donation_to_compiled_code(jit):
    f = jit(lambda w, x, unused: (w @ (w.T @ w), x.sum()), donate_argnums=0)
    compiled, w = f.lower(W, X, X).compile(), jnp.array(W)
    memory = compiled.memory_analysis()
    assert memory.argument_size_in_bytes == W.nbytes + X.nbytes
    assert memory.alias_size_in_bytes == W.nbytes
    assert W.nbytes < memory.output_size_in_bytes < W.nbytes + 64  # XLA counts a tuple.
    assert memory.temp_size_in_bytes >= 30 * 30 * 4
    assert_close(compiled(w, X, X)[0], W @ (W.T @ W), 1e-4)
    assert w.is_deleted()


def test_stages_share_their_code_with_calls_and_outlast_their_settings(monkeypatch):
    f = tencast.jit(lambda x: x / 3)
    with jax.enable_x64(True):
        lowered = f.lower(np.ones(2))
    compiled = lowered.compile()
    f.lower(X).compile()
    monkeypatch.delattr(tencast._native, "Session")
    assert_close(f(X), X / 3)
    with jax.enable_x64(True):
        assert_close(compiled(np.ones(2)), np.ones(2) / 3, 1e-15)


def test_jax_can_export_it():
    exported = jax.export.export(tencast.jit(jnp.negative))(X)
    assert_close(exported.call(X), -X)


@both
def test_methods_and_partials(jit):
    class Scaler:
        def __init__(self, scale):
            self.scale, self._call = scale, None

        def __hash__(self):
            return hash(self.scale)

        def __eq__(self, other):
            return self.scale == getattr(other, "scale", None)

        def __call__(self, x):
            return self.scale * x

        @functools.partial(jit, static_argnames="self")
        def apply(self, x):
            """Scales."""
            return self(x)

    two, three = Scaler(2), Scaler(3)
    assert [one.apply(1) for one in (two, three, two, Scaler(3))] == [2, 3, 2, 3]
    assert jit(two)(1) == jit(two.__call__)(1) == 2
    assert Scaler.apply.lower(three, 1).compile()(2) == 6
    assert (two.apply.__name__, two.apply.__doc__) == ("apply", "Scales.")
    assert functools.partial(jit(functools.partial(jnp.clip, max=3)), min=2)(7) == 3


def test_copies_and_pickles():
    f = tencast.jit(layer, static_argnames="power", threads=1)
    expected = f({"w": W}, X, 3)
    for other in copy.copy(f), copy.deepcopy(f), pickle.loads(pickle.dumps(f)):
        assert_close(other({"w": W}, X, 3), expected, 0)


def test_the_other_keywords_of_jax():
    def f(x, unused):
        return x + 1

    fixed = jax.device_put(X, jax.devices()[0])
    options = {"inline": True, "in_shardings": None, "compiler_options": None, "backend": "cpu"}
    assert not tencast.jit(f, **options)(X, fixed).committed
    assert tencast.jit(f, keep_unused=True, device=jax.devices()[0])(X, fixed).committed
    ours, theirs = (jax.make_jaxpr(jit(f, inline=True))(X, X) for jit in (tencast.jit, jax.jit))
    assert str(ours) == str(theirs)
    with pytest.warns(UserWarning, match="ignores"):
        tencast.jit(f, compiler_options={"xla_cpu_enable_fast_math": True})
    with pytest.raises(tencast.Error, match="one device"):
        tencast.jit(f, out_shardings=fixed.sharding)


class Affine(eqx.Module):
    weight: jax.Array
    repeats: int = eqx.field(static=True, default=2)

    @tencast.jit
    def __call__(self, x):
        return self.weight @ x * self.repeats


def test_equinox_modules_of_arrays():
    for module in Affine(jnp.asarray(W)), Affine(jnp.asarray(-W)), Affine(jnp.asarray(W), 3):
        expected = module.weight @ X * module.repeats
        for f in module, tencast.jit(module), tencast.jit(eqx.filter_jit(module)):
            assert_close(f(X), expected)
        assert_close(tencast.jit(lambda module: module(X))(module), expected)


def test_a_leaf_that_is_no_array_points_to_filter_jit():
    with pytest.raises(TypeError, match=r"(?s)module\.fn.*tencast\.filter_jit"):
        tencast.jit(lambda module: module(X))(eqx.nn.Lambda(jnp.tanh))


def test_filter_jit_trains_a_module_as_equinox_s_does():
    class Linear(eqx.Module):
        weight: jax.Array

        def __call__(self, x, key):
            return self.weight @ x / 8

    def step(network, x, key, rate):
        traces.append(rate)
        gradient = eqx.filter_grad(lambda network: (network(x, key=key) ** 2).sum())(network)
        return eqx.apply_updates(network, jax.tree.map(lambda g: -rate * g, gradient)), "done"

    key, traces = jax.random.key(0), []
    layers = [Linear(jnp.array(W)), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.25)]
    theirs = eqx.nn.Sequential(layers)
    ours = jax.tree.map(lambda x: x.copy() if eqx.is_array(x) else x, theirs)
    for _ in range(3):
        given, theirs = ours, eqx.filter_jit(step)(theirs, X, key, 0.01)[0]
        ours, word = tencast.filter_jit(donate="all")(step)(ours, X, jnp.copy(key), rate=0.01)
        assert (word, given.layers[0].weight.is_deleted()) == ("done", True)
    assert len(traces) == 2
    assert eqx.tree_equal(ours, theirs, atol=1e-6)
    ours, theirs = eqx.nn.inference_mode((ours, theirs))
    assert_close(tencast.filter_jit(ours)(X), theirs(X))


def test_filter_jit_as_a_method_and_inside_a_transformation():
    class Power(eqx.Module):
        base: jax.Array
        exponent: float

        @tencast.filter_jit(donate="warn-except-first")
        def __call__(self, x):
            return x * self.base**self.exponent

    x = jnp.ones((), int)
    results = [Power(base := jnp.int32(3), exponent)(np.int32(1)) for exponent in (2, 2.0)]
    assert [(y, y.dtype.kind) for y in results] == [(9, "i"), (9, "f")]
    assert Power(base, 2)(x=x) == 9
    assert (base.is_deleted(), x.is_deleted()) == (False, True)
    assert eqx.filter_grad(lambda power: power(1.0))(Power(jnp.float32(3), 2)).base == 6


@pytest.mark.parametrize("wrap", [tencast.filter_jit, eqx.filter_jit], ids=["tencast", "equinox"])
def test_a_module_under_filter_jit_is_still_trained(wrap):
    layer = wrap(Affine(jnp.asarray(W), 2))
    gradient = eqx.filter_grad(lambda layer: layer(X).sum())(layer)
    trained = eqx.apply_updates(layer, gradient)
    assert_close(trained(X), layer(X) + 4 * X @ X)
    assert jax.tree.structure(trained) == jax.tree.structure(wrap(Affine(jnp.asarray(-W), 2)))


def test_filter_jit_raises_equinox_s_error_and_logs_nothing(caplog):
    checked = tencast.filter_jit(lambda x: eqx.error_if(x, x < 0, "it is negative"))
    with pytest.raises(eqx.EquinoxRuntimeError, match=r"^it is negative$"):
        checked(np.float32(-1))
    assert not caplog.records
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        tencast.filter_jit(lambda: jax.debug.callback(lambda: 1 / 0))()
