"""Uses an installed Tencast as a user would, with nothing but NumPy. check-wheel.sh runs it.

It writes into the current folder, which must hold digits.onnx.
"""

import compileall
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tencast
from tencast._internal import interpret

MODEL = "digits.onnx"
COMMANDS = Path(sys.executable).parent
PACKAGE = Path(tencast.__file__).parent


def run(command: str, *arguments: str, text: str = "") -> str:
    words = [str(COMMANDS / command), *arguments]
    return subprocess.run(words, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def check_files() -> None:
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not the installed package"
    for name in ("py.typed", "_native.pyi", "licenses/llvm-22-dev", "licenses/nanobind"):
        assert (PACKAGE / name).is_file(), f"the package lacks {name}"
    assert compileall.compile_dir(PACKAGE, quiet=1), "this Python cannot read the package"


def check_results() -> None:
    (port,) = tencast.InferenceSession(MODEL).get_inputs()
    assert os.listdir(os.environ["TENCAST_CACHE_DIR"]), "nothing was cached"
    shape: Any = port.shape
    feeds: dict[str, Any] = {port.name: np.random.default_rng(0).random(shape, np.float32)}
    np.savez_compressed("in.npz", **feeds)
    run("tencast", "run", MODEL, "--input", "in.npz", "-o", "out.npz")
    results = list(np.load("out.npz").values())

    run("tencast", "compile", MODEL, "-o", "bundle", "--with-pool")
    run("tencast", "bench", "bundle", "--runs", "1")
    for source in (MODEL, "bundle"):
        results += tencast.InferenceSession(source).run(None, feeds)

    tencast.replace_onnxruntime()
    stand_in = importlib.import_module("onnxruntime")
    assert importlib.metadata.version("onnxruntime") == stand_in.__version__
    results += stand_in.InferenceSession(MODEL).run(None, feeds)

    (expected,) = interpret(MODEL, feeds)
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def check_errors() -> None:
    """An exception crosses the library, the extension and nanobind's back end."""
    try:
        tencast.InferenceSession(b"not a model")
    except tencast.Error:
        return
    raise AssertionError("a damaged model was opened")


def check_other_targets() -> None:
    """None may need a linker, an assembler or a toolkit."""
    for name, flags in {
        "windows": ["--target", "x86_64-pc-windows-msvc", "--shared"],
        "macos": ["--target", "arm64-apple-macos", "--shared"],
        "web": ["--target", "wasm32-unknown-unknown"],
        "gpu": ["--device", "cuda"],
    }.items():
        run("tencast", "compile", MODEL, "-o", name, *flags)
        assert json.loads(Path(name, "digits.json").read_text())


if __name__ == "__main__":
    os.environ["TENCAST_CACHE_DIR"] = os.path.abspath("cache")
    check_files()
    check_results()
    check_errors()
    check_other_targets()
    assert "module" in run("tencast-opt", text="module {}")
    print(f"It runs on Python {sys.version.split()[0]} with NumPy {np.__version__}")
