"""Bundles for Windows, linked by both toolchains and run under Wine."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from bench.bundle_runner import Machine, Program

from helpers import random_graphs
from helpers.large_code import make_layers
from helpers.onnx_models import assert_same, make_model, random, run_interpreted
from helpers.random_graphs import oracle
from helpers.windows import FLAVOURS, make_attention

RANDOM_GRAPH_SEEDS = range(20_000, 20_024)

SOURCES = Path(__file__).with_name("windows")
REPOSITORY = Path(__file__).parents[2]
POOL = SOURCES / "pool_on_four_cpus.c"
INCLUDES = ("-I.", f"-I{SOURCES}", f"-I{REPOSITORY / 'runtime'}")
HAS_AVX2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
SEVERAL_CPUS = "--cpu=x86-64,x86-64-v3,x86-64-v4"


class Mingw:
    """GCC, and GNU's linker."""

    def compile(self, source, output, folder):
        language = "-std=c++11" if source.suffix == ".cpp" else "-std=c99"
        flags = [language, "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror", *INCLUDES]
        command = ["x86_64-w64-mingw32-gcc-win32", *flags, "-c", source, "-o", output]
        subprocess.check_call(command, cwd=folder)

    def link(self, files, output, folder):
        flags = ["-static", "-Wl,--fatal-warnings"]
        command = ["x86_64-w64-mingw32-g++-win32", *flags, *files, "-o", output]
        subprocess.check_call(command, cwd=folder)


class Msvc:
    """LLVM's stand-ins for cl and link, with Wine's headers and libraries for the SDK's."""

    HEADERS = ("/imsvc/usr/include/wine/wine/msvcrt", "/imsvc/usr/include/wine/wine/windows")
    LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/wine/x86_64-windows")

    def compile(self, source, output, folder):
        flags = ["/O2", "/W4", "/WX", "/GS-", "/D_UCRT", *self.HEADERS, *INCLUDES]
        subprocess.check_call(
            ["clang-cl-22", *flags, "/c", f"/Fo{output}", "--", source], cwd=folder
        )

    def link(self, files, output, folder):
        libraries = [self.LIBRARIES / f"lib{name}.a" for name in ("ucrtbase", "kernel32", "ntdll")]
        flags = [
            "/WX",
            "/nodefaultlib",
            "/subsystem:console",
            "/entry:mainCRTStartup",
            f"/out:{output}",
        ]
        subprocess.check_call(["lld-link-22", *flags, *files, *libraries], cwd=folder)


TOOLCHAINS = {"msvc": Msvc(), "mingw": Mingw()}


@pytest.fixture
def build(tmp_path):
    """Builds main.exe in the test's folder from text, sources, objects and libraries."""

    def run(toolchain, *parts):
        files = []
        for part in parts:
            if "\n" in str(part):
                text, part = part, Path("main.cpp" if ".hpp" in part else "main.c")
                (tmp_path / part).write_text(text)
            if Path(part).suffix in (".c", ".cpp"):
                source, part = part, f"source{len(files)}.obj"
                TOOLCHAINS[toolchain].compile(source, part, tmp_path)
            files.append(part)
        TOOLCHAINS[toolchain].link(files, "main.exe", tmp_path)

    return run


