"""Builds examples/mpc by its README's commands, and runs it on the host and on a Cortex-M7."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

ALLOCATOR = re.compile(r"alloc|memalign|sbrk|^_?free(_r)?$|^_Zn[wa]|mmap")
MAX_FORCE = 12

# A program that is linked with this dies in any allocation, also one within a library.
TRAPS = "".join(
    f"void {name}(void) {{ __builtin_trap(); }}\n"
    for name in ("malloc", "calloc", "realloc", "memalign", "aligned_alloc", "posix_memalign")
)


def run_commands(script, folder):
    # The C driver links no C++ library, which would allocate as it starts.
    script = script.replace("c++ ", "clang-22 -Wall -Werror traps.o -lm ")
    script = f'python() {{ "{sys.executable}" "$@"; }}\n{script}'
    printed = subprocess.check_output(
        ["sh", "-ec", script], cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT
    )
    return np.loadtxt(printed.decode().splitlines(), skiprows=1)


def find_allocators(path):
    names = subprocess.check_output(["llvm-nm-22", "-j", path], text=True).split()
    assert "mpc_run" in names
    return [name for name in names if ALLOCATOR.search(name)]


def test_the_controller_swings_the_pole_up_with_no_heap(repository, tmp_path):
    shutil.copytree(repository / "examples" / "mpc", tmp_path, dirs_exist_ok=True)
    compile_traps = ["clang-22", "-fno-builtin", "-c", "-xc", "-", "-o", tmp_path / "traps.o"]
    subprocess.run(compile_traps, input=TRAPS, text=True, check=True)
    scripts = re.findall(r"```sh\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)
    host, board = (run_commands(script, tmp_path) for script in scripts)

    assert find_allocators(tmp_path / "out/mpc.o") == []
    assert find_allocators(tmp_path / "mpc.elf") == []
    for _, position, angle, force in (host.T, board.T):
        assert angle[0] == pytest.approx(3.1)
        assert np.abs([position[-25:], angle[-25:]]).max() < 0.05
        assert np.abs(force).max() == MAX_FORCE
    # Rounding decides between plans whose costs tie in float32, and their forces differ by a tenth
    # of a newton or so. Feedback then keeps the states together.
    np.testing.assert_allclose(board[:2], host[:2], atol=0.002)
    np.testing.assert_allclose(board[:, :3], host[:, :3], atol=0.02)
