"""Bundles of one name in one process, and bundles in shared libraries."""

import platform
import subprocess
import sys

import numpy as np
import pytest

from helpers.small_models import Network, save

NETWORKS = {"a": Network(hidden=16, seed=1), "b": Network(rows=5, hidden=900, seed=2)}
# Each function says 0 unless all that it reaches is its own bundle's.
IN_C = """
#include "net.h"
#include "tencast_pool.h"
static char activations[NET_ACTIVATIONS_SIZE] __attribute__((aligned(64)));
float first(void) {
  static float x[NET_INPUT_X_ELEMENTS] = {1}, y[NET_OUTPUT_Y_ELEMENTS];
  void *placeholders[] = {x, y};
  int32_t (*volatile run)(const tencast_call *) = net_run;
  tencast_call call = {.size = sizeof call, .activations = activations,
                       .placeholders = placeholders, .parallel_for = tencast_pool_parallel_for};
  void (*volatile destroy)(tencast_pool *) = tencast_pool_destroy;
  destroy(tencast_pool_create(1));
  return net_check(net_weights, NET_CONSTANTS_SIZE) || run(&call) ||
                 net_descriptor.constants_size != NET_CONSTANTS_SIZE ? 0 : y[0];
}
"""
IN_CPP = """
#include "net.hpp"
extern "C" float first() {
  auto net = std::make_shared<net_model>();
  net_model local;
  // Another bundle's constructor would place the arrays otherwise.
  if (net->result_y_data() - net->arg_x_data() != local.result_y_data() - local.arg_x_data())
    return 0;
  net->arg_x(0, 0) = 1;
  return net->run() && net->arg_x_count() == NET_INPUT_X_ELEMENTS ? net->result_y(0, 0) : 0;
}
"""
FOR_GLOW = """
#include "net.h"
static uint8_t regions[2][1 << 20] GLOW_MEM_ALIGN(64);
float first(void) {
  *(float *)(regions[0] + net_config.symbolTable[0].offset) = 1;
  return net(0, regions[0], regions[1]) ? 0
                                        : *(float *)(regions[0] + net_config.symbolTable[1].offset);
}
"""
WITHOUT_HEADER = """
int net(void *constants, void *placeholders, void *activations);
static float regions[2][1 << 18] __attribute__((aligned(64))) = {{1}};
float first(void) { return net(0, regions[0], regions[1]) ? 0 : regions[0][Y_OFFSET]; }
"""
HOST = """
import ctypes, sys
plugins = [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in sys.argv[1:]]
for plugin in plugins:
    plugin.first.restype = ctypes.c_float
    print(plugin.first())
"""
EXPECTED = [network(np.eye(1, 8))[0, 0] for network in NETWORKS.values()]


def compile_bundles(cli, *flags):
    for name, network in NETWORKS.items():
        save(network.model, cli.folder / "net.onnx")
        everything = ("--embed-weights", "--shared", "--static", "--with-pool")
        cli("compile", "net.onnx", "-o", name, *everything, *flags)


def link_plugin(folder, compiler, source, *flags):
    path = "plugin.cpp" if source is IN_CPP else "plugin.c"
    (folder / path).write_text(source)
    command = [*compiler, "-shared", "-fPIC", "-Wall", "-Werror", path, *flags, "-o", "plugin.so"]
    subprocess.check_call(command, cwd=folder)


def load_plugins(folder, check=True):
    command = [sys.executable, "-c", HOST, *(folder / name / "plugin.so" for name in NETWORKS)]
    return subprocess.run(command, capture_output=True, text=True, check=check)


@pytest.mark.parametrize(
    ("source", "flags", "code"),
    [
        (IN_C, (), ("net.o", "tencast_pool.c")),
        (IN_C, ("--cpu=native,generic",), ("libnet.a", "tencast_pool.c")),
        (IN_CPP, (), ("net.o", "-lstdc++")),
        (FOR_GLOW, ("--api=glow-dynamic",), ("net.o",)),
        (WITHOUT_HEADER, ("--api=glow-static",), ("net.o",)),
    ],
    ids=["object", "archive", "class", "glow", "no header"],
)
@pytest.mark.parametrize("is_clang", [True, False])
def test_each_plugin_runs_its_own_bundle(cli, c_compiler, is_clang, source, flags, code):
    baseline = "x86-64" if platform.machine() == "x86_64" else "generic"
    compile_bundles(cli, *(flag.replace("generic", baseline) for flag in flags))
    for name, offset in zip(NETWORKS, (32, 48), strict=True):
        compiler = [c_compiler if is_clang else "cc", f"-DY_OFFSET={offset}"]
        link_plugin(cli.folder / name, compiler, source, *code)
    assert [float(line) for line in load_plugins(cli.folder).stdout.split()] == EXPECTED


def test_a_plugin_never_calls_another_bundles_library(cli, c_compiler):
    compile_bundles(cli)
    library = ("tencast_pool.c", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN")
    link_plugin(cli.folder / "a", [c_compiler], IN_C, "net.o", "tencast_pool.c")
    link_plugin(cli.folder / "b", [c_compiler], IN_C, *library)
    assert [float(line) for line in load_plugins(cli.folder).stdout.split()] == EXPECTED
    # The loader takes the first libnet.so for both.
    link_plugin(cli.folder / "a", [c_compiler], IN_C, *library)
    assert "undefined symbol: net_" in load_plugins(cli.folder, check=False).stderr


@pytest.mark.parametrize("placing", [("-fPIE", "-pie"), ("-fno-pie", "-no-pie"), ("-fPIC",)])
@pytest.mark.parametrize("is_clang", [True, False])
def test_a_program_calls_into_a_library_that_holds_the_object(cli, c_compiler, is_clang, placing):
    compile_bundles(cli)
    compiler = [c_compiler, "-fuse-ld=lld"] if is_clang else ["cc"]
    folder = cli.folder / "a"
    link_plugin(folder, compiler, "", "net.o", "tencast_pool.c")
    for path, source in (("main.c", IN_C), ("main.cpp", IN_CPP)):
        (folder / path).write_text(f"{source}int main(void) {{ return first() != {EXPECTED[0]}; }}")
        command = [*compiler, *placing, path, "./plugin.so", "-lstdc++"]
        subprocess.check_call(command, cwd=folder)
        subprocess.check_call(["./a.out"], cwd=folder)


@pytest.mark.parametrize("flags", [("-fPIE", "-pie"), ("-fPIC", "-DTENCAST_UNTAGGED")])
def test_a_library_is_replaced_under_a_program(cli, c_compiler, flags):
    (cli.folder / "main.c").write_text(f"{IN_C}int main(void) {{ return (int)first() & 127; }}")
    for seed in 1, 2:
        network = Network(hidden=16, seed=seed)
        save(network.model, cli.folder / "net.onnx")
        cli("compile", "net.onnx", "-o", ".", "--embed-weights", "--shared", "--with-pool")
        if seed == 1:
            command = [c_compiler, *flags, "main.c", "tencast_pool.c", "-L.", "-lnet"]
            subprocess.check_call([*command, "-Wl,-rpath,$ORIGIN"], cwd=cli.folder)
        assert subprocess.call([cli.folder / "a.out"]) == int(network(np.eye(1, 8))[0, 0]) & 127
