"""tencast_add_model finds its target in a toolchain file."""

import json
import subprocess

import numpy as np
import pytest

from helpers import tflite
from helpers.small_models import Network, save

NETWORK = Network()
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(Cross C)
find_package(Tencast REQUIRED NO_CMAKE_FIND_ROOT_PATH)
"""
# Like most, this keeps CMake from finding what belongs to the building machine.
TOOLCHAIN = """set(CMAKE_FIND_ROOT_PATH ${CMAKE_CURRENT_LIST_DIR})
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
"""
# Nothing is linked for these, and CMake's own trials take most of the time.
NO_TRIALS = {"C_COMPILER_FORCED": "ON"}
CORTEX_M = {"SYSTEM_NAME": "Generic", "C_COMPILER": "arm-none-eabi-gcc", **NO_TRIALS}
IPHONE = {"SYSTEM_NAME": "iOS", "OSX_ARCHITECTURES": "arm64", **NO_TRIALS}
HARD = "-mfloat-abi=hard"


def clang(system, target, flags=""):
    return {"SYSTEM_NAME": system, "C_COMPILER_TARGET": target, "C_FLAGS_INIT": flags, **NO_TRIALS}


def gcc(flags):
    return CORTEX_M | {"C_FLAGS_INIT": f"-mthumb {flags}"}


@pytest.fixture
def build(cmake, tmp_path):
    """`variables` are the toolchain file's, without CMAKE_."""

    def run(variables, commands="tencast_add_model(net MODEL net.onnx)"):
        save(NETWORK.model, tmp_path / "net.onnx")
        (tmp_path / "CMakeLists.txt").write_text(PROJECT + commands)
        lines = [f'set(CMAKE_{name} "{value}")\n' for name, value in variables.items()]
        (tmp_path / "toolchain.cmake").write_text(TOOLCHAIN + "".join(lines))
        return cmake(tmp_path, "--toolchain", tmp_path / "toolchain.cmake")

    return run


def read_target(bundle):
    target = json.loads((bundle / "net.json").read_text())["target"]
    return f"{target['triple'].replace('-unknown-', '-', 1)} {target['cpu']}"


