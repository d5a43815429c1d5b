"""Programs for macOS, built against the system's headers and libSystem's stub, which Zig ships."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import ziglang

from helpers.apple import dump
from helpers.small_models import Network, save

LIBRARIES = Path(ziglang.__file__).with_name("lib") / "libc"
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic"

IN_C = """#include "net.h"
#include "tencast_pool.h"
int main(void) {
  tencast_call call = {.size = sizeof call, .parallel_for = tencast_pool_parallel_for,
                       .pool = tencast_pool_create(2)};
  return net_run(&call) + (int)net_descriptor.size;
}
"""
IN_CPP = """#include "net.hpp"
extern "C" float first() {
  net_model net;
  return net.load_weights("net.weights.bin") && net.run() ? net.result_y(0, 0) : 0;
}
"""


def run(*command):
    """Fails on a warning too."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture(scope="module")
def zig_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("zig")


@pytest.fixture(autouse=True)
def _folder(tmp_path, zig_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(zig_cache))
    monkeypatch.setenv("ZIG_LOCAL_CACHE_DIR", str(zig_cache))
    save(Network().model, "net.onnx")
    Path("main.c").write_text(IN_C)


@pytest.fixture
def sdk(tmp_path):
    root = tmp_path / "MacOSX.sdk" / "usr"
    (root / "lib").mkdir(parents=True)
    (root / "include").symlink_to(LIBRARIES / "include" / "any-darwin-any")
    # LLD refuses a stub that names an architecture newer than itself.
    stub = (LIBRARIES / "darwin" / "libSystem.tbd").read_text()
    (root / "lib" / "libSystem.tbd").write_text(re.sub(r"arm64e\.\w+-", "arm64-", stub))
    return root.parent


def list_owners(path):
    """The library of each symbol that a file imports."""
    text = subprocess.check_output(["llvm-nm-22", "-mu", path], text=True)
    return dict(re.findall(r"external (\S+) \(from (\w+)\)", text))


@pytest.mark.parametrize(
    ("architecture", "version", "cpus"),
    [("arm64", "11.0", "apple-m1,apple-m4"), ("x86_64", "10.9", "x86-64,x86-64-v4")],
)
def test_lld_links_each_file_for_the_oldest_system(
    cli, c_compiler, sdk, architecture, version, cpus
):
    triple = f"{architecture}-apple-macos"
    files = "--shared", "--static", "--with-pool"
    cli("compile", "net.onnx", "-o", ".", "--target", triple, "--cpu", cpus, *files)
    clang = c_compiler, f"--target={triple}{version}", "-isysroot", sdk
    run(*clang, *STRICT, "-std=c99", "-c", "main.c", "tencast_pool.c")
    for code in "net.o", "libnet.a", "libnet.dylib":
        run(*clang, "-fuse-ld=lld", "main.o", "tencast_pool.o", code)
        owners = list_owners("a.out")
        assert owners["_pthread_create"] == "libSystem"
        assert ("libnet" in owners.values()) == code.endswith("dylib")
    # Our stub of libSystem promises nothing that the real one lacks.
    exported = set(re.findall(r"\w+", (LIBRARIES / "darwin" / "libSystem.tbd").read_text()))
    assert {"_sysctlbyname"} <= set(list_owners("libnet.dylib")) <= exported


@pytest.mark.parametrize("architecture", ["aarch64", "x86_64"])
def test_zig_builds_the_class_and_links_with_its_own_linker(cli, architecture):
    target = f"--target={architecture}-apple-macos"
    cli("compile", "net.onnx", "-o", ".", target, "--shared", "--with-pool")
    zig = sys.executable, "-m", "ziglang"
    flags = "-target", f"{architecture}-macos", "-O1", "-fno-sanitize=undefined", "-g0"
    Path("plugin.cpp").write_text(IN_CPP)
    run(*zig, "c++", *flags, *STRICT, "-std=c++11", "-O0", "-c", "plugin.cpp", "-o", "plugin.o")
    # The loader would join weak definitions of two plug-ins, unless they are private.
    symbols = subprocess.check_output(["llvm-nm-22", "-mU", "plugin.o"], text=True).splitlines()
    members = [line for line in symbols if "net_model" in line and "non-external" not in line]
    assert members
    assert all("private external" in line for line in members)
    for code in "net.o", "libnet.dylib":
        run(*zig, "cc", *flags, "-rtlib=none", "main.c", "tencast_pool.c", code, "-o", "program")
        assert ("@rpath/libnet.dylib" in dump("program", "--dylibs-used")) == (code != "net.o")


@pytest.mark.parametrize("pool", ["", "WITH_POOL"])
def test_cmake_builds_a_universal_program(cmake, sdk, tmp_path, pool):
    Path("lipo").symlink_to(shutil.which("llvm-lipo-22"))  # Clang runs it by that name.
    Path("toolchain.cmake").write_text(f"""set(CMAKE_SYSTEM_NAME Darwin)
        set(CMAKE_C_COMPILER_TARGET arm64-apple-macos)
        set(CMAKE_C_FLAGS_INIT "-B {tmp_path}")
        set(CMAKE_OSX_SYSROOT "{sdk}")
        set(CMAKE_OSX_ARCHITECTURES arm64 x86_64 CACHE STRING "")
        set(CMAKE_OSX_DEPLOYMENT_TARGET 11.0 CACHE STRING "")
        find_program(LIBTOOL llvm-libtool-darwin-22)
        set(CMAKE_C_CREATE_STATIC_LIBRARY "${{LIBTOOL}} -static -o <TARGET> <OBJECTS>")
        set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld -Wl,-fatal_warnings")""")
    Path("CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.20)
        project(Universal C)
        find_package(Tencast REQUIRED)
        tencast_add_model(net MODEL net.onnx CPU x86-64 x86-64-v3 apple-m1 EMBED_WEIGHTS {pool})
        add_executable(main main.c)
        target_link_libraries(main PRIVATE net)""")
    if not pool:
        Path("main.c").write_text('#include "net.h"\nint main(void) { return net_run(0); }')
    program = cmake(tmp_path, "--toolchain", tmp_path / "toolchain.cmake") / "main"
    for architecture, function in ("arm64", "_net_run"), ("x86_64", "_net_x86_64_v3_run"):
        symbols = dump(program, "--syms", f"--arch={architecture}")
        assert f" {function}\n" in symbols
        assert ("x86_64_v3" in symbols) == (architecture == "x86_64")
