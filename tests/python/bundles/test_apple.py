"""Bundles for macOS and iOS: their files, and their linked code, run here on a mock system."""

import hashlib
import re
import struct
import subprocess

import numpy as np
import pytest

from helpers import apple
from helpers.apple import AARCH64, AppleToolchain, dump
from helpers.bundle_calls import BAD_CPU, OK
from helpers.onnx_models import assert_same, make_model, parse, random
from helpers.random_graphs.bundles import check_random_bundle
from helpers.small_models import Network, save
from tencast._internal import interpret

NETWORK = Network(hidden=200)
MACS = ["arm64-apple-macos", "x86_64-apple-macos"]
RANDOM_GRAPH_SEEDS = range(20_000, 20_002)


@pytest.fixture(autouse=True)
def _model(cli, in_tmp_path):
    save(NETWORK.model, cli.folder / "net.onnx")


def run(*command):
    """Fails on a warning too."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    ("triple", "platform", "version"),
    [
        ("arm64-apple-macos", "macos", "11.0"),
        ("aarch64-apple-darwin23.1.0", "macos", "14.0"),
        ("aarch64-apple-darwin", "macos", "11.0"),
        ("aarch64-macos", "macos", "11.0"),
        ("x86_64-apple-darwin", "macos", "10.9"),
        ("x86_64-apple-macosx10.15.4", "macos", "10.15.4"),
        ("arm64-apple-ios", "ios", "9.0"),
        ("arm64-apple-ios17.2", "ios", "17.2"),
        ("arm64-apple-ios-simulator", "ios-simulator", "14.0"),
        ("x86_64-apple-ios13", "ios-simulator", "13.0"),
    ],
)
def test_the_files_link_for_their_oldest_system(cli, triple, platform, version):
    flags = "--shared", "--static", "--embed-weights"
    cli("compile", "net.onnx", "-o", ".", "--target", triple, *flags)
    architecture = "x86_64" if "x86" in triple else "arm64"
    for path in "net.o", "libnet.dylib":
        assert re.search(rf"(minos|version) {version}\n", dump(path, "--private-headers"))
    assert re.findall(r"\t(\S+) \(", dump("libnet.dylib", "--dylibs-used")) == [
        "@rpath/libnet.dylib",
        "/usr/lib/libSystem.B.dylib",
    ]
    assert "__.SYMDEF" in dump("libnet.a", "--archive-headers")
    # A frame record in each function, which is what the encodings with these top bytes say.
    encodings = re.findall(r"encoding\[\d+]: 0x(..)", dump("libnet.dylib", "--unwind-info"))
    assert set(encodings) == {"01" if architecture == "x86_64" else "04"}
    assert not re.search(r"\b[wx]18\b", dump("net.o", "--disassemble"))
    weights = re.search(r"(\w+) +_net_weights\n", dump("libnet.dylib", "--exports-trie"))
    assert int(weights[1], 0) % 64 == 0
    link = "ld64.lld-22", "-dylib", "-arch", architecture, "-undefined", "dynamic_lookup"
    link += "-platform_version", platform, version, "18.0", "-dead_strip", "-u", "_net_run"
    run(*link, "libnet.a")
    assert "_net_run\n" in dump("a.out", "--exports-trie")


def test_the_signature_holds_the_hash_of_each_page(cli):
    cli("compile", "net.onnx", "-o", ".", "--target=arm64-apple-macos", "--shared")
    content = (cli.folder / "libnet.dylib").read_bytes()
    command = r"LC_CODE_SIGNATURE\s+cmdsize 16\s+dataoff (\d+)"
    start = int(re.search(command, dump("libnet.dylib", "--private-headers"))[1])
    directory = content[content.index(b"\xfa\xde\x0c\x02", start) :]
    flags, hashes, name, _, count, end = struct.unpack_from(">6I", directory, 12)
    is_ad_hoc = flags & 2
    assert is_ad_hoc and end == start
    assert directory[name:].startswith(b"libnet.dylib\0")
    pages = [content[at : min(at + 4096, end)] for at in range(0, end, 4096)]
    digests = b"".join(hashlib.sha256(page).digest() for page in pages)
    assert directory[hashes : hashes + 32 * count] == digests


def test_only_a_bundles_own_files_are_replaced(cli, c_compiler):
    command = "compile", "net.onnx", "-o", ".", f"--target={MACS[0]}", "--shared", "--static"
    cli(*command, "--emit=asm")
    table = (cli.folder / "net.json").read_text()
    (cli.folder / "net.json").unlink()
    cli(*command, "--emit=asm")
    assert (cli.folder / "net.json").read_text() == table  # It holds the other files' hashes.
    run(c_compiler, f"--target={MACS[0]}11", "-c", "net.s", "-o", "again.o")

    (cli.folder / "own.c").write_text("int own(void) { return 1; }")
    link = "-fuse-ld=lld", "-nostdlib", "-shared", "-Wl,-undefined,dynamic_lookup"
    run(c_compiler, f"--target={MACS[0]}11", *link, "own.c", "net.o", "-o", "libnet.dylib")
    assert "libnet.dylib" in cli(*command, status=1)


def test_a_caller_links_only_with_the_bundle_of_its_header(cli, c_compiler):
    for seed, folder in enumerate("ab"):
        save(Network(seed=seed).model, "net.onnx")
        cli("compile", "net.onnx", "-o", folder, f"--target={MACS[0]}", "--shared")
    (cli.folder / "plugin.c").write_text('#include "net.h"\nint f(void) { return net_run(0); }')
    link = [c_compiler, f"--target={MACS[0]}13", "-ffreestanding", "-fuse-ld=lld", "-nostdlib"]
    link += ["-shared", "plugin.c", "-Ia", "-lnet"]
    run(*link, "-La")
    assert re.search(r"libnet +_net_run\.\w{16}\n", dump("a.out", "--dyld-info"))
    run(*link, "-Lb", "-DTENCAST_UNTAGGED")
    mixed = subprocess.run([*link, "-Lb"], capture_output=True, text=True, check=False)
    assert "undefined symbol: net_run." in mixed.stderr


@pytest.fixture(scope="module", params=MACS)
def toolchain(request, tencast_tool, tmp_path_factory):
    return AppleToolchain(tencast_tool, request.param, tmp_path_factory.mktemp("runner"))


def test_random_graphs_agree(toolchain, graph_seed, tmp_path):
    check_random_bundle(toolchain, graph_seed, tmp_path)


def test_a_large_frame_is_probed_and_computes_what_the_interpreter_does(toolchain, tmp_path):
    feeds = {"q": random(2, 70, 64) / 4, "k": random(2, 64, 300), "v": random(2, 300, 64)}
    model = make_model("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)", feeds)
    program = toolchain.build(save(model, "graph.onnx"), {}, tmp_path / "out")
    expected = interpret(model.SerializeToString(), feeds)
    assert_same(program.run({}, feeds, expected), expected, 1e-4, 1e-5)
    probes = r"\tstr\txzr, \[sp]|\tmovq\t\$0x0, \(%rsp\)"
    assert re.search(probes, dump(tmp_path / "out" / "libmodel.dylib", "--disassemble"))


CALLER = """
#include "net.h"
#include <stdio.h>
static char activations[NET_ACTIVATIONS_SIZE + 1] __attribute__((aligned(TENCAST_ALIGNMENT)));
int main(void) {
  static float x[NET_INPUT_X_ELEMENTS] = {FIRST}, y[NET_OUTPUT_Y_ELEMENTS];
  void *placeholders[] = {x, y};
  tencast_call call = {.size = sizeof call, .activations = activations,
                       .placeholders = placeholders};
  volatile float small = 1e-20F;
  printf("%d ", net_check(NULL, 0));
  printf("%d ", net_run(&call));
  printf("%g %d", y[0], small * small > 0);
}
"""


@pytest.fixture
def call(cli, run_c):
    """Compiles net.onnx, and gives what CALLER prints on a CPU that qemu emulates."""

    def run(triple, cpu, source, *flags):
        flags = "--target", triple, "--shared", "--embed-weights", *flags
        cli("compile", "net.onnx", "-o", "out", *flags)
        is_arm = triple.startswith("arm64")
        target = AARCH64 if is_arm else ()
        apple.load(cli.folder / "out" / "libnet.dylib", cli.folder / "loaded.o", *target)
        emulator = ["qemu-aarch64" if is_arm else "qemu-x86_64", "-cpu", cpu]
        return run_c(source, "loaded.o", *target, "-fuse-ld=lld", "-static", emulator=emulator)

    return run


@pytest.mark.parametrize(
    ("triple", "cpus", "emulated", "sysctls", "fits"),
    [
        (MACS[0], "apple-m1", "max", "", True),
        (MACS[0], "apple-m2", "max", "FEAT_BF16 FEAT_I8MM", True),
        (MACS[0], "apple-m2", "max", "FEAT_BF16", False),
        (MACS[0], "apple-m2", "max", "FEAT_BF16 -FEAT_I8MM", False),
        ("arm64-apple-ios", "apple-a7+dotprod", "cortex-a76", "FEAT_DotProd", True),
        ("arm64-apple-ios", "apple-a13,apple-a7", "cortex-a53", "", True),
        (MACS[1], "x86-64-v3", "Haswell", "", True),
        (MACS[1], "x86-64-v3", "Nehalem", "", False),
    ],
)
def test_the_system_says_what_the_cpu_has(call, monkeypatch, triple, cpus, emulated, sysctls, fits):
    monkeypatch.setenv("SYSCTLS", sysctls.replace("FEAT", "hw.optional.arm.FEAT"))
    printed = call(triple, emulated, CALLER.replace("FIRST", "1"), f"--cpu={cpus}")
    first = NETWORK(np.eye(1, 8))[0, 0]
    assert printed == (f"{OK} {OK} {first:g} 1" if fits else f"{BAD_CPU} {BAD_CPU} 0 1")
    assert "\tmrs\t" not in dump("out/net.o", "--disassemble")


def test_the_system_says_whether_it_saves_the_registers_of_avx512(cli):
    cli("compile", "net.onnx", "-o", ".", f"--target={MACS[1]}", "--cpu=x86-64-v4", "--emit=llvm")
    listing = (cli.folder / "net.ll").read_text()
    assert "hw.optional.avx512f" in listing
    saved = re.search(r'(%\d+) = call i32 asm sideeffect "xgetbv"', listing)[1]
    assert re.findall(rf"and i32 {saved}, (\d+)", listing) == ["6"]  # Only SSE's and AVX's.


@pytest.mark.parametrize("triple", MACS)
def test_denormals_are_flushed_only_for_the_call(call, triple):
    save(parse("g (float[9] x) => (float[9] y) { y = Mul(x, x) }"), "net.onnx")
    source = CALLER.replace("FIRST", "1e-20F")
    assert call(triple, "max", source, "--flush-denormals") == "0 0 0 1"
    assert call(triple, "max", source) == "0 0 9.99995e-41 1"


def test_a_glow_table_is_rebased(call):
    source = """#include "net.h"
        #include <stdio.h>
        int main(void) { puts(net_config.symbolTable[0].name); }"""
    assert call(MACS[0], "max", source, "--api=glow-dynamic") == "x\n"


def test_the_commands_that_run_code_refuse_it(cli):
    cli("compile", "net.onnx", "-o", "out", f"--target={MACS[1]}")
    assert "compiled for x86_64-apple-macos10.9" in cli("bench", "out", status=1)
