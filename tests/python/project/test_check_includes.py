"""scripts/check_includes.py, on a small tree in which each test plants one include."""

import subprocess
import sys

import pytest

STAGES = """
    support graph import import/stablehlo import/onnx passes codegen/math codegen llvm/regalloc
    llvm/regalloc/plugin llvm backends backends/cpu backends/cuda driver session debug debug/profile
""".split()  # noqa: SIM905


@pytest.fixture
def check_planted(repository, tmp_path):
    """Adds a file with one line to a tree that is in order, and gives what the script prints."""

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    stages = "".join(f"tencast_stage({stage} MLIR)\n" for stage in STAGES)
    write("src/CMakeLists.txt", f"# tencast_stage(old)\n{stages}add_subdirectory(api)\n")
    for stage in STAGES:
        write(f"src/{stage}/A.h")
    write("runtime/tencast.h")
    write("tools/Commands.h")
    write("src/api/Api.h", '#include "session/Feed.h"\n')
    write("src/session/Feed.h", '#include "support/A.h"\n')

    def check(file, line):
        write(file, f"// A file.\n{line}\n")
        command = [sys.executable, repository / "scripts" / "check_includes.py", tmp_path]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (1 if result.stdout else 0, "")
        return result.stdout

    return check


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("src/passes/B.cpp", "graph/A.h"),
        ("src/support/B.cpp", "tencast.h"),
        ("src/graph/B.cpp", "llvm/Pass.h"),
        ("src/graph/B.cpp", "llvm/IR/Attributes.inc"),
        ("src/import/onnx/B.cpp", "import/A.h"),
        ("src/codegen/B.cpp", "codegen/math/A.h"),
        ("src/llvm/B.cpp", "llvm/regalloc/A.h"),
        ("src/llvm/regalloc/B.cpp", "support/A.h"),
        ("src/llvm/regalloc/plugin/B.cpp", "llvm/regalloc/A.h"),
        ("src/backends/cpu/B.cpp", "backends/A.h"),
        ("src/backends/Backends.cpp", "backends/cpu/A.h"),
        ("src/debug/profile/B.cpp", "debug/A.h"),
        ("tools/B.cpp", "Commands.h"),
        ("tools/B.cpp", "api/Api.h"),
        ("python/B.cpp", "support/A.h"),
    ],
)
def test_an_include_in_order_passes(check_planted, file, header):
    assert check_planted(file, f'#include "{header}"') == ""


@pytest.mark.parametrize(
    ("file", "line", "reason"),
    [
        ("src/graph/B.cpp", '#include "passes/A.h"', "src/passes comes after src/graph"),
        ("src/graph/B.h", "#  include <passes/A.h>", "comes after"),
        ("src/graph/B.cpp.in", '#include "../passes/A.h"', "comes after"),
        ("src/graph/B.td", 'include "passes/A.h"', "comes after"),
        ("src/support/B.cpp", '#include "graph/Graph.op-decls.inc"', "comes after"),
        ("src/passes/B.cpp", '#include "llvm/A.h"', "comes after"),
        ("src/passes/B.cpp", '#include "codegen/math/A.h"', "comes after"),
        ("src/import/B.cpp", '#include "import/onnx/onnx.pb.h"', "comes after"),
        ("runtime/b.c", '#include "support/A.h"', "comes after"),
        ("src/import/onnx/B.cpp", '#include "import/stablehlo/A.h"', "must not know each other"),
        ("src/llvm/regalloc/B.cpp", '#include "graph/A.h"', "only runtime and src/support"),
        ("src/passes/B.cpp", '#include "backends/cpu/A.h"', "may name a back end"),
        ("src/driver/B.cpp", '#include "backends/cpu/A.h"', "may name a back end"),
        ("src/backends/cuda/B.cpp", '#include "backends/cpu/A.h"', "may name a back end"),
        ("tools/B.cpp", '#include "session/A.h"', "may include only src/api"),
        ("python/B.cpp", '#include "../tools/Commands.h"', "may include only src/api"),
    ],
)
def test_an_include_against_the_order_fails(check_planted, file, line, reason):
    (fault,) = check_planted(file, line).splitlines()
    assert fault.startswith(f"{file}:2: error: ")
    assert reason in fault


@pytest.mark.parametrize("folder", ["src/old", "src/import/tflite"])
def test_an_unknown_folder_fails(check_planted, folder):
    assert f"does not list the folder {folder}\n" in check_planted(f"{folder}/B.cpp", "")
