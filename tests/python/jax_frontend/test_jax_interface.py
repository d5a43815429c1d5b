"""`tencast.export`, and what it shares with `tencast.jit`."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tencast
from helpers.against_xla import assert_close, check_against_xla, noise, step


def test_all_that_is_refused_is_listed_with_its_line():
    def f(x):
        narrow = x.astype(jnp.float8_e3m4).astype(x.dtype)
        return narrow, jax.ffi.ffi_call("my_kernel", x)(x)

    with pytest.raises(tencast.Error) as refusal:
        tencast.jit(f)(noise(4, 4))
    line = f.__code__.co_firstlineno
    assert f"convert at {__file__}:{line + 1}: the type f8E3M4" in str(refusal.value)
    assert f"@my_kernel at {__file__}:{line + 2}: this custom call" in str(refusal.value)


@pytest.mark.parametrize("is_einsum", [False, True])
def test_a_transformer_block_uses_the_attention_kernel(is_einsum, tmp_path):
    def attend(q, k, v):
        weights = jax.nn.softmax(q @ k.mT / 4)
        return jnp.einsum("hqk,hkd->qhd", weights, v) if is_einsum else weights @ v

    operands = [noise(2, 40, 16, seed=seed) for seed in range(3)]
    check_against_xla(attend, *operands)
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


@pytest.mark.parametrize("suffix", ["h", "json", "o"])
def test_a_foreign_file_is_not_replaced(suffix, tmp_path):
    (foreign := tmp_path / f"f.{suffix}").write_text("mine")
    with pytest.raises(tencast.Error, match=foreign.name):
        tencast.export(jnp.sin, 1.0, name="f", output_dir=tmp_path)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(foreign, "mine")]


def test_the_warnings_of_the_compiler_are_passed_on(tmp_path):
    with pytest.warns(UserWarning, match="^--skip-rewrites.*matched nothing$") as caught:
        paths = tencast.export(jnp.sin, 1.0, output_dir=tmp_path, skip_rewrites="no-such-*")
    assert [warning.filename for warning in caught] == [__file__]
    assert tmp_path / "sin.o" in paths


def test_the_program_is_in_no_temporary_file(tmp_path, monkeypatch):
    def run(command, **options):
        seen.append(os.readlink(command[2]))
        return real(command, **options)

    seen, real, weights = [], subprocess.run, noise(40, 40)
    monkeypatch.setattr(subprocess, "run", run)
    tencast.export(lambda x: x @ weights, noise(40), name="f", output_dir=tmp_path)
    assert [path.split(":")[0] for path in seen] == ["/memfd"]
    assert "/proc/" not in (tmp_path / "f.json").read_text()


@pytest.mark.parametrize("modules", ["jax, tencast", "tencast, jax"])
def test_either_order_of_imports(modules):
    program = f"import {modules}; print(tencast.jit(jax.numpy.square)(3), jax.numpy.square(3))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "9 9\n"


def test_jax_is_optional():
    program = "import sys; sys.modules['jax'] = None; import tencast; tencast.jit(abs)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'tencast[jax]'" in result.stderr
