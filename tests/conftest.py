"""Finds the build under test, and keeps the tests out of the user's cache.

The build is `build/` in the repository, or the folder that TENCAST_BUILD_DIR names.
"""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from helpers.commands import Command

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TENCAST_BUILD_DIR", REPOSITORY / "build")).resolve()

# For this process, and for those that tests start.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
)
sys.path.append(str(REPOSITORY))  # for bench and scripts
os.environ["TENCAST_PYTHON"] = sys.executable  # It has the JAX that reads pretty StableHLO.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"  # It then looks for no other device.
# The references are small, and BLAS's idle threads would spin against the other workers.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--seeds",
        metavar="FIRST..END",
        help="the seeds of the random graphs, END excluded (default: each test's own)",
    )
    parser.addoption(
        "--all-cuda",
        action="store_true",
        help="run every test of the back ends on CUDA too (default: a sample of each file's)",
    )


def pytest_generate_tests(metafunc):
    """A module that sets RANDOM_GRAPH_SEEDS has its tests run for each `graph_seed`."""
    if "graph_seed" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("seeds")
        seeds = range(*map(int, chosen.split(".."))) if chosen else None
        metafunc.parametrize("graph_seed", seeds or metafunc.module.RANDOM_GRAPH_SEEDS)


def pytest_collection_finish():
    """What exists by now lasts to the end, so the garbage collector need not walk it again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _shared_cache_dir(tmp_path_factory):
    """Serves fixtures that outlive a test."""
    os.environ["TENCAST_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """The JIT's cache, which is empty when each test starts."""
    folder = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("TENCAST_CACHE_DIR", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


def _built_tool(name):
    path = BUILD / "bin" / name
    if not path.exists():
        pytest.fail(f"{path} is missing; run `make build`")
    return path


@pytest.fixture(scope="session")
def tencast_tool():
    """The path of `tencast`."""
    return _built_tool("tencast")


@pytest.fixture(scope="session")
def tencast_opt_tool():
    """The path of `tencast-opt`."""
    return _built_tool("tencast-opt")


@pytest.fixture
def cli(tencast_tool, tmp_path):
    """Runs `tencast` in the test's own folder."""
    return Command(tencast_tool, tmp_path)


@pytest.fixture(scope="session")
def c_compiler():
    """The path of a clang, which can also compile for other targets."""
    path = shutil.which("clang-22") or shutil.which("clang")
    if not path:
        pytest.fail("clang is missing; run `make test` once to install it")
    return path


@pytest.fixture
def run_c(c_compiler, tmp_path):
    """Compiles a program strictly, beside the bundles in `out`, and gives what it prints."""

    def run(source, *others, language="c99", emulator=(), arguments=()):
        is_cpp = "++" in language
        path = tmp_path / ("main.cpp" if is_cpp else "main.c")
        path.write_text(source)
        flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Iout", f"-std={language}"]
        driver = ["--driver-mode=g++"] if is_cpp else []
        subprocess.check_call([c_compiler, *driver, *flags, path, *others], cwd=tmp_path)
        return subprocess.check_output([*emulator, "./a.out", *arguments], text=True, cwd=tmp_path)

    return run


@pytest.fixture
def cmake(tencast_tool, c_compiler, tmp_path):
    """Configures and builds. CMake finds the package by the command's place on the PATH."""
    environment = os.environ | {
        "PATH": f"{tencast_tool.parent}{os.pathsep}{os.environ['PATH']}",
        "CC": c_compiler,
        "CXX": c_compiler.replace("clang", "clang++"),
    }

    def run(source, *flags, generator="Ninja"):
        binary = tmp_path / "the build"
        configure = ["-G", generator, "-S", source, "-B", binary, *flags]
        for command in (configure, ["--build", binary]):
            result = subprocess.run(
                ["cmake", *command], env=environment, capture_output=True, text=True
            )
            if result.returncode != 0:
                raise RuntimeError(" ".join((result.stdout + result.stderr).split()))
        return binary

    return run
