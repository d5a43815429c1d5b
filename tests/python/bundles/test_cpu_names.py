"""What --cpu and --target take, and what they refuse."""

import json
import re

import numpy as np
import pytest

from helpers.onnx_models import make_model, random
from helpers.small_models import save

ARMHF, BARE = "--target armv7-linux-gnueabihf", "--target arm-none-eabihf"
# With no FPU, floats beside an integer layer get a warning.
ONLY_FLOATS = "--output y"


@pytest.fixture(autouse=True)
def _model(cli):
    feeds = {"x": random(3, 16), "q": np.zeros((8, 64), np.int8), "d": np.zeros(2)}
    constants = {"w": random(16, 16), "v": np.arange(2048).astype(np.int8).reshape(64, 32)}
    nodes = "y = MatMul(x, w) p = MatMulInteger(q, v) e = Mul(d, d)"
    save(make_model(nodes, feeds, constants, ["y", "p", "e"]), cli.folder / "net.onnx")


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("--cpu armv8.2-a+dotprod", "sdot", "mmla"),
        ("--cpu armv8.2-a", "fmla", "dot\t"),
        ("--cpu cortex-a55+nodotprod", "fmla", "dot\t"),
        ("--target aarch64-linux-gnu --cpu +dotprod", "sdot", "mmla"),
        ("--target x86_64-linux-gnu --cpu x86-64-v3+avxvnni", "vpdpbusd", "zmm"),
        ("--target x86_64-linux-gnu --cpu znver4+noavx512f", "ymm", "zmm|vpdpbusd"),
        ("--target x86_64-linux-gnu --cpu x86-64-v3+no-fma", "vmulps", "vfmadd"),
        ("--target i686-linux-gnu", "mulss", "fmul"),
        (f"{BARE} --cpu cortex-m7", "vmul.f64", "__aeabi_dmul"),
        (f"{BARE} --cpu cortex-m7+nofp.dp", "__aeabi_dmul", r"\.f64|__aeabi_fmul"),
        (f"{BARE} --cpu cortex-m7+fpv5-sp-d16", "__aeabi_dmul", r"\.f64|__aeabi_fmul"),
        (f"{BARE} --cpu armv8-m.main+fp", "__aeabi_dmul", r"\.f64|__aeabi_fmul"),
        ("--target thumbv8m.main-none-eabihf", "__aeabi_dmul", r"\.f64|__aeabi_fmul"),
        (f"{BARE} --cpu armv7e-m+fp.dp", "vmul.f64", "__aeabi_dmul"),
        (f"{BARE} --cpu cortex-m55+nomve", r"\.f32", r"\bq[0-7]\b|attribute\t48,"),
        (f"{BARE} --cpu armv8.1-m.main+mve", "attribute\t48, 1", r"\.f64"),
        (f"--target arm-none-eabi --cpu cortex-m4 {ONLY_FLOATS}", "__aeabi_fmul", r"\.f32"),
        ("--target arm-none-eabi --cpu cortex-m4+fp", r"\.f32", "attribute\t28, 1"),
        (f"{ARMHF} --cpu armv7-a", r"\.f32\ts", r"\bq\d|\sd1[6-9]"),
        (ARMHF, r"\.f32\tq", "vfma"),
        (f"{ARMHF} --cpu cortex-a53", r"vfma.f32\tq", "__aeabi_f"),
        # The CPU decides, and not the triple's architecture.
        ("--target armv8-linux-gnueabihf --cpu cortex-a9", r"vmla.f32\tq", "vfma"),
        (f"--target riscv32-none-elf --cpu rv32imac {ONLY_FLOATS}", "__mulsf3", "__mulsi3|fmul"),
        ("--target riscv32-none-elf --cpu rv32imafc", "fmadd.s", "__mulsf3"),
    ],
)
def test_features_decide_the_instructions(cli, flags, present, absent):
    cli("compile", "net.onnx", "-o", ".", "--emit=asm", *flags.split())
    assembly = (cli.folder / "net.s").read_text()
    assert re.search(present, assembly)
    assert not re.search(absent, assembly)


