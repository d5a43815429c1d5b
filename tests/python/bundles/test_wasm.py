"""Bundles for WebAssembly, run in wasmtime. tests/platforms has those in Node and in a browser."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import wasmtime
from bench.wasm_runner import ENGINE, RunError, WasmBundle

from helpers import random_graphs
from helpers.onnx_models import assert_same, floats, ints, make_model, random, run_interpreted
from helpers.quantized_models import extremes
from helpers.random_graphs import oracle
from helpers.small_models import Network, identity, sample

RANDOM_GRAPH_SEEDS = range(20_000, 20_020)
WASM = ("--target", "wasm32-unknown-unknown")
CPUS = ["generic", "generic+relaxed-simd", "mvp"]


@pytest.fixture
def build(cli):
    def compile_module(model, *flags, start=0):
        onnx.save(model, cli.folder / "net.onnx")
        cli("compile", "net.onnx", "-o", "out", *WASM, "--shared", *flags)
        return WasmBundle(cli.folder / "out", start)

    return compile_module


def read_listing(cli):
    return (cli.folder / "out" / "net.s").read_text()


def test_a_random_graph_agrees(build, graph_seed):
    graph = random_graphs.generate(graph_seed)
    dims = [f"--dim={name}={size}" for name, size in graph.ranges.items()]
    bundle = build(graph.model, *dims, "--cpu", CPUS[max(graph_seed % 5 - 2, 0)])
    for size, expectation in oracle.expectations(graph):
        expectation.check(bundle.run(size.feeds), str(size.dims))


SPECIAL = [0, -0.0, 0.5, -2.5, 1e-40, 70000, 3e9, -3e9, 1e19, np.inf, -np.inf, np.nan, 1.5]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("cpu", CPUS)
def test_floats_need_no_helper_and_keep_their_special_values(build, cpu, dtype):
    with np.errstate(over="ignore"):
        x = np.array(SPECIAL, dtype)
    feeds = {"x": x, "z": np.roll(x, 3)}
    formulas = [f"{op}(x)" for op in ("Exp", "Log", "Sqrt", "Round", "Floor", "Relu", "Tanh")]
    formulas += [f"{op}(x, z)" for op in ("Min", "Max", "Pow", "Mod<fmod=1>")]
    formulas += [f"Cast<to={to}>(x)" for to in (2, 3, 6, 7, 12, 13, 10, 11)]
    formulas += ["ReduceMax(x)", "ArgMin(z)"]
    nodes = " ".join(f"y{i} = {formula}" for i, formula in enumerate(formulas))
    model = make_model(nodes, feeds, outputs=[f"y{i}" for i in range(len(formulas))])
    tolerance = 4 * np.finfo(dtype).eps
    assert_same(build(model, "--cpu", cpu).run(feeds), run_interpreted(model, feeds), tolerance, 0)


@pytest.mark.parametrize("cpu", CPUS)
def test_wide_integers_need_no_helper(build, cpu):
    feeds = {"x": ints(-(2**63), 2**63 - 1, -7, 3**30, 0), "z": ints(-1, 2**40 + 1, 2, -977, 5)}
    nodes = """a = Mul(x, z) b = Div(x, z) c = Mod(x, z) d = Div(x, seven) e = Cast<to=1>(x)
               f, g = TopK(x, three) h = CumSum(x, zero)"""
    constants = {"seven": ints(7), "three": ints(3), "zero": np.int64(0)}
    model = make_model(nodes, feeds, constants, outputs="abcdefgh")
    assert_same(build(model, "--cpu", cpu).run(feeds), run_interpreted(model, feeds), 0, 0)


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 201), (np.int8, 0)])
def test_a_quantised_convolution_stays_integer(build, cli, dtype, zero):
    feeds = {"x": extremes(dtype, 2, 24, 7, 9)}
    constants = {"w": extremes(np.int8, 70, 24, 3, 3), "zero": dtype(zero)}
    model = make_model("y = ConvInteger<pads=[1,2,0,1]>(x, w, zero)", feeds, constants)
    assert_same(build(model, "--emit=asm").run(feeds), run_interpreted(model, feeds))
    assert "i32x4.dot_i16x8_s" in read_listing(cli) and "f32" not in read_listing(cli)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_are_interleaved_widened_and_packed_as_engines_do_best(build, cli, dtype):
    feeds = {"x": extremes(dtype, 1, 32, 9, 11)}
    constants = {"w": extremes(np.int8, 32, 1, 3, 3), "zero": dtype(3), "w0": np.int8(0)}
    constants |= {"one": np.float32(1), "scale": np.float32(256)}
    nodes = "y = QLinearConv<group=32, pads=[1,1,1,1]>(x, one, zero, w, one, w0, scale, zero)"
    model = make_model(nodes, feeds, constants)
    assert_same(build(model, "--emit=asm").run(feeds), run_interpreted(model, feeds))
    # LLVM fills an incomplete shuffle with byte 0.
    assert "0, 16, 1, 17" in read_listing(cli) and "i8x16.narrow" in read_listing(cli)
    assert ", 0, 0, 0\n" not in "".join(re.findall(r"i8x16.shuffle.*\n", read_listing(cli)))


def test_a_tile_folds_its_offsets_into_its_loads(build, cli):
    network, x = Network(rows=64), sample(64, 8)
    assert_same(build(network.model, "--emit=asm").run({"x": x}), [network(x)], 0, 0)
    offsets = set(re.findall(r"v128.load32_splat\s+(\d+)", read_listing(cli)))
    assert offsets >= {"0", "32", "64", "96"}  # four rows of eight floats
    assert "f32x4.pmax" in read_listing(cli)


@pytest.mark.parametrize(
    ("cpu", "present", "absent"),
    [
        ("generic", "f32x4.mul", "relaxed"),
        ("generic+relaxed-simd", "f32x4.relaxed_madd", "f32x4.mul"),
        ("mvp", "f32.mul", "v128"),
    ],
)
def test_the_cpu_decides_the_instructions(build, cli, cpu, present, absent):
    network, x = Network(), sample(3, 8)
    bundle = build(network.model, "--cpu", cpu, "--emit=asm", "--embed-weights")  # with a memcpy
    assert_same(bundle.run({"x": x}), [network(x)], 0, 0)
    assert present in read_listing(cli) and absent not in read_listing(cli)


def test_the_module_imports_nothing_and_exports_the_abi(build):
    module = build(Network().model, "--embed-weights").module
    names = {export.name for export in module.exports if not export.name.startswith("tencast.")}
    own = {f"net_{name}" for name in ("run", "check", "reset", "descriptor", "weights")}
    assert (module.imports, names) == ([], {"memory", "__heap_base", "__stack_pointer", *own})


def test_the_stack_is_as_large_as_the_code_needs(build):
    """These weights are decoded onto the stack. It lies lowest, so too small a one traps."""
    feeds = {"x": random(64, 2048)}
    model = make_model("y = MatMul(x, w)", feeds, {"w": sample(2048, 16).astype(np.float32)})
    bundle = build(model, "--weights", "int8")
    store = wasmtime.Store(ENGINE)
    top = wasmtime.Instance(store, bundle.module, []).exports(store)["__stack_pointer"].value(store)
    assert 16_000 < bundle.table["memory"]["stack"] <= top < bundle.table["memory"]["stack"] + 64
    assert_same(bundle.run(feeds), run_interpreted(model, feeds), 0, 2)


def test_a_failed_check_is_reported(build):
    feeds = {"x": floats(1, 2, 3), "i": ints(1, 3)}
    with pytest.raises(RunError, match="index"):
        build(make_model("y = Gather(x, i)", feeds)).run(feeds)


@pytest.mark.parametrize("start", [2**31 - 2**14, 2**32 - 2**18])
def test_regions_may_lie_across_and_beyond_2_gb(build, start):
    feeds = {"x": random(1, 8, 13, 13), "i": ints(-1, 0, 5)}
    nodes = "c = Conv<pads=[1,1,1,1]>(x, w) r = Slice(c, a, b, a, a) y = Gather<axis=2>(r, i)"
    constants = {"w": random(9, 8, 3, 3), "a": ints(-1), "b": ints(-99)}
    model = make_model(nodes, feeds, constants)
    assert_same(build(model, start=start).run(feeds), run_interpreted(model, feeds), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((*WASM, "--dim=n=1..300000000"), "can use at most 2 GB"),
        ((*WASM, "--dim=n=1", "--flush-denormals"), "no mode that flushes denormals"),
        ((*WASM, "--dim=n=1", "--cpu=generic,mvp"), "compile a bundle for each"),
        (("--target=wasm64-unknown-unknown", "--dim=n=1"), "cannot compile for"),
    ],
)
def test_refusals(cli, flags, message):
    onnx.save(identity(["n"]), cli.folder / "net.onnx")
    assert message in cli("compile", "net.onnx", "-o", "out", *flags, status=1)


def test_compiling_again_gives_the_same_files_even_with_no_table(build, cli):
    folder = cli.folder / "out"
    build(Network().model, "--static")
    first = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert {"net.wasm", "net.mjs", "net.d.mts", "net.o", "libnet.a"} <= first.keys()
    for kept in ("net.wasm", "net.o", "libnet.a"):  # Each vouches for the size of the weights.
        for name in first.keys() - {kept, "net.weights.bin", "net.mjs", "net.d.mts"}:
            (folder / name).unlink()
        (folder / "net.weights.bin").write_bytes(bytes(len(first["net.weights.bin"])))
        build(Network().model, "--static")
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == first
    assert "compiled for wasm32" in cli("run", "out", status=1)


PROGRAM = """
#include "net.h"
#include "other.h"
#include "tencast_pool.c"

