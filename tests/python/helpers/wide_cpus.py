"""Runs code for CPUs that neither this machine nor qemu is. The bundle's LLVM IR is compiled for
the baseline, with each x86 intrinsic written out as its manual defines it."""

import re
import subprocess

from bench.bundle_runner import Toolchain, find_clang

DECLARATION = re.compile(r"declare <(\d+) x (\w+)> @llvm\.x86\.([\w.]+)\((.*?)\).*")


def define_permutation(match):
    lanes, _, name, _ = match.groups()
    floats, indices = f"<{lanes} x float>", f"<{lanes} x i32>"
    lines = [
        f"%low = and {indices} %indices, splat (i32 {int(lanes) - 1})",
        f"%all0 = freeze {floats} poison",
    ]
    for i in range(int(lanes)):
        lines += [
            f"%index{i} = extractelement {indices} %low, i32 {i}",
            f"%entry{i} = extractelement {floats} %table, i32 %index{i}",
            f"%all{i + 1} = insertelement {floats} %all{i}, float %entry{i}, i32 {i}",
        ]
    body = "\n".join([*lines, f"ret {floats} %all{lanes}"])
    head = f"{floats} @llvm.x86.{name}({floats} %table, {indices} %indices)"
    return f"define internal {head} noinline {{\n{body}\n}}"


def define_intrinsic(match):
    return (define_permutation if ".perm" in match[3] else define_product)(match)


def define_product(match):
    lanes, total, name, parameters = match.groups()
    types = [kind.strip() for kind in parameters.split(",")]
    count, narrow = re.match(r"<(\d+) x (\w+)>", types[-1]).groups()
    sums, wide, words = f"<{lanes} x {total}>", f"<{count} x {total}>", f"<{count} x i32>"
    names = ["%sum0", "%a", "%b"][-len(types) :]
    lines = [] if len(types) == 3 else [f"%sum0 = add {sums} zeroinitializer, zeroinitializer"]
    for x in "ab":
        if narrow == "bfloat":
            lines += [
                f"%{x}.bits = bitcast {types[-1]} %{x} to <{count} x i16>",
                f"%{x}.low = zext <{count} x i16> %{x}.bits to {words}",
                f"%{x}.high = shl {words} %{x}.low, splat (i32 16)",
                f"%{x}.wide = bitcast {words} %{x}.high to {wide}",
            ]
        else:
            widen = "zext" if x == "a" and ("vpdpbusd" in name or total == "i16") else "sext"
            lines.append(f"%{x}.wide = {widen} {types[-1]} %{x} to {wide}")
    prefix, group = "f" * (total == "float"), int(count) // int(lanes)
    lines.append(f"%all = {prefix}mul {wide} %a.wide, %b.wide")
    for i in range(group):
        picks = ", ".join(f"i32 {lane}" for lane in range(i, int(count), group))
        addition = f"{prefix}add {sums} %sum{i}, %part{i}"
        if total == "i16":
            addition = f"call {sums} @llvm.sadd.sat.v{lanes}i16({sums} %sum{i}, {sums} %part{i})"
        lines += [
            f"%part{i} = shufflevector {wide} %all, {wide} poison, <{lanes} x i32> <{picks}>",
            f"%sum{i + 1} = {addition}",
        ]
    arguments = ", ".join(map(" ".join, zip(types, names, strict=True)))
    body = "\n".join([*lines, f"ret {sums} %sum{group}"])
    # Calls keep the code quick to compile, but passing a bfloat would take a library function.
    inlining = "alwaysinline" if narrow == "bfloat" else "noinline"
    return f"define internal {sums} @llvm.x86.{name}({arguments}) {inlining} {{\n{body}\n}}"


class WideToolchain(Toolchain):
    """The machine's flags must include `--emit=llvm`."""

    def link(self, folder):
        text = DECLARATION.sub(define_intrinsic, (folder / "model.ll").read_text())
        text = re.sub(r'"(target-cpu|target-features|tune-cpu)"="[^"]*"', '"any"', text)
        # The bundle asks the CPU only if it has no earlier answer, so give it a yes.
        text = re.sub(r"(\.answer = internal .*global i32) 0", r"\1 2", text)
        (folder / "plain.ll").write_text(text.replace("@llvm.x86.", "@plain."))
        command = [find_clang(), "-fPIC", "-w", "-O1", "-c", "plain.ll"]
        subprocess.run([*command, "-o", "model.o"], cwd=folder, check=True)
        return super().link(folder)
