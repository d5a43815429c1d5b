"""Programs for WASI that link a bundle, run in wasmtime."""

import subprocess

import wasmtime
from bench.wasm_runner import ENGINE

TARGET = "wasm32-wasi"  # Debian's C library goes by this name of wasm32-wasip1.


def run_program(path, text, *arguments):
    """Runs it in its folder, with a file as its input, and gives what it prints."""
    config = wasmtime.WasiConfig()
    config.argv = [path.name, *arguments]
    config.stdin_file, config.stdout_file = str(text), str(path.parent / "output")
    config.preopen_dir(str(path.parent), ".")
    store, linker = wasmtime.Store(ENGINE), wasmtime.Linker(ENGINE)
    store.set_wasi(config)
    linker.define_wasi()
    program = linker.instantiate(store, wasmtime.Module.from_file(ENGINE, path))
    program.exports(store)["_start"](store)
    return (path.parent / "output").read_text()


def test_the_demo_reads_its_weights_and_a_digit(cli, c_compiler, repository):
    demo, program = repository / "examples" / "demo", cli.folder / "demo.wasm"
    cli("compile", demo / "digits.onnx", "-o", ".", "--target", TARGET)
    clocks = ["-D_WASI_EMULATED_PROCESS_CLOCKS", "-lwasi-emulated-process-clocks"]
    sources = [demo / "main.c", cli.folder / "digits.o"]
    command = [c_compiler, f"--target={TARGET}", "-I", cli.folder, *sources, *clocks, "-o", program]
    subprocess.run(command, check=True)
    assert "The digit is 6" in run_program(program, demo / "digit.txt", "digits.weights.bin")


def test_cmake_builds_the_class_from_a_toolchain_file(cmake, repository, tmp_path):
    (tmp_path / "wasi.cmake").write_text(f"""
        set(CMAKE_SYSTEM_NAME Generic)
        set(CMAKE_SYSTEM_PROCESSOR wasm32)
        set(CMAKE_CXX_COMPILER_TARGET {TARGET})
        set(CMAKE_CXX_FLAGS_INIT -fno-exceptions)""")
    binary = cmake(repository / "examples" / "cmake", "--toolchain", tmp_path / "wasi.cmake")
    digit = repository / "examples" / "demo" / "digit.txt"
    assert run_program(binary / "read_digit", digit) == "The digit is 6.\n"