def test_variants_may_differ_only_in_features(cli):
    cli("compile", "net.onnx", "-o", ".", "--cpu", "armv8.2-a,armv8.6-a+i8mm,armv8.2-a+dotprod")
    targets = [
        each["target"] for each in json.loads((cli.folder / "net.json").read_text())["entries"]
    ]
    names = [target["cpu"] for target in targets]
    assert names == ["armv8.6-a+i8mm", "armv8.2-a+dotprod", "armv8.2-a"]
    assert "+i8mm" in targets[0]["features"].split(",")


def test_this_machine_takes_features_too(cli):
    cli("compile", "net.onnx", "-o", ".", "--cpu", "native+noaes")
    name = json.loads((cli.folder / "net.json").read_text())["target"]["cpu"]
    assert name.endswith("+noaes")
    assert "native" not in name
    assert "the outputs agree" in cli("check", "net.onnx", "--cpu", name)


def test_a_reproducer_keeps_the_features(cli, tencast_tool):
    flags = "--cpu=cortex-a55+nodotprod", "--mlir-generate-reproducer=whole.mlir"
    cli("compile", "net.onnx", "-o", ".", *flags)
    assert set(re.findall(r"cpu=(cortex[^ }]*)", (cli.folder / "whole.mlir").read_text())) == {
        "cortex-a55+nodotprod"
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cpu cortex-a55+dotprud", "unknown feature 'dotprud' in the CPU 'cortex-a55+dotprud'"),
        ("--cpu cortex-a55+", "unknown feature ''"),
        ("--cpu cortex-a55+nosimd", "lacks NEON"),
        ("--cpu armv7-a+simd", "also give a target"),
        ("--target aarch64-linux-gnu --cpu armv7-a", "unknown architecture 'armv7-a'"),
        ("--target x86_64-linux-gnu --cpu x86-64+soft-float", "unknown feature 'soft-float'"),
        ("--target x86_64-linux-gnu --cpu x86-64+nosse2", "lacks SSE2"),
        ("--target i686-linux-gnu --cpu pentium3", "lacks SSE2"),
        (f"{BARE} --cpu cortex-m4+mve", "cannot have Helium"),
        (f"{BARE} --cpu cortex-m7+simd", "cannot have NEON"),
        (f"{BARE} --cpu cortex-m0+fpv4-sp-d16", "cannot have an FPU"),
        (f"{BARE} --cpu cortex-m4+nofp", "has no FPU"),
        (f"{ARMHF} --cpu cortex-a7,cortex-a53", "cannot find out its CPU"),
        ("--target riscv32-none-elf --cpu rv32imaq7", "unknown architecture 'rv32imaq7'"),
        ("--target riscv32-none-elf --cpu rv64gc", "is not one of riscv32"),
        ("--target riscv32-none-elf --cpu rv32imafc+zfinx", "is not possible"),
        ("--target riscv64-linux-gnu --cpu rv64imac", "lacks the D extension"),
        ("--target mips64el-linux-gnuabi64 --cpu mips32", "cannot run this target's 64-bit code"),
        ("--target aarch64-netbsd --cpu cortex-a53,cortex-a76", "cannot find out its CPU"),
    ],
)
def test_impossible_cpus_are_refused(cli, flags, message):
    assert message in cli("compile", "net.onnx", "-o", "out", *flags.split(), status=1)


UNSERVED = """xtensa-esp32-elf avr msp430 bpfel nvptx64-nvidia-cuda amdgcn-amd-amdhsa spirv64 wasm64
    aarch64_be-linux-gnu s390x-linux-gnu powerpc64le-linux-gnu mipsel-linux-gnu x86_64-linux-gnux32
    aarch64-linux-gnu_ilp32 arm64_32-apple-watchos arm64e-apple-ios arm64-apple-macso
    x86_64-pc-windows-elf x86_64-pc-cygwin i686-pc-windows-msvc x86_64-linux-macho nonsense
    x86_64-pc-msvc x86_64-pc-windwos-msvc"""


@pytest.mark.parametrize("triple", UNSERVED.split())
def test_other_targets_are_refused(cli, triple):
    printed = cli("compile", "net.onnx", "-o", "out", "--target", triple, status=1)
    assert printed.startswith(f"error: cannot compile for '{triple}'. Tencast serves x86-64")
    assert not (cli.folder / "out").exists()
