"""Complex inputs and outputs of sessions, bundles and commands, and the kernels between them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tencast
from helpers.against_xla import assert_close, noise, run_xla
from tencast._tracing import print_module


def waves(*shape, seed=0):
    return noise(*shape, dtype=np.complex64, seed=seed)


def to_text(function, *arguments):
    return print_module(jax.jit(function).lower(*arguments).compiler_ir("stablehlo")).encode()


def mix(z, w, gain):
    turned = jnp.exp(z * w) / (w + 3)
    return turned * gain, abs(turned), (turned * z).sum(1), (z.T @ turned).cumsum(0)


MIXED = {"z": waves(9, 37), "w": waves(37, seed=1) / 2, "gain": np.float32(3)}


def test_a_session_takes_and_gives_complex_arrays(backend):
    session = backend.open(to_text(mix, *MIXED.values()))
    feeds = MIXED | {"z": np.asfortranarray(MIXED["z"]), "gain": np.array(MIXED["gain"])}
    assert_close(session.run(None, feeds), list(run_xla(mix, *MIXED.values())), floor=1e-4)


def test_what_a_session_says_of_complex_arrays():
    def turn(z, factor):
        return z * factor

    z = waves(3, 2)
    session = tencast.InferenceSession(to_text(turn, z, 1j), constants={"factor": np.complex64(2j)})
    (given,), (result,) = session.get_inputs(), session.get_outputs()
    assert (given.type, given.shape) == (result.type, result.shape) == ("tensor(complex64)", [3, 2])
    assert_close(session.run(None, {"z": z.tolist()}), [z * 2j])
    for wrong, message in [
        (z.view(np.float32).reshape(3, 2, 2), "the type float32, but complex64"),
        (z.astype(complex), "the type complex128, but complex64"),
        (z.T, r"the shape \[2, 3\], but \[3, 2\] is"),
    ]:
        with pytest.raises(tencast.Error, match=message):
            session.run(None, {"z": wrong})

    binding, target = session.io_binding(), np.zeros_like(z)
    binding.bind_cpu_input("z", z)
    binding.bind_output(result.name, "cpu", 0, z.dtype, z.shape, target.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close(target, z * 2j)


def test_the_commands(cli, tmp_path):
    def turn(z, factor):
        return z * factor, z.real

    z = waves(2, 3)
    (tmp_path / "turn.mlir").write_bytes(to_text(turn, z, 1j))
    np.save(tmp_path / "z.npy", np.asfortranarray(z).astype(">c8"))
    flags = "turn.mlir", "--input=z=z.npy", "--const=factor=1e1-2j", "--shape=z=2x3"
    assert "result.0: complex64 [2, 3] " in cli("run", *flags, "-o", "out.npz")
    assert_close(np.load(tmp_path / "out.npz")["result.0"], z * (10 - 2j))
    cli("check", *flags, "--expected=out.npz")
    assert "complex64 [2, 3]" in cli("inspect", "turn.mlir")
    assert "not a value of the type complex64" in cli(
        "run", *flags[:2], "--const=factor=1j+", status=1
    )


def test_a_bundle_with_complex_state_and_a_free_length(tmp_path, run_c):
    def tune(phase, z):
        return phase * 1j, (z * phase[1])[::-1]

    (length,) = jax.export.symbolic_shape("n")
    z = jax.ShapeDtypeStruct((length,), np.complex64)
    options = {"donate_argnums": 0, "dims": {"n": (1, 40)}, "embed_weights": True}
    paths = tencast.export(tune, waves(2), z, output_dir=tmp_path, shared=True, **options)
    port = json.loads((tmp_path / "tune.json").read_text())["inputs"][1]
    assert (port["type"], port["shape"], port["form"]["complex"]) == ("float32", ["n", 2], True)
    assert tmp_path / "tune.hpp" in paths

    program = """
        #include "tune.hpp"
        int main() {
          tune_model model;
          model.set_dim_n(19);
          model.arg_phase(1) = {0, 2};
          for (int i = 0; i < model.arg_z_count(); ++i)
            model.arg_z(i) = {float(i), 1};
          if (!model.run() || !model.run() || model.result_result_1_shape().size() != 1)
            return 1;
          const TUNE_OUTPUT_RESULT_1_COMPLEX *y = model.result_result_1_data();
          std::printf("%g %g %d", y[0].real(), y[0].imag(), int(model.result_result_1_count()));
        }"""
    assert run_c(program, "tune.o", language="c++17") == "-36 -2 19"
    program = """
        #include "tune.h"
        #include <stdio.h>
        int main(void) {
          printf("%d", (int)(TUNE_INPUT_Z_SIZE / sizeof(TUNE_INPUT_Z_COMPLEX)));
        }"""
    assert run_c(program, "tune.o") == "40"

    session = tencast.InferenceSession(tmp_path / "tune.json")
    for count in 1, 16, 37:
        feeds = {"phase": waves(2), "z": waves(count)}
        assert_close(session.run(None, feeds), list(tune(**feeds)))


def test_free_dimensions(tmp_path):
    def f(z):
        ramp = jnp.arange(z.shape[0], dtype=z.dtype)[:, None]
        padded = jnp.pad(z * ramp, 1, constant_values=1j).reshape(-1)[1:]
        return jnp.concatenate([z, z * z]), padded.cumsum(), z @ z.conj().T, z[:, 0] @ z

    z = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5"), np.complex64)
    tencast.export(f, z, output_dir=tmp_path, dims={"n": (1, 30)}, shared=True)
    session = tencast.InferenceSession(tmp_path / "f.json")
    assert session.get_inputs()[0].shape == ["n", 5]
    for z in waves(1, 5), waves(21, 5):
        assert_close(session.run(None, {"z": z}), list(run_xla(f, z)), floor=1e-4)


def test_regions_and_tuples_that_jax_does_not_write(backend):
    one, row = "tensor<complex<f32>>", "tensor<4xcomplex<f32>>"
    text = f"""
        func.func @main(%z: {row}) -> tuple<{row}, {row}> {{
          %source = "stablehlo.constant"() {{value = dense<[(1.0, 2.0), (3.0, -4.0), (5.0, 0.0)]>
              : tensor<3xcomplex<f32>>}} : () -> tensor<3xcomplex<f32>>
          %i = "stablehlo.constant"() {{value = dense<(0.0, 1.0)> : {one}}} : () -> {one}
          %spread = "stablehlo.select_and_scatter"(%z, %source, %i) ({{
          ^bb0(%a: {one}, %b: {one}):
            %keeps = "stablehlo.compare"(%a, %b)
                {{comparison_direction = #stablehlo<comparison_direction GE>}}
                : ({one}, {one}) -> tensor<i1>
            "stablehlo.return"(%keeps) : (tensor<i1>) -> ()
          }}, {{
          ^bb0(%a: {one}, %b: {one}):
            %sum = "stablehlo.add"(%a, %b) : ({one}, {one}) -> {one}
            "stablehlo.return"(%sum) : ({one}) -> ()
          }}) {{window_dimensions = array<i64: 2>}}
              : ({row}, tensor<3xcomplex<f32>>, {one}) -> {row}
          %turned = "stablehlo.map"(%z) ({{
          ^bb0(%a: {one}):
            %product = "stablehlo.multiply"(%a, %i) : ({one}, {one}) -> {one}
            "stablehlo.return"(%product) : ({one}) -> ()
          }}) {{dimensions = array<i64: 0>}} : ({row}) -> {row}
          %both = "stablehlo.tuple"(%spread, %turned) : ({row}, {row}) -> tuple<{row}, {row}>
          %second = "stablehlo.get_tuple_element"(%both) {{index = 1 : i32}}
              : (tuple<{row}, {row}>) -> {row}
          %swapped = "stablehlo.tuple"(%second, %spread) : ({row}, {row}) -> tuple<{row}, {row}>
          "func.return"(%swapped) : (tuple<{row}, {row}>) -> ()
        }}"""
    z = np.array([1 + 1j, 1 + 2j, 0, 3j], np.complex64)
    spread = np.array([1j, 4 - 1j, 1j, 5 + 1j], np.complex64)
    assert_close(backend.run(text.encode(), {"arg0": z}), [z * 1j, spread])
    with pytest.raises(tencast.Error, match=r"remainder at .* takes no complex numbers"):
        backend.run(text.replace("stablehlo.add", "stablehlo.remainder").encode(), {"arg0": z})


def test_both_parts_come_from_one_kernel(tmp_path):
    def spin(z, w):
        return jnp.exp(z * w + z) / w * z.conj()

    def total(z, w):
        return spin(z, w).sum(1)

    for function in spin, total:
        tencast.export(function, waves(8, 64), waves(8, 64), output_dir=tmp_path, name="f")
        table = json.loads((tmp_path / "f.json").read_text())
        assert table["memory"]["activations"] < 8 * 64 * 4
        assert len(table["kernels"]) == (1 if function is spin else 2)
