"""The C++ class and the thread pool in a dynamically linked program for 32-bit Arm."""

import subprocess

import numpy as np

from helpers.small_models import Network, save

PROGRAM = """#include "net.hpp"
#include "tencast_pool.h"
int main() {
  net_model net;
  tencast_pool *pool = tencast_pool_create(3);
  net.set_thread_pool(tencast_pool_parallel_for, pool);
  net.set_dim_rows(50);
  net.arg_x(49, 0) = 1;
  if (!net.load_weights("out/net.weights.bin") || !net.run())
    return 1;
  std::printf("%g", net.result_y(49, 0));
  tencast_pool_destroy(pool);
}
"""


def test_the_class_runs_a_shared_library_on_a_pool(cli, c_compiler, run_c):
    network, target = Network("rows", hidden=2000), "--target=armv7-linux-gnueabihf"
    save(network.model, cli.folder / "net.onnx")
    files = "--shared", "--with-pool"
    cli("compile", "net.onnx", "-o", "out", target, "--cpu=cortex-a7", "--dim=rows=1..64", *files)
    flags = target, "-fuse-ld=lld", "-pthread", "out/libnet.so", "-Wl,-rpath,out"
    emulator = "qemu-arm", "-cpu", "cortex-a7", "-L", "/usr/arm-linux-gnueabihf"
    command = [c_compiler, target, "-c", "out/tencast_pool.c"]
    subprocess.check_call(command, cwd=cli.folder)
    printed = run_c(PROGRAM, "tencast_pool.o", *flags, language="c++11", emulator=emulator)
    assert float(printed) == network(np.eye(1, 8))[0, 0]
