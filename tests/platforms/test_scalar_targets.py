"""The architectures that get plain scalar code, in programs that need no C library."""

import subprocess

import numpy as np
import pytest

from helpers.onnx_models import assert_same, make_model, random
from helpers.small_models import save
from tencast._internal import interpret

# Linux's instruction, the registers of its number and arguments, and the numbers of write and exit.
SYSTEM_CALLS = {
    "i386": ("int $0x80", "eax", "ebx ecx edx", 4, 1),
    "riscv32": ("ecall", "a7", "a0 a1 a2", 64, 93),
    "loongarch64": ("syscall 0", "$a7", "$a0 $a1 $a2", 64, 93),
    "mips64el": ("syscall", "$2", "$4 $5 $6", 5001, 5058),
    "hexagon": ("trap0(#1)", "r6", "r0 r1 r2", 64, 93),
}

PROGRAM = """#include "net.h"
#include <stddef.h>
void *memcpy(void *to, const void *from, size_t size) {{
  for (size_t i = 0; i < size; ++i)
    ((char *)to)[i] = ((const char *)from)[i];
  return to;
}}
__attribute__((noinline)) static void call(long which, long first, long second, long third) {{
  register long n __asm__("{number}") = which;
  register long a __asm__("{0}") = first, b __asm__("{1}") = second, c __asm__("{2}") = third;
  __asm__ volatile("{instruction}" : "+r"(n), "+r"(a) : "r"(b), "r"(c) : "memory");
}}
static char activations[NET_ACTIVATIONS_SIZE] __attribute__((aligned(TENCAST_ALIGNMENT)));
static float x[] = {{{x}}}, y[NET_OUTPUT_Y_ELEMENTS];
static void *placeholders[] = {{x, y}};
static tencast_call arguments = {{
    .size = sizeof arguments, .activations = activations, .placeholders = placeholders}};
void start(void) {{
  int status = net_run(&arguments);
  call({write}, 1, (long)y, sizeof y);
  call({end}, status, 0, 0);
}}
"""


@pytest.mark.parametrize(
    ("emulator", "triple", "cpu", "flags"),
    [
        ("i386", "i686-linux-gnu", "pentium4", "-mstackrealign"),
        ("riscv32", "riscv32-none-elf", "rv32imafc", "-march=rv32imafc -mno-relax"),
        ("loongarch64", "loongarch64-linux-gnu", "loongarch64", "-mno-lsx"),
        ("mips64el", "mips64el-linux-gnuabi64", "mips64r2", "-fno-pic -mno-abicalls"),
        ("hexagon", "hexagon-linux-musl", "generic", "-mv60"),
    ],
)
def test_a_network_agrees_with_the_interpreter(cli, c_compiler, emulator, triple, cpu, flags):
    feeds = {"x": random(1, 4, 9, 9)}
    nodes = """c = Conv<pads=[1,1,1,1]>(x, w) t = Tanh(c) f = Flatten(t) p = MatMul(f, v)
               s = Softmax(p) q = Sqrt(s) l = Log(q) r = Round(l) y = Add(r, l)"""
    model = make_model(nodes, feeds, {"w": random(8, 4, 3, 3) / 4, "v": random(648, 10) / 8})
    save(model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", ".", "--embed-weights", "--target", triple, "--cpu", cpu)
    instruction, number, registers, write, end = SYSTEM_CALLS[emulator]
    x = ", ".join(float(value).hex() for value in feeds["x"].flat)
    fields = {"instruction": instruction, "number": number, "write": write, "end": end, "x": x}
    (cli.folder / "main.c").write_text(PROGRAM.format(*registers.split(), **fields))
    clang = c_compiler, f"--target={triple}", *flags.split(), "-O1", "-ffreestanding", "-nostdlib"
    link = "-static", "-fuse-ld=lld", "-Wl,-e,start"
    subprocess.check_call([*clang, *link, "main.c", "net.o"], cwd=cli.folder)
    printed = subprocess.check_output([f"qemu-{emulator}", "a.out"], cwd=cli.folder)
    expected = interpret(model.SerializeToString(), feeds)
    assert_same([np.frombuffer(printed, "f").reshape(1, 10)], expected, 1e-5, 1e-5)