@pytest.mark.parametrize(
    ("variables", "target"),
    [
        (gcc(f"-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 {HARD}"), "thumbv7em-none-eabihf cortex-m4"),
        (gcc("-mcpu=cortex-m0plus"), "thumbv6m-none-eabi cortex-m0plus"),
        (
            gcc(f"-mcpu=cortex-m7 -mfpu=fpv5-sp-d16 {HARD}"),
            "thumbv7em-none-eabihf cortex-m7+nofp.dp",
        ),
        (
            gcc("-march=armv8-m.main+fp+dsp -mfloat-abi=softfp"),
            "thumbv8m.main-none-eabi armv8-m.main+dsp+fp",
        ),
        (gcc(f"-mcpu=cortex-m55+nomve {HARD}"), "thumbv8.1m.main-none-eabihf cortex-m55+nomve"),
        (
            gcc(f"-mcpu=cortex-a9 -mfpu=vfpv3-d16 {HARD}"),
            "armv7-none-eabihf cortex-a9+vfpv3-d16",
        ),
        (
            clang("Generic", "arm-none-eabi", f"-mcpu=cortex-m85 {HARD}"),
            "thumbv8.1m.main-none-eabihf cortex-m85",
        ),
        (
            clang("Generic", "riscv32-none-elf", "-march=rv32imafc -mabi=ilp32"),
            "riscv32-none-elf rv32imac",
        ),
        (clang("Linux", "riscv64-linux-gnu"), "riscv64-linux-gnu generic-rv64"),
        (
            {"SYSTEM_NAME": "Linux", "C_COMPILER": "gcc", "C_FLAGS_INIT": "-m32", **NO_TRIALS},
            "i686-linux-gnu pentium4",
        ),
        (
            clang("Linux", "armv7-none-linux-androideabi24", "-march=armv7-a"),
            "armv7-none-linux-android24 armv7-a+simd",
        ),
        (
            clang("Darwin", "x86_64-apple-darwin") | {"OSX_DEPLOYMENT_TARGET": "10.13"},
            "x86_64-apple-macos10.13 penryn",
        ),
        (
            clang("iOS", "arm64-apple-ios") | IPHONE | {"OSX_SYSROOT": "iPhoneSimulator.sdk"},
            "arm64-apple-ios14.0-simulator apple-m1",
        ),
        (
            {"SYSTEM_NAME": "Windows", "C_COMPILER": "clang-cl-22", **NO_TRIALS},
            "x86_64-pc-windows-msvc x86-64",
        ),
        (clang("Windows", "x86_64-w64-mingw32"), "x86_64-w64-windows-gnu x86-64"),
        ({"SYSTEM_NAME": "Emscripten", **NO_TRIALS}, "wasm32-emscripten generic"),
        (clang("WASI", "wasm32-wasip1"), "wasm32-wasip1 generic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_target_follows_the_toolchain(build, tmp_path, variables, target):
    if "OSX_SYSROOT" in variables:
        sdk = tmp_path / variables["OSX_SYSROOT"]
        sdk.mkdir()
        variables = variables | {"OSX_SYSROOT": sdk}
    assert read_target(build(variables) / "net.bundle") == target


def test_firmware_takes_a_tflite_file(build, tmp_path):
    graph = tflite.Graph()
    x = graph.input("x", [1, 8], np.int8, quant=(0.5, -3))
    graph.output(y=graph.op("RELU", [x], tflite.like(x, quant=(0.5, -3))))
    (tmp_path / "net.tflite").write_bytes(tflite.build(graph))
    binary = build(gcc("-mcpu=cortex-m3"), "tencast_add_model(net MODEL net.tflite EMBED_WEIGHTS)")
    assert b"net_run" in (binary / "libnet.a").read_bytes()


def test_a_chip_is_never_guessed(build):
    model = "tencast_add_model(net MODEL net.onnx)"
    with pytest.raises(RuntimeError, match="give the TARGET triple and the CPU"):
        build(CORTEX_M, model)
    binary = build(CORTEX_M, f"add_compile_options(-mcpu=cortex-m3)\n{model}")
    assert read_target(binary / "net.bundle") == "thumbv7m-none-eabi cortex-m3"


MAIN = """#include "net.h"
#include "tencast_pool.h"
#include <stdio.h>
static char activations[NET_ACTIVATIONS_SIZE] __attribute__((aligned(TENCAST_ALIGNMENT)));
int main(void) {
  static float x[NET_INPUT_X_ELEMENTS] = {1}, y[NET_OUTPUT_Y_ELEMENTS];
  void *placeholders[] = {x, y};
  tencast_call call = {.size = sizeof call, .activations = activations,
                       .placeholders = placeholders, .parallel_for = tencast_pool_parallel_for,
                       .pool = tencast_pool_create(2)};
  int status = net_run(&call);
  printf("%g", y[0]);
  return status;
}
"""


def test_a_program_for_another_linux_runs(build, tmp_path):
    (tmp_path / "main.c").write_text(MAIN)
    variables = {
        "SYSTEM_NAME": "Linux",
        "C_COMPILER_TARGET": "arm-linux-gnueabihf",
        "EXE_LINKER_FLAGS_INIT": "-fuse-ld=lld -static",
        "CROSSCOMPILING_EMULATOR": "qemu-arm",
    }
    commands = """tencast_add_model(net MODEL net.onnx WITH_POOL EMBED_WEIGHTS)
        add_executable(main main.c)
        target_link_libraries(main PRIVATE net)"""
    binary = build(variables, commands)
    assert read_target(binary / "net.bundle") == "armv7-linux-gnueabihf armv7-a+simd"
    printed = subprocess.check_output(["qemu-arm", "-cpu", "cortex-a8", binary / "main"])
    assert float(printed) == NETWORK(np.eye(1, 8))[0, 0]