static void run_backwards(void *calls, tencast_task task, void *data, int32_t count) {
  ++*(int *)calls;
  while (count--)
    task(data, count, count % 3);
}

float sum_outputs(void) {
  static _Alignas(TENCAST_ALIGNMENT) char activations[NET_ACTIVATIONS_SIZE];
  static float x[NET_INPUT_X_ELEMENTS], y[NET_OUTPUT_Y_ELEMENTS];
  for (int i = 0; i < NET_INPUT_X_ELEMENTS; ++i)
    x[i] = i % 3;
  int calls = 0;
  void *placeholders[] = {x, y};
  tencast_call call = {.size = sizeof call, .activations = activations, .pool = &calls,
                       .placeholders = placeholders, .parallel_for = run_backwards};
  if (net_check(0, 0) || other_check(net_weights, NET_CONSTANTS_SIZE) || net_run(&call) || !calls)
    __builtin_trap();
  call.pool = tencast_pool_create(0);
  call.parallel_for = tencast_pool_parallel_for;
  if (net_run(&call))
    __builtin_trap();
  float sum = 0;
  for (int i = 0; i < NET_OUTPUT_Y_ELEMENTS; ++i)
    sum += y[i];
  return sum;
}"""


@pytest.mark.parametrize("triple", ["unknown-unknown", "wasip1", "unknown-emscripten"])
def test_objects_and_archives_link_into_a_c_program(cli, c_compiler, triple):
    network, folder = Network(rows=600, hidden=512), cli.folder
    onnx.save(network.model, folder / "net.onnx")
    target = f"--target=wasm32-{triple}"
    cli("compile", "net.onnx", "-o", ".", target, "--embed-weights", "--with-pool")
    cli("compile", "net.onnx", "-o", ".", target, "--name=other", "--static")
    (folder / "main.c").write_text(PROGRAM)
    link = ["--no-entry", "--fatal-warnings", "--export=sum_outputs", "main.o", "net.o"]
    for command in (
        [c_compiler, target, "-ffreestanding", "-O1", "-Wall", "-Werror", "-c", "main.c"],
        [shutil.which("wasm-ld-22") or "wasm-ld", *link, "libother.a", "-o", "net.wasm"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    store = wasmtime.Store(ENGINE)
    program = wasmtime.Instance(store, wasmtime.Module.from_file(ENGINE, folder / "net.wasm"), [])
    expected = network(np.arange(600 * 8).reshape(600, 8) % 3).sum()
    assert program.exports(store)["sum_outputs"](store) == expected

    # The user's program has the name of the bundle's module.
    assert "net.wasm" in cli("compile", "net.onnx", "-o", ".", target, "--shared", status=1)
