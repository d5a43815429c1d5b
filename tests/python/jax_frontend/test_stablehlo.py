"""StableHLO as a file: its forms, the commands, and the operations that JAX does not write."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

import tencast
from helpers.against_xla import assert_close, noise
from tencast._internal import interpret
from tencast._tracing import print_module

WEIGHTS = noise(40, 5)


def layer(x):
    return jnp.tanh(x @ WEIGHTS)


def to_generic(text):
    with mlir.make_ir_context():
        return print_module(mlir.ir.Module.parse(text)).encode()


@pytest.fixture
def forms(tmp_path):
    exported = jax.export.export(jax.jit(layer))(noise(3, 40))
    (tmp_path / "pretty.mlir").write_text(exported.mlir_module())
    (tmp_path / "generic.mlir").write_bytes(to_generic(exported.mlir_module()))
    (tmp_path / "portable.bc").write_bytes(exported.mlir_module_serialized)
    np.save(tmp_path / "x.npy", noise(3, 40))


@pytest.mark.parametrize("name", ["generic.mlir", "pretty.mlir", "portable.bc"])
def test_each_form(name, forms, cli, tmp_path):
    expected = layer(noise(3, 40))
    assert_close(
        tencast.InferenceSession(tmp_path / name).run(None, {"x": noise(3, 40)})[0], expected
    )
    cli("run", name, "--input=x.npy", "-o", "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), expected)


@pytest.mark.parametrize("size", [101, 1031])
def test_large_constants_of_every_type_in_each_form(size):
    def f(x):
        return [jnp.where(x, constant, constant[::-1]) for constant in constants]

    types = [bool, jnp.int4, jnp.uint4, "i1", "u2", "i4", "f2", "f4", jnp.bfloat16]
    types += [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float4_e2m1fn]
    numbers = noise(size, dtype=np.int32) // 2
    constants = [numbers.astype(dtype) for dtype in types] + [np.ones(size, bool)]
    x = noise(size) > 0
    expected, exported = jax.jit(f)(x), jax.export.export(jax.jit(f))(x)
    assert_close(tencast.jit(f)(x), expected, 0)
    text = exported.mlir_module()
    for form in (text.encode(), to_generic(text), exported.mlir_module_serialized):
        assert_close(tencast.InferenceSession(form).run(None, {"x": x}), expected, 0)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    "constant",
    [
        "stablehlo.constant dense<D> : T",
        '"stablehlo.constant"() <{value = dense<D> : T}> : () -> T',
    ],
)
def test_booleans_as_bits_and_as_bytes(constant, is_packed):
    mask = np.tri(11, dtype=bool)
    data = np.packbits(mask, bitorder="little") if is_packed else mask
    text = f"func.func @main() -> T {{ %c = {constant}  return %c : T }}"
    text = text.replace("T", "tensor<11x11xi1>").replace("D", f'"0x{data.tobytes().hex()}"')
    assert_close(tencast.InferenceSession(text.encode()).run(None, {}), [mask])


def test_the_converter_sees_the_program_only_in_memory(forms, cli, tmp_path):
    script = f'echo "$(readlink /proc/$$/fd/0)" >seen; exec {sys.executable} "$@"'
    (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "python").chmod(0o755)
    cli("inspect", "pretty.mlir", env=os.environ | {"TENCAST_PYTHON": str(tmp_path / "python")})
    assert (tmp_path / "seen").read_text().startswith("/memfd:")


def test_with_no_jax_the_error_says_how_to_convert(forms, cli):
    environment = os.environ | {"TENCAST_PYTHON": "/bin/false"}
    assert "--mlir-print-op-generic" in cli("inspect", "pretty.mlir", status=1, env=environment)


def test_every_command(forms, cli, tmp_path):
    assert "dot_general" in cli("inspect", "generic.mlir")
    assert "agree" in cli("check", "generic.mlir", "--input=x.npy")
    assert "no fault" in cli("bisect", "generic.mlir", "--input=x.npy")
    assert "tanh" in cli("explain", "generic.mlir", "tanh")
    assert "tanh" in cli("profile", "generic.mlir", "--runs=1")
    assert "median" in cli("bench", "generic.mlir", "--runs=1")
    assert "1 layer" in cli("calibrate", "generic.mlir", "--inputs=x.npy", "-o", "profile.json")
    cli(
        "compile",
        "generic.mlir",
        "-o",
        "out",
        "--const=x=x.npy",
        "--quantize=profile.json",
        status=1,
    )
    cli("compile", "generic.mlir", "-o", "out", "--quantize=profile.json")
    (tmp_path / "test.sh").write_text('#!/bin/sh\ngrep -q math.tanh "$1"\n')
    (tmp_path / "test.sh").chmod(0o755)
    cli("reduce", "generic.mlir", "--test=./test.sh", "-o", "small.mlir")
    assert "graph.dot" not in (tmp_path / "small.mlir").read_text()


def run(text, *arrays):
    program, feeds = to_generic(text), {f"arg{i}": array for i, array in enumerate(arrays)}
    outputs = tencast.InferenceSession(program).run(None, feeds)
    assert_close(interpret(program, feeds), outputs)
    return outputs


def test_tuples_if_and_map():
    text = """func.func @main(%p: tuple<tensor<i1>, tensor<3xf32>>) -> tuple<tensor<3xf32>> {
      %c = stablehlo.get_tuple_element %p[0] : (tuple<tensor<i1>, tensor<3xf32>>) -> tensor<i1>
      %x = stablehlo.get_tuple_element %p[1] : (tuple<tensor<i1>, tensor<3xf32>>) -> tensor<3xf32>
      %y = "stablehlo.if"(%c) ({ stablehlo.return %x : tensor<3xf32> }, {
        %m = "stablehlo.map"(%x, %x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %s = stablehlo.multiply %a, %b : tensor<f32>
          stablehlo.return %s : tensor<f32>
        }) {dimensions = array<i64: 0>} : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
        stablehlo.return %m : tensor<3xf32>
      }) : (tensor<i1>) -> tensor<3xf32>
      %t = stablehlo.tuple %y : tuple<tensor<3xf32>>
      return %t : tuple<tensor<3xf32>> }"""
    session, x = tencast.InferenceSession(to_generic(text)), noise(3)
    for flag in (True, False):
        assert_close(session.run(None, {"arg0.0": flag, "arg0.1": x}), [x if flag else x * x])


def test_the_parts_of_a_real_number():
    text = """func.func @main(%x: X) -> (X, X) {
      %r = stablehlo.real %x : X
      %i = stablehlo.imag %x : X
      return %r, %i : X, X }""".replace("X", "tensor<3xf32>")
    assert_close(run(text, noise(3)), [noise(3), np.zeros(3, "f")])


def test_a_size_that_is_set_at_run_time():
    text = """func.func @main(%x: tensor<5xf32>, %n: tensor<i32>) -> Y {
      %y = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<5xf32>, tensor<i32>) -> Y
      return %y : Y }""".replace("Y", "tensor<?xf32, #stablehlo.bounds<5>>")
    x = noise(5)
    for size in (0, 2, 5):
        assert_close(run(text, x, np.array(size, np.int32)), [x[:size]])
    with pytest.raises(tencast.Error, match="past its bound of 5"):
        run(text, x, np.array(6, np.int32))


def test_batch_normalization():
    def normalize(x, scale, offset):
        return (x - x.mean(0)) / jnp.sqrt(x.var(0) + 0.25) * scale + offset

    text = """func.func @main(%x: X, %s: F, %o: F, %g: X) -> (X, X, X, F, F) {
      %t:3 = "stablehlo.batch_norm_training"(%x, %s, %o) {A} : (X, F, F) -> (X, F, F)
      %i = "stablehlo.batch_norm_inference"(%x, %s, %o, %t#1, %t#2) {A} : (X, F, F, F, F) -> X
      %d:3 = "stablehlo.batch_norm_grad"(%x, %s, %t#1, %t#2, %g) {A} : (X, F, F, F, X) -> (X, F, F)
      return %t#0, %i, %d#0, %d#1, %d#2 : X, X, X, F, F }"""
    text = text.replace("X", "tensor<6x4xf32>").replace("F", "tensor<4xf32>")
    text = text.replace("{A}", "{epsilon = 0.25 : f32, feature_index = 1 : i64}")
    *operands, gradient = noise(6, 4), noise(4), noise(4, seed=1), noise(6, 4, seed=1)
    y, pull = jax.vjp(normalize, *operands)
    assert_close(run(text, *operands, gradient), [y, y, *pull(gradient)])


def test_the_operations_of_linear_algebra():
    text = """func.func @main(%a: M, %b: M) -> (M, M) {
      %u = stablehlo.cholesky %a, lower = false : M
      %x = "stablehlo.triangular_solve"(%u, %b) {left_side = true, lower = false,
        unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>} : (M, M) -> M
      return %u, %x : M, M }""".replace(" M", " tensor<4x4xf32>").replace("(M", "(tensor<4x4xf32>")
    b = noise(4, 4)
    a = b @ b.T + np.eye(4, dtype="f")
    lower = np.linalg.cholesky(a)
    assert_close(run(text, np.triu(a), b), [lower.T, np.linalg.solve(lower, b)], 1e-4)


def test_a_scatter_into_two_tensors():
    text = """func.func @main(%v: V, %w: V, %i: tensor<3x1xi32>, %u: V) -> (V, V) {
      %r:2 = "stablehlo.scatter"(%v, %w, %i, %u, %u) ({ ^bb0(%a: S, %b: S, %c: S, %d: S):
        %s = stablehlo.add %a, %c : S
        stablehlo.return %s, %a : S, S
      }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
        : (V, V, tensor<3x1xi32>, V, V) -> (V, V)
      return %r#0, %r#1 : V, V }""".replace("V", "tensor<3xi32>").replace("S", "tensor<i32>")
    v = np.array([1, 2, 3], np.int32)
    sums, before = run(text, v, v * 0, np.array([[2], [5], [2]], np.int32), v * 10)
    assert (sums.tolist(), before.tolist()) == ([1, 2, 43], [0, 0, 13])


@pytest.mark.parametrize(
    ("kind", "mean", "spread"), [("UNIFORM", 3, 12**-0.5 * 2), ("NORMAL", 2, 4)]
)
def test_rng(kind, mean, spread):
    text = f"""func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> tensor<90000xf32> {{
      %s = stablehlo.constant dense<90000> : tensor<1xi64>
      %r = stablehlo.rng %a, %b, %s, distribution = {kind}
        : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<90000xf32>
      return %r : tensor<90000xf32> }}"""
    (y,) = tencast.InferenceSession(to_generic(text)).run(None, {"arg0": 2.0, "arg1": 4.0})
    assert (y.mean(), y.std()) == pytest.approx((mean, spread), abs=0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lhs_contracting_dimensions = [1]", "lhs_contracting_dimensions = [7]", "axes must exist"),
        ("rhs_contracting_dimensions = [0]", "rhs_contracting_dimensions = [1]", "has the shape"),
        ("stablehlo.tanh", "stablehlo.all_reduce", "all_reduce at .*test_stablehlo.py"),
        ("stablehlo.tanh", "stablehlo.popcnt", "the operands' types"),
        ("3x5xf32", "3x6xf32", "declared as tensor<3x6xf32>"),
        ('"func.return"', "(", "not StableHLO in MLIR's generic form: line"),
    ],
)
def test_malformed_programs(old, new, message, forms, tmp_path):
    text = (tmp_path / "generic.mlir").read_text()
    assert old in text
    with pytest.raises(tencast.Error, match=message):
        tencast.InferenceSession(text.replace(old, new).encode())


def test_a_function_that_calls_itself():
    text = """func.func @main(%x: T) -> T { %y = call @f(%x) : (T) -> T  return %y : T }
      func.func private @f(%x: T) -> T { %y = call @f(%x) : (T) -> T  return %y : T }"""
    with pytest.raises(tencast.Error, match="call itself"):
        tencast.InferenceSession(text.replace("T", "tensor<f32>").encode())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_operations_that_newer_versions_of_jax_write(dtype):
    limits = np.finfo(dtype)
    wholes = np.arange(limits.minexp, limits.maxexp).astype(dtype)
    special = np.array([0, -1, np.inf, -np.inf, np.nan, limits.max, limits.tiny / 8, -5000], dtype)
    x = np.concatenate([wholes, 2**wholes, special, 30 * noise(500), 1 + noise(500) / 99])
    own = f"tensor<{x.size}xf{limits.bits}>"
    heads = ['exp2"(%x)', 'log2"(%x)', 'fma"(%x, %x, %x)']
    heads += [f'custom_call"(%x) {{call_target_name = "cpu_{f}gamma_ffi"}}' for f in ("l", "di")]
    heads = [f"stablehlo.{head}" for head in heads] + ['chlo.lgamma"(%x)', 'chlo.digamma"(%x)']
    lines = [
        f'%{i} = "{head} : ({", ".join([own] * head.count("%x"))}) -> {own}'
        for i, head in enumerate(heads)
    ]
    values, types = ", ".join(f"%{i}" for i in range(len(heads))), ", ".join([own] * len(heads))
    text = f""""func.func"() <{{function_type = ({own}) -> ({types}), sym_name = "main"}}> ({{
        ^bb0(%x: {own}): {" ".join(lines)} "func.return"({values}) : ({types}) -> ()
    }}) : () -> ()"""
    power, logarithm, fused, *gammas = tencast.InferenceSession(text.encode()).run(
        None, {"arg0": x}
    )
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        expected = [y.astype(dtype) for y in (np.exp2(wide), np.log2(wide), wide * wide + wide)]
    assert_close([power, logarithm], expected[:2], 4 * limits.eps, limits.smallest_subnormal)
    assert_close(fused, expected[2], 2 * limits.eps)
    assert_close(
        [power[: wholes.size], logarithm[wholes.size :][: wholes.size]], [2**wholes, wholes], 0
    )
    assert_close(gammas[:2], gammas[2:], 0)
