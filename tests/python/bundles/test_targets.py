"""Cross-compiling, and bundles that choose among CPUs. test_cross_cpu.py has the random graphs."""

import json
import platform
import re
import subprocess

import numpy as np
import pytest

import tencast
from helpers.bundle_calls import BAD_CALL, BAD_CPU, OK
from helpers.onnx_models import make_model, parse, random
from helpers.small_models import Network, save

NETWORK = Network(hidden=200)
X86_ONLY = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 C library")
AARCH64 = ("--target=aarch64-linux-gnu", "-fuse-ld=lld", "-static")

PROGRAM = """
#include "net.h"
#include <stdio.h>
static char activations[NET_ACTIVATIONS_SIZE] __attribute__((aligned(TENCAST_ALIGNMENT)));
int main(void) {
  static float x[NET_INPUT_X_ELEMENTS] = {1}, y[NET_OUTPUT_Y_ELEMENTS];
  void *placeholders[] = {x, y};
  tencast_call call = {.size = sizeof call, .activations = activations,
                       .placeholders = placeholders};
  int check = net_check(NULL, 0);
  int status = net_run(&call);
  printf("%d %d %g", check, status, y[0]);
}
"""


@pytest.fixture(autouse=True)
def _model(cli):
    save(NETWORK.model, cli.folder / "net.onnx")


def read(tool, *arguments):
    return subprocess.check_output([f"llvm-{tool}-22", *arguments], text=True)


@pytest.mark.parametrize(
    ("cpus", "emulated", "chosen"),
    [
        *(
            pytest.param(cpus, f"x86_64 {cpu}", chosen, marks=X86_ONLY)
            for cpus, cpu, chosen in [
                ("x86-64-v3,x86-64-v4", "Haswell", "x86_64_v3"),
                ("x86-64-v3,x86-64-v4", "Nehalem", None),
                ("x86-64,x86-64-v3,x86-64-v2", "Haswell", "x86_64_v3"),
                ("x86-64,x86-64-v3,x86-64-v2", "Haswell,-xsave", "x86_64_v2"),
                ("x86-64,x86-64-v3,x86-64-v2", "Haswell,-fma", "x86_64_v2"),
                ("x86-64,x86-64-v3,x86-64-v2", "Opteron_G1", "x86_64"),
                ("x86-64-v3", "Haswell", ""),
                ("x86-64-v3", "Opteron_G1", None),
                ("x86-64-v3+avxvnni", "Haswell", None),
                ("x86-64-v3+nofma,x86-64", "Haswell,-fma", "x86_64_v3_nofma"),
                ("diamondrapids", "Haswell", None),
            ]
        ),
        ("cortex-a53,cortex-a76,neoverse-v1", "aarch64 cortex-a53", "cortex_a53"),
        ("cortex-a53,cortex-a76,neoverse-v1", "aarch64 cortex-a76", "cortex_a76"),
        ("cortex-a53,cortex-a76,neoverse-v1", "aarch64 max", "neoverse_v1"),
        ("armv8-a,armv8.2-a+dotprod", "aarch64 cortex-a76", "armv8_2_a_dotprod"),
        ("armv8.6-a+i8mm,armv8-a", "aarch64 cortex-a76", "armv8_a"),
        ("cortex-a55", "aarch64 cortex-a76", ""),
        ("cortex-a55", "aarch64 cortex-a53", None),
    ],
)
def test_the_best_variant_that_the_cpu_has_runs(cli, run_c, cpus, emulated, chosen):
    architecture, cpu = emulated.split()
    cli("compile", "net.onnx", "-o", "out", "--cpu", cpus, "--embed-weights")
    flags = AARCH64 if architecture == "aarch64" else ()
    # The emulator logs the name of each function whose code it meets.
    emulator = [f"qemu-{architecture}", "-cpu", cpu, "-d", "in_asm", "-D", "log"]
    printed = run_c(PROGRAM, "out/net.o", *flags, emulator=emulator)
    ran = set(re.findall(r"IN: net_?(\w*)_dot_", (cli.folder / "log").read_text()))
    if chosen is None:
        assert (printed, ran) == (f"{BAD_CPU} {BAD_CPU} 0", set())
    else:
        assert (printed, ran) == (f"{OK} {OK} {NETWORK(np.eye(1, 8))[0, 0]:g}", {chosen})


