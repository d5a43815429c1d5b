"""`tencast.jit` and `tencast.export` from the outside."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from against_xla import assert_close, check, noise

import tencast


def count_compilations(jitted):
    return [program.session.compilations() for program in jitted._programs.values()]


def test_pytrees_keywords_and_static_arguments():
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
    assert count_compilations(ours) == [1, 1, 1]
    with pytest.raises(ValueError, match="hashable"):
        ours(params, noise(3), [2])


def test_weak_types_and_64_bits_are_part_of_the_signature():
    f, x = tencast.jit(lambda x, y: x * y), np.ones(2, np.float16)
    assert [f(x, y).dtype for y in (2.0, np.float32(2))] == [np.float16, np.float32]
    assert f(np.ones(2), 2).dtype == np.float32
    with jax.enable_x64(True):
        assert f(np.ones(2), 2).dtype == np.float64


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_, jnp.bfloat16])
def test_closed_over_weights_and_the_disk_cache(dtype):
    counts = []
    for seed in (0, 1, 0):
        first, second = noise(50, 40, dtype=dtype, seed=seed), noise(40, 50, seed=2)
        inner = jax.jit(lambda x, second=second: x @ second)
        f = tencast.jit(lambda x, first=first, inner=inner: inner(x @ first.astype(x.dtype)))
        x = noise(3, 50)
        assert_close(f(x), x @ first.astype(x.dtype) @ second, 1e-4, 1e-4 * abs(f(x)).max())
        counts += count_compilations(f)
    assert counts == [1, 1, 0]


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


def step(params, x):
    loss, gradient = jax.value_and_grad(lambda p: ((x @ p["w"] + p["b"]) ** 2).mean())(params)
    return loss, jax.tree.map(lambda p, g: p - 0.1 * g, params, gradient)


def test_donated_results_are_updated_in_place():
    ours, x = tencast.jit(step, donate_argnums=0), noise(5, 4)
    given = {"w": noise(4, 3), "b": noise()}
    params = expected = given
    for index in range(3):
        before, (loss, params), (wanted, expected) = params, ours(params, x), step(expected, x)
        assert_close((loss, params), (wanted, expected))
        assert [params[k] is before[k] for k in "wb"] == [index > 0] * 2
    assert_close(given, {"w": noise(4, 3), "b": noise()}, 0)


def test_an_array_that_is_passed_twice_is_not_written():
    f = tencast.jit(lambda a, b: a + b[::-1], donate_argnums=0)
    x = f(noise(99), noise(99))
    expected = x + x[::-1]
    for same in (x, x[:]):
        assert_close(f(x, same), expected)


def test_all_that_is_refused_is_listed_with_its_line():
    def f(x):
        spectrum = jnp.fft.rfft(x).real
        return spectrum, jnp.linalg.eigh(x)

    with pytest.raises(tencast.Error) as refusal:
        tencast.jit(f)(noise(4, 4))
    line = f.__code__.co_firstlineno
    assert f"fft at {__file__}:{line + 1}: the type complex<f32>" in str(refusal.value)
    assert f"@lapack_syevd_ffi at {__file__}:{line + 2}: this custom call" in str(refusal.value)


@pytest.mark.parametrize("is_einsum", [False, True])
def test_a_transformer_block_uses_the_attention_kernel(is_einsum, tmp_path):
    def attend(q, k, v):
        weights = jax.nn.softmax(q @ k.mT / 4)
        return jnp.einsum("hqk,hkd->qhd", weights, v) if is_einsum else weights @ v

    operands = [noise(2, 40, 16, seed=seed) for seed in range(3)]
    check(attend, *operands)
    tencast.export(attend, *operands, output_dir=tmp_path)
    kernels = json.loads((tmp_path / "attend.json").read_text())["kernels"]
    assert [kernel["name"].split("_")[1] for kernel in kernels] == ["attention"]


def test_an_exported_step_keeps_its_state(tmp_path, run_c):
    def train(params, x, unused):
        return step(params, x)

    params, x = {"w": np.ones((4, 3), "f"), "b": np.float32(1)}, np.ones((5, 4), "f")
    options = {"donate_argnums": 0, "embed_weights": True, "emit": ["llvm", "asm"]}
    paths = tencast.export(train, params, x, 0, output_dir=tmp_path / "out", **options)
    assert {"train.o", "train.ll", "train.s"} < {path.name for path in paths}
    program = """
        #include "train.hpp"
        #include <algorithm>
        int main() {
          train_model model;
          std::fill_n(model.arg_params_w_data(), 12, 1);
          std::fill_n(model.arg_x_data(), 20, 1);
          *model.arg_params_b_data() = 1;
          *model.arg_unused_data() = 7;
          if (model.run() && model.run())
            std::printf("%g", *model.result_result_0_data());
        }"""
    printed = run_c(program, "out/train.o", language="c++17")
    assert float(printed) == pytest.approx(float(step(step(params, x)[1], x)[0]), 1e-5)


def test_symbolic_dimensions_become_ours(tmp_path):
    def f(x, mask, twice, w):
        def convolve(w):
            return jnp.tanh(jax.lax.conv(x[:, None], w, (1,), "SAME")).sum()

        last, sums = jax.lax.scan(lambda total, row: (total + row, total), jnp.zeros(3), x)
        flat = x.reshape(-1)[1:].mean() + twice
        return (
            flat,
            jnp.pad(x, 1),
            jnp.where(mask, jnp.arange(x.shape[0]), 9),
            last,
            sums,
            jax.grad(convolve)(w),
        )

    (n,) = jax.export.symbolic_shape("rows")
    shapes = [((n, 3), "f"), ((n,), bool), ((2 * n,), "f"), ((2, 1, 2), "f")]
    examples = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    with pytest.raises(tencast.Error, match="free dimension 'rows'"):
        tencast.export(f, *examples, output_dir=tmp_path)
    tencast.export(f, *examples, output_dir=tmp_path, dims={"rows": (1, 9), "twice:0": (2, 18)})
    session = tencast.InferenceSession(tmp_path)
    assert [port.shape[0] for port in session.get_inputs()] == ["rows", "rows", None, 2]
    for rows in (1, 7):
        feeds = {"x": noise(rows, 3), "mask": noise(rows) > 0, "twice": noise(2 * rows)}
        feeds["w"] = noise(2, 1, 2)
        assert_close(tuple(session.run(None, feeds)), f(**feeds))
    with pytest.raises(tencast.Error, match="inconsistency"):
        session.run(None, feeds | {"twice": noise(3)})


def test_windows_and_counts_of_symbolic_size(tmp_path):
    def f(x):
        rows = x.shape[0]
        sums = jax.lax.reduce_window(x, 0.0, jax.lax.add, (rows, 2), (1, 1), "VALID")
        return sums, *jax.lax.top_k(x.T, rows), *jax.lax.approx_min_k(x, rows, 0)

    example = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), "f")
    tencast.export(f, example, output_dir=tmp_path, dims={"rows": (1, 9)})
    session = tencast.InferenceSession(tmp_path)
    for rows in (1, 7):
        x = noise(rows, 3)
        assert_close(tuple(session.run(None, {"x": x})), f(x))


def test_rewrites_can_be_skipped_by_name(tmp_path):
    counts = []
    for skipped in (None, "inline,fuse-*"):
        options = {"name": "f", "output_dir": tmp_path, "skip_rewrites": skipped}
        tencast.export(lambda x: jnp.sin(x @ x) + x, noise(20, 20), **options)
        counts.append(len(json.loads((tmp_path / "f.json").read_text())["kernels"]))
    assert counts == [1, 3]


def test_an_unknown_option_is_an_error(tmp_path):
    with pytest.raises(tencast.Error, match="--colour"):
        tencast.export(jnp.sin, 1.0, output_dir=tmp_path, colour="red")


@pytest.mark.parametrize("modules", ["jax, tencast", "tencast, jax"])
def test_either_order_of_imports(modules):
    program = f"import {modules}; print(tencast.jit(jax.numpy.square)(3), jax.numpy.square(3))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "9 9\n"


def test_jax_is_optional():
    program = "import sys; sys.modules['jax'] = None; import tencast; tencast.jit(abs)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'tencast[jax]'" in result.stderr
