"""Floats on 32-bit NEON, with and without VFPv4, under qemu."""

import re
import subprocess

import numpy as np
import pytest
from bench.bundle_runner import Machine, Toolchain

from helpers.onnx_models import make_model, random
from helpers.random_graphs.bundles import check_random_bundle
from helpers.small_models import save
from tencast._internal import interpret

TARGET = ("--target=armv7-linux-gnueabihf",)
FUNCTIONS = "Exp Log Sqrt Reciprocal Tanh Sigmoid Erf Sin Cos Atan Asinh Floor Ceil Round Softplus"
RANDOM_GRAPH_SEEDS = range(30_000, 30_003)
TINY = np.finfo("f").tiny


@pytest.fixture(scope="module", params=["cortex-a7", "cortex-a9"])
def toolchain(request, tencast_tool, tmp_path_factory):
    machine = Machine(
        (*TARGET, "--cpu", request.param), TARGET, ("qemu-arm", "-cpu", request.param)
    )
    return Toolchain(tencast_tool, machine, tmp_path_factory.mktemp("runner"))


def test_random_graphs_agree(toolchain, graph_seed, tmp_path):
    check_random_bundle(toolchain, graph_seed, tmp_path)


def test_math_is_right_but_that_a_denormal_may_count_as_zero(toolchain, tmp_path):
    sizes = [
        0,
        1e-45,
        1e-40,
        1.1e-38,
        TINY,
        2e-38,
        1e-30,
        1e-20,
        0.5,
        2.5,
        87,
        88.5,
        100,
        1e9,
        3e38,
    ]
    x = np.array([*sizes, np.inf, *(-size for size in sizes), -np.inf, np.nan], "f")
    nodes = [f"{name.lower()} = {name}(x)" for name in FUNCTIONS.split()]
    nodes += ["power = Pow(x, e)", "half = Cast<to=10>(x)", "whole = Cast<to=6>(x)"]
    names = [node.split()[0] for node in nodes]
    model = make_model(" ".join(nodes), {"x": x}, {"e": np.float32(0.3)}, names)
    exact = interpret(model.SerializeToString(), {"x": x})
    flushed = interpret(
        model.SerializeToString(), {"x": np.where(abs(x) < TINY, np.copysign(0, x), x)}
    )
    program = toolchain.build(save(model, tmp_path / "math.onnx"), {}, tmp_path / "out")
    for name, got, *allowed in zip(
        names, program.run({}, {"x": x}, exact), exact, flushed, strict=True
    ):
        fits = [np.isclose(got, each, 1e-6, TINY, equal_nan=True) for each in allowed]
        assert list(x[~np.any(fits, 0)]) == [], name
    imports = subprocess.check_output(
        ["llvm-nm-22", "-uj", tmp_path / "out" / "model.o"], text=True
    )
    assert not re.search(r"^(?!mem|__aeabi_)\w", imports, re.M)


def test_a_tile_stays_in_its_sixteen_registers(toolchain, tmp_path):
    feeds = {"x": random(60, 64)}
    model = make_model("y = MatMul(x, w)", feeds, {"w": random(64, 48)})
    toolchain.build(save(model, tmp_path / "product.onnx"), {}, tmp_path)
    code = subprocess.check_output(["llvm-objdump-22", "-d", tmp_path / "model.o"], text=True)
    products = list(re.finditer(r"v(fma|mla)\.f32\tq", code))
    assert len(products) >= 16
    assert not re.search("vstmia|vldmia", code[products[0].start() : products[-1].end()])


LOADER = """#include <dlfcn.h>
#include <stdio.h>
int main(void) { puts(dlopen("./libnet.so", RTLD_NOW) ? "loaded" : dlerror()); }
"""


def test_a_library_brings_the_helpers_that_it_calls(cli, run_c):
    feeds = {"a": np.ones(5, np.int64), "b": np.ones(5, np.int64)}
    save(make_model("y = Div(a, b)", feeds), cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", ".", *TARGET, "--shared")
    assert b"__aeabi_ldivmod" in (cli.folder / "libnet.so").read_bytes()
    emulator = "qemu-arm", "-L", "/usr/arm-linux-gnueabihf"
    assert run_c(LOADER, *TARGET, "-fuse-ld=lld", emulator=emulator) == "loaded\n"