EVERY_FUNCTION = """
#include "net.h"
#include <stdio.h>
int32_t ONE_VARIANT(const tencast_call *call);
int main(void) {
  for (int turn = 0; turn < 2; ++turn)
    printf("%d %d %d %d ", net_a_run(NULL), net_b_run(NULL), net_a(NULL, (uint8_t *)stdin, NULL),
           ONE_VARIANT(NULL));
}
"""


@pytest.mark.parametrize(
    ("cpus", "emulated", "variant"),
    [
        pytest.param("x86-64-v3", "x86_64 Nehalem", "a", marks=X86_ONLY),
        pytest.param("x86-64-v4,x86-64", "x86_64 Haswell", "b_x86_64_v4", marks=X86_ONLY),
        ("neoverse-v1", "aarch64 cortex-a76", "b"),
    ],
)
def test_every_entry_function_refuses_an_older_cpu(cli, run_c, cpus, emulated, variant):
    architecture, cpu = emulated.split()
    options = ("--entry=a", "--entry=b", "--api=glow-static", "--flush-denormals")
    cli("compile", "net.onnx", "-o", "out", "--cpu", cpus, *options)
    flags = [f"-DONE_VARIANT=net_{variant}_run", *(AARCH64 if architecture == "aarch64" else ())]
    emulator = [f"qemu-{architecture}", "-cpu", cpu]
    printed = run_c(EVERY_FUNCTION, "out/net.o", *flags, emulator=emulator)
    best = BAD_CALL if "," in cpus else BAD_CPU  # The older variant runs, and misses its regions.
    assert [int(status) for status in printed.split()] == [best, best, best, BAD_CPU] * 2


@X86_ONLY
def test_a_session_names_what_an_older_cpu_lacks(cli, tencast_tool):
    cli("compile", "net.onnx", "-o", "out", "--cpu", "x86-64-v3")
    command = ["qemu-x86_64", "-cpu", "Nehalem", tencast_tool, "bench", "out"]
    result = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True)
    assert result.returncode == 1
    assert "compiled for the CPU x86-64-v3, and this machine lacks movbe, avx" in result.stderr


@X86_ONLY
def test_variants_share_the_weights_that_they_pack_alike(cli):
    def measure(cpus):
        cli("compile", "net.onnx", "-o", "out", "--cpu", cpus)
        return json.loads((cli.folder / "out" / "net.json").read_text())["memory"]["constants"]

    assert measure("haswell") == measure("haswell,znver3,skylake")
    assert measure("x86-64-v3") < measure("x86-64,x86-64-v3,x86-64-v4")
    NETWORK.check(tencast.InferenceSession(cli.folder / "out"))


@X86_ONLY
def test_the_bytes_do_not_depend_on_the_compiling_cpu(cli, tencast_tool):
    constants = {"a": random(40, 33), "b": random(33, 40)}
    nodes = "w = MatMul(a, b) v = Sin(w) y = MatMul(x, v)"
    save(make_model(nodes, {"x": random(2, 40)}, constants), cli.folder / "net.onnx")
    command = ["compile", "net.onnx", "--target", "x86_64-pc-linux-gnu", "-o"]
    cli(*command, "here")
    emulator = ["qemu-x86_64", "-cpu", "Nehalem"]
    subprocess.check_output([*emulator, tencast_tool, *command, "there"], cwd=cli.folder)
    here, there = ((cli.folder / name / "net.json").read_text() for name in ("here", "there"))
    assert here == there  # It holds the other files' hashes.


TINY = """
#include "net.h"
#include "tencast_pool.h"
#include <stdio.h>
static float x[NET_INPUT_X_ELEMENTS], y[NET_OUTPUT_Y_ELEMENTS];
int main(void) {
  void *placeholders[] = {x, y};
  tencast_call call = {.size = sizeof call, .placeholders = placeholders,
                       .parallel_for = tencast_pool_parallel_for, .pool = tencast_pool_create(2)};
  volatile float small = 1e-20F;
  int zeros = 0;
  for (int i = 0; i < NET_INPUT_X_ELEMENTS; ++i)
    x[i] = small;
  int status = net_run(&call);
  for (int i = 0; i < NET_OUTPUT_Y_ELEMENTS; ++i)
    zeros += y[i] == 0;
  printf("%d %d %d", status, zeros, small * small > 0);
}
"""