@pytest.fixture
def run_main(wine, tmp_path):
    """Gives what main.exe prints."""

    def run(*arguments, fails=False):
        command = [*wine, "./main.exe", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert (result.returncode != 0) == fails, (result.returncode, result.stdout, result.stderr)
        return result.stdout

    return run


def compile_net(cli, model, flavour, *flags, name="net"):
    onnx.save(model, cli.folder / f"{name}.onnx")
    cli("compile", f"{name}.onnx", "-o", ".", "--target", FLAVOURS[flavour].triple, *flags)


def read_output(folder, like):
    return [np.fromfile(folder / "y.bin", like.dtype).reshape(like.shape)]


@pytest.fixture(scope="module")
def runner_objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    sources = [REPOSITORY / "bench" / "bundle_runner.c", POOL]
    for source in sources:
        Mingw().compile(source, f"{source.stem}.o", folder)
    return [folder / f"{source.stem}.o" for source in sources]


@pytest.fixture
def build_runner(cli, wine, runner_objects):
    """Calls a model between guard pages: alone, with the pool, and with its tasks in reverse."""

    def run(model, flavour, *flags):
        compile_net(cli, model, flavour, *flags, name="model")
        code = FLAVOURS[flavour].object.replace("net", "model")
        Mingw().link([*runner_objects, code], "runner.exe", cli.folder)
        (cli.folder / "runner.exe").rename(cli.folder / "runner")
        return Program(cli.folder, Machine(emulator=wine))

    return run


def test_random_graphs_agree(build_runner, graph_seed):
    graph = random_graphs.generate(graph_seed)
    flags = [f"--dim={name}={size}" for name, size in graph.ranges.items()]
    cpu = ("x86-64", "native", "x86-64-v3" if HAS_AVX2 else "native")[graph_seed % 3]
    program = build_runner(graph.model, [*FLAVOURS][graph_seed % 2], *flags, "--cpu", cpu)
    for size, expectation in oracle.expectations(graph):
        outputs = program.run(size.dims, size.feeds, expectation.outputs)
        expectation.check(outputs, f"{cpu}, {size.dims}")


def test_code_that_elf_would_have_in_parts_agrees(build_runner):
    model, feeds = make_layers()
    expected = run_interpreted(model, feeds)
    assert_same(build_runner(model, "msvc").run({}, feeds, expected), expected, 1e-4, 1e-4)


WITH_ALL_SYMBOLS = r"""
#include "net.h"
#include <stdio.h>
#include <windows.h>

int main(void) {
  static float x[NET_INPUT_X_ELEMENTS], y[NET_OUTPUT_Y_ELEMENTS];
  void *placeholders[] = {x, y};
  tencast_call call = {.size = sizeof call, .placeholders = placeholders};
  call.activations = VirtualAlloc(NULL, NET_ACTIVATIONS_SIZE, MEM_COMMIT, PAGE_READWRITE);
  FILE *input = fopen("x.bin", "rb"), *output = fopen("y.bin", "wb");
  if (!fread(x, sizeof x, 1, input) || net_check(net_weights, net_descriptor.constants_size) ||
      net_check(NULL, 0) || net_reset(&call) || net_run(&call))
    return 1;
  return !fwrite(y, sizeof y, 1, output) || fclose(output);
}
"""


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_each_file_serves_each_toolchain(cli, build, run_main, flavour, toolchain):
    model, feeds = make_attention()
    compile_net(cli, model, flavour, "--shared", "--static", "--embed-weights", SEVERAL_CPUS)
    feeds["x"].tofile(cli.folder / "x.bin")
    expected = run_interpreted(model, feeds)
    files = FLAVOURS[flavour]
    for library in (files.imports, files.object, files.archive):
        build(toolchain, WITH_ALL_SYMBOLS, library)
        run_main()
        assert_same(read_output(cli.folder, expected[0]), expected, 1e-4, 1e-5)
        (cli.folder / "y.bin").unlink()
        (cli.folder / files.dll).unlink(missing_ok=True)  # Only the first may need it.


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_the_pool_runs_tasks_on_all_its_threads(build, run_main, toolchain):
    build(toolchain, SOURCES / "pool.c", POOL)
    assert int(run_main()) == 4


def test_the_pool_counts_the_cpus_of_the_process(build, run_main):
    program = """#include "tencast_pool.c"
        #include <stdio.h>
        int main(void) {
          DWORD_PTR mask, all;
          GetProcessAffinityMask(GetCurrentProcess(), &mask, &all);
          SetProcessAffinityMask(GetCurrentProcess(), mask & ~(mask - 1));
          return printf("%d", (int)tencast_available_threads()) < 0;
        }"""
    build("mingw", program)
    assert run_main() == "1"


def test_a_large_frame_grows_a_fresh_stack_within_its_bound(cli, build, run_main):
    compile_net(cli, make_attention()[0], "msvc", "--embed-weights", SEVERAL_CPUS)
    build("mingw", SOURCES / "conventions.c", "net.obj")
    bound = int((cli.folder / "net.h").read_text().split("NET_STACK_SIZE")[1].split()[0])
    assert 3 * 4096 < int(run_main("stack")) < bound

    # Without the probe, the frame skips the guard page.
    program, probe = cli.folder / "main.exe", bytes.fromhex("4c8d542408 4d89d3 4929c3")
    assert program.read_bytes().count(probe) == 1
    program.write_bytes(program.read_bytes().replace(probe, b"\xc3" * len(probe)))
    assert run_main("stack", fails=True) == ""


@pytest.mark.parametrize("cpu", ["x86-64", "native"])
def test_every_instruction_unwinds_to_the_callers_registers(cli, build, run_main, cpu):
    flags = ["--embed-weights", "--flush-denormals", "--cpu", cpu]
    compile_net(cli, make_attention(rows=17)[0], "msvc", *flags)
    build("mingw", SOURCES / "conventions.c", "net.obj")
    assert int(run_main("unwind")) > 1000


TWO_CLASSES = r"""
#include <windows.h>
#include "net.hpp"
#include "other.hpp"
#include "tencast_pool.h"

int main() {
  net_model net;
  other_model other;
  tencast_pool *pool = tencast_pool_create(3);
  net.set_thread_pool(tencast_pool_parallel_for, pool);
  std::fread(net.arg_x_data(), sizeof(float), net.arg_x_count(), std::fopen("x.bin", "rb"));
  other.set_arg_x_data(net.result_y_data());
  if (net.load_weights("other.h") || !net.load_weights("net.weights.bin") || !net.run() ||
      !other.run())
    return 1;
  std::FILE *output = std::fopen("y.bin", "wb");
  std::fwrite(other.result_y_data(), sizeof(float), other.result_y_count(), output);
  tencast_pool_destroy(pool);

  net.set_thread_pool([](void *, tencast_task, void *, int32_t) { throw 7; }, nullptr);
  try {
    net.run();
  } catch (int thrown) {
    std::printf("%d", thrown);
  }
}
"""


def test_two_classes_share_a_program_and_let_a_hook_throw(cli, build, run_main):
    first, feeds = make_attention(rows=200)
    (middle,) = run_interpreted(first, feeds)
    second, _ = make_attention(rows=200, width=24)
    expected = run_interpreted(second, {"x": middle})
    compile_net(cli, first, "mingw")
    compile_net(cli, second, "msvc", "--embed-weights", name="other")
    feeds["x"].tofile(cli.folder / "x.bin")
    build("mingw", TWO_CLASSES, POOL, "net.o", "other.obj")
    assert run_main() == "7"
    assert_same(read_output(cli.folder, expected[0]), expected, 1e-3, 1e-3)


def test_a_program_refuses_another_bundles_dll_unless_untagged(cli, build, run_main):
    program = '#include "net.h"\nint main(void) { return net_check(0, 0); }'
    for start, fails in (("", True), ("#define TENCAST_UNTAGGED\n", False)):
        compile_net(cli, make_attention(rows=3)[0], "msvc", "--shared", "--embed-weights")
        build("msvc", start + program, "net.dll.lib")
        run_main()
        compile_net(cli, make_attention(rows=4)[0], "msvc", "--shared", "--embed-weights")
        run_main(fails=fails)


MINGW_TOOLCHAIN = """
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-win32)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-win32)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
"""
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(Main C)
find_package(Tencast REQUIRED)
tencast_add_model(net MODEL net.onnx EMBED_WEIGHTS WITH_POOL)
add_executable(main main.c)
target_link_libraries(main PRIVATE net)
"""


def test_cmake_builds_a_program_from_a_toolchain_file(cmake, run_main, tmp_path):
    model, feeds = make_attention()
    onnx.save(model, tmp_path / "net.onnx")
    feeds["x"].tofile(tmp_path / "x.bin")
    pool = "call.parallel_for = tencast_pool_parallel_for, call.pool = tencast_pool_create(0);"
    program = '#include "tencast_pool.h"' + WITH_ALL_SYMBOLS.replace("FILE", pool + "FILE")
    files = {"main.c": program, "CMakeLists.txt": PROJECT, "mingw.cmake": MINGW_TOOLCHAIN}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    binary = cmake(tmp_path, "--toolchain", tmp_path / "mingw.cmake")
    (binary / "main.exe").rename(tmp_path / "main.exe")
    run_main()
    expected = run_interpreted(model, feeds)
    assert_same(read_output(tmp_path, expected[0]), expected, 1e-4, 1e-5)


THROUGH_GLOW = r"""
#include "net.h"
#include <stdio.h>
#include <xmmintrin.h>

int _fltused; /* This program's own floats need it, and Wine's libraries lack it. */
GLOW_MEM_ALIGN(64) static uint8_t placeholders[4096], activations[4096];

int main(void) {
  float *x = (float *)(placeholders + net_config.symbolTable[0].offset);
  float *y = (float *)(placeholders + net_config.symbolTable[1].offset);
  unsigned mode = _mm_getcsr();
  x[0] = 1e-40f, x[1] = 3;
  int status = net(NULL, placeholders, activations);
  int is_restored = ((_mm_getcsr() ^ mode) & ~_MM_EXCEPT_MASK) == 0;
  printf("%d %d %d %d", status, is_restored, y[0] == 0, (int)y[1]);
  return 0;
}
"""


@pytest.mark.parametrize(
    ("flag", "printed"),
    [("--cpu=x86-64", "0 1 0 6"), ("--flush-denormals", "0 1 1 6"), ("--cpu=bdver4", "7 1 1 0")],
)
def test_glows_api_in_a_dll_sets_the_mode_and_checks_the_cpu(cli, build, run_main, flag, printed):
    model = make_model("y = Add(x, x)", {"x": random(2)})
    compile_net(cli, model, "msvc", "--api=glow-dynamic", "--shared", "--embed-weights", flag)
    build("msvc", THROUGH_GLOW, "net.dll.lib")
    assert run_main() == printed