@pytest.mark.parametrize("is_emulated", [False, True])
def test_denormals_are_flushed_only_when_asked_and_only_for_the_call(cli, run_c, is_emulated):
    model = parse("g (float[999999] x) => (float[999999] y) { y = Mul(x, x) }")
    save(model, cli.folder / "net.onnx")
    flags, emulator = (AARCH64, ["qemu-aarch64"]) if is_emulated else ((), ())
    for flush, zeros in (([], 0), (["--flush-denormals", "--embed-weights"], 999999)):
        cli("compile", "net.onnx", "-o", "out", "--with-pool", *flags[:1], *flush)
        sources = ("out/net.o", "out/tencast_pool.c", "-pthread")
        assert run_c(TINY, *sources, *flags, emulator=emulator) == f"0 {zeros} 1"


@pytest.mark.parametrize("architecture", ["aarch64", "x86_64"])
def test_an_android_library(cli, architecture):
    save(parse("g (float[999] s) => (float[999] t) { t = Neg(s) }"), cli.folder / "net.onnx")
    target = f"--target={architecture}-linux-android24"
    cli("compile", "net.onnx", "-o", "out", target, "--shared", "--alias", "t=s")
    text = read("readelf", "-ld", cli.folder / "out" / "libnet.so")
    assert set(re.findall(r"LOAD .* (0x\w+)\n", text)) == {"0x4000"}
    assert re.findall(r"\((NEEDED|SONAME)\).*\[(.*)]", text) == [
        ("NEEDED", "libc.so"),
        ("SONAME", "libnet.so"),
    ]
    assert "TEXTREL" not in text


@pytest.mark.parametrize(
    ("flags", "abi"),
    [
        ("--target x86_64-linux-gnu --cpu x86-64-v2,x86-64-v4", "X86-64"),
        ("--target aarch64-linux-android --cpu cortex-a53,cortex-a76", "AArch64"),
        ("--target riscv64-linux-gnu", "double-float ABI"),
        ("--target riscv64-linux-gnu --cpu generic-rv64", "double-float ABI"),
        ("--target thumbv7em-none-eabihf", "AAPCS VFP"),
        ("--target arm-none-eabihf --cpu cortex-m33 --flush-denormals", "AAPCS VFP"),
        ("--target arm-none-eabi --cpu cortex-m0plus", "ARM v6S?-M"),
    ],
)
def test_an_objects_abi_and_symbols(cli, repository, flags, abi):
    model = repository / "examples" / "demo" / "digits.onnx"
    cli("compile", model, "-o", "out", "--embed-weights", *flags.split())
    path = cli.folder / "out" / "digits.o"
    text = read("readelf", "-hSA", path)
    assert re.search(abi, text)
    assert not re.search(r"\.(init_array|ctors|tbss|tdata)", text)
    needed = set(read("nm", "-uj", path).split()) - {"memcpy", "memmove", "memset"}
    is_small = "none" in flags
    assert [name for name in needed if not (is_small and re.match("__aeabi_(?!mem)", name))] == []
    assert all(name.startswith("digits_") for name in read("nm", "-gjU", path).split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cpu x86-64-v3,cortex-a76", "different architectures"),
        ("--cpu x86-64-v3,x86-64-v3", "names x86-64-v3 twice"),
        ("--cpu x86-64-v3,", "has an empty name"),
        ("--cpu cortex-m4", "with --target thumbv7em-none-eabihf"),
        ("--target arm-none-eabi --cpu cortex-m3,cortex-m4", "compile a bundle for each"),
        ("--target riscv64-linux-gnu --cpu sifive-u74,sifive-u54", "cannot find out its CPU"),
        ("--target riscv64-linux-gnu --cpu sifive-e31", "is not one of riscv64"),
        ("--target thumbv7m-none-eabihf --cpu cortex-m3", "has no FPU"),
        ("--target thumbv7em-none-eabihf --shared", "use --static"),
        ("--target riscv64-linux-gnu --flush-denormals", "no mode that flushes denormals"),
    ],
)
def test_refusals(cli, flags, message):
    assert message in cli("compile", "net.onnx", "-o", "out", *flags.split(), status=1)
    assert not (cli.folder / "out").exists()
